"""The user's names for states and actions, and the way from a name to its index."""

from __future__ import annotations

import bisect
import difflib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, overload

import numpy as np

from valuefn.core.arrays import Ints
from valuefn.core.errors import ModelError

_MOST_COMPARED = 20_000  # suggesting a near label is a courtesy, and must stay quick


class Labels(Sequence[Any]):
    """An immutable sequence of distinct labels, with quick look-up."""

    def __init__(self, items: Sequence[Any], kind: str) -> None:
        self._items = items
        self.kind = kind

    @property
    def backing(self) -> Sequence[Any]:
        """The labels as they are held: a range, a tuple or `IntegerTuples`."""
        return self._items

    @classmethod
    def checked(cls, labels: Iterable[Hashable] | None, size: int, kind: str) -> Labels:
        """Take the caller's ``size`` labels; the default is 0, 1, 2..."""
        if labels is None:
            return cls(range(size), kind)
        if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
            raise ModelError(f"{kind}s must be a sequence of labels, in the arrays' order.")
        if isinstance(labels, Labels) and labels.kind == kind:
            result = labels
        else:
            result = cls(labels if isinstance(labels, range) else plain_labels(labels), kind)
            result._require_distinct()
        if len(result) != size:
            raise ModelError(f"There are {len(result)} {kind} labels for {size} {kind}s.")
        return result

    def _require_distinct(self) -> None:
        try:
            if isinstance(self._items, range) or len(self._positions) == len(self):
                return
        except TypeError as error:
            raise ModelError(f"Labels of {self.kind}s must be hashable: {error}.") from None
        label, count = Counter(self._items).most_common(1)[0]
        raise ModelError(f"The {self.kind} label {label!r} appears {count} times.")

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(self._items)}

    def find(self, label: Any) -> int | None:
        """Return the index of ``label``, or None."""
        try:
            if isinstance(self._items, range):
                return self._items.index(int(label)) if label == int(label) else None
            return self._positions.get(label)
        except (TypeError, ValueError, OverflowError):
            return None

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """Return the index of a label, or raise `ModelError`."""
        position = self.find(value)
        if position is None or position not in range(len(self))[start:stop]:
            raise ModelError(f"There is no {self.kind} {value!r}. {self.hint(value)}")
        return position

    def hint(self, label: Any) -> str:
        """Say what the writer of an unknown label may have meant."""
        known = {str(item).casefold(): item for item in islice(self, _MOST_COMPARED)}
        for near in difflib.get_close_matches(str(label).casefold(), known, n=1):
            return f"Did you mean {known[near]!r}?"
        return f"The {self.kind}s are {self!r}."

    def columns(self) -> dict[str, Any]:
        """Return the labels as table columns: one, or one per field of tuple labels."""
        items = self._items
        if isinstance(items, range):
            return {self.kind: np.arange(items.start, items.stop, items.step)}
        first = items[0]
        if not all(isinstance(item, tuple) and len(item) == len(first) > 0 for item in items):
            return {self.kind: list(items)}
        return dict(zip(self._field_names(), map(list, zip(*items, strict=True)), strict=True))

    def _field_names(self) -> Sequence[str]:
        first = self[0]
        return getattr(first, "_fields", [f"{self.kind}_{i}" for i in range(len(first))])

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __contains__(self, label: object) -> bool:
        return self.find(label) is not None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        if isinstance(other, Labels) and (self is other or self._items == other._items):
            return True
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        if len(self) <= 8:
            return repr(list(self))
        return f"[{self[0]!r}, {self[1]!r}, {self[2]!r}, ..., {self[-1]!r}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._items, self.kind)


class TextLabels(Labels):
    """Labels read from a table, where a label and its text are the same name: 7 and "7"."""

    def find(self, label: Any) -> int | None:
        position = super().find(label)
        if position is None and isinstance(label, str):
            return super().find(whole_or_text(label))
        if position is None and isinstance(label, int | float | tuple | np.number):
            return super().find(label_text(plain_label(label)))
        return position


class IntegerTuples(Sequence[Any]):
    """Sorted integers, or tuples of them, kept as one array and made objects on demand."""

    def __init__(self, fields: Ints, example: Any) -> None:
        self.fields = fields
        self.example = example

    def rows(self, span: slice) -> Ints:
        return self.fields[span]

    def _label(self, row: list[int]) -> Any:
        if not isinstance(self.example, tuple):
            return row[0]
        return getattr(self.example, "_make", tuple)(row)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._label(row) for row in self.rows(index).tolist()]
        return self._label(self.fields[index].tolist())

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), 4096):
            yield from self[start : start + 4096]


class GridLabels(Labels):
    """Labels backed by `IntegerTuples`: millions of them need no dictionary."""

    _items: IntegerTuples

    def find(self, label: Any) -> int | None:
        try:
            position = bisect.bisect_left(self._items, label)
            return position if position < len(self) and self[position] == label else None
        except (TypeError, ValueError):
            return None

    def columns(self) -> dict[str, Any]:
        names = self._field_names() if isinstance(self[0], tuple) else [self.kind]
        return dict(zip(names, self._items.fields.T.copy(), strict=True))


def grid_labels(kind: Callable[..., Any], *fields: Ints) -> Labels:
    """Label states by named tuples of ``fields``, which must be distinct and in sorted order."""
    return GridLabels(IntegerTuples(np.column_stack(fields), kind(*[0] * len(fields))), "state")


def sort_labels(found: Sequence[Any], kind: str) -> tuple[Labels, Ints]:
    """Return distinct labels, sorted if they can be, and the place to which each has moved."""
    labels = plain_labels(found)
    try:
        order = sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError:
        order = list(range(len(labels)))
    return Labels(tuple(labels[old] for old in order), kind), np.argsort(order).astype(np.int32)


def plain_labels(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Return labels with NumPy's scalars and rows turned into Python's numbers and tuples."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "biufU":
        return tuple(map(tuple, labels.tolist()) if labels.ndim == 2 else labels.tolist())
    return tuple(map(plain_label, labels))


def plain_label(label: Any) -> Any:
    if isinstance(label, np.number | np.bool_ | np.str_):
        return label.item()
    if isinstance(label, tuple) and any(isinstance(field, np.generic) for field in label):
        return getattr(label, "_make", tuple)(map(plain_label, label))
    return label


def label_text(label: Any) -> str:
    """Return a label as one cell of a table. A named tuple is written as a plain one."""
    return str(tuple(label) if isinstance(label, tuple) else label)


def whole_or_text(text: str) -> int | str:
    """Return the integer that prints as exactly ``text``, or else the text: "007" stays."""
    try:
        return int(text) if str(int(text)) == text else text
    except ValueError:
        return text
