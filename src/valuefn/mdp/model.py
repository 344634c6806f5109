"""The finite Markov decision process."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Bools, Floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.build.arrays import read_allowed, read_rewards, stage_from_arrays
from valuefn.mdp.build.layouts import Axes, read_layout
from valuefn.mdp.build.names import Names, Start, StateValues, Terminal, terminal_mask
from valuefn.mdp.build.revision import Origin, revise
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.problem import Problem

if TYPE_CHECKING:
    from os import PathLike

    from pandas import DataFrame
    from scipy.sparse import csr_array, sparray, spmatrix

    from valuefn.core.transitions import Transitions

    Numbers: TypeAlias = ArrayLike | sparray | spmatrix | Sequence[ArrayLike | sparray | spmatrix]
    Table: TypeAlias = DataFrame | str | PathLike[str]


class _Keep(enum.Enum):
    KEEP = "unchanged"


_KEEP = _Keep.KEEP


@dataclass(frozen=True, init=False, repr=False, eq=False)
class MDP:
    """A finite Markov decision process: immutable, and checked once, when it is built.

    Args:
        transitions: For ``S`` states and ``A`` actions, a dense ``(S, A, S)`` or ``(A, S, S)``
            array; a sparse ``(S * A, S)`` matrix whose row ``s * A + a`` is the distribution
            of the next state; or a list of ``A`` dense or sparse ``(S, S)`` matrices. A row
            within 1e-5 of summing to 1 is rescaled.
        rewards: To be maximised: ``(S, A)``; ``(S,)``, earned on leaving the state; or per
            transition, shaped like ``transitions``. ``-inf`` forbids a pair.
        costs: To be minimised, in place of ``rewards``. ``inf`` forbids a pair.
        discount: What a reward is worth one step later. 1 asks for the plain total.
        horizon: The number of decisions, if they are finitely many. The discount is then 1
            unless it is given.
        average: Optimise the long-run average per step, with no discount or horizon.
        start: A state's label, or a distribution as a dict or an array. Default: uniform.
        terminal: States where the process has ended, worth 0: labels, a mask or a predicate.
        allowed: ``(S, A)`` booleans. The row of a forbidden pair is ignored.
        final_values: What each state is worth at the horizon: an array, dict or function.
        states: Labels, by default ``0..S-1``.
        actions: Labels, by default ``0..A-1``.
        axes: The order of a dense array's axes. It is needed where ``S == A``.

    Raises:
        ModelError: The model is invalid. The message names the state and the action.

    Examples:
        >>> stay, swap = np.eye(2), np.array([[0, 1], [1, 0]])
        >>> MDP([stay, swap], rewards=[0, 1], discount=0.5, actions=["stay", "swap"])
        MDP: 2 states, 2 actions, 4 transitions; maximise rewards, discount 0.5
    """

    _problem: Problem
    _origin: Origin

    def __init__(
        self,
        transitions: Numbers,
        rewards: Numbers | None = None,
        *,
        costs: Numbers | None = None,
        discount: float | None = None,
        horizon: int | None = None,
        average: bool = False,
        start: Start = None,
        terminal: Terminal = None,
        allowed: ArrayLike | None = None,
        final_values: StateValues | None = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        axes: Axes | None = None,
    ) -> None:
        criterion = Criterion.checked(discount, horizon, average)
        if (rewards is None) == (costs is None):
            raise ModelError("Give either rewards, to be maximised, or costs, to be minimised.")
        layout = read_layout(transitions, axes, name="transitions")
        names = Names(
            Labels.checked(states, layout.shape[0], "state"),
            Labels.checked(actions, layout.shape[1], "action"),
            minimize=rewards is None,
        )
        payoffs = read_rewards(costs if rewards is None else rewards, axes, names)
        mask = None if allowed is None else read_allowed(allowed, names)
        ended = terminal_mask(terminal, names.states)
        stage = stage_from_arrays(layout, payoffs, mask, ended, names)
        vars(self).update(
            _problem=Problem.checked((stage,), names, criterion, start, final_values),
            _origin=Origin(None, mask, per_transition=not isinstance(payoffs, np.ndarray)),
        )

    @classmethod
    def _of(cls, problem: Problem, origin: Origin | None = None) -> Self:
        model = object.__new__(cls)
        vars(model).update(_problem=problem, _origin=origin or Origin.listing(problem.stages[0]))
        return model

    @classmethod
    def from_function(
        cls,
        outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float]]],
        actions: Iterable[Hashable] | Callable[[Any], Iterable[Hashable]],
        *,
        start: Any,
        minimize: bool = False,
        discount: float | None = None,
        horizon: int | None = None,
        average: bool = False,
        terminal: Terminal = None,
        final_values: StateValues | None = None,
        max_states: int | None = None,
        max_transitions: int | None = None,
    ) -> Self:
        """Build a model from a rule for what happens next, finding the reachable states.

        Args:
            outcomes: ``outcomes(state, action)`` yields ``(probability, next_state, reward)``.
                States are any hashable values, and a ``next_state`` of None ends the episode.
                A ``numba.njit`` function on integers, or tuples of them, runs compiled.
            actions: The actions, or a function that gives those allowed in a state.
            start: A state, a dict of states and probabilities, or a list of equally likely ones.
            minimize: Whether the third item of an outcome is a cost.
            terminal: States, or a predicate. Neither function is called on a terminal state.
            max_states: Where to give up. Default: 2 million, or 10 million compiled.
            max_transitions: Likewise. Default: 30 million, or 300 million compiled.

        The other arguments are those of `MDP`. Labels are sorted where they can be.

        Examples:
            >>> def outcomes(wear, action):
            ...     yield (1.0, 0, -3) if action == "replace" else (1.0, min(wear + 1, 4), -wear)
            >>> MDP.from_function(outcomes, ["run", "replace"], start=0, discount=0.9).states
            [0, 1, 2, 3, 4]
        """
        from valuefn.implicit.enumeration import enumerate_model

        criterion = Criterion.checked(discount, horizon, average)
        stage, names, chances = enumerate_model(
            outcomes, actions, start, terminal, minimize, max_states, max_transitions
        )
        return cls._of(Problem.checked((stage,), names, criterion, chances, final_values))

    @classmethod
    def from_table(
        cls,
        table: Table,
        rewards: Table | None = None,
        *,
        discount: float | None = None,
        horizon: int | None = None,
        average: bool = False,
        start: Start = None,
        terminal: Terminal = None,
        final_values: StateValues | None = None,
    ) -> Self:
        """Build a model from a DataFrame, or a text, Excel or Parquet file as people save it.

        Args:
            table: Has the columns ``state``, ``action``, and ``reward`` or ``cost``; then either
                ``next_state`` and ``probability``, or one column for each next state. A ``step``
                column makes the model vary in time, and fixes its horizon. A pair with no row
                is forbidden. Labels keep the table's order. Any other column of numbers can be
                the usage of a `Limit`.
            rewards: A second table of ``state, action``, and ``reward`` or ``cost``.

        The other arguments are those of `MDP`.
        """
        from valuefn.formats.table import Options, read_problem

        options = Options(discount, horizon, average, start, terminal, final_values, rewards)
        return cls._of(read_problem(table, options))

    @classmethod
    def from_gymnasium(
        cls,
        env: Any,
        *,
        discount: float | None = None,
        horizon: int | None = None,
        average: bool = False,
        start: Start = None,
        final_values: StateValues | None = None,
    ) -> Self:
        """Build the model of a Gymnasium environment that has a table ``P``.

        States and actions keep the environment's numbers, and ``start`` defaults to its own.
        A time limit on the environment is not part of the model: give it as ``horizon``.
        """
        from valuefn.mdp.build.gym import read_environment

        criterion = Criterion.checked(discount, horizon, average)
        stage, names, own_start = read_environment(env)
        start = own_start if start is None else start
        return cls._of(Problem.checked((stage,), names, criterion, start, final_values))

    @classmethod
    def from_transitions(
        cls,
        data: Transitions,
        *,
        discount: float | None = None,
        horizon: int | None = None,
        average: bool = False,
        start: Start = None,
        terminal: Terminal = None,
        final_values: StateValues | None = None,
        drop_dead_ends: bool = False,
    ) -> Self:
        """Estimate a model from samples: observed frequencies, and mean rewards.

        A pair that was not seen is forbidden, and a state that was not seen is left out; the
        others keep their labels or numbers. ``start`` defaults to where the episodes began.

        Args:
            drop_dead_ends: Leave out the steps into states that the data neither leaves nor
                ends in. By default such a state raises, unless it is declared ``terminal``.
        """
        from valuefn.mdp.build.sampled import estimate_stage

        criterion = Criterion.checked(discount, horizon, average)
        stage, names, own_start = estimate_stage(data, terminal, drop_dead_ends)
        start = own_start if start is None else start
        return cls._of(Problem.checked((stage,), names, criterion, start, final_values))

    @classmethod
    def from_stages(
        cls,
        stages: Iterable[MDP],
        final_values: StateValues | None = None,
        *,
        discount: float | None = None,
        start: Start = None,
    ) -> Self:
        """Chain models with the same labels into one that varies by step.

        Each stage lasts for its own ``horizon``, usually 1. By default the discount is the
        stages', the start is the first one's and the final values are the last one's.
        """
        problems = []
        for step, stage in enumerate(stages):
            if not isinstance(stage, MDP):
                raise ModelError(f"Stage {step} must be an MDP, not {type(stage).__name__}.")
            problems.append(stage._problem)
        return cls._of(Problem.chained(problems, discount, start, final_values))

    def replace(
        self,
        *,
        transitions: Numbers | None = None,
        rewards: Numbers | None = None,
        costs: Numbers | None = None,
        discount: float | _Keep | None = _KEEP,
        horizon: int | _Keep | None = _KEEP,
        average: bool | None = None,
        must_end: bool | None = None,
        start: Start | _Keep = _KEEP,
        terminal: Terminal | _Keep = _KEEP,
        allowed: ArrayLike | None = None,
        final_values: StateValues | _Keep | None = _KEEP,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        axes: Axes | None = None,
    ) -> Self:
        """Return a variant that shares whatever does not change. Arguments are as for `MDP`.

        The rows of forbidden pairs and terminal states were never stored, so only new
        ``transitions`` can bring them back.

        Args:
            must_end: With ``discount=1``, count never reaching a terminal state as infinitely
                bad, even where waiting is free.
        """
        old = self._problem
        if rewards is not None and costs is not None:
            raise ModelError("Give either rewards, to be maximised, or costs, to be minimised.")
        payoffs = costs if rewards is None else rewards
        names = Names(
            Labels.checked(self.states if states is None else states, self.n_states, "state"),
            Labels.checked(self.actions if actions is None else actions, self.n_actions, "action"),
            self.minimize if payoffs is None else rewards is None,
        )
        # Naming a criterion of another kind drops the old one.
        if average is None:
            average = self.average and discount is _KEEP and horizon is _KEEP
        criterion = Criterion.checked(
            (None if average else self.discount) if discount is _KEEP else discount,
            (None if average else self.horizon) if horizon is _KEEP else horizon,
            average,
        )
        if must_end or (must_end is None and self.must_end and criterion.is_total):
            criterion = Criterion.checked(criterion.discount, criterion.horizon, average, True)
        stages, origin = old.stages, self._origin
        if origin.tailored and payoffs is None and criterion != old.criterion:
            raise ModelError(
                "This model's rewards were made up to answer a question about a target. For "
                "another criterion, load its DRN file again with that criterion."
            )
        if terminal is not _KEEP or any(x is not None for x in (transitions, payoffs, allowed)):
            ended = self.terminal if terminal is _KEEP else terminal_mask(terminal, names.states)
            stage, origin = revise(
                old.only_stage, origin, transitions, payoffs, allowed, ended, axes, names
            )
            stages = (stage,)
        if final_values is _KEEP:
            final_values = None if criterion.horizon is None else old.final_values
        start = old.start if start is _KEEP else start
        extras = old.extras
        if transitions is not None:
            extras = {name: extra.under_new_transitions(name) for name, extra in extras.items()}
        problem = Problem.checked(stages, names, criterion, start, final_values, extras)
        return self._of(problem, origin)

    @property
    def states(self) -> Labels:
        """The labels of the states, in the order that arrays follow."""
        return self._problem.names.states

    @property
    def actions(self) -> Labels:
        """The labels of the actions, in the order that arrays follow."""
        return self._problem.names.actions

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def n_transitions(self) -> int:
        """The number of outcomes with a positive probability, over all distinct stages."""
        return sum(stage.pairs.n_transitions for stage in set(self._problem.stages))

    @property
    def discount(self) -> float:
        return self._problem.criterion.discount

    @property
    def horizon(self) -> int | None:
        return self._problem.criterion.horizon

    @property
    def average(self) -> bool:
        return self._problem.criterion.average

    @property
    def must_end(self) -> bool:
        return self._problem.criterion.must_end

    @property
    def minimize(self) -> bool:
        """Whether the model has costs rather than rewards."""
        return self._problem.names.minimize

    @property
    def start(self) -> Floats:
        """The distribution of the first state, ``(S,)``."""
        return self._problem.start_chances()

    @property
    def terminal(self) -> Bools:
        """Which states are terminal, ``(S,)``."""
        return self._problem.only_stage.pairs.terminal[: self.n_states].copy()

    @property
    def allowed(self) -> Bools:
        """Which pairs are allowed, ``(S, A)``. In a terminal state all are, and do nothing."""
        return np.isfinite(self._problem.reward_table())

    @property
    def rewards(self) -> Floats:
        """Expected rewards, ``(S, A)``; ``-inf`` where forbidden. Costs appear negated."""
        return self._problem.reward_table()

    @property
    def costs(self) -> Floats:
        """Expected costs, ``(S, A)``; ``inf`` where forbidden. Rewards appear negated."""
        return 0.0 - self._problem.reward_table()

    @property
    def transitions(self) -> csr_array:
        """A sparse ``(S * A, S)`` copy. What a row lacks of 1 is the chance of ending there."""
        return self._problem.transition_matrix()

    @property
    def stages(self) -> tuple[MDP, ...]:
        """The steps of a time-varying model, each with horizon 1; otherwise the one step."""
        problem, step = self._problem, Criterion(self.discount, 1)
        return tuple(
            self._of(Problem((stage,), problem.names, step, problem.start, None))
            for stage in problem.stages
        )

    def __repr__(self) -> str:
        problem = self._problem
        goal = "minimise costs" if self.minimize else "maximise rewards"
        varying = ", varying by step" if len(problem.stages) > 1 else ""
        return (
            f"MDP: {self.n_states:,} states, {self.n_actions:,} actions, "
            f"{self.n_transitions:,} transitions; {goal}, {problem.criterion}{varying}"
        )
