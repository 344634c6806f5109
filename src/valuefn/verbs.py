"""The three verbs. They check the kind of model and hand over to its family."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from valuefn.core.arrays import as_count
from valuefn.core.run import ProgressOption, Run

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from valuefn.core.sampling import Seed
    from valuefn.core.transitions import Simulation
    from valuefn.linear.control.model import LQG, LQR
    from valuefn.linear.control.simulation import AnyPolicy
    from valuefn.linear.control.solution import LinearSolution, LQGSolution, LQRSolution
    from valuefn.linear.control.solve import LinearPolicy
    from valuefn.mdp.evaluation import MDPEvaluation
    from valuefn.mdp.model import MDP
    from valuefn.mdp.policies import PolicyLike
    from valuefn.mdp.solution import MDPSolution
    from valuefn.mdp.solve import MethodName


class _Family(NamedTuple):
    solve: Callable[..., Any]
    evaluate: Callable[..., Any]
    simulate: Callable[..., Simulation]


def _finite() -> _Family:
    from valuefn.mdp.evaluation import evaluate_mdp, policy_table
    from valuefn.mdp.simulation import simulate_mdp
    from valuefn.mdp.solve import solve_mdp

    def simulate(model: MDP, policy: PolicyLike, *options: Any) -> Simulation:
        return simulate_mdp(policy_table(model, policy), *options)

    return _Family(solve_mdp, evaluate_mdp, simulate)


def _linear() -> _Family:
    from valuefn.linear.control.simulation import simulate
    from valuefn.linear.control.solve import evaluate, solve

    return _Family(solve, evaluate, simulate)


# Models are known by name, so that using one family imports no other.
_FAMILIES = {"MDP": _finite, "LQR": _linear, "LQG": _linear}
_known: dict[type, _Family] = {}


def _family(model: object) -> _Family:
    kind = type(model)
    if kind in _known:
        return _known[kind]
    for base in kind.__mro__:
        if base.__module__.startswith("valuefn.") and base.__name__ in _FAMILIES:
            return _known.setdefault(kind, _FAMILIES[base.__name__]())
    hint = " Give it a cost, with valuefn.LQR or valuefn.LQG." * (kind.__name__ == "LinearSystem")
    raise TypeError(f"Expected a model, such as valuefn.MDP, not {kind.__name__}.{hint}")


@overload
def solve(
    model: MDP,
    method: MethodName = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: MDPSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> MDPSolution: ...
@overload
def solve(
    model: LQR,
    method: Literal["auto"] = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: LinearSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> LQRSolution: ...
@overload
def solve(
    model: LQG,
    method: Literal["auto"] = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: LinearSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> LQGSolution: ...
def solve(
    model: object,
    method: str = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: object = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Any:
    """Find an optimal policy and its values, with proved bounds for a finite MDP.

    For an `LQR` or `LQG`, ``tol``, ``time_limit``, ``max_iter`` and ``initial`` concern the root of
    the Riccati equation, so they apply only without a horizon.

    Args:
        model: What to solve.
        method: ``auto`` takes the quickest route. With a horizon, every method comes down to
            backward induction.
        tol: The largest error allowed in any value. Default: 1e-8 of the median size of the
            nonzero values, or what floating point can prove if that is more.
        time_limit: Seconds after which to return the best solution so far, not converged.
        max_iter: Likewise, in Bellman backups.
        initial: An earlier solution, or values, to start from.
        threads: Default: the cores that this process may use. The result does not depend on it.
        progress: True for a bar on standard error, or a function that takes a `Progress`.

    Raises:
        ConvergenceError: ``tol`` is below what floating point can prove.

    Examples:
        >>> import valuefn as vf
        >>> solution = vf.solve(vf.gallery.forest(3, discount=0.9))
        >>> solution.values.round(6), solution.act(0)
        (array([26.244, 29.484, 33.484]), 'wait')
    """
    family = _family(model)
    with Run(tol, time_limit, max_iter, threads, progress) as run:
        return family.solve(model, method, initial, run)


@overload
def evaluate(
    model: MDP,
    policy: PolicyLike,
    method: MethodName = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: MDPSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> MDPEvaluation: ...
@overload
def evaluate(
    model: LQR,
    policy: LinearPolicy,
    *,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> LQRSolution: ...
@overload
def evaluate(
    model: LQG,
    policy: LinearPolicy,
    *,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> LQGSolution: ...
def evaluate(
    model: object,
    policy: object,
    method: str = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: object = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Any:
    """Find the values of a given policy, with proved bounds. The options are those of `solve`.

    Args:
        policy: A solution; ``(S,)`` action indices; ``(S, A)`` probabilities; or a dict or
            function from a state's label to an action's label, or to a dict of labels and
            probabilities. With a horizon, arrays may have a leading axis for the step, and a
            function may take the step as ``t``. For an `LQR` or `LQG`: a solution, a gain about
            the target, or ``(gain, feedforward)``; its cost is exact, and needs no options.

    Examples:
        >>> import valuefn as vf
        >>> forest = vf.gallery.forest(3, discount=0.9)
        >>> vf.evaluate(forest, lambda age: "cut").values.round(6)
        array([0., 1., 2.])
    """
    family = _family(model)
    with Run(tol, time_limit, max_iter, threads, progress) as run:
        return family.evaluate(model, policy, method, initial, run)


@overload
def simulate(
    model: MDP,
    policy: PolicyLike,
    episodes: int = 1000,
    *,
    steps: int | None = None,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Simulation: ...
@overload
def simulate(
    model: LQR | LQG,
    policy: AnyPolicy,
    episodes: int = 1000,
    *,
    steps: int | None = None,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Simulation: ...
def simulate(
    model: object,
    policy: object,
    episodes: int = 1000,
    *,
    steps: int | None = None,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Simulation:
    """Sample episodes from the model's start.

    Args:
        policy: In any form that `evaluate` takes. For an `LQR` or `LQG`, also a `Controller`
            or a function, which is given the state or the observation.
        steps: Where to cut an episode. Default: at its end, the horizon or a negligible tail.
        seed: An integer or a ``numpy.random.Generator``; None for fresh randomness.

    Examples:
        >>> import valuefn as vf
        >>> forest = vf.gallery.forest(3, discount=0.9)
        >>> solution = vf.solve(forest)
        >>> low, high = vf.simulate(forest, solution).interval
        >>> low < solution.value < high
        True
    """
    family = _family(model)
    episodes = as_count(episodes, name="episodes")
    steps = None if steps is None else as_count(steps, name="steps")
    with Run(threads=threads, progress=progress) as run:
        return family.simulate(model, policy, episodes, steps, seed, run)
