"""The Bellman operator of all ranks together: exchange the halo, sweep the block, and agree."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from valuefn.core.arrays import Actions, Bools, Floats, Ints
from valuefn.core.rounding import UNIT
from valuefn.distributed.blocks import BlockStage
from valuefn.distributed.team import Exchange, Team, TeamRun
from valuefn.implicit.sweeps import GridOperator
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.certificate import Certificate, DiscountedProver, typical_size
from valuefn.mdp.operator import Change


class Local(Protocol):
    """One rank's part of the operator. A vector comes as the block's values and the halo's."""

    halo: Ints

    @property
    def longest_row(self) -> int: ...

    def backup(self, own: Floats, halo: Floats, out: Floats) -> Change: ...

    def rebase(self, own: Floats, halo: Floats) -> None: ...

    def chosen_actions(self, out: Actions) -> None: ...

    def terminal_states(self) -> Bools: ...


class StoredLocal:
    def __init__(self, block: BlockStage, discount: float, threads: int) -> None:
        self.operator, self.block = StoredOperator(block.stage, discount, threads), block
        self.halo, self.longest_row = block.halo, block.stage.pairs.longest_row
        self.chosen_actions = self.operator.chosen_actions
        self._values = np.zeros(self.operator.n_states + self.halo.size + 1)

    def _joined(self, own: Floats, halo: Floats) -> Floats:
        self._values[: own.size], self._values[own.size : -1] = own, halo
        return self._values

    def backup(self, own: Floats, halo: Floats, out: Floats) -> Change:
        change = self.operator.backup(self._joined(own, halo), out)
        if self.block.can_end:  # the end is a state whose value never changes
            return change._replace(low=min(change.low, 0.0), high=max(change.high, 0.0))
        return change

    def rebase(self, own: Floats, halo: Floats) -> None:
        self.operator.rebase(self._joined(own, halo))

    def terminal_states(self) -> Bools:
        return self.block.stage.pairs.terminal


class GridLocal:
    """Its vectors are as long as the grid, but only the pages that are written take memory."""

    def __init__(self, operator: GridOperator) -> None:
        self._operator, self._span = operator, operator.span
        self._values, self._out = np.zeros(operator.n_states), np.zeros(operator.n_states)
        reached = operator.reached(self._values, self._out)
        reached[self._span] = False
        self.halo: Ints = np.flatnonzero(reached)
        self.chosen_actions, self.terminal_states = (
            operator.chosen_actions,
            operator.terminal_states,
        )

    @property
    def longest_row(self) -> int:
        return self._operator.longest_row

    def backup(self, own: Floats, halo: Floats, out: Floats, is_fixed: bool = False) -> Change:
        self._values[self._span], self._values[self.halo] = own, halo
        change = self._operator.sweep(self._values, self._out, is_fixed)
        out[:] = self._out[self._span]
        return change

    def rebase(self, own: Floats, halo: Floats) -> None:
        base = np.zeros(self._values.size)
        base[self._span], base[self.halo] = own, halo
        self._operator.rebase(base)


class TeamOperator:
    """A `BellmanOperator` on this rank's states, whose every `Change` is that of all states."""

    def __init__(
        self, local: Local, team: Team, cuts: list[int], discount: float, run: TeamRun
    ) -> None:
        self.local, self._team, self._run, self.discount = local, team, run, discount
        self.n_states = cuts[team.rank + 1] - cuts[team.rank]
        self.exchange = Exchange(team, cuts, local.halo)

    def sweep(self, values: Floats, out: Floats, backup: Callable[..., Change]) -> Change:
        """Exchange the halo, let ``backup`` sweep the block, and agree on the change."""
        halo, own = self.exchange(values), Change(0.0, 0.0, 0.0, 0.0)
        with self._team.holding_errors():
            own = backup(values, halo, out)
        facts = -own.low, own.high, own.size, own.slack, self.local.longest_row
        fall, high, size, slack, longest = self._run.greatest(*facts)
        # A rank's own slack knows nothing of the size of its halo.
        return Change(-fall, high, size, slack + (3 * longest + 32) * UNIT * size)

    def backup(self, values: Floats | None, out: Floats) -> Change:
        values = np.zeros(self.n_states) if values is None else values
        return self.sweep(values, out, self.local.backup)

    def back_up_steps(self, values: Floats, actions: Actions) -> tuple[int, Change]:
        change = self.backup(values[-1], values[-2])
        self.chosen_actions(actions[-1])
        return 1, change

    def chosen_actions(self, out: Actions) -> None:
        with self._team.holding_errors():
            self.local.chosen_actions(out)

    def rebase(self, base: Floats) -> None:
        halo = self.exchange(base)
        with self._team.holding_errors():
            self.local.rebase(base, halo)


class TeamProver(DiscountedProver):
    """What the driver reads off a vector is read off all the ranks' parts of it."""

    def __init__(self, discount: float, team: Team, n_states: int) -> None:
        super().__init__(discount)
        self._team, self._n_states = team, n_states

    def count(self, values: Floats) -> int:
        return self._n_states

    def largest(self, values: Floats) -> float:
        return self._team.greatest(super().largest(values))[0]

    def scale(self, values: Floats, proof: Certificate) -> float:
        """The least of the blocks' medians, which is at most the median of all."""
        negated: Any = self._team.greatest(-(typical_size(values) or math.inf))[0]
        return 0.0 if math.isinf(negated) else float(-negated)
