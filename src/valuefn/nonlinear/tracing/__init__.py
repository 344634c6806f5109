"""From NumPy functions to machine code with exact derivatives. Only this imports CasADi."""
