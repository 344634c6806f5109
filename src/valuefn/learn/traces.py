"""Eligibility traces whose upkeep costs no more than the active features.

All traces fade by one factor and take in one error, so these are kept as two numbers: a trace is
``amounts * scale``, and a weight is ``weights + amounts * owed``. When ``scale`` has drifted far
from 1, `settle` pays what is owed and forgets the traces that have faded below rounding.
Traces include their step sizes, which lets those vary (van Seijen and others, 2016).
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Floats, Indices
from valuefn.core.errors import ModelError
from valuefn.core.jit import helper, kernel
from valuefn.features.base import Active
from valuefn.learn.active import dot, index_at, value_at, width

TraceName: TypeAlias = Literal["true_online", "accumulating", "replacing"]
NAMES = "true_online", "accumulating", "replacing"
TRUE_ONLINE, ACCUMULATING, REPLACING = range(3)

_SCALE, _OWED, _OLD_VALUE, _LIVE = range(4)
_FAINT, _LOUD = 1e-4, 16.0
_LIVES = 5  # settlements that a trace survives untouched; each but the first fades it by _FAINT


class Trace(NamedTuple):
    """``lives`` is nonzero for the weights that are listed in ``live``."""

    amounts: Floats
    lives: NDArray[np.uint8]
    live: Indices
    totals: Floats

    @classmethod
    def blank(cls, shape: tuple[int, int]) -> Trace:
        live = np.zeros((shape[0] * shape[1], 2), np.uint32)
        return cls(np.zeros(shape), np.zeros(shape, np.uint8), live, np.array([1.0, 0, 0, 0]))

    def grown(self, rows: int) -> Trace:
        live = lengthened(self.live, rows * self.amounts.shape[1])
        return Trace(
            lengthened(self.amounts, rows), lengthened(self.lives, rows), live, self.totals
        )

    def paid(self, weights: Floats) -> Floats:
        """Return a copy of the weights with what they are owed."""
        current = weights.copy()
        places = tuple(self.live[: int(self.totals[_LIVE])].T)
        current[places] += self.amounts[places] * self.totals[_OWED]
        return current


def lengthened(array: NDArray[Any], rows: int) -> NDArray[Any]:
    longer = np.zeros((rows, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def trace_kind(name: object) -> int:
    plain = str(name).replace("-", "_").replace(" ", "_")
    if plain not in NAMES:
        raise ModelError(f"traces must be one of {', '.join(map(repr, NAMES))}, not {name!r}.")
    return NAMES.index(plain)


def require_suitable(kind: int, active: Active) -> None:
    values = active.values
    if kind == REPLACING and values is not None and ((values != 0) & (values != 1)).any():
        raise ModelError("Replacing traces need features that are 0 or 1. Use 'true_online'.")


@kernel
def settle(weights: Floats, trace: Trace, factor: float) -> None:
    """Bring the weights up to date, and fade the traces by ``factor``; 0 clears them."""
    amounts, lives, live, totals = trace
    scale, owed, kept = totals[_SCALE] * factor, totals[_OWED], 0
    for place in range(int(totals[_LIVE])):
        feature, column = live[place, 0], live[place, 1]
        weights[feature, column] += amounts[feature, column] * owed
        left = np.int64(lives[feature, column])
        if scale < _FAINT:
            left -= 1 if scale > 0 else left
        elif scale > _LOUD:
            left = np.int64(_LIVES)
        lives[feature, column] = left
        amounts[feature, column] = amounts[feature, column] * scale if left else 0.0
        live[kept, 0], live[kept, 1] = feature, column
        kept += int(left != 0)
    totals[_SCALE], totals[_OWED], totals[_LIVE] = 1.0, 0.0, kept
    if factor == 0:
        totals[_OLD_VALUE] = 0.0


@helper
def traced_value(
    weights: Floats, trace: Trace, column: Any, indices: Any, values: Any, row: Any
) -> float:
    owed: float = trace.totals[_OWED] * dot(trace.amounts, column, indices, values, row)
    return dot(weights, column, indices, values, row) + owed


@helper
def traced_update(
    weights: Floats,
    trace: Trace,
    kind: int,
    fade: float,
    column: Any,
    indices: Any,
    values: Any,
    row: Any,
    aimed: Floats,
    value: float,
    next_value: float,
    error: float,
) -> None:
    """Fade the traces, add the row's direction to them, and move the weights by ``error``."""
    amounts, lives, live, totals = trace
    scale = totals[_SCALE] * fade
    if not _FAINT <= scale <= _LOUD:
        settle(weights, trace, fade)
        scale = 1.0
    owed, share, drift, unscale = totals[_OWED], 1.0, 0.0, 1 / scale
    if kind == TRUE_ONLINE:
        share -= scale * dot(amounts, column, indices, values, row)
        drift = value - totals[_OLD_VALUE]
    for j in range(width(indices, values)):
        feature = index_at(indices, row, j)
        added = aimed[j] * share * unscale
        if kind == REPLACING:
            added -= amounts[feature, column] * value_at(values, row, j)
        amounts[feature, column] += added
        weights[feature, column] -= added * owed + drift * aimed[j]
        if not lives[feature, column]:
            live[int(totals[_LIVE]), 0], live[int(totals[_LIVE]), 1] = feature, column
            totals[_LIVE] += 1
        lives[feature, column] = _LIVES
    totals[_SCALE], totals[_OLD_VALUE] = scale, next_value
    totals[_OWED] = owed + scale * (error + drift)
