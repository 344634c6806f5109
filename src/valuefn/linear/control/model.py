"""A linear system with a quadratic cost: `LQR` sees the state, and `LQG` only its sensors."""

from __future__ import annotations

from typing import NamedTuple, Self

from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, as_count, as_number
from valuefn.core.errors import ModelError
from valuefn.linear.control.targets import drift, holding_action
from valuefn.linear.stacks import (
    as_matrices,
    as_symmetric,
    as_vectors,
    require_constant,
    require_steps,
    shown,
    zeros,
)
from valuefn.linear.system import (
    KEEP,
    Change,
    LinearSystem,
    Unchanged,
    changed,
    names_given,
    require_system,
)


class Costs(NamedTuple):
    """The cost as stacks. ``cross_cost`` is held transposed, as ``(m, n)``."""

    state_cost: Floats
    action_cost: Floats
    cross_cost: Floats
    final_cost: Floats
    target: Floats
    target_action: Floats


class QuadraticModel:
    """What `LQR` and `LQG` share, which is all but how the state is known."""

    __slots__ = ("_costs", "_discount", "_drift", "_given", "_horizon", "_system")
    _observed = False

    def __init__(
        self,
        system: LinearSystem,
        *,
        state_cost: ArrayLike,
        action_cost: ArrayLike,
        cross_cost: ArrayLike | None = None,
        final_cost: ArrayLike | None = None,
        horizon: int | None = None,
        discount: float = 1.0,
        target: ArrayLike | None = None,
        target_action: ArrayLike | None = None,
    ) -> None:
        require_system(system, sensors=self._observed)
        _, n, m = system._stacks.B.shape
        if m == 0:
            raise ModelError("The system has no B, so there is no action to choose.")
        self._system = system
        self._horizon = None if horizon is None else as_count(horizon, name="horizon")
        self._discount = (
            discount if type(discount) is float else as_number(discount, name="discount")
        )
        if not 0 <= self._discount <= 1:
            raise ModelError(f"discount must lie between 0 and 1, not {discount}.")

        why = f"B has {n} rows and {m} columns"
        Q = as_symmetric(state_cost, "state_cost", n, why)
        R = as_symmetric(action_cost, "action_cost", m, why)
        cross, final, goal, effort = zeros(m, n), zeros(n, n), zeros(1, n), zeros(1, m)
        if cross_cost is not None:
            cross = as_matrices(cross_cost, "cross_cost", n, m, why).mT
            cross = cross if cross.flags.c_contiguous else cross.copy()
        if final_cost is not None:
            if horizon is None:
                raise ModelError("final_cost was given without a horizon, so it is never paid.")
            final = as_symmetric(final_cost, "final_cost", n, why)
            require_constant(final, "final_cost", f"it must have shape ({n}, {n})")
        if target is not None:
            goal = as_vectors(target, "target", n, why)
        if target_action is not None:
            effort = as_vectors(target_action, "target_action", m, why)
        self._costs = costs = Costs(Q, R, cross, final, goal, effort)
        given = (state_cost, action_cost, cross_cost, final_cost, target, target_action)
        self._given = names_given(Costs._fields, given)
        self._check_time_axes()

        if target is not None and target_action is None:
            effort = holding_action(system._stacks, goal, Q, R, self._horizon or 1)
            self._costs = costs._replace(target_action=effort)
        #: How far a step from the target, under its action, lands from the next; None for zero.
        self._drift: Floats | None = None
        if target is not None or target_action is not None or "offset" in system._given:
            self._drift = drift(system._stacks, goal, effort, self._horizon or 1)

    def _check_time_axes(self) -> None:
        horizon, system = self._horizon, self._system
        if system._steps == 1 == max(map(len, self._costs)):
            return
        if horizon is None:
            reason = "there is no horizon. Give horizon="
            sensors = ("C", "observation_noise") * self._observed
            system._check_constant(("A", "B", "offset", "process_noise", *sensors), reason)
            for name, stack in zip(Costs._fields, self._costs, strict=True):
                require_constant(stack, name, reason)
        else:
            reason = f"the horizon is {horizon}"
            system._check_steps(horizon, horizon if self._observed else None, reason)
            for name, stack in zip(Costs._fields, self._costs, strict=True):
                require_steps(stack, name, horizon, horizon + 1, reason)

    def replace(
        self,
        *,
        system: LinearSystem | Unchanged = KEEP,
        state_cost: ArrayLike | Unchanged = KEEP,
        action_cost: ArrayLike | Unchanged = KEEP,
        cross_cost: Change = KEEP,
        final_cost: Change = KEEP,
        horizon: int | Unchanged | None = KEEP,
        discount: float | Unchanged | None = KEEP,
        target: Change = KEEP,
        target_action: Change = KEEP,
    ) -> Self:
        """Return a variant that shares what is unchanged. None removes an argument."""
        changes = (state_cost, action_cost, cross_cost, final_cost, target, target_action)
        kept = self._costs._replace(cross_cost=self._costs.cross_cost.mT)
        return type(self)(
            self._system if system is KEEP else system,
            horizon=self._horizon if horizon is KEEP else horizon,
            discount=self._discount if discount is KEEP else 1.0 if discount is None else discount,
            **changed(kept, self._given, changes),
        )

    @property
    def system(self) -> LinearSystem:
        return self._system

    @property
    def horizon(self) -> int | None:
        return self._horizon

    @property
    def discount(self) -> float:
        return self._discount

    @property
    def state_cost(self) -> Floats:
        return shown(self._costs.state_cost)

    @property
    def action_cost(self) -> Floats:
        return shown(self._costs.action_cost)

    @property
    def cross_cost(self) -> Floats:
        return shown(self._costs.cross_cost.mT)

    @property
    def final_cost(self) -> Floats:
        return shown(self._costs.final_cost)

    @property
    def target(self) -> Floats:
        return shown(self._costs.target, vector=True)

    @property
    def target_action(self) -> Floats:
        return shown(self._costs.target_action, vector=True)

    def _summary(self) -> str:
        horizon = "no horizon" if self._horizon is None else f"horizon {self._horizon:,}"
        discount = f", discount {self._discount:g}" if self._discount < 1 else ""
        return f"{self._system._sizes()}, {horizon}{discount}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {self._summary()}"


class LQR(QuadraticModel):
    """Choose each action from the state, to minimise the expected sum of ``z'Qz + v'Rv + 2 z'Nv``.

    Here ``z = x - target`` and ``v = u - target_action``. With a horizon of ``N`` steps, all but
    ``final_cost`` may have a leading axis of ``N`` or ``N + 1`` entries. A cost may be indefinite,
    and a square one may be given as a number or a vector for its diagonal.

    Args:
        state_cost: ``Q``, ``(n, n)``.
        action_cost: ``R``, ``(m, m)``.
        cross_cost: ``N``, ``(n, m)``.
        final_cost: Weighs ``z`` at the horizon. Default: zero.
        horizon: The number of actions. Default: no end.
        discount: Multiplies the cost of step ``t`` by its ``t``-th power.
        target: ``(n,)``. Default: zero.
        target_action: ``(m,)``. Default: with a target, the action that holds it; else zero.

    Examples:
        >>> import valuefn as vf
        >>> vf.solve(vf.LQR(vf.LinearSystem(2, 1), state_cost=0, action_cost=1)).gain
        array([[1.5]])
    """

    __slots__ = ()


class LQG(QuadraticModel):
    """`LQR`, with its arguments, where action ``t`` knows only ``y[0], ..., y[t]``."""

    __slots__ = ()
    _observed = True
