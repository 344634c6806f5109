"""The steps of the Kalman filter, each in a plain and a square-root form.

A step first moves the covariance, and leaves in the workspace what the means need. Series that
lack the same entries share that, so means are the rows of a matrix; and once the covariance has
settled, only the means are left to do.

For ``k`` sensors seen and an innovation covariance ``U'U``, an update leaves ``inv(U)`` and
``Z = inv(U') C P``. The mean then gains ``innovation @ inv(U) @ Z``, and ``P`` loses ``Z'Z``.
"""

from __future__ import annotations

import math

from valuefn.core.arrays import Floats
from valuefn.core.jit import helper, routine
from valuefn.linear.matrices.entries import accumulate, copy, inner, set_diagonal, transpose
from valuefn.linear.matrices.factors import (
    BEARABLE,
    EPSILON,
    cancels,
    cholesky,
    factor_covariance,
    invert_triangle,
    triangularise,
)
from valuefn.linear.matrices.products import (
    add_exact_product,
    multiply,
    multiply_add,
    row,
    symmetric_add,
    upper_add,
)
from valuefn.linear.matrices.views import Matrix, block, repeated, scratch, transposed, workspace

(
    NOTES,
    SEEN,  # the number of each sensor in use
    SENSORS,  # their rows of C
    _SENSORS_T,
    _SENSOR_NOISE,
    _SENSOR_ROOT,
    _WIDE,
    INVERSE,  # inv(U)
    WHITENED,  # innovation @ inv(U)
    UPDATE_ARRAY,
    PREDICT_ARRAY,
    DYNAMICS_T,
    _INPUTS_T,
    _NOISE_ROOT,
    _MIXER,
    _MIXED_INVERSE,
    _MIXED_SENSORS,
    _LOW,
    _SPARE,
    SLOTS,
) = range(20)
# In NOTES: how many sensors are in use, and are left out as redundant; whether they are mixed;
# and the log of the peak of their density.
COUNT, _REDUNDANT, _MIXED, _LOG_PEAK = range(4)
_PARALLEL = (
    1e-4  # the share of a reading's deviation that is its own, below which sensors are mixed
)
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def filter_workspace(n: int, m: int, p: int, series: int, extra: int) -> Floats:
    """Room for this module, and ``extra`` slots from `SLOTS` on for the caller."""
    return workspace(SLOTS + extra, 2 * n + p + m + series, 2 * (n + p) + m + 8)


@helper
def note(work: Matrix, index: int) -> float:
    return work[NOTES, index]


@helper
def whitened_sensors(work: Matrix, n: int, k: int) -> Matrix:
    """``Z``"""
    return block(scratch(work, _WIDE, k, n + 2 * k), 0, k, k, n)


@helper
def is_complete(observed: Matrix) -> bool:
    complete = True
    for j in range(observed.columns):
        complete &= not math.isnan(observed[0, j])
    return complete


@routine
def _gather_sensors(work: Matrix, C: Matrix, V: Matrix, k: int, rooted: bool) -> None:
    n, seen = C.columns, row(work, SEEN)
    sensors, noise = scratch(work, SENSORS, k, n), scratch(work, _SENSOR_NOISE, k, k)
    if k == C.rows:
        copy(sensors, C)
        copy(noise, V)
    else:
        for i in range(k):
            copy(row(sensors, i), row(C, int(seen[0, i])))
            for j in range(k):
                noise[i, j] = V[int(seen[0, i]), int(seen[0, j])]
    transpose(scratch(work, _SENSORS_T, n, k), sensors)
    if rooted:
        factor_covariance(scratch(work, _SENSOR_ROOT, k, k), noise, scratch(work, _SPARE, k, k))
    work[NOTES, COUNT], work[NOTES, _MIXED] = k, 0.0


@routine
def load_sensors(work: Matrix, C: Matrix, V: Matrix, observed: Matrix, rooted: bool) -> None:
    """Take up the sensors whose entry in the first row of ``observed`` is not NaN."""
    k = 0
    for j in range(C.rows):
        work[SEEN, k] = j
        k += not math.isnan(observed[0, j])
    work[NOTES, _REDUNDANT] = 0.0
    _gather_sensors(work, C, V, k, rooted)


@helper
def _note_peak(work: Matrix, inverse: Matrix) -> None:
    log_peak, product = -inverse.rows * _LOG_ROOT_TAU, 1.0
    for i in range(inverse.rows):
        product *= inverse[i, i]
        if not 1e-100 < product < 1e100:
            log_peak, product = log_peak + math.log(product), 1.0
    work[NOTES, _LOG_PEAK] = log_peak + math.log(product)


@routine
def update_covariance(
    work: Matrix, out: Matrix, P: Matrix, independence: float, again: bool
) -> bool:
    """Returns False where this plain form would lose too many digits.

    With ``again``, it is known not to, and the likelihood is not wanted.
    """
    n, k = P.rows, int(note(work, COUNT))
    sensors_t, noise = scratch(work, _SENSORS_T, n, k), scratch(work, _SENSOR_NOISE, k, k)
    if not again and cancels(noise, sensors_t, P, BEARABLE * independence, False):
        return False
    wide, whitened = scratch(work, _WIDE, k, n + 2 * k), whitened_sensors(work, n, k)
    whitener, inverse = block(wide, 0, k + n, k, k), scratch(work, INVERSE, k, k)
    multiply(whitened, scratch(work, SENSORS, k, n), P)
    upper_add(block(wide, 0, 0, k, k), noise, 1.0, whitened, sensors_t)
    set_diagonal(whitener, 1.0)
    if not cholesky(wide) > 1 / BEARABLE:
        return False
    symmetric_add(out, P, -1.0, transposed(whitened), whitened)
    transpose(inverse, whitener)
    work[NOTES, _MIXED] = 0.0
    if not again:
        _note_peak(work, inverse)
    return True


@helper
def _length_above(matrix: Matrix, j: int) -> float:
    squares = 0.0
    for i in range(j + 1):
        squares += matrix[i, j] * matrix[i, j]
    return math.sqrt(squares)


@routine
def _first_redundant(work: Matrix, array: Matrix, root: Matrix, k: int) -> int:
    """A sensor with no noise of its own whose reading is already known, or -1."""
    n = root.rows
    sensors, noise = scratch(work, SENSORS, k, n), scratch(work, _SENSOR_NOISE, k, k)
    for j in range(k):
        terms = noise[j, j]
        for i in range(n):
            column = block(root, 0, i, n, 1)
            terms += sensors[j, i] ** 2 * inner(column, column)
        if not array[j, j] > 16 * (n + k) * EPSILON * math.sqrt(terms):
            return j
    return -1


@routine
def _rotate(array: Matrix, root: Matrix, sensors_t: Matrix, exact: bool) -> None:
    """Fill in all but the sensors' noise, and triangularise."""
    n, k = sensors_t.rows, sensors_t.columns
    set_diagonal(block(array, 0, k, k, array.columns - k), 0.0)
    multiply(block(array, k, 0, n, k), root, sensors_t)
    copy(block(array, k, k, n, n), root)
    if array.columns > k + n:
        set_diagonal(block(array, k, k + n, n, n), 1.0)
    # The state's columns need no order, except to find what exact sensors have fixed.
    triangularise(array, k + n if exact else k)


@routine
def _mix_exactly(work: Matrix, out: Matrix, high: Matrix, low: Matrix) -> None:
    """``out = (high + low) @ mixer``, rounded once."""
    mixer = scratch(work, _MIXER, out.columns, out.columns)
    multiply(out, low, mixer)
    set_diagonal(low, 0.0)
    add_exact_product(out, low, 1.0, high, mixer, False)
    accumulate(out, 1.0, low)


@routine
def _mix_sensors(work: Matrix, array: Matrix, root: Matrix, k: int, exact: bool) -> None:
    """Update again, with differences of the sensors that the first attempt found uncorrelated.

    What nearly parallel sensors tell lies in their last digits, which a rotation rounds away and
    an exact difference keeps. The mixer has a unit diagonal, so no density changes.
    """
    n, upper, inverse = root.rows, block(array, 0, 0, k, k), scratch(work, INVERSE, k, k)
    mixer, mixed_inverse = scratch(work, _MIXER, k, k), scratch(work, _MIXED_INVERSE, k, k)
    for i in range(k):
        for j in range(k):
            mixer[i, j] = inverse[i, j] / inverse[j, j]
    mixed, low = scratch(work, _MIXED_SENSORS, n, k), scratch(work, _LOW, n, k)
    set_diagonal(low, 0.0)
    _mix_exactly(work, mixed, scratch(work, _SENSORS_T, n, k), low)
    multiply(upper, scratch(work, _SENSOR_ROOT, k, k), mixer)
    _rotate(array, root, mixed, exact)
    invert_triangle(mixed_inverse, upper)
    multiply(inverse, mixer, mixed_inverse)


@routine
def update_root(
    work: Matrix, out: Matrix, root: Matrix, C: Matrix, V: Matrix, independence: float, tags: int
) -> None:
    """The update of a factor, by rotations alone. ``out`` may be ``root``.

    The rows of the array are independent sources of noise, and its columns are what they move:
    the readings, the state and, with ``tags == n``, the state's own sources, for the smoother.
    """
    n, exact = root.rows, independence < 1e3 * EPSILON
    while True:
        k = int(note(work, COUNT))
        array = scratch(work, UPDATE_ARRAY, k + n, k + n + tags)
        copy(block(array, 0, 0, k, k), scratch(work, _SENSOR_ROOT, k, k))
        _rotate(array, root, scratch(work, _SENSORS_T, n, k), exact)
        redundant = _first_redundant(work, array, root, k) if exact else -1
        if redundant < 0:
            break
        for j in range(redundant, k - 1):
            work[SEEN, j] = work[SEEN, j + 1]
        work[NOTES, _REDUNDANT] += 1.0
        _gather_sensors(work, C, V, k - 1, True)
    invert_triangle(scratch(work, INVERSE, k, k), block(array, 0, 0, k, k))
    parallel = False
    for j in range(1, k):
        parallel |= array[j, j] < _PARALLEL * _length_above(array, j)
    work[NOTES, _MIXED] = parallel
    if parallel:
        _mix_sensors(work, array, root, k, exact)
    for j in range(k, k + n if exact else k):
        # Left as rounding, a variance that is really 0 would pass for knowledge later.
        noise = 16 * (n + k) * EPSILON * _length_above(array, j)
        for i in range(k, j + 1):
            array[i, j] = array[i, j] if abs(array[i, j]) > noise else 0.0
    copy(out, block(array, k, k, n, n))
    copy(whitened_sensors(work, n, k), block(array, 0, k, k, n))
    _note_peak(work, scratch(work, INVERSE, k, k))


@routine
def _contradicts(means: Matrix, observed: Matrix, C: Matrix, V: Matrix, work: Matrix) -> bool:
    """Whether a sensor that was left out as redundant disagrees with the others."""
    k, used = int(note(work, COUNT)), 0
    for j in range(C.rows):
        if used < k and work[SEEN, used] == j:
            used += 1
            continue
        for series in range(means.rows):
            miss, size = observed[series, j], abs(observed[series, j])
            for i in range(C.columns):
                miss -= C[j, i] * means[series, i]
                size += abs(C[j, i] * means[series, i])
            if abs(miss) > 1e-6 * size + 40.0 * math.sqrt(V[j, j]):
                return True
    return False


@routine
def update_means(
    work: Matrix, means: Matrix, likelihoods: Matrix, observed: Matrix, C: Matrix, V: Matrix
) -> bool:
    """Also adds to the column of log-likelihoods. False if the readings are impossible."""
    count, n, k = means.rows, means.columns, int(note(work, COUNT))
    innovations, whitened = scratch(work, _SPARE, count, k), scratch(work, WHITENED, count, k)
    readings = observed
    if k < observed.columns:
        readings = innovations
        for series in range(count):
            for j in range(k):
                readings[series, j] = observed[series, int(work[SEEN, j])]
    sensors_t = scratch(work, _SENSORS_T, n, k)
    if note(work, _MIXED):
        low = scratch(work, _LOW, count, k)
        copy(whitened, readings)
        set_diagonal(low, 0.0)
        add_exact_product(whitened, low, -1.0, means, sensors_t, False)
        _mix_exactly(work, innovations, whitened, low)
        multiply(whitened, innovations, scratch(work, _MIXED_INVERSE, k, k))
    else:
        multiply_add(innovations, readings, -1.0, means, sensors_t)
        multiply(whitened, innovations, scratch(work, INVERSE, k, k))
    multiply_add(means, means, 1.0, whitened, whitened_sensors(work, n, k))
    for series in range(likelihoods.rows):
        squares = 0.0
        for j in range(k):
            squares += whitened[series, j] * whitened[series, j]
        likelihoods[series, 0] += note(work, _LOG_PEAK) - 0.5 * squares
    return not (note(work, _REDUNDANT) and _contradicts(means, observed, C, V, work))


@routine
def keep_gain(work: Matrix, out: Matrix) -> None:
    """Write the transposed filter gain, with a row of zeros for each sensor not in use."""
    n, k = out.columns, int(note(work, COUNT))
    gain = scratch(work, _SPARE, k, n)
    multiply(gain, scratch(work, INVERSE, k, k), whitened_sensors(work, n, k))
    set_diagonal(out, 0.0)
    for j in range(k):
        copy(row(out, int(work[SEEN, j])), row(gain, j))


@helper
def load_dynamics(work: Matrix, A: Matrix) -> None:
    transpose(scratch(work, DYNAMICS_T, A.rows, A.rows), A)


@helper
def load_inputs(work: Matrix, B: Matrix) -> None:
    transpose(scratch(work, _INPUTS_T, B.columns, B.rows), B)


@helper
def load_noise(work: Matrix, W: Matrix) -> None:
    """Factor the process noise, for `predict_root`."""
    n = W.rows
    factor_covariance(scratch(work, _NOISE_ROOT, n, n), W, scratch(work, _SPARE, n, n))


@routine
def predict_covariance(work: Matrix, out: Matrix, P: Matrix, A: Matrix, W: Matrix) -> bool:
    """Returns False where this plain form has lost too many digits."""
    n = P.rows
    dynamics_t, moved = scratch(work, DYNAMICS_T, n, n), scratch(work, _SPARE, n, n)
    multiply(moved, P, dynamics_t)
    symmetric_add(out, W, 1.0, A, moved)
    return not cancels(out, dynamics_t, P, BEARABLE, False)


@routine
def predict_root(work: Matrix, out: Matrix, root: Matrix, tags: int) -> None:
    """The prediction of a factor, which comes out triangular. See `update_root`."""
    n = root.rows
    array = scratch(work, PREDICT_ARRAY, 2 * n, n + tags)
    multiply(block(array, 0, 0, n, n), root, scratch(work, DYNAMICS_T, n, n))
    copy(block(array, n, 0, n, n), scratch(work, _NOISE_ROOT, n, n))
    if tags:
        set_diagonal(block(array, 0, n, 2 * n, tags), 1.0)
    triangularise(array, n)
    copy(out, block(array, 0, 0, n, n))


@routine
def predict_means(work: Matrix, means: Matrix, offset: Matrix, actions: Matrix) -> None:
    """``actions`` has a row for each series, or no columns."""
    count, n = means.rows, means.columns
    moved = scratch(work, _SPARE, count, n)
    multiply_add(moved, repeated(offset, count), 1.0, means, scratch(work, DYNAMICS_T, n, n))
    if actions.columns:
        multiply_add(means, moved, 1.0, actions, scratch(work, _INPUTS_T, actions.columns, n))
    else:
        copy(means, moved)
