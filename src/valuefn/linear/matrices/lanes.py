"""A SIMD register of floats as a value in kernels, and the copies that need nothing more."""

from __future__ import annotations

from typing import Any, ClassVar, Protocol

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

from valuefn.core.jit import helper, instructions, routine
from valuefn.linear.matrices.views import CHECKED, Matrix, address, block, fields

_CHOSEN = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")
#: The floats in one register.
LANES = 8 if "+avx512f" in _FEATURES else 4 if "+avx" in _FEATURES else 2
REGISTER = ir.VectorType(ir.DoubleType(), LANES)
ZEROS = REGISTER([0.0] * LANES)
_INDICES = ir.VectorType(cgutils.int32_t, LANES)
_ALIGNMENT = cgutils.int32_t(8)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


register_model(_LanesType)(lambda manager, own: models.PrimitiveModel(manager, own, REGISTER))


class Lanes(Protocol):
    """`LANES` neighbouring entries of a row."""

    numba_type: ClassVar[Any] = _LanesType("Lanes")


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    callee = cgutils.get_or_insert_function(builder.module, kind, name.format(f"v{LANES}f64"))
    return builder.call(callee, arguments)


def emit_splat(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, _INDICES([0] * LANES))


def emit_mask(builder: Any, count: Any) -> Any:
    """True in the first ``count`` lanes."""
    limits = emit_splat(builder, count)
    return builder.icmp_signed("<", limits.type(list(range(LANES))), limits)


def emit_load(builder: Any, pointer: Any, mask: Any = None) -> Any:
    pointer = builder.bitcast(pointer, REGISTER.as_pointer())
    if mask is None:
        return builder.load(pointer, align=8, typ=REGISTER)
    return emit_call(builder, "llvm.masked.load.{}.p0", REGISTER, pointer, _ALIGNMENT, mask, ZEROS)


def emit_store(builder: Any, value: Any, pointer: Any, mask: Any = None) -> None:
    pointer = builder.bitcast(pointer, REGISTER.as_pointer())
    if mask is None:
        builder.store(value, pointer, align=8)
    else:
        name = "llvm.masked.store.{}.p0"
        emit_call(builder, name, ir.VoidType(), value, pointer, _ALIGNMENT, mask)


def _place(context: Any, builder: Any, matrix: Any, i: Any, j: Any) -> tuple[Any, Any]:
    left = builder.sub(fields(builder, matrix)[2], j)
    return address(context, builder, matrix, i, j), emit_mask(builder, left)


@instructions(
    lambda context, builder, *place: emit_load(builder, *_place(context, builder, *place))
)
def load(matrix: Matrix, i: int, j: int) -> Lanes:
    """The entries of row ``i`` from column ``j`` on, with zeros past its end."""


def _store(context: Any, builder: Any, matrix: Any, i: Any, j: Any, value: Any) -> None:
    emit_store(builder, value, *_place(context, builder, matrix, i, j))


@instructions(_store)
def store(matrix: Matrix, i: int, j: int, value: Lanes) -> None:
    """Write to row ``i`` from column ``j`` on, and nothing past its end."""


@instructions(lambda context, builder, value: emit_splat(builder, value))
def splat(value: float) -> Lanes:
    """``value`` in every lane."""


@instructions(lambda context, builder, value, index: builder.extract_element(value, index))
def lane(value: Lanes, index: int) -> float:
    """One entry of a register."""


@instructions(lambda context, builder, a, b: builder.fadd(a, b))
def plus(a: Lanes, b: Lanes) -> Lanes:
    """``a + b``"""


@instructions(lambda context, builder, a, b: builder.fsub(a, b))
def minus(a: Lanes, b: Lanes) -> Lanes:
    """``a - b``"""


@instructions(lambda context, builder, a, b: builder.fmul(a, b))
def times(a: Lanes, b: Lanes) -> Lanes:
    """``a * b``"""


@instructions(
    lambda context, builder, *terms: emit_call(builder, "llvm.fmuladd.{}", REGISTER, *terms)
)
def times_plus(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """``a * b + c``, in one instruction where there is one."""


def _product_error(context: Any, builder: Any, a: Any, b: Any, rounded: Any) -> Any:
    return emit_call(builder, "llvm.fma.{}", REGISTER, a, b, builder.fneg(rounded))


@instructions(_product_error)
def product_error(a: Lanes, b: Lanes, rounded: Lanes) -> Lanes:
    """``a * b - rounded``, exactly."""


def _total(context: Any, builder: Any, value: Any) -> Any:
    half = LANES // 2
    while half:
        other = _INDICES([lane ^ half for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, other))
        half //= 2
    return builder.extract_element(value, cgutils.int32_t(0))


@instructions(_total)
def total(value: Lanes) -> float:
    """The sum of the lanes."""


def _flip(context: Any, builder: Any, out: Any, source: Any, diagonal: Any) -> None:
    def places(matrix: Any) -> list[tuple[Any, Any]]:
        data, rows, columns, stride = fields(builder, matrix)
        found = []
        for i in map(cgutils.intp_t, range(LANES)):
            width = builder.select(builder.icmp_signed("<", i, rows), columns, columns.type(0))
            found.append((builder.gep(data, [builder.mul(i, stride)]), emit_mask(builder, width)))
        return found

    given = [emit_load(builder, *place) for place in places(source)]
    rows, half = given, LANES // 2
    while half:  # exchange the off-diagonal blocks of each size in turn
        low = _INDICES([LANES + j - half if j & half else j for j in range(LANES)])
        high = _INDICES([LANES + j if j & half else j + half for j in range(LANES)])
        rows = [
            builder.shuffle_vector(rows[i & ~half], rows[i | half], high if i & half else low)
            for i in range(LANES)
        ]
        half //= 2
    for i, place in enumerate(places(out)):
        lower = _INDICES([j if j < i else LANES + j for j in range(LANES)])
        mirrored = builder.shuffle_vector(rows[i], given[i], lower)
        emit_store(builder, builder.select(diagonal, mirrored, rows[i]), *place)


@instructions(_flip)
def _flip_corner(out: Matrix, source: Matrix, diagonal: bool) -> None:
    """Transpose the first `LANES` rows and columns; on a ``diagonal``, keep the upper half."""


@helper
def check_shape(matrix: Matrix, rows: int, columns: int) -> None:
    if CHECKED and (matrix.rows != rows or matrix.columns != columns):
        raise IndexError("the shapes differ")


@routine
def transpose(out: Matrix, source: Matrix) -> None:
    check_shape(out, source.columns, source.rows)
    for i in range(0, out.rows, LANES):
        for j in range(0, out.columns, LANES):
            height, width = out.rows - i, out.columns - j
            _flip_corner(block(out, i, j, height, width), block(source, j, i, width, height), False)


@routine
def mirror(square: Matrix) -> None:
    """Copy the upper triangle to the lower."""
    n = square.rows
    for i in range(0, n, LANES):
        for j in range(0, i + 1, LANES):
            lower, upper = block(square, i, j, n - i, n - j), block(square, j, i, n - j, n - i)
            _flip_corner(lower, upper, i == j)


@routine
def scale(out: Matrix, factor: float, source: Matrix) -> None:
    """``out = factor * source``"""
    check_shape(out, source.rows, source.columns)
    for i in range(out.rows):
        for j in range(0, out.columns, LANES):
            store(out, i, j, times(splat(factor), load(source, i, j)))


@helper
def copy(out: Matrix, source: Matrix) -> None:
    scale(out, 1.0, source)


@routine
def accumulate(out: Matrix, factor: float, source: Matrix) -> None:
    """``out += factor * source``"""
    check_shape(out, source.rows, source.columns)
    for i in range(out.rows):
        for j in range(0, out.columns, LANES):
            store(out, i, j, times_plus(splat(factor), load(source, i, j), load(out, i, j)))


@routine
def set_diagonal(out: Matrix, value: float) -> None:
    """``out = value * I``, which need not be square."""
    for i in range(out.rows):
        for j in range(0, out.columns, LANES):
            store(out, i, j, splat(0.0))
        if i < out.columns:
            out[i, i] = value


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
def is_equal(a: Matrix, b: Matrix) -> bool:
    for i in range(a.rows):
        differences = 0
        for j in range(a.columns):
            differences += a[i, j] != b[i, j]
        if differences:
            return False
    return True
