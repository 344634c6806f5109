"""BiCGStab (van der Vorst, 1992), one product at a time so that the caller decides when to stop."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.jit import vector_kernel
from valuefn.mdp.chains.factors import Factors

_BREAKDOWN = 1e-13  # a cosine below this is rounding noise


class BiCGStab:
    """Working vectors, kept between solves because fresh memory costs as much as a product."""

    def __init__(self, n_states: int) -> None:
        self.solution, self.residual, *self._others = np.empty((6, n_states))

    def iterate(self, factors: Factors) -> Iterator[float]:
        """Solve for the right side in ``residual``. Yield its norm at first and after each product."""
        solution, residual = self.solution, self.residual
        shadow, direction, image, correction = self._others
        solution.fill(0.0)
        while True:  # each turn starts afresh from a breakdown
            direction[:] = shadow[:] = residual
            square, overlap = _advance(0.0, direction, direction, shadow, solution, residual)
            shadow_norm = math.sqrt(square)
            yield shadow_norm
            while abs(overlap) > _BREAKDOWN * shadow_norm * math.sqrt(square):
                along, image_square, _ = factors.multiply(direction, image, shadow)
                if not abs(along) > _BREAKDOWN * shadow_norm * math.sqrt(image_square):
                    return
                step = overlap / along
                square, _ = _advance(step, direction, image, shadow, solution, residual)
                yield math.sqrt(square)

                _, image_square, along = factors.multiply(residual, correction, shadow)
                if not image_square > 0:
                    return
                # A tiny minimal step would spoil the next direction (Sleijpen and van der Vorst).
                least = 0.7 * math.sqrt(square / image_square)
                weight = math.copysign(max(abs(along / image_square), least), along)
                earlier = overlap
                square, overlap = _advance(weight, residual, correction, shadow, solution, residual)
                yield math.sqrt(square)
                _turn(overlap / earlier * step / weight, weight, residual, image, direction)


@vector_kernel
def _advance(
    step: float, direction: Floats, image: Floats, shadow: Floats, solution: Floats, residual: Floats
) -> tuple[float, float]:
    square = overlap = 0.0
    for state in range(solution.size):
        solution[state] += step * direction[state]
        left = residual[state] - step * image[state]
        residual[state] = left
        square += left * left
        overlap += left * shadow[state]
    return square, overlap


@vector_kernel
def _turn(keep: float, weight: float, residual: Floats, image: Floats, direction: Floats) -> None:
    for state in range(direction.size):
        direction[state] = residual[state] + keep * (direction[state] - weight * image[state])
