"""What proves a total. A small residual alone proves nothing, for it may recur without end.

The model here has no end component but those that lose. With ``d`` the residual of each pair
at ``v``, and ``e`` a few times the largest, solve the same model twice more, roughly:

- With the rewards ``d / e + 1``. If ``y`` is within 1/2 of satisfying that model's equation,
  then no backup raises ``v + e y``, which makes it an upper bound. It also shows that the
  greedy policy ends within ``4 y`` steps, and so loses at most ``e y``.
- With ``d / e - 1``. This finds, among actions that all but tie, those that end soonest, and a
  lower bound that they attain. It is needed only where the first finds very long detours.
"""

from __future__ import annotations

import math

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.rounding import UNDERFLOW, UNIT
from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator, pair_worths
from valuefn.mdp.certificate import RELATIVE_TOLERANCE, Certificate, Prover
from valuefn.mdp.graph.components import Components, staying_within, strong_components
from valuefn.mdp.methods.auto import auto
from valuefn.mdp.operator import Change, Position
from valuefn.mdp.shaping import shaped_rewards
from valuefn.mdp.storage import TERMINAL_ROW, Stage
from valuefn.mdp.total.guess import LARGEST_SETTLED, settle_components
from valuefn.mdp.total.quotient import merge

_FIRST_DURATION = 2e3  # assumed until a proof finds the real one
_LONGEST = 1e13  # steps; beyond this, rounding hides whether one more is taken
_MOST_ITERATIONS, _MOST_ATTEMPTS = 150, 10


class TotalProver(Prover):
    def __init__(self, operator: StoredOperator, components: Components, run: Run) -> None:
        self._operator, self._components, self._run = operator, components, run
        self._duration, self._attempts = _FIRST_DURATION, 0
        self._by_scaling: Certificate | None = None
        pairs, rewards = operator.pairs, operator.rewards
        live = np.delete(rewards, pairs.first[:-1][pairs.terminal])
        #: What every step earns at least, or costs at least; 0 if there is no such amount.
        self._least_step = float(max(live.min(), -live.max(), 0)) if live.size else 1.0

    def estimate(self, change: Change, size: float) -> Certificate:
        self._by_scaling = None
        residual = max(-change.low, change.high) + change.slack
        if residual < self._least_step / 2:
            # Then the values count the steps themselves: scaling them a little gives both bounds.
            self._by_scaling = _certificate(change, 1 + 2.01 * size / self._least_step)
            # A few more digits cost less than the general proof, unless rounding bars them.
            tolerance = self._run.tol or RELATIVE_TOLERANCE * size / 8
            is_in_reach = self._by_scaling.rounding < tolerance / 4
            if self._by_scaling.duration < (1e4 if is_in_reach else 30) * self._duration:
                return self._by_scaling
        return _certificate(change, self._duration)._replace(is_proof=not residual)

    def confirm(self, proof: Certificate, position: Position) -> Certificate:
        if self._by_scaling is not None and self._by_scaling.error <= position.enough:
            return self._by_scaling
        change = position.change
        unit = 4 * (max(-change.low, change.high) + change.slack) + UNDERFLOW
        error = self._error(position, unit)
        self._attempts += 1
        is_final = proof.is_final or self._attempts == _MOST_ATTEMPTS
        if error == math.inf:
            self._duration *= 1e3  # a smaller residual may tell apart what now seems to tie
            return Certificate(0.0, math.inf, 0.0, math.inf, self._duration, is_final=is_final)
        duration = 1 + 4.01 * error / unit
        self._duration = max(2 * duration, 2 * self._duration)
        return _certificate(change, duration)._replace(is_final=is_final)

    def _error(self, position: Position, unit: float) -> float:
        operator, values = self._operator, position.values
        stage = Stage(operator.pairs, operator.rewards)
        residuals = (pair_worths(stage, 1.0, values) - values[operator.pairs.states()]) / unit
        brisk = max(1e4, 10.0 * operator.n_states)  # steps that nobody would call a detour
        detours = self._solve(stage, self._components, residuals, 1.0, 1e3 * brisk)
        if detours is not None and detours[0].max() <= brisk:
            return unit * float(detours[0].max())
        shortcuts = self._solve(stage, self._components, residuals, -1.0, _LONGEST)
        if shortcuts is None:
            return math.inf if detours is None else unit * float(detours[0].max())
        fewest = float(np.abs(shortcuts[0]).max())
        if detours is None and fewest > brisk:  # even the quickest way is long
            longest = min(1e3 * fewest, _LONGEST)
            detours = self._solve(stage, self._components, residuals, 1.0, longest)
        above, below = (
            math.inf if detours is None else unit * float(detours[0].max()),
            unit * fewest,
        )
        if above > 1e3 * below:
            above = min(above, self._above_plateaus(position, below))
        operator.choice[:] = shortcuts[1].choice
        return max(above, below)

    def _above_plateaus(self, position: Position, noise: float) -> float:
        """Bound the optimum from above where free moves among equal values can go on for ages.

        Letting a policy jump freely within such a plateau can only help it, and removes those
        moves from the count.
        """
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        stage, base = self._operator.stage, position.base
        pairs, size = stage.pairs, stage.pairs.n_states
        values = position.values if base is None else position.values + base
        noise = 100 * noise + 64 * UNIT * float(np.abs(values).max())
        free = (stage.rewards == 0) & (pairs.row != TERMINAL_ROW)
        moves = pairs.rows.matrix(pairs.row[free], size).tocoo()
        sources, targets = pairs.states()[free][moves.row], moves.col
        level = (np.abs(values[sources] - values[targets]) <= noise) & ~pairs.terminal[targets]
        links = coo_array((np.ones(level.sum()), (sources[level], targets[level])), (size, size))
        plateau = connected_components(links, directed=False)[1]
        by_height = np.lexsort((-values, plateau))
        leader = by_height[np.unique(plateau[by_height], return_index=True)[1]][plateau].astype(
            np.uint32
        )

        merged = merge(stage, ~staying_within(pairs, free, leader), leader)
        heights = np.where(merged.pairs.terminal, 0.0, values)
        residuals, slack = shaped_rewards(merged, 1.0, heights, self._run.threads)
        unit = (
            4 * (max(float(residuals.max()), UNIT * float(np.abs(values).max())) + slack)
            + UNDERFLOW
        )
        components = strong_components(merged.pairs, np.ones(residuals.size, np.bool_))
        with np.errstate(over="ignore"):  # for a hopeless pair, whose loss is capped anyway
            in_units = residuals / unit
        found = self._solve(merged, components, in_units, 1.0, _LONGEST)
        if found is None:
            return math.inf
        ceiling = (heights + unit * found[0])[leader]
        return float((ceiling - values).max()) + 8 * UNIT * float(np.abs(ceiling).max())

    def _solve(
        self,
        stage: Stage,
        components: Components,
        residuals: Floats,
        per_step: float,
        longest: float,
    ) -> tuple[Floats, StoredOperator] | None:
        """Solve for the total of ``residuals + per_step`` to within 1/2 a step, or give up."""
        pairs, run = stage.pairs, self._run.side_job()
        rewards = np.maximum(residuals, -1e3 * _LONGEST) + per_step
        rewards[pairs.first[:-1][pairs.terminal]] = 0.0
        operator = StoredOperator(Stage(pairs, rewards), 1.0, run.threads)
        values, image, method = (
            np.zeros(pairs.n_states),
            np.empty(pairs.n_states),
            auto(operator, run),
        )
        if np.diff(components.starts).max() <= LARGEST_SETTLED:
            values[~pairs.terminal] = math.nan  # each then starts from its successors' level
        settle_components(operator.stage, components, values, 0.1, run, least_reward=-1e4)
        values[~(np.abs(values) <= longest)] = 0.0
        while run.iterations < _MOST_ITERATIONS and not run.out_of_time():
            run.iterations += 1
            change = operator.backup(values, image)
            if not change.size <= longest:
                break
            if (change.high if per_step > 0 else -change.low) + change.slack <= 0.5:
                return values, operator
            method(Position(values, image, change, 0.2, None))
            values, image = image, values
        return None


def _certificate(change: Change, duration: float) -> Certificate:
    spread, rounding = duration * max(-change.low, change.high), duration * change.slack
    return Certificate(0.0, spread, rounding, 2 * (spread + rounding), duration)
