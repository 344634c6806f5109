"""Targets of the form ``rewards + carries * value(next_states)``, for any value function."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Bools, Floats, Ints
from valuefn.core.jit import kernel
from valuefn.learn.basis import Rows
from valuefn.learn.returns import n_step_returns


class Windows(NamedTuple):
    """Each row stretched over several steps, and the discount on the value at its end."""

    rows: Rows
    carries: Floats


def windows(rows: Rows, block: slice, discount: float, n_steps: int) -> Windows:
    """Return the n-step targets of a block. A window's ratio is the product of its steps'."""
    rows, size = rows.part(slice(block.start, block.stop + n_steps - 1)), block.stop - block.start
    if n_steps == 1:
        return Windows(rows, np.where(rows.terminated, 0.0, discount))
    flags = rows.terminated, rows.truncated
    sums = n_step_returns(
        rows.rewards, np.zeros(rows.size), *flags, discount=discount, n_steps=n_steps
    )
    last, ratios = np.empty(size, np.intp), np.empty(size) if rows.ratios.size else NO_FLOATS
    _find_windows(rows.stops, min(n_steps, rows.size), rows.ratios, last, ratios)
    ended = rows.terminated[last]
    powers = discount ** np.arange(1.0, min(n_steps, rows.size) + 1)
    carries = np.where(ended, 0.0, powers[last - np.arange(size)])
    stretched = rows.states[:size], np.asarray(sums[:size], np.float64), rows.next_states[last]
    return Windows(Rows(*stretched, ended, rows.truncated[last], ratios), carries)


@kernel
def _find_windows(stops: Bools, n_steps: int, ratios: Floats, last: Ints, products: Floats) -> None:
    end = stops.size - 1
    for row in range(stops.size - 1, -1, -1):
        end = row if stops[row] else end
        if row < last.size:
            last[row] = min(row + n_steps - 1, end)
    for row in range(products.size):
        products[row] = 1.0
        for step in range(row, last[row] + 1):
            products[row] *= ratios[step]
