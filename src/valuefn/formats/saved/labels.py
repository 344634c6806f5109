"""Labels in a saved file: a range, a sorted grid of integers, or a JSON list."""

from __future__ import annotations

import functools
import json
import math
from collections import namedtuple
from typing import Any, cast

import numpy as np

from valuefn.core.errors import ModelError
from valuefn.core.labels import GridLabels, IntegerTuples, Labels, TextLabels
from valuefn.formats.saved.record import Damaged, Record

_DEEPEST = 32
_MOST_FIELDS = 1000
_SCALARS = {int, str, bool, type(None)}


def describe_labels(labels: Labels) -> dict[str, Any]:
    items, shapes = labels.backing, _Shapes(labels.kind)
    if isinstance(items, range):
        return {"form": "range", "start": items.start, "stop": items.stop, "step": items.step}
    if isinstance(items, IntegerTuples):
        example = shapes.encode(items[0])
        fields = items.fields.astype(np.int64, copy=False)
        return {"form": "grid", "fields": fields, "first": [example], "named_tuples": shapes.named}
    listed = items if set(map(type, items)) <= _SCALARS else list(map(shapes.encode, items))
    return {
        "form": "list",
        "json": np.frombuffer(json.dumps(listed, separators=(",", ":")).encode(), np.uint8),
        "named_tuples": shapes.named,
        "from_table": isinstance(labels, TextLabels),
    }


def restore_labels(record: Record, kind: str) -> Labels:
    form = record.get("form", str)
    if form == "range":
        start, stop, step = (record.get(key, int) for key in ("start", "stop", "step"))
        record.require(step and 0 < (stop - start) // step + 1 < 2**32, "step", "does not fit")
        return Labels(range(start, stop, step), kind)
    classes = [_restore_class(named) for named in record.records("named_tuples")]
    if form == "grid":
        return _restore_grid(record, classes, kind)
    record.require(form == "list", "form", f"is {form!r}")
    try:
        listed = json.loads(record.array("json", np.uint8, None).tobytes())
    except (ValueError, RecursionError):
        listed = None
    record.require(isinstance(listed, list), "json", "is not a list")
    if not set(map(type, listed)) <= _SCALARS:
        listed = [_decode(label, classes) for label in listed]
    record.require(len(set(listed)) == len(listed), "json", "repeats a label")
    return (TextLabels if record.get("from_table", bool) else Labels)(tuple(listed), kind)


class _Shapes:
    """Encodes labels, and collects the kinds of named tuple among them."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._numbers: dict[type, int] = {}
        self.named: list[dict[str, Any]] = []

    def encode(self, label: Any, depth: int = 0) -> Any:
        shape = type(label)
        if shape in _SCALARS or (shape is float and math.isfinite(label)):
            return label
        if shape is float and math.isinf(label):
            return {"float": str(label)}
        if isinstance(label, np.generic) and label.dtype.kind in "biufU":
            return self.encode(label.item(), depth)
        is_named = isinstance(label, tuple) and hasattr(label, "_fields")
        if not (shape is tuple or is_named) or depth >= _DEEPEST:
            raise ModelError(
                f"The {self._kind} label {label!r} cannot be saved. Labels must be numbers other "
                f"than NaN, strings, None, or tuples of them up to {_DEEPEST} deep. Rename them "
                f"with model.replace({self._kind}s=...)."
            )
        fields = [x if type(x) in _SCALARS else self.encode(x, depth + 1) for x in label]
        if not is_named:
            return fields
        if shape not in self._numbers:
            self._numbers[shape] = len(self.named)
            self.named.append({"name": shape.__name__, "fields": label._fields})
        return {"named": self._numbers[shape], "fields": fields}


def _decode(label: Any, classes: list[Any], depth: int = 0) -> Any:
    if not isinstance(label, list | dict):
        return label
    if label in ({"float": "inf"}, {"float": "-inf"}):
        return float(label["float"])
    try:
        if depth >= _DEEPEST:
            raise ValueError
        make, fields = (
            (tuple, label)
            if isinstance(label, list)
            else (classes[label["named"]]._make, label["fields"])
        )
        return make([x if type(x) in _SCALARS else _decode(x, classes, depth + 1) for x in fields])
    except (LookupError, TypeError, ValueError):
        raise Damaged("a label is malformed") from None


def _restore_grid(record: Record, classes: list[Any], kind: str) -> Labels:
    fields, first = record.array("fields", np.int64, None, None), record.get("first", list)
    record.require(len(first) == 1 and fields.size, "first", "is not one label")
    example = _decode(first[0], classes)
    as_row = list(example) if isinstance(example, tuple) else [example]
    record.require(as_row == fields[0].tolist(), "first", "is not the first label")
    rising = np.zeros(len(fields) - 1, np.bool_)
    for column in fields.T[::-1]:
        rising = (column[1:] > column[:-1]) | (rising & (column[1:] == column[:-1]))
    record.require(rising.all(), "fields", "is not sorted")
    return GridLabels(IntegerTuples(fields, example), kind)


def _restore_class(record: Record) -> Any:
    name, fields = record.get("name", str), tuple(record.get("fields", list))
    valid = all(type(field) is str for field in fields) and len(fields) <= _MOST_FIELDS
    record.require(valid and name.isidentifier(), "fields", "is not a list of names")
    try:
        return _named_tuple(name, fields)
    except (ValueError, SyntaxError) as error:
        raise Damaged(str(error)) from None


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """Make a class like the user's. No module has it, so it pickles by its description."""
    made = cast(Any, namedtuple)(name, fields, rename=True)
    made.__reduce__ = lambda label: (_named_label, (name, fields, tuple(label)))
    return made


def _named_label(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _named_tuple(name, fields)._make(values)
