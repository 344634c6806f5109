"""Factorisations, each done in place on a matrix with its right-hand sides beside it.

A factor of a covariance ``S`` is any ``F`` with ``F.T @ F == S``. Every test of size compares
an entry with its own row and column, so that none depends on units.
"""

from __future__ import annotations

import math

from valuefn.core.jit import helper, routine
from valuefn.linear.matrices.entries import copy, scale, set_diagonal, swap_rows
from valuefn.linear.matrices.lanes import (
    LANES,
    all_within,
    load,
    load_diagonal,
    magnitude,
    splat,
    store,
    times,
    times_plus,
)
from valuefn.linear.matrices.products import multiply_add, row
from valuefn.linear.matrices.views import Matrix, block, transposed

EPSILON = 2.0**-52
#: Asymmetry, or a negative direction, of this relative size is taken for rounding.
SLACK = 1e-8
#: The most cancellation that is borne before a recursion turns to square roots.
BEARABLE = 1e6
_NEGLIGIBLE = 1e-300  # near underflow, where no digits are left to keep


@helper
def _cholesky_of_two(wide: Matrix) -> float:
    """`cholesky` for one or two rows, whose roots then need not wait for each other."""
    last = wide.rows - 1
    first, between, second = wide[0, 0], wide[0, last] * last, wide[last, last]
    share = between / first
    pivot = second - share * between
    if not (first > 0.0 and pivot > 0.0):
        return 0.0
    shrink, shrink_second = splat(1.0 / math.sqrt(first)), splat(1.0 / math.sqrt(pivot))
    for j in range(0, wide.columns, LANES):
        top, bottom = load(wide, 0, j), load(wide, last, j)
        store(wide, last, j, times(shrink_second, times_plus(splat(-share), top, bottom)))
        store(wide, 0, j, times(shrink, top))
    return pivot / second


@routine
def cholesky(wide: Matrix) -> float:
    """Turn ``[S, X]`` into ``[U, inv(U.T) @ X]``, where ``U`` is a triangular factor of ``S``.

    Only upper triangles are read and written with meaning. Returns the least ratio of a pivot
    to its diagonal entry, which is 0 if ``S`` is not positive definite.
    """
    if 0 < wide.rows <= 2:
        return _cholesky_of_two(wide)
    least = 1.0
    for first in range(0, wide.rows, LANES):
        height, width = min(LANES, wide.rows - first), wide.columns - first
        panel = block(wide, first, first, height, width)
        if first:
            above = block(wide, 0, first, first, width)
            multiply_add(panel, panel, -1.0, transposed(block(above, 0, 0, first, height)), above)
        for i in range(height):
            pivot = panel[i, i]
            for k in range(i):
                pivot -= panel[k, i] * panel[k, i]
            if not pivot > 0.0:
                return 0.0
            whole = pivot
            for k in range(first + i):
                whole += wide[k, first + i] * wide[k, first + i]
            least = min(least, pivot / whole)
            shrink = splat(1.0 / math.sqrt(pivot))
            for j in range(0, width, LANES):
                entries = load(panel, i, j)
                for k in range(i):
                    entries = times_plus(splat(-panel[k, i]), load(panel, k, j), entries)
                store(panel, i, j, times(shrink, entries))
    return least


@routine
def factor_covariance(out: Matrix, covariance: Matrix, spare: Matrix) -> int:
    """Factor a matrix that may be singular, by Cholesky's method with pivoting.

    Returns its rank, past which the rows of ``out`` are 0, or -1 if it is not semidefinite.
    """
    n = out.rows
    copy(spare, covariance)
    set_diagonal(out, 0.0)
    for rank in range(n):
        best, share = -1, 8.0 * n * EPSILON
        for j in range(n):
            if covariance[j, j] > 0.0 and spare[j, j] > share * covariance[j, j]:
                best, share = j, spare[j, j] / covariance[j, j]
        if best < 0:
            for i in range(n):
                for j in range(n):
                    size = math.sqrt(covariance[i, i]) * math.sqrt(covariance[j, j])
                    if not abs(spare[i, j]) <= SLACK * size:
                        return -1
            return rank
        found = row(out, rank)
        scale(found, 1.0 / math.sqrt(spare[best, best]), row(spare, best))
        multiply_add(spare, spare, -1.0, transposed(found), found)
        for j in range(n):
            spare[best, j] = spare[j, best] = 0.0
    return n


@routine
def triangularise(tall: Matrix, count: int) -> None:
    """Make the first ``count`` columns upper triangular, with no negative diagonal entry.

    Rows are mixed by Householder's reflections, so ``tall.T @ tall`` stays as it is. The largest
    entry leads each one, which keeps small rows accurate beside huge ones (Powell and Reid).
    """
    rows = tall.rows
    for k in range(count):
        best, largest, squares = k, 0.0, 0.0
        for i in range(k, rows):
            size = abs(tall[i, k])
            squares += size * size
            best, largest = (i, size) if size > largest else (best, largest)
        if squares < _NEGLIGIBLE:
            for i in range(k, rows):
                tall[i, k] = 0.0
            continue
        start = k + 1 - (k + 1) % LANES
        rest = block(tall, 0, min(start, k), rows, tall.columns - min(start, k))
        if best != k:
            swap_rows(rest, k, best)
        lead, length = tall[k, k], math.sqrt(squares)
        sign = math.copysign(1.0, lead)
        head = lead + sign * length
        weight = splat(-1.0 / (length * abs(head)))
        # From the right, so that column k, which holds the reflection, changes last.
        for j in range((tall.columns - 1) // LANES * LANES, start - 1, -LANES):
            top = load(tall, k, j)
            overlap = times(splat(head), top)
            for i in range(k + 1, rows):
                overlap = times_plus(splat(tall[i, k]), load(tall, i, j), overlap)
            overlap = times(weight, overlap)
            store(tall, k, j, times(splat(-sign), times_plus(splat(head), overlap, top)))
            for i in range(k + 1, rows):
                store(tall, i, j, times_plus(splat(tall[i, k]), overlap, load(tall, i, j)))
        tall[k, k] = length
        for i in range(k + 1, rows):
            tall[i, k] = 0.0


@routine
def invert_triangle(out: Matrix, upper: Matrix) -> None:
    n = out.rows
    set_diagonal(out, 1.0)
    for i in range(n - 1, -1, -1):
        shrink = splat(1.0 / upper[i, i])
        for j in range(i - i % LANES, n, LANES):
            entries = load(out, i, j)
            for k in range(i + 1, min(j + LANES, n)):
                entries = times_plus(splat(-upper[i, k]), load(out, k, j), entries)
            store(out, i, j, times(shrink, entries))


@routine
def solve_in_place(wide: Matrix, spare: Matrix) -> bool:
    """Turn the ``X`` of ``[M, X]`` into ``inv(M) @ X``, by Gauss and Jordan with row pivoting.

    ``spare`` has `LANES` rows as wide as ``wide``. Returns False if ``M`` is singular.
    """
    n = wide.rows
    for first in range(0, n, LANES):
        width = min(LANES, n - first)
        panel = block(wide, 0, first, n, width)
        # The panel comes to hold the row operations, which one product then does to the rest.
        for k in range(width):
            here = best = first + k
            largest = 0.0
            for i in range(here, n):
                size = abs(panel[i, k])
                best, largest = (i, size) if size > largest else (best, largest)
            if not largest > 0.0:
                return False
            if best != here:
                swap_rows(wide, here, best)
            shrink = 1.0 / panel[here, k]
            leading = times(splat(shrink), load(panel, here, 0))
            for i in range(n):
                multiple = -panel[i, k]
                store(panel, i, 0, times_plus(splat(multiple), leading, load(panel, i, 0)))
                panel[i, k] = multiple * shrink
            store(panel, here, 0, leading)
            panel[here, k] = shrink
        rest = block(wide, 0, first + width, n, wide.columns - first - width)
        pivots, held = (
            block(rest, first, 0, width, rest.columns),
            block(spare, 0, 0, width, rest.columns),
        )
        copy(held, pivots)
        set_diagonal(pivots, 0.0)
        multiply_add(rest, rest, 1.0, panel, held)
    return True


@routine
def relative_size(change: Matrix, scales: Matrix) -> float:
    """The largest ``abs(change[i, j]) / (scales[i] * scales[j])``, where 0 / 0 is 0."""
    largest = 0.0
    for i in range(change.rows):
        for j in range(i, change.columns):
            size, unit = abs(change[i, j]), scales[0, i] * scales[0, j]
            if not size <= largest * unit:
                largest = size / unit
                if not largest < math.inf:
                    return math.inf
    return largest


@helper
def cancels(result: Matrix, outer: Matrix, middle: Matrix, limit: float, rooted: bool) -> bool:
    """Whether terms of ``outer.T @ middle @ outer`` pass ``limit`` times ``result``'s diagonal.

    Rounding in ``middle`` is then magnified that much. A ``rooted`` result is a factor.
    """
    kept = True
    for j in range(0, outer.columns, LANES):
        terms, bounds = splat(0.0), load_diagonal(result, j)
        for k in range(outer.rows):
            entries = load(outer, k, j)
            terms = times_plus(times(splat(abs(middle[k, k])), entries), entries, terms)
        bounds = times(bounds, bounds) if rooted else magnitude(bounds)
        kept &= all_within(terms, times_plus(splat(limit), bounds, splat(_NEGLIGIBLE)))
    return not kept


@routine
def repeats(new: Matrix, old: Matrix, tolerance: float, factored: bool) -> bool:
    """Whether two symmetric matrices, or two triangular factors, agree to a relative tolerance."""
    for i in range(new.rows):
        if not abs(new[i, i] - old[i, i]) <= tolerance * abs(new[i, i]):
            return False
    for i in range(new.rows):
        for j in range(i + 1, new.rows):
            change = abs(new[i, j] - old[i, j])
            if factored:
                if not change <= tolerance * (abs(new[i, j]) + new[j, j]):
                    return False
            elif change and not abs(change / new[i, i] * (change / new[j, j])) <= tolerance**2:
                return False
    return True


def settling_tolerance(steps: int) -> float:
    """The change per step below which a recursion is frozen: all ``steps`` add up to 1e-9."""
    return 1e-9 / steps if steps > 1000 else 1e-12
