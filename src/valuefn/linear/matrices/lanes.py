"""A SIMD register of floats as a value in kernels, and the copies that need nothing more."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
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
_HALF = LANES // 2
REGISTER = ir.VectorType(ir.DoubleType(), LANES)
ZEROS = REGISTER([0.0] * LANES)
_INDICES = ir.VectorType(cgutils.int32_t, LANES)
_MOST_PREFETCHED = 1024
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


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, "llvm.fmuladd.{}", REGISTER, a, b, c)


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


@contextlib.contextmanager
def emit_loop(builder: Any, count: Any, step: int = 1) -> Iterator[Any]:
    """``range(0, count, step)``, not to be unrolled: it is copied into every caller."""
    before = builder.block
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed(">", count, count.type(0)), body, after)
    builder.position_at_end(body)
    index = builder.phi(count.type)
    index.add_incoming(count.type(0), before)
    yield index
    following = builder.add(index, count.type(step))
    index.add_incoming(following, builder.block)
    back = builder.cbranch(builder.icmp_signed("<", following, count), body, after)
    module = builder.module
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    loop.operands = loop, hint  # a loop's description starts with itself
    back.set_metadata("llvm.loop", loop)
    builder.position_at_end(after)


def _place(context: Any, builder: Any, matrix: Any, i: Any, j: Any) -> tuple[Any, Any]:
    left = builder.sub(fields(builder, matrix).columns, j)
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


def _load_diagonal(context: Any, builder: Any, square: Any, j: Any) -> Any:
    left = builder.sub(fields(builder, square).rows, j)
    count = builder.select(builder.icmp_signed("<", left, left.type(LANES)), left, left.type(LANES))
    entries = cgutils.alloca_once_value(builder, ZEROS)
    with emit_loop(builder, count) as lane:
        place = builder.add(j, lane)
        found = emit_splat(builder, builder.load(address(context, builder, square, place, place)))
        builder.store(
            builder.select(emit_mask(builder, lane), builder.load(entries), found), entries
        )
    return builder.select(emit_mask(builder, count), builder.load(entries), ZEROS)


@instructions(_load_diagonal)
def load_diagonal(square: Matrix, j: int) -> Lanes:
    """The diagonal from entry ``j`` on, with zeros past its end."""


@instructions(lambda context, builder, a: emit_call(builder, "llvm.fabs.{}", REGISTER, a))
def magnitude(a: Lanes) -> Lanes:
    """``abs(a)``"""


def _all_within(context: Any, builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(LANES))
    return builder.icmp_signed("==", bits, bits.type(-1))


@instructions(_all_within)
def all_within(a: Lanes, b: Lanes) -> bool:
    """``all(a <= b)``"""


@instructions(lambda context, builder, a, b: builder.fadd(a, b))
def plus(a: Lanes, b: Lanes) -> Lanes:
    """``a + b``"""


@instructions(lambda context, builder, a, b: builder.fsub(a, b))
def minus(a: Lanes, b: Lanes) -> Lanes:
    """``a - b``"""


@instructions(lambda context, builder, a, b: builder.fmul(a, b))
def times(a: Lanes, b: Lanes) -> Lanes:
    """``a * b``"""


@instructions(lambda context, builder, *terms: emit_fma(builder, *terms))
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
        low = _INDICES([LANES + j - half if j & half else j for j in range(LANES)])
        high = _INDICES([LANES + j if j & half else j + half for j in range(LANES)])
        rows = [
            builder.shuffle_vector(rows[i & ~half], rows[i | half], high if i & half else low)
            for i in range(size)
        ]
        half //= 2
    for i, place in enumerate(places(out)):
        lower = _INDICES([j if j < i else LANES + j for j in range(LANES)])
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
        target, mask = _place(context, builder, out, i, j)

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


def emit_prefetch(builder: Any, pointer: Any, offset: Any) -> None:
    flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # read, into the second cache, data
    place = builder.bitcast(builder.gep(pointer, [offset]), cgutils.voidptr_t)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *flags)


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
