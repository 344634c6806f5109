"""What a leaf of a rule may do: take one action, or a constant less or plus a feature."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from valuefn.analysis.fields import Field, number_text, shown
from valuefn.core.arrays import Actions, Floats, Ints
from valuefn.core.labels import Labels

_MOST_LEVELS = 8  # for each feature
_MOST_CONSTANTS = 128
_MERE_CODES = 3  # so few numbered actions are names, with which arithmetic would only puzzle


class Move(NamedTuple):
    """The action with the index ``action``; or else ``level + sign * feature``."""

    action: int = -1
    level: float = 0.0
    feature: Field | None = None
    sign: int = -1


class Menu:
    """The model's actions, with their amounts in rising order if they are numbers."""

    def __init__(self, actions: Labels) -> None:
        self.actions = actions
        amounts = Field.of("action", list(actions))
        self.amounts = amounts.numbers if amounts.categories is None else None
        self.order = np.argsort(amounts.numbers, kind="stable")

    def moves(self, best: Actions, weights: Floats, features: list[Field]) -> list[Move]:
        """List the moves worth trying, given the best action in some weighted rows."""
        n_actions = len(self.actions)
        used = np.argsort(-np.bincount(best, weights, n_actions), kind="stable")[:_MOST_CONSTANTS]
        moves = [Move(int(action)) for action in np.sort(used)]
        if self.amounts is None or n_actions <= _MERE_CODES:
            return moves
        for sign, feature in product((-1, 1), (f for f in features if f.categories is None)):
            constants = self.amounts[best] - sign * feature.numbers
            levels, of_row = np.unique(constants, return_inverse=True)
            # A level says more than a constant only where it stands for several actions.
            variety = np.bincount(np.unique(of_row * n_actions + best) // n_actions)
            support = np.bincount(of_row, weights) * (variety > 1)
            chosen = np.argsort(-support, kind="stable")[:_MOST_LEVELS]
            moves += [Move(-1, float(levels[i]), feature, sign) for i in chosen if variety[i] > 1]
        return moves

    def wanted(self, move: Move, rows: Ints) -> tuple[Ints, Floats | None]:
        """Return the nearest action in each row, allowed or not, and the amount it stands for."""
        if self.amounts is None:
            return np.full(rows.size, move.action), None
        if move.feature is None:
            return np.full(rows.size, move.action), np.full(rows.size, self.amounts[move.action])
        amounts = move.level + move.sign * move.feature.numbers[rows]
        rising = self.amounts[self.order]
        return self.order[np.searchsorted((rising[1:] + rising[:-1]) / 2, amounts)], amounts

    def nearest_allowed(self, amounts: Floats, table: Floats) -> Ints:
        """``table`` has NaN for each action that is forbidden in a row."""
        assert self.amounts is not None
        distances = np.where(np.isnan(table), np.inf, np.abs(self.amounts - amounts[:, None]))
        nearest: Ints = distances.argmin(axis=1)
        return nearest

    def text(self, move: Move) -> str:
        if move.feature is None:
            label = shown(self.actions[move.action])
            return label if self.amounts is None else f"action = {label}"
        if move.sign < 0:
            return f"action = {number_text(move.level)} - {move.feature.name}"
        shift = f" {'-' if move.level < 0 else '+'} {number_text(abs(move.level))}"
        return f"action = {move.feature.name}{shift if move.level else ''}"
