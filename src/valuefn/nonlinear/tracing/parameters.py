"""The ``parameters`` argument while tracing: its entries become symbols as they are asked for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import casadi
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from valuefn.nonlinear.tracing.arrays import from_casadi
from valuefn.nonlinear.tracing.symbols import Symbol, refuse


class TracedParameters(NDArrayOperatorsMixin):
    """A reference of any length costs one row of symbols for each way it is indexed by ``t``.

    Attributes:
        whole: The symbols of all entries; none unless they were used other than by the step.
        rows: Each traced index, with the symbols of the row that it picks.
        has_fixed_length: Whether the traced code holds for this number of rows only.
    """

    __array_ufunc__ = Symbol.__array_ufunc__
    __array_function__ = Symbol.__array_function__

    def __init__(self, shape: tuple[int, ...], step: Any) -> None:
        self._shape, self._step = shape, step
        self._entries: Any = None
        self.whole = casadi.SX(0, 1)
        self.rows: list[tuple[Any, Any]] = []
        self.has_fixed_length = False

    @property
    def shape(self) -> tuple[int, ...]:
        self.has_fixed_length = True
        return self._shape

    def __len__(self) -> int:
        return self.shape[0]

    def _all(self) -> Any:
        if self._entries is None:
            self.whole = casadi.SX.sym("parameters", math.prod(self.shape))
            self._entries = from_casadi(self.whole).reshape(self._shape)
        return self._entries

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._all(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._all().copy(), name)

    def __iter__(self) -> Iterator[Any]:
        yield from self._all().copy()

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) and index else [index]
        if not isinstance(first, Symbol):
            return self._all().copy()[index]
        if not all(casadi.is_equal(used, self._step) for used in casadi.symvar(first.node)):
            refuse("parameters can be looked up by the step t alone. Use np.where or np.interp")
        row = casadi.SX.sym("row", math.prod(self._shape[1:]))
        self.rows.append((first.node, row))
        return from_casadi(row).reshape(self._shape[1:])[tuple(rest)]
