"""Each public call on a small input, a large one and one ten times that: time and memory."""

import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numba
import numpy as np
import scipy.sparse

import valuefn as vf
from benchmarks import timing

FOLDER = tempfile.TemporaryDirectory()
SIZES = 20, 10_000, 100_000


def ring_arrays(size):
    """A ring with shortcuts, which no other suite uses."""
    random, rows = np.random.default_rng(0), np.arange(3 * size).repeat(3)
    targets = (rows // 3 + random.choice([-2, -1, 1, 2, 97], rows.size)) % size
    chances = random.dirichlet(np.ones(3), 3 * size).ravel()
    return scipy.sparse.csr_array((chances, (rows, targets)), (3 * size, size)), random.random(
        (size, 3)
    )


def ring(size):
    return vf.MDP(*ring_arrays(size), discount=0.95)


def solved(size):
    return vf.solve(ring(size))


def log(size):
    return vf.simulate(ring(size), np.zeros(size), size // 10, steps=100)[:]


def file(item, ending):
    path = Path(FOLDER.name) / f"item{ending}"
    vf.save(item, path)
    return path


@numba.njit
def countdown(state, action):
    yield 0.7, None if state <= action else state - 1 - action, 1.0 + action
    yield 0.3, state, 1.0


def implicit(size, discount=0.95):
    return vf.ImplicitMDP(
        countdown, [0, 1], start=size - 1, shape=size, minimize=True, discount=discount
    )


def hidden(size):
    transitions, rewards = ring_arrays(size)
    sensor = np.eye(4)[np.arange(size) % 4] * 0.8 + 0.05
    return partial(vf.POMDP, transitions, sensor, rewards, discount=0.9, start=0)


def system():
    return vf.LinearSystem(
        0.5 * np.eye(3), np.ones(3), np.eye(3)[:2], process_noise=1, observation_noise=1
    )


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def vehicle(size):
    return vf.gallery.unicycle().replace(horizon=size)


def planned(size):
    problem = vehicle(size)
    return problem, vf.solve(problem)


#: For a size, each returns the call to time.
JOBS = {
    "MDP": lambda n: partial(vf.MDP, *ring_arrays(n), discount=0.95),
    "MDP.from_function": lambda n: partial(
        vf.MDP.from_function, countdown, [0, 1], start=n, discount=0.9
    ),
    "MDP.replace": lambda n: partial(ring(n).replace, rewards=noise(n, 3)),
    "solve": lambda n: partial(vf.solve, ring(n)),
    "evaluate": lambda n: partial(vf.evaluate, ring(n), np.zeros(n)),
    "simulate": lambda n: partial(vf.simulate, ring(n), np.zeros(n), n, steps=20),
    "occupancy": lambda n: solved(n).occupancy,
    "to_frame": lambda n: solved(n).to_frame,
    "save .npz": lambda n: partial(file, solved(n), ".npz"),
    "load .npz": lambda n: partial(vf.load, file(ring(n), ".npz")),
    "save .csv": lambda n: partial(file, ring(n), ".csv"),
    "load .csv": lambda n: partial(vf.load, file(ring(n), ".csv"), 0.9),
    "save .mdp": lambda n: partial(file, ring(n), ".mdp"),
    "load .mdp": lambda n: partial(vf.load, file(ring(n), ".mdp")),
    "solve, sweeps": lambda n: partial(vf.solve, implicit(n)),
    "solve, rtdp": lambda n: partial(vf.solve, implicit(n, 1), "rtdp"),
    "evaluate, implicit": lambda n: partial(vf.evaluate, implicit(n), vf.solve(implicit(n))),
    "learn.td": lambda n: partial(vf.learn.td, log(n), discount=0.95, lam=0.5),
    "learn.lstd": lambda n: partial(vf.learn.lstd, log(n), discount=0.95),
    "learn.monte_carlo": lambda n: partial(vf.learn.monte_carlo, log(n), discount=0.8),
    "learn.q_learning": lambda n: partial(vf.learn.q_learning, ring(n), steps=20 * n, seed=0),
    "MDP.from_transitions": lambda n: partial(
        vf.MDP.from_transitions, log(n), discount=0.9, drop_dead_ends=True
    ),
    "fitted_value_iteration": lambda n: partial(
        vf.solve, ring(n), "fitted_value_iteration", features=vf.features.Fourier(0, n)
    ),
    "approximate_lp": lambda n: partial(
        vf.solve, ring(n), "approximate_lp", features=vf.features.Fourier(0, n)
    ),
    "explain": lambda n: partial(vf.explain, solved(n)),
    "report": lambda n: partial(vf.report, solved(n), Path(FOLDER.name) / "report.html"),
    "POMDP": hidden,
    "solve, POMDP": lambda n: partial(vf.solve, hidden(n)(), max_iter=5),
    "solve, LQR": lambda n: partial(
        vf.solve, vf.LQR(system(), state_cost=1, action_cost=1, horizon=n)
    ),
    "kalman_smoother": lambda n: partial(vf.kalman_smoother, system(), noise(n, 2), noise(n, 1)),
    "fit_linear": lambda n: partial(vf.fit_linear, noise(n, 3), noise(n, 1) ** 2),
    "solve, control": lambda n: partial(vf.solve, vehicle(n)),
    "simulate, control": lambda n: partial(vf.simulate, *planned(n), 10, process_noise=1e-6),
    "linearize": lambda n: partial(vf.linearize, vehicle(n), noise(n, 3), noise(n, 2)),
}


def measured(call):
    """The least time of two calls, and the most that NumPy and Python held in a third."""
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


def run(names=None):
    timing.header("Call", *(f"ms at {size:,}" for size in SIZES), "Growth in time", "In memory")
    for name in names or JOBS:
        times, peaks = zip(*(measured(JOBS[name](size)) for size in SIZES), strict=True)
        growths = (f"{own[2] / own[1]:.0f}" for own in (times, peaks))
        timing.row(name, *map(timing.milliseconds, times), *growths)
