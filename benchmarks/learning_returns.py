"""Lambda-returns and n-step returns against jitted rlax, in each layout."""

import jax
import numpy as np
import rlax

import valuefn as vf
from benchmarks.learning_peers import ready
from benchmarks.timing import Entry, header, milliseconds, row, take_turns

_LAYOUTS = [(1_000_000,), (1000, 1024), (128, 64), (10_000, 8)]


def compare(shape, real, by_series, n_steps):
    rng = np.random.default_rng(0)
    stored = shape[::-1] if by_series else shape
    rewards, values = rng.random((2, *stored)).astype(real)
    ended = rng.random(stored) < 0.01
    given = [column.T if by_series else column for column in (rewards, values, ended)]

    def ours(_):
        if n_steps:
            return vf.learn.n_step_returns(*given, discount=0.99, n_steps=n_steps)
        return vf.learn.lambda_returns(*given, discount=0.99, lam=0.9)

    def one(rewards, discounts, values):
        if n_steps:
            return rlax.n_step_bootstrapped_returns(rewards, discounts, values, n_steps)
        return rlax.lambda_returns(rewards, discounts, values, real(0.9))

    axis = 0 if by_series else 1
    batched = jax.vmap(one, axis, axis) if len(shape) > 1 else one
    peer = ready(batched, rewards, (0.99 * ~ended).astype(real), values)
    assert np.allclose(ours(None), peer().T if by_series else peer(), rtol=1e-4)
    own, other = take_turns([Entry("", lambda: None, call) for call in (ours, peer)], budget=0.15)
    return milliseconds(own), f"{other / own:.{1 if other < 10 * own else 0}f}"


def run():
    jobs = {"Lambda": 0, "n = 5": 5, "n = 20": 20, "n = 50": 50}
    header("Time x batch", "Contiguous", "Type", *(f"{job}: ms, ratio" for job in jobs))
    for shape in _LAYOUTS:
        for by_series in [False, True][: len(shape)]:
            for real in np.float32, np.float64:
                cells = (", ".join(compare(shape, real, by_series, n)) for n in jobs.values())
                axis = "time" if by_series or len(shape) == 1 else "batch"
                row(" x ".join(f"{n:,}" for n in shape), axis, real.__name__, *cells)
