"""Examples from Sutton and Barto, *Reinforcement Learning: An Introduction* (2018)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from valuefn.core.arrays import Floats
from valuefn.core.labels import grid_labels
from valuefn.mdp.model import MDP

COMPASS = {"north": (-1, 0), "east": (0, 1), "south": (1, 0), "west": (0, -1)}


class Cell(NamedTuple):
    """A place on a grid, counted from the top left."""

    row: int
    column: int


class Cars(NamedTuple):
    """The cars at each location at the end of a day."""

    first: int
    second: int


def gridworld(discount: float | None = 0.9, *, horizon: int | None = None) -> MDP:
    """A 5x5 grid with two cells that pay and move the agent. Leaving the grid earns -1."""
    jumps = {Cell(0, 1): (Cell(4, 1), 10), Cell(0, 3): (Cell(2, 3), 5)}

    def outcomes(cell: Cell, move: str) -> Iterator[tuple[float, Cell, float]]:
        moved = Cell(cell.row + COMPASS[move][0], cell.column + COMPASS[move][1])
        on_grid = min(moved) >= 0 and max(moved) < 5
        yield 1.0, *jumps.get(cell, (moved, 0) if on_grid else (cell, -1))

    cells = [Cell(row, column) for row in range(5) for column in range(5)]
    return MDP.from_function(outcomes, COMPASS, start=cells, discount=discount, horizon=horizon)


def gambler(
    goal: int = 100,
    discount: float | None = 1.0,
    heads: float = 0.4,
    *,
    horizon: int | None = None,
) -> MDP:
    """A gambler stakes on coin tosses, and earns 1 on reaching the goal before ruin."""

    def outcomes(capital: int, stake: int) -> Iterator[tuple[float, int, float]]:
        yield heads, capital + stake, capital + stake == goal
        yield 1 - heads, capital - stake, 0

    return MDP.from_function(
        outcomes,
        lambda capital: range(1, min(capital, goal - capital) + 1),
        start=list(range(1, goal)),
        terminal=[0, goal],
        discount=discount,
        horizon=horizon,
    )


def car_rental(
    capacity: int = 20,
    discount: float | None = 0.9,
    max_move: int = 5,
    *,
    horizon: int | None = None,
) -> MDP:
    """Jack moves cars overnight from his first location to his second, for 2 each.

    A rental earns 10. Requests and returns are Poisson, with their tails kept.
    """
    first, second = np.divmod(np.arange((capacity + 1) ** 2), capacity + 1)
    moves = np.arange(-max_move, max_move + 1)
    mornings = first[:, None] - moves, second[:, None] + moves
    allowed = (mornings[0] >= 0) & (mornings[1] >= 0)
    here, there = (np.clip(cars, 0, capacity) for cars in mornings)
    (evening_here, rented_here), (evening_there, rented_there) = (
        _rental_day(capacity, requests, returns) for requests, returns in ((3, 3), (4, 2))
    )
    joint = evening_here[here][..., :, None] * evening_there[there][..., None, :]
    return MDP(
        joint.reshape(first.size, moves.size, first.size),
        10 * (rented_here[here] + rented_there[there]) - 2 * np.abs(moves),
        allowed=allowed,
        discount=discount,
        horizon=horizon,
        states=grid_labels(Cars, first, second),
        actions=moves,
        axes="state,action,next",
    )


def _rental_day(capacity: int, requests: float, returns: float) -> tuple[Floats, Floats]:
    """For each morning's stock: the distribution of the evening's, and the mean number rented."""
    cars = np.arange(capacity + 1)

    def poisson(mean: float, most: int) -> Floats:
        below = np.exp(cars[:most] * np.log(mean) - mean - gammaln(cars[:most] + 1))
        return np.append(below, max(1 - below.sum(), 0.0))

    renting, returning = np.zeros((2, cars.size, cars.size))
    for stock in range(capacity + 1):
        renting[stock, : stock + 1] = poisson(requests, stock)[::-1]
        returning[stock, stock:] = poisson(returns, capacity - stock)
    return renting @ returning, cars - renting @ cars
