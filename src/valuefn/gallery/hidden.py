"""Classic POMDPs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from valuefn.core.arrays import as_count
from valuefn.core.errors import ModelError
from valuefn.core.labels import grid_labels
from valuefn.pomdp.model import POMDP

_MOST_STATES = 2_000_000


def tiger(
    accuracy: float = 0.85, discount: float | None = 0.95, horizon: int | None = None
) -> POMDP:
    """A tiger is behind one of two doors (Kaelbling, Littman and Cassandra, 1998).

    Listening costs 1, and hears the right side with chance ``accuracy``. Opening the tiger's door
    costs 100 and the other earns 10. Either starts the game again.
    """
    even = np.full((2, 2), 0.5)
    return POMDP(
        [np.eye(2), even, even],
        [np.array([[accuracy, 1 - accuracy], [1 - accuracy, accuracy]]), even, even],
        [[-1, -100, 10], [-1, 10, -100]],
        discount=discount,
        horizon=horizon,
        states=["tiger-left", "tiger-right"],
        actions=["listen", "open-left", "open-right"],
        observations=["hear-left", "hear-right"],
    )


def maintenance(
    levels: int = 4, discount: float | None = 0.95, horizon: int | None = None
) -> POMDP:
    """A new machine wears unseen, through ``levels`` from 0 to broken, and costs are minimised.

    In a step of use it wears by one level with chance 0.1, and the chance of a faulty product,
    which costs 10, grows from 2% to 80%. An inspection costs 1 more, and is right nine times in
    ten about whether the machine is past half its life. A replacement costs 15.
    """
    levels = as_count(levels, name="levels", least=2)
    wear = np.linspace(0, 1, levels)
    ageing = 0.9 * np.eye(levels) + 0.1 * np.eye(levels, k=1)
    ageing[-1, -1] = 1.0
    renewal = np.zeros((levels, levels))
    renewal[:, 0] = 1.0
    faulty, alarming = 0.02 + 0.78 * wear**2, np.where(wear > 0.5, 0.9, 0.1)
    return POMDP(
        [ageing, ageing, renewal],
        [np.column_stack([1 - bad, bad]) for bad in (faulty, alarming, np.zeros(levels))],
        costs=np.column_stack([10 * faulty, 10 * faulty + 1, np.full(levels, 15.0)]),
        discount=discount,
        horizon=horizon,
        start=0,
        actions=["run", "inspect", "replace"],
        observations=["good", "bad"],
    )


class Rover(NamedTuple):
    """A position, and a bit for each rock that is still good. ``x == size`` is the exit."""

    x: int
    y: int
    rocks: int


def rock_sample(
    size: int = 4,
    rocks: int | Sequence[tuple[int, int]] = 4,
    discount: float | None = 0.95,
    horizon: int | None = None,
    *,
    half_distance: float = 20.0,
    seed: int = 0,
) -> POMDP:
    """A rover samples rocks that may be good, and leaves to the east (Smith and Simmons, 2004).

    It starts in the middle of the west side. A good rock and the exit earn 10 each, and a bad rock
    costs 10. Sampling bare ground, or leaving by another side, costs 100 and ends the episode.

    Args:
        rocks: Their cells ``(x, y)``, or how many to scatter by ``seed``.
        half_distance: The distance over which the sensor's edge over a coin's toss halves.
    """
    size = as_count(size, name="size")
    if not isinstance(rocks, Sequence):
        count = as_count(rocks, name="rocks")
        if count > size * size:
            raise ModelError(f"{count} rocks do not fit on {size * size} cells.")
        cells = np.random.default_rng(seed).choice(size * size, count, replace=False)
        rocks = [divmod(cell, size) for cell in cells.tolist()]
    if len(set(rocks)) < len(rocks) or not all(0 <= k < size for cell in rocks for k in cell):
        raise ModelError(f"The rocks must be on different cells, from 0 to {size - 1} each way.")
    kinds = 2 ** len(rocks)
    end = size * size * kinds
    if end > _MOST_STATES:
        raise ModelError(f"That makes {end:,} states, and the limit here is {_MOST_STATES:,}.")
    states = np.arange(end + 1)
    x, y, good = states // (size * kinds), states // kinds % size, states % kinds
    targets, rewards = [], []
    for east, north in (0, 1), (1, 0), (0, -1), (-1, 0):
        inside = (x + east >= 0) & (x + east < size) & (y + north >= 0) & (y + north < size)
        targets.append(np.where(inside, states + (east * size + north) * kinds, end))
        rewards.append(np.where(inside, 0.0, 10.0 if east == 1 else -100.0))
    blind = np.column_stack([np.ones(end + 1), np.zeros(end + 1)])
    sensor, sampled, earned = [blind] * 4, np.full(end + 1, end), np.full(end + 1, -100.0)
    for rock, (own_x, own_y) in enumerate(rocks):
        is_good, here = good >> rock & 1, (x == own_x) & (y == own_y)
        right = (1 + 2 ** (-np.hypot(x - own_x, y - own_y) / half_distance)) / 2
        praise = np.where(is_good, right, 1 - right)
        sensor.append(np.column_stack([praise, 1 - praise]))
        targets.append(states)
        rewards.append(np.zeros(end + 1))
        sampled[here], earned[here] = states[here] & ~(1 << rock), 20.0 * is_good[here] - 10
    moves, payoffs = np.column_stack([*targets, sampled]), np.column_stack([*rewards, earned])
    moves[end], payoffs[end] = end, 0.0
    parts = np.ones(moves.size), moves.ravel(), np.arange(moves.size + 1)
    return POMDP(
        csr_array(parts, shape=(moves.size, end + 1)),
        [*sensor, blind],
        payoffs,
        discount=discount,
        horizon=horizon,
        start=((x == 0) & (y == size // 2)) / kinds,
        states=grid_labels(Rover, x, y, good),
        actions=[
            "north",
            "east",
            "south",
            "west",
            *(f"check-{k}" for k in range(len(rocks))),
            "sample",
        ],
        observations=["good", "bad"],
    )
