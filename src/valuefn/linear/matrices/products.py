"""Matrix products, from tiles of the result that stay in registers.

The result may be the ``base`` that is added to, but neither of the factors.
"""

from __future__ import annotations

import itertools
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import get_cython_function_address

from valuefn.core.jit import helper, instructions, routine
from valuefn.linear.matrices.entries import check_shape, copy, mirror
from valuefn.linear.matrices.lanes import (
    LANES,
    ZEROS,
    emit_call,
    emit_fma,
    emit_load,
    emit_loop,
    emit_mask,
    emit_prefetch,
    emit_splat,
    emit_store,
    load,
    minus,
    plus,
    product_error,
    splat,
    store,
    times,
)
from valuefn.linear.matrices.views import Fields, Matrix, Operand, block, entry, fields

_WIDEST = 3  # registers across a tile
_HEIGHTS = (8, 4, 2, 1) if LANES == 8 else (4, 2, 1)  # AVX-512 has twice the registers
_STRIP = _WIDEST * LANES
# From this many multiplications BLAS wins, by its packing and its threads, or by not masking.
_BLAS_FROM = 320**3 if LANES > 2 else 12**3
_INLINE_DEPTH = 5  # up to which a call costs more than the product
_int = cgutils.intp_t

binding.add_symbol(
    "valuefn.dgemm", get_cython_function_address("scipy.linalg.cython_blas", "dgemm")
)


def _emit_stream(builder: Any, rows_done: Any, left: Fields, right: Fields) -> tuple[Any, Any]:
    """Where a tile's share of the next step's factor starts, and its floats for each term."""
    of_right = builder.icmp_signed("!=", right.ahead, _int(0))
    ahead = builder.select(of_right, right.ahead, left.ahead)
    start = builder.gep(builder.select(of_right, right.data, left.data), [ahead])
    size = builder.select(builder.icmp_signed("<", ahead, _int(0)), builder.neg(ahead), ahead)
    # A large product has the time to fetch more slowly than a cache line for each term.
    pace = builder.select(builder.icmp_signed(">", left.columns, _int(128)), _int(2), _int(8))
    tiles_done = builder.udiv(rows_done, _int(_HEIGHTS[0]))
    offset = builder.mul(builder.mul(tiles_done, left.columns), pace)
    inside = builder.icmp_signed("<", offset, size)
    offset, pace = (builder.select(inside, value, _int(0)) for value in (offset, pace))
    return builder.gep(start, [offset]), pace


def _emit_tile(builder: Any, height: int, width: int, i: Any, j: Any, operands: Any) -> None:
    out, base, sign, left, right, rows_done = operands
    last = emit_mask(builder, builder.sub(builder.sub(out.columns, j), _int((width - 1) * LANES)))
    masks = [*[None] * (width - 1), last]
    rows = [builder.add(i, _int(row)) for row in range(height)]
    is_full = (height, width) == (_HEIGHTS[0], _WIDEST)

    def place(matrix: Fields, row: Any, part: int) -> tuple[Any, Any]:
        offset = builder.add(builder.mul(row, matrix.stride), builder.add(j, _int(part * LANES)))
        return builder.gep(matrix.data, [offset]), masks[part]

    cells = list(itertools.product(range(height), range(width)))
    sums = {cell: cgutils.alloca_once_value(builder, ZEROS) for cell in cells}

    def add_to(cell: tuple[int, int], a: Any, b: Any) -> None:
        builder.store(emit_fma(builder, a, b, builder.load(sums[cell])), sums[cell])

    if is_full:
        stream, pace = _emit_stream(builder, builder.add(rows_done, i), left, right)
        with builder.if_then(builder.icmp_signed("!=", base.ahead, _int(0))):
            for row, part in cells:
                emit_prefetch(builder, place(base, rows[row], part)[0], base.ahead)
    with emit_loop(builder, left.columns) as k:
        if is_full:
            emit_prefetch(builder, stream, builder.mul(k, pace))
        across = [emit_load(builder, *place(right, k, part)) for part in range(width)]
        column = builder.gep(left.data, [builder.mul(k, left.step)])
        for row in range(height):
            entry = builder.load(builder.gep(column, [builder.mul(rows[row], left.stride)]))
            for part in range(width):
                add_to((row, part), emit_splat(builder, entry), across[part])
    with builder.if_then(builder.fcmp_ordered("!=", sign, sign.type(0))):
        for row, part in cells:
            terms = builder.load(sums[row, part]), emit_load(builder, *place(base, rows[row], part))
            builder.store(emit_fma(builder, emit_splat(builder, sign), *terms), sums[row, part])
    for row, part in cells:
        emit_store(builder, builder.load(sums[row, part]), *place(out, rows[row], part))


def _emit_strip(
    context: Any, builder: Any, j: Any, stop: Any, rows_done: Any, sign: Any, *views: Any
) -> None:
    out, base, left, right = (fields(builder, view) for view in views)
    remaining = builder.sub(out.columns, j)
    done = builder.append_basic_block()
    for width in range(1, _WIDEST + 1):
        fits = builder.icmp_signed("<=", remaining, _int(width * LANES))
        with builder.if_then(fits if width < _WIDEST else cgutils.true_bit):
            start = _int(0)
            for height in _HEIGHTS:
                end = builder.and_(stop, _int(-height))
                with cgutils.for_range_slice(builder, start, end, _int(height)) as (i, _):
                    _emit_tile(
                        builder, height, width, i, j, (out, base, sign, left, right, rows_done)
                    )
                start = end
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)


@instructions(_emit_strip)
def _strip(
    j: int,
    stop: int,
    rows_done: int,
    sign: float,
    out: Matrix,
    base: Matrix,
    left: Operand,
    right: Matrix,
) -> None:
    """Compute the rows before ``stop`` of the `_STRIP` columns from ``j`` on."""


def _emit_narrow(context: Any, builder: Any, sign: Any, *views: Any) -> None:
    out, base, left, right = (fields(builder, view) for view in views)
    mask, terms = emit_mask(builder, out.columns), []
    for k in map(_int, range(_INLINE_DEPTH)):  # a term past the depth is the first, times zeros
        used = builder.icmp_signed("<", k, left.columns)
        across = builder.gep(right.data, [builder.mul(k, right.stride)])
        column = builder.gep(left.data, [builder.select(used, builder.mul(k, left.step), _int(0))])
        terms.append(
            (column, emit_load(builder, across, builder.select(used, mask, mask.type(None))))
        )
    with emit_loop(builder, out.rows) as i:
        halves = [ZEROS, ZEROS]  # two short chains of additions finish sooner than a long one
        for k, (column, across) in enumerate(terms):
            entry = builder.load(builder.gep(column, [builder.mul(i, left.stride)]))
            halves[k % 2] = emit_fma(builder, emit_splat(builder, entry), across, halves[k % 2])
        bare = builder.fcmp_ordered("==", sign, sign.type(0))
        start = builder.gep(base.data, [builder.mul(i, base.stride)])
        product = builder.fadd(*halves)
        added = emit_fma(
            builder, emit_splat(builder, sign), product, emit_load(builder, start, mask)
        )
        target = builder.gep(out.data, [builder.mul(i, out.stride)])
        emit_store(builder, builder.select(bare, product, added), target, mask)


@instructions(_emit_narrow)
def _narrow(sign: float, out: Matrix, base: Matrix, left: Operand, right: Matrix) -> None:
    """Compute a result that is one register wide, with the right factor held in registers."""


def _emit_dgemm(context: Any, builder: Any, sign: Any, keep: Any, *views: Any) -> None:
    def by_reference(value: Any) -> Any:
        value = builder.trunc(value, cgutils.int32_t) if value.type == _int else value
        return cgutils.alloca_once_value(builder, value)

    # BLAS stores by columns, so it is asked for the transpose: right.T @ left.T.
    out, left, right = (fields(builder, view) for view in views)
    plain, letter = builder.icmp_signed("==", left.step, _int(1)), cgutils.int8_t
    plain = builder.and_(plain, builder.icmp_signed(">=", left.stride, left.columns))
    form = builder.select(plain, letter(ord("N")), letter(ord("T")))
    arguments = [
        *map(by_reference, (letter(ord("N")), form, out.columns, out.rows, left.columns, sign)),
        *(right.data, by_reference(right.stride)),
        *(left.data, by_reference(builder.select(plain, left.stride, left.step))),
        *(by_reference(keep), out.data, by_reference(out.stride)),
    ]
    emit_call(builder, "valuefn.dgemm", ir.VoidType(), *arguments)


@instructions(_emit_dgemm)
def _dgemm(sign: float, keep: float, out: Matrix, left: Operand, right: Matrix) -> None:
    """``out = keep * out + sign * left @ right``"""


@routine
def _wide(
    out: Matrix, base: Matrix, sign: float, left: Operand, right: Matrix, upper: bool
) -> None:
    if out.rows * out.columns * right.rows < _BLAS_FROM or left.stride == 0:
        rows_done = 0
        for j in range(0, out.columns, _STRIP):
            stop = j + _STRIP if upper and j + _STRIP < out.rows else out.rows
            _strip(j, stop, rows_done, sign, out, base, left, right)
            rows_done += stop
    elif sign == 0.0:
        _dgemm(1.0, 0.0, out, left, right)
    else:
        copy(out, base)
        _dgemm(sign, 1.0, out, left, right)


@helper
def _product(
    out: Matrix, base: Matrix, sign: float, left: Operand, right: Matrix, upper: bool
) -> None:
    """``out = base + sign * left @ right``; a sign of 0 stands for the bare product."""
    check_shape(out, left.rows, right.columns)
    check_shape(base, out.rows, out.columns)
    check_shape(right, left.columns, out.columns)
    if out.columns <= LANES and 0 < right.rows <= _INLINE_DEPTH:
        _narrow(sign, out, base, left, right)
    else:
        _wide(out, base, sign, left, right, upper)


@helper
def multiply(out: Matrix, left: Operand, right: Matrix) -> None:
    """``out = left @ right``"""
    _product(out, out, 0.0, left, right, False)


@helper
def multiply_add(out: Matrix, base: Matrix, sign: float, left: Operand, right: Matrix) -> None:
    """``out = base + sign * left @ right``, for a ``sign`` other than 0."""
    _product(out, base, sign, left, right, False)


@helper
def upper_add(out: Matrix, base: Matrix, sign: float, left: Operand, right: Matrix) -> None:
    """`multiply_add` at half the work: only the upper triangle of the result is meaningful."""
    _product(out, base, sign, left, right, True)


@helper
def symmetric_add(out: Matrix, base: Matrix, sign: float, left: Operand, right: Matrix) -> None:
    """`multiply_add` for a result known to be symmetric, which it then is exactly."""
    _product(out, base, sign, left, right, True)
    mirror(out)


@helper
def symmetric_product(out: Matrix, left: Operand, right: Matrix) -> None:
    symmetric_add(out, out, 0.0, left, right)


@routine
def add_exact_product(
    high: Matrix, low: Matrix, sign: float, left: Operand, right: Matrix, half: bool
) -> None:
    """``high + low += sign * left @ right``, to about 32 digits, for a ``sign`` of 1 or -1.

    With ``half``, only the upper triangle of the result is meaningful.
    """
    for j in range(0, high.columns, LANES):
        for i in range(min(j + LANES, high.rows) if half else high.rows):
            upper, lower = load(high, i, j), load(low, i, j)
            for k in range(right.rows):
                a, b = splat(sign * entry(left, i, k)), load(right, k, j)
                term = times(a, b)
                after = plus(upper, term)
                taken = minus(after, upper)
                lost = plus(minus(upper, minus(after, taken)), minus(term, taken))
                upper, lower = after, plus(lower, plus(lost, product_error(a, b, term)))
            store(high, i, j, upper)
            store(low, i, j, lower)


@helper
def row(matrix: Matrix, i: int) -> Matrix:
    return block(matrix, i, 0, 1, matrix.columns)
