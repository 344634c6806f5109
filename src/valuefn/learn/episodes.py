"""The returns that Monte Carlo may use: whole ones, and those whose missing tail cannot matter."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.learn.basis import Rows
from valuefn.learn.returns import discounted_returns

#: A return counts as whole if the discount on its missing tail is at most this.
NEGLIGIBLE_TAIL = 1e-4
#: Leaving out more than this share of the returns would favour the short episodes.
MOST_LOST = 0.01


class Visits(NamedTuple):
    """For each row: its return, whether it is to be used, and the number of its episode."""

    returns: Floats
    usable: Bools
    episodes: Ints


class Sifter:
    """Picks the usable returns, and counts those whose loss could bias the rest."""

    def __init__(self, discount: float, first_visit: bool) -> None:
        self.discount, self.first_visit = discount, first_visit
        self.reach = math.inf
        if discount < 1:
            self.reach = math.ceil(math.log(NEGLIGIBLE_TAIL, discount)) if discount else 1
        self._used = self._lost = self._episodes = 0
        self._any_terminated = False

    def sift(self, rows: Rows, is_numbered: bool) -> Visits:
        """``rows`` holds whole episodes, and perhaps an unfinished one."""
        stops = rows.stops
        is_open, stops[-1] = not stops[-1], True
        ends = np.flatnonzero(stops)
        lengths, is_cut = np.diff(ends, prepend=-1), ~rows.terminated[ends]
        episodes = np.repeat(np.arange(ends.size), lengths)
        counted = _first_visits(rows, episodes, is_numbered) if self.first_visit else ~stops | stops
        usable = counted
        self._any_terminated |= not is_cut.all()
        if is_cut.any():
            # An episode's last visits are spoilt by a cut, but not by a termination. Where all
            # cuts come late, the late visits of every episode go, which favours neither kind.
            limit = lengths[is_cut].min()
            if not is_open and self._any_terminated and 2 * self.reach <= limit:
                good, harmless = np.minimum(lengths, limit - self.reach + 1), True
            else:
                good = np.where(is_cut, np.maximum(lengths - self.reach + 1, 0), lengths)
                harmless = is_open
            usable = counted & (np.arange(rows.size) < (ends + 1 - lengths + good)[episodes])
            self._lost += 0 if harmless else int(counted.sum() - usable.sum())
        self._used += int(np.count_nonzero(usable))
        episodes += self._episodes
        self._episodes += ends.size
        return Visits(self._returns(rows, stops), usable, episodes)

    def _returns(self, rows: Rows, stops: Bools) -> Floats:
        if not rows.ratios.size:
            return np.asarray(discounted_returns(rows.rewards, stops, discount=self.discount))
        returns = np.empty(rows.size)
        _weigh_decisions(rows.rewards, stops, rows.ratios, self.discount, returns)
        return returns

    def require_unbiased(self) -> None:
        biased = self._any_terminated and self._lost > MOST_LOST * (self._used + self._lost)
        if biased or not self._used:
            share = f"{self._lost / (self._used + self._lost):.1%} of the" if biased else "All"
            later = f", or goes on for {self.reach:,} more steps" * (self.reach < math.inf)
            raise ModelError(
                f"{share} returns are truncated, which would bias Monte Carlo: a return is whole "
                f"only if its episode terminates{later}. Record longer episodes, or use td or "
                "lstd, which go on from the value at a truncation."
            )


def _first_visits(rows: Rows, episodes: Ints, is_numbered: bool) -> Bools:
    codes = rows.states
    if not is_numbered or codes.max() > 8 * rows.size:
        flat = np.ascontiguousarray(codes.reshape(rows.size, -1) + 0)  # which makes -0.0 into 0.0
        keys = flat.view(f"V{flat.strides[0]}") if flat.shape[1] > 1 else flat
        codes = np.unique(keys.ravel(), return_inverse=True)[1]
    first = np.empty(rows.size, np.bool_)
    codes = np.require(codes, np.int32, ["C", "W"])
    _mark_first(codes, episodes, np.full(codes.max() + 1, -1), first)
    return first


@kernel
def _mark_first(codes: Ints, episodes: Ints, latest: Ints, first: Bools) -> None:
    for row in range(codes.size):
        first[row] = latest[codes[row]] != episodes[row]
        latest[codes[row]] = episodes[row]


@kernel
def _weigh_decisions(
    rewards: Floats, stops: Bools, ratios: Floats, discount: float, out: Floats
) -> None:
    """Per-decision importance sampling: a reward is weighted only by the ratios before it."""
    total = 0.0
    for row in range(out.size - 1, -1, -1):
        total = ratios[row] * (rewards[row] + (0.0 if stops[row] else discount * total))
        out[row] = total
