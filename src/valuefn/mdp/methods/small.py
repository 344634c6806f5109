"""Policy iteration on a model so small that calls from Python would cost more than the work."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, Indices
from valuefn.core.jit import kernel
from valuefn.core.run import Run
from valuefn.mdp.backups import back_up
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.chains.chain import look_up
from valuefn.mdp.chains.elimination import eliminate
from valuefn.mdp.operator import Position

_MOST_BACKUPS = 100  # in one call; rounding could make two tied policies take turns for ever


def iterate_small(operator: StoredOperator, position: Position, run: Run) -> None:
    """Evaluate the chosen policy by elimination, then improve and evaluate it while that helps."""
    size = operator.n_states
    most = min(run.max_iter - run.iterations - 1, _MOST_BACKUPS) if operator.is_plain else 0
    scratch = np.empty((size, size)), np.empty(size, np.uint32), np.empty(size, np.uint32)
    vectors = position.backed_up, position.values, operator.choice
    run.iterations += _iterate(int(most), *scratch, *vectors, *operator.plain_arguments)


@kernel
def _iterate(
    most: int,
    matrix: Floats,
    starts: Indices,
    stops: Indices,
    values: Floats,
    image: Floats,
    choice: Indices,
    *model: Any,
) -> int:
    _, pair_rows, row_starts, targets, probabilities, rewards, discount = model[:7]
    zero = int(np.int64(0))  # a literal 0 would compile each callee a second time
    for backups in range(most + 1):
        look_up(zero, values.size, choice, pair_rows, row_starts, rewards, starts, stops, values)
        eliminate(starts, stops, targets, probabilities, discount, matrix, values)
        if backups < most:
            arguments: Any = zero, values.size, *model, values, image, choice
            _, rise, size = back_up(*arguments)
            if not rise > 1e-14 * size:
                return backups  # the driver repeats this last backup, and counts it
    return most
