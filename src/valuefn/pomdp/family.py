"""What the three verbs call for a POMDP."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias, get_args

import numpy as np

from valuefn.core.arrays import as_number
from valuefn.core.errors import ModelError
from valuefn.core.run import Run
from valuefn.pomdp import informed
from valuefn.pomdp.bounds import DEFAULT_MEMORY, DEFAULT_SECONDS
from valuefn.pomdp.evaluation import blank_bounds, evaluate, follow_beliefs
from valuefn.pomdp.exact.solve import solve_discounted, solve_horizon
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.search.solve import solve_by_search
from valuefn.pomdp.simulation import simulate
from valuefn.pomdp.solution import POMDPSolution
from valuefn.pomdp.vectors import Vectors

__all__ = ["evaluate", "simulate", "solve"]

POMDPMethod: TypeAlias = Literal["auto", "point_based", "exact", "qmdp", "fib"]
MOST_STEPS = 100_000
#: How many bytes of beliefs a quick method follows to prove what its policy achieves.
_QUICK_PROOF = 2**23


def solve(
    model: POMDP,
    method: str,
    initial: POMDPSolution | None,
    run: Run,
    max_memory: float | None = None,
) -> POMDPSolution:
    if method not in get_args(POMDPMethod):
        names = ", ".join(get_args(POMDPMethod))
        raise ModelError(f"For a POMDP, method must be one of {names}; not {method!r}.")
    most_bytes = DEFAULT_MEMORY if max_memory is None else as_number(max_memory, name="max_memory")
    if most_bytes < 2**20:
        raise ModelError(f"max_memory is in bytes, and must be at least 2**20, not {max_memory!r}.")
    if initial is not None:
        if model.horizon is not None or method in ("qmdp", "fib"):
            raise TypeError("initial= applies only to point_based and exact, without a horizon.")
        if not isinstance(initial, POMDPSolution) or initial.model.n_states != model.n_states:
            raise ModelError("initial must be a solution of a POMDP with as many states.")
    if (model.horizon or 0) > MOST_STEPS:
        raise ModelError(f"A POMDP's horizon is limited to {MOST_STEPS:,} steps. Use a discount.")
    run.limit_by_default(DEFAULT_SECONDS)
    model._duration()
    if method in ("qmdp", "fib"):
        return _solve_quickly(model, method, run, most_bytes)
    if model.horizon is not None:
        return solve_horizon(model, "exact" if method == "auto" else method, run, most_bytes)
    if method == "exact":
        return solve_discounted(model, initial, run, most_bytes)
    return solve_by_search(model, initial, run, most_bytes)


def _solve_quickly(model: POMDP, method: str, run: Run, most_bytes: float) -> POMDPSolution:
    """Act on an upper bound. What that achieves is no part of the bound, so it is evaluated."""
    bounds = blank_bounds(model, run)
    tables = informed.first_bounds(
        model, informed.QMDP if method == "qmdp" else informed.INFORMED, bounds
    )
    actions = np.arange(model.n_actions)
    vectors = Vectors.whole(model.n_states, [(table.T, actions) for table in tables])
    achieved = blank_bounds(
        model, run.side_job(None if run.max_iter == math.inf else int(run.max_iter))
    )
    achieved.run.tol = run.tol
    follow_beliefs(vectors.action, achieved, None, min(most_bytes, _QUICK_PROOF))
    run.iterations = achieved.run.iterations
    upper = vectors.from_start(model._roots) if tables else 0.0
    bounds.note(achieved.lower + bounds.slack, upper)
    return bounds.result(POMDPSolution, method, None, vectors, math.inf)
