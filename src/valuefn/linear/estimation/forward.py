"""The filter's pass through the observations."""

from __future__ import annotations

from valuefn.core.arrays import Floats
from valuefn.core.jit import kernel
from valuefn.linear.estimation.steps import (
    COUNT,
    SLOTS,
    is_complete,
    keep_gain,
    load_dynamics,
    load_inputs,
    load_noise,
    load_sensors,
    note,
    predict_covariance,
    predict_means,
    predict_root,
    update_covariance,
    update_means,
    update_root,
)
from valuefn.linear.matrices.entries import copy, is_finite, prefetch, set_diagonal
from valuefn.linear.matrices.factors import repeats
from valuefn.linear.matrices.products import symmetric_product
from valuefn.linear.matrices.views import at, block, repeated, scratch, transposed, view

FILTERED, _SQUARE, _BEFORE = range(SLOTS, SLOTS + 3)
DONE, IMPRECISE, IMPOSSIBLE, NOT_FINITE = range(4)


@kernel
def forward(
    first: int,
    last: int,
    allowance: int,
    origin: int,
    rooted_until: int,
    keep_predicted: bool,
    tolerance: float,
    independence: float,
    A: Floats,
    B: Floats,
    C: Floats,
    offset: Floats,
    W: Floats,
    V: Floats,
    observations: Floats,
    actions: Floats,
    means: Floats,
    covariances: Floats,
    likelihoods: Floats,
    kept_means: Floats,
    kept_covariances: Floats,
    kept_gains: Floats,
    space: Floats,
) -> tuple[int, int]:
    """Do the steps ``range(first, last)``. Returns an outcome and its step.

    It returns early after ``allowance`` steps in which the covariance has not settled.
    ``means`` (one for each series) and ``covariances`` (one for all, or one for each) are the
    prediction of step ``first``, and become that of ``last``. Before step ``rooted_until`` the
    covariances are factors. Those that are kept have their time counted from ``origin``.
    """
    work, (count, steps, p), n, m = view(space), observations.shape, A.shape[1], actions.shape[2]
    size = count // len(covariances)
    slots = len(kept_covariances) // len(covariances)
    filtered, square = scratch(work, FILTERED, n, n), scratch(work, _SQUARE, n, n)
    before = scratch(work, _BEFORE, n, n)
    sensors_vary = len(C) + len(V) > 2
    constant = not sensors_vary and len(A) + len(W) == 2
    load_dynamics(work, at(A, 0))
    load_inputs(work, at(B, 0))
    if first < rooted_until:
        load_noise(work, at(W, 0))

    for group in range(len(covariances)):
        lead, predicted = group * size, at(covariances, group)
        mean, likelihood = (
            block(view(means), lead, 0, size, n),
            block(view(likelihoods), lead, 0, size, 1),
        )
        settled = loaded = False
        if first == 0:
            set_diagonal(likelihood, 0.0)
        for t in range(first, last):
            rooted = t < rooted_until
            observed = block(view(observations), lead, t * p, size, p)
            complete = is_complete(observed)
            settled &= complete
            if not constant:
                for stack in (A, C, W, V):
                    prefetch(at(stack, t))
            kept_cov = at(kept_covariances, group * slots + t - origin) if slots else square
            prefetch(kept_cov)
            in_place = not (settled or rooted or keep_predicted)
            if not settled:
                if (allowance := allowance - 1) < 0:
                    return DONE, t
                filtered = kept_cov if in_place else scratch(work, FILTERED, n, n)
                if sensors_vary or not (complete and loaded):
                    load_sensors(work, at(C, t), at(V, t), observed, rooted)
                if rooted:
                    update_root(work, filtered, predicted, at(C, t), at(V, t), independence, 0)
                    if slots and not keep_predicted:
                        symmetric_product(square, transposed(filtered), filtered)
                elif not update_covariance(work, filtered, predicted, independence, False):
                    return IMPRECISE, t
                loaded = note(work, COUNT) == p

            kept = block(view(kept_means), lead, t * n, size, n)
            if keep_predicted:
                copy(kept, mean)
            if not update_means(work, mean, likelihood, observed, at(C, t), at(V, t)):
                return IMPOSSIBLE, t
            if not keep_predicted:
                copy(kept, mean)
            if slots and not in_place:
                copy(kept_cov, predicted if keep_predicted else square if rooted else filtered)
            if len(kept_gains):
                keep_gain(work, at(kept_gains, t))
            if t + 1 == steps:
                break

            if not settled:
                if len(A) > 1:
                    load_dynamics(work, at(A, t))
                watch = constant and complete and t % 4 == 3
                if watch:
                    copy(before, predicted)
                if rooted:
                    if len(W) > 1:
                        load_noise(work, at(W, t))
                    predict_root(work, predicted, filtered, 0)
                elif not predict_covariance(work, predicted, filtered, at(A, t), at(W, t)):
                    return IMPRECISE, t
                settled = watch and repeats(predicted, before, tolerance, rooted)
                if settled:
                    copy(predicted, before)  # so that the smoother finds the very same update
            if t + 1 == rooted_until:
                copy(before, predicted)
                symmetric_product(predicted, transposed(before), before)
                settled = False
            if len(B) > 1:
                load_inputs(work, at(B, t))
            acted = block(
                view(actions), lead if len(actions) > 1 else 0, t * m, min(len(actions), size), m
            )
            predict_means(work, mean, at(offset, t), repeated(acted, size))
        if not (is_finite(likelihood) and is_finite(mean) and is_finite(predicted)):
            return NOT_FINITE, last - 1
    return DONE, last
