"""`ImplicitMDP`: a model that is its functions, and is never stored."""

from __future__ import annotations

import copy
import dataclasses
import math
import pickle
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.implicit.enumeration import enumerate_rules
from valuefn.implicit.grid import Box, BoxLabels, read_shape
from valuefn.implicit.jitting import jitted
from valuefn.implicit.rules import Rules
from valuefn.mdp.build.names import StateValues, Terminal, start_distribution
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.model import MDP
from valuefn.mdp.problem import Problem

#: The most states that a sweep takes, at about 50 bytes each.
MOST_SWEPT = 2_000_000_000
_KEEP: Any = object()


class ImplicitMDP:
    """A decision process with too many transitions, or too many states, to store.

    The functions and the criterion are those of `MDP.from_function`. The functions must give the
    same answer each time, since they are called again whenever it is needed.

    Args:
        shape: The states are then all the tuples of whole numbers below these sizes, or with one
            size the numbers below it. `solve` sweeps over them. Without it, `solve` searches
            from the start.
        must_end: With ``discount=1``, whether never ending is infinitely bad even if it is free.

    Examples:
        >>> def outcomes(wear, action):
        ...     yield (1.0, 0, -3) if action == "replace" else (1.0, min(wear + 1, 4), -wear)
        >>> ImplicitMDP(outcomes, ["run", "replace"], start=0, shape=5, discount=0.9)
        ImplicitMDP: 5 states; maximise rewards, discount 0.9
    """

    def __init__(
        self,
        outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float]]],
        actions: Iterable[Hashable] | Callable[[Any], Iterable[Hashable]],
        *,
        start: Any,
        minimize: bool = False,
        shape: int | Iterable[int] | None = None,
        discount: float | None = None,
        horizon: int | None = None,
        terminal: Terminal = None,
        final_values: StateValues | None = None,
        must_end: bool = False,
    ) -> None:
        self._criterion = Criterion.checked(discount, horizon, must_end=must_end)
        self._rules, chances = Rules.checked(outcomes, actions, start, terminal, minimize)
        starts = Labels(self._rules.starts, "state")
        shares = np.asarray(start_distribution(chances, starts)).tolist()
        self._start = {state: share for state, share in zip(starts, shares, strict=True) if share}
        self._rules = dataclasses.replace(self._rules, starts=tuple(self._start))
        self._shape = None if shape is None else read_shape(shape, starts[0])
        self._rules = dataclasses.replace(self._rules, shape=self._shape)
        if final_values is not None and horizon is None:
            raise ModelError("final_values needs a horizon at which to count them.")
        self._final_values = copy.copy(final_values)
        if self._shape is not None and math.prod(self._shape) < 2**63:
            ends = () if callable(self._rules.terminal) else self._rules.terminal
            for name, named in (("start", starts), ("terminal", ends)):
                for state in (state for state in named if state not in self.states):
                    raise ModelError(f"The {name} state {state!r} is outside shape {self._shape}.")

    @property
    def minimize(self) -> bool:
        return self._rules.forbidding > 0

    @property
    def discount(self) -> float:
        return self._criterion.discount

    @property
    def horizon(self) -> int | None:
        return self._criterion.horizon

    @property
    def shape(self) -> tuple[int, ...] | None:
        return self._shape

    @property
    def n_states(self) -> int | None:
        return None if self._shape is None else math.prod(self._shape)

    @property
    def start(self) -> Mapping[Any, float]:
        return MappingProxyType(self._start)

    @property
    def actions(self) -> tuple[Any, ...] | Callable[[Any], Iterable[Any]]:
        return self._rules.actions

    @cached_property
    def states(self) -> Labels:
        """The states of ``shape``, in the order of a swept solution's arrays."""
        if self._shape is None:
            raise ModelError("A model without shape= has no list of states.")
        return BoxLabels(Box(self._shape, self._rules.starts[0]), "state")

    @property
    def _box(self) -> Box:
        if (self.n_states or math.inf) > MOST_SWEPT:
            raise ModelError(
                f"A sweep needs shape=, with at most {MOST_SWEPT:,} states. "
                'Use method="rtdp", which visits only the states that matter.'
            )
        return self.states.backing  # type: ignore[return-value]

    def _prepared(self, compiled: bool) -> Rules:
        return self._compiled if compiled else self._rules.uncompiled()

    @cached_property
    def _compiled(self) -> Rules:
        """Kept, or a plain function beside a compiled one would be compiled for every solve."""
        given = {"actions": self._rules.actions, "terminal": self._rules.terminal}
        functions = {name: jitted(part) for name, part in given.items() if callable(part)}
        return dataclasses.replace(self._rules, **functions)

    def stored(self) -> MDP:
        """Return the `MDP` of the states that can be reached, if it is small enough."""
        return self._stored(self._rules)

    def _stored(self, rules: Rules) -> MDP:
        stage, names = enumerate_rules(rules)
        final = self._final_values
        if final is not None and not callable(final):
            by_state = (
                final
                if isinstance(final, Mapping)
                else dict(zip(self.states, np.ravel(final), strict=True))
            )
            final = {state: by_state.get(state, 0.0) for state in names.states}
        return MDP._of(Problem.checked((stage,), names, self._criterion, self._start, final))

    def replace(
        self,
        *,
        start: Any = _KEEP,
        shape: int | Iterable[int] | None = _KEEP,
        discount: float | None = _KEEP,
        horizon: int | None = _KEEP,
        final_values: StateValues | None = _KEEP,
        must_end: bool = _KEEP,
    ) -> ImplicitMDP:
        """Return a variant, which shares the compiled code. None removes an argument."""
        own = {"start": self._start, "shape": self._shape, "final_values": self._final_values}
        own |= {
            name: getattr(self._criterion, name) for name in ("discount", "horizon", "must_end")
        }
        changes = start, shape, final_values, discount, horizon, must_end
        given: dict[str, Any] = {
            name: old if new is _KEEP else new
            for (name, old), new in zip(own.items(), changes, strict=True)
        }
        rules = self._rules
        terminal = rules.terminal if callable(rules.terminal) else list(rules.terminal)
        new = ImplicitMDP(
            rules.outcomes, rules.actions, minimize=self.minimize, terminal=terminal, **given
        )
        if "_compiled" in vars(self):
            new._compiled = dataclasses.replace(
                self._compiled, starts=new._rules.starts, shape=new._shape
            )
        return new

    def __getstate__(self) -> bytes:
        import cloudpickle  # unlike pickle, it stores closures and lambdas

        return bytes(cloudpickle.dumps({k: v for k, v in vars(self).items() if k != "_compiled"}))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def __repr__(self) -> str:
        size = "" if self.n_states is None else f"{self.n_states:,} states; "
        goal = "minimise costs" if self.minimize else "maximise rewards"
        return f"ImplicitMDP: {size}{goal}, {self._criterion}"
