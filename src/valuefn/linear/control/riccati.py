"""The stabilising root of the discrete algebraic Riccati equation.

Any route may propose a root. Newton's method then polishes it, shows that its closed loop is
stable, and gives the size of its last correction as the estimate of the error.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ConvergenceError, ModelError
from valuefn.core.run import Run
from valuefn.linear.control.doubling import (
    BARELY_DEFINITE,
    FAILED,
    MOST_DOUBLINGS,
    NOT_DEFINITE,
    SINGULAR,
    UNFINISHED,
    correct,
    double,
    doubling_workspace,
)
from valuefn.linear.control.equation import (
    Equation,
    balance,
    gain_by_roots,
    hidden_mode,
    is_singular,
    schur_root,
)
from valuefn.linear.stacks import WORK_PER_CALL, audibly, zeros

#: Newton's method stops at the first relative correction, and may stall up to the second.
_EXACT, _ACCEPTABLE = 1e-12, 1e-9
_MOST_CORRECTIONS = 80


class Root(NamedTuple):
    cost_to_go: Floats
    gain: Floats
    error: float
    is_minimum: bool
    converged: bool
    method: str


class Wording(NamedTuple):
    """The filter's equation is that of control transposed, and fails for the dual reasons."""

    unreachable: str
    marginal: str
    singular: str


CONTROL = Wording(
    "The system is not stabilisable: no action reaches its mode at {mode}, which does not decay.",
    "The problem is marginal: no stabilising solution exists, because the best gain leaves a "
    "pole on the unit circle. Put a cost on every mode that neither grows nor decays.",
    "R + B'PB is singular, so some action is free and no gain is best. Raise action_cost.",
)


def stabilising_root(
    equation: Equation, run: Run, initial: Floats | None = None, wording: Wording = CONTROL
) -> Root:
    space = doubling_workspace(*equation.B.shape[1:])
    if initial is not None and (root := refine(equation, initial, 0.0, space, run, "newton")):
        return root
    guess = _by_doubling(equation, zeros(*equation.A.shape[1:]), space, run)
    if guess is not None and (root := refine(equation, guess, 0.0, space, run, "doubling")):
        return root

    balanced, units, action_units = balance(equation)
    reached = None
    for method, guess in _further_guesses(balanced, space, run):
        if guess is None:
            continue
        reached = guess
        if root := refine(balanced, guess, 1e-8, space, run, method):
            if root.converged and is_singular(balanced, root.cost_to_go):
                raise _diagnose(balanced, root.cost_to_go, wording)
            if root.converged and not root.is_minimum and balanced.is_convex():
                raise ModelError(wording.singular)  # only rounding can have made it indefinite
            return root._replace(
                cost_to_go=root.cost_to_go / np.outer(units, units),
                gain=root.gain * np.outer(action_units, 1 / units),
                error=root.error / units.min() ** 2,
            )
    raise _diagnose(balanced, reached, wording)


def _further_guesses(
    equation: Equation, space: Floats, run: Run
) -> Iterator[tuple[str, Floats | None]]:
    _, n, m = equation.B.shape
    # A final cost makes a singular R harmless, and steers doubling away from the other roots.
    yield "shifted_doubling", _by_doubling(equation, np.eye(n)[None], space, run)
    yield "schur", audibly(1000 * n**3, lambda: schur_root(equation))
    # Newton's method descends from any stabilising gain, which any definite cost provides.
    plain = equation._replace(Q=np.eye(n)[None], R=np.eye(m)[None], cross=zeros(m, n))
    guess = _by_doubling(plain, zeros(n, n), space, run)
    stable = None if guess is None else refine(plain, guess, 0.0, space, run, "newton")
    yield "newton", None if stable is None else cost_of(equation, stable.gain)


def _by_doubling(equation: Equation, start: Floats, space: Floats, run: Run) -> Floats | None:
    n = start.shape[1]
    cost, done, outcome = np.empty((n, n)), 0, UNFINISHED
    stride = 1 + WORK_PER_CALL // (8 * n**3)
    while outcome == UNFINISHED and done < MOST_DOUBLINGS:
        if done and run.at_limit():
            break
        last = min(done + stride, MOST_DOUBLINGS, done + max(run.max_iter - run.iterations - 1, 0))
        outcome, reached = double(done, int(last), *equation, start, cost, space)
        run.iterations += reached - done
        if reached == done:
            break
        done = reached
    if outcome == FAILED or done == MOST_DOUBLINGS:
        return None
    cost += start[0]
    return cost


def refine(
    equation: Equation, guess: Floats, floor: float, space: Floats, run: Run, method: str
) -> Root | None:
    """Polish ``guess`` in place. Entries of the diagonal count as at least ``floor`` in size."""
    _, n, m = equation.B.shape
    gain, before = np.zeros((m, n)), math.inf
    for _ in range(_MOST_CORRECTIONS):
        change, error, kind = audibly(
            50 * n**3, lambda: correct(True, floor, *equation, guess, gain, space)
        )
        run.iterations += 1
        if kind == BARELY_DEFINITE and (better := gain_by_roots(equation, guess)) is not None:
            gain[:] = better
        done = change <= _EXACT or before <= change <= _ACCEPTABLE
        if done and kind != SINGULAR and (run.tol is None or error <= run.tol or change >= before):
            run.report(error, 1.0)
            return Root(guess, gain, error, kind != NOT_DEFINITE, True, method)
        if run.at_limit():
            return Root(guess, gain, error, kind != NOT_DEFINITE, False, method)
        if error == math.inf or kind == SINGULAR:
            return None
        run.report(error, 0.9)
        before = change
    return None


def cost_of(equation: Equation, gain: Floats) -> Floats | None:
    """Return the cost to go of a fixed gain, or None if its closed loop is not stable."""
    m, n = gain.shape
    cost, space, before = np.zeros((n, n)), doubling_workspace(n, m), math.inf
    for _ in range(_MOST_CORRECTIONS):
        change, error, _ = audibly(
            50 * n**3, lambda: correct(False, 0.0, *equation, cost, gain, space)
        )
        if error == math.inf:
            return None
        if change <= _EXACT or before <= change < math.inf:
            break
        before = change
    return cost


def _diagnose(equation: Equation, reached: Floats | None, wording: Wording) -> Exception:
    discount, A, B, _, R, cross = equation
    mode = hidden_mode(math.sqrt(discount) * A[0], B[0])
    if mode is not None:
        mode /= math.sqrt(discount)
        return ModelError(
            wording.unreachable.format(mode=f"{mode if mode.imag else mode.real:.6g}")
        )
    if reached is not None and np.isfinite(reached).all():
        if is_singular(equation, reached):
            return ModelError(wording.singular)
        H = R[0] + discount * B[0].T @ reached @ B[0]
        gain = np.linalg.solve(H, cross[0] + discount * B[0].T @ reached @ A[0])
        radius = math.sqrt(discount) * abs(np.linalg.eigvals(A[0] - B[0] @ gain)).max()
        if abs(radius - 1) < 1e-4:
            return ModelError(wording.marginal)
    if not equation.is_convex():
        return ModelError(
            "No stabilising solution exists: the cost is indefinite, and unbounded below along "
            "some oscillation. Raise action_cost or state_cost."
        )
    return ConvergenceError(
        "The Riccati equation is too ill-conditioned for floating point: no root could be "
        "confirmed to eight digits. The system is very nearly not stabilisable."
    )
