"""The Kalman filter, against statsmodels, JAX, filterpy and simdkalman."""

import filterpy.kalman
import numpy as np
import simdkalman
from statsmodels.tsa.statespace import kalman_smoother

import valuefn as vf
from benchmarks import linear_cases as cases
from benchmarks import timing

COLUMNS = "ms", "Peer ms", "Best peer", "Ratio"
OURS = {"filter": vf.kalman_filter, "smoother": vf.kalman_smoother}


def by_statsmodels(job, given, observations, univariate):
    """Its Cython core, without the results object, and with only the outputs that we give."""
    n, p = given[0].shape[-1], observations.shape[1]
    model = kalman_smoother.KalmanSmoother(p, n, n, filter_univariate=univariate)
    model.bind(observations.copy())
    for name, own in zip(("transition", "design", "state_cov", "obs_cov"), given, strict=True):
        model[name] = np.moveaxis(own, 0, -1) if own.ndim == 3 else own
    model["selection"] = np.eye(n)
    model.initialize_known(np.zeros(n), np.eye(n))
    wanted = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    model.memory_no_smoothing = model.memory_no_gain = job == "filter"

    def call():
        core = model._filter()
        results = core.filtered_state, core.filtered_state_cov
        if job == "smoother":
            core = model._smooth(wanted)
            results = core.smoothed_state, core.smoothed_state_cov
        return [np.asarray(result).T for result in results]

    return cases.setting("statsmodels", call)


def by_simdkalman(job, given, observations):
    A, C, W, V = given
    model, start = simdkalman.KalmanFilter(A, W, C, V), (np.zeros(len(A)), np.eye(len(A)))

    def call():
        flags = {"filtered": job == "filter", "smoothed": job != "filter", "observations": False}
        result = model.compute(observations, 0, *start, **flags)
        states = (result.filtered if job == "filter" else result.smoothed).states
        return states.mean, states.cov

    return cases.setting("simdkalman", call)


def as_system(A, C, W, V, B=None):
    return vf.LinearSystem(A, B, C, process_noise=W, observation_noise=V, initial_cov=1)


def compare(job, labels, given, observations):
    system, (runner, scans) = as_system(*given), cases.jax_scans()
    stacks, batch = (None, given) if given[0].ndim == 3 else (given, None), observations.ndim == 3
    peers = [cases.setting("JAX", runner(scans[job], *stacks, observations, batch=batch))]
    if batch:
        peers.append(by_simdkalman(job, given, observations))
    else:
        peers.append(by_statsmodels(job, given, observations, False))
        if len(observations) * system.n_states**2 < 1e6:  # sensor by sensor never wins when large
            peers.append(by_statsmodels(job, given, observations, True))
    ours = cases.setting("", lambda: OURS[job](system, observations))
    result = ours.once()[1]
    cases.contest(labels, [ours], peers, (result.means, result.covariances))


def table(job):
    rng = np.random.default_rng(0)
    timing.header("States", "Steps", "Matrices", *COLUMNS)
    for n, horizons in cases.HORIZONS.items():
        for steps in horizons:
            for varying in (True, False):
                A, _, *rest = cases.matrices(n, steps * varying)
                labels = n, f"{steps:,}", "varying" if varying else "constant"
                compare(job, labels, (A, *rest), rng.normal(size=(steps, cases.SIZES[n])))
    A, _, *rest = cases.matrices(4)
    observations = rng.normal(size=(10_000, 50, 2))
    compare(job, (4, "10,000 x 50", "constant"), (A, *rest), observations)
    observations[rng.random((10_000, 50)) < 0.1] = np.nan
    compare(job, (4, "10,000 x 50", "10% gaps"), (A, *rest), observations)


def online(n, gaps, steps=1000):
    A, B, C, W, V = cases.matrices(n)
    rng, system = np.random.default_rng(0), as_system(A, C, W, V, B)
    actions, observations = map(list, rng.normal(size=(2, steps, len(C))))
    if gaps:  # so that the covariance never settles
        observations[::5] = [None] * (steps // 5)

    def theirs():
        tracker = filterpy.kalman.KalmanFilter(n, len(C), len(C))
        tracker.F, tracker.B, tracker.H, tracker.Q, tracker.R, tracker.x = (
            A,
            B,
            C,
            W,
            V,
            np.zeros(n),
        )
        return tracker

    def track(tracker):
        for action, observation in zip(actions, observations, strict=True):
            tracker.predict(action)
            tracker.update(observation)
        return (tracker.x, tracker.P) if hasattr(tracker, "x") else (tracker.mean, tracker.cov)

    ours = timing.Entry("", lambda: vf.KalmanFilter(system), track)
    labels = n, "every fifth" if gaps else "none"
    cases.contest(labels, [ours], [timing.Entry("filterpy", theirs, track)], ours.once()[1])


def run():
    table("filter")
    print()
    timing.header("States", "Readings missed", "us a step", "Peer us", *COLUMNS[2:])
    for n in (4, 12, 50):
        for gaps in (False, True):
            online(n, gaps)
