"""The Kalman filter, one call at a time."""

from __future__ import annotations

import functools
import math
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.linear.estimation.passes import IMPOSSIBLE_READING
from valuefn.linear.estimation.steps import (
    COUNT,
    SLOTS,
    filter_workspace,
    is_complete,
    load_dynamics,
    load_inputs,
    load_noise,
    load_sensors,
    note,
    predict_means,
    predict_root,
    update_means,
    update_root,
)
from valuefn.linear.matrices.entries import copy
from valuefn.linear.matrices.factors import repeats
from valuefn.linear.matrices.views import at, block, scratch, view
from valuefn.linear.stacks import as_vector, factors_of
from valuefn.linear.system import LinearSystem, require_system

_OFFSET, _C, _V, _SPARE_ROOT, _SPARE_MEAN, _END = range(SLOTS, SLOTS + 6)
# One array holds the state, since each argument of a kernel costs as much as a small product.
# Its rows are these, then the factors after the last prediction and after the last update.
_FACTS, _MEAN, _ACTION, _OBSERVATION, _ROOTS = range(5)
_N, _M, _P, _INDEPENDENCE, _LOG_LIKELIHOOD, _UPDATED, _LOADED, _REGULAR, _SETTLED, _FACT_COUNT = (
    range(10)
)
_FINE, _REFUSED, _IMPOSSIBLE = range(3)
_SETTLED_WITHIN = 4e-15  # no horizon is known, so only rounding counts as no change


@kernel
def _load(
    t: int,
    A: Floats,
    B: Floats,
    C: Floats,
    offset: Floats,
    W: Floats,
    V: Floats,
    everything: bool,
    state: Floats,
    space: Floats,
) -> None:
    """Take up the matrices of step ``t``: all, or those that vary."""
    work, (_, p, n) = view(space), C.shape
    load_inputs(work, at(B, t))
    copy(scratch(work, _OFFSET, 1, n), at(offset, t))
    if everything or len(A) + len(C) + len(W) + len(V) > 4:
        load_dynamics(work, at(A, t))
        if everything or len(W) > 1:
            load_noise(work, at(W, t))
        copy(scratch(work, _C, p, n), at(C, t))
        copy(scratch(work, _V, p, p), at(V, t))
        facts = view(state)
        facts[_FACTS, _LOADED] = facts[_FACTS, _REGULAR] = facts[_FACTS, _SETTLED] = 0.0


@kernel
def _predict(action: Floats, state: Floats, space: Floats) -> int:
    work, own = view(space), view(state)
    n, m = int(own[_FACTS, _N]), int(own[_FACTS, _M])
    if len(action) != m:
        return _REFUSED
    for j in range(m):
        own[_ACTION, j] = action[j]
        if not abs(action[j]) < math.inf:
            return _REFUSED
    predict_means(
        work, block(own, _MEAN, 0, 1, n), scratch(work, _OFFSET, 1, n), block(own, _ACTION, 0, 1, m)
    )
    updated = int(own[_FACTS, _UPDATED])
    if not (updated and own[_FACTS, _SETTLED]):
        predicted, fresh = block(own, _ROOTS, 0, n, n), scratch(work, _SPARE_ROOT, n, n)
        predict_root(work, fresh, block(own, _ROOTS + updated * n, 0, n, n), 0)
        regular = updated and own[_FACTS, _REGULAR] != 0.0
        own[_FACTS, _SETTLED] = regular and repeats(fresh, predicted, _SETTLED_WITHIN, True)
        copy(predicted, fresh)
    own[_FACTS, _UPDATED] = 0.0
    return _FINE


@kernel
def _update(observation: Floats, state: Floats, space: Floats) -> int:
    work, own = view(space), view(state)
    n, p = int(own[_FACTS, _N]), int(own[_FACTS, _P])
    observed, C, V = (
        block(own, _OBSERVATION, 0, 1, p),
        scratch(work, _C, p, n),
        scratch(work, _V, p, p),
    )
    if len(observation) != p:
        return _REFUSED
    for j in range(p):
        observed[0, j] = observation[j]
        if abs(observation[j]) == math.inf:
            return _REFUSED
    complete, updated = is_complete(observed), int(own[_FACTS, _UPDATED])
    regular, fresh = complete and not updated, scratch(work, _SPARE_ROOT, n, n)
    moving = not (regular and own[_FACTS, _SETTLED])
    if moving:
        if not (complete and own[_FACTS, _LOADED]):
            load_sensors(work, C, V, observed, True)
        root = block(own, _ROOTS + updated * n, 0, n, n)
        update_root(work, fresh, root, C, V, own[_FACTS, _INDEPENDENCE], 0)
        own[_FACTS, _LOADED], own[_FACTS, _SETTLED] = note(work, COUNT) == p, 0.0
    # On a copy, so that a reading that is refused changes nothing.
    mean, trial = block(own, _MEAN, 0, 1, n), scratch(work, _SPARE_MEAN, 1, n)
    likelihood, before = block(own, _FACTS, _LOG_LIKELIHOOD, 1, 1), own[_FACTS, _LOG_LIKELIHOOD]
    copy(trial, mean)
    if not update_means(work, mean, likelihood, observed, C, V):
        copy(mean, trial)
        likelihood[0, 0] = before
        return _IMPOSSIBLE
    if moving:
        copy(block(own, _ROOTS + n, 0, n, n), fresh)
    own[_FACTS, _UPDATED], own[_FACTS, _REGULAR] = 1.0, regular
    return _FINE


@functools.cache
def _fix_types() -> None:
    """Have the two kernels take any float64 vector, and refuse all else with a TypeError.

    Numba looks at each argument's type anyway. To do so in Python too would double a step's time.
    """
    vector, table = numba.types.Array(numba.float64, 1, "A", readonly=True), numba.float64[:, ::1]
    step: Any
    for step in (_predict, _update):
        if not step.signatures:
            step.compile((vector, table, table))
        step.disable_compile()


class KalmanFilter:
    """A running estimate of the state. It starts as that of ``x[0]`` before ``y[0]`` is used.

    It carries a factor of the covariance, which so stays accurate and semidefinite.

    Attributes:
        t: The number of predictions so far, which is the step of a system that varies.

    Examples:
        >>> import valuefn as vf
        >>> tracker = vf.KalmanFilter(vf.LinearSystem(1, 1, 1, observation_noise=1, initial_cov=1))
        >>> tracker.update(2.0)
        >>> tracker.predict(0.5)
        >>> tracker.mean.round(9), tracker.cov.round(9)
        (array([1.5]), array([[0.5]]))
    """

    def __init__(self, system: LinearSystem) -> None:
        require_system(system, sensors=True)
        self._system = system
        n, m, p = system.n_states, system.n_actions, system.n_observations
        self._state = np.zeros((_ROOTS + 2 * n, max(n, m, p, _FACT_COUNT)))
        self._space = filter_workspace(n, m, p, 1, _END - SLOTS)
        self._idle, self._reading = np.zeros(m), np.zeros(1)
        _fix_types()
        self._varies = system._steps > 1
        self.reset()

    def reset(self) -> None:
        """Go back to the system's initial mean and covariance."""
        system, n = self._system, self._system.n_states
        self._state[:] = 0.0
        self._state[_FACTS, :4] = n, system.n_actions, system.n_observations, system._independence
        self._state[_MEAN, :n] = system.initial_mean
        self._state[_ROOTS : _ROOTS + n, :n] = factors_of(system._stacks.initial_cov)[0]
        self.t = 0
        self._load(everything=True)

    def predict(self, action: ArrayLike | None = None) -> None:
        """Move on one step, under ``action``. Default: zeros."""
        if self._varies:
            self._require_step(("A", "B", "offset", "process_noise"))
        given = self._idle if action is None else action
        try:
            refused = type(given) is not np.ndarray or _predict(given, self._state, self._space)
        except TypeError:
            refused = True
        if refused:
            _predict(as_vector(given, "action", self._idle.size), self._state, self._space)
        self.t += 1
        if self._varies:
            self._load(everything=False)

    def update(self, observation: ArrayLike | None) -> None:
        """Take in an observation of the present state. NaN is a missing entry, and None is all."""
        if observation is None:
            return
        if self._varies:
            self._require_step(("C", "observation_noise"))
        given: Any = observation
        if type(given) is not np.ndarray and isinstance(given, float):
            self._reading[0], given = given, self._reading
        try:
            refused = type(given) is not np.ndarray or _update(given, self._state, self._space)
        except TypeError:
            refused = True
        if refused:
            checked = as_vector(given, "observation", self._system.n_observations, gaps=True)
            if _update(checked, self._state, self._space):
                raise ModelError(f"The observation at step {self.t} {IMPOSSIBLE_READING}")

    @property
    def system(self) -> LinearSystem:
        return self._system

    @property
    def mean(self) -> Floats:
        return self._state[_MEAN, : (len(self._state) - _ROOTS) // 2].copy()

    @property
    def cov(self) -> Floats:
        n = self._system.n_states
        root = self._state[_ROOTS + n * int(self._state[_FACTS, _UPDATED]) :][:n, :n]
        return root.T @ root

    @property
    def log_likelihood(self) -> float:
        """The log of the density of all that was observed so far."""
        return float(self._state[_FACTS, _LOG_LIKELIHOOD])

    def _load(self, *, everything: bool) -> None:
        _load(self.t, *self._system._stacks[:6], everything, self._state, self._space)

    def _require_step(self, names: tuple[str, ...]) -> None:
        for name in names:
            if 1 < (steps := len(getattr(self._system._stacks, name))) <= self.t:
                raise ModelError(f"{name} has {steps} steps, but the filter is at step {self.t}.")

    # A workspace is laid out by its address, so a copy of the filter fills its own.
    def __getstate__(self) -> tuple[LinearSystem, Floats, int]:
        return self._system, self._state, self.t

    def __setstate__(self, saved: tuple[LinearSystem, Floats, int]) -> None:
        KalmanFilter.__init__(self, saved[0])
        _, self._state[...], self.t = saved
        self._load(everything=True)

    def __repr__(self) -> str:
        return f"KalmanFilter at step {self.t}: mean {np.array2string(self.mean, precision=6)}"
