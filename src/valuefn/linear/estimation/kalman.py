"""The Kalman filter and smoother of logged observations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, as_floats
from valuefn.core.errors import ModelError
from valuefn.core.threads import run_blocks, thread_count
from valuefn.linear.estimation.collapse import LEAST_SURPLUS, collapse
from valuefn.linear.estimation.passes import Task, run_pass, step_work
from valuefn.linear.stacks import (
    FLOAT,
    NO_STACK,
    WORK_PER_CALL,
    require_finite,
    require_no_infinity,
    require_room,
)
from valuefn.linear.system import LinearSystem, require_system

_NO_ACTIONS = np.empty((1, 0, 0))
# Series to a block where they share covariances: its means stay in cache, and outweigh the
# covariances, which each block finds again.
_SHARING = 512


@dataclass(eq=False, repr=False, slots=True)
class StateEstimates:
    """The distribution of each state. A batch adds a leading axis to all three.

    Attributes:
        means: ``(T, n)``.
        covariances: ``(T, n, n)``, or None if they were not asked for. Series that all lack the
            same entries share one read-only copy.
        log_likelihood: The log of the density of the entries that were observed.
    """

    means: Floats
    covariances: Floats | None
    log_likelihood: Any

    def __repr__(self) -> str:
        *batch, steps, n = self.means.shape
        series = f"{batch[0]:,} series of " if batch else ""
        return (
            f"StateEstimates: {series}{steps:,} steps, {n} state{'s' * (n > 1)}, "
            f"log-likelihood {np.sum(self.log_likelihood):.10g}"
        )


def kalman_filter(
    system: LinearSystem,
    observations: ArrayLike,
    actions: ArrayLike | None = None,
    *,
    covariances: bool = True,
    threads: int | None = None,
) -> StateEstimates:
    """Estimate each state from the observations up to and including its own.

    Args:
        observations: ``(T, p)``, ``(T,)`` for one sensor, or a batch ``(N, T, p)``. NaN is a
            missing entry.
        actions: ``actions[t]`` leads from step ``t`` to the next, so there are ``T`` or
            ``T - 1``. A batch may share them or have its own. Default: zeros.
        covariances: False saves their memory.
        threads: For a batch. The result does not depend on it.

    Examples:
        >>> import valuefn as vf
        >>> system = vf.LinearSystem(1, C=[1, 1], observation_noise=1, initial_cov=1)
        >>> estimates = vf.kalman_filter(system, [[2, np.nan]])
        >>> estimates.means.round(9), estimates.covariances.round(9)
        (array([[1.]]), array([[[0.5]]]))
    """
    return _estimate("filter", system, observations, actions, covariances, threads)


def kalman_smoother(
    system: LinearSystem,
    observations: ArrayLike,
    actions: ArrayLike | None = None,
    *,
    covariances: bool = True,
    threads: int | None = None,
) -> StateEstimates:
    """Estimate each state from all the observations. The arguments are `kalman_filter`'s."""
    return _estimate("smooth", system, observations, actions, covariances, threads)


class Logs(NamedTuple):
    """Checked observations ``(N, T, p)`` and actions ``(N or 1, T or T - 1, m)``."""

    observations: Floats
    actions: Floats
    is_batch: bool
    same_gaps: bool


def _as_series(value: Any, name: str, width: int, reason: str) -> tuple[Floats, bool]:
    # Kernels are compiled for one kind of array: writable and contiguous.
    ready = type(value) is np.ndarray and value.dtype is FLOAT and value.flags.carray
    array = value if ready else np.require(as_floats(value, name=name), requirements="W")
    found = array.shape
    if array.ndim < 2 and (width == 1 or array.size == 0):
        array = array.reshape(array.size, width)
    if array.ndim not in (2, 3) or array.shape[-1] != width:
        raise ModelError(
            f"{name} has shape {found}, but (steps, {width}) or (series, steps, {width}) "
            f"was expected: {reason}."
        )
    return (array, True) if array.ndim == 3 else (array[None], False)


def check_logs(system: LinearSystem, observations: ArrayLike, actions: ArrayLike | None) -> Logs:
    require_system(system, sensors=True)
    p, m = system._stacks.C.shape[1], system._stacks.B.shape[2]
    observed, is_batch = _as_series(observations, "observations", p, "C has a row for each sensor")
    count, steps, _ = observed.shape
    if not observed.size:
        raise ModelError(f"observations is empty: its shape is {np.shape(observations)}.")
    if system._steps > 1:
        system._check_steps(steps - 1, steps, f"there are {steps} observations")
    acted = _NO_ACTIONS
    if actions is not None:
        if m == 0:
            raise ModelError("actions were given, but the system has no B to say what they do.")
        acted, several = _as_series(actions, "actions", m, f"B has {m} columns")
        if acted.shape[1] not in (steps - 1, steps) or (several and len(acted) not in (1, count)):
            raise ModelError(
                f"actions has shape {np.shape(actions)}, but {steps} or {steps - 1} steps were "
                f"expected for each series: observations has shape {np.shape(observations)}."
            )
        require_finite(acted if several else acted[0], "actions")
    same_gaps = True
    if count > 1:
        gaps = np.isnan(observed)
        same_gaps = not gaps.any() or bool((gaps == gaps[0]).all())
    return Logs(observed, acted, is_batch, same_gaps)


def _estimate(
    task: Task,
    system: LinearSystem,
    observations: ArrayLike,
    actions: ArrayLike | None,
    keep: bool,
    threads: int | None,
) -> StateEstimates:
    logs = observed, acted, is_batch, same_gaps = check_logs(system, observations, actions)
    (count, steps, _), n = observed.shape, system._stacks.A.shape[1]
    groups = 1 if same_gaps else count
    require_room(
        steps * n * (count + keep * groups * n), "The estimates", "Pass covariances=False."
    )
    means, likelihoods = np.empty((count, steps, n)), np.empty((count, 1))
    covariances = np.empty((groups * steps, n, n)) if keep else NO_STACK
    lacking = None
    if same_gaps and observed.shape[2] > 2 * n + LEAST_SURPLUS:
        system, observed, lacking = collapse(system, observed) or (system, observed, None)
        logs = logs._replace(observations=observed)
    try:
        if is_batch or threads is not None:
            _share_out(task, system, logs, means, likelihoods, covariances, thread_count(threads))
        else:
            run_pass(task, system, observed, acted, 1, means, likelihoods, covariances)
    except ModelError:
        require_no_infinity(observed if is_batch else observed[0], "observations")
        raise
    if lacking is not None:
        likelihoods[:, 0] += lacking
    if not is_batch:
        return StateEstimates(means[0], covariances if keep else None, likelihoods.item())
    shaped = covariances.reshape(groups, steps, n, n) if keep else None
    if shaped is not None and groups < count:
        shaped = np.broadcast_to(shaped, (count, steps, n, n))
    return StateEstimates(means, shaped, likelihoods[:, 0])


def _share_out(
    task: Task,
    system: LinearSystem,
    logs: Logs,
    means: Floats,
    likelihoods: Floats,
    covariances: Floats,
    threads: int,
) -> None:
    """Run blocks of series on threads. The blocks do not depend on how many there are."""
    observed, acted, _, same_gaps = logs
    count, steps, p = observed.shape
    failures: list[BaseException] = []

    def work(low: int, high: int) -> None:
        own = acted[low:high] if len(acted) > 1 else acted
        groups, results = 1 if same_gaps else high - low, (means[low:high], likelihoods[low:high])
        kept = covariances[low * steps : high * steps]  # shared ones go to the first block alone
        try:
            run_pass(
                task, system, observed[low:high], own, groups, *results, kept, failures=failures
            )
        except BaseException as failure:
            failures.append(failure)  # so that Ctrl-C need not wait for the other threads
            raise

    each_group, _ = step_work(system.n_states, p)
    size = _SHARING if same_gaps else 1 + WORK_PER_CALL // (4 * steps * each_group)
    run_blocks(work, [(low, min(low + size, count)) for low in range(0, count, size)], threads)
