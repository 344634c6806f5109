"""Round off the corners of ``abs``, ``maximum`` and ``minimum`` in traced expressions."""

from __future__ import annotations

from typing import Any

import casadi

_KINKS = casadi.OP_FABS, casadi.OP_FMAX, casadi.OP_FMIN


def smoothed(column: Any, point: Any, width: Any) -> Any:
    """Return ``column`` with each corner that ``point`` can move spread over about ``width``."""
    symbols = casadi.vertcat(casadi.SX(0, 1), *casadi.symvar(column))
    function = casadi.Function("column", [symbols], [column])
    entries: Any = symbols.nonzeros()
    out = casadi.SX(column.numel(), 1)
    values: dict[int, Any] = {}
    moves: dict[int, bool] = {}
    for k in range(function.n_instructions()):
        code, sources = function.instruction_id(k), function.instruction_input(k)
        target = function.instruction_output(k)
        if code == casadi.OP_OUTPUT:
            out[column.sparsity().row(target[1])] = values[sources[0]]
        elif code == casadi.OP_INPUT:
            values[target[0]] = casadi.SX(entries[sources[1]])
            moves[target[0]] = casadi.depends_on(point, values[target[0]])
        elif code == casadi.OP_CONST:
            values[target[0]], moves[target[0]] = casadi.SX(function.instruction_constant(k)), False
        else:
            operands, moves[target[0]] = (
                [values[s] for s in sources],
                any(moves[s] for s in sources),
            )
            operate: Any = casadi.SX.unary if len(operands) == 1 else casadi.SX.binary
            is_kink = code in _KINKS and moves[target[0]]
            values[target[0]] = (
                _rounded(code, operands, width) if is_kink else operate(code, *operands)
            )
    return out


def _rounded(code: int, operands: list[Any], width: Any) -> Any:
    """A hyperbola. Each side is written from its own asymptote, so that nothing cancels."""
    a, b = (operands[0], -operands[0]) if code == casadi.OP_FABS else operands
    sign = -1.0 if code == casadi.OP_FMIN else 1.0
    is_first = sign * (a - b) >= 0
    lead = casadi.if_else(is_first, sign * (a - b), sign * (b - a))
    excess = width**2 / (2 * (casadi.sqrt(lead**2 + width**2) + lead))
    return casadi.if_else(is_first, a, b) + sign * excess


def has_kinks(column: Any) -> bool:
    function = casadi.Function("column", casadi.symvar(column), [column])
    return any(function.instruction_id(k) in _KINKS for k in range(function.n_instructions()))
