"""What comes before and around a solve: building models, memory, and starting up."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numba
import numpy as np
import scipy.sparse as sp

import valuefn as vf
from benchmarks import timing
from benchmarks.discounted import SIZES
from benchmarks.mdp_cases import Arrays


def sweeps_per_build():
    """A sweep here is one backup over the caller's matrix, by SciPy's product and a maximum."""
    timing.header("Model", "Build ms", "Sweep ms", "Sweeps")
    for name, (size, _) in SIZES.items():
        _, rewards = arrays = Arrays.of(getattr(vf.gallery, name)(size, 0.95))
        values, first = np.ones(len(rewards)), np.arange(0, rewards.size, rewards.shape[1])

        def sweep(arrays, values=values, first=first):
            worths = arrays.rewards.ravel() + 0.95 * (arrays.transitions @ values)
            return np.maximum.reduceat(worths, first)

        calls = (lambda arrays: vf.MDP(*arrays, discount=0.95)), sweep
        built, swept = timing.take_turns([timing.Entry("", lambda a=arrays: a, c) for c in calls])
        timing.row(name, *map(timing.milliseconds, (built, swept)), f"{built / swept:.1f}")


def perishable(stock, order):
    old, young, fresh = stock
    for demand in range(12):
        left = max(demand - old, 0)
        after = max(young - left, 0), max(fresh - max(left - young, 0), 0), order
        yield 1 / 12, after, 3.0 * min(demand, old + young + fresh) - order


def drift(cell, push):
    """Millions of states with few outcomes each, so that finding a state misses the cache."""
    x, y = cell
    yield 0.5, (min(x + 1, 1499), y), 1.0
    yield 0.3, (x, min(y + push, 1499)), 1.0
    yield 0.2, (max(x - 1, 0), max(y - 1, 0)), 1.0


def enumeration():
    timing.header("`from_function`", "States", "Transitions", "Million a second")
    for name, outcomes, n_actions, start in (
        ("Perishable stock, compiled", numba.njit(perishable), 40, (0, 0, 0)),
        ("Grid, compiled", numba.njit(drift), 3, (0, 0)),
        ("Perishable stock, Python", perishable, 20, (0, 0, 0)),
    ):
        build = partial(vf.MDP.from_function, outcomes, start=start, discount=0.95)
        entry = timing.Entry(name, partial(range, n_actions), build)
        (_, model), (seconds,) = entry.once(), timing.take_turns([entry])
        rate = f"{model.n_transitions / seconds / 1e6:.1f}"
        timing.row(name, f"{model.n_states:,}", f"{model.n_transitions:,}", rate)


def huge_garnet(_, n_states=5_000_000):
    random, n_pairs = np.random.default_rng(0), 5 * n_states
    chances = random.standard_exponential((n_pairs, 8))
    for block in np.array_split(chances, 100):  # in blocks, so that this sets no peak
        block /= block.sum(axis=1, keepdims=True)
    targets = random.integers(n_states, size=8 * n_pairs, dtype=np.int32)
    starts = np.arange(0, targets.size + 1, 8, dtype=np.int32)
    rewards = random.random((n_states, 5))
    matrix = sp.csr_array((chances.ravel(), targets, starts), shape=(n_pairs, n_states))
    given = sum(array.nbytes for array in (chances, targets, starts, rewards))
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    solution = vf.solve(vf.MDP(matrix, rewards, discount=0.95), tol=1e-6)
    built = time.perf_counter() - began - solution.seconds
    extra = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    return (
        f"garnet with {n_states:,} states: built in {built:.1f} s, solved in "
        f"{solution.seconds:.1f} s, peak memory {extra / given:.2f} times the caller's "
        f"{given / 1e9:.1f} GB on top of them."
    )


def start_up():
    table = Path(__file__).parent.parent / "examples" / "bridge.csv"
    solve = "-m", "valuefn", "solve", table, "--discount", "0.95"
    large = "-c", "import valuefn as vf; vf.solve(vf.gallery.maze(100, 0.999))"
    total = "-c", "import valuefn as vf; vf.solve(vf.gallery.maze(100, 1.0))"
    timing.header("Process", "Seconds")
    with tempfile.TemporaryDirectory() as caches:
        first, second, third = (f"{caches}/{name}" for name in "abc")
        for name, arguments, cache, runs in (
            ("`valuefn solve`, compiling", solve, first, 1),
            ("`valuefn solve`, afterwards", solve, first, 5),
            ("`valuefn --help`", ("-m", "valuefn", "--help"), first, 5),
            ("A discounted maze, which takes every route of `auto`, compiling", large, second, 1),
            ("The same maze with discount 1, compiling", total, third, 1),
        ):
            environment, times = os.environ | {"NUMBA_CACHE_DIR": cache}, []
            for _ in range(runs):
                began = time.perf_counter()
                subprocess.check_output([sys.executable, *arguments], env=environment)
                times.append(time.perf_counter() - began)
            timing.row(name, f"{min(times):.2f}")


def run():
    print(timing.in_child(huge_garnet), end="\n\n")
    for part in sweeps_per_build, enumeration, start_up:
        part()
        print()
