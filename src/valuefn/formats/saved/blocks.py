"""One rank's block of a saved MDP, read without the rest of the model."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.errors import ModelError
from valuefn.distributed.blocks import BlockStage, MDPBlock, StageArrays, cut_stage
from valuefn.distributed.team import Team
from valuefn.formats.disk import reading, suffix
from valuefn.formats.options import CRITERION, Options
from valuefn.formats.saved.archive import open_archive
from valuefn.formats.saved.kinds import naming_damage
from valuefn.formats.saved.mdp import restore_criterion, restore_names
from valuefn.formats.saved.record import Damaged, Record
from valuefn.formats.saved.stages import sum_to_one
from valuefn.formats.tables.spelling import EMPTY, locate, spelt
from valuefn.mdp.build.names import SUM_TOLERANCE, Names, start_distribution
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.storage import TERMINAL_ROW

_ARRAYS = {
    "pair_starts": np.uint32,
    "pair_actions": np.int32,
    "pair_rows": np.uint32,
    "pair_payoffs": np.float64,
    "row_starts": np.uint32,
    "next_states": np.uint32,
    "probabilities": np.float64,
}


def read_block(path: Any, options: Options, comm: Any) -> MDPBlock:
    """Every rank of ``comm`` must call this."""
    team = Team(comm)
    with team.together(), reading(path) as name:
        if suffix(name) != ".npz":
            raise ModelError(
                f"With comm=, {name} must be a .npz file. Make one with valuefn convert."
            )
        for option in options.given().keys() - {*CRITERION, "start"}:
            raise ModelError(f"With comm=, {option} cannot be changed. Save a model that has it.")
        with naming_damage(name):
            record = open_archive(name, team.rank, team.size)
            kind = record.get("kind", str)
            if kind == "mdp.model":
                names, criterion = restore_names(record), restore_criterion(record)
        if kind != "mdp.model":
            raise ModelError(f"With comm=, {name} must hold an MDP, but it holds a {kind!r}.")
        criterion = _changed(record, criterion, options)
        cuts, states = team.cuts(len(names.states)), names.states
        if isinstance(named := options.start, str) and named not in states:  # from the command line
            found = int(locate([spelt(named)], states)[0])
            named = named if found == EMPTY else states[found]
        start = start_distribution(named, states)
        span = slice(*cuts[team.rank :][:2])
        with naming_damage(name):
            stages, saved_start, final = _read_parts(record, names, criterion, span)
    start = saved_start if start is None else start[span].copy()
    if start is not None and abs(comm.allreduce(start.sum()) - 1) > SUM_TOLERANCE * 1e-8:
        raise ModelError(f"{name} is damaged: start does not sum to 1.")
    return MDPBlock(comm, names, criterion, cuts, stages, start, final)


def _changed(record: Record, saved: Criterion, options: Options) -> Criterion:
    if not options.has_criterion:
        return saved
    if record.get("criterion_is_fixed", bool) or len(record.records("stages")) > 1:
        raise ModelError("With comm=, the criterion of this model cannot be changed.")
    if record.has("final_values") and options.horizon is None:
        raise ModelError("final_values needs a horizon at which to count them.")
    return Criterion.checked(options.discount, options.horizon, options.average)


def _read_parts(record: Record, names: Names, criterion: Criterion, span: slice) -> tuple[Any, ...]:
    distinct = [_read_stage(stage, names, span) for stage in record.records("stages")]
    numbers = record.indices("stage_of_step", np.uint32, len(distinct), None).tolist()
    record.require(len(numbers) in {1, criterion.horizon} - {0}, "stage_of_step", "does not fit")
    start, final = (
        record.on_disk(key, np.float64)[span] if record.has(key) else None
        for key in ("start", "final_values")
    )
    record.require(start is None or (start >= 0).all(), "start", "is not a distribution")
    record.require(final is None or np.isfinite(final).all(), "final_values", "is not finite")
    stages = tuple(distinct[number] for number in numbers)
    return stages, start, None if final is None else names.signed(final)


def _read_stage(record: Record, names: Names, span: slice) -> BlockStage:
    """NumPy checks every index while it cuts. What kernels take for granted is checked after."""
    arrays = StageArrays(*(record.on_disk(key, kind) for key, kind in _ARRAYS.items()))
    try:
        block = cut_stage(arrays, span, len(names.states))
    except (IndexError, ValueError, OverflowError):
        raise Damaged("the arrays of a stage do not fit each other") from None
    pairs, rewards = block.stage.pairs, block.stage.rewards
    rewards[:] = names.signed(rewards)
    for key, starts in (("pair_starts", pairs.first), ("row_starts", pairs.rows.starts[1:])):
        record.require((starts[1:] > starts[:-1]).all(), key, "is out of order")
    record.require(not pairs.rows.starts[1], "row_starts", "does not begin with an empty row")
    in_range = 0 <= pairs.actions.min() <= pairs.actions.max() < len(names.actions)
    record.require(in_range, "pair_actions", "has an index out of range")
    record.require(np.isfinite(rewards).all(), "pair_payoffs", "is not finite")
    last = pairs.first[:-1][pairs.terminal]
    alone = (
        np.count_nonzero(pairs.row == TERMINAL_ROW) == np.diff(pairs.first)[pairs.terminal].sum()
    )
    record.require(
        alone and not rewards[last].any(), "pair_rows", "does not fit the terminal states"
    )
    valid = sum_to_one(pairs.rows.starts, pairs.rows.probabilities)
    record.require(valid, "probabilities", "are not distributions")
    return block
