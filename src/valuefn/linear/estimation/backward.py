"""The smoother's pass back through the filter's predictions, whose updates it repeats.

Neither form inverts a covariance, so singular noise is no trouble. The plain form carries the
slope ``r`` and curvature ``N`` of the later observations' log-likelihood in the predicted mean
(Bryson and Frazier; Bierman, 1973). The square-root form writes each state as its mean plus
``z @ factor`` for a standard normal ``z``. The filter's rotations map the ``z`` of one step to
that of the next, so they map back its smoothed mean and factor, with no subtraction at all.
"""

from __future__ import annotations

from valuefn.core.arrays import Floats
from valuefn.core.jit import kernel, routine
from valuefn.linear.estimation.forward import DONE, FILTERED, IMPRECISE
from valuefn.linear.estimation.steps import (
    COUNT,
    INVERSE,
    PREDICT_ARRAY,
    SEEN,
    SENSORS,
    UPDATE_ARRAY,
    WHITENED,
    is_complete,
    load_dynamics,
    load_noise,
    load_sensors,
    note,
    predict_root,
    update_covariance,
    update_means,
    update_root,
    whitened_sensors,
)
from valuefn.linear.matrices.entries import (
    accumulate,
    copy,
    is_equal,
    prefetch,
    set_diagonal,
    transpose,
)
from valuefn.linear.matrices.factors import factor_covariance, repeats, triangularise
from valuefn.linear.matrices.products import (
    multiply,
    multiply_add,
    symmetric_add,
    symmetric_product,
    upper_add,
)
from valuefn.linear.matrices.views import Matrix, at, back_at, block, scratch, transposed, view

(
    _PREDICTED,
    _BEFORE,
    _SMOOTHED,
    _WHITENER,
    _GAIN,
    _SLOPES,  # r, or the mean of z, after the update
    _CURVATURE,  # N, or the factor of z, after the update
    _SURPRISES,
    _PRECISION,
    _FIRST,
    _SECOND,
    END,
) = range(FILTERED + 1, FILTERED + 13)
#: The plain form's error grows with the square of how far smoothing shrinks a variance.
_MOST_SHRINKING = 1e3


@routine
def _pull_curvature(work: Matrix, N: Matrix, A: Matrix) -> None:
    """Take ``N`` back through a prediction and the update before it."""
    n, k = N.rows, int(note(work, COUNT))
    sensors, inverse = scratch(work, SENSORS, k, n), scratch(work, INVERSE, k, k)
    whitener, gain = scratch(work, _WHITENER, k, k), scratch(work, _GAIN, n, k)
    curvature, precision = scratch(work, _CURVATURE, n, n), scratch(work, _PRECISION, k, k)
    transpose(whitener, inverse)
    multiply(gain, transposed(whitened_sensors(work, n, k)), whitener)
    multiply(scratch(work, _FIRST, n, n), N, A)
    symmetric_product(curvature, transposed(A), scratch(work, _FIRST, n, n))
    pulled, spread = scratch(work, _FIRST, k, n), scratch(work, _SECOND, k, n)
    multiply(pulled, transposed(gain), curvature)
    multiply(precision, inverse, whitener)
    multiply_add(precision, precision, 1.0, pulled, gain)
    multiply(spread, precision, sensors)
    accumulate(spread, -1.0, pulled)
    upper_add(N, curvature, 1.0, transposed(sensors), spread)
    symmetric_add(N, N, -1.0, transposed(pulled), sensors)


@routine
def _pull_slopes(work: Matrix, r: Matrix, A: Matrix) -> None:
    """Likewise for ``r``, after `_pull_curvature` and the update of the means."""
    count, n, k = r.rows, r.columns, int(note(work, COUNT))
    slopes, surprises = scratch(work, _SLOPES, count, n), scratch(work, _SURPRISES, count, k)
    multiply(slopes, r, A)
    multiply(surprises, scratch(work, WHITENED, count, k), scratch(work, _WHITENER, k, k))
    multiply_add(surprises, surprises, -1.0, slopes, scratch(work, _GAIN, n, k))
    multiply_add(r, slopes, 1.0, surprises, scratch(work, SENSORS, k, n))


@routine
def _smooth_covariance(work: Matrix, out: Matrix, P: Matrix) -> bool:
    n = P.rows
    pulled = scratch(work, _FIRST, n, n)
    multiply(pulled, scratch(work, _CURVATURE, n, n), P)
    symmetric_add(out, P, -1.0, P, pulled)
    precise = True
    for i in range(n):
        precise &= P[i, i] <= _MOST_SHRINKING * out[i, i] + 1e-300
    return precise


@routine
def _change_form(work: Matrix, r: Matrix, N: Matrix, root: Matrix) -> bool:
    """Turn ``r`` and ``N`` into the mean and factor of ``z``. False if rounding forbids it."""
    n = N.rows
    flipped, pulled = scratch(work, _FIRST, n, n), scratch(work, _SECOND, n, n)
    slopes, remaining = scratch(work, _SLOPES, r.rows, n), scratch(work, _CURVATURE, n, n)
    transpose(flipped, root)
    multiply(slopes, r, flipped)
    copy(r, slopes)
    multiply(pulled, N, flipped)
    set_diagonal(remaining, 1.0)
    symmetric_add(remaining, remaining, -1.0, root, pulled)
    return factor_covariance(N, remaining, pulled) >= 0


@routine
def _rotate_factor(work: Matrix, out: Matrix, factor: Matrix, root: Matrix, final: bool) -> None:
    """Take the factor of ``z`` back a step, and write the smoothed covariance."""
    n, k = factor.rows, int(note(work, COUNT))
    predicted = block(scratch(work, PREDICT_ARRAY, 2 * n, 2 * n), 0, n, 2 * n, n)
    updated = block(scratch(work, UPDATE_ARRAY, k + n, k + 2 * n), k, k + n, n, n)
    stacked, scaled = scratch(work, _FIRST, 2 * n, n), scratch(work, _SECOND, n, n)
    top = block(stacked, 0, 0, n, n)
    if final:
        set_diagonal(top, 1.0)
    else:
        multiply(top, factor, block(predicted, 0, 0, n, n))
        copy(block(stacked, n, 0, n, n), block(predicted, n, 0, n, n))
        triangularise(stacked, n)
    multiply(scaled, top, root)
    symmetric_product(out, transposed(scaled), scaled)
    multiply(factor, top, updated)


@routine
def _rotate_means(work: Matrix, z: Matrix, final: bool) -> None:
    count, n, k = z.rows, z.columns, int(note(work, COUNT))
    updated = block(scratch(work, UPDATE_ARRAY, k + n, k + 2 * n), 0, k + n, k + n, n)
    filtered = scratch(work, _SLOPES, count, n)
    if final:
        set_diagonal(filtered, 0.0)
    else:
        multiply(filtered, z, block(scratch(work, PREDICT_ARRAY, 2 * n, 2 * n), 0, n, n, n))
    multiply(z, scratch(work, WHITENED, count, k), block(updated, 0, 0, k, n))
    multiply_add(z, z, 1.0, filtered, block(updated, k, 0, n, n))


@routine
def _add_score(total: Matrix, slopes: Matrix, curvature: Matrix) -> None:
    multiply_add(total, total, 0.5, transposed(slopes), slopes)
    accumulate(total, -0.5 * slopes.rows, curvature)


@routine
def _add_sensor_score(work: Matrix, total: Matrix, count: int) -> None:
    k = int(note(work, COUNT))
    part = scratch(work, _FIRST, k, k)
    set_diagonal(part, 0.0)
    _add_score(part, scratch(work, _SURPRISES, count, k), scratch(work, _PRECISION, k, k))
    for i in range(k):
        for j in range(k):
            total[int(work[SEEN, i]), int(work[SEEN, j])] += part[i, j]


@kernel
def backward(
    first: int,
    last: int,
    allowance: int,
    origin: int,
    rooted_until: int,
    tolerance: float,
    independence: float,
    A: Floats,
    C: Floats,
    W: Floats,
    V: Floats,
    observations: Floats,
    slopes: Floats,
    curvatures: Floats,
    kept_means: Floats,
    kept_covariances: Floats,
    process_score: Floats,
    sensor_score: Floats,
    space: Floats,
) -> tuple[int, int]:
    """Turn the kept predictions of ``range(first, last)`` into smoothed moments, backwards.

    The arguments follow `forward`. ``slopes`` and ``curvatures`` carry on between calls. If the
    scores have entries, they become the log-likelihood's gradients in ``W`` and ``V`` instead
    (Koopman and Shephard, 1992).
    """
    work, (count, steps, p), n = view(space), observations.shape, A.shape[1]
    size, slots = count // len(curvatures), len(kept_covariances) // len(curvatures)
    scoring = len(process_score) > 0
    filtered, predicted = scratch(work, FILTERED, n, n), scratch(work, _PREDICTED, n, n)
    smoothed, before = scratch(work, _SMOOTHED, n, n), scratch(work, _BEFORE, n, n)
    constant = len(A) + len(C) + len(W) + len(V) == 4

    if last == steps:
        for carried in (view(slopes), view(curvatures), view(process_score), view(sensor_score)):
            set_diagonal(carried, 0.0)

    for group in range(len(curvatures)):
        lead, N = group * size, at(curvatures, group)
        r = block(view(slopes), lead, 0, size, n)
        same = settled = False
        for t in range(last - 1, first - 1, -1):
            rooted, final = t < rooted_until, t + 1 == steps
            rotating = rooted and not scoring
            kept = back_at(kept_covariances, group * slots + t - origin)
            mean = block(view(kept_means), lead, t * n, size, n)
            observed = block(view(observations), lead, t * p, size, p)
            for matrix in (kept, back_at(A, t), back_at(C, t), back_at(V, t)):
                prefetch(matrix)
            complete = is_complete(observed)
            same = same and complete and t + 1 != rooted_until and is_equal(kept, predicted)
            settled &= same
            if not settled and (allowance := allowance - 1) < 0:
                return DONE, t + 1
            if not same:
                if constant:
                    copy(predicted, kept)
                load_sensors(work, at(C, t), at(V, t), observed, rooted)
                if rooted:
                    update_root(work, filtered, kept, at(C, t), at(V, t), independence, n)
                else:
                    update_covariance(work, filtered, kept, independence, True)
                if rotating and not final:
                    load_dynamics(work, at(A, t))
                    load_noise(work, at(W, t))
                    predict_root(work, before, filtered, n)
                    if t + 1 == rooted_until and not _change_form(work, r, N, before):
                        return IMPRECISE, t + 1
            update_means(work, mean, block(mean, 0, 0, 0, 1), observed, at(C, t), at(V, t))
            if scoring:
                _add_score(view(process_score), r, N)

            if not settled:
                if same:
                    copy(before, N)
                if rotating:
                    _rotate_factor(work, smoothed, N, filtered, final)
                else:
                    _pull_curvature(work, N, back_at(A, t))
                    if not (scoring or _smooth_covariance(work, smoothed, filtered)):
                        return IMPRECISE, t
                settled = same and not rotating and repeats(N, before, tolerance, False)
            if rotating:
                _rotate_means(work, r, final)
            else:
                _pull_slopes(work, r, at(A, t))
            if scoring:
                _add_sensor_score(work, view(sensor_score), size)
            else:
                multiply_add(mean, mean, 1.0, scratch(work, _SLOPES, size, n), filtered)
                copy(kept, smoothed)
            same = constant and complete and not final
    return DONE, first
