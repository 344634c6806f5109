"""One rank's states of a stored model, cut out of arrays in memory or on disk."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Floats, Ints, offsets, ranges
from valuefn.distributed.team import Team
from valuefn.mdp.build.names import Names
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.model import MDP
from valuefn.mdp.storage import Pairs, Rows, Stage

_PIECE = 2**17  # entries that are copied at once


class Sliceable(Protocol):
    def __getitem__(self, span: slice, /) -> NDArray[Any]: ...


class StageArrays(NamedTuple):
    """The arrays of a `Stage`, of which only slices are read."""

    first: Sliceable
    actions: Sliceable
    row: Sliceable
    rewards: Sliceable
    starts: Sliceable
    targets: Sliceable
    probabilities: Sliceable


class BlockStage(NamedTuple):
    """Targets number the block's states, then those of ``halo``, and then the unnamed end."""

    stage: Stage
    halo: Ints
    can_end: bool


@dataclass(frozen=True, eq=False, repr=False)
class MDPBlock:
    """This rank's share of a stored model, as `load` returns it when given ``comm=``.

    Attributes:
        cuts: Rank ``k`` has the states from ``cuts[k]`` up to ``cuts[k + 1]``.
        start: The block's part of the start distribution; None if that is uniform.
        final: Its part of the final values, as rewards.
    """

    comm: Any
    names: Names
    criterion: Criterion
    cuts: list[int]
    stages: tuple[BlockStage, ...]
    start: Floats | None
    final: Floats | None

    def __repr__(self) -> str:
        low, high = self.cuts[self.comm.Get_rank() :][:2]
        return f"MDPBlock: states {low:,} to {high - 1:,} of {self.cuts[-1]:,}, {self.criterion}"


def block_of(model: MDP, team: Team) -> MDPBlock:
    problem, cuts = model._problem, team.cuts(model.n_states)
    span, parts = slice(*cuts[team.rank :][:2]), {}
    for stage in set(problem.stages):
        pairs = stage.pairs
        arrays = StageArrays(pairs.first, pairs.actions, pairs.row, stage.rewards, *pairs.rows)
        parts[stage] = cut_stage(arrays, span, model.n_states)
    return MDPBlock(
        *(team.comm, problem.names, problem.criterion, cuts),
        tuple(parts[stage] for stage in problem.stages),
        None if problem.start is None else problem.start[span],
        None if problem.final_values is None else problem.final_rewards()[span],
    )


def cut_stage(arrays: StageArrays, span: slice, n_states: int) -> BlockStage:
    first = arrays.first[span.start : span.stop + 1]
    pairs = slice(int(first[0]), int(first[-1]))
    row = arrays.row[pairs]
    is_used = np.zeros(int(row.max()) + 1, np.bool_)
    is_used[row] = is_used[0] = True  # the empty row stays the first
    rows = _used_rows(arrays, is_used)
    halo, can_end = _renumber(rows.targets, span, n_states)
    row = offsets(is_used)[row]
    cut = Pairs(rows, first - first[0], np.array(arrays.actions[pairs]), row)
    return BlockStage(Stage(cut, np.array(arrays.rewards[pairs])), halo, can_end)


def _used_rows(arrays: StageArrays, is_used: Any) -> Rows:
    """Pairs share rows, so those of a block may lie anywhere. They are read piece by piece."""
    pieces, lengths = [], []
    for low in range(0, is_used.size, _PIECE):
        if (used := is_used[low : low + _PIECE]).any():
            pieces.append(low)
            lengths.append(np.diff(arrays.starts[low : low + used.size + 1])[used])
    starts = offsets(np.concatenate(lengths))
    targets, chances, done = np.empty(starts[-1], np.uint32), np.empty(starts[-1]), 0
    for low, counts in zip(pieces, lengths, strict=True):
        used = is_used[low : low + _PIECE]
        begins = arrays.starts[low : low + used.size][used].astype(np.int64)
        for a, b in pairwise([0, *(1 + np.flatnonzero(np.diff(begins // _PIECE))), begins.size]):
            span = slice(begins[a], begins[b - 1] + counts[b - 1])
            entries = ranges(begins[a:b] - begins[a], counts[a:b])
            targets[done : done + entries.size] = arrays.targets[span][entries]
            chances[done : done + entries.size] = arrays.probabilities[span][entries]
            done += entries.size
    return Rows(starts, targets, chances)


def _renumber(targets: Any, span: slice, n_states: int) -> tuple[Ints, bool]:
    """Change the targets in place. Returns the halo, and whether one of them is the end."""
    pieces = [targets[low : low + _PIECE] for low in range(0, targets.size, _PIECE)]
    is_needed = np.zeros(n_states + 1, np.bool_)  # pages that stay untouched take no memory
    for piece in pieces:
        is_needed[piece[(piece < span.start) | (piece >= span.stop)]] = True
    halo, numbers = np.flatnonzero(is_needed[:-1]), np.zeros(n_states + 1, np.uint32)
    size = span.stop - span.start
    numbers[span], numbers[halo], numbers[-1] = (
        np.arange(size),
        size + np.arange(halo.size),
        size + halo.size,
    )
    for piece in pieces:
        piece[:] = numbers[piece]
    return halo, bool(is_needed[-1])
