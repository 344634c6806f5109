"""Build a model whose pairs all have the same number of outcomes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from valuefn.core.arrays import Floats, Ints
from valuefn.mdp.model import MDP


def assemble(
    targets: Ints,
    chances: Floats,
    rewards: Floats,
    discount: float | None,
    horizon: int | None,
    *,
    states: Iterable[Hashable] | None = None,
    actions: Iterable[Hashable] | None = None,
) -> MDP:
    """``targets`` and ``chances`` broadcast to ``(S, A, outcomes)``; ``rewards`` is ``(S, A)``."""
    shape = np.broadcast_shapes(targets.shape, chances.shape, (*rewards.shape, 1))
    allowed = np.isfinite(rewards)
    starts = np.zeros(rewards.size + 1, np.int32 if np.prod(shape) < 2**31 else np.int64)
    np.cumsum(allowed.ravel() * shape[2], out=starts[1:])
    numbers: Floats = np.broadcast_to(chances, shape)[allowed].ravel()
    columns = np.broadcast_to(targets, shape)[allowed].ravel()
    parts: Any = numbers, columns, starts
    matrix = csr_array(parts, shape=(rewards.size, len(rewards)))
    matrix.sum_duplicates()
    return MDP(matrix, rewards, discount=discount, horizon=horizon, states=states, actions=actions)
