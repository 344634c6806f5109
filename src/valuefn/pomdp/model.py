"""The partially observable Markov decision process."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, Ints, read_only
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.build.layouts import Axes
from valuefn.mdp.build.names import Start, start_distribution
from valuefn.mdp.model import _KEEP, MDP, _Keep
from valuefn.pomdp.dynamics import Belief, Branches, Dynamics, branch
from valuefn.pomdp.sensor import Sensor, read_sensor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from valuefn.mdp.model import Numbers


@dataclass(frozen=True, init=False, repr=False, eq=False)
class POMDP:
    """An `MDP` whose state is seen only through a noisy sensor. Immutable, and checked once.

    Args:
        transitions: As for `MDP`.
        sensor: The chance of each of ``Z`` observations given the state reached: a list of ``A``
            dense or sparse ``(S, Z)`` matrices, or one such matrix for all actions.
        start: The belief before the first action. Default: uniform.
        observations: Labels, by default ``0..Z-1``.
        known: ``(S,)`` integers: what is seen of the state before the first action. The value
            is then the average over the beliefs that this can leave. Default: nothing.

    The other arguments are those of `MDP`, but no pair can be forbidden.

    Attributes:
        mdp: The same process with its state in plain view.

    Examples:
        >>> door = POMDP([np.eye(2)], [[0.8, 0.2], [0.2, 0.8]], [0, 1], discount=0.9)
        >>> door.update(door.start, action=0, observation=1)
        array([0.2, 0.8])
    """

    mdp: MDP
    _sensor: Sensor
    _known: Ints | None

    def __init__(
        self,
        transitions: Numbers,
        sensor: Numbers,
        rewards: Numbers | None = None,
        *,
        costs: Numbers | None = None,
        discount: float | None = None,
        horizon: int | None = None,
        start: Start = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        observations: Iterable[Hashable] | None = None,
        axes: Axes | None = None,
        known: ArrayLike | None = None,
    ) -> None:
        _require_criterion(discount, horizon)
        mdp = MDP(
            transitions,
            rewards,
            costs=costs,
            discount=discount,
            horizon=horizon,
            start=start,
            states=states,
            actions=actions,
            axes=axes,
        )
        checked = self._of(mdp, read_sensor(sensor, observations, mdp._problem.names), known)
        vars(self).update(vars(checked))

    @classmethod
    def _of(cls, mdp: MDP, sensor: Sensor, known: ArrayLike | None) -> Self:
        names = mdp._problem.names
        if mdp._problem.only_stage.rewards.size != mdp.n_states * mdp.n_actions:
            state, action = np.argwhere(~mdp.allowed)[0]
            raise ModelError(
                f"The {names.noun} for {names.pair(state, action)} is infinite. An agent that "
                "cannot see the state cannot avoid a forbidden pair: give it a finite penalty."
            )
        seen = None if known is None else np.array(known)
        if seen is not None and (seen.shape != (mdp.n_states,) or seen.dtype.kind not in "biu"):
            raise ModelError(f"known must be {mdp.n_states} integers, one for each state.")
        model = object.__new__(cls)
        seen = None if seen is None else seen.astype(np.int64)
        vars(model).update(mdp=mdp, _sensor=sensor, _known=seen)
        return model

    def replace(
        self,
        *,
        transitions: Numbers | None = None,
        sensor: Numbers | None = None,
        rewards: Numbers | None = None,
        costs: Numbers | None = None,
        discount: float | _Keep | None = _KEEP,
        horizon: int | _Keep | None = _KEEP,
        start: Start | _Keep = _KEEP,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        observations: Iterable[Hashable] | None = None,
        axes: Axes | None = None,
        known: ArrayLike | _Keep | None = _KEEP,
    ) -> Self:
        """Return a variant that shares whatever does not change."""
        _require_criterion(discount, self.horizon if horizon is _KEEP else horizon)
        mdp = self.mdp.replace(
            transitions=transitions,
            rewards=rewards,
            costs=costs,
            discount=discount,
            horizon=horizon,
            start=start,
            states=states,
            actions=actions,
            axes=axes,
        )
        seeing = self._sensor if sensor is None else read_sensor(sensor, None, mdp._problem.names)
        size = len(seeing.observations)
        if observations is None and size == self.n_observations:
            observations = self.observations
        seeing = seeing._replace(observations=Labels.checked(observations, size, "observation"))
        return self._of(mdp, seeing, self._known if known is _KEEP else known)

    def update(self, belief: Start, action: Hashable, observation: Hashable) -> Floats:
        """Return the belief after an action and the observation that followed it, ``(S,)``.

        Args:
            belief: Probabilities as an array or a dict, or the label of a sure state.

        Raises:
            ModelError: The observation cannot follow that action from that belief.
        """
        after = self._updated(self._belief(belief), action, observation, self._branches())
        return after.dense(self.n_states)

    def track(self, history: Iterable[tuple[Hashable, Hashable]], belief: Start = None) -> Floats:
        """Return the beliefs along ``(action, observation)`` pairs, from ``belief`` or the start.

        Row 0 is the first belief, and row ``t`` the one after ``t`` pairs.
        """
        beliefs, branches = [self._belief(belief)], self._branches()
        for step, pair in enumerate(history):
            try:
                if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
                    raise ModelError(f"Expected an action and an observation, not {pair!r}.")
                beliefs.append(self._updated(beliefs[-1], pair[0], pair[1], branches))
            except ModelError as error:
                raise ModelError(f"At step {step} of the history: {error}") from None
        return np.array([each.dense(self.n_states) for each in beliefs])

    def observation_probabilities(self, belief: Start, action: Hashable) -> Floats:
        """Return the chance of each observation after ``action``, ``(Z,)``."""
        out = self._branches()
        branch(self._dynamics, *self._belief(belief), self.actions.index(action), 0.0, out)
        return out.chances

    def _belief(self, belief: Start) -> Belief:
        chances = start_distribution(belief, self.states, name="belief")
        return Belief.of(self.start if chances is None else chances)

    def _updated(self, belief: Belief, action: Any, observation: Any, out: Branches) -> Belief:
        signal = self.observations.index(observation)
        branch(self._dynamics, *belief, self.actions.index(action), 0.0, out)
        if not out.chances[signal] > 0:
            possible = Labels(
                [self.observations[i] for i in np.flatnonzero(out.chances).tolist()], ""
            )
            raise ModelError(
                f"Observation {observation!r} is impossible after action {action!r} from this "
                f"belief. What can be observed there is {possible!r}."
            )
        return out.belief(signal)

    def _same_as(self, other: POMDP) -> bool:
        """Whether a proof for one model holds for the other, as after saving and loading."""

        def facts(model: POMDP) -> tuple[Any, ...]:
            return *model._dynamics, model.start, model._known, model.horizon, model.minimize

        return self is other or all(map(np.array_equal, facts(self), facts(other)))

    def _branches(self) -> Branches:
        return Branches.blank(self._dynamics, self._sensor_size)

    @cached_property
    def _sensor_size(self) -> int:
        """The most entries that the sensor has for one action."""
        return int(self._sensor.rows.lengths()[self._sensor.row].sum(axis=0).max())

    @cached_property
    def _dynamics(self) -> Dynamics:
        stage, sensor = self.mdp._problem.only_stage, self._sensor
        return Dynamics(
            stage.pairs.row.reshape(sensor.row.shape),
            *stage.pairs.rows,
            sensor.row,
            *sensor.rows,
            stage.rewards.reshape(sensor.row.shape),
            self.discount,
            self.n_observations,
        )

    @cached_property
    def _roots(self) -> tuple[Floats, list[Belief]]:
        """The chance of each belief that the agent can hold before its first action, and those."""
        start = Belief.of(self.start)
        if self._known is None:
            return np.ones(1), [start]
        order = np.argsort(self._known[start.states], kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(self._known[start.states[order]])) + 1)
        chances = np.array([start.weights[part].sum() for part in parts])
        return chances, [
            Belief(start.states[part], start.weights[part] / chance)
            for part, chance in zip(parts, chances, strict=True)
        ]

    @cached_property
    def _reward_range(self) -> tuple[float, float]:
        return float(self._dynamics.rewards.min()), float(self._dynamics.rewards.max())

    def _duration(self, step: int = 0) -> float:
        """The discounted number of the decisions from ``step`` on."""
        if self.horizon is None:
            if self.discount == 1:
                raise ModelError(
                    "With discount 1, a POMDP needs a horizon. Give the number of decisions "
                    "(such as horizon=10, or --horizon 10), or a discount below 1."
                )
            return 1 / (1 - self.discount)
        left = self.horizon - step
        if self.discount in (0, 1):
            return float(left if self.discount else min(left, 1))
        return float(-np.expm1(left * np.log(self.discount)) / (1 - self.discount))

    @property
    def states(self) -> Labels:
        return self.mdp.states

    @property
    def actions(self) -> Labels:
        return self.mdp.actions

    @property
    def observations(self) -> Labels:
        return self._sensor.observations

    @property
    def n_states(self) -> int:
        return self.mdp.n_states

    @property
    def n_actions(self) -> int:
        return self.mdp.n_actions

    @property
    def n_observations(self) -> int:
        return len(self.observations)

    @property
    def discount(self) -> float:
        return self.mdp.discount

    @property
    def horizon(self) -> int | None:
        return self.mdp.horizon

    @property
    def minimize(self) -> bool:
        """Whether the model has costs rather than rewards."""
        return self.mdp.minimize

    @property
    def start(self) -> Floats:
        """The distribution of the first state, ``(S,)``."""
        return self.mdp.start

    @property
    def known(self) -> Ints | None:
        """What is seen of each state before the first action, if anything."""
        return None if self._known is None else read_only(self._known)

    @property
    def rewards(self) -> Floats:
        """Expected rewards, ``(S, A)``. Costs appear negated."""
        return self.mdp.rewards

    @property
    def costs(self) -> Floats:
        """Expected costs, ``(S, A)``. Rewards appear negated."""
        return self.mdp.costs

    @property
    def transitions(self) -> csr_array:
        """A sparse ``(S * A, S)`` copy."""
        return self.mdp.transitions

    @property
    def sensor(self) -> list[csr_array]:
        """A sparse ``(S, Z)`` copy for each action."""
        return [self._sensor.matrix(action) for action in range(self.n_actions)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._of, (self.mdp, self._sensor, self._known)

    def __repr__(self) -> str:
        goal = "minimise costs" if self.minimize else "maximise rewards"
        criterion = self.mdp._problem.criterion
        return (
            f"POMDP: {self.n_states:,} states, {self.n_actions:,} actions, "
            f"{self.n_observations:,} observations; {goal}, "
            f"{'discount 1, needs a horizon' if criterion.is_total else criterion}"
        )


def _require_criterion(discount: object, horizon: object) -> None:
    if discount is None and horizon is None:
        raise ModelError(
            "The model has no criterion. Give a discount (such as discount=0.95) or a number of "
            "decisions (such as horizon=10)."
        )
