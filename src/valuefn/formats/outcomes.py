"""The outcomes that a model's table lists, in its long form or its wide one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, TextLabels
from valuefn.formats.grouping import first_uses, relabel
from valuefn.formats.tables.headings import Schema
from valuefn.formats.tables.spelling import look, read_labels
from valuefn.formats.tables.table import Table
from valuefn.mdp.build.names import SUM_TOLERANCE, Terminal

_RARE_COLUMNS = "start_probability", "state_is_terminal", "final_value", "must_end"
MODEL = Schema(
    required=("state", "action"),
    labels=(("state", "next_state"), ("action",)),
    numbers=("probability", "reward", "cost", "step", "period", *_RARE_COLUMNS),
    wide_unless=("next_state", "probability"),
    keeps_spare=True,
)


class Outcomes(NamedTuple):
    """One entry for each outcome.

    Attributes:
        rows: The row of the table that lists it; None where entry ``i`` is row ``i``.
    """

    states: Ints
    actions: Ints
    targets: Ints
    chances: Floats
    rewards: Floats | None = None
    rows: Ints | None = None

    def take(self, entries: Ints) -> Outcomes:
        taken: list[Any] = [None if field is None else field[entries] for field in self]
        return Outcomes(*taken)._replace(rows=entries if self.rows is None else taken[-1])

    def table_rows(self) -> Ints:
        return np.arange(self.states.size) if self.rows is None else self.rows

    def by_entry(self, column: Any) -> Any:
        """Spread a column of the table over the entries."""
        return column if self.rows is None else column[self.rows]


def read_outcomes(table: Table, terminal: Terminal) -> tuple[Outcomes, Labels, Labels]:
    """Return the outcomes and their labels. Faults of single cells are only noted."""
    (sources, labels), (choices, actions) = table.labels("state"), table.labels("action")
    if table.headings.is_wide:
        table.check()
        outcomes, labels = _read_wide(table, sources, choices, labels, terminal)
    else:
        chances = table.numbers("probability")
        heading = table.headings.name(table.headings.column("probability"))
        # No row sums to both 1 and 100, so a cell formatted as a percentage is no danger.
        if "%" in heading and chances.max() > 1 + SUM_TOLERANCE:
            chances = chances / 100
        outcomes = Outcomes(sources, choices, table.labels("next_state").codes, chances)
    state_order, states = _in_order_of_use(labels, "state", sources, outcomes.targets)
    action_order, actions = _in_order_of_use(actions, "action", choices)
    for codes, order in (outcomes.states, state_order), (outcomes.targets, state_order):
        _renumber(codes, order)
    _renumber(outcomes.actions, action_order)
    return outcomes, states, actions


def holds_transitions(table: Table) -> bool:
    """Whether this is a model's table, and not one of rewards or a policy."""
    return not table.headings.is_wide or bool(_state_columns(table, table.labels("state").labels))


def _in_order_of_use(labels: Sequence[Any], kind: str, *columns: Ints) -> tuple[Ints, Labels]:
    """Keep the labels that are used, as the columns first use them. Return their old codes too."""
    places, order = np.zeros(len(labels) + 1, np.bool_), np.empty(len(labels), np.int32)
    places[-1], count = True, 0  # an empty cell has been noted already
    for codes in columns:
        count = first_uses(codes, places, order, count) if count < len(labels) else count
    kept = np.fromiter(labels, object, len(labels))[order[:count]]
    return order[:count], TextLabels(tuple(kept.tolist()), kind)


def _renumber(codes: Ints, order: Ints) -> None:
    if not np.array_equal(order, np.arange(order.size)):
        places = np.zeros(order.max() + 1, np.int32)
        places[order] = np.arange(order.size)
        relabel(codes, places)


def _read_wide(
    table: Table, sources: Ints, choices: Ints, labels: Sequence[Any], terminal: Terminal
) -> tuple[Outcomes, list[Any]]:
    known = TextLabels(labels, "state")
    listed = terminal if isinstance(terminal, list | tuple | set) else [terminal]
    ends = [end for end in listed if isinstance(end, str | int) and not isinstance(end, bool)]
    labels = [*labels, *dict.fromkeys(end for end in ends if end not in known)]
    columns = _state_columns(table, labels)
    if not columns:
        absent = " or ".join(repr(role) for role in MODEL.wide_unless if role not in table)
        raise table.headings.lacking(f"{absent}, nor a column for each next state")
    table.headings.disown(columns)
    parts, totals = [], np.zeros(len(table))
    for column, state in columns.items():
        chances = table.numbers(column, empty=0.0)
        parts.append(_entries(chances, state))
        totals += chances
    table.check()
    for column in _other_columns(table, columns):
        # Numbers that fit into what the rows lack are a state with no rows, and no mere remark.
        chances = np.nan_to_num(table.parsed(column)[0])
        fits = (chances >= 0) & ((totals + chances <= 1 + SUM_TOLERANCE) | (chances == 0))
        if chances.any() and fits.all():
            parts.append(_entries(table.numbers(column, empty=0.0), len(labels)))
            labels += read_labels([table.headings.cells[column]], from_file=table.from_file).labels
            table.headings.disown([column])
            totals += chances
    if len(set(labels)) < len(labels):
        raise _repeated(table, next(label for label in labels[::-1] if labels.count(label) > 1))
    idle = np.flatnonzero(totals == 0)  # these must fail for their sum, and not vanish
    parts.append((idle, sources[idle], np.zeros(idle.size)))
    rows, targets, chances = map(np.concatenate, zip(*parts, strict=True))
    outcomes = Outcomes(sources[rows], choices[rows], targets, chances, rows=rows)
    return outcomes.take(np.argsort(rows, kind="stable")), labels


def _entries(chances: Floats, state: int) -> tuple[Ints, Ints, Floats]:
    rows = np.flatnonzero(chances)
    return rows, np.full(rows.size, state, np.int32), chances[rows]


def _state_columns(table: Table, labels: Sequence[Any]) -> dict[int, int]:
    """Return the state that each heading names: as typed, or as in "GOOD" or "P(good)"."""
    known, named = TextLabels(labels, "state"), {}
    for column in table.pieces:
        for label in read_labels([table.headings.cells[column]], from_file=table.from_file).labels:
            named[column] = label
    columns = {c: state for c, label in named.items() if (state := known.find(label)) is not None}
    taken = set(columns.values())
    if len(taken) < len(columns):
        states = list(columns.values())
        raise _repeated(table, labels[next(s for s in states if states.count(s) > 1)])
    loose: dict[str, list[int]] = {}
    for state in set(range(len(labels))) - taken if len(columns) < len(named) else ():
        for form in _loose_forms(labels[state]):
            loose.setdefault(form, []).append(state)
    for column in _other_columns(table, columns):
        states = loose.get(_loosely(named.get(column, "")), [])
        if len(states) == 1 and states[0] not in taken:
            columns[column] = states[0]
            taken.add(states[0])
    return dict(sorted(columns.items()))


def _other_columns(table: Table, taken: Iterable[int]) -> list[int]:
    """Return the columns of a wide table that have no meaning so far."""
    roles = (role for role in MODEL.numbers if role not in ("probability", "period"))
    spoken_for = {column for role in roles for column in table.headings.candidates(role)[:1]}
    return sorted(set(table.pieces) - spoken_for - set(taken))


def _loose_forms(label: Any) -> set[str]:
    return {prefix + _loosely(label) for prefix in ("", "p", "to", "pto", "prob", "state")}


def _loosely(label: Any) -> str:
    return re.sub(r"[\s_()]|(?<=[a-z])-(?=[a-z])", "", look(label))


def _repeated(table: Table, label: Any) -> ModelError:
    return ModelError(f"{table.source} has two columns for the next state {label!r}. Keep one.")
