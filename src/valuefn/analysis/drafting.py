"""One draft of a rule: sample the rows that matter, fit leaves to them, and apply those to all.

A row is a state, or with a horizon a step and a state, in the order of the policy's entries.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from valuefn.analysis.choices import choices_at
from valuefn.analysis.fields import Field, at_rest, shown
from valuefn.analysis.moves import Menu, Move
from valuefn.analysis.rule import Clause
from valuefn.analysis.tree import Leaf, fit_leaves
from valuefn.core.arrays import Actions, Bools, Floats, Ints
from valuefn.mdp.policies import chosen_pairs
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.storage import NONE

# The sample has at most this many rows, and its table of regrets about this many cells.
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 60_000, 2_000, 4_000_000
_MOST_NAMED = 50


class Drafter:
    def __init__(self, solution: MDPSolution, features: list[Field]) -> None:
        self._solution, model = solution, solution.model
        self._menu, self._best = Menu(model.actions), solution.policy.ravel()
        self._choices_at = lru_cache(1)(lambda step: choices_at(solution, step))
        self._size, steps, resting = model.n_states, model.horizon or 1, at_rest(model)
        self._pairs = [model._problem.stage_at(step).pairs for step in range(steps)]
        ended = [pairs.terminal[: self._size] | resting for pairs in self._pairs]
        self._live = ~np.concatenate(ended)
        self._features = [each._replace(numbers=np.tile(each.numbers, steps)) for each in features]
        if steps > 1:
            name = "step" + "_" * any(each.name == "step" for each in features)
            self._features.append(Field(name, np.repeat(np.arange(float(steps)), self._size)))
        self._levels, self._ranks = zip(*map(self._ranked, self._features), strict=True)

    def draft(self, weights: Floats, max_leaves: int) -> tuple[tuple[Clause, ...], Actions]:
        policy, clauses = self._best.copy(), []
        if not self._live.any():
            return (), policy.reshape(self._solution.policy.shape)
        rows, weights = self._sample(weights)
        sampled = [each._replace(numbers=each.numbers[rows]) for each in self._features]
        moves = self._menu.moves(self._best[rows], weights, sampled)
        regrets = self._regrets(moves, rows)
        ranks = np.column_stack([rank[rows] for rank in self._ranks]).astype(np.float64)
        whole = {part.name: each for part, each in zip(sampled, self._features, strict=True)}
        moves = [m._replace(feature=whole[m.feature.name]) if m.feature else m for m in moves]
        for leaf in fit_leaves(ranks, regrets, weights, max_leaves):
            inside = np.flatnonzero(self._inside(leaf))
            ranking = [moves[place] for place in np.argsort(leaf.losses, kind="stable")]
            action = self._apply(ranking, inside, policy)
            clauses.append(Clause(self._conditions(leaf), action, inside.size))
        return tuple(clauses), policy.reshape(self._solution.policy.shape)

    def _ranked(self, feature: Field) -> tuple[Floats, Ints]:
        """Categories have no order, so those with like actions are put next to each other."""
        levels, ranks = feature.levels()
        if feature.categories is None:
            return levels, ranks
        counts = np.maximum(np.bincount(ranks, self._live), 1)
        order = np.argsort(np.bincount(ranks, self._best * self._live) / counts, kind="stable")
        return levels[order], np.argsort(order)[ranks]

    def _sample(self, weights: Floats) -> tuple[Ints, Floats]:
        """Draw heavy rows, those of rare actions and those at a change of action most often."""
        best, rows = self._best, np.flatnonzero(self._live)
        most = min(max(_MOST_CELLS // len(self._menu.actions), _FEWEST_ROWS), _MOST_ROWS)
        if rows.size <= most:
            return rows, weights[rows]
        changes = best[1:] != best[:-1]
        edges = np.append(changes, False) | np.append(False, changes)
        claims = weights[rows], 1 / np.bincount(best)[best[rows]], edges[rows] + 1e-12
        chances = np.minimum(most / 3 * np.sum([claim / claim.sum() for claim in claims], 0), 1)
        drawn = np.random.default_rng(0).random(rows.size) < chances
        return rows[drawn], weights[rows[drawn]] / chances[drawn]

    def _table(self, rows: Ints) -> Floats:
        steps, states = np.divmod(rows, self._size)
        n_actions, edges = len(self._menu.actions), np.flatnonzero(np.diff(steps)) + 1
        parts = zip(steps[np.append(0, edges)].tolist(), np.split(states, edges), strict=True)
        return np.vstack([self._choices_at(step).table(own, n_actions) for step, own in parts])

    def _regrets(self, moves: list[Move], rows: Ints) -> Floats:
        """Return what each move loses in each row. Its features hold those rows alone."""
        table, places = self._table(rows), np.arange(rows.size)
        finite = table[np.isfinite(table) & (table > 0)]
        table[np.isinf(table)] = 1e6 * finite.max(initial=1.0)
        # Among ties, the solution's own action wins, and a move that needs no "or else".
        nudge = 1e-9 * (float(np.median(finite)) if finite.size else 1.0)
        table += nudge
        table[places, self._best[rows]] = 0.0
        regrets, otherwise = np.empty((len(moves), rows.size)), np.nanmean(table, axis=1)
        for own, move in zip(regrets, moves, strict=True):
            actions, amounts = self._menu.wanted(move, places)
            own[:] = table[places, actions]
            barred = np.flatnonzero(np.isnan(own))
            if amounts is None:
                own[barred] = otherwise[barred] + nudge
                continue
            nearest = self._menu.nearest_allowed(amounts[barred], table[barred])
            own[barred] = table[barred, nearest] + nudge
        return regrets.T

    def _inside(self, leaf: Leaf) -> Bools:
        inside = self._live.copy()
        for ranks, low, high in zip(self._ranks, leaf.low, leaf.high, strict=True):
            if low > -np.inf or high < np.inf:
                inside &= (low < ranks) & (ranks <= high)
        return inside

    def _barred(self, policy: Actions, rows: Ints) -> Ints:
        """Return those of the rows whose action is forbidden."""
        by_step = zip(self._pairs, policy.reshape(-1, self._size), strict=True)
        barred = [chosen_pairs(pairs, own)[: self._size] == NONE for pairs, own in by_step]
        return np.compress(np.concatenate(barred)[rows], rows)

    def _apply(self, ranking: list[Move], rows: Ints, policy: Actions) -> str:
        """Fill in a leaf's rows with its best move, or else an allowed one, and say how."""
        menu, move = self._menu, ranking[0]
        policy[rows], amounts = menu.wanted(move, rows)
        barred = self._barred(policy, rows)
        if amounts is not None and menu.amounts is not None:
            is_exact = not barred.size and np.allclose(
                menu.amounts[policy[rows]], amounts, 1e-12, 0
            )
            piece = max(_MOST_CELLS // len(menu.actions), 1)
            for part in (barred[at : at + piece] for at in range(0, barred.size, piece)):
                own = amounts[np.searchsorted(rows, part)]
                policy[part] = menu.nearest_allowed(own, self._table(part))
            return menu.text(move) + ", or the nearest that is allowed" * (not is_exact)
        said = [menu.text(move)] if barred.size < rows.size else []
        for action in dict.fromkeys(
            [*(each.action for each in ranking), *range(len(menu.actions))]
        ):
            if not barred.size:
                break
            policy[barred] = action
            before, barred = barred.size, self._barred(policy, barred)
            said += [shown(menu.actions[action])] * (barred.size < before)
        return said[0] + f" (where not allowed: {', else '.join(said[1:])})" * (len(said) > 1)

    def _conditions(self, leaf: Leaf) -> tuple[str, ...]:
        boxes = zip(self._features, self._levels, leaf.low, leaf.high, strict=True)
        return tuple(
            _condition(feature, levels, low, high)
            for feature, levels, low, high in boxes
            if low > -np.inf or high < np.inf
        )


def _condition(feature: Field, levels: Floats, low: float, high: float) -> str:
    first, last = int(max(low, -1) // 1 + 1), int(min(high, levels.size - 1))
    name, inside = feature.name, levels[first : last + 1]
    if feature.categories is not None:
        outside = np.setdiff1d(levels, inside)
        is_not = outside.size < inside.size and inside.size > 3
        codes = np.sort(outside if is_not else inside)
        listed = [feature.text(code) for code in codes[:_MOST_NAMED]]
        listed += [f"and {codes.size - _MOST_NAMED:,} more"] * (codes.size > _MOST_NAMED)
        among = listed[0] if len(listed) == 1 else f"one of {', '.join(listed)}"
        return f"{name} is {'not ' * is_not}{among}"
    least, most = feature.text(inside[0]), feature.text(inside[-1])
    if first == last:
        return f"{name} = {least}"
    if first == 0 or last == levels.size - 1:
        return f"{name} <= {most}" if first == 0 else f"{name} >= {least}"
    return f"{least} <= {name} <= {most}"
