"""Problems on which methods of learning are usually compared."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numba
import numpy as np

from valuefn.core.arrays import Floats, as_count
from valuefn.core.simulator import Simulator
from valuefn.mdp.model import MDP

#: The least and greatest position and speed of the mountain car.
MOUNTAIN_CAR_BOX = (-1.2, -0.07), (0.5, 0.07)


def random_walk(size: int = 19, discount: float | None = 1.0, *, horizon: int | None = None) -> MDP:
    """States 1 to ``size`` in a row, from the middle. Leaving on the right pays 1, on the left -1.

    The one action is ``"step"``. This is example 7.1 of Sutton and Barto (2018).
    """
    last = as_count(size, name="size") + 1

    def outcomes(place: int, action: str) -> Iterator[tuple[float, int, float]]:
        for reached in place - 1, place + 1:
            yield 0.5, reached, (reached == last) - (reached == 0)

    return MDP.from_function(
        outcomes, ["step"], start=last // 2, terminal=[0, last], discount=discount, horizon=horizon
    )


def boyan_chain(size: int = 13, discount: float | None = 1.0, *, horizon: int | None = None) -> MDP:
    """From the top state, step down by 1 or 2 for -3 until 0; the step from 1 earns -2."""

    def outcomes(place: int, action: str) -> list[tuple[float, int, float]]:
        return [(1.0, 0, -2)] if place == 1 else [(0.5, place - 1, -3), (0.5, place - 2, -3)]

    start = as_count(size, name="size", least=2) - 1
    return MDP.from_function(
        outcomes, ["step"], start=start, terminal=[0], discount=discount, horizon=horizon
    )


def baird(discount: float = 0.99) -> tuple[MDP, Floats]:
    """Baird's counterexample and its ``(7, 8)`` features. Every value is 0.

    TD diverges on data that takes ``"solid"`` one time in seven, if asked to value always doing so.
    """
    dashed, solid = np.zeros((2, 7, 7))
    dashed[:, :6], solid[:, 6] = 1 / 6, 1.0
    features = np.column_stack([2 * np.eye(7), np.ones(7)])
    features[6, 6:] = 1, 2
    model = MDP([dashed, solid], np.zeros(7), discount=discount, actions=["dashed", "solid"])
    return model, features


def mountain_car(discount: float = 1.0) -> Simulator:
    """A car too weak to climb the hill ahead. States are (position, speed); each step earns -1."""
    return Simulator(_drive, _park, [-1, 0, 1], discount=discount)


# These are compiled as a user's would be, since a kernel cannot be handed a generator.
@numba.njit  # type: ignore[untyped-decorator]
def _park(rng: np.random.Generator) -> tuple[float, float]:
    return -0.6 + 0.2 * rng.random(), 0.0


@numba.njit  # type: ignore[untyped-decorator]
def _drive(
    state: tuple[float, float], push: int, rng: np.random.Generator
) -> tuple[tuple[float, float], float, bool]:
    position, speed = state
    speed = min(max(speed + 0.001 * push - 0.0025 * math.cos(3 * position), -0.07), 0.07)
    position = min(position + speed, 0.5)
    if position <= -1.2:
        position, speed = -1.2, 0.0
    return (position, speed), -1.0, position >= 0.5
