"""`Matrix`, a view of rows of floats that a kernel holds in registers.

Views of NumPy arrays are slow to compile and to pass, and each layout compiles anew.
With ``NUMBA_BOUNDSCHECK=1`` every index and block is checked.
"""

from __future__ import annotations

import operator
from typing import Any, ClassVar, NamedTuple, Protocol

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    make_attribute_wrapper,
    models,
    register_model,
)

from valuefn.core.arrays import Floats
from valuefn.core.jit import instructions

CHECKED = bool(numba.config.BOUNDSCHECK)
_ZERO, _ONE = cgutils.intp_t(0), cgutils.intp_t(1)
_LINE = 8  # floats in a cache line


class _ViewType(types.Type):  # type: ignore[misc]
    def can_convert_to(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, _OperandType) else None


class _OperandType(types.Type):  # type: ignore[misc]
    pass


_SIZES = ["rows", "columns", "stride", "ahead"]
# The names hold the layout, so that code cached for another one is never loaded.
_MATRIX, _OPERAND = _ViewType(f"Matrix{_SIZES}"), _OperandType(f"Operand{_SIZES}")


class Operand(Protocol):
    """The left factor of a product: a `Matrix`, or one that is `transposed`."""

    numba_type: ClassVar[Any] = _OPERAND
    rows: int
    columns: int
    stride: int


class Matrix(Operand, Protocol):
    """Contiguous rows, ``stride`` floats apart. A vector is a matrix of one row."""

    numba_type: ClassVar[Any] = _MATRIX

    def __getitem__(self, index: tuple[int, int]) -> float: ...

    def __setitem__(self, index: tuple[int, int], value: float) -> None: ...


def _register(kind: Any, fields: list[str]) -> None:
    members = [("data", types.CPointer(types.float64)), *((name, types.intp) for name in fields)]
    register_model(kind)(lambda manager, own: models.StructModel(manager, own, members))
    for name in fields:
        make_attribute_wrapper(kind, name, name)


_register(_ViewType, _SIZES)
_register(_OperandType, [*_SIZES, "step"])


class Fields(NamedTuple):
    """The LLVM values in a view.

    Attributes:
        ahead: How far off the next step's matrix lies, or 0. A product fetches it meanwhile.
        step: The distance between the entries of a row.
    """

    data: Any
    rows: Any
    columns: Any
    stride: Any
    ahead: Any = _ZERO
    step: Any = _ONE

    def as_matrix(self, builder: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, self[:-1])

    def as_operand(self, builder: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, self)


def fields(builder: Any, view: Any) -> Fields:
    return Fields(*(builder.extract_value(view, index) for index in range(len(view.type))))


def require(context: Any, builder: Any, *pairs: tuple[Any, Any]) -> None:
    """When checking bounds, raise unless ``0 <= low <= high`` for each pair."""
    for low, high in pairs if CHECKED else ():
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">", low, high)):
            context.call_conv.return_user_exc(builder, IndexError, ("outside the matrix",))


def address(context: Any, builder: Any, view: Any, i: Any, j: Any, extent: Any = None) -> Any:
    """Where entry ``i, j`` lies. ``extent`` is the rows and columns to be used from there."""
    data, rows, columns, stride, *_ = fields(builder, view)
    height, width = extent or (_ONE, _ONE)
    ends = (builder.add(i, height), rows), (builder.add(j, width), columns)
    require(context, builder, (i, rows), (j, columns), *ends)
    return builder.gep(data, [builder.add(builder.mul(i, stride), j)])


def _view(builder: Any, *parts: Any) -> Any:
    return Fields(*parts).as_matrix(builder)


@lower_cast(_ViewType, _OperandType)  # type: ignore[untyped-decorator]
def _as_operand(context: Any, builder: Any, given: Any, wanted: Any, view: Any) -> Any:
    return fields(builder, view).as_operand(builder)


_INDEX = types.UniTuple(types.intp, 2)


@infer_global(operator.getitem)
@infer_global(operator.setitem)
class _Indexing(AbstractTemplate):  # type: ignore[misc]
    def generic(self, arguments: Any, keywords: Any) -> Any:
        if arguments[0] != _MATRIX:
            return None
        if len(arguments) == 2:
            return types.float64(_MATRIX, _INDEX)
        return types.void(_MATRIX, _INDEX, types.float64)


@lower_builtin(operator.getitem, _MATRIX, _INDEX)  # type: ignore[untyped-decorator]
@lower_builtin(operator.setitem, _MATRIX, _INDEX, types.float64)  # type: ignore[untyped-decorator]
def _index(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    view, index, *value = arguments
    entry = address(context, builder, view, *cgutils.unpack_tuple(builder, index))
    if not value:
        return builder.load(entry)
    builder.store(value[0], entry)
    return context.get_dummy_value()


@intrinsic  # type: ignore[untyped-decorator]
def view(context: Any, array: Any) -> Any:
    """A contiguous array as a matrix: its first axis gives the rows, unless it has only one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = context.make_array(array)(context, builder, arguments[0])
        rows, *rest = [_ONE] * (array.ndim == 1) + cgutils.unpack_tuple(builder, given.shape)
        columns = _ONE
        for length in rest:
            columns = builder.mul(columns, length)
        return _view(builder, given.data, rows, columns, columns)

    if array.is_c_contig and array.dtype == types.float64:
        return _MATRIX(array), generate
    return None


def _in_stack(stack: Any, direction: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = context.make_array(stack)(context, builder, arguments[0])
        count, rows, columns = cgutils.unpack_tuple(builder, given.shape)
        require(context, builder, (_ONE, count))
        last, size = builder.sub(count, _ONE), builder.mul(rows, columns)
        varies = builder.icmp_unsigned("<", arguments[1], last)
        data = builder.gep(
            given.data, [builder.mul(builder.select(varies, arguments[1], last), size)]
        )
        ahead = builder.select(varies, builder.mul(size, size.type(direction)), _ZERO)
        return _view(builder, data, rows, columns, columns, ahead)

    if stack.is_c_contig and stack.ndim == 3 and stack.dtype == types.float64:
        return _MATRIX(stack, types.intp), generate
    return None


@intrinsic  # type: ignore[untyped-decorator]
def at(context: Any, stack: Any, t: Any) -> Any:
    """Matrix ``t`` of a three-dimensional array. The last one serves for all later steps."""
    return _in_stack(stack, 1)


@intrinsic  # type: ignore[untyped-decorator]
def back_at(context: Any, stack: Any, t: Any) -> Any:
    """`at`, in a sweep that goes on to the step before."""
    return _in_stack(stack, -1)


def _block(context: Any, builder: Any, whole: Any, i: Any, j: Any, *shape: Any) -> Any:
    corner = address(context, builder, whole, i, j, shape)
    return _view(builder, corner, *shape, fields(builder, whole).stride)


@instructions(_block)
def block(whole: Matrix, i: int, j: int, rows: int, columns: int) -> Matrix:
    """``whole[i : i + rows, j : j + columns]``"""


def _transposed(context: Any, builder: Any, matrix: Any) -> Any:
    data, rows, columns, stride, ahead, step = fields(builder, matrix)
    return Fields(data, columns, rows, step, ahead, stride).as_operand(builder)


@instructions(_transposed)
def transposed(matrix: Matrix) -> Operand:
    """The transpose as the left factor of a product, with nothing moved."""


def _entry(context: Any, builder: Any, operand: Any, i: Any, j: Any) -> Any:
    data, rows, columns, stride, _, step = fields(builder, operand)
    require(context, builder, (builder.add(i, _ONE), rows), (builder.add(j, _ONE), columns))
    offset = builder.add(builder.mul(i, stride), builder.mul(j, step))
    return builder.load(builder.gep(data, [offset]))


@instructions(_entry)
def entry(operand: Operand, i: int, j: int) -> float:
    """``operand[i, j]``"""


def _repeated(context: Any, builder: Any, row: Any, count: Any) -> Any:
    data, rows, columns, stride, *_ = fields(builder, row)
    single = builder.icmp_signed("==", rows, _ONE)
    return _view(builder, data, count, columns, builder.select(single, _ZERO, stride))


@instructions(_repeated)
def repeated(row: Matrix, count: int) -> Matrix:
    """One row, ``count`` times over. A matrix that has ``count`` rows stays as it is."""


def _scratch(context: Any, builder: Any, work: Any, slot: Any, rows: Any, columns: Any) -> Any:
    stride = builder.and_(builder.add(columns, _ONE.type(_LINE - 1)), _ONE.type(-_LINE))
    size = builder.add(builder.mul(rows, stride), _ONE.type(_LINE))
    start = builder.ptrtoint(address(context, builder, work, slot, _ZERO, (_ONE, size)), _ONE.type)
    aligned = builder.and_(builder.add(start, _ONE.type(8 * _LINE - 1)), _ONE.type(-8 * _LINE))
    data = builder.inttoptr(aligned, fields(builder, work).data.type)
    return _view(builder, data, rows, columns, stride)


@instructions(_scratch)
def scratch(work: Matrix, slot: int, rows: int, columns: int) -> Matrix:
    """A matrix in one slot of a `workspace`, whose rows start on cache lines."""


def workspace(slots: int, rows: int, columns: int) -> Floats:
    """Room for ``slots`` matrices of at most this shape. Pages never used cost no memory."""
    return np.empty((slots, rows * (columns + _LINE) + _LINE))
