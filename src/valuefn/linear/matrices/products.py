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
from valuefn.linear.matrices.lanes import (
    LANES,
    ZEROS,
    check_shape,
    copy,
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
    mirror,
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
_INLINE_UP_TO = 32  # entries of the left factor, for which a call costs more than tiles save
_int = cgutils.intp_t

binding.add_symbol(
    "valuefn.dgemm", get_cython_function_address("scipy.linalg.cython_blas", "dgemm")
)


def _emit_stream(builder: Any, i: Any, j: Any, out: Fields, left: Fields, right: Fields) -> Any:
    """Where this tile's share of the next step's factor starts, and its floats for each term."""
    of_right = builder.icmp_signed("!=", right.ahead, _int(0))
    ahead = builder.select(of_right, right.ahead, left.ahead)
    start = builder.gep(builder.select(of_right, right.data, left.data), [ahead])
    varies = builder.icmp_signed("!=", ahead, _int(0))
    long = builder.icmp_signed(">", out.rows, _int(128))
    pace = builder.select(varies, builder.select(long, _int(2), _int(8)), _int(0))
    rows_done = builder.add(builder.mul(builder.udiv(j, _int(_STRIP)), out.rows), i)
    terms_done = builder.mul(builder.udiv(rows_done, _int(_HEIGHTS[0])), left.columns)
    offset, size = (
        builder.mul(terms_done, pace),
        builder.mul(
            ahead, builder.select(builder.icmp_signed("<", ahead, _int(0)), _int(-1), _int(1))
        ),
    )
    inside = builder.icmp_signed("<", offset, size)
    return builder.gep(start, [builder.select(inside, offset, _int(0))]), builder.select(
        inside, pace, _int(0)
    )


def _emit_tile(builder: Any, height: int, width: int, i: Any, j: Any, operands: Any) -> None:
    out, base, sign, left, right = operands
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
        stream, pace = _emit_stream(builder, i, j, out, left, right)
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


def _emit_strip(context: Any, builder: Any, j: Any, stop: Any, sign: Any, *views: Any) -> None:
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
                    _emit_tile(builder, height, width, i, j, (out, base, sign, left, right))
                start = end
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)


@instructions(_emit_strip)
def _strip(
    j: int, stop: int, sign: float, out: Matrix, base: Matrix, left: Operand, right: Matrix
) -> None:
    """Compute the rows before ``stop`` of the `_STRIP` columns from ``j`` on."""


def _emit_narrow(context: Any, builder: Any, sign: Any, *views: Any) -> None:
    out, base, left, right = (fields(builder, view) for view in views)
    with emit_loop(builder, out.rows) as i:
        _emit_tile(builder, 1, 1, i, _int(0), (out, base, sign, left, right))


@instructions(_emit_narrow)
def _narrow(sign: float, out: Matrix, base: Matrix, left: Operand, right: Matrix) -> None:
    """Compute a result that is one register wide, a row at a time."""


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
        for j in range(0, out.columns, _STRIP):
            stop = j + _STRIP if upper and j + _STRIP < out.rows else out.rows
            _strip(j, stop, sign, out, base, left, right)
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
    if out.columns <= LANES and out.rows * right.rows <= _INLINE_UP_TO:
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
