"""How the solver calls a problem's functions, be they machine code or Python.

Each stage is three C functions of one argument, a pointer to a `Call`:

- *values* writes the cost, the constraints and the next state;
- *first* writes an expansion: the Jacobians of the dynamics and the constraints, and the cost's
  Hessian and gradient;
- *second* adds to that Hessian those of the dynamics times ``slope``, and of the constraints times
  ``prices``.

An expansion has a column for each state, one for a constant 1, and one for each action. Its rows
are the dynamics, that constant, the constraints, and then the Hessian, with the gradient in the
constant's row and column. Entries that are always zero, or never read, need not be written.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from valuefn.core.arrays import Floats
from valuefn.core.jit import instructions, kernel
from valuefn.linear.matrices.products import row
from valuefn.linear.matrices.views import Matrix, fields, view

CALL_FIELDS = "point", "slope", "prices", "context", "step", "out"
#: Places in a context.
WIDTH, PARAMETERS = 1, 2
CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Call(ctypes.Structure):
    """``point`` is the state and the action. ``context`` is made by `context_of`."""

    _fields_ = tuple((name, ctypes.c_int64) for name in CALL_FIELDS)


class Layout(NamedTuple):
    """The sizes of a problem.

    A *path* has a row for each step: the state, the action, the cost and ``r`` constraints. So
    *values* can write from a row's cost on, and its last ``n`` results start the next row.
    """

    n: int
    m: int
    n_constraints: int
    n_final_constraints: int
    r: int
    width: int
    expansion_shape: tuple[int, int]

    @classmethod
    def of(cls, n: int, m: int, running: int, final: int) -> Layout:
        r = max(running, final)
        shape = 2 * (n + 1) + m + r, -(-(n + 1 + m) // 8) * 8  # rows start on cache lines
        return cls(n, m, running, final, r, n + m + 1 + r, shape)

    @property
    def columns(self) -> list[int]:
        """Where an expansion has the entries of a point."""
        return [*range(self.n), *range(self.n + 1, self.n + 1 + self.m)]

    def results(self) -> tuple[slice, slice, slice]:
        """Where *values* puts the next state, the cost and the constraints, as in a `Stage`."""
        return slice(1 + self.r, None), slice(0, 1), slice(1, 1 + self.r)


class Addresses(NamedTuple):
    values: int
    first: int
    second: int
    final_values: int
    final_first: int
    final_second: int


class Entries(NamedTuple):
    """The functions for one solve.

    Attributes:
        failures: Python functions leave an exception here, and from then on give NaN.
        owner: Keeps the code alive.
    """

    addresses: Addresses
    failures: list[BaseException]
    owner: object

    def check(self) -> None:
        if self.failures:
            raise self.failures.pop()


class Stages(Protocol):
    """The functions of a problem, ready to be called by address."""

    @property
    def steered(self) -> Sequence[bool]:
        """For each running constraint, False if it is known not to depend on the action."""

    @property
    def may_have_kinks(self) -> bool: ...

    @property
    def smooth(self) -> Addresses | None:
        """The functions with their corners rounded, if they are known to have any."""

    def fits(self, parameters: Floats) -> bool:
        """Whether these parameters can be used without tracing again."""

    def entries(self, parameters: Floats, bounds: Floats) -> Entries: ...


def context_of(parameters: Floats) -> Floats:
    """The number of rows of the parameters, the width of rounded corners, and the parameters."""
    context = np.zeros(PARAMETERS + parameters.size)
    context[0], context[PARAMETERS:] = len(parameters) if parameters.ndim else 1, parameters.ravel()
    return context


def call_once(address: int, point: Floats, context: Floats, step: int, out: Floats) -> None:
    """Call *values* or *first* from Python."""
    call = Call(point.ctypes.data, 0, 0, context.ctypes.data, step, out.ctypes.data)
    CALLBACK(address)(ctypes.addressof(call))


def _emit_call(context: Any, builder: Any, address: Any, *arguments: Any) -> None:
    parts = [
        part if isinstance(part.type, ir.IntType) else fields(builder, part).data
        for part in arguments
    ]
    call = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, parts))
    kind = ir.FunctionType(ir.VoidType(), [call.type])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [call])


@instructions(_emit_call)
def call_stage(
    address: int,
    point: Matrix,
    slope: Matrix,
    prices: Matrix,
    context: Matrix,
    step: int,
    out: Matrix,
) -> None:
    """Call one of a stage's functions from a kernel."""


@kernel
def call_each(address: int, points: Floats, context: Floats, first_step: int, out: Floats) -> None:
    """Call *values* or *first* at each row of ``points``, a step apart, into a row of ``out``."""
    known = view(context)
    for k in range(len(points)):
        call_stage(
            address, row(view(points), k), known, known, known, first_step + k, row(view(out), k)
        )
