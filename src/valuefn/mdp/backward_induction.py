"""A finite horizon: one backup per step, from the last to the first."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Actions, Floats
from valuefn.core.errors import ModelError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp.driver import Answer
from valuefn.mdp.operator import BellmanOperator, Change

#: The most entries that the table of values may have: 16 GB of them.
MOST_VALUES = 2_000_000_000


def require_table(horizon: int, n_states: int) -> None:
    if (horizon + 1) * n_states > MOST_VALUES:
        raise ModelError(
            f"A horizon of {horizon:,} with {n_states:,} states needs a table of more than "
            f"{MOST_VALUES:,} values. With a discount, an infinite horizon needs no such table."
        )


def induct_backward(
    operator_at: Callable[[int], BellmanOperator],
    horizon: int,
    final: Floats,
    varies: bool,
    run: Run,
) -> Answer:
    """Return values ``(horizon + 1, n)`` and actions ``(horizon, n)``, for ``n`` final values.

    ``operator_at(t)`` may have fewer states than ``n``; the others are worth 0.
    """
    require_table(horizon, final.size)
    values = np.zeros((horizon + 1, final.size))
    actions = np.zeros((horizon, final.size), np.int32)
    values[horizon] = final
    error = worst = 0.0
    step = horizon
    while step:
        operator = operator_at(step - 1)
        first = step - 1 if varies else int(max(step - run.max_iter + run.iterations, 0))
        done, change = operator.back_up_steps(values[first : step + 1], actions[first:step])
        step -= done
        discount = operator.discount
        duration = done if discount == 1 else min(done, 1 / (1 - discount))
        error = (discount**done * error + duration * change.slack) * (1 + 8 * UNIT)
        worst = max(worst, error)
        if not change.size + error < 1e300:
            raise ModelError("The values are too large for floating point. Scale the rewards down.")
        run.iterations += done
        if step and run.at_limit():
            error = _extrapolate(operator_at, step, change, error, values, actions)
            worst = max(worst, error)
            return Answer(values, actions, worst, 2 * worst, settled=False, converged=False)
        run.report(np.inf if step else worst, run.iterations / horizon)
    converged = run.tol is None or worst <= run.tol
    return Answer(values, actions, worst, 2 * worst, settled=True, converged=converged)


def _extrapolate(
    operator_at: Callable[[int], BellmanOperator],
    done: int,
    change: Change,
    error: float,
    values: Floats,
    actions: Actions,
) -> float:
    """Fill in the steps before ``done`` without reading a transition; return their error.

    While the operator is the one last used, its policy repeats, and each step adds between the
    least and greatest of its last change, discounted. Other steps take the best reward now.
    """
    last = operator_at(done)
    low, high = change.low - change.slack, change.high + change.slack
    worst, repeats = error, True
    for step in reversed(range(done)):
        operator = operator_at(step)
        size, discount = operator.n_states, operator.discount
        repeats &= operator is last
        if repeats:
            low, high = discount * low, discount * high
            values[step, :size] = values[step + 1, :size]
            actions[step] = actions[step + 1]
        else:
            later = values[step + 1, :size]
            low, high = discount * min(later.min(), 0.0), discount * max(later.max(), 0.0)
            error *= discount
            operator.backup(None, values[step, :size])
            operator.chosen_actions(actions[step, :size])
        # Terminal states must stay at 0, and they are why a range would include it.
        shift = 0.0 if low <= 0 <= high else (low + high) / 2
        values[step, :size] += shift
        error += max(high - shift, shift - low) + 2 * UNIT * float(np.abs(values[step]).max())
        error *= 1 + 8 * UNIT * (done - step + 1)
        worst = max(worst, error)
    return worst
