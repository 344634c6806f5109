"""Value iteration: nothing but backups."""

from __future__ import annotations

from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.operator import Position

#: With no discount, a periodic chain would swing for ever unless each step kept some old value.
INERTIA = 0.25


class ValueIteration:
    """Certifies only now and then, which wastes at most a sixteenth of the backups."""

    def __init__(self, operator: StoredOperator, run: Run) -> None:
        self._operator, self._run = operator, run

    def __call__(self, position: Position) -> None:
        run, inertia = self._run, INERTIA if self._operator.discount == 1 else 0.0
        if inertia:
            position.backed_up[:] += inertia * (position.values - position.backed_up)
        times = int(min(run.iterations // 16, run.max_iter - run.iterations - 1))
        run.iterations += self._operator.back_up_often(position.backed_up, times, inertia)
