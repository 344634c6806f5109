"""What the search remembers, in arrays that kernels fill and Python enlarges."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Actions, Floats, Indices, Ints

Records: TypeAlias = NDArray[Any]

#: Vectors are scanned this many at a time, from a tile that holds them state by state.
LANES = 16


def _record(**kinds: str) -> np.dtype[Any]:
    fields = [(name, kind) for kind, names in kinds.items() for name in names.split()]
    return np.dtype(fields, align=True)


# A belief's own entries are stored, from `start`, only once a trial has been there. Its bounds
# take in the vectors and points numbered below `seen_vectors` and `seen_points`.
NODE = _record(
    f8="lower upper", i8="start", i4="size block best seen_vectors seen_points point choices code"
)
# An action at a belief, with bounds on its value, and its `count` edges from `first`.
CHOICE = _record(f8="reward lower upper", i4="first count")
EDGE = _record(f8="chance", i4="signal node")
BLOCK = _record(i4="first size last_tile last_point")
VECTOR = _record(i8="start", i4="block action")
TILE = _record(i8="start", i4="previous count")
# A belief whose value is `gain` below what the corners give. Its likeliest state is `peak`.
POINT = _record(
    f8="gain value height", u8="support", i8="start", i4="size node previous", u4="peak"
)

#: Positions in the array of counts: how much of each store is used, and the state of the search.
NODES, CHOICES, EDGES, ENTRIES, STORED, VECTORS, VALUES, TILES, TILE_VALUES, POINTS = range(10)
WORK, DEPTH, RISING, TRIALS, DRAWS = range(10, 15)


class Tree(NamedTuple):
    """The beliefs met so far. ``table`` finds a stored one by its hash."""

    nodes: Records
    choices: Records
    edges: Records
    states: Indices
    weights: Floats
    table: Actions


class Lower(NamedTuple):
    """Every vector that may still be needed, and tiles of those that are worth scanning.

    Attributes:
        successors: ``(N, Z)``: the vectors that each was backed up from.
        recent: For each block, action and observation, the last successor chosen, or -1.
    """

    vectors: Records
    successors: Actions
    values: Floats
    tiles: Records
    members: Actions
    tile_values: Floats
    recent: Actions
    scores: Floats


class Upper(NamedTuple):
    """The fast informed bound ``(S, A)``, a bound for each sure state, and the points below."""

    informed: Floats
    corners: Floats
    points: Records
    dense: Floats  # all zero between calls
    sums: Floats


class Store:
    """Owns the growing arrays, and keeps them within a number of bytes.

    Args:
        step: For each count, the most that one step of a trial can add to it.
    """

    def __init__(self, n_signals: int, step: dict[int, int], most_bytes: float) -> None:
        self.counts: Ints = np.zeros(DRAWS + 1, np.int64)
        self.limits: Ints = np.zeros(POINTS + 1, np.int64)
        self._step, self._most_bytes = step, most_bytes
        layout: dict[str, tuple[int, Any, tuple[int, ...]]] = {
            "nodes": (NODES, NODE, ()),
            "choices": (CHOICES, CHOICE, ()),
            "edges": (EDGES, EDGE, ()),
            "states": (ENTRIES, np.uint32, ()),
            "weights": (ENTRIES, np.float64, ()),
            "table": (STORED, np.int32, (4,)),
            "vectors": (VECTORS, VECTOR, ()),
            "successors": (VECTORS, np.int32, (n_signals,)),
            "values": (VALUES, np.float64, ()),
            "tiles": (TILES, TILE, ()),
            "members": (TILES, np.int32, (LANES,)),
            "tile_values": (TILE_VALUES, np.float64, ()),
            "points": (POINTS, POINT, ()),
        }
        self.arrays = {name: np.zeros((0, *row), kind) for name, (_, kind, row) in layout.items()}
        self._names = {c: [name for name in layout if layout[name][0] == c] for c in step}
        self._bytes = {
            count: sum(np.dtype(layout[n][1]).itemsize * int(np.prod(layout[n][2])) for n in names)
            for count, names in self._names.items()
        }
        # The policy is copied out at the end, and tidying makes lists of nodes and vectors.
        for count in VALUES, VECTORS, POINTS:
            self._bytes[count] *= 2
        self._bytes[NODES] += 16
        self._sizes = dict.fromkeys(step, 0)

    def make_room(self, extra: dict[int, int] | None = None, *, must: bool = False) -> bool:
        """Make room for ``extra`` and then one step; return False if memory does not allow it."""
        for count, step in self._step.items():
            size, each = self._sizes[count], self._bytes[count]
            needed = int(self.counts[count]) + step + (extra or {}).get(count, 0)
            if needed <= size:
                continue
            spare = self._most_bytes - sum(self._bytes[c] * n for c, n in self._sizes.items())
            if (needed - size) * each > spare and not must:
                return False
            # Large arrays grow by modest pieces, so that no pause is long.
            piece = min(max(size * each, 2**15), max(2**25, size * each // 16), max(spare, 0) / 4)
            self._sizes[count] = size = needed + int(piece) // each
            self.limits[count] = size - step
            for name in self._names[count]:
                array = self.arrays[name]
                array.resize((size, *array.shape[1:]), refcheck=False)
        return True

    def used(self, name: str) -> Records:
        """A view of the part in use. It must be dropped before the next `make_room`."""
        count = next(count for count, names in self._names.items() if name in names)
        return self.arrays[name][: self.counts[count]]
