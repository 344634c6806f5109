"""Benchmarks against other tools. Each module with a ``run`` function is a suite."""
