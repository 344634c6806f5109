"""A policy as rows: a few in HTML, and all of them packed for the page's script to search."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any, NamedTuple

import numpy as np

from valuefn.analysis.fields import fields_of, number_text, shown
from valuefn.core.arrays import Floats, Ints
from valuefn.display import html
from valuefn.display.tabular import Tabular

#: Of a horizon, only as many whole steps as fit in this many rows are listed; at least one.
MOST_ROWS = 2_000_000
_DIGITS = 6
_NO_ACTION = "(none)"


class Column(NamedTuple):
    """Numbers; or, where there are ``texts``, indices into them."""

    name: str
    cells: Floats | Ints
    texts: list[str] | None = None
    is_label: bool = True

    def text(self, row: int) -> str:
        cell = self.cells[row]
        if self.texts is not None:
            return self.texts[int(cell)]
        return number_text(cell) if self.is_label else f"{cell:.{_DIGITS}g}"


def columns_of(table: Tabular, most: int = MOST_ROWS) -> list[Column]:
    size = len(table.states)
    steps = min(len(table.values), max(most // size, 1))
    columns = [Column("step", np.repeat(np.arange(steps), size))] * table.has_steps
    for field in fields_of(table.states):
        texts = None if field.categories is None else list(map(shown, field.categories))
        columns.append(Column(field.name, np.tile(field.numbers, steps), texts))
    if table.policy is not None:
        columns.append(Column("action", *_actions(table, table.policy[:steps].ravel())))
    return [*columns, Column(table.noun, table.values[:steps].ravel(), is_label=False)]


def _actions(table: Tabular, policy: Ints) -> tuple[Ints, list[str]]:
    texts, codes = [_NO_ACTION, *map(shown, table.actions)], policy + 1
    if table.chances is not None:
        chances = table.chances.reshape(-1, len(table.actions))[: policy.size]
        mixed = np.flatnonzero((chances.max(axis=1) < 1) & (policy >= 0))
        mixes, of_row = np.unique(chances[mixed], axis=0, return_inverse=True)
        codes[mixed] = len(texts) + of_row.ravel()
        texts += [
            ", ".join(f"{texts[1 + a]} {100 * mix[a]:.3g}%" for a in np.flatnonzero(mix))
            for mix in mixes
        ]
    return codes, texts


def first_rows(columns: list[Column], count: int) -> str:
    rows = range(min(count, columns[0].cells.size))
    cells = ([column.text(row) for column in columns] for row in rows)
    return html.table([column.name for column in columns], cells, n_numbers=1)


def packed(columns: list[Column]) -> str:
    """Return JSON that is safe inside a script element, as all its contents are in base 64."""
    return json.dumps([_pack(column) for column in columns])


def _pack(column: Column) -> dict[str, Any]:
    cells, finite = column.cells, np.abs(column.cells[np.isfinite(column.cells)])
    if column.is_label:
        kind = "Int32" if (cells % 1 == 0).all() and finite.max() < 2**31 else "Float64"
    else:
        fits = finite.max(initial=0) < 1e38 and finite.min(initial=1, where=finite > 0) > 1e-37
        kind = "Float32" if fits and cells.size > 100_000 else "Float64"
    array = cells.astype(np.dtype(kind.lower()).newbyteorder("<"))
    # The bytes of like significance are put together, which compresses many times better.
    planes = array.view(np.uint8).reshape(array.size, -1).T
    head = {"name": column.name, "texts": column.texts, "isLabel": column.is_label}
    return {
        "kind": kind,
        "cells": _squeezed(planes.tobytes()),
        "head": _squeezed(json.dumps(head).encode()),
    }


def _squeezed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 3)).decode()
