"""Rewards or costs: a column of the model's table, or a table of their own."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.formats.grouping import pair_keys
from valuefn.formats.outcomes import Outcomes
from valuefn.formats.steps import Steps, read_steps
from valuefn.formats.tables.headings import Schema
from valuefn.formats.tables.reading import read_table
from valuefn.formats.tables.table import Table, listed_faults
from valuefn.mdp.build.names import Names

_REWARDS = Schema(
    required=("state",),
    labels=(("state", "next_state"), ("action",)),
    numbers=("reward", "cost", "step", "period"),
    keeps_spare=True,
)


def payoff_role(table: Table) -> str | None:
    """Return "reward" or "cost", whichever the table has."""
    found = [role for role in ("reward", "cost") if role in table]
    if len(found) > 1:
        names = " and ".join(table.headings.name(table.headings.column(role)) for role in found)
        raise ModelError(f"{table.source} has both a reward and a cost column: {names}. Keep one.")
    return found[0] if found else None


def read_reward_table(source: Any) -> Table:
    name = "The table of rewards"
    return read_table(source, _REWARDS, name, suits=lambda table: payoff_role(table) is not None)


def read_payoffs(table: Table, names: Names) -> Floats:
    payoffs, boundless = table.numbers(names.noun), names.signed(np.inf)
    fault = f"it is {boundless}. Give a finite number, or {-boundless} to forbid the pair"
    table.note(np.flatnonzero(payoffs == boundless), names.noun, fault)
    return payoffs


def look_up_payoffs(
    table: Table, outcomes: Outcomes, steps: Steps | None, ended: Bools, names: Names
) -> tuple[Floats, Ints]:
    """Return each outcome's payoff and row, by state and any of action, next state and step."""
    keys = [(table.indices("state", names.states), outcomes.states, "state", names.states)]
    if "action" in table:
        keys.append(
            (table.indices("action", names.actions), outcomes.actions, "action", names.actions)
        )
    if "next_state" in table:
        targets = table.indices("next_state", names.states)
        keys.append((targets, outcomes.targets, "next state", names.states))
    payoffs = read_payoffs(table, names)
    table.check()
    if "step" in table or (steps and "period" in table):
        given = read_steps(table, "step" if "step" in table else "period")
        if steps is None or given.names != steps.names:
            theirs = "no step column" if steps is None else f"{steps.names[0]} to {steps.names[-1]}"
            raise ModelError(
                f"{table.source} has the steps {given.names[0]} to {given.names[-1]}, but the "
                f"table of transitions has {theirs}."
            )
        keys.append((given.of_row, outcomes.by_entry(steps.of_row), "step", steps.names))  # type: ignore[arg-type]

    def describe(side: int, place: int) -> str:
        return ", ".join(f"{key[2]} {key[3][key[side][place]]!r}" for key in keys)  # type: ignore[index]

    offered, wanted = _joint_keys([(mine, theirs, len(labels)) for mine, theirs, _, labels in keys])
    index = pd.Index(offered)

    def repeated(row: int) -> str:
        earlier = table.row_name(int(np.argmax(offered == offered[row])))
        return f"{describe(0, row)} is in row {earlier} too"

    table.note(np.flatnonzero(index.duplicated()), None, repeated)
    table.check()
    rows = index.get_indexer(pd.Index(wanted))
    unused = np.bincount(rows + 1, minlength=offered.size + 1)[1:] == 0
    harmless = (payoffs == names.signed(-np.inf)) | (payoffs == 0) & ended[keys[0][0]]
    if "next_state" in table:
        harmless[:] = True  # an outcome that is not listed has no chance
    table.note(
        np.flatnonzero(unused & ~harmless),
        None,
        lambda row: f"{describe(0, row)} has no transitions",
    )
    table.check()
    lacking = np.flatnonzero((rows < 0) & ~ended[outcomes.states])
    if lacking.size:
        firsts = lacking[np.unique(wanted[lacking], return_index=True)[1]]
        lines = [
            f"no row gives the {names.noun} for {describe(1, entry)}." for entry in firsts[:10]
        ]
        raise listed_faults(table.source, lines, firsts.size)
    return np.append(payoffs, 0.0)[rows], rows


def _joint_keys(columns: list[tuple[Ints, Ints, int]]) -> tuple[Ints, Ints]:
    """Return one number for each row of two tables, equal where all their columns are."""
    mine, theirs, span = columns[0]
    for more_mine, more_theirs, size in columns[1:]:
        if span * size >= 2**63:
            codes, found = pd.factorize(np.concatenate([mine, theirs]))
            mine, theirs, span = codes[: mine.size], codes[mine.size :], found.size
        mine, theirs = pair_keys(mine, more_mine, size), pair_keys(theirs, more_theirs, size)
        span *= size
    return mine, theirs
