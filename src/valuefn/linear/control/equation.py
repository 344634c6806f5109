"""The data of a Riccati equation, and what the hard cases need: good units and a diagnosis."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
import scipy.linalg

from valuefn.core.arrays import Floats
from valuefn.linear.stacks import factors_of, independence


class Equation(NamedTuple):
    """``P = Q + g A'PA - G' inv(R + g B'PB) G`` with ``G = cross + g B'PA``, as stacks of one."""

    discount: float
    A: Floats
    B: Floats
    Q: Floats
    R: Floats
    cross: Floats

    def joint_cost(self) -> Floats:
        return np.block([[self.Q[0], self.cross[0].T], [self.cross[0], self.R[0]]])

    def is_convex(self) -> bool:
        return independence(self.joint_cost()[None]) >= 0


def is_singular(equation: Equation, P: Floats) -> bool:
    """Whether ``R + g B'PB`` is singular but for rounding, in an equation that is balanced."""
    discount, _, B, _, R, _ = equation
    terms = abs(R[0]) + discount * abs(B[0].T) @ (abs(P) + 1e-8 * np.eye(len(P))) @ abs(B[0])
    sizes = np.sqrt(terms.diagonal()) + 1e-150
    H = (R[0] + discount * B[0].T @ P @ B[0]) / np.outer(sizes, sizes)
    return bool(abs(np.linalg.eigvalsh(H)).min() <= 1e-14)


def gain_by_roots(equation: Equation, P: Floats) -> Floats | None:
    """The best gain as a least-squares problem, which keeps an ``R`` that ``B'PB`` would swamp."""
    discount, A, B, *_ = equation
    if not equation.is_convex() or independence(P[None]) < 0:
        return None
    moved = np.sqrt(discount) * factors_of(P[None])[0] @ np.hstack([A[0], B[0]])
    rows, n = np.vstack([moved, factors_of(equation.joint_cost()[None])[0]]), len(P)
    basis, upper = np.linalg.qr(rows[:, n:])
    return np.linalg.solve(upper, basis.T @ rows[:, :n]) if upper.diagonal().all() else None


def balance(equation: Equation) -> tuple[Equation, Floats, Floats]:
    """Return the equation in units that bring its entries near 1, and those of state and action.

    The logarithms of the units are fitted by least squares, so the result is the same whatever
    units came in. They are powers of two, which change no digit.
    """
    _, n, m = equation.B.shape
    dynamics = np.zeros((n + m, n + m))
    dynamics[:n] = np.hstack([equation.A[0], equation.B[0]])
    np.fill_diagonal(dynamics, 0.0)
    # In the new units, entry i, j is multiplied by 2 ** (sign * logs[i] + logs[j]).
    parts = [(-1.0, dynamics), (1.0, equation.joint_cost())]
    logs = np.zeros(n + m)
    for attempt in range(4):
        normal, pull = np.zeros((n + m, n + m)), np.zeros(n + m)
        for sign, entries in parts:
            sizes = np.log2(abs(entries), where=entries != 0, out=np.zeros_like(entries))
            sizes += sign * logs[:, None] + logs
            # An entry that stays tiny is rounding or a weak link, and should pull less.
            weights = (entries != 0) / (1 + attempt * np.minimum(sizes, 0.0) ** 2 / 16)
            normal += np.diag(weights.sum(0) + weights.sum(1)) + sign * (weights + weights.T)
            pull += (weights * sizes).sum(0) + sign * (weights * sizes).sum(1)
        logs -= np.linalg.solve(normal + 1e-9 * np.eye(n + m), pull)
    x, u = np.split(2.0 ** np.round(logs), [n])
    balanced = Equation(
        equation.discount,
        equation.A * np.outer(1 / x, x),
        equation.B * np.outer(1 / x, u),
        equation.Q * np.outer(x, x),
        equation.R * np.outer(u, u),
        equation.cross * np.outer(u, x),
    )
    return balanced, x, u


def schur_root(equation: Equation) -> Floats | None:
    """SciPy's root from the QZ algorithm, which is slow but needs no definite matrix."""
    discount, A, B, Q, R, cross = equation
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            shrink = np.sqrt(discount)
            root = scipy.linalg.solve_discrete_are(
                shrink * A[0], shrink * B[0], Q[0], R[0], s=cross[0].T
            )
        except (np.linalg.LinAlgError, ValueError):
            return None
    return np.ascontiguousarray(root, dtype=np.float64)


def hidden_mode(A: Floats, B: Floats) -> complex | None:
    """Return an eigenvalue of ``A`` that does not decay and that ``B`` cannot move, if any."""
    # Peel off the directions that B reaches in one step, two steps, and so on (Paige, 1981).
    size = max(abs(A).max(), 1.0)
    lengths = np.linalg.norm(B, axis=0)
    B = size * B / np.where(lengths > 0, lengths, 1.0)
    while len(A):
        basis, strengths, _ = np.linalg.svd(B)
        rank = int(np.sum(strengths > 1e-11 * size))
        if rank == 0:
            modes = np.linalg.eigvals(A)
            worst = complex(modes[abs(modes).argmax()])
            return worst if abs(worst) > 1 - 1e-12 else None
        turned = basis.T @ A @ basis
        A, B = turned[rank:, rank:], turned[rank:, :rank]
    return None
