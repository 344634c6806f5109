"""The Bellman operator of a stored model."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Actions, Floats
from valuefn.core.rounding import UNDERFLOW, UNIT
from valuefn.core.rounds import cut_rounds, run_rounds
from valuefn.core.threads import LARGEST_BLOCK, run_blocks, split
from valuefn.mdp.backups import back_up, back_up_rounds, greatest_rise, row_means, take_actions
from valuefn.mdp.chains.chain import Chain
from valuefn.mdp.operator import Change
from valuefn.mdp.shaping import shaped_rewards
from valuefn.mdp.storage import Stage

# Testing a pair's ceiling costs about as much as reading this many transitions.
_SKIPPING_PAYS_FROM = 6
# Below this, the extra calls from Python that either saving takes cost more than it saves.
_SMALL_WORK = 10_000


class StoredOperator:
    """A `BellmanOperator` that reads as few transitions as it can.

    Where pairs share rows, each row's mean is taken once. Where rows are long, each pair
    remembers a ceiling on its worth, and is passed over while that cannot beat the best.
    """

    def __init__(self, stage: Stage, discount: float, threads: int) -> None:
        self.stage, self.discount, self.threads = stage, discount, threads
        self.pairs = pairs = stage.pairs
        self.rewards = stage.rewards
        self.n_states = pairs.n_states
        self.choice = pairs.first[:-1].copy()
        self._base_slack = 0.0
        self._row_means = self._ceilings = self._earlier = NO_FLOATS
        self._drift = self._earlier_slack = 0.0
        n_pairs, n_rows = pairs.row.size, pairs.rows.starts.size - 1
        #: About what one backup costs, in transitions read.
        self.work = 2 * n_pairs + pairs.n_transitions
        if self.work >= _SMALL_WORK and pairs.shares_rows:
            self.work = 2 * n_pairs
            self._row_means = np.empty(n_rows)
            self._row_blocks = split(n_rows, pairs.rows.targets.size, threads, pairs.rows.starts)
        elif (
            self.work >= _SMALL_WORK
            and pairs.n_transitions
            >= _SKIPPING_PAYS_FROM * n_pairs
            > _SKIPPING_PAYS_FROM * self.n_states
        ):
            self._forget_ceilings()
        self._blocks = split(self.n_states, self.work, threads, pairs.first)

    def backup(self, values: Floats | None, out: Floats) -> Change:
        pairs, discount = self.pairs, self.discount
        if values is None:
            values, discount = np.zeros(self.n_states), 0.0
        elif self._row_means.size:
            arguments = *pairs.rows, values, self._row_means
            run_blocks(row_means, self._row_blocks, self.threads, *arguments)
        elif self._ceilings.size:
            self._raise_ceilings(values)
        extremes = run_blocks(
            back_up,
            self._blocks,
            self.threads,
            *(pairs.first, pairs.row, *pairs.rows, self.rewards, discount),
            *(self._row_means, self._ceilings, self._drift, values, out, self.choice),
        )
        low, high, size = extremes[0]
        for block_low, block_high, block_size in extremes[1:]:
            low, high, size = min(low, block_low), max(high, block_high), max(size, block_size)
        return Change(low, high, size, self._slack(size, max(-low, high)))

    def back_up_steps(self, values: Floats, actions: Actions) -> tuple[int, Change]:
        steps = min(len(actions), LARGEST_BLOCK // self.work)
        if steps > 1 and self.is_plain:
            return steps, self._back_up_rounds(steps, values[-1 - steps :], actions[-steps:])
        change = self.backup(values[-1, : self.n_states], values[-2, : self.n_states])
        self.chosen_actions(actions[-1])
        return 1, change

    def back_up_often(self, values: Floats, times: int, inertia: float) -> int:
        """Back ``values`` up in place at most ``times``, where that is quicker than one by one."""
        times = min(times, LARGEST_BLOCK // self.work)
        if times < 4 or not self.is_plain:
            return 0
        table = np.array([values, values])
        self._back_up_rounds(times, table, np.empty((0, 0), np.int32), inertia)
        values[:] = table[(1 - times) % 2]
        return times

    @property
    def is_plain(self) -> bool:
        """Whether a backup is one kernel that reads every transition."""
        return not (self._row_means.size or self._ceilings.size)

    @property
    def plain_arguments(self) -> tuple[Any, ...]:
        """The model, as `back_up` takes it."""
        pairs = self.pairs
        return (
            pairs.first,
            pairs.row,
            *pairs.rows,
            self.rewards,
            self.discount,
            NO_FLOATS,
            NO_FLOATS,
            0.0,
        )

    def _back_up_rounds(
        self, rounds: int, table: Floats, actions: Actions, inertia: float = 0.0
    ) -> Change:
        edges = cut_rounds(self.n_states, self.work, self.threads, self.pairs.first)
        extremes = np.zeros((edges.size - 1, 4))
        outputs = table, actions, extremes, self.choice, self.pairs.actions, inertia
        run_rounds(
            back_up_rounds,
            rounds,
            len(extremes),
            self.threads,
            edges,
            *outputs,
            *self.plain_arguments,
        )
        _, high, size, reach = extremes.max(axis=0).tolist()
        return Change(float(extremes[:, 0].min()), high, size, self._slack(size, reach))

    def _slack(self, size: float, reach: float) -> float:
        # The rewards do not appear: a pair's own rounding is relative to its worth, which is
        # near Tv or else too low to matter. So a huge penalty that is avoided blurs nothing.
        slack = self._mean_slack(size) + 16 * UNIT * reach + self._base_slack
        return slack + UNDERFLOW if slack else 0.0

    def chosen_actions(self, out: Actions) -> None:
        take_actions(0, self.n_states, self.pairs.actions, self.choice, out)

    def rebase(self, base: Floats) -> None:
        self.rewards, self._base_slack = shaped_rewards(
            self.stage, self.discount, base, self.threads
        )
        if self._ceilings.size:
            self._forget_ceilings()

    def chain(self) -> Chain:
        """The Markov chain and rewards of the chosen pairs."""
        # States at rest should come out at exactly 0, which a shift would spoil.
        free = not self.stage.at_rest.any()
        return Chain.of_choice(
            self.pairs, self.rewards, self.choice, self.discount, self.threads, free
        )

    def _mean_slack(self, size: float) -> float:
        # A row of n entries sums to 1 within 2n units, and its mean rounds by n more.
        return (3 * self.pairs.longest_row + 24) * UNIT * size

    def _forget_ceilings(self) -> None:
        self._ceilings, self._earlier = self.rewards.copy(), NO_FLOATS
        self._drift = self._earlier_slack = 0.0

    def _raise_ceilings(self, values: Floats) -> None:
        """No pair gains more than the discounted greatest rise. One number raises them all."""
        if not self._earlier.size:  # one rank's block is given more values than it has states
            self._earlier = np.zeros(values.size)
        rise, size = greatest_rise(values, self._earlier)
        slack = self._mean_slack(size)
        margin = 2 * (slack + self._earlier_slack) + 8 * UNIT * (abs(self._drift) + abs(rise))
        self._drift += self.discount * rise + margin
        self._earlier_slack = slack


def pair_worths(stage: Stage, discount: float, values: Floats) -> Floats:
    """Return ``R + discount * P values`` for every pair."""
    rows = stage.pairs.rows
    means = np.empty(rows.starts.size - 1)
    run_blocks(row_means, split(means.size, rows.targets.size, 1), 1, *rows, values, means)
    return stage.rewards + discount * means[stage.pairs.row]
