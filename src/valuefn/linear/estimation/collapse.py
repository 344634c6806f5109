"""Many sensors of a few states tell no more than as many sensors as states.

Reducing them first (Jungbacker and Koopman, 2015) makes a step's time linear in their number,
where the update's is cubic.
"""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.linear.stacks import window
from valuefn.linear.system import LinearSystem

#: The sensors, beyond twice the states, from which collapsing pays.
LEAST_SURPLUS = 24
_CHUNK = 500_000  # numbers in the arrays that are factored at a time


def collapse(system: LinearSystem, observed: Floats) -> tuple[LinearSystem, Floats, Floats] | None:
    """Return a system with ``n`` sensors, its observations, and what its log-likelihoods lack.

    All series must lack the same entries. Returns None unless each sensor's noise is its own.
    """
    C, V = system._stacks.C, system._stacks.observation_noise
    (count, steps, p), n = observed.shape, system.n_states
    variances = V.diagonal(axis1=1, axis2=2)[:, None]
    if not variances.all() or np.count_nonzero(V) > variances.size or np.isinf(observed).any():
        return None
    seen = ~np.isnan(observed[0])[:, None]
    varies = len(C) + len(V) > 2 or not seen.all()
    sensors, readings = np.empty((steps if varies else 1, n, n)), np.empty((count, steps, n))
    lacking = np.full(count, -0.5 * math.log(math.tau) * (seen.sum() - steps * n))
    stride = 1 + _CHUNK // (p * (n + count))
    for first in range(0, steps, stride):
        part = slice(first, last := min(first + stride, steps))
        noise = window(variances, first, last)
        weights = seen[part] / np.sqrt(noise) if varies else 1 / np.sqrt(noise)
        if varies or first == 0:
            basis, sensors[part] = np.linalg.qr(window(C, first, last) * weights.mT)
        whitened = np.where(seen[part], observed[:, part].swapaxes(0, 1), 0.0) * weights
        reduced = whitened @ basis
        readings[:, part] = reduced.swapaxes(0, 1)
        lacking -= 0.5 * np.sum((whitened - reduced @ basis.mT) ** 2, axis=(0, 2))
        lacking -= 0.5 * np.sum(seen[part] * np.log(noise))
    return system.replace(C=sensors, observation_noise=1.0), readings, lacking
