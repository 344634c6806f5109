"""Choose the vectors to keep.

A vector's value is earned only if its successors stay too, so one goes only if nothing needs it
or another is as good in every state.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Actions, Floats, Ints
from valuefn.core.jit import kernel
from valuefn.pomdp.compact import keep_compact
from valuefn.pomdp.search.store import Lower, Records

_UNSEEN, _NEEDED = -1, -2
_PAUSE = 2_000_000


def stand_ins(
    lower: Lower,
    blocks: Records,
    count: int,
    wanted: Ints,
    margin: float,
    most_work: float,
    hurry: Callable[[], bool],
) -> Actions:
    """Return for each vector the kept one that takes its place, perhaps itself; or -1.

    Args:
        wanted: The vectors to begin from.
        margin: How much worse than a vector its stand-in may be.
        most_work: What may be spent on looking for stand-ins.
        hurry: Says when to look no more.
    """
    fate = np.full(count, _UNSEEN, np.int32)
    fate[wanted] = _NEEDED
    sizes = np.bincount(lower.vectors["block"][:count], minlength=blocks.size)
    firsts = np.cumsum(sizes) - sizes
    kept, stops, cursor = np.empty(count, np.int32), firsts.copy(), np.array([count - 1, 0, 0])
    while cursor[0] >= 0:
        allowed = 0.0 if hurry() else most_work
        _close(
            lower.vectors,
            lower.successors,
            lower.values,
            blocks,
            margin,
            allowed,
            fate,
            kept,
            firsts,
            stops,
            cursor,
        )
    return fate


@kernel
def _close(
    vectors: Records,
    successors: Actions,
    values: Floats,
    blocks: Records,
    margin: float,
    most_work: float,
    fate: Actions,
    kept: Actions,
    firsts: Ints,
    stops: Ints,
    cursor: Ints,
) -> None:
    """Go from new vectors to old. ``cursor`` has the place, where to return to, and the work."""
    keep_compact()
    pause = cursor[2] + _PAUSE
    while cursor[0] >= 0 and cursor[2] < pause:
        number = cursor[0]
        if fate[number] == _NEEDED:
            vector = vectors[number]
            first, size, found = firsts[vector.block], blocks[vector.block].size, number
            # The work that is left is shared among the vectors that may be.
            last_work, weak = cursor[2] + 2 * (most_work - cursor[2]) / (number + 2), 0
            for k in range(first, stops[vector.block]):
                if cursor[2] >= last_work:
                    break
                other = vectors[kept[k]].start
                cursor[2] += 2
                # The state that told against the last candidate often tells against this one.
                if values[other + weak] + margin < values[vector.start + weak]:
                    continue
                place = 0
                while (
                    place < size and values[other + place] + margin >= values[vector.start + place]
                ):
                    place += 1
                cursor[2] += place + 8
                if place == size:
                    found, nearer = kept[k], (first + k) // 2
                    kept[k], kept[nearer] = kept[nearer], found
                    break
                weak = place
            fate[number] = found
            if found == number:
                kept[stops[vector.block]] = number
                stops[vector.block] += 1
                for signal in range(successors.shape[1]):
                    after = successors[number, signal]
                    if after >= 0 and fate[after] == _UNSEEN:
                        fate[after] = _NEEDED
                        if after > number and after > cursor[1]:
                            cursor[1] = after
        cursor[0] -= 1
        if cursor[0] < 0 and cursor[1]:
            cursor[0], cursor[1] = cursor[1], 0


def renumbering(fate: Actions, kept: Ints) -> Actions:
    """Return each vector's stand-in by its place in ``kept``. Index -1 gives -1, as do the lost."""
    place = np.full(fate.size + 1, -1, np.int32)
    place[kept] = np.arange(kept.size)
    return place.take(np.append(fate, -1))


@kernel
def copy_entries(
    source: Floats, starts: Ints, sizes: Ints, out: Floats, places: Ints, strides: Ints, less: float
) -> None:
    """Copy runs of ``source``, each to its place with its stride. ``out`` may be ``source``."""
    keep_compact()
    for run in range(starts.size):
        for i in range(sizes[run]):
            out[places[run] + i * strides[run]] = source[starts[run] + i] - less
