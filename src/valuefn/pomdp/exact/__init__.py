"""Exact value iteration by incremental pruning."""
