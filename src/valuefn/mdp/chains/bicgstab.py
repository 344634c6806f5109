"""BiCGStab (van der Vorst, 1992), one product at a time so that the caller decides when to stop."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.jit import kernel, vector_kernel
from valuefn.core.sampling import uniform
from valuefn.mdp.chains.factors import Factors


class BiCGStab:
    """Working vectors, kept between solves because fresh memory costs as much as a product."""

    def __init__(self, n_states: int) -> None:
        self.solution, self.residual, *self._others = np.empty((5, n_states))
        # The usual choice, the first residual, breaks down where the chain carries it away.
        self._shadow = np.empty(n_states)
        _fill_randomly(self._shadow)

    def iterate(self, factors: Factors) -> Iterator[float]:
        """Solve for what is in ``residual``, yielding its norm at first and after each product."""
        solution, residual = self.solution, self.residual
        shadow, (direction, image, correction) = self._shadow, self._others
        solution.fill(0.0)
        direction[:] = residual
        square, overlap = _advance(0.0, direction, direction, shadow, solution, residual)
        yield math.sqrt(square)
        while overlap:
            along, _, _ = factors.multiply(direction, image, shadow)
            if not along:
                return
            step = overlap / along
            square, _ = _advance(step, direction, image, shadow, solution, residual)
            yield math.sqrt(square)

            _, image_square, along = factors.multiply(residual, correction, shadow)
            if not along or not image_square:
                return
            weight, earlier = along / image_square, overlap
            square, overlap = _advance(weight, residual, correction, shadow, solution, residual)
            yield math.sqrt(square)
            _turn(
                overlap / earlier * step * image_square / along, weight, residual, image, direction
            )


@kernel
def _fill_randomly(vector: Floats) -> None:
    for state in range(vector.size):
        vector[state] = uniform(np.uint64(1), state) - 0.5


@vector_kernel
def _advance(
    step: float,
    direction: Floats,
    image: Floats,
    shadow: Floats,
    solution: Floats,
    residual: Floats,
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
