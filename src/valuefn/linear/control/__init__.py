"""Quadratic costs: LQR, the Riccati equation, LQG, and the cost of any linear policy."""
