"""Check distributions of the next state and store each distinct one once."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import NO_FLOATS, Bools, Floats, Indices, read_only
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel, prefetch
from valuefn.core.rounding import UNIT
from valuefn.mdp.build.names import SUM_TOLERANCE
from valuefn.mdp.storage import AHEAD, NONE, TERMINAL_ROW, Rows, prefetch_row

MOST_TRANSITIONS = 4_000_000_000  # what 32-bit positions can address, with room for one row
#: Runs of outcomes are this much shorter than a sweep's blocks, so that they stay in cache.
RUN_WEIGHT = 32
_SHORTEST_MERGED = 4  # a shorter row is read as quickly as a shared one is looked up


class Outcomes(NamedTuple):
    """What can follow each of a run of pairs: the entries ``starts[i]:stops[i]`` of the rest.

    With no ``targets`` the entries are dense rows. With no ``rewards`` the pairs have their own.
    """

    starts: Indices
    stops: Indices
    targets: Indices
    probabilities: Floats
    rewards: Floats = NO_FLOATS

    def read_only(self) -> Outcomes:
        """Callers' arrays may be either. Making them all alike saves compiling twice."""
        return Outcomes(*map(read_only, cast(Any, self)))

    def fault(self, pair: int, n_targets: int, where: str) -> str:
        """Say what is wrong with a pair that `RowStore.add` refused."""
        entries = slice(self.starts[pair], self.stops[pair])
        chances = self.probabilities[entries]
        for chance in chances[~(chances >= 0)]:
            return f"A probability for {where} is {chance:.12g}; it must be between 0 and 1"
        if (self.targets[entries] >= n_targets).any():
            return f"The sparse row for {where} has a column index out of range"
        return f"Probabilities for {where} sum to {chances.sum():.12g}, not 1"


class RowStore:
    """Collects rows. Equal ones are merged, which can make every later sweep far cheaper."""

    def __init__(self, n_targets: int, most_rows: int, most_entries: int) -> None:
        self._n_targets = n_targets
        # Pages that are never written cost nothing, and `finish` gives them back.
        self._starts = np.zeros(most_rows + 2, np.uint32)
        self._targets = np.empty(min(most_entries, NONE), np.uint32)
        self._probabilities = np.empty(self._targets.size)
        self._n_rows = TERMINAL_ROW + 1
        # Merging pays where the distinct rows are about as many as the states. A table for
        # more would only cost cache misses.
        remembered = min(most_rows, max(n_targets + n_targets // 4, 2**15))
        self._table = np.zeros(1 << (3 * remembered + 6).bit_length(), np.uint64)

    def add(self, outcomes: Outcomes, wanted: Bools, row_of_pair: Indices) -> None:
        """Fill in the row of each wanted pair, or `NONE` where its outcomes are invalid."""
        room = int(self._starts[self._n_rows]) + int((outcomes.stops - outcomes.starts).sum())
        if room > MOST_TRANSITIONS:
            raise ModelError(f"A stored model is limited to {MOST_TRANSITIONS:,} transitions.")
        given = outcomes.read_only()[:4]
        totals, codes = np.empty(wanted.size), np.empty(wanted.size, np.uint64)
        _inspect(*given, given[3].view(np.uint64), wanted, self._n_targets, totals, codes)
        stored = self._starts, self._targets, self._probabilities
        self._n_rows = _add_rows(
            *given, wanted, totals, codes, self._table, self._n_rows, *stored, row_of_pair
        )

    def finish(self) -> Rows:
        self._starts.resize(self._n_rows + 1, refcheck=False)
        self._targets.resize(self._starts[-1], refcheck=False)
        self._probabilities.resize(self._starts[-1], refcheck=False)
        return Rows(self._starts, self._targets, self._probabilities)


@kernel
def _inspect(
    starts: Indices,
    stops: Indices,
    targets: Indices,
    probabilities: Floats,
    probability_bits: NDArray[np.uint64],
    wanted: Bools,
    n_targets: int,
    totals: Floats,
    codes: NDArray[np.uint64],
) -> None:
    """Find each row's sum, or 0 if an entry is invalid, and its hash, or 0 if it is short."""
    for pair in range(wanted.size):
        prefetch_row(starts[min(pair + 2 * AHEAD, wanted.size - 1)], targets, probabilities)
        start = np.uint64(starts[pair])
        stop = np.uint64(stops[pair]) if wanted[pair] else start
        total, valid, code = 0.0, True, np.uint64(0)
        for entry in range(start, stop):
            target = np.uint64(targets[entry]) if targets.size else entry - start
            valid &= (probabilities[entry] >= 0.0) & (target < np.uint64(n_targets))
            total += probabilities[entry]
            mixed = (probability_bits[entry] + target) * np.uint64(0x9E3779B97F4A7C15)
            code += (mixed ^ (mixed >> np.uint64(32))) * (target + target + np.uint64(1))
        totals[pair] = total if valid else 0.0
        code = (code ^ (code >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        codes[pair] = code >> np.uint64(32) if stop - start >= _SHORTEST_MERGED else np.uint64(0)


@kernel
def _add_rows(
    given_starts: Indices,
    given_stops: Indices,
    given_targets: Indices,
    given_probabilities: Floats,
    wanted: Bools,
    totals: Floats,
    codes: NDArray[np.uint64],
    table: NDArray[np.uint64],
    n_rows: int,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    row_of_pair: Indices,
) -> int:
    """Write each row after the last, and keep it unless ``table`` knows its equal.

    A slot of the table holds a row's hash, then its number, in 32 bits each.
    """
    one, half, mask = np.uint64(1), np.uint64(32), np.uint64(table.size - 1)
    for pair in range(wanted.size):
        prefetch(table, codes[min(pair + AHEAD, codes.size - 1)] & mask)
        if not wanted[pair]:
            continue
        miss = abs(totals[pair] - 1.0)
        if not miss <= SUM_TOLERANCE * (1 + 1e-9):
            row_of_pair[pair] = NONE
            continue
        start = stop = np.uint64(starts[n_rows])
        given_start = np.uint64(given_starts[pair])
        for entry in range(given_start, np.uint64(given_stops[pair])):
            if given_probabilities[entry] != 0.0:
                targets[stop] = given_targets[entry] if given_targets.size else entry - given_start
                probabilities[stop] = given_probabilities[entry]
                stop += one
        if miss > (stop - start) * UNIT:
            for stored in range(start, stop):
                probabilities[stored] /= totals[pair]

        row = new_row = np.uint64(n_rows)
        code = codes[pair]
        slot = code & mask
        while code and table[slot] and row == new_row:
            if table[slot] >> half == code:
                known = table[slot] & np.uint64(NONE)
                other = np.uint64(starts[known])
                same = np.uint64(starts[known + one]) - other == stop - start
                for step in range(stop - start if same else np.uint64(0)):
                    same &= probabilities[other + step] == probabilities[start + step]
                    same &= targets[other + step] == targets[start + step]
                row = known if same else row
            slot = (slot + one) & mask
        row_of_pair[pair] = row
        if row == new_row:
            if code and 3 * n_rows < table.size:
                table[slot] = (code << half) | row
            n_rows += 1
            starts[n_rows] = stop
    return n_rows
