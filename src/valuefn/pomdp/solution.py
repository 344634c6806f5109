"""What solving or evaluating a POMDP returns."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from valuefn.core.arrays import Actions, Floats, as_count, read_only
from valuefn.core.digits import format_bound
from valuefn.core.errors import ModelError
from valuefn.core.intervals import format_interval
from valuefn.mdp.build.names import Start
from valuefn.pomdp.dynamics import Belief
from valuefn.pomdp.graph import PolicyGraph
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.vectors import Vectors

#: The most numbers that `alpha_vectors` lays out: 4 GB.
MOST_DENSE = 500_000_000


@dataclass(frozen=True, eq=False, repr=False)
class POMDPEvaluation:
    """Proved bounds on what a policy is worth from the model's start.

    Attributes:
        value: What the policy is proved to achieve: ``lower`` for rewards, ``upper`` for costs.
        history: Rows of seconds, ``lower`` and ``upper``, as the bounds closed. A few hundred
            at most.
    """

    model: POMDP
    lower: float
    upper: float
    converged: bool
    iterations: int
    method: str
    seconds: float
    history: Floats

    @property
    def value(self) -> float:
        return self.upper if self.model.minimize else self.lower

    @property
    def error_bound(self) -> float:
        """The gap between the bounds."""
        return self.upper - self.lower

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}: {'cost' if self.model.minimize else 'value'} "
            f"{format_interval(self.lower, self.upper)}, gap {format_bound(self.error_bound)}\n"
            f"  {'converged' if self.converged else 'NOT converged'} after {self.iterations:,} "
            f"iterations of {self.method}, {self.seconds:.3g} s"
        )


@dataclass(frozen=True, eq=False, repr=False)
class POMDPSolution(POMDPEvaluation):
    """A policy as alpha vectors. The optimum and the policy's value both lie within the bounds.

    Attributes:
        policy_graph: A controller with a node for each vector that also achieves ``value``, or
            None where the vectors do not close into one.
    """

    policy_graph: PolicyGraph | None
    _vectors: Vectors
    _shortfall: float  # how much less than its vectors say the policy can earn, at any belief

    @property
    def policy_loss_bound(self) -> float:
        return self.error_bound

    @property
    def n_vectors(self) -> int:
        """The number of vectors; with a horizon, of the first step."""
        return self.alpha_actions.size

    @cached_property
    def alpha_vectors(self) -> Floats:
        """``(N, S)``. The policy follows the row that is greatest at a belief; for costs, least."""
        return self.vectors_at(0)[0]

    @property
    def alpha_actions(self) -> Actions:
        """The index of each vector's action, ``(N,)``."""
        return read_only(self._vectors.actions[self._vectors.span(0)])

    def vectors_at(self, t: int) -> tuple[Floats, Actions]:
        """Return the vectors and their actions for step ``t`` of a horizon."""
        step = self._step(t) if t else 0
        actions = self._vectors.actions[self._vectors.span(step)]
        if actions.size * self.model.n_states > MOST_DENSE:
            raise ModelError(
                f"{actions.size:,} vectors of {self.model.n_states:,} states are too many to lay "
                "out in full. Use act and value_at, or save the solution as .npz or .policy."
            )
        vectors = self.model.mdp._problem.names.signed(self._vectors.dense(step))
        return read_only(vectors), read_only(actions)

    def act(self, belief: Start, t: int = 0) -> Any:
        """Return the action's label for a belief: an array, a dict, or a sure state's label."""
        return self._act(self.model._belief(belief), t)

    def value_at(self, belief: Start, t: int = 0) -> float:
        """Return the best vector's value: for QMDP and FIB a hope, otherwise a guarantee."""
        value = self._vectors.best(self.model._belief(belief), self._step(t))[1]
        return self.model.mdp._problem.names.signed(value)

    def controller(self, belief: Start = None) -> BeliefController:
        """Return a controller that keeps the belief, from ``belief`` or the model's start."""
        return BeliefController(self, belief)

    def _act(self, belief: Belief, t: int) -> Any:
        return self.model.actions[self._vectors.action(belief, self._step(t))]

    def _step(self, t: int) -> int:
        step, horizon = as_count(t, name="t", least=0), self.model.horizon
        if horizon is not None and step >= horizon:
            raise ModelError(f"There is no decision at t={step}: the horizon is {horizon}.")
        return 0 if horizon is None else step

    def __repr__(self) -> str:
        return f"{super().__repr__()}; {self.n_vectors:,} vectors"


class BeliefController:
    """Follows a solution, and keeps the belief as observations come in.

    Attributes:
        action: What to do now; None once the horizon is reached.
        t: The number of observations so far.

    Examples:
        >>> import valuefn as vf
        >>> agent = vf.solve(vf.gallery.tiger()).controller()
        >>> agent.action, agent.step("hear-left"), agent.step("hear-left")
        ('listen', 'listen', 'open-right')
    """

    def __init__(self, solution: POMDPSolution, belief: Start = None) -> None:
        self._solution, self._branches = solution, solution.model._branches()
        self._first = self._checked(belief)
        self.reset()

    @property
    def belief(self) -> Floats:
        return self._belief.dense(self._solution.model.n_states)

    def reset(self, belief: Start = None) -> Any:
        """Start an episode, from another belief if one is given, and return its first action."""
        return self._move(self._first if belief is None else self._checked(belief), 0)

    def step(self, observation: Hashable = None, /, *, action: Hashable = None) -> Any:
        """Take in what was observed, and return the next action.

        Before anything is observed, ``step()`` returns the first action. An impossible
        observation raises `ModelError` and changes nothing.

        Args:
            action: What was in fact done, if it was not `action`.
        """
        model = self._solution.model
        if observation is None and self.t == 0 and None not in model.observations:
            return self.action
        self._solution._step(self.t)
        done = self.action if action is None else action
        return self._move(
            model._updated(self._belief, done, observation, self._branches), self.t + 1
        )

    def _move(self, belief: Belief, t: int) -> Any:
        self._belief, self.t = belief, t
        self.action = None if t == self._solution.model.horizon else self._solution._act(belief, t)
        return self.action

    def _checked(self, belief: Start) -> Belief:
        model = self._solution.model
        if belief is None and model._roots[0].size > 1:
            raise ModelError(
                "In this model part of the state is seen before the first action. Give the "
                "controller the belief that this leaves, as controller(belief)."
            )
        return model._belief(belief)
