"""Checked access to what a saved file holds. Nothing in it is trusted."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

_Value = TypeVar("_Value")


class Damaged(Exception):
    """The file is not what `save` writes. The message says how."""


class Record:
    """One JSON object of the header. Each method raises `Damaged` unless it can do as asked."""

    def __init__(self, fields: Any, arrays: Mapping[str, Any], place: str = "") -> None:
        if not isinstance(fields, dict):
            raise Damaged(f"{place.rstrip('.')} is not an object")
        self._fields: Any = fields
        self._arrays, self._place = arrays, place

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def has(self, key: str) -> bool:
        """Whether a field, which must be there, is other than null."""
        self.require(key in self._fields, key, "is missing")
        return self._fields[key] is not None

    def require(self, condition: Any, key: str, fault: str) -> None:
        if not condition:
            raise Damaged(f"{self._place}{key} {fault}")

    def get(self, key: str, kind: type[_Value]) -> _Value:
        value: _Value = self._fields.get(key)
        self.require(type(value) is kind, key, f"is not of type {kind.__name__}")
        return value

    def number(self, key: str, *, or_nan: bool = False) -> float:
        value = self._fields.get(key)
        is_finite = type(value) in (int, float) and abs(value) <= sys.float_info.max
        self.require(
            is_finite or value in ("inf", "-inf", *["nan"] * or_nan), key, "is not a number"
        )
        return float(value)

    def record(self, key: str) -> Record:
        return Record(self._fields.get(key), self._arrays, f"{self._place}{key}.")

    def records(self, key: str) -> list[Record]:
        listed = enumerate(self.get(key, list))
        return [Record(fields, self._arrays, f"{self._place}{key}.{i}.") for i, fields in listed]

    def on_disk(self, key: str, kind: DTypeLike) -> Any:
        """Return a vector of an archive that is open in part, to be read by slices."""
        name = self.record(key).get("array", str)
        self.require(name in self._arrays, key, "is missing")
        array = self._arrays[name]
        self.require(
            array.dtype == kind and array.ndim == 1, key, f"is no vector of {np.dtype(kind)}"
        )
        return array

    def array(self, key: str, kind: DTypeLike, *shape: int | None) -> NDArray[Any]:
        """Return an array as kernels want it. None in ``shape`` stands for any length."""
        name = self.record(key).get("array", str)
        self.require(name in self._arrays, key, "is missing")
        array = self._arrays[name]
        self.require(array.dtype.newbyteorder("=") == kind, key, f"is not of {np.dtype(kind)}")
        fits = (wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True))
        self.require(array.ndim == len(shape) and all(fits), key, f"has shape {array.shape}")
        if array.dtype == np.bool_:
            self.require(
                np.asarray(array).view(np.uint8).max(initial=0) <= 1, key, "is not boolean"
            )
        return np.require(np.asarray(array), kind, ["C", "W", "A"])

    def floats(self, key: str, *shape: int | None, infinite: bool = False) -> NDArray[np.float64]:
        array = self.array(key, np.float64, *shape)
        extremes = array.min(initial=0), array.max(initial=0)
        valid = (
            not any(map(math.isnan, extremes)) if infinite else all(map(math.isfinite, extremes))
        )
        self.require(valid, key, "has an entry that is not a finite number")
        return array

    def indices(self, key: str, kind: DTypeLike, below: int, *shape: int | None) -> NDArray[Any]:
        array = self.array(key, kind, *shape)
        valid = not array.size or 0 <= int(array.min()) <= int(array.max()) < below
        self.require(valid, key, "has an index out of range")
        return array

    def offsets(self, key: str, total: int) -> NDArray[np.uint32]:
        """Return the starts of segments that share out ``total`` entries."""
        starts = self.array(key, np.uint32, None)
        spans = starts.size > 1 and starts[0] == 0 and starts[-1] == total
        self.require(spans and (starts[1:] >= starts[:-1]).all(), key, "is out of order")
        return starts
