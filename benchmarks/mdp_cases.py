"""Models as plain arrays, and each tool's ways of solving them."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import valuefn as vf
from benchmarks.timing import Entry

ERROR = 1e-6


class Arrays(NamedTuple):
    transitions: sp.csr_array
    rewards: np.ndarray

    @classmethod
    def of(cls, model):
        matrix = model.transitions
        indices = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        return cls(sp.csr_array((matrix.data, *indices), shape=matrix.shape), model.rewards)

    def shuffled(self):
        n_states, n_actions = self.rewards.shape
        order = np.random.default_rng(0).permutation(n_states)
        rows = (order[:, None] * n_actions + np.arange(n_actions)).ravel()
        return Arrays(self.transitions[rows][:, order].sorted_indices(), self.rewards[order])


def ours(arrays, **criterion):
    """A fresh model each time, so that whatever a first solve prepares is counted."""
    return Entry(
        "valuefn", lambda: vf.MDP(*arrays, **criterion), lambda m: vf.solve(m, tol=ERROR).values
    )


def quantecon_models(arrays, discount):
    """The sparse form, and the dense one where it is small or full enough to compete."""
    from quantecon.markov import DiscreteDP

    transitions, rewards = arrays
    allowed = np.isfinite(rewards)
    rows = transitions[np.flatnonzero(allowed)]
    yield "sparse", DiscreteDP(rewards[allowed], rows, discount, *np.nonzero(allowed))
    if np.prod(transitions.shape) < max(10 * transitions.nnz, 10**6):
        cube = transitions.toarray().reshape(*rewards.shape, -1)
        yield "dense", DiscreteDP(rewards, cube, discount)


def quantecon_settings(arrays, discount):
    settings = [("mpi", k) for k in (20, 100, 5, 2, 400)] + [("pi", 0), ("vi", 0)]
    for (form, model), (method, k) in product(quantecon_models(arrays, discount), settings):
        # Its values are within half of epsilon.
        options = {"method": method, "k": k, "epsilon": 2 * ERROR, "max_iter": 10**6}
        model.solve("vi", max_iter=1)  # compiles it before any fork
        name = f"QuantEcon {form} {method}" + (f", k={k}" if k else "")
        yield Entry(name, lambda m=model: m, lambda m, o=options: m.solve(**o).v)


def mdpsolver_settings(arrays, discount, criterion="discounted"):
    import mdpsolver

    transitions, rewards = arrays
    allowed = np.isfinite(rewards)
    rows = transitions[np.flatnonzero(allowed)]

    def grouped(items, bounds):
        return [items[low:high] for low, high in pairwise(bounds.tolist())]

    per_state = np.r_[0, np.cumsum(allowed.sum(axis=1))]
    lists = {
        "rewards": grouped(rewards[allowed].tolist(), per_state),
        "tranMatProbs": grouped(grouped(rows.data.tolist(), rows.indptr), per_state),
        "tranMatColumns": grouped(grouped(rows.indices.tolist(), rows.indptr), per_state),
    }

    def prepare():
        model = mdpsolver.model()
        model.mdp(discount=discount, **lists)
        return model

    def solve(model, options):
        model.solve(tolerance=ERROR, criterion=criterion, **options)
        return model

    updates = [("standard", True), ("standard", False)]
    updates += [("gs", False)] if criterion == "discounted" else []
    for algorithm, (update, parallel) in product(("mpi", "pi", "vi"), updates):
        options = {"algorithm": algorithm, "update": update, "parallel": parallel}
        name = f"mdpsolver {algorithm}, {'parallel' if parallel else update}"
        yield Entry(name, prepare, lambda model, o=options: solve(model, o))


def values_of(result):
    return np.array(result.getValueVector()) if hasattr(result, "getValueVector") else result
