"""Continuous time, and the state-space objects of other libraries."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.linalg import expm, matrix_balance

from valuefn.core.arrays import Floats, as_number
from valuefn.core.errors import ModelError
from valuefn.linear.stacks import require_steps, window
from valuefn.linear.system import LinearSystem


def sample(rates: LinearSystem, dt: float) -> LinearSystem:
    """Read ``rates`` as a system in continuous time, and sample it with a zero-order hold."""
    dt = as_number(dt, name="dt")
    if not 0 < dt < math.inf:
        raise ModelError(f"dt must be positive and finite, not {dt}.")
    stacks, given = rates._stacks, rates._given
    steps = max(map(len, (stacks.A, stacks.B, stacks.offset, stacks.process_noise)))
    for name in ("A", "B", "offset", "process_noise"):
        require_steps(getattr(stacks, name), name, steps - 1, steps, "another has that many")
    both = (window(stack, 0, steps) for stack in (stacks.A, stacks.process_noise))
    drifts, noises = np.broadcast_arrays(*both)
    with np.errstate(over="ignore", invalid="ignore"):
        held = [_hold(a, w, dt) for a, w in zip(drifts, noises, strict=True)]
    A, integral, noise = map(np.array, zip(*held, strict=True))
    if not (np.isfinite(A).all() and np.isfinite(noise).all()):
        raise ModelError(f"The system grows beyond floating point within dt = {dt}.")
    integral = window(integral, 0, steps)
    shift = window(stacks.offset, 0, steps) @ integral.mT
    return rates.replace(
        A=A[:1] if len(stacks.A) == 1 else A,
        B=integral @ window(stacks.B, 0, steps) if "B" in given else None,
        offset=shift[:, 0] if "offset" in given else None,
        process_noise=noise if "process_noise" in given else None,
    )


def _hold(drift: Floats, intensity: Floats, dt: float) -> tuple[Floats, Floats, Floats]:
    """Return ``exp(A dt)``, its integral and the noise that gathers (Van Loan, 1978).

    Van Loan's matrix holds ``exp(-A dt)``, which swamps the rest for a stiff system. So it is
    used for a short time only, which is then doubled.
    """
    n = len(drift)
    a, (units, _) = matrix_balance(drift, permute=False, separate=True)
    w = intensity / np.outer(units, units)
    size = np.abs(w).max() or 1.0
    doublings = max(math.frexp(np.abs(a).sum(axis=1).max() * dt)[1], 0)
    short = math.ldexp(dt, -doublings)
    blank = np.zeros((n, n))
    joint = expm(
        np.block([[a * short, np.eye(n), w / size], [blank] * 3, [blank, blank, -a.T * short]])
    )
    power, integral = joint[:n, :n], joint[:n, n : 2 * n] * short
    noise = joint[:n, 2 * n :] @ power.T * (size * short)
    for _ in range(doublings):
        noise = noise + power @ noise @ power.T
        integral = integral + power @ integral
        power = power @ power
    back = np.outer(units, 1 / units)
    return power * back, integral * back, (noise + noise.T) / 2 * np.outer(units, units)


def from_state_space(model: Any, dt: float | None) -> LinearSystem:
    if not all(hasattr(model, name) for name in ("A", "B", "C", "D", "dt")):
        raise TypeError(
            f"Expected a StateSpace of python-control or SciPy, not {type(model).__name__}. "
            "Convert it with control.ss(model) or model.to_ss()."
        )
    if np.any(model.D):
        raise ModelError(
            "D is not zero, but here y = C x + v has no term in the action. "
            "Subtract D u from the observations, and convert the system with D = 0."
        )
    system = LinearSystem(
        model.A, *(part if np.size(part) else None for part in (model.B, model.C))
    )
    if not model.dt:  # continuous time is 0 in python-control and None in SciPy
        if dt is None:
            raise ModelError("The system is continuous. Give the sampling time as dt=.")
        return sample(system, dt)
    if dt is not None and model.dt is not True and not math.isclose(dt, model.dt):
        raise ModelError(f"dt is {dt}, but the system is already sampled every {model.dt}.")
    return system


def state_space(system: LinearSystem) -> tuple[Floats, Floats, Floats, Floats]:
    """Return ``A, B, C, D``. With no sensors, the outputs are the states."""
    system._check_constant(("A", "B", "C"), "a StateSpace is constant")
    stacks = system._stacks
    if stacks.offset.any():
        raise ModelError("A StateSpace has no offset. Drop it with system.replace(offset=None).")
    C = stacks.C[0].copy() if stacks.C.size else np.eye(system.n_states)
    return stacks.A[0].copy(), stacks.B[0].copy(), C, np.zeros((len(C), system.n_actions))
