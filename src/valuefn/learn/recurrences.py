"""The kernels behind `returns`. Each says whether all that it wrote is finite.

A step is the map ``G -> head + carry * G``, with a carry of 0 where an episode stops. The
``along`` kernels take ``(batch, time)`` arrays and the ``across`` ones ``(time, batch)``.
Constants are made from the arguments, so that float32 stays float32.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from valuefn.core.jit import helper, kernel

Array = NDArray[Any]
_NOTHING, _WHOLE = np.float32(0), np.float32(1)


@helper
def _step(
    reward: Any, value: Any, ended: Any, stops: Any, discount: Any, lam: Any
) -> tuple[Any, Any]:
    """Return the head and carry. A value that does not count is selected away: it may be NaN."""
    stopped = (ended != 0) | (stops != 0)
    share = discount if stopped else discount * (_WHOLE - lam)
    counts = (ended == 0) & (share != _NOTHING)
    head = reward + share * (value if counts else _NOTHING)
    return head, _NOTHING if stopped else discount * lam


@kernel
def lambda_along(
    low: int,
    high: int,
    rewards: Array,
    values: Array,
    ended: Array,
    cut: Array,
    out: Array,
    discount: Any,
    lam: Any,
) -> bool:
    finite, size = True, np.uint64(out.shape[1])
    for series in range(np.uint64(low), np.uint64(high)):
        total = discount * _NOTHING
        for back in range(size):
            t = size - np.uint64(1) - back
            stops = (cut[series, t] != 0) | (back == np.uint64(0))
            head, carry = _step(
                rewards[series, t], values[series, t], ended[series, t], stops, discount, lam
            )
            total = head + carry * total
            out[series, t] = total
        finite &= total - total == 0  # a NaN or an infinity is carried back, even times 0
    return finite


@kernel
def lambda_across(
    low: int,
    high: int,
    rewards: Array,
    values: Array,
    ended: Array,
    cut: Array,
    out: Array,
    scratch: Array,
    discount: Any,
    lam: Any,
) -> bool:
    totals, finite = scratch[0], True
    for column in range(low, high):
        totals[column] = 0
    for t in range(len(out) - 1, -1, -1):
        earned, reached, over, stops, row = rewards[t], values[t], ended[t], cut[t], out[t]
        last = np.uint8(t == len(out) - 1)
        for lane in range(np.uint64(low), np.uint64(high)):
            head, carry = _step(
                earned[lane], reached[lane], over[lane], stops[lane] | last, discount, lam
            )
            totals[lane] = row[lane] = head + carry * totals[lane]
    for column in range(low, high):
        finite &= totals[column] - totals[column] == 0
    return finite


# A window of n steps spans two blocks of n. The maps are composed forwards through the later
# block and backwards through the earlier one, so nothing is subtracted and n costs nothing.


@helper
def _close(total: Any, weight: Any, value: Any) -> Any:
    return total + weight * (value if weight != _NOTHING else _NOTHING)


@kernel
def window_along(
    low: int,
    high: int,
    rewards: Array,
    values: Array,
    ended: Array,
    cut: Array,
    out: Array,
    discount: Any,
    n: int,
) -> bool:
    finite, size, zero = True, out.shape[1], discount * _NOTHING
    for series in range(low, high):
        earned, reached, row = rewards[series], values[series], out[series]
        over, stops = ended[series], cut[series]
        for first in range(0, size, n):
            end = min(first + n, size)
            total, weight = zero, zero + _WHOLE
            row[first] = reached[end - 1]
            for place in range(first + 1, end):
                t = np.uint64(min(place + n - 1, size - 1))
                last = (stops[t] != 0) | (place + n >= size)
                head, carry = _step(earned[t], reached[t], over[t], last, discount, _WHOLE)
                total, weight = total + weight * head, weight * carry
                row[np.uint64(place)] = _close(total, weight, reached[t])
            total, weight = zero, zero + _WHOLE
            for place in range(end - 1, first - 1, -1):
                t = np.uint64(place)
                last = (stops[t] != 0) | (place == size - 1)
                head, carry = _step(earned[t], reached[t], over[t], last, discount, _WHOLE)
                total, weight = head + carry * total, carry * weight
                row[t] = result = _close(total, weight, row[t])
                finite &= result - result == 0
    return finite


@kernel
def window_across(
    low: int,
    high: int,
    rewards: Array,
    values: Array,
    ended: Array,
    cut: Array,
    out: Array,
    scratch: Array,
    discount: Any,
    n: int,
) -> bool:
    faults, size, totals, weights = np.uint8(0), len(out), scratch[0], scratch[1]
    begin, stop = np.uint64(low), np.uint64(high)
    for first in range(0, size, n):
        end = min(first + n, size)
        for lane in range(begin, stop):
            totals[lane], weights[lane], out[first, lane] = 0, 1, values[end - 1, lane]
        for place in range(first + 1, end):
            t, last = min(place + n - 1, size - 1), np.uint8(place + n >= size)
            earned, reached, over, stops, row = rewards[t], values[t], ended[t], cut[t], out[place]
            for lane in range(begin, stop):
                value = reached[lane]
                head, carry = _step(
                    earned[lane], value, over[lane], stops[lane] | last, discount, _WHOLE
                )
                total, weight = totals[lane] + weights[lane] * head, weights[lane] * carry
                totals[lane], weights[lane], row[lane] = total, weight, _close(total, weight, value)
        for lane in range(begin, stop):
            totals[lane], weights[lane] = 0, 1
        for t in range(end - 1, first - 1, -1):
            earned, reached, over, stops, row = rewards[t], values[t], ended[t], cut[t], out[t]
            last = np.uint8(t == size - 1)
            for lane in range(begin, stop):
                head, carry = _step(
                    earned[lane], reached[lane], over[lane], stops[lane] | last, discount, _WHOLE
                )
                total, weight = head + carry * totals[lane], carry * weights[lane]
                result = _close(total, weight, row[lane])
                totals[lane], weights[lane], row[lane] = total, weight, result
                faults |= np.uint8(result - result != 0)
    return bool(faults == 0)
