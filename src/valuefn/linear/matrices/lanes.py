"""A SIMD register of floats as a value in kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar, Protocol

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

from valuefn.core.jit import instructions
from valuefn.linear.matrices.views import Matrix, address, fields

_CHOSEN = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")
#: The floats in one register.
LANES = 8 if "+avx512f" in _FEATURES else 4 if "+avx" in _FEATURES else 2
REGISTER = ir.VectorType(ir.DoubleType(), LANES)
ZEROS = REGISTER([0.0] * LANES)
INDICES = ir.VectorType(cgutils.int32_t, LANES)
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
    return builder.shuffle_vector(first, empty, INDICES([0] * LANES))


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


def emit_place(context: Any, builder: Any, matrix: Any, i: Any, j: Any) -> tuple[Any, Any]:
    left = builder.sub(fields(builder, matrix).columns, j)
    return address(context, builder, matrix, i, j), emit_mask(builder, left)


@instructions(
    lambda context, builder, *place: emit_load(builder, *emit_place(context, builder, *place))
)
def load(matrix: Matrix, i: int, j: int) -> Lanes:
    """The entries of row ``i`` from column ``j`` on, with zeros past its end."""


def _store(context: Any, builder: Any, matrix: Any, i: Any, j: Any, value: Any) -> None:
    emit_store(builder, value, *emit_place(context, builder, matrix, i, j))


@instructions(_store)
def store(matrix: Matrix, i: int, j: int, value: Lanes) -> None:
    """Write to row ``i`` from column ``j`` on, and nothing past its end."""


def _whole(context: Any, builder: Any, matrix: Any, i: Any, j: Any) -> Any:
    return address(context, builder, matrix, i, j, (j.type(1), j.type(LANES)))


@instructions(lambda context, builder, *place: emit_load(builder, _whole(context, builder, *place)))
def load_whole(matrix: Matrix, i: int, j: int) -> Lanes:
    """Like `load`, but quicker, where the row has that many entries left."""


def _store_whole(context: Any, builder: Any, matrix: Any, i: Any, j: Any, value: Any) -> None:
    emit_store(builder, value, _whole(context, builder, matrix, i, j))


@instructions(_store_whole)
def store_whole(matrix: Matrix, i: int, j: int, value: Lanes) -> None:
    """Like `store`, but quicker, where the row has that many entries left."""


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


def _where_positive(context: Any, builder: Any, test: Any, value: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, ZEROS), value, ZEROS)


@instructions(_where_positive)
def where_positive(test: Lanes, value: Lanes) -> Lanes:
    """``where(test > 0, value, 0)``"""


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
        other = INDICES([lane ^ half for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, other))
        half //= 2
    return builder.extract_element(value, cgutils.int32_t(0))


@instructions(_total)
def total(value: Lanes) -> float:
    """The sum of the lanes."""


def emit_prefetch(builder: Any, pointer: Any, offset: Any) -> None:
    flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # read, into the second cache, data
    place = builder.bitcast(builder.gep(pointer, [offset]), cgutils.voidptr_t)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *flags)
