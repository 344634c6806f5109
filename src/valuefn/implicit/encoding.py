"""Numbers, and tuples of them, as rows of 64-bit words that compiled code can look up."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from valuefn.core.arrays import Indices
from valuefn.core.jit import helper, kernel
from valuefn.core.threads import run_blocks, split
from valuefn.mdp.storage import NONE

Words = NDArray[np.int64]


def fields_of(label: Any) -> tuple[Any, ...]:
    return tuple(label) if isinstance(label, tuple) else (label,)


def is_encodable(label: Any, kinds: tuple[type, ...]) -> bool:
    fields = fields_of(label)
    return bool(fields) and all(type(x) in kinds and abs(x) < 2**63 for x in fields)


class RowSet:
    """Distinct rows, numbered in order of arrival, with a hash table that finds them."""

    def __init__(self, rows: Words) -> None:
        self.rows, self.slots = rows, np.empty(0, np.uint32)
        self.make_room(len(rows), 2 * len(rows) + 64)

    def make_room(self, count: int, capacity: int) -> None:
        """Keep the first ``count`` rows, with room for ``capacity``."""
        rows, self.rows = self.rows, np.empty((capacity, self.rows.shape[1]), np.int64)
        self.rows[:count] = rows[:count]
        self.slots = np.full(1 << (2 * int(capacity) - 1).bit_length(), NONE, np.uint32)
        run_blocks(_enter, split(count, 16 * count, threads=1), 1, self.rows, self.slots)


@helper
def find_slot(rows: Words, slots: Indices, probe: int) -> np.uint64:
    """Return the slot of the row that equals ``rows[probe]``, or the empty one for it."""
    code, mask = np.uint64(0), np.uint64(slots.size - 1)
    for field in range(rows.shape[1]):
        code = (code + np.uint64(rows[probe, field])) * np.uint64(0x9E3779B97F4A7C15)
        code ^= code >> np.uint64(32)
    slot = code & mask
    while slots[slot] != NONE:
        same = True
        for field in range(rows.shape[1]):
            if rows[slots[slot], field] != rows[probe, field]:
                same = False
                break
        if same:
            break
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _enter(low: int, high: int, rows: Words, slots: Indices) -> None:
    for row in range(low, high):
        slots[find_slot(rows, slots, row)] = row


def _field_types(kind: Any) -> list[Any]:
    return list(kind) if isinstance(kind, types.BaseTuple) else [kind]


def _word(context: Any, builder: Any, kind: Any, rows: Any, row: Any, field: int) -> Any:
    array = context.make_array(kind)(context, builder, rows)
    return cgutils.get_item_pointer(context, builder, kind, array, [row, row.type(field)])


@intrinsic  # type: ignore[untyped-decorator]
def encode(context: Any, label: Any, example: Any, rows: Any, row: Any) -> Any:
    """Write ``label`` to ``rows[row]``. It must be shaped like ``example``, or typing fails."""
    label = label.type if isinstance(label, types.Optional) else label
    if isinstance(label, types.NoneType):  # a function whose every outcome ends the episode
        return numba.void(label, example, rows, numba.intp), lambda *_: None
    given, wanted = _field_types(label), _field_types(example)
    whole = types.Integer | types.Boolean
    if isinstance(label, types.BaseTuple) != isinstance(example, types.BaseTuple):
        return None
    if len(given) != len(wanted) or not all(
        isinstance(mine, whole) or (isinstance(mine, types.Float) and not isinstance(kind, whole))
        for mine, kind in zip(given, wanted, strict=True)
    ):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        is_tuple = isinstance(label, types.BaseTuple)
        values = cgutils.unpack_tuple(builder, arguments[0]) if is_tuple else arguments[:1]
        for field, value in enumerate(values):
            kind = types.int64 if isinstance(wanted[field], whole) else types.float64
            word = builder.bitcast(context.cast(builder, value, given[field], kind), cgutils.intp_t)
            builder.store(word, _word(context, builder, rows, arguments[2], arguments[3], field))

    return numba.void(label, example, rows, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def decode(context: Any, example: Any, rows: Any, row: Any) -> Any:
    """Return ``rows[row]`` as a label of integers, of the type of ``example``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            builder.load(_word(context, builder, rows, arguments[1], arguments[2], field))
            for field in range(len(_field_types(example)))
        ]
        is_tuple = isinstance(example, types.BaseTuple)
        return context.make_tuple(builder, example, values) if is_tuple else values[0]

    return example(example, rows, numba.intp), generate
