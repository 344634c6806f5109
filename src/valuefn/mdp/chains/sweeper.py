"""Sweep a chain in single precision, sixteen states at a time.

The correction to the values is the sum ``d + M d + M M d + ...`` for the residual ``d`` and
``M = discount * P``. Its terms need only a few digits, because the next backup, in double
precision, finds whatever they missed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from valuefn.core.arrays import Floats, Indices, offsets
from valuefn.core.jit import kernel, vector_kernel
from valuefn.core.rounds import Tickets, cut_rounds, next_ticket, run_rounds
from valuefn.core.threads import LARGEST_BLOCK, run_blocks, split
from valuefn.mdp.chains.chain import Chain, Residual
from valuefn.mdp.storage import AHEAD, NONE, prefetch_row

Singles = NDArray[np.float32]

_LANES = 16
#: One correction cannot be trusted to leave less than this share of the residual.
DEEPEST = 1e-6
# Smaller weights and terms are dropped, because subnormal numbers are very slow.
_NEGLIGIBLE = 1e-15


class Sweeper:
    """Holds one chain after another in slices: the k-th entries of sixteen rows side by side.

    A slice is as wide as its longest row. Only rows that changed are copied again. Each term
    keeps the share ``inertia`` of the one before, which changes their sum only by a factor.
    Rows may read ``n_outside`` further states, whose terms a subclass supplies.
    """

    def __init__(self, n_states: int, inertia: float, n_outside: int = 0) -> None:
        self._inertia = inertia
        n_slices = -(-n_states // _LANES)
        self._widths = np.zeros(n_slices, np.uint32)
        self._held = np.empty((2, n_states), np.uint32)
        self._term, self._next_term = np.zeros((2, n_slices * _LANES + n_outside), np.float32)
        self._total = np.zeros(n_slices * _LANES)
        self._slices: tuple[Indices, Indices, Singles] | None = None

    def start(self, chain: Chain, values: Floats, image: Floats, residual: Residual) -> None:
        """Begin to correct ``image``, the result of one sweep from ``values``."""
        self._chain, self._scale = chain, residual.size
        if _widen(chain.starts, chain.stops, self._widths) or self._slices is None:
            bounds = offsets(self._widths)
            shape = bounds[-1], _LANES
            self._slices = bounds, np.empty(shape, np.uint32), np.empty(shape, np.float32)
            self._held.fill(NONE)
            #: About what one sweep costs, in transitions read by a backup.
            self.work = (self._slices[1].size + 2 * self._total.size) // 3
            self._edges = cut_rounds(self._widths.size, self.work, chain.threads, bounds)
        blocks = split(self._widths.size, chain.work, chain.threads)
        arguments = *chain.arrays, chain.discount, *self._held, *self._slices
        run_blocks(_copy_changed, blocks, chain.threads, *arguments)
        _first_term(values, image, *residual, self._term, self._total)
        if self._inertia:
            self._total -= self._inertia / (1 - self._inertia) * self._term

    def sweep_twice(self, times: int) -> tuple[int, float]:
        """Add up to ``2 * times`` terms; return the times, and the size of the residual."""
        times = max(min(times, LARGEST_BLOCK // self.work), 1)
        self._take_turns(0, 2 * times)
        last, earlier = self._term[: self._chain.n_states], self._next_term[: self._chain.n_states]
        fall, rise = self._greatest(-float(last.min()), float(last.max()))
        size, self._tail = self._chain.residual(-fall, rise).size, 0.0
        if not self._chain.shifts_freely:
            # Where the terms have become a geometric series, its tail can be added at once.
            overlap, square = self._sums(*_overlaps(last, earlier))
            if 0 < overlap < square:
                ratio = overlap / square
                (misfit,) = self._greatest(float(np.abs(last - ratio * earlier).max()))
                misfit = (misfit + DEEPEST * size) / (1 - ratio)
                if misfit < size:
                    size, self._tail = misfit, ratio / (1 - ratio)
        return times, self._scale * size

    def finish(self, image: Floats) -> None:
        _add_total(self._total, self._term, self._tail, self._scale * (1 - self._inertia), image)

    def _take_turns(self, first: int, count: int) -> None:
        assert self._slices is not None
        edges, vectors = self._edges, (self._term, self._next_term, self._total)
        arguments = first, edges, *self._slices, *vectors, self._inertia
        run_rounds(_sweep, count, edges.size - 1, self._chain.threads, *arguments)

    def _greatest(self, *numbers: float) -> Sequence[float]:
        """Where other sweepers hold other parts of the chain, this and `_sums` span them all."""
        return numbers

    def _sums(self, *numbers: float) -> Sequence[float]:
        return numbers


@kernel
def _widen(starts: Indices, stops: Indices, widths: Indices) -> bool:
    grew = False
    for state in range(np.uint64(starts.size)):
        if stops[state] - starts[state] > widths[state // np.uint64(_LANES)]:
            widths[state // np.uint64(_LANES)], grew = stops[state] - starts[state], True
    return grew


@kernel
def _copy_changed(
    low: int,
    high: int,
    starts: Indices,
    stops: Indices,
    targets: Indices,
    probabilities: Floats,
    discount: float,
    held_starts: Indices,
    held_stops: Indices,
    bounds: Indices,
    columns: Indices,
    weights: Singles,
) -> None:
    last = starts.size - 1
    for state in range(low * _LANES, high * _LANES):
        soon = min(state + 2 * AHEAD, last)
        prefetch_row(starts[soon] * (starts[soon] != held_starts[soon]), targets, probabilities)
        entry = stop = np.uint64(0)
        if state <= last:
            entry, stop = np.uint64(starts[state]), np.uint64(stops[state])
            if entry == held_starts[state] and stop == held_stops[state]:
                continue
            held_starts[state], held_stops[state] = entry, stop
        part, lane = np.uint64(state) // np.uint64(_LANES), np.uint64(state) % np.uint64(_LANES)
        for place in range(bounds[part], bounds[part + np.uint64(1)]):
            columns[place, lane], weights[place, lane] = state, 0.0
            if entry < stop:
                weight = discount * probabilities[entry]
                columns[place, lane] = targets[entry]
                weights[place, lane] = weight if weight > _NEGLIGIBLE else 0.0
                entry += np.uint64(1)


@vector_kernel
def _first_term(
    values: Floats, image: Floats, centre: float, size: float, term: Singles, total: Floats
) -> None:
    for state in range(values.size):
        share = (image[state] - values[state] - centre) / size
        term[state], total[state] = share if abs(share) > _NEGLIGIBLE else 0.0, 0.0


@vector_kernel
def _overlaps(term: Singles, earlier: Singles) -> tuple[float, float]:
    overlap = square = 0.0
    for state in range(term.size):
        overlap += np.float64(term[state]) * earlier[state]
        square += np.float64(earlier[state]) * earlier[state]
    return overlap, square


@vector_kernel
def _add_total(total: Floats, term: Singles, tail: float, scale: float, values: Floats) -> None:
    for state in range(values.size):
        values[state] += scale * (total[state] + tail * term[state])


@kernel
def _sweep(
    tickets: Tickets,
    first_turn: int,
    edges: Tickets,
    bounds: Indices,
    columns: Indices,
    weights: Singles,
    term: Singles,
    other: Singles,
    total: Floats,
    inertia: float,
) -> None:
    """Even turns go from ``term`` to ``other``. Odd ones come back, and add both to the total."""
    ticket = next_ticket(tickets, False)
    while ticket >= 0:
        turn, block = divmod(ticket, edges.size - 1)
        turn += first_turn
        low, high = edges[block], edges[block + 1]
        source, out = (other, term) if turn % 2 else (term, other)
        for part in range(low, high):
            _multiply_slice(columns, weights, source, out, bounds[part], bounds[part + 1], part)
        for lane in range(low * _LANES, (high if inertia else low) * _LANES):
            out[lane] += inertia * (source[lane] - out[lane])
        if turn % 2:
            for state in range(np.uint64(low * _LANES), np.uint64(high * _LANES)):
                total[state] += np.float64(term[state]) + np.float64(other[state])
        ticket = next_ticket(tickets, True)


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_slice(
    context: Any, columns: Any, weights: Any, source: Any, out: Any, begin: Any, end: Any, part: Any
) -> Any:
    """``out[part] = sum over k in begin:end of weights[k] * source[columns[k]]``, for all lanes.

    LLVM does not find this vector form by itself, and its scalar code takes twice as long.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        columns, weights, source, out = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[:4], arguments, strict=False)
        )
        begin, end, part = arguments[4:]
        vector, index = ir.VectorType(ir.FloatType(), _LANES), part.type
        zeros = ir.Constant(vector, None)

        def slice_at(array: Any, number: Any) -> Any:
            first = builder.gep(array, [builder.mul(number, index(_LANES))])
            return builder.bitcast(first, vector.as_pointer())

        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range(builder, end, start=begin) as loop:
            gathered = zeros
            for lane in range(_LANES):
                place = builder.add(builder.mul(loop.index, index(_LANES)), index(lane))
                column = builder.zext(builder.load(builder.gep(columns, [place])), index)
                entry = builder.load(builder.gep(source, [column]))
                gathered = builder.insert_element(gathered, entry, cgutils.int32_t(lane))
            product = builder.fmul(gathered, builder.load(slice_at(weights, loop.index), align=4))
            builder.store(builder.fadd(builder.load(total), product), total)
        # Adding and taking away a small number rounds anything far smaller to exactly 0.
        small = ir.Constant(vector, [_NEGLIGIBLE * 2**24] * _LANES)
        result = builder.fsub(builder.fadd(builder.load(total), small), small)
        builder.store(result, slice_at(out, part), align=4)

    return numba.void(columns, weights, source, out, *[numba.intp] * 3), generate
