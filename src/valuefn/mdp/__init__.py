"""Finite Markov decision processes: the model, its Bellman operator and the solvers."""
