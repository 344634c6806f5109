"""Fitting against NumPy's least squares, and the first call of each entry point."""

import os
import subprocess
import sys
import tempfile

import numpy as np

import valuefn as vf
from benchmarks import linear_cases as cases
from benchmarks import timing

SYSTEM = "vf.LinearSystem(0.5, 1, 1, process_noise=1, observation_noise=1)"
COSTS = f"{SYSTEM}, state_cost=1, action_cost=1"
FIRST_CALLS = {
    "`solve`, LQR with a horizon": f"vf.solve(vf.LQR({COSTS}, horizon=5)).value",
    "`solve`, LQR with none": f"vf.solve(vf.LQR({COSTS})).value",
    "`solve`, LQG with none": f"vf.solve(vf.LQG({COSTS})).average_cost",
    "`kalman_filter`": f"vf.kalman_filter({SYSTEM}, [1, 2])",
    "`kalman_smoother`": f"vf.kalman_smoother({SYSTEM}, [1, 2])",
    "`KalmanFilter`": f"own = vf.KalmanFilter({SYSTEM}); own.update(1); own.predict(1)",
    "`fit_linear`": "vf.fit_linear([1, 3, 2, 5, 4], [1, 0, 0, 2])",
    "`fit_noise`": f"vf.fit_noise({SYSTEM}, [1, 3, 2, 5, 4])",
}


def fitting(n, steps):
    A, B, *_ = cases.matrices(n)
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(steps + 1, n)), rng.normal(size=(steps, B.shape[1]))
    for t in range(steps):
        states[t + 1] += A @ states[t] + B @ actions[t] + 1
    inputs = np.column_stack([states[:-1], actions, np.ones(steps)])
    ours = cases.setting("", lambda: vf.fit_linear(states, actions).system)
    peer = cases.setting("lstsq", lambda: [np.linalg.lstsq(inputs, states[1:])[0]])
    fitted = ours.once()[1]
    cases.contest(
        (n, f"{steps:,}"), [ours], [peer], [np.vstack([fitted.A.T, fitted.B.T, fitted.offset])]
    )


def first_call(code, cache):
    program = f"import time; t = time.time(); import valuefn as vf; {code}; print(time.time() - t)"
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
    return f"{float(subprocess.check_output([sys.executable, '-c', program], env=environment)):.1f}"


def run():
    timing.header("States", "Steps", "ms", "Peer ms", "Peer", "Ratio")
    for n, lengths in {
        4: (100, 1000, 100_000),
        12: (100, 1000, 100_000),
        50: (1000, 100_000),
        200: (1000, 20_000),
    }.items():
        for steps in lengths:
            fitting(n, steps)
    print()
    timing.header("First call, with imports", "Compiling, s", "From the cache, s")
    for name, code in FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            timing.row(name, first_call(code, cache), first_call(code, cache))
