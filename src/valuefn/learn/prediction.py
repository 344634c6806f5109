"""The value of the policy behind some data."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from valuefn.core.arrays import as_count
from valuefn.core.columns import as_discount
from valuefn.core.errors import ModelError
from valuefn.core.transitions import Transitions
from valuefn.features import Approximator, Features, as_features
from valuefn.learn.averaging import AveragedReturns, FittedReturns
from valuefn.learn.basis import Basis
from valuefn.learn.estimate import Estimate
from valuefn.learn.gradient import GradientTD
from valuefn.learn.learner import Learner
from valuefn.learn.least_squares import LeastSquaresTD
from valuefn.learn.nonlinear import NonlinearMonteCarlo, NonlinearTD
from valuefn.learn.rates import as_step_size
from valuefn.learn.temporal import NStepTD, TracedTD
from valuefn.learn.traces import TraceName, trace_kind

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

    Linear: TypeAlias = Features | ArrayLike | sparray | spmatrix | Callable[[Any], Any] | None


def monte_carlo(
    data: Transitions,
    *,
    discount: float,
    first_visit: bool = True,
    features: Linear | Approximator = None,
    step_size: float | None = None,
    ratios: ArrayLike | None = None,
    initial: ArrayLike | None = None,
) -> Estimate:
    """Average the returns that follow each state. The other arguments are those of `td`.

    Args:
        first_visit: Use only a state's first return in each episode.
        step_size: Default: the sample mean with its confidence interval, or for linear features
            the least-squares fit.

    Raises:
        ModelError: Truncation would bias the result.

    Examples:
        >>> data = Transitions([0, 1, 0], None, [1, 2, 5], [1, 2, 2], [False, True, True])
        >>> monte_carlo(data, discount=1).values
        array([4., 2., 0.])
    """
    discount, step = as_discount(discount), as_step_size(step_size)
    learner: Learner
    if _is_nonlinear(features, initial):
        function: Any = features
        learner = NonlinearMonteCarlo(Basis(None, False), discount, step, function, first_visit)
    elif features is None or step:
        learner = AveragedReturns(_basis(features), discount, step, initial, first_visit)
    else:
        learner = FittedReturns(_basis(features), discount, first_visit)
    return _estimate(learner, data, ratios)


def td(
    data: Transitions,
    *,
    discount: float,
    lam: float = 0.0,
    n_steps: int = 1,
    traces: TraceName = "true_online",
    features: Linear | Approximator = None,
    step_size: float | None = None,
    ratios: ArrayLike | None = None,
    initial: ArrayLike | None = None,
) -> Estimate:
    """Learn by temporal differences, in one pass over the rows.

    Args:
        lam: How far errors are carried back, from 0 to 1.
        n_steps: In place of ``lam``, how many rewards each target takes in.
        traces: ``true_online``, ``accumulating`` or ``replacing``.
        features: Default: a table. Linear features, an ``(S, k)`` matrix or a function of the
            state; or a `Network` or any other `Approximator`.
        step_size: A constant step. The default decays, and needs no tuning on-policy.
        ratios: For each row, the chance of its action under the policy to be valued, divided
            by its chance under the policy that made the data.
        initial: The first values or weights. Default: 0.

    Raises:
        ConvergenceError: The values diverge.

    Examples:
        >>> data = Transitions([0, 1], None, [1, 2], [1, 2], [False, True])
        >>> td(data, discount=1, lam=1, step_size=0.5).values
        array([1.5, 1. , 0. ])
    """
    discount, step, kind = as_discount(discount), as_step_size(step_size), trace_kind(traces)
    lam, n_steps = as_discount(lam, name="lam"), as_count(n_steps, name="n_steps")
    if lam and n_steps > 1:
        raise ModelError("Give lam or n_steps, not both.")
    learner: Learner
    if _is_nonlinear(features, initial):
        function: Any = features
        learner = NonlinearTD(Basis(None, False), discount, step, function, n_steps, lam)
    elif lam:
        learner = TracedTD(_basis(features), discount, step, initial, lam, kind)
    else:
        learner = NStepTD(_basis(features), discount, step, initial, n_steps)
    return _estimate(learner, data, ratios)


def lstd(
    data: Transitions,
    *,
    discount: float,
    lam: float = 0.0,
    features: Linear = None,
    ratios: ArrayLike | None = None,
) -> Estimate:
    """Solve for the values to which `td` would converge on this data. There is no step size.

    Examples:
        >>> data = Transitions([0, 1], None, [1, 2], [1, 0], [False, False])
        >>> lstd(data, discount=0.5).values.round(4)
        array([2.6667, 3.3333])
    """
    discount, lam = as_discount(discount), as_discount(lam, name="lam")
    return _estimate(LeastSquaresTD(_basis(features), discount, lam), data, ratios)


def gradient_td(
    data: Transitions,
    *,
    discount: float,
    features: Linear = None,
    step_size: float | None = None,
    ratios: ArrayLike | None = None,
    initial: ArrayLike | None = None,
) -> Estimate:
    """TD(0) with a gradient correction, which converges off-policy where `td` may not.

    The arguments are those of `td`. With the default step and up to 64 features, Newton steps
    speed it up. Otherwise it needs about ``1 / (1 - discount)`` times the data of `td`, or more.
    """
    learner = GradientTD(_basis(features), as_discount(discount), as_step_size(step_size), initial)
    return _estimate(learner, data, ratios)


def _is_nonlinear(features: object, initial: object) -> bool:
    if isinstance(features, type) or not hasattr(features, "predict"):
        return False
    if not hasattr(features, "partial_fit"):
        raise ModelError("A value function needs partial_fit(states, targets) beside predict.")
    if initial is not None:
        raise ModelError("initial does not apply: a nonlinear value function has its own weights.")
    return True


def _basis(features: object) -> Basis:
    return Basis(None, True) if features is None else Basis(as_features(features), False)


def _estimate(learner: Learner, data: Transitions, ratios: ArrayLike | None) -> Estimate:
    learner.feed(data, ratios)
    return Estimate(learner)
