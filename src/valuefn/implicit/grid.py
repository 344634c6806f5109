"""The states of a model with a ``shape``: every whole point of a box, in row-major order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from valuefn.core.arrays import as_count
from valuefn.core.errors import ModelError
from valuefn.core.labels import GridLabels, IntegerTuples
from valuefn.implicit.encoding import Words, decode, fields_of

#: Where `place_of` puts a state that is not in the box.
OUTSIDE = -1


class Box(IntegerTuples):
    """Labels that are worked out when asked for, and so take no memory."""

    def __init__(self, shape: tuple[int, ...], example: Any) -> None:
        self.shape, self.example = shape, example

    def points(self, numbers: Any) -> Words:
        return np.stack(np.unravel_index(numbers, self.shape), axis=-1)

    def rows(self, span: slice) -> Words:
        return self.points(np.arange(*span.indices(len(self))))

    @property
    def fields(self) -> Words:  # type: ignore[override]
        return self.rows(slice(None))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return super().__getitem__(index)
        return self._label(self.points(range(len(self))[index]).tolist())

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and (self.shape, self[0]) == (other.shape, other[0])


class BoxLabels(GridLabels):
    _items: Box

    def find(self, label: Any) -> int | None:
        if isinstance(label, tuple) != isinstance(self._items.example, tuple):
            return None
        place = place_of(label, self._items.shape)
        return None if place == OUTSIDE else place


def read_shape(shape: object, example: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, Sequence | np.ndarray) else [shape]
    checked = tuple(as_count(size, name="Each size in shape") for size in sizes)
    if len(checked) != len(fields_of(example)):
        raise ModelError(f"shape is {checked}, but the start {example!r} has not as many fields.")
    return checked


def place_of(state: Any, shape: tuple[int, ...]) -> int:
    """Return the state's number, or `OUTSIDE`."""
    fields, place = fields_of(state), 0
    try:
        for field, size in zip(fields, shape, strict=True):
            if not 0 <= field < size or field != int(field):
                return OUTSIDE
            place = place * size + int(field)
    except (TypeError, ValueError):
        return OUTSIDE
    return place


@intrinsic  # type: ignore[untyped-decorator]
def _place(context: Any, state: Any, shape: Any) -> Any:
    state = state.type if isinstance(state, types.Optional) else state
    if isinstance(state, types.NoneType):  # a function whose every outcome ends the episode
        return types.intp(state, shape), lambda *_: cgutils.intp_t(OUTSIDE)
    is_tuple = isinstance(state, types.BaseTuple)
    kinds = list(state) if is_tuple else [state]
    if len(kinds) != len(shape) or not all(
        isinstance(k, types.Integer | types.Boolean) for k in kinds
    ):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fields = cgutils.unpack_tuple(builder, arguments[0]) if is_tuple else arguments[:1]
        place, inside = cgutils.intp_t(0), cgutils.true_bit
        for field, kind, size in zip(
            fields, kinds, cgutils.unpack_tuple(builder, arguments[1]), strict=True
        ):
            field = context.cast(builder, field, kind, types.intp)
            inside = builder.and_(inside, builder.icmp_unsigned("<", field, size))
            place = builder.add(builder.mul(place, size), field)
        return builder.select(inside, place, place.type(OUTSIDE))

    return types.intp(state, shape), generate


@overload(place_of, inline="always")
def _compile_place(state, shape):  # type: ignore[no-untyped-def]
    return lambda state, shape: _place(state, shape)


def state_at(example: Any, point: Words) -> Any:
    """Return the label of ``point``, a single row of fields."""
    return IntegerTuples(point, example)[0]


@overload(state_at, inline="always")
def _compile_state(example, point):  # type: ignore[no-untyped-def]
    return lambda example, point: decode(example, point, 0)
