"""Faults of a model that span several rows of its table, told in terms of those rows."""

from __future__ import annotations

from collections import Counter
from itertools import islice

import numpy as np

from valuefn.core.arrays import Bools, Indices, Ints
from valuefn.core.labels import Labels
from valuefn.formats.grouping import first_uses
from valuefn.formats.outcomes import Outcomes
from valuefn.formats.tables.spelling import look
from valuefn.formats.tables.table import Table
from valuefn.mdp.build.names import SUM_TOLERANCE, Names

_MOST_NAMED = 6
_RESPELL = "Spell them alike, or clearly apart"


def note_dead_ends(
    table: Table, outcomes: Outcomes, has_rows: Bools, ended: Bools, states: Labels
) -> None:
    """Note the first row that leads to each state with no rows of its own."""
    if (has_rows | ended).all():
        return
    entries = np.flatnonzero(~(has_rows | ended)[outcomes.targets])
    entries = entries[np.unique(outcomes.targets[entries], return_index=True)[1]]
    targets = dict(zip(outcomes.table_rows()[entries], outcomes.targets[entries], strict=True))
    others = Labels([states[state] for state in np.flatnonzero(has_rows | ended).tolist()], "state")

    def describe(row: int) -> str:
        label = states[targets[row]]
        return (
            f"the next state {label!r} has no rows of its own. {others.hint(label)} If the "
            "process ends there, declare it terminal (--terminal, or terminal=)"
        )

    table.note(np.array(list(targets)), None if table.headings.is_wide else "next_state", describe)


def note_misspelt_states(table: Table, outcomes: Outcomes, states: Labels) -> None:
    """Note a state such as "Good" that nothing leads to, and whose actions "good" lacks.

    Taken as typed, it would quietly cost the other state those actions. A row that was
    commented out would likewise add a state.
    """
    reached = np.zeros(len(states), np.bool_)
    first_uses(outcomes.targets, reached, np.empty(len(states), np.int32), 0)
    orphans = [state for state in np.flatnonzero(~reached).tolist() if type(states[state]) is str]
    if not orphans:
        return
    remarks = [state for state in orphans if states[state].startswith("#")]
    if remarks and not all(str(state).startswith("#") for state in states):
        fault = "nothing leads to this state, and its # looks like a remark. Delete the row"
        table.note(
            np.unique(outcomes.table_rows()[np.isin(outcomes.states, remarks)]), "state", fault
        )
    looks = {look(states[state]): state for state in np.flatnonzero(reached).tolist()}
    twins = {state: looks[key] for state in orphans if (key := look(states[state])) in looks}
    entries = np.flatnonzero(np.isin(outcomes.states, [*twins, *twins.values()]))
    offered: dict[int, dict[int, int]] = {}
    found = outcomes.states[entries], outcomes.actions[entries], outcomes.table_rows()[entries]
    for state, action, row in zip(*(column.tolist() for column in found), strict=True):
        offered.setdefault(state, {}).setdefault(action, row)
    rows = {
        min(offered[state].values()): (states[state], states[twin])
        for state, twin in twins.items()
        if state in offered and offered[state].keys().isdisjoint(offered.get(twin, {}))
    }
    advice = "nothing leads to {!r}, which looks like {!r}. " + _RESPELL
    table.note(np.array(list(rows), np.intp), "state", lambda row: advice.format(*rows[row]))


def note_misspelt_actions(table: Table, outcomes: Outcomes, actions: Labels) -> None:
    """Note an action such as "Wait" beside "wait", unless some state offers a choice of the two."""
    firsts: dict[str, int] = {}
    twins = {}
    for action, label in enumerate(actions):
        if (twin := firsts.setdefault(look(label), action)) != action:
            twins[action] = twin
    for action, twin in islice(twins.items(), _MOST_NAMED):
        mine, others = outcomes.actions == action, outcomes.actions == twin
        if not np.isin(outcomes.states[mine], outcomes.states[others]).any():
            rarer = mine if mine.sum() <= others.sum() else others
            fault = f"{actions[action]!r} looks like {actions[twin]!r}. {_RESPELL}"
            table.note(outcomes.table_rows()[rarer][:1], "action", fault)


def note_bad_pairs(
    table: Table, outcomes: Outcomes, starts: Indices, ended: Bools, names: Names, when: str
) -> None:
    """Note what has kept a stage from being built. Pair ``i`` has ``starts[i]:starts[i + 1]``."""
    rows, chances, firsts = outcomes.table_rows(), outcomes.chances, starts[:-1]
    column = None if table.headings.is_wide else "probability"
    rewards = names.signed(np.asarray(outcomes.rewards))
    forbidden = np.maximum.reduceat((rewards == -np.inf) & (chances > 0), firsts)
    live = ~ended[outcomes.states[firsts]] & ~forbidden

    invalid = ~((chances >= 0) & (chances <= 1 + SUM_TOLERANCE)) & np.repeat(live, np.diff(starts))
    entry_in = dict(zip(rows[invalid].tolist(), np.flatnonzero(invalid).tolist(), strict=True))

    def out_of_range(row: int) -> str:
        chance, target = chances[entry_in[row]], names.states[outcomes.targets[entry_in[row]]]
        advice = f". For a percentage, write {chance:g}%" if 1 < chance <= 100 else ""
        where = names.pair(outcomes.states[entry_in[row]], outcomes.actions[entry_in[row]])
        return (
            f"the probability of {target!r} for {where}{when} is {chance:.12g}; it must be "
            f"between 0 and 1{advice}"
        )

    table.note(np.array(list(entry_in), np.intp), column, out_of_range)

    totals = np.add.reduceat(np.where(invalid, 0, np.clip(chances, 0, 2)), firsts)
    off = (np.abs(totals - 1) > SUM_TOLERANCE) & live & ~np.maximum.reduceat(invalid, firsts)
    pair_in = dict(zip(rows[firsts[off]].tolist(), np.flatnonzero(off).tolist(), strict=True))

    def wrong_sum(row: int) -> str:
        pair = pair_in[row]
        own = slice(starts[pair], starts[pair + 1])
        state, action = outcomes.states[starts[pair]], outcomes.actions[starts[pair]]
        return (
            f"the probabilities for {names.pair(state, action)}{when} sum to {totals[pair]:.12g}, "
            f"not 1 ({_row_list(table, rows[own])})."
            f"{_repeats(table, rows[own], outcomes.targets[own], names)}"
            f"{_lookalikes(names.states, state)}{_lookalikes(names.actions, action)}"
        )

    table.note(rows[firsts[off]], column, wrong_sum)
    table.note(
        np.unique(rows[ended[outcomes.states] & (rewards != 0) & (rewards != -np.inf)]),
        None,
        lambda row: (
            f"the state is terminal, so its {names.noun} would never count. Put it on "
            "the transitions into that state"
        ),
    )


def _repeats(table: Table, rows: Ints, targets: Ints, names: Names) -> str:
    counts = Counter(targets.tolist())
    repeated = [target for target, count in counts.items() if count > 1][:_MOST_NAMED]
    return "".join(
        f" The next state {names.states[target]!r} appears "
        f"{'twice' if counts[target] == 2 else f'{counts[target]} times'}, in "
        f"{_row_list(table, rows[targets == target])}."
        for target in repeated
    )


def _lookalikes(labels: Labels, index: int) -> str:
    mine = labels[index]
    near = labels[max(index - 10_000, 0) : index + 10_000]  # a courtesy, which must stay quick
    twins = [label for label in near if label != mine and look(label) == look(mine)]
    return f" Is {twins[0]!r} meant to be the same {labels.kind} as {mine!r}?" if twins else ""


def _row_list(table: Table, rows: Ints) -> str:
    distinct = np.unique(rows).tolist()
    named = [table.row_name(row) for row in distinct[:_MOST_NAMED]]
    if len(distinct) > _MOST_NAMED:
        named.append(f"{len(distinct) - _MOST_NAMED:,} more")
    return f"row {named[0]}" if len(named) == 1 else f"rows {', '.join(named[:-1])} and {named[-1]}"
