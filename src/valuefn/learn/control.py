"""Learn a policy by trial: Q-learning, SARSA(lambda) and expected SARSA."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from valuefn.core.columns import as_discount
from valuefn.core.errors import ModelError
from valuefn.core.run import ProgressOption
from valuefn.core.sampling import Seed, generator
from valuefn.features import as_features
from valuefn.learn.agent import Agent, Settings
from valuefn.learn.learned_policy import LearnedPolicy, count_steps, train
from valuefn.learn.loop import EXPECTED_SARSA, Q_LEARNING, SARSA
from valuefn.learn.rates import as_step_size
from valuefn.learn.sources.opening import open_source
from valuefn.learn.traces import TRUE_ONLINE, TraceName, trace_kind

if TYPE_CHECKING:
    from valuefn.learn.prediction import Linear

Epsilon = float | tuple[float, float] | None


def q_learning(
    source: Any,
    *,
    steps: int | None = None,
    discount: float | None = None,
    seed: Seed = None,
    features: Linear = None,
    step_size: float | None = None,
    epsilon: Epsilon = None,
    initial: ArrayLike | None = None,
    progress: ProgressOption = False,
) -> LearnedPolicy:
    """Learn the best action values, whatever the exploration.

    Args:
        source: An `MDP`, an `ImplicitMDP`, a `Simulator`, a Gymnasium environment (vector ones
            too), or recorded `Transitions`.
        steps: How many steps to take. For `Transitions`, by default all.
        discount: Default: the source's. An environment has none.
        features: Default: a table. Linear features, an ``(S, k)`` matrix or a function.
        step_size: A constant step. The default decays.
        epsilon: The chance of a random action, or its first and last values. Default: from 1 to
            0.1 in a table, and from 0.1 to 0 with features. Ties are always broken at random.
        initial: The first action values or weights: a number, one for each action, or all.

    Raises:
        ConvergenceError: The values diverge.

    Examples:
        >>> import valuefn as vf
        >>> q_learning(vf.gallery.forest(3, discount=0.9), steps=20_000, seed=0).act(2)
        'wait'
    """
    epsilon = _exploration(epsilon, (1.0, 0.1) if features is None else (0.1, 0.0))
    step = as_step_size(step_size)
    settings = Settings("Q-learning", Q_LEARNING, 1.0, 0.0, TRUE_ONLINE, step, epsilon, initial)
    return _learn(source, steps, discount, seed, features, settings, progress)


def sarsa(
    source: Any,
    *,
    steps: int | None = None,
    discount: float | None = None,
    seed: Seed = None,
    lam: float = 0.0,
    traces: TraceName = "true_online",
    expected: bool = False,
    features: Linear = None,
    step_size: float | None = None,
    epsilon: Epsilon = None,
    initial: ArrayLike | None = None,
    progress: ProgressOption = False,
) -> LearnedPolicy:
    """Learn the action values of the exploring policy itself. See `q_learning`.

    Args:
        lam, traces: As for `td`.
        expected: Aim at the mean over the next action, not at the one that is drawn.
        epsilon: Default: 0.1 in a table, and from 0.1 to 0 with features.
    """
    lam, kind = as_discount(lam, name="lam"), trace_kind(traces)
    name = "Expected " * bool(expected) + "SARSA" + f"({lam:g})" * bool(lam)
    # More at first can teach it to shun a risky path, which it then never tries again.
    epsilon = _exploration(epsilon, (0.1, 0.1) if features is None else (0.1, 0.0))
    method, step = EXPECTED_SARSA if expected else SARSA, as_step_size(step_size)
    settings = Settings(name, method, 1.0, lam, kind, step, epsilon, initial)
    return _learn(source, steps, discount, seed, features, settings, progress)


def _exploration(epsilon: Epsilon, default: tuple[float, float]) -> tuple[float, float]:
    if epsilon is None:
        return default
    pair = epsilon if isinstance(epsilon, tuple | list) else (epsilon, epsilon)
    if len(pair) != 2:
        raise ModelError(f"epsilon must be a chance, or its first and last values, not {epsilon}.")
    return as_discount(pair[0], name="epsilon"), as_discount(pair[1], name="epsilon")


def _learn(
    given: Any,
    steps: int | None,
    discount: float | None,
    seed: Seed,
    features: Any,
    settings: Settings,
    progress: ProgressOption,
) -> LearnedPolicy:
    steps, rng = count_steps(given, steps), generator(seed)
    linear = None if features is None else as_features(features)
    discount = None if discount is None else as_discount(discount)
    source = open_source(given, linear, discount, rng)
    discount = source.discount if discount is None else discount
    if discount is None:
        raise ModelError(
            "The source has no discount. Give one, such as discount=0.99, or discount=1 for the "
            "total until an episode ends."
        )
    agent = Agent(settings._replace(discount=discount), linear, source)
    return train(agent, source, steps, rng, progress)
