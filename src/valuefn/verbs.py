"""The three verbs. They check the kind of model and hand over to its family."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, overload

from valuefn.core.arrays import as_count
from valuefn.core.run import ProgressOption, Run

if TYPE_CHECKING:
    from gymnasium import Env
    from gymnasium.vector import VectorEnv
    from numpy.typing import ArrayLike, NDArray

    from valuefn.approximate.family import ApproximateMethod
    from valuefn.approximate.solution import ApproximateSolution
    from valuefn.core.protocols import Controller
    from valuefn.core.sampling import Seed
    from valuefn.core.simulator import Simulator
    from valuefn.core.transitions import Simulation
    from valuefn.distributed.blocks import MDPBlock
    from valuefn.implicit.model import ImplicitMDP
    from valuefn.implicit.solution import ImplicitSolution, RTDPSolution
    from valuefn.implicit.sweeping import SweepMethod
    from valuefn.learn.prediction import Linear
    from valuefn.linear.control.model import LQG, LQR
    from valuefn.linear.control.simulation import AnyPolicy
    from valuefn.linear.control.solution import LinearSolution, LQGSolution, LQRSolution
    from valuefn.linear.control.solve import LinearPolicy
    from valuefn.mdp.budgets.limit import Limit
    from valuefn.mdp.budgets.solution import BudgetSolution
    from valuefn.mdp.build.names import StateValues
    from valuefn.mdp.evaluation import MDPEvaluation
    from valuefn.mdp.model import MDP
    from valuefn.mdp.policies import PolicyLike
    from valuefn.mdp.solution import MDPSolution
    from valuefn.mdp.solve import MethodName
    from valuefn.nonlinear.problem import ControlProblem
    from valuefn.nonlinear.simulation import ControlPolicy
    from valuefn.nonlinear.solution import ControlSolution, Trajectory
    from valuefn.nonlinear.solver.planner import ControlMethod
    from valuefn.pomdp.family import POMDPMethod
    from valuefn.pomdp.model import POMDP
    from valuefn.pomdp.policies import POMDPPolicy
    from valuefn.pomdp.simulation import POMDPSimulation
    from valuefn.pomdp.solution import POMDPEvaluation, POMDPSolution


# Models are known by name, so that using one family imports no other. Each module named here
# has those of the three verbs that its models support.
_FAMILIES = {
    ("valuefn", "MDP"): "mdp.family",
    ("valuefn", "ImplicitMDP"): "implicit.family",
    ("valuefn", "MDPBlock"): "distributed.family",
    ("valuefn", "LQR"): "linear.family",
    ("valuefn", "LQG"): "linear.family",
    ("valuefn", "ControlProblem"): "nonlinear.family",
    ("valuefn", "POMDP"): "pomdp.family",
    ("valuefn", "Simulator"): "learn.family",
    ("gymnasium", "Env"): "learn.family",
    ("gymnasium", "VectorEnv"): "learn.family",
}
# Methods that serve several kinds of model.
_METHODS = {
    "rtdp": "implicit.rtdp.family",
    "fitted_value_iteration": "approximate.family",
    "approximate_lp": "approximate.family",
}
_INSTEAD = {
    "solve": 'Use method="fitted_value_iteration", or a learner from valuefn.learn.',
    "evaluate": "Use simulate, for an estimate with a confidence interval.",
    "simulate": "Simulate the whole model.",
}


def _verb(model: object, verb: str) -> Callable[..., Any]:
    kind: type = type(model)
    return _verb_of_kind(kind, verb)


@cache
def _verb_of_kind(kind: type, verb: str) -> Callable[..., Any]:
    for base in kind.__mro__:
        home = _FAMILIES.get((base.__module__.partition(".")[0], base.__name__))
        if home is not None:
            family = importlib.import_module(f"valuefn.{home}")
            if not hasattr(family, verb):
                raise TypeError(f"{verb} does not take this {kind.__name__}. {_INSTEAD[verb]}")
            found: Callable[..., Any] = getattr(family, verb)
            return found
    hint = " Give it a cost, with valuefn.LQR or valuefn.LQG." * (kind.__name__ == "LinearSystem")
    raise TypeError(f"Expected a model, such as valuefn.MDP, not {kind.__name__}.{hint}")


def _given(function: Callable[..., Any], subject: object, **options: object) -> dict[str, object]:
    """The options that the caller set, if the family's function has a use for each."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in inspect.signature(function).parameters:
            raise TypeError(f"{name}= does not apply to this {type(subject).__name__}.")
    return given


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
    model: MDP | ImplicitMDP,
    method: Literal["rtdp"],
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    heuristic: Callable[[Any], float] | None = None,
    max_states: int | None = None,
) -> RTDPSolution: ...
@overload
def solve(
    model: MDP,
    method: SweepMethod = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: ImplicitSolution | MDPSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    comm: Any,
    gather: Literal[True] = True,
) -> MDPSolution: ...
@overload
def solve(
    model: MDP,
    method: SweepMethod = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: ImplicitSolution | MDPSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    comm: Any,
    gather: Literal[False],
) -> ImplicitSolution: ...
@overload
def solve(
    model: ImplicitMDP | MDPBlock,
    method: SweepMethod = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: ImplicitSolution | MDPSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    heuristic: Callable[[Any], float] | None = None,
    max_states: int | None = None,
    comm: Any = None,
    gather: bool = True,
) -> ImplicitSolution: ...
@overload
def solve(
    model: MDP | ImplicitMDP | Simulator,
    method: ApproximateMethod,
    *,
    features: Linear,
    samples: int | Sequence[Any] | NDArray[Any] | None = None,
    state_weights: StateValues | None = None,
    horizon: int | None = None,
    seed: Seed = None,
    max_states: int | None = None,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: ApproximateSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> ApproximateSolution: ...
@overload
def solve(
    model: ControlProblem,
    method: ControlMethod = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: Trajectory | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> ControlSolution: ...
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
    model: MDP,
    method: MethodName = "auto",
    *,
    limits: Limit | Sequence[Limit],
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: MDPSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> BudgetSolution: ...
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
@overload
def solve(
    model: POMDP,
    method: POMDPMethod = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: POMDPSolution | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    max_memory: float | None = None,
) -> POMDPSolution: ...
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
    max_memory: float | None = None,
    heuristic: Callable[[Any], float] | None = None,
    max_states: int | None = None,
    features: object = None,
    samples: object = None,
    state_weights: object = None,
    horizon: int | None = None,
    seed: Seed = None,
    limits: object = None,
    comm: object = None,
    gather: bool | None = None,
) -> Any:
    """Find an optimal policy and its values, with proved bounds for a finite MDP.

    For a `ControlProblem` the methods are ``ilqr`` and ``ddp``, and the minimum is local. ``tol``
    limits what one more step may promise to save, and ``initial`` may be actions or states.

    For an `LQR` or `LQG`, ``tol``, ``time_limit``, ``max_iter`` and ``initial`` concern the root of
    the Riccati equation, so they apply only without a horizon.

    For a `POMDP` the methods are ``point_based``, ``exact``, ``qmdp`` and ``fib``. ``tol`` is the
    gap between the bounds, by default 1e-4 of the value. Unless they are given, ``time_limit`` is
    30 and ``max_memory`` is 2 GiB, in bytes.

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
        heuristic: For ``method="rtdp"``: an optimistic value for each state.
        max_states: The most states that RTDP meets, or that an approximate method checks.
        features: For ``fitted_value_iteration`` and ``approximate_lp``, as are ``samples``,
            ``state_weights``, ``seed``, and ``horizon`` for a `Simulator`.
        limits: For an `MDP`, budgets that the policy must keep in expectation. See `Limit`.
        comm: An MPI communicator, whose ranks then share the model.
        gather: With ``comm``, False leaves each rank with its own states' values.

    Raises:
        ConvergenceError: ``tol`` is below what floating point can prove.

    Examples:
        >>> import valuefn as vf
        >>> solution = vf.solve(vf.gallery.forest(3, discount=0.9))
        >>> solution.values.round(6), solution.act(0)
        (array([26.244, 29.484, 33.484]), 'wait')
    """
    home = _METHODS.get(method) if isinstance(method, str) else None
    home = home if comm is None else "distributed.family"
    solver = importlib.import_module(f"valuefn.{home}").solve if home else _verb(model, "solve")
    options = _given(
        solver,
        model,
        max_memory=max_memory,
        heuristic=heuristic,
        max_states=max_states,
        features=features,
        samples=samples,
        state_weights=state_weights,
        horizon=horizon,
        seed=seed,
        limits=limits,
        comm=comm,
        gather=gather,
    )
    with Run(tol, time_limit, max_iter, threads, progress) as run:
        return solver(model, method, initial, run, **options)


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
    model: ImplicitMDP,
    policy: PolicyLike,
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    initial: ImplicitSolution | MDPSolution | ArrayLike | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> ImplicitSolution | MDPEvaluation: ...
@overload
def evaluate(model: ControlProblem, policy: ControlPolicy) -> Trajectory: ...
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
@overload
def evaluate(
    model: POMDP,
    policy: POMDPPolicy,
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> POMDPEvaluation: ...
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
            the target, or ``(gain, feedforward)``; its cost is exact, and needs no options. For a
            `POMDP`: a solution, a `PolicyGraph`, a function of the belief, or one action's label.

    Examples:
        >>> import valuefn as vf
        >>> forest = vf.gallery.forest(3, discount=0.9)
        >>> vf.evaluate(forest, lambda age: "cut").values.round(6)
        array([0., 1., 2.])
    """
    evaluator = _verb(model, "evaluate")
    with Run(tol, time_limit, max_iter, threads, progress) as run:
        return evaluator(model, policy, method, initial, run)


@overload
def simulate(
    model: ControlProblem,
    policy: ControlPolicy,
    episodes: int = 1000,
    *,
    steps: int | None = None,
    seed: Seed = 0,
    progress: ProgressOption = False,
    process_noise: ArrayLike | None = None,
) -> Simulation: ...
@overload
def simulate(
    model: MDP | ImplicitMDP,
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
    model: POMDP,
    policy: POMDPPolicy,
    episodes: int = 1000,
    *,
    steps: int | None = None,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> POMDPSimulation: ...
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
@overload
def simulate(
    model: Simulator | Env[Any, Any] | VectorEnv[Any, Any, Any],
    policy: PolicyLike | Controller,
    episodes: int = 1000,
    *,
    steps: int | None = None,
    seed: Seed = 0,
    progress: ProgressOption = False,
    discount: float | None = None,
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
    discount: float | None = None,
    process_noise: ArrayLike | None = None,
) -> Simulation:
    """Sample episodes from the model's start.

    Args:
        policy: In any form that `evaluate` takes. For an `LQR` or `LQG`, also a `Controller`
            or a function, which is given the state or the observation.
        process_noise: For a `ControlProblem`: the covariance of what is added to each next state.
        steps: Where to cut an episode. Default: at its end, the horizon or a negligible tail.
        seed: An integer or a ``numpy.random.Generator``; None for fresh randomness.
        discount: For a `Simulator` or a Gymnasium environment. Default: the simulator's, or 1.

    Examples:
        >>> import valuefn as vf
        >>> forest = vf.gallery.forest(3, discount=0.9)
        >>> solution = vf.solve(forest)
        >>> low, high = vf.simulate(forest, solution).interval
        >>> low < solution.value < high
        True
    """
    sampler = _verb(model, "simulate")
    options = _given(sampler, model, discount=discount, process_noise=process_noise)
    episodes = as_count(episodes, name="episodes")
    steps = None if steps is None else as_count(steps, name="steps")
    with Run(threads=threads, progress=progress) as run:
        data: Simulation = sampler(model, policy, episodes, steps, seed, run, **options)
        return data
