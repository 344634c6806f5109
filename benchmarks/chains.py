"""How the analysis of a total grows on long chains, which would defeat recursion."""

import resource

import numpy as np

import valuefn as vf
from benchmarks import timing
from valuefn.gallery.assembly import assemble


def corridor(size):
    """Stay or walk, at a cost. The walk drifts towards the end, so this is one long component."""
    state = np.arange(size)[:, None, None]
    targets = (state + np.array([[0, 0], [-1, 1]])).clip(0, size - 1) * (state > 0)
    rewards = -np.minimum(state[:, 0], np.ones(2))
    return assemble(targets, np.array([0.7, 0.3]), rewards, 1.0, None)


def free_corridor(size):
    """Staying is free, so every state is an end component. The last step pays."""
    rewards = np.zeros((size, 2))
    rewards[1, 1] = 0.7
    return corridor(size).replace(rewards=rewards)


def measure(family, size):
    vf.solve(family(1000))
    model, before = family(size), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = vf.solve(model).seconds
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def run():
    timing.header("Chain", "States", "ms", "MB beyond building")
    for family in corridor, free_corridor:
        for size in 100_000, 1_000_000, 4_000_000:
            seconds, memory = timing.in_child(lambda _, f=family, n=size: measure(f, n))
            timing.row(family.__name__, f"{size:,}", timing.milliseconds(seconds), f"{memory:.0f}")
