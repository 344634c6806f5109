"""One stage of a finite MDP in a saved file. It comes back bit for bit, or not at all."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.arrays import Actions, Floats, Indices
from valuefn.core.jit import kernel
from valuefn.core.rounding import UNDERFLOW, UNIT, add
from valuefn.formats.saved.record import Record
from valuefn.mdp.build.names import Names
from valuefn.mdp.storage import NONE, TERMINAL_ROW, OutcomeRewards, Pairs, Rows, Stage


def describe_stage(stage: Stage, names: Names) -> dict[str, Any]:
    pairs, spread = stage.pairs, stage.outcome_rewards
    return {
        "row_starts": pairs.rows.starts,
        "next_states": pairs.rows.targets,
        "probabilities": pairs.rows.probabilities,
        "pair_starts": pairs.first,
        "pair_actions": pairs.actions,
        "pair_rows": pairs.row,
        "pair_payoffs": names.signed(stage.rewards),
        "outcome_payoffs": spread
        and {"starts": spread.starts, "values": names.signed(spread.values)},
    }


def restore_stage(record: Record, names: Names) -> Stage:
    """Check all that kernels and proofs take for granted."""
    (n_states, n_actions), require = names.shape, record.require
    actions = record.indices("pair_actions", np.int32, n_actions, None)
    first = record.offsets("pair_starts", actions.size)
    counts = np.diff(first)
    fits = counts.size in (n_states, n_states + 1) and counts.all()
    require(fits, "pair_starts", "does not give every state an action")
    seen = np.full(min(n_actions, int(actions.max()) + 1), NONE, np.uint32)
    require(_are_distinct(first, actions, seen), "pair_actions", "repeats an action")
    rows = restore_rows(record, counts.size)
    row = record.indices("pair_rows", np.uint32, rows.starts.size - 1, actions.size)
    pairs = Pairs(rows, first, actions, row)
    rewards = names.signed(record.floats("pair_payoffs", actions.size))

    last = first[:-1][pairs.terminal]
    alone = np.count_nonzero(row == TERMINAL_ROW) == last.size == counts[pairs.terminal].sum()
    valid = alone and not rewards[last].any() and pairs.terminal[n_states:].all()
    require(valid, "pair_rows", "does not fit the terminal states")
    if not record.has("outcome_payoffs"):
        return Stage(pairs, rewards)
    listed = record.record("outcome_payoffs")
    spread = OutcomeRewards(
        listed.array("starts", np.uint32, row.size), names.signed(listed.floats("values", None))
    )
    agree = _means_agree(row, rows.starts, rows.probabilities, *spread, rewards)
    require(agree, "outcome_payoffs", "does not fit the pairs")
    return Stage(pairs, rewards, spread)


def restore_rows(record: Record, n_states: int) -> Rows:
    targets = record.indices("next_states", np.uint32, n_states, None)
    starts = record.offsets("row_starts", targets.size)
    chances = record.array("probabilities", np.float64, targets.size)
    record.require(starts[TERMINAL_ROW + 1] == 0, "row_starts", "does not begin with an empty row")
    record.require(sum_to_one(starts, chances), "probabilities", "are not distributions")
    return Rows(starts, targets, chances)


@kernel
def _are_distinct(first: Indices, actions: Actions, seen: Indices) -> bool:
    for state in range(first.size - 1):
        for pair in range(first[state], first[state + 1]):
            if seen[actions[pair]] == state:
                return False
            seen[actions[pair]] = state
    return True


@kernel
def sum_to_one(starts: Indices, chances: Floats) -> bool:
    """The proofs allow a row of n entries to miss 1 by 2n units of rounding, and no more."""
    for row in range(TERMINAL_ROW + 1, starts.size - 1):
        total, low, allowance = -1.0, 0.0, 0.0
        for entry in range(starts[row], starts[row + 1]):
            if not chances[entry] > 0.0:
                return False
            total, low = add(total, low, chances[entry])
            allowance += 2 * UNIT
        if not abs(total + low) <= allowance:
            return False
    return True


@kernel
def _means_agree(
    pair_rows: Indices,
    starts: Indices,
    chances: Floats,
    places: Indices,
    values: Floats,
    means: Floats,
) -> bool:
    for pair in range(means.size):
        if places[pair] == NONE:
            continue
        start, place = np.int64(starts[pair_rows[pair]]), np.int64(places[pair])
        length = np.int64(starts[pair_rows[pair] + 1]) - start
        if place + length > values.size:
            return False
        total = size = 0.0
        for step in range(length):
            total += chances[start + step] * values[place + step]
            size += abs(chances[start + step] * values[place + step])
        if abs(total - means[pair]) > 8 * (length + 2) * UNIT * size + length * UNDERFLOW:
            return False
    return True
