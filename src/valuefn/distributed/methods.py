"""Between backups, the ranks sweep the greedy policy together."""

from __future__ import annotations

import dataclasses
from functools import cached_property, partial

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.run import Run
from valuefn.distributed.operator import GridLocal, StoredLocal, TeamOperator
from valuefn.distributed.team import Exchange, TeamRun
from valuefn.mdp.chains.chain import Chain, Residual
from valuefn.mdp.chains.sweeper import Sweeper
from valuefn.mdp.driver import Method
from valuefn.mdp.methods.modified_policy_iteration import ModifiedPolicyIteration
from valuefn.mdp.methods.policy_sweeps import PolicySweeps
from valuefn.mdp.operator import Change


def policy_sweeps(operator: TeamOperator, run: TeamRun) -> Method:
    if isinstance(operator.local, StoredLocal):
        return _StoredSweeps(operator.local, operator.exchange, run)
    assert isinstance(operator.local, GridLocal)
    return PolicySweeps(_GridFollower(operator, operator.local), run)


class _GridFollower:
    def __init__(self, operator: TeamOperator, local: GridLocal) -> None:
        self._sweep = partial(operator.sweep, backup=partial(local.backup, is_fixed=True))

    def follow(self, values: Floats, out: Floats, run: Run) -> Change | None:
        return None if run.out_of_time() else self._sweep(values, out)


class _StoredSweeps(ModifiedPolicyIteration):
    """Every number that steers it is that of all ranks, so they all take the same steps."""

    def __init__(self, local: StoredLocal, exchange: Exchange, run: TeamRun) -> None:
        super().__init__(local.operator, run)
        self._team, block = run.team, local.block
        (self._rests,) = run.team.greatest(block.can_end or bool(block.stage.at_rest.any()))
        self._make_sweeper = partial(_TeamSweeper, local, exchange, run)

    def _chain(self) -> Chain:
        with self._team.together():
            chain = super()._chain()
        return dataclasses.replace(chain, shifts_freely=not self._rests)

    def _has_long_rows(self, chain: Chain) -> bool:
        return False  # the chain's own sweeps know nothing of the halo

    @cached_property
    def _sweeper(self) -> Sweeper:
        with self._team.together():
            return self._make_sweeper()


class _TeamSweeper(Sweeper):
    def __init__(self, local: StoredLocal, exchange: Exchange, run: TeamRun) -> None:
        # The last of the outside states is the end, whose terms are 0.
        super().__init__(local.operator.n_states, inertia=0.0, n_outside=local.halo.size + 1)
        self._exchange, self._run = exchange, run
        self.work = 1  # a rank that fails in `start` must still have a number to send

    def start(self, chain: Chain, values: Floats, image: Floats, residual: Residual) -> None:
        with self._run.team.holding_errors():
            super().start(chain, values, image, residual)
        self.work = int(self._greatest(self.work)[0])

    def _take_turns(self, first: int, count: int) -> None:
        size = self._chain.n_states
        for turn in range(first, first + count):
            source = self._next_term if turn % 2 else self._term
            halo = self._exchange(source[:size])
            source[size : size + halo.size] = halo
            with self._run.team.holding_errors():
                super()._take_turns(turn, 1)

    def _greatest(self, *numbers: float) -> list[float]:
        return self._run.greatest(*numbers)

    def _sums(self, *numbers: float) -> list[float]:
        # MPI's own sum may round differently on each rank.
        return list(np.sum(self._run.team.comm.allgather(numbers), axis=0).tolist())
