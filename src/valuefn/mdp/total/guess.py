"""First values for a total: settle the components one by one, those nearest the end first."""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats, Indices
from valuefn.core.jit import kernel, larger
from valuefn.core.run import Run
from valuefn.core.threads import split
from valuefn.mdp.graph.components import Components
from valuefn.mdp.storage import Stage, prefetch_states

# A component that is larger, or slower to settle, is left to the linear solvers.
LARGEST_SETTLED, _MOST_SWEEPS = 200, 400


def settle_components(
    stage: Stage,
    components: Components,
    values: Floats,
    enough: float,
    run: Run,
    least_reward: float = -math.inf,
) -> None:
    """Sweep each component in place until it changes by less than ``enough``, or by rounding.

    NaN stands for a value that is not known yet. It counts as being as good as the state that
    looks at it, so that one sweep outwards from the end gives a fair guess. Pairs that earn
    less than ``least_reward`` are passed over.
    """
    pairs, starts, most = stage.pairs, components.starts, _MOST_SWEEPS
    model = pairs.first, pairs.row, *pairs.rows, stage.rewards, least_reward
    for low, high in split(starts.size - 1, 20 * pairs.n_transitions, 1, starts):
        if not run.out_of_time():
            most = _settle(low, high, starts, components.order, *model, enough, most, values)


@kernel
def _settle(
    low: int,
    high: int,
    component_starts: Indices,
    order: Indices,
    first: Indices,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    least_reward: float,
    enough: float,
    most: int,
    values: Floats,
) -> int:
    """Return the most sweeps still worth making: after one failure, all is provisional."""
    one = np.uint64(1)
    for component in range(low, high):
        begin, end = component_starts[component], component_starts[component + 1]
        is_small, change = end - begin <= LARGEST_SETTLED, 0.0
        for _ in range(most if is_small else 1):
            change = size = 0.0
            for place in range(begin, end):
                if not is_small:
                    prefetch_states(
                        order,
                        place,
                        order.size - 1,
                        first,
                        pair_rows,
                        starts,
                        targets,
                        probabilities,
                        rewards,
                    )
                state, best = order[place], -math.inf
                for pair in range(first[state], first[state + one]):
                    row, total = pair_rows[pair], rewards[pair]
                    if total < least_reward:
                        continue
                    leaving = 1.0 if starts[row] == starts[row + one] else 0.0
                    for entry in range(starts[row], starts[row + one]):
                        value = values[targets[entry]]
                        if value == value and targets[entry] != state:
                            leaving += probabilities[entry]
                            total += probabilities[entry] * value
                    best = larger(total / leaving if leaving else -math.inf, best)
                step = abs(best - values[state])
                change, size = (
                    larger(step if step == step else math.inf, change),
                    larger(abs(best), size),
                )
                values[state] = best if best > -math.inf else math.nan
            if end - begin == 1 or change <= larger(enough, 1e-14 * size) < math.inf:
                change = 0.0
                break
        most = most if change == 0.0 else 3
    return most
