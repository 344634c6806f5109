"""The single queue on which approximate linear programs are usually compared."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from valuefn.core.arrays import as_count, as_floats, as_number
from valuefn.core.errors import ModelError
from valuefn.mdp.model import MDP


def controlled_queue(
    size: int = 50_000,
    discount: float | None = None,
    arrival: float = 0.2,
    service: Sequence[float] = (0.2, 0.4, 0.6, 0.8),
    effort_cost: float = 60.0,
    *,
    horizon: int | None = None,
) -> MDP:
    """Choose how fast to serve a queue of 0 to ``size - 1`` jobs, which starts empty.

    In each step a job arrives, or one leaves, or neither. The action is the chance of leaving,
    and a step costs ``jobs + effort_cost * action**3``. The defaults, with a discount of 0.98
    unless there is a horizon, are those of de Farias and Van Roy (2003).
    """
    jobs, rates = np.arange(as_count(size, name="size")), as_floats(service, name="service").ravel()
    arrival = as_number(arrival, name="arrival")
    if not (rates.size and min(arrival, rates.min()) >= 0 and arrival + rates.max() <= 1 + 1e-12):
        raise ModelError("arrival and each service are chances, and can add up to 1 at most.")
    chances = np.stack(np.broadcast_arrays(rates, np.maximum(1 - arrival - rates, 0), arrival), 1)
    reached = np.clip(jobs[:, None] + [-1, 0, 1], 0, jobs[-1])
    pairs = np.arange(jobs.size * rates.size).repeat(3)
    entries = np.tile(chances.ravel(), jobs.size), (pairs, reached.repeat(rates.size, 0).ravel())
    return MDP(
        csr_array(entries, shape=(jobs.size * rates.size, jobs.size)),
        costs=jobs[:, None] + as_number(effort_cost, name="effort_cost") * rates**3,
        discount=0.98 if discount is None and horizon is None else discount,
        horizon=horizon,
        start=0,
        actions=rates.tolist(),
    )
