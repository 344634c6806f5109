"""All that a trial works on, as one value whose type Numba knows in advance."""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np

from valuefn.core.arrays import Actions, Floats, Ints
from valuefn.pomdp.dynamics import Branches, Dynamics
from valuefn.pomdp.search import store
from valuefn.pomdp.search.store import Lower, Records, Tree, Upper


class Walk(NamedTuple):
    """The trial under way, and room to work in.

    Attributes:
        path: The nodes from the start down.
        enough: For each of those, the gap at which to turn back.
        following: The block that each block, action and observation lead to.
    """

    roots: Records
    path: Actions
    enough: Floats
    blocks: Records
    following: Actions
    done: Actions
    ahead: Floats


class Scene(NamedTuple):
    dynamics: Dynamics
    tree: Tree
    lower: Lower
    upper: Upper
    walk: Walk
    out: Branches
    counts: Ints


def _example() -> Scene:
    def of(kind: Any, n_axes: int = 1) -> Any:
        return np.empty((0,) * n_axes, kind)

    floats, indices, numbers = of(np.float64), of(np.uint32), of(np.int32)
    matrix, table, cube = of(np.float64, 2), of(np.int32, 2), of(np.int32, 3)
    rows = of(np.uint32, 2), indices, indices, floats
    return Scene(
        Dynamics(*rows, *rows, matrix, 0.0, 0),
        Tree(of(store.NODE), of(store.CHOICE), of(store.EDGE), indices, floats, numbers),
        Lower(of(store.VECTOR), table, floats, of(store.TILE), table, floats, cube, floats),
        Upper(
            matrix,
            floats,
            of(store.POINT),
            floats,
            floats,
        ),
        Walk(of(store.EDGE), numbers, floats, of(store.BLOCK), cube, numbers, matrix),
        Branches(floats, indices, indices, indices, floats, floats, indices),
        of(np.int64),
    )


Scene.numba_type = numba.typeof(_example())  # type: ignore[attr-defined]
