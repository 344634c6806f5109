"""What visits each entry of a matrix once: copies, transposes, sums and comparisons."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.core import cgutils

from valuefn.core.jit import helper, instructions, routine
from valuefn.linear.matrices.lanes import (
    INDICES,
    LANES,
    ZEROS,
    emit_fma,
    emit_load,
    emit_loop,
    emit_mask,
    emit_place,
    emit_prefetch,
    emit_splat,
    emit_store,
    load,
    plus,
    splat,
    store,
    times,
    times_plus,
    total,
)
from valuefn.linear.matrices.views import CHECKED, Matrix, address, block, fields

_HALF = LANES // 2
_MOST_PREFETCHED = 1024  # entries; a larger matrix is fetched during a product


def _flip(size: int, builder: Any, out: Any, source: Any, diagonal: Any) -> None:
    def places(matrix: Any) -> list[tuple[Any, Any]]:
        data, rows, columns, stride, *_ = fields(builder, matrix)
        found = []
        for i in map(cgutils.intp_t, range(size)):
            width = builder.select(builder.icmp_signed("<", i, rows), columns, columns.type(0))
            found.append((builder.gep(data, [builder.mul(i, stride)]), emit_mask(builder, width)))
        return found

    given = [emit_load(builder, *place) for place in places(source)]
    rows, half = given, size // 2
    while half:  # exchange the off-diagonal blocks of each size in turn
        low = INDICES([LANES + j - half if j & half else j for j in range(LANES)])
        high = INDICES([LANES + j if j & half else j + half for j in range(LANES)])
        rows = [
            builder.shuffle_vector(rows[i & ~half], rows[i | half], high if i & half else low)
            for i in range(size)
        ]
        half //= 2
    for i, place in enumerate(places(out)):
        lower = INDICES([j if j < i else LANES + j for j in range(LANES)])
        mirrored = builder.shuffle_vector(rows[i], given[i], lower)
        emit_store(builder, builder.select(diagonal, mirrored, rows[i]), *place)


@instructions(lambda context, *arguments: _flip(LANES, *arguments))
def _flip_corner(out: Matrix, source: Matrix, diagonal: bool) -> None:
    """Transpose the first `LANES` rows and columns; on a ``diagonal``, keep the upper half."""


@instructions(lambda context, *arguments: _flip(_HALF, *arguments))
def _flip_small(out: Matrix, source: Matrix, diagonal: bool) -> None:
    """Likewise for half as many."""


@helper
def check_shape(matrix: Matrix, rows: int, columns: int) -> None:
    if CHECKED and (matrix.rows != rows or matrix.columns != columns):
        raise IndexError("the shapes differ")


@routine
def transpose(out: Matrix, source: Matrix) -> None:
    check_shape(out, source.columns, source.rows)
    if out.rows <= _HALF and out.columns <= _HALF:
        _flip_small(out, source, False)
        return
    for j in range(0, out.columns, LANES):
        for i in range(0, out.rows, LANES):
            height, width = out.rows - i, out.columns - j
            _flip_corner(block(out, i, j, height, width), block(source, j, i, width, height), False)


@routine
def mirror(square: Matrix) -> None:
    """Copy the upper triangle to the lower."""
    n = square.rows
    if n <= _HALF:
        _flip_small(square, square, True)
        return
    for i in range(0, n, LANES):
        for j in range(0, i + 1, LANES):
            lower, upper = block(square, i, j, n - i, n - j), block(square, j, i, n - j, n - i)
            _flip_corner(lower, upper, i == j)


def _map_rows(context: Any, builder: Any, out: Any, value: Callable[..., Any]) -> None:
    """Store ``value(read, i, j)`` in each register's worth, which ``read(matrix)`` loads."""
    _, rows, columns, *_ = fields(builder, out)
    with emit_loop(builder, rows) as i, emit_loop(builder, columns, LANES) as j:
        target, mask = emit_place(context, builder, out, i, j)

        def read(matrix: Any) -> Any:
            return emit_load(builder, address(context, builder, matrix, i, j), mask)

        emit_store(builder, value(read, i, j), target, mask)


def _scale(context: Any, builder: Any, out: Any, factor: Any, source: Any) -> None:
    spread = emit_splat(builder, factor)
    _map_rows(context, builder, out, lambda read, i, j: builder.fmul(spread, read(source)))


@instructions(_scale)
def scale(out: Matrix, factor: float, source: Matrix) -> None:
    """``out = factor * source``"""


def _copy(context: Any, builder: Any, out: Any, source: Any) -> None:
    _map_rows(context, builder, out, lambda read, i, j: read(source))


@instructions(_copy)
def copy(out: Matrix, source: Matrix) -> None:
    """``out = source``"""


def _accumulate(context: Any, builder: Any, out: Any, factor: Any, source: Any) -> None:
    spread = emit_splat(builder, factor)
    _map_rows(
        context, builder, out, lambda read, i, j: emit_fma(builder, spread, read(source), read(out))
    )


@instructions(_accumulate)
def accumulate(out: Matrix, factor: float, source: Matrix) -> None:
    """``out += factor * source``"""


def _set_diagonal(context: Any, builder: Any, out: Any, value: Any) -> None:
    def entries(read: Any, i: Any, j: Any) -> Any:
        place = emit_splat(builder, builder.sub(i, j))
        here = builder.icmp_signed("==", place.type(list(range(LANES))), place)
        return builder.select(here, emit_splat(builder, value), ZEROS)

    _map_rows(context, builder, out, entries)


@instructions(_set_diagonal)
def set_diagonal(out: Matrix, value: float) -> None:
    """``out = value * I``, which need not be square."""


@routine
def inner(a: Matrix, b: Matrix) -> float:
    """The sum of ``a * b`` over all entries: ``trace(a.T @ b)``."""
    check_shape(a, b.rows, b.columns)
    result = splat(0.0)
    for i in range(a.rows):
        row = splat(0.0)
        for j in range(0, a.columns, LANES):
            row = times_plus(load(a, i, j), load(b, i, j), row)
        result = plus(result, row)
    return total(result)


@helper
def swap_rows(matrix: Matrix, first: int, second: int) -> None:
    for j in range(0, matrix.columns, LANES):
        held = load(matrix, first, j)
        store(matrix, first, j, load(matrix, second, j))
        store(matrix, second, j, held)


@routine
def is_finite(matrix: Matrix) -> bool:
    zeros = splat(0.0)
    for i in range(matrix.rows):
        for j in range(0, matrix.columns, LANES):
            zeros = plus(zeros, times(splat(0.0), load(matrix, i, j)))
    return total(zeros) == 0.0


@routine
def is_equal(a: Matrix, b: Matrix) -> bool:
    for i in range(a.rows):
        differences = 0
        for j in range(a.columns):
            differences += a[i, j] != b[i, j]
        if differences:
            return False
    return True


def _prefetch(context: Any, builder: Any, matrix: Any) -> None:
    own = fields(builder, matrix)
    size = builder.mul(own.rows, own.stride)
    wanted = builder.and_(
        builder.icmp_signed("<=", size, size.type(_MOST_PREFETCHED)),
        builder.icmp_signed("!=", own.ahead, size.type(0)),
    )
    later = builder.gep(own.data, [builder.add(own.ahead, own.ahead)])
    with emit_loop(builder, builder.select(wanted, size, size.type(0)), 8) as line:
        emit_prefetch(builder, later, line)


@instructions(_prefetch)
def prefetch(matrix: Matrix) -> None:
    """Start fetching a small matrix of two steps on, which the processor does not foresee."""
