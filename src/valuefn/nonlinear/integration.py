"""From continuous dynamics to a step."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from valuefn.core.arrays import as_count, as_number
from valuefn.core.errors import ModelError
from valuefn.nonlinear.functions import Function, read_signature, with_extras


def rk4(field: Function, dt: float, substeps: int = 1) -> Function:
    """Turn ``dx/dt = field(x, u)`` into dynamics, by the classical Runge-Kutta method.

    The action is held for each ``dt``, which is crossed in ``substeps`` equal parts. If ``field``
    names ``t`` or ``parameters``, it is given them as any function is: ``t`` counts whole steps.

    Examples:
        >>> rk4(lambda x, u: u - x, dt=0.1)([1.0], [0.0]).round(5)  # exp(-0.1)
        array([0.90484])
    """
    if not 0 < as_number(dt, name="dt") < math.inf:
        raise ModelError(f"dt must be positive and finite, not {dt!r}.")
    count = as_count(substeps, name="substeps")
    function, extras = read_signature(field, "field", 2)
    h = dt / count

    def step(x: Any, u: Any, **named: Any) -> Any:
        x, u = np.asanyarray(x), np.asanyarray(u)

        def rate(at: Any) -> Any:
            found = np.array(function(at.copy(), u.copy(), **named), subok=True)
            if found.size != x.size:
                raise ModelError(f"field returned {found.size} rates for {x.size} states.")
            return found.reshape(x.shape)

        for _ in range(count):
            k1 = rate(x)
            k2 = rate(x + h / 2 * k1)
            k3 = rate(x + h / 2 * k2)
            k4 = rate(x + h * k3)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return x

    return with_extras(step, extras)
