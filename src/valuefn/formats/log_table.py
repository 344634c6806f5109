"""Recorded steps from a table, and estimated values as one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints, read_only
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, TextLabels, sort_labels
from valuefn.core.transitions import Transitions
from valuefn.formats.reward_table import payoff_role
from valuefn.formats.tables.headings import Schema
from valuefn.formats.tables.reading import read_table
from valuefn.formats.tables.spelling import EMPTY, Coded, look, require_legible
from valuefn.formats.tables.table import Table
from valuefn.formats.tables.writing import Columns, write_table

if TYPE_CHECKING:
    from valuefn.learn import Estimate

_FLAGS = "terminated", "truncated", "done"
LOG = Schema(
    required=("state", "next_state"),
    labels=(("state", "next_state"), ("action",), ("episode",), *((flag,) for flag in _FLAGS)),
    numbers=("reward", "cost", "ratio", "probability"),
)
_WORDS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero"], 1),
    **dict.fromkeys(["0", "false", "f", "no", "n", "falsch", "faux", "falso"], 0),
}


def read_log(source: Any, sheet: str | None = None) -> Transitions:
    table = read_table(source, LOG, "The log", sheet=sheet)
    payoff = payoff_role(table)
    if "probability" in table and not any(flag in table for flag in (*_FLAGS, "episode")):
        raise ModelError(f"{table.source} has probabilities, so it is a model and not a log.")
    if payoff is None:
        raise table.headings.lacking("'reward' or 'cost'")
    rewards = _finite(table, payoff, -np.inf)
    ratios = _finite(table, "ratio", 0.0) if "ratio" in table else None
    before, found = table.labels("state")
    after = table.labels("next_state", may_be_empty=True).codes
    terminated, truncated = _endings(table)
    table.note(np.flatnonzero((after == EMPTY) & ~terminated), "next_state", "the cell is empty")
    actions = table.labels("action") if "action" in table else None
    _note_misspelt(table, {"state": before, "next_state": after}, found)
    if actions is not None:
        _note_misspelt(table, {"action": actions.codes}, actions.labels)
    if "episode" in table:
        truncated = truncated | (_last_of_episode(table) & ~terminated)
    table.check()

    if -1 in found:  # which stands for no state, if it is only ever an end
        code = found.index(-1)
        if not (before == code).any() and terminated[after == code].all():
            after = np.where(after == code, EMPTY, after)
    (states, next_states), labels = _numbered([before, after], found, "state", table)
    taken, action_labels = None, None
    if actions is not None:
        (taken,), action_labels = _numbered([actions.codes], actions.labels, "action", table)
    size = max(states.max(), next_states.max()) + 1
    data = Transitions(states, taken, rewards, next_states, terminated, truncated, size)
    data.state_labels, data.action_labels, data.minimize = labels, action_labels, payoff == "cost"
    data.ratios = None if ratios is None else read_only(ratios.copy())
    data._name_row = table.row_namer()
    return data


def _finite(table: Table, role: str, least: float) -> Floats:
    numbers = table.numbers(role)
    bad = np.flatnonzero(np.isinf(numbers) | (numbers < least))
    table.note(bad, role, lambda row: f"a {role} cannot be {numbers[row]:g}")
    return numbers


def _note_misspelt(table: Table, columns: dict[str, Ints], labels: Any) -> None:
    """A word that is used once or twice, and differs from another only in case, is a slip."""
    words = [code for code, label in enumerate(labels) if isinstance(label, str) and label[2:]]
    if not words:
        return
    uses = sum(np.bincount(codes - EMPTY, minlength=len(labels) + 1) for codes in columns.values())
    counts, usual = np.asarray(uses)[-EMPTY:], dict[str, int]()
    slips = {}
    for code in sorted(words, key=lambda code: -counts[code]):
        other = usual.setdefault(look(labels[code]), code)
        if other != code and counts[code] <= 2:
            slips[code] = f"{labels[code]!r} is elsewhere spelt {labels[other]!r}"
    for role, codes in columns.items() if slips else ():
        rows = np.flatnonzero(np.isin(codes, list(slips)))
        table.note(rows, role, {row: slips[codes[row]] for row in rows.tolist()}.__getitem__)


def _flags(table: Table, role: str) -> Bools:
    """An empty cell is false, since people mark only the rows that are special."""
    codes, labels = table.labels(role, may_be_empty=True)
    words = (look(label).removesuffix(",0") for label in labels)
    meanings = np.array([*(_WORDS.get(word, -1) for word in words), 0], np.int8)[codes]
    unknown = np.flatnonzero(meanings < 0)
    table.note(unknown, role, lambda row: f"{labels[codes[row]]!r} is neither true nor false")
    return np.asarray(meanings > 0)


def _endings(table: Table) -> tuple[Bools, Bools]:
    given = {role: _flags(table, role) for role in _FLAGS if role in table}
    truncated = given.get("truncated", np.zeros(len(table), np.bool_))
    if "terminated" in given:
        return given["terminated"], truncated | (given.get("done", False) & ~given["terminated"])
    if "done" not in given:
        raise table.headings.lacking("'terminated'")
    if "truncated" not in given:
        raise ModelError(
            f"{table.source} has a column 'done', which could mean that the process ended or only "
            "that the record was cut. Rename it 'terminated', or add a column 'truncated'."
        )
    return given["done"] & ~truncated, truncated


def _last_of_episode(table: Table) -> Bools:
    codes, labels = table.labels("episode")
    last = np.append(codes[1:] != codes[:-1], False)
    firsts = np.append(0, np.flatnonzero(last) + 1)
    again = np.delete(firsts, np.unique(codes[firsts], return_index=True)[1])
    table.note(
        again[codes[again] != EMPTY],
        "episode",
        lambda row: f"episode {labels[codes[row]]!r} resumes here. Sort the rows by episode",
    )
    return last


def _numbered(
    columns: list[Ints], found: Any, kind: str, table: Table
) -> tuple[list[Ints], Labels | None]:
    """Small whole numbers stand for themselves. Other labels are numbered in sorted order."""
    is_used = np.zeros(len(found) + 1, np.bool_)
    for column in columns:
        is_used[column] = True
    used = np.flatnonzero(is_used[:-1])
    names, places = [found[code] for code in used.tolist()], np.full(len(found) + 1, EMPTY)
    labels = None
    if all(type(name) is int and 0 <= name < 4 * len(names) + 1000 for name in names):
        places[used] = names
    else:
        labels, places[used] = sort_labels(names, kind)
        labels = TextLabels(labels.backing, kind) if table.from_file else labels
    return [places.astype(np.int32)[column] for column in columns], labels


def estimate_columns(estimate: Estimate) -> Columns:
    """Return a row for each state; one that has no value has an empty cell."""
    if estimate.states is None or estimate.values is None:
        raise ModelError("Only an estimate for finitely many states can be written as a table.")
    low, high = (None, None) if estimate.intervals is None else estimate.intervals.T
    columns = {
        "state": Coded(np.arange(len(estimate.states)), estimate.states),
        "value": estimate.values,
        "low": low,
        "high": high,
        "visits": estimate.visits,
    }
    return {name: column for name, column in columns.items() if column is not None}


def write_estimate(estimate: Estimate, path: str) -> None:
    columns = estimate_columns(estimate)
    require_legible(estimate.states or Labels((), "state"), exactly=False)
    write_table(columns, path)
