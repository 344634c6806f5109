"""The columns of a model's table that have no role: amounts that a budget may limit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.formats.outcomes import Outcomes
from valuefn.formats.tables.spelling import read_labels
from valuefn.formats.tables.table import Table
from valuefn.mdp.build.names import Names
from valuefn.mdp.extras import Extra


def read_extras(
    table: Table,
    spread: Callable[[Floats], Floats],
    outcomes: Outcomes,
    steps: Ints | None,
    names: Names,
) -> dict[str, Extra]:
    """Return each spare column's mean per pair. ``spread`` takes a column to the outcomes."""
    is_by_period = steps is not None and "step" not in table
    columns = table.spare_columns(but=("period",) if is_by_period else ())
    extras: dict[str, Extra] = {}
    grouping = None
    for column in columns:
        heading = str(table.headings.cells[column])
        name = "".join(map(str, read_labels([heading], from_file=table.from_file).labels)).strip()
        try:
            if name in extras:
                raise ModelError(f"{table.source} has two columns called {name!r}.")
            amounts = spread(table.spare_numbers(column))
            grouping = grouping or _pairs(outcomes, steps, names)
            where = f"{table.source}, column {name!r}"
            extras[name] = _means(amounts, outcomes, *grouping, names, where)
        except ModelError as error:
            extras[name] = Extra.faulty(str(error))
    return extras


def _pairs(outcomes: Outcomes, steps: Ints | None, names: Names) -> tuple[Ints, Ints]:
    """Return the distinct keys, and each outcome's place among them."""
    n_states, n_actions = names.shape
    keys = outcomes.states.astype(np.int64)
    if steps is not None:
        keys += steps.astype(np.int64) * n_states
    keys = keys * n_actions + outcomes.actions
    begins = np.append(True, keys[1:] != keys[:-1])  # only runs need sorting, and they are few
    distinct, of_run = np.unique(keys[begins], return_inverse=True)
    return distinct, of_run[np.cumsum(begins) - 1]


def _means(
    amounts: Floats, outcomes: Outcomes, keys: Ints, pairs: Ints, names: Names, where: str
) -> Extra:
    empty = np.isnan(amounts)
    if empty.any():
        amounts = np.where(empty, 0.0, amounts)
        for entry in np.flatnonzero(empty & (np.bincount(pairs, amounts != 0) > 0)[pairs])[:1]:
            raise ModelError(
                f"{where}: {names.pair(outcomes.states[entry], outcomes.actions[entry])} has a "
                "number on some of its rows and none on others. Fill in each of them."
            )
    own = np.empty(keys.size)
    own[pairs] = amounts
    excess = amounts - own[pairs]  # so that a number which is the same on every row stays exact
    if not excess.any():
        return Extra(keys, own)
    totals = np.bincount(pairs, outcomes.chances)
    shift = np.bincount(pairs, outcomes.chances * excess) / np.where(totals > 0, totals, 1.0)
    return Extra(keys, own + shift, per_outcome=True)
