"""Rewards measured from a base value, computed in twice the working precision."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Floats, Indices
from valuefn.core.jit import kernel
from valuefn.core.rounding import UNIT, add, add_product, divide
from valuefn.core.threads import run_blocks, split
from valuefn.mdp.storage import Stage

_COST_PER_ENTRY = 4  # relative to a plain sweep


def shaped_rewards(
    stage: Stage, discount: float, base: Floats, threads: int, weights: Floats = NO_FLOATS
) -> tuple[Floats, float]:
    """Return ``R + discount * P base - base`` per pair, and a bound on its absolute error.

    Each entry is also off by a few units in its own last place. With these rewards the same
    transitions have the values ``v* - base``. Rows are divided by their sums. With ``weights``
    on the pairs, the result is each state's weighted mean instead.
    """
    pairs, rows = stage.pairs, stage.pairs.rows
    means = np.zeros((rows.starts.size - 1, 2))
    blocks = split(len(means), _COST_PER_ENTRY * rows.targets.size, threads, rows.starts)
    size = float(np.abs(base).max())
    if size:
        run_blocks(_precise_means, blocks, threads, *rows, base, means)
    shaped = np.empty(pairs.n_states if weights.size else pairs.row.size)
    blocks = split(pairs.n_states, _COST_PER_ENTRY * pairs.row.size, threads, pairs.first)
    arguments = pairs.first, pairs.row, stage.rewards, discount, means, base, weights, shaped
    run_blocks(_shape, blocks, threads, *arguments)
    terms = pairs.longest_row
    if weights.size:
        terms += int(np.diff(pairs.first).max())
        size += float(np.abs(stage.rewards).max())
    return shaped, ((2 * terms + 8) * UNIT) ** 2 * size


@kernel
def _precise_means(
    low: int,
    high: int,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    values: Floats,
    means: Floats,
) -> None:
    for row in range(low, high):
        total = total_low = mass = mass_low = 0.0
        for entry in range(starts[row], starts[row + 1]):
            chance = probabilities[entry]
            total, total_low = add_product(total, total_low, chance, values[targets[entry]])
            mass, mass_low = add(mass, mass_low, chance)
        means[row, 0], means[row, 1] = divide(total, total_low, mass or 1.0, mass_low)


@kernel
def _shape(
    low: int,
    high: int,
    first: Indices,
    pair_rows: Indices,
    rewards: Floats,
    discount: float,
    means: Floats,
    base: Floats,
    weights: Floats,
    shaped: Floats,
) -> None:
    for state in range(low, high):
        mean = mean_low = mass = mass_low = 0.0
        for pair in range(first[state], first[state + 1]):
            row = pair_rows[pair]
            total, total_low = add(rewards[pair], discount * means[row, 1], -base[state])
            total, total_low = add_product(total, total_low, discount, means[row, 0])
            if weights.size:
                mean, mean_low = add_product(
                    mean, mean_low + weights[pair] * total_low, weights[pair], total
                )
                mass, mass_low = add(mass, mass_low, weights[pair])
            else:
                shaped[pair] = total + total_low
        if weights.size:
            mean, mean_low = divide(mean, mean_low, mass, mass_low)
            shaped[state] = mean + mean_low
