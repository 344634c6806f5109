"""The kernels behind `returns`. Each says whether all that it wrote is finite.

A step is the map ``G -> head + carry * G``, with a carry of 0 where an episode stops. The
``along`` kernels take ``(batch, time)`` arrays and the ``across`` ones ``(time, batch)``.
Constants are made from the arguments, so that float32 stays float32.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from valuefn.core.jit import helper, kernel, vector_kernel

Array = NDArray[Any]
_NOTHING, _WHOLE = np.float32(0), np.float32(1)


@helper
def _step(
    reward: Any, value: Any, ended: Any, stops: Any, discount: Any, lam: Any
) -> tuple[Any, Any]:
    """Return the head and carry. A value that does not count is selected away: it may be NaN."""
    carry = discount * lam * np.float32((ended == 0) & (stops == 0))
    share = (discount - carry) * np.float32(ended == 0)
    return reward + share * (value if share != _NOTHING else _NOTHING), carry


@helper
def _stage(
    columns: Any, series: int, first: int, count: int, discount: Any, lam: Any, maps: Array
) -> None:
    """Write the maps of some steps of one series. Unlike their use, this vectorises."""
    rewards, values, ended, cut = columns
    earned, reached = rewards[series, first:], values[series, first:]
    over, stops, heads, carries = ended[series, first:], cut[series, first:], maps[0], maps[1]
    for t in range(np.uint64(count)):
        heads[t], carries[t] = _step(earned[t], reached[t], over[t], stops[t], discount, lam)
    if count == earned.size:
        last = count - 1
        heads[last], carries[last] = _step(
            earned[last], reached[last], over[last], 1, discount, lam
        )


@vector_kernel
def lambda_along(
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
    finite, heads, carries, room = True, scratch[0], scratch[1], scratch.shape[1]
    for series in range(low, high):
        total = discount * _NOTHING
        for end in range(out.shape[1], 0, -room):
            first = max(end - room, 0)
            _stage(
                (rewards, values, ended, cut), series, first, end - first, discount, lam, scratch
            )
            row = out[series, first:end]
            for back in range(np.uint64(1), np.uint64(row.size + 1)):
                t = np.uint64(row.size) - back
                row[t] = total = heads[t] + carries[t] * total
        finite &= abs(total) < np.inf  # a NaN or an infinity is carried back, even times 0
    return finite


@intrinsic  # type: ignore[untyped-decorator]
def _carry_four(typing: Any, row: Any, heads: Any, carries: Any, place: Any, gap: Any) -> Any:
    """``row[i] = heads[i] + carries[i] * row[i + gap]``, for four ``i`` from ``place`` at once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def four(which: int, index: Any) -> Any:
            data = context.make_array(signature.args[which])(
                context, builder, arguments[which]
            ).data
            kind = ir.VectorType(context.get_data_type(row.dtype), 4)
            return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())

        here, later = arguments[3], builder.add(*arguments[3:])
        sources = four(0, later), four(1, here), four(2, here)
        total, head, carry = (builder.load(source, align=1) for source in sources)
        fused = ["contract"]
        result = builder.fadd(head, builder.fmul(carry, total, flags=fused), flags=fused)
        builder.store(result, four(0, here), align=1)

    return numba.void(row, heads, carries, numba.intp, numba.intp), generate


@vector_kernel
def lambda_interleaved(
    rewards: Array,
    values: Array,
    ended: Array,
    cut: Array,
    out: Array,
    scratch: Array,
    discount: Any,
    lam: Any,
    batch: int,
) -> bool:
    """For a batch too narrow to fill a register: one flat series, whose next step is far off."""
    heads, carries, flat, finite = scratch[0], scratch[1], out[0], True
    for t in range(flat.size - batch, flat.size):
        flat[t] = _step(rewards[0, t], values[0, t], ended[0, t], 1, discount, lam)[0]
    for end in range(flat.size - batch, 0, -heads.size):
        first = max(end - heads.size, 0)
        _stage((rewards, values, ended, cut), 0, first, end - first, discount, lam, scratch)
        row, count = flat[first:], np.uint64(end - first)
        if batch % 4 == 0:  # otherwise a load would span two stores, and wait for both
            for four in range(end - first - 4, -1, -4):
                _carry_four(row, heads, carries, four, batch)
            continue
        for back in range(np.uint64(1), count + np.uint64(1)):
            place = count - back
            row[place] = heads[place] + carries[place] * row[place + np.uint64(batch)]
    for t in range(batch):
        finite &= abs(flat[t]) < np.inf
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
    for back in range(len(out)):
        # Seeing a plain count downwards, LLVM gives up its check that the arrays are apart.
        t = max(len(out) - 1 - back, 0)
        earned, reached, over, stops, row = rewards[t], values[t], ended[t], cut[t], out[t]
        last = np.uint8(back == 0)
        for lane in range(np.uint64(low), np.uint64(high)):
            head, carry = _step(
                earned[lane], reached[lane], over[lane], stops[lane] | last, discount, lam
            )
            totals[lane] = row[lane] = head + carry * totals[lane]
    for column in range(low, high):
        finite &= totals[column] - totals[column] == 0
    return finite


@helper
def _close(total: Any, weight: Any, value: Any) -> Any:
    return total + weight * (value if weight != _NOTHING else _NOTHING)


@helper
def _compose(earlier: Array, later: Array, shift: int, count: int, out: Array) -> None:
    heads, carries, tails, fades = earlier[0], earlier[1], later[0, shift:], later[1, shift:]
    new_heads, new_carries = out[0], out[1]
    for t in range(np.uint64(count)):
        new_heads[t], new_carries[t] = heads[t] + carries[t] * tails[t], carries[t] * fades[t]


@kernel
def window_along(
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
    """Build windows by doubling their length, and adding a step for each set bit of ``n``."""
    faults, size, room = np.uint8(0), out.shape[1], scratch.shape[1] - n
    single, top = scratch[:2], 1
    while 2 * top <= n:
        top *= 2
    for series in range(low, high):
        for first in range(0, size, room):
            count = min(room, size - first)
            known = min(count + n - 1, size - first)
            _stage((rewards, values, ended, cut), series, first, known, discount, _WHOLE, single)
            for t in range(known, count + n - 1):
                single[0, t] = single[1, t] = 0
            maps, length, bit, spare = single, 1, top // 2, 2
            while length < n:
                doubles = length == n // (2 * bit) if bit else False
                added, bit = (length, bit // 2) if doubles else (1, bit)
                longer, spare = scratch[spare : spare + 2], 6 - spare
                _compose(
                    maps, maps if doubles else single, length, count + n - length - added, longer
                )
                maps, length = longer, length + added
            heads, carries, row = maps[0], maps[1], out[series, first:]
            reached, whole = values[series, min(first + n - 1, size) :], max(known - n + 1, 0)
            for place in range(np.uint64(whole)):
                row[place] = _close(heads[place], carries[place], reached[place])
            for place in range(np.uint64(whole), np.uint64(count)):
                row[place] = heads[place]
            for place in range(np.uint64(count)):
                faults |= np.uint8(row[place] - row[place] != 0)
    return bool(faults == 0)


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
    """A window spans two blocks of ``n`` steps: compose forwards in one, backwards in the other."""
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
