"""The gains of the Kalman filter, which no observation affects: step by step, and in the limit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.linear.control.equation import Equation
from valuefn.linear.control.riccati import Wording, stabilising_root
from valuefn.linear.estimation.passes import run_pass
from valuefn.linear.stacks import independence, require_room, zeros
from valuefn.linear.system import LinearSystem, require_system

_MOST_SETTLING = 200_000_000  # numbers in the gains and covariances before they must settle
_FILTERING = Wording(
    "The system is not detectable: no sensor sees its mode at {mode}, which does not decay.",
    "The filter is marginal: its gain fades to zero on a mode that neither grows nor decays, "
    "because no process noise drives it. Add some process_noise there.",
    "C P C' + V is singular: a sensor with no noise repeats what is known. Leave it out.",
)


@dataclass(frozen=True, eq=False)
class SteadyFilter:
    """Where the Kalman filter of a constant system settles.

    Attributes:
        filter_gain: ``L``, ``(n, p)``: an update adds ``L @ (y - C @ mean)`` to the mean.
        predictor_gain: ``A @ L``, which acts on the next step's prediction instead.
        predicted_cov: The covariance before an update.
        filtered_cov: The covariance after it.
        poles: The eigenvalues of ``A - A L C``, by which an error dies away.
        error_estimate: About the largest error in an entry of ``predicted_cov``.
    """

    filter_gain: Floats
    predictor_gain: Floats
    predicted_cov: Floats
    filtered_cov: Floats
    poles: np.typing.NDArray[np.complex128]
    error_estimate: float


def steady_state_filter(system: LinearSystem) -> SteadyFilter:
    """Find the limit of the Kalman filter, from the stabilising root of its Riccati equation.

    Examples:
        >>> import valuefn as vf
        >>> system = vf.LinearSystem(0, C=1, process_noise=1, observation_noise=1)
        >>> steady = vf.steady_state_filter(system)
        >>> steady.filter_gain.round(9), steady.predictor_gain
        (array([[0.5]]), array([[0.]]))
    """
    require_system(system, sensors=True)
    names = ("A", "C", "process_noise", "observation_noise")
    system._check_constant(names, "only a constant system has a steady state")
    A, C, W, V = (getattr(system._stacks, name) for name in names)
    dual = Equation(1.0, A.mT.copy(), C.mT.copy(), W, V, zeros(*C.shape[1:]))
    root = stabilising_root(dual, Run(threads=1), wording=_FILTERING)
    variances = root.cost_to_go.diagonal()
    predicted = root.cost_to_go * np.outer(variances > 0, variances > 0)
    try:
        settled = system.replace(initial_cov=predicted)
    except ModelError:  # rounding in a variance that is really 0 has made it indefinite
        sizes, axes = np.linalg.eigh(predicted)
        factor = axes * np.sqrt(np.maximum(sizes, 0.0))
        predicted = factor @ factor.T
        settled = system.replace(initial_cov=predicted)
    gains, covariances = filter_gains(settled, 1)
    predictor = A[0] @ gains[0]
    poles = np.linalg.eigvals(A[0] - predictor @ C[0]).astype(np.complex128)
    return SteadyFilter(gains[0], predictor, predicted, covariances[0], poles, root.error)


def filter_gains(system: LinearSystem, steps: int) -> tuple[Floats, Floats]:
    """Return the gains ``(steps, n, p)`` and the filtered covariances, with nothing missing."""
    n, p = system.n_states, system.n_observations
    require_room(
        steps * (n + 1) * (n + p), f"A filter of {steps:,} steps", "Leave out the horizon."
    )
    covariances, gains = np.empty((steps, n, n)), np.empty((steps, p, n))
    centred = system.replace(offset=None, initial_mean=None)
    silence, means = np.zeros((1, steps, p)), np.empty((1, steps, n))
    run_pass(
        "filter", centred, silence, zeros(0, 0), 1, means, np.empty((1, 1)), covariances, gains
    )
    return gains.mT, covariances


def settling_gains(system: LinearSystem, discount: float) -> tuple[Floats, Floats]:
    """Return `filter_gains` until they have settled, or until the discount leaves nothing."""
    steps = 16
    while steps * system.n_states * (system.n_states + system.n_observations) < _MOST_SETTLING:
        gains, covariances = filter_gains(system, steps)
        variances = covariances.diagonal(axis1=1, axis2=2)
        # A variance that fades to nothing is measured against what it was.
        sizes = np.sqrt(variances[-1] + 1e-30 * variances.max(axis=0))
        change = abs(covariances[steps // 2 :] - covariances[-1]).max(axis=0)
        if discount**steps < 1e-30 or np.all(change <= 1e-8 * np.outer(sizes, sizes)):
            return gains, covariances
        steps *= 2
    raise ConvergenceError(
        f"The filter has not settled after {steps // 2:,} steps, so the total cannot be summed. "
        "Start it nearer its limit, with initial_cov=steady_state_filter(system).predicted_cov."
    )


def stable_start(system: LinearSystem, steady: SteadyFilter) -> LinearSystem:
    """Return the system that a filter with no horizon should believe in.

    Sure of an unstable mode that no noise drives, the best filter would never look at it again,
    and the loop would diverge from the least rounding. That filter starts with the doubt of its
    stable limit added.
    """
    A, stacks = system.A, system._stacks
    if independence(stacks.process_noise + stacks.initial_cov) > 1e-12:
        return system
    gain = settling_gains(system, 1.0)[0][-1]
    if abs(np.linalg.eigvals(A - A @ gain @ stacks.C[0])).max() < 1:
        return system
    return system.replace(initial_cov=system.initial_cov + steady.predicted_cov)
