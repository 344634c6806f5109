"""Fit a linear system to logged states and actions, by least squares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, read_only
from valuefn.core.errors import ModelError
from valuefn.linear.estimation.least_squares import regress, regression_workspace
from valuefn.linear.estimation.trials import Logged, Trials, as_trials
from valuefn.linear.stacks import audibly, zeros
from valuefn.linear.system import LinearSystem, Stacks

if TYPE_CHECKING:
    from valuefn.linear.estimation.residuals import ResidualCheck

_FITTED = {"A", "B", "offset", "process_noise"}


class StandardErrors(NamedTuple):
    """The standard error of each fitted entry, if the states are exact and the noise is white."""

    A: Floats
    B: Floats
    offset: Floats


@dataclass(eq=False, repr=False)
class LinearFit:
    """A fitted system, and how far to trust it. Printing it gives the verdict of `check`.

    Attributes:
        system: Has ``A``, ``B``, ``offset``, and the residuals' covariance as ``process_noise``.
    """

    system: LinearSystem
    _trials: Trials
    _spreads: Floats

    @property
    def n_steps(self) -> int:
        """The number of transitions that were fitted."""
        return self._trials.n_steps

    @cached_property
    def standard_errors(self) -> StandardErrors:
        n, m = self.system.n_states, self.system.n_actions
        errors = np.outer(np.sqrt(self.system.process_noise.diagonal()), np.sqrt(self._spreads))
        return StandardErrors(errors[:, :n], errors[:, n : n + m], errors[:, n + m])

    @cached_property
    def residuals(self) -> Floats:
        """``x[t+1]`` less its prediction, ``(n_steps, n)``, trial after trial."""
        (inputs, outputs), stacks = self._trials.regression(), self.system._stacks
        predicted: Floats = inputs @ np.hstack([stacks.A[0], stacks.B[0]]).T + stacks.offset[0]
        return read_only(outputs - predicted)

    @cached_property
    def check(self) -> ResidualCheck:
        """Whether the residuals are only noise, as they are where a linear model fits."""
        from valuefn.linear.estimation.residuals import check_residuals

        return check_residuals(self._trials, self.residuals)

    def __repr__(self) -> str:
        trials = len(self._trials.starts) - 1
        return (
            f"LinearFit: {self.system._sizes()}, from {self.n_steps:,} steps "
            f"in {trials:,} trial{'s' * (trials > 1)}\n  {self.check}"
        )


def fit_linear(states: Logged, actions: Logged | None = None, *, offset: bool = True) -> LinearFit:
    """Fit ``x[t+1] = A x[t] + B u[t] + offset + w`` to one or many trials.

    Args:
        states: ``(T, n)`` or ``(T,)``; or a list of such trials, or ``(N, T, n)``.
        actions: Likewise, with ``T`` or ``T - 1`` rows for each trial. None fits no ``B``.
        offset: False holds the offset at zero.

    Raises:
        ModelError: The logs cannot identify the model, as when ``u = -K x`` throughout.

    Examples:
        >>> fit = fit_linear([0, 1, 0.5, 2.25, 0.125], [1, 0, 2, -1])
        >>> fit.system.A.round(9), fit.system.B.round(9)
        (array([[0.5]]), array([[1.]]))
    """
    trials = as_trials(states, actions)
    (rows, n), m, offset = trials.states.shape, trials.actions.shape[1], bool(offset)
    if trials.n_steps < n + m + offset or n == 0:
        raise ModelError(
            f"The logs cannot identify the model: they have {max(trials.n_steps, 0)} transitions "
            f"of {n} states, and each state has {n + m + offset} coefficients."
        )
    fitted, noise, spreads = np.empty(n * (n + m + 1)), np.empty((n, n)), np.zeros(n + m + 1)
    space = regression_workspace(n, m)
    work = 3 * rows * (n + m + 8) ** 2
    if not audibly(work, lambda: regress(offset, *trials, fitted, noise, spreads, space)):
        trials.require_finite()
        fitted, noise, spreads = audibly(20 * work, lambda: _by_singular_values(trials, offset))
    A, B = fitted[: n * n].reshape(1, n, n), fitted[n * n : -n].reshape(1, n, m)
    stacks = Stacks(
        A,
        B,
        zeros(0, n),
        fitted[None, None, -n:],
        noise[None],
        zeros(0, 0),
        zeros(1, n),
        zeros(n, n),
    )
    return LinearFit(
        LinearSystem._trusting(stacks, _FITTED if m else _FITTED - {"B"}), trials, spreads
    )


def _by_singular_values(trials: Trials, offset: bool) -> tuple[Floats, Floats, Floats]:
    """What `regress` finds, for nearly dependent columns."""
    inputs, outputs = trials.regression()
    count, n = outputs.shape
    # Scaled before it is centred, since that is the size that a column was rounded at.
    units = abs(inputs).max(axis=0)
    units[units == 0] = 1.0
    centre, level = inputs.mean(axis=0) * offset, outputs.mean(axis=0) * offset
    inputs, outputs = (inputs - centre) / units, outputs - level
    basis, strengths, axes = np.linalg.svd(inputs, full_matrices=False)
    if strengths[-1] <= 1e-14 * np.sqrt(count * units.size):
        raise _unidentified(axes[-1], n)
    lever = axes.T / strengths / units[:, None]
    weights = lever @ (basis.T @ outputs)
    residuals = outputs - inputs @ (weights * units[:, None])
    noise = residuals.T @ residuals / max(count - units.size - offset, 1)
    # Logs that were rounded on the way to a file are dependent only up to that rounding.
    vague = np.sqrt(noise.diagonal() * count) > 10 * strengths[-1] * np.linalg.norm(outputs, axis=0)
    if vague.any() and strengths[-1] < 1e-4 * strengths[0]:
        raise _unidentified(axes[-1], n)
    fitted = np.concatenate(
        [weights[:n].T.ravel(), weights[n:].T.ravel(), level - centre @ weights]
    )
    spreads = np.append(np.sum(lever**2, axis=1), offset / count + np.sum((centre @ lever) ** 2))
    return fitted, noise, spreads


def _unidentified(direction: Floats, n: int) -> ModelError:
    involved = np.flatnonzero(abs(direction) > 1e-3 * abs(direction).max())
    names = [f"state {j}" if j < n else f"action {j - n}" for j in involved]
    cause = f"{names[-1]} never varies"
    if len(names) > 1:
        others = ", ".join(names[:-1]) if len(names) < 8 else f"{len(names) - 1} other columns"
        cause = f"{names[-1]} is a linear function of {others} throughout"
    if involved[-1] >= n:
        return ModelError(
            f"B cannot be identified from these logs: {cause}. "
            "Add independent noise to the actions while logging."
        )
    return ModelError(
        f"A cannot be identified from these logs: {cause}. "
        "Leave that state out, or start trials from other states."
    )
