"""The three verbs. They check the kind of model and hand over to its family."""

from __future__ import annotations

from numpy.typing import ArrayLike

from valuefn.core.arrays import as_count
from valuefn.core.run import ProgressOption, Run
from valuefn.core.sampling import Seed
from valuefn.core.transitions import Simulation
from valuefn.mdp.evaluation import MDPEvaluation, evaluate_mdp, policy_table
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import PolicyLike
from valuefn.mdp.simulation import simulate_mdp
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import MethodName, solve_mdp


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
) -> MDPSolution:
    """Find an optimal policy and its values, with proved bounds.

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
    _require_model(model)
    with Run(tol, time_limit, max_iter, threads, progress) as run:
        return solve_mdp(model, method, initial, run)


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
) -> MDPEvaluation:
    """Find the values of a given policy, with proved bounds. The options are those of `solve`.

    Args:
        policy: A solution; ``(S,)`` action indices; ``(S, A)`` probabilities; or a dict or
            function from a state's label to an action's label, or to a dict of labels and
            probabilities. With a horizon, arrays may have a leading axis for the step, and a
            function may take the step as ``t``.

    Examples:
        >>> import valuefn as vf
        >>> forest = vf.gallery.forest(3, discount=0.9)
        >>> vf.evaluate(forest, lambda age: "cut").values.round(6)
        array([0., 1., 2.])
    """
    _require_model(model)
    with Run(tol, time_limit, max_iter, threads, progress) as run:
        return evaluate_mdp(model, policy, method, initial, run)


def simulate(
    model: MDP,
    policy: PolicyLike,
    episodes: int = 1000,
    *,
    steps: int | None = None,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Simulation:
    """Sample episodes from the model's start.

    Args:
        policy: In any form that `evaluate` takes.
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
    _require_model(model)
    episodes = as_count(episodes, name="episodes")
    steps = None if steps is None else as_count(steps, name="steps")
    with Run(threads=threads, progress=progress) as run:
        return simulate_mdp(policy_table(model, policy), episodes, steps, seed, run)


def _require_model(model: object) -> None:
    if not isinstance(model, MDP):
        raise TypeError(f"Expected a model, such as valuefn.MDP, not {type(model).__name__}.")
