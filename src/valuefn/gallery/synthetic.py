"""Seeded random models."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.labels import grid_labels
from valuefn.core.sampling import Seed, generator
from valuefn.gallery.assembly import assemble
from valuefn.gallery.textbook import COMPASS, Cell
from valuefn.mdp.model import MDP


def garnet(
    n_states: int,
    discount: float | None = None,
    n_actions: int = 5,
    branching: int = 8,
    seed: Seed = 0,
    *,
    horizon: int | None = None,
) -> MDP:
    """Each pair leads to ``branching`` states drawn at random, so every policy mixes quickly."""
    random, shape = generator(seed), (n_states, n_actions, branching)
    targets = random.integers(n_states, size=shape, dtype=np.int32)
    chances = _flat_dirichlet(random, shape)
    return assemble(targets, chances, random.random(shape[:2]), discount, horizon)


def dense(
    n_states: int,
    discount: float | None = None,
    n_actions: int = 20,
    seed: Seed = 0,
    *,
    horizon: int | None = None,
) -> MDP:
    """Any state can follow any pair. Rewards are uniform between 0 and 1."""
    random = generator(seed)
    chances = _flat_dirichlet(random, (n_states, n_actions, n_states))
    rewards = random.random((n_states, n_actions))
    return MDP(chances, rewards, discount=discount, horizon=horizon, axes="state,action,next")


def maze(
    side: int,
    discount: float | None = None,
    wall_density: float = 0.2,
    slip: float = 0.2,
    seed: Seed = 0,
    *,
    horizon: int | None = None,
) -> MDP:
    """A slippery grid with random walls, where each step earns -1 until the goal at the centre.

    A move goes sideways with probability ``slip``, and a blocked one stays put. Walls may seal
    off pockets that never reach the goal.
    """
    free = np.pad(generator(seed).random((side, side)) >= wall_density, 1)
    middle = (side + 1) // 2
    free[middle, 1:-1] = True  # a corridor keeps the goal open
    rows, columns = np.nonzero(free)
    numbers = np.cumsum(free, dtype=np.int32).reshape(free.shape) - 1
    here, goal = numbers[free], numbers[middle, middle]
    moves = np.column_stack(
        [
            np.where(
                free[rows + down, columns + right], numbers[rows + down, columns + right], here
            )
            for down, right in COMPASS.values()
        ]
    )
    rewards = np.full(moves.shape, -1.0)
    moves[goal], rewards[goal] = goal, 0.0
    targets = moves[:, [[ahead, (ahead + 1) % 4, ahead - 1] for ahead in range(4)]]
    chances = np.array([1 - slip, slip / 2, slip / 2])
    cells = grid_labels(Cell, rows - 1, columns - 1)
    return assemble(targets, chances, rewards, discount, horizon, states=cells, actions=COMPASS)


def _flat_dirichlet(random: np.random.Generator, shape: tuple[int, int, int]) -> Floats:
    weights = random.standard_exponential(shape)
    weights /= weights.sum(axis=2, keepdims=True)
    return weights
