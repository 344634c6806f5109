"""Fit the noise of a known system to its observations, by maximum likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from valuefn.core.arrays import Bools, Floats
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.linear.estimation.kalman import Logs, check_logs
from valuefn.linear.estimation.passes import run_pass
from valuefn.linear.stacks import require_no_infinity
from valuefn.linear.system import LinearSystem

_VAGUE = 1e10  # times the size of the data
_MOST_ROUNDS, _MOST_ITERATIONS = 20, 200
_FLAT = 1e-7  # a gain in log-likelihood, per round, that ends the search
Pair = tuple[Floats, Floats]  # for the process and for the sensors


@dataclass(frozen=True, eq=False, repr=False)
class NoiseFit:
    """The noise under which the observations are most likely. The maximum is a local one.

    Attributes:
        system: The given one, with the fitted ``process_noise`` and ``observation_noise``.
        log_likelihood: That of the observations under ``system``.
        is_unique: False where the sensors are too few to tell all the fitted entries apart.
            Other noise then predicts the observations just as well.
        iterations: The number of passes through the observations.
    """

    system: LinearSystem
    log_likelihood: float
    is_unique: bool
    iterations: int

    def __repr__(self) -> str:
        note = "" if self.is_unique else "\n  NOT unique: other noise predicts just as well"
        return f"NoiseFit: {self.system._sizes()}, log-likelihood {self.log_likelihood:.10g}{note}"


def fit_noise(
    system: LinearSystem,
    observations: ArrayLike,
    actions: ArrayLike | None = None,
    *,
    diagonal: bool = False,
) -> NoiseFit:
    """Find the constant ``process_noise`` and ``observation_noise`` that fit the observations best.

    Args:
        system: Its noise, if any, is a first guess, in which a variance of 0 stays 0. With
            neither ``initial_mean`` nor ``initial_cov``, the start is taken as unknown.
        observations: As for `kalman_filter`, and likewise ``actions``.
        diagonal: True fits only variances.
    """
    logs = check_logs(system, observations, actions)
    system._check_constant(("process_noise", "observation_noise"), "the fitted noise is constant")
    guesses = system.process_noise, system.observation_noise
    free = [guess.diagonal() > 0 if guess.any() else np.ones(len(guess), bool) for guess in guesses]
    scales, reach = _scales(system, logs, free[0])
    if not {"initial_mean", "initial_cov"} & system._given:
        system = system.replace(initial_cov=_VAGUE * reach)
    masks = [np.diag(own) if diagonal else np.triu(np.outer(own, own)) for own in free]
    search = _Search(system, logs, masks, scales)
    unknowns, seen = sum(int(mask.sum()) for mask in masks), np.isfinite(logs.observations).sum()
    if seen <= unknowns:
        raise ModelError(
            f"The logs cannot identify the noise: {seen} numbers were observed, "
            f"and {unknowns} are to be fitted."
        )

    starts = [(np.diag(scales[0] * free[0]), np.diag(scales[1] * free[1]))]
    if all(guess.any() for guess in guesses):
        starts.append((guesses[0] * (masks[0] | masks[0].T), guesses[1] * (masks[1] | masks[1].T)))
    best, noise = max(((search.score(start)[0], start) for start in starts), key=lambda own: own[0])
    for _ in range(_MOST_ROUNDS):
        before, (best, noise) = (
            best,
            max((best, noise), search.climb(noise), key=lambda own: own[0]),
        )
        if best - before <= _FLAT + 1e-13 * abs(best):
            break
    fitted = system.replace(process_noise=noise[0], observation_noise=noise[1])
    if all(
        np.all(own.diagonal() < 1e-20 * scale) for own, scale in zip(noise, scales, strict=True)
    ):
        raise ModelError("The logs cannot identify the noise: the system explains them exactly.")
    fit = NoiseFit(fitted, best, _is_unique(system, masks, scales), search.passes)
    if not best - before <= 1e-3:
        raise ConvergenceError(
            f"The likelihood was still rising after {search.passes:,} passes. "
            "Fit fewer entries, with diagonal=True or zeros in the first guess.",
            fit,
        )
    return fit


def _responses(system: LinearSystem, sensor_variances: Floats) -> Floats:
    """``C A^k`` for ``k`` up to ``n``, in the sensors' deviations, with growth taken out."""
    A = system._stacks.A.mean(axis=0)
    A = A / max(abs(np.linalg.eigvals(A)).max(), 1.0)
    C = system._stacks.C
    responses = [
        (C[0] if len(C) == 1 else np.sqrt(np.mean(C**2, axis=0)))
        / np.sqrt(sensor_variances)[:, None]
    ]
    for _ in range(len(A)):
        responses.append(responses[-1] @ A)
    return np.array(responses)


def _scales(system: LinearSystem, logs: Logs, driven: Bools) -> tuple[Pair, Floats]:
    """Return variances of the size that the data suggest, and the square of each state's range."""
    observed = logs.observations
    require_no_infinity(observed if logs.is_batch else observed[0], "observations")
    jitter, size = np.empty((2, observed.shape[2]))
    for j, column in enumerate(observed.reshape(-1, observed.shape[2]).T):
        readings = column[~np.isnan(column)]
        if readings.size < 2 or not np.ptp(readings):
            raise ModelError(f"The logs cannot identify the noise: sensor {j} never varies.")
        jitter[j], size[j] = np.mean(np.diff(readings) ** 2) / 3, np.mean(readings**2)
    strength = np.max(_responses(system, jitter) ** 2, axis=(0, 1))
    for i in np.flatnonzero((strength == 0) & driven)[:1]:
        raise ModelError(
            f"The logs cannot identify the noise: state {i} never reaches a sensor. "
            "Hold its variance at 0 in process_noise, or leave it out."
        )
    variances = np.divide(1.0, strength, out=np.zeros_like(strength), where=strength > 0)
    return (variances / len(variances), jitter), variances * np.max(size / jitter)


def _is_unique(system: LinearSystem, masks: list[Bools], scales: Pair) -> bool:
    """Whether the fitted entries move the spectrum of the observations independently."""
    stacks, n, p = system._stacks, system.n_states, system.n_observations
    if len(stacks.A) + len(stacks.C) > 2:
        return True
    units = np.sqrt(np.where(scales[0] > 0, scales[0], 1.0))
    A, C = (
        stacks.A[0] * np.outer(1 / units, units),
        stacks.C[0] * np.outer(scales[1] ** -0.5, units),
    )
    gram = np.zeros((sum(int(mask.sum()) for mask in masks),) * 2)
    i, j = np.hstack([np.nonzero(masks[0]), np.add(np.nonzero(masks[1]), n)])
    for angle in np.pi * (np.arange(n + 2) + 0.318) / (n + 2):
        paths = np.hstack([C @ np.linalg.inv(np.exp(1j * angle) * np.eye(n) - A), np.eye(p)])
        overlap = paths.conj().T @ np.linalg.solve(paths @ paths.conj().T, paths)
        gram += (overlap[np.ix_(i, i)] * overlap[np.ix_(j, j)].conj()).real
        gram += (overlap[np.ix_(i, j)] * overlap[np.ix_(j, i)].conj()).real
    sizes = np.sqrt(gram.diagonal())
    return bool(np.linalg.eigvalsh(gram / np.outer(sizes, sizes))[0] > 1e-12)


class _Search:
    """Quasi-Newton steps on triangular factors of the noise, with exact gradients."""

    def __init__(self, system: LinearSystem, logs: Logs, masks: list[Bools], scales: Pair) -> None:
        self.system, self.logs, self.masks, self.scales = system, logs, masks, scales
        self.passes = 0

    def score(self, noise: Pair) -> tuple[float, Pair]:
        """Return the log-likelihood and its gradients."""
        self.passes += 1
        observed, actions, _, same_gaps = self.logs
        count, steps, _ = observed.shape
        gradients = np.zeros_like(noise[0]), np.zeros_like(noise[1])
        means, likelihoods = np.empty((count, steps, len(noise[0]))), np.empty((count, 1))
        try:
            system = self.system.replace(process_noise=noise[0], observation_noise=noise[1])
            groups = 1 if same_gaps else count
            run_pass(
                "score", system, observed, actions, groups, means, likelihoods, scores=gradients
            )
        except ModelError:  # a trial step has made the observations impossible
            return -math.inf, gradients
        return float(likelihoods.sum()), gradients

    def climb(self, noise: Pair) -> tuple[float, Pair]:
        """Run one round, in units of the present deviations."""
        units, start = [], []
        for own, mask, scale in zip(noise, self.masks, self.scales, strict=True):
            # A factor's gradient vanishes with it, so a lost variance is first given some life.
            variances = (
                own.diagonal() + 1e-6 * np.max(own.diagonal() / np.where(scale, scale, 1)) * scale
            )
            units.append(np.sqrt(np.where(variances > 0, variances, 1.0)))
            scaled = own / np.outer(units[-1], units[-1]) + 1e-4 * np.eye(len(own))
            start.append(np.linalg.cholesky(scaled).T[mask])
        weight, base = 1 / np.isfinite(self.logs.observations).sum(), self.score(noise)[0]

        def roots(point: Floats) -> list[Floats]:
            found = [np.zeros(mask.shape) for mask in self.masks]
            found[0][self.masks[0]], found[1][self.masks[1]] = np.split(point, [start[0].size])
            return [root * unit for root, unit in zip(found, units, strict=True)]

        def squared(factors: list[Floats]) -> Pair:
            return factors[0].T @ factors[0], factors[1].T @ factors[1]

        def loss(point: Floats) -> tuple[float, Floats]:
            factors = roots(point)
            value, gradients = self.score(squared(factors))
            if not math.isfinite(value):
                return 1e10, np.zeros_like(point)
            parts = zip(factors, gradients, units, self.masks, strict=True)
            slope = np.concatenate(
                [(2 * root @ own * unit)[mask] for root, own, unit, mask in parts]
            )
            return weight * (base - value), -weight * slope

        result = minimize(
            loss,
            np.concatenate(start),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": _MOST_ITERATIONS, "maxcor": 40, "ftol": 1e-14, "gtol": 1e-9},
        )
        noise = squared(roots(result.x))
        return self.score(noise)[0], noise
