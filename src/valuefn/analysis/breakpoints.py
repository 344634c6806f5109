"""Sweep one parameter, and find where the best policy changes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from valuefn.analysis.sweep import Sensitivity
from valuefn.analysis.walk import (
    Change,
    Point,
    Solver,
    Stretch,
    crossings,
    require_same_labels,
    walk,
)
from valuefn.core.arrays import as_count, as_number, read_only
from valuefn.core.errors import ModelError
from valuefn.mdp.model import MDP

_Result = TypeVar("_Result")
_FINEST = 1e-7  # of the range
_POINTS_PER_TASK, _FEWEST_TASKS, _MOST_POINTS = 16, 2, 1_000_000


def sensitivity(
    build_model: Callable[[float], MDP],
    low: float,
    high: float,
    *,
    points: int = 25,
    resolution: float | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
) -> Sensitivity:
    """Find where the best policy changes as a parameter goes from ``low`` to ``high``.

    The model is solved on a grid, each time from the values of its neighbours. Wherever a policy
    has ceased to be best in some state, further solves close in on the change.

    Args:
        build_model: Gives the `MDP` for a value of the parameter, always with the same labels.
        points: The size of the even grid.
        resolution: How closely to place each change. Default: 1e-7 of the range, but with a
            limited number of further solves, so that a large model gets less. The result says
            what was reached.
        executor: Shares out stretches of the grid: threads, processes, or Dask's
            ``client.get_executor()``. The result does not depend on it.
        threads: For each solve. Default: all cores, or 1 with an executor.

    Examples:
        >>> import valuefn as vf
        >>> sweep = sensitivity(lambda pay: vf.gallery.forest(2, 0.5, pay, 2, fire=0), 0, 3)
        >>> sweep.breakpoints.round(5)
        array([1.33333])
    """
    began = time.perf_counter()
    if not callable(build_model):
        raise TypeError("build_model must be a function from the parameter to an MDP.")
    low, high = as_number(low, name="low"), as_number(high, name="high")
    if not (low < high and math.isfinite(high - low)):
        raise ModelError(f"low must be below high, and both finite, not {low:g} and {high:g}.")
    if as_count(points, name="points", least=2) > _MOST_POINTS:
        raise ModelError(f"points can be {_MOST_POINTS:,} at most, not {points:,}.")
    width = (
        _FINEST * (high - low) if resolution is None else as_number(resolution, name="resolution")
    )
    if width <= 0:
        raise ModelError(f"resolution must be positive, not {resolution!r}.")
    grid: list[float] = np.unique(np.linspace(low, high, int(points))).tolist()
    tasks = min(max(len(grid) // _POINTS_PER_TASK, _FEWEST_TASKS), len(grid) - 1)
    cuts = [(len(grid) - 1) * task // tasks for task in range(tasks + 1)]
    solver = Solver(build_model, 1 if executor is not None and threads is None else threads)

    ends = _run(executor, _solve, ((solver, grid[cut]) for cut in cuts))
    for end in ends[1:]:
        require_same_labels(end.solution.model, end.at, ends[0])
    jobs = (
        (solver, left, right, grid[begin + 1 : stop], width, resolution is None)
        for (left, right), (begin, stop) in zip(pairwise(ends), pairwise(cuts), strict=True)
    )
    stretches = _run(executor, walk, jobs)
    changes = _joined(solver, ends, stretches, width)
    values = {end.at: end.solution.value for end in ends}
    for stretch in stretches:
        values |= stretch.values
    solved, model = np.array(sorted(values.items())), ends[0].solution.model
    brackets = np.reshape([(change.low, change.high) for change in changes], (-1, 2))
    return Sensitivity(
        low,
        high,
        read_only(np.array([change.at for change in changes])),
        [read_only(policy) for policy in (stretches[0].first, *(c.policy for c in changes))],
        read_only(np.clip(brackets, low, high)),
        float(np.diff(solved[:, 0]).max()),
        read_only(solved[:, 0]),
        read_only(solved[:, 1]),
        model.states,
        model.actions,
        model.minimize,
        time.perf_counter() - began,
    )


def _solve(solver: Solver, at: float) -> Point:
    return solver(at)


def _run(
    executor: Executor | None, task: Callable[..., _Result], jobs: Iterable[tuple[Any, ...]]
) -> list[_Result]:
    if executor is None:
        return [task(*job) for job in jobs]
    futures = [executor.submit(task, *job) for job in jobs]
    try:
        return [future.result() for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def _joined(
    solver: Solver, ends: list[Point], stretches: list[Stretch], width: float
) -> list[Change]:
    """Where two stretches disagree at their common end, that is a lasting tie or a change."""
    changes: list[Change] = []
    policy = stretches[0].first
    for (left, right), (first, own, _) in zip(pairwise(ends), stretches, strict=True):
        if not np.array_equal(policy, first):
            beyond = solver((left.at + (own[0].at if own else right.at)) / 2, [left])
            if (lead := beyond.lead_over(policy)) is not None:
                blur = max(width, float(crossings(policy, left, beyond, lead, [])[1].max()))
                changes.append(Change(left.at, left.at - blur, left.at + blur, first))
                policy = first
        changes += own
        policy = own[-1].policy if own else policy
    return changes
