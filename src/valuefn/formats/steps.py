"""The step column of a table that varies in time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Ints
from valuefn.core.errors import ModelError
from valuefn.formats.tables.table import Table


class Steps(NamedTuple):
    """Each row's step, counted from 0, and what the table calls those steps."""

    of_row: Ints
    names: range


def read_steps(table: Table, role: str) -> Steps:
    """Read whole numbers that count up from any first one, such as 0, 1 or 2030."""
    numbers = table.numbers(role)
    odd = (numbers != np.floor(numbers)) | (np.abs(numbers) > 2**53)
    table.note(
        np.flatnonzero(odd & ~np.isnan(numbers)),
        role,
        lambda row: f"a step must be a whole number, not {numbers[row]:g}",
    )
    table.check()
    first = int(numbers.min())
    steps = (numbers - first).astype(np.int64)
    counts = np.bincount(np.minimum(steps, steps.size))
    if not counts.all():
        raise ModelError(
            f"{table.source} has steps from {first} to {int(numbers.max())}, but no row for "
            f"step {first + counts.argmin()}."
        )
    return Steps(steps, range(first, first + counts.size))
