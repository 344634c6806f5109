"""Models that are given by compiled functions, since their larger sizes cannot be stored."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from valuefn.core.arrays import as_count
from valuefn.core.errors import ModelError
from valuefn.implicit.model import ImplicitMDP

_SMALL_TRACK = """
XXXXXXXXXXXXGGG
XXXXXXXXXXXX...
XXXXXXXXXXX....
S..............
S.............X
S...........XXX
"""
_FREE, _WALL, _GOAL = range(3)
_CELLS = {" ": _FREE, ".": _FREE, "S": _FREE, "X": _WALL, "#": _WALL, "G": _GOAL}
_MOST_CELLS = 10_000_000


def _read_track(track: str | os.PathLike[str]) -> tuple[Any, list[tuple[int, int, int, int]]]:
    """Return the cells by row and column, and the starting states."""
    is_map = isinstance(track, str) and ("\n" in track or set(track.upper()) <= _CELLS.keys())
    text = str(track) if is_map else Path(track).read_text("utf-8-sig", "replace")
    lines = [(n, line.upper()) for n, line in enumerate(text.splitlines(), 1) if line]
    sizes = [int(line) for _, line in lines[:2] if line.strip().isdecimal()]
    lines = lines[len(sizes) :]
    width = sizes[0] if sizes else max((len(line) for _, line in lines), default=0)
    if sizes[1:] and not any(line.strip() for _, line in lines[sizes[1] :]):
        lines = lines[: sizes[1]]
    if sizes and sizes[1:] != [len(lines)]:
        raise ModelError(f"The map's header gives the sizes {sizes}, but {len(lines)} rows follow.")
    if width * len(lines) > _MOST_CELLS:
        raise ModelError(f"The map has more than {_MOST_CELLS:,} cells.")
    cells, starts = np.full((len(lines), width), _FREE, np.int8), []
    for row, (number, line) in enumerate(lines):
        for column, letter in enumerate(line.rstrip()):
            if letter not in _CELLS or column >= width:
                raise ModelError(
                    f"Line {number} of the map has {letter!r} in column {column + 1}. A row has "
                    f"{width} cells: X for a wall, S for a start, G for a goal, or a space."
                )
            cells[row, column] = _CELLS[letter]
            starts += [(column, row, 0, 0)] * (letter == "S")
    if not starts or not (cells == _GOAL).any():
        raise ModelError("The map needs at least one S and one G.")
    return cells, starts


def racetrack(track: str | os.PathLike[str] = _SMALL_TRACK, slip: float = 0.1) -> ImplicitMDP:
    """Drive from a start to a goal in the fewest moves (Barto, Bradtke and Singh, 1995).

    State: column, row and their speeds. Action: a change of -1, 0 or 1 in each speed, which fails
    with the chance ``slip``. A car that hits a wall stops on the last free cell.

    Args:
        track: A map, or the path of one: X for a wall, S for a start, G for a goal, and a space
            or a dot for the road. Its first two lines may give its width and height.
    """
    cells, starts = _read_track(track)
    height, width = cells.shape

    @numba.njit(inline="always")  # type: ignore[untyped-decorator]
    def drive(x: int, y: int, across: int, down: int) -> tuple[bool, tuple[int, int, int, int]]:
        steps, column, row = abs(across) or abs(down), x, y
        for k in range(1, steps + 1):
            ahead = x + k * np.sign(across), y + math.floor(k * down / steps + 0.5)
            is_inside = 0 <= ahead[0] < width and 0 <= ahead[1] < height
            cell = cells[ahead[1], ahead[0]] if is_inside else _WALL
            if cell != _FREE:
                return cell == _GOAL, (column, row, 0, 0)
            column, row = ahead
        return False, (column, row, across, down)

    @numba.njit  # type: ignore[untyped-decorator]
    def outcomes(state: Any, push: Any) -> Iterator[tuple[float, Any, float]]:
        x, y, across, down = state
        for works in range(2):
            has_won, reached = drive(x, y, across + works * push[0], down + works * push[1])
            yield 1 - slip if works else slip, None if has_won else reached, 1.0

    pushes = [(across, down) for across in (-1, 0, 1) for down in (-1, 0, 1)]
    return ImplicitMDP(outcomes, pushes, start=starts, minimize=True, discount=1)


def _issue(stock: tuple[int, ...], demand: int) -> tuple[tuple[int, ...], int]:
    """Meet demand from the oldest stock, which comes last. Returns the stock and demand left."""
    if len(stock) == 0:
        return stock, demand
    older, unmet = _issue(stock[1:], demand)
    return (max(stock[0] - unmet, 0), *older), max(unmet - stock[0], 0)


@overload(_issue)
def _compile_issue(stock, demand):  # type: ignore[no-untyped-def]
    if len(stock) == 0:
        return lambda stock, demand: (stock, demand)

    def issue(stock, demand):  # type: ignore[no-untyped-def]
        older, unmet = _issue(stock[1:], demand)
        return (max(stock[0] - unmet, 0),) + older, max(unmet - stock[0], 0)  # noqa: RUF005

    return issue


@functools.cache
def _perishing(most_demand: int) -> Any:
    from scipy.stats import gamma

    edges = gamma.cdf(np.arange(most_demand) + 0.5, 4, scale=1)
    chances = np.diff(edges, prepend=0, append=1)

    @numba.njit  # type: ignore[untyped-decorator]
    def outcomes(stock: Any, order: int) -> Iterator[tuple[float, Any, float]]:
        for demand in range(most_demand + 1):
            left, unmet = _issue(stock, demand)
            kept = left[:-1]
            cost = 3 * order + 5 * unmet + 7 * left[-1] + sum(kept)
            yield chances[demand], (order,) + kept, cost  # noqa: RUF005

    return outcomes


def perishable_inventory(
    shelf_life: int = 3, most_order: int = 10, most_demand: int = 100, discount: float = 0.99
) -> ImplicitMDP:
    """Order a product that lasts ``shelf_life`` days (De Moor, Gijsbrechts and Boute, 2022).

    State: the stock by age, newest first. An order arrives the next morning, and the oldest is sold
    first. Demand is a rounded gamma with mean 4 and deviation 2. A unit costs 3 to order, 1 to
    keep overnight, 5 if short and 7 if it expires.
    """
    ages = as_count(shelf_life, name="shelf_life", least=2)
    sizes = as_count(most_order, name="most_order") + 1
    outcomes = _perishing(as_count(most_demand, name="most_demand"))
    return ImplicitMDP(
        outcomes,
        range(sizes),
        start=(0,) * ages,
        shape=(sizes,) * ages,
        minimize=True,
        discount=discount,
    )
