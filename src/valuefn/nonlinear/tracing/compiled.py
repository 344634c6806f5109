"""A problem's stages as machine code: values, first derivatives and second derivatives."""

from __future__ import annotations

import functools
import threading
from typing import Any

import casadi

from valuefn.core.arrays import Floats
from valuefn.nonlinear.functions import Functions
from valuefn.nonlinear.stages import PARAMETERS, WIDTH, Addresses, Entries
from valuefn.nonlinear.tracing.machine_code import Body, Loader, MachineCode
from valuefn.nonlinear.tracing.smoothing import has_kinks, smoothed
from valuefn.nonlinear.tracing.trace import Trace

_CASADI = threading.RLock()  # its expressions share nodes whose counts are not atomic


class CompiledStages:
    """Implements `stages.Stages`."""

    def __init__(self, functions: Functions, parameters: Floats, *, curvature: bool = True) -> None:
        self._layout, self._shape = functions.layout, parameters.shape
        self._code: list[MachineCode] = []
        self._curvature = curvature
        with _CASADI:
            self._trace = trace = Trace(self._layout.n, self._layout.m, parameters.shape)
            self._traced = [[trace.of(user) for user in stage] for stage in functions.stages]
            self.may_have_kinks = any(has_kinks(part) for stage in self._traced for part in stage)
            self._width = casadi.SX.sym("width")
            self.addresses = self._compile_all(self._traced)
            self.steered = casadi.which_depends(self._traced[0][2], trace.action, 1, True)
            self._has_fixed_length = trace.parameters.has_fixed_length

    def fits(self, parameters: Floats) -> bool:
        if self._has_fixed_length:
            return parameters.shape == self._shape
        return parameters.shape[1:] == self._shape[1:] and parameters.ndim == len(self._shape)

    def entries(self, parameters: Floats, bounds: Floats) -> Entries:
        return Entries(self.addresses, [], self)

    @functools.cached_property
    def smooth(self) -> Addresses | None:
        if not self.may_have_kinks:
            return None
        with _CASADI:
            point = casadi.vertcat(self._trace.state, self._trace.action)
            return self._compile_all(
                [
                    [smoothed(column, point, self._width) for column in stage]
                    for stage in self._traced
                ]
            )

    def _compile_all(self, stages: list[list[Any]]) -> Addresses:
        bodies = [body for stage in stages for body in self._bodies(self._trace, *stage)]
        self._code.append(MachineCode({body.name: body for body in bodies}.values()))
        return Addresses(*(self._code[-1].addresses[body.name] for body in bodies))

    def _bodies(self, trace: Trace, following: Any, cost: Any, limits: Any) -> list[Body]:
        layout, cost = self._layout, cost if cost.numel() else casadi.SX(1, 1)
        n, r, point = layout.n, layout.r, casadi.vertcat(trace.state, trace.action)
        inputs = point, casadi.SX.sym("slope", n), casadi.SX.sym("prices", r)
        moved, limits = _padded(following, n), _padded(limits, r)
        values = casadi.densify(casadi.vertcat(cost, limits, following))
        slopes = casadi.jacobian(casadi.vertcat(moved, casadi.SX(1, 1), limits), point)
        gradient = casadi.jacobian(cost, point)
        first = second = self._function(
            trace, inputs, self._expansion(slopes, gradient, cost, point)
        )
        if self._curvature and (following.numel() or limits.nnz()):
            whole = cost + casadi.dot(inputs[1], moved) + casadi.dot(inputs[2], limits)
            second = self._function(trace, inputs, self._expansion(slopes, gradient, whole, point))
        return [self._function(trace, inputs, values, exact=True), first, second]

    def _expansion(self, slopes: Any, gradient: Any, curved: Any, point: Any) -> Any:
        """Lay the derivatives out as `stages` describes, with rows and columns exchanged."""
        n, (rows, width) = self._layout.n, self._layout.expansion_shape
        upper: Any = casadi.triu(casadi.hessian(curved, point)[0])
        hessian: Any = casadi.triu2symm(upper)
        out, columns, first = casadi.SX(rows, width), self._layout.columns, slopes.size1()
        out[:first, columns] = slopes
        out[first : first + n, :n] = upper[:n, :n]
        out[first : first + n, n] = gradient[0, :n].T
        out[first + n + 1 :, columns] = hessian[n:, :]
        out[first + n + 1 :, n] = gradient[0, n:].T
        return out.T

    def _function(
        self, trace: Trace, inputs: tuple[Any, ...], result: Any, *, exact: bool = False
    ) -> Body:
        """Return code that writes the result's nonzero entries, column after column."""
        body, parameters = Body(exact=exact), trace.parameters
        step = body.line(f"sitofp i64 {body.fields['step']} to double")
        symbols = [
            *inputs,
            trace.step,
            self._width,
            parameters.whole,
            *(row for _, row in parameters.rows),
        ]
        loaders = [
            *(body.reader(body.fields[name]) for name in ("point", "slope", "prices")),
            lambda _: step,
            body.reader(body.fields["context"], WIDTH),
            body.reader(body.fields["context"], PARAMETERS),
            *(_row_reader(body, trace, step, *lookup) for lookup in parameters.rows),
        ]
        places = result.sparsity().find()
        function = casadi.Function("stage", symbols, [result], {"cse": True})
        body.transcribe(function, loaders, lambda k, value: body.store(places[k], value))
        return body


def _padded(column: Any, size: int) -> Any:
    return casadi.vertcat(column, casadi.SX(size - column.numel(), 1))


def _row_reader(body: Body, trace: Trace, step: str, index: Any, row: Any) -> Loader:
    """Read the row that ``index`` picks: from the end if negative, and the last if past it."""
    count = casadi.SX.sym("count")
    wrapped = casadi.floor(index + (index < 0) * count)
    held = casadi.if_else(wrapped >= 0, casadi.fmin(wrapped, count - 1), 0)
    function = casadi.Function("start", [trace.step, count], [PARAMETERS + held * row.numel()])
    found: list[str] = []
    loaders = [lambda _: step, body.reader(body.fields["context"])]
    body.transcribe(function, loaders, lambda _, value: found.append(value))
    return body.reader(body.fields["context"], body.line(f"fptosi double {found[0]} to i64"))
