"""Two tests of whether what a linear model leaves over is only noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc

from valuefn.core.arrays import Floats
from valuefn.linear.estimation.trials import Trials

#: About the chance that a truly linear system with white noise fails the check.
FALSE_ALARMS = 0.002
_MOST_LAGS = 10
_MOST_FOR_PRODUCTS = 12  # states and actions; with more, only squares and cubes are tried
_MOST_NUMBERS = 20_000_000  # in the curved terms; a longer log is thinned


@dataclass(frozen=True, eq=False, repr=False)
class ResidualCheck:
    """Evidence against a linear model, for each state. It is true where there is none.

    Attributes:
        autocorrelation: The correlation of each residual with the next one.
        whiteness_p: The p-value of its correlations at up to ten lags (Box and Pierce).
        nonlinear_share: The share of its variance that products and cubes of the states and
            actions explain.
        linearity_p: The p-value of that share (Ramsey).
    """

    autocorrelation: Floats
    whiteness_p: Floats
    nonlinear_share: Floats
    linearity_p: Floats

    @property
    def problems(self) -> list[str]:
        """What was found, in words."""
        level, found = FALSE_ALARMS / (2 * self.whiteness_p.size), []
        if self.linearity_p[i := self.linearity_p.argmin()] < level:
            found.append(
                f"curved terms explain {self.nonlinear_share[i]:.1%} of the residual of state {i} "
                f"(p = {self.linearity_p[i]:.1g}): the system is not linear over this range"
            )
        if self.whiteness_p[i := self.whiteness_p.argmin()] < level:
            found.append(
                f"the residuals of state {i} are correlated in time "
                f"({self.autocorrelation[i]:+.2f} at lag 1, p = {self.whiteness_p[i]:.1g}): "
                "a state is missing, the sensors are noisy, or the system is not linear"
            )
        return found

    @property
    def passed(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.passed:
            return "the residuals look like noise"
        return "\n    ".join(["a linear model does NOT fit:", *self.problems])


def check_residuals(trials: Trials, residuals: Floats) -> ResidualCheck:
    inputs, outputs = trials.regression()
    sizes = np.sqrt(np.mean(residuals**2, axis=0))
    # An exact fit leaves rounding, whose patterns mean nothing.
    real = sizes > 1e-11 * np.sqrt(np.mean(outputs**2, axis=0))
    scaled = residuals * real / np.where(real, sizes, 1.0)
    return ResidualCheck(*_whiteness(trials, scaled), *_linearity(inputs, scaled))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _whiteness(trials: Trials, residuals: Floats) -> tuple[Floats, Floats]:
    first, statistic, lags = *np.zeros((2, residuals.shape[1])), 0
    for lag in range(1, min(_MOST_LAGS, len(residuals) // 5) + 1):
        products = (residuals[lag:] * residuals[:-lag])[trials.same_trial(lag)]
        if len(products):
            # Each sum is measured by its own spread, so noise of changing size is no alarm.
            statistic += _ratio(products.sum(axis=0) ** 2, np.sum(products**2, axis=0))
            first, lags = products.mean(axis=0) if lag == 1 else first, lag
    return first, chdtrc(max(lags, 1), statistic)


def _span(columns: Floats) -> Floats:
    basis, strengths, _ = np.linalg.svd(columns, full_matrices=False)
    kept: Floats = basis[:, strengths > 1e-7 * np.sqrt(len(columns))]
    return kept


def _linearity(inputs: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    width = inputs.shape[1]
    i, j = np.triu_indices(width, 1) if width <= _MOST_FOR_PRODUCTS else np.empty((2, 0), int)
    stride = 1 + len(inputs) * (2 * width + i.size) // _MOST_NUMBERS
    inputs, residuals = inputs[::stride] - inputs.mean(axis=0), residuals[::stride]
    inputs = _ratio(inputs, inputs.std(axis=0))
    curved = np.hstack([inputs**2, inputs**3, inputs[:, i] * inputs[:, j]])
    curved = curved[:, : max(len(inputs) - width - 1, 0) // 2]
    flat = _span(np.column_stack([inputs, np.ones(len(inputs))]))
    basis, residuals = (
        _span(curved - flat @ (flat.T @ curved)),
        residuals - flat @ (flat.T @ residuals),
    )
    share = _ratio(np.sum((basis.T @ residuals) ** 2, axis=0), np.sum(residuals**2, axis=0))
    terms, freedom = basis.shape[1], len(inputs) - flat.shape[1] - basis.shape[1]
    if not terms:
        return share, np.ones_like(share)
    return share, fdtrc(terms, freedom, share / np.maximum(1 - share, 1e-16) * freedom / terms)
