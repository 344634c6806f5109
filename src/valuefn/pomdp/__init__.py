"""Partially observable MDPs: beliefs, alpha vectors, and exact and point-based solvers."""
