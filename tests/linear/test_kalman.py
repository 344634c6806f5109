import copy
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from brute_force import (
    assert_close_covariances,
    covariance,
    exact,
    in_units,
    joint_gaussian,
    random_system,
)
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.linear.estimation import passes

both = pytest.mark.parametrize("estimate", [vf.kalman_filter, vf.kalman_smoother])


def logs(rng, system, steps, gaps=0.2, batch=()):
    observations = rng.normal(size=(*batch, steps, system.n_observations))
    observations[rng.random(observations.shape) < gaps] = np.nan
    return observations, rng.normal(size=(*batch, steps - 1, system.n_actions))


def run_online(system, observations, actions=None):
    tracker, means, covariances = vf.KalmanFilter(system), [], []
    for t, observation in enumerate(observations):
        if t:
            tracker.predict(None if actions is None else actions[t - 1])
        tracker.update(observation)
        means.append(tracker.mean)
        covariances.append(tracker.cov)
    return vf.StateEstimates(np.array(means), np.array(covariances), tracker.log_likelihood)


def check_all(system, observations, actions=None, number=np.asarray, tolerance=1e-9):
    means, covariances, likelihood = joint_gaussian(system, observations, actions, number)
    smoothed = vf.kalman_smoother(system, observations, actions)
    assert_allclose(smoothed.means, means, rtol=tolerance, atol=tolerance)
    assert_allclose(
        smoothed.covariances,
        covariances,
        rtol=tolerance,
        atol=tolerance * abs(covariances).max() + 1e-13,
    )
    middle = len(observations) // 2
    earlier = joint_gaussian(system, observations[: middle + 1], actions, number)
    for run in (vf.kalman_filter, run_online):
        found = run(system, observations, actions)
        for t, wanted in ((middle, earlier), (-1, (means, covariances))):
            assert_allclose(found.means[t], wanted[0][-1], rtol=tolerance, atol=tolerance)
            assert_allclose(
                found.covariances[t],
                wanted[1][-1],
                rtol=tolerance,
                atol=tolerance * abs(wanted[1][-1]).max() + 1e-13,
            )
        assert_allclose([found.log_likelihood, smoothed.log_likelihood], likelihood, rtol=tolerance)
    return smoothed, covariances


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize(("n", "m", "p"), [(1, 1, 1), (3, 2, 2), (2, 1, 5), (9, 3, 4), (26, 2, 11)])
def test_estimates_are_those_of_the_joint_gaussian(n, m, p, varying):
    rng = np.random.default_rng(n)
    system = random_system(rng, n, m, p, 9 if varying else None)
    check_all(system, *logs(rng, system, 9))


@pytest.mark.parametrize("noise", [1.0, 1e-9])
def test_a_settled_covariance_moves_again_after_a_gap(noise):
    rng = np.random.default_rng(0)
    system = random_system(rng, 2, 1, 2, radius=0.5).replace(observation_noise=noise)
    observations, actions = logs(rng, system, 150, gaps=0)
    observations[[60, 61, 110], [0, 1, 1]] = observations[62] = np.nan
    check_all(system, observations, actions, tolerance=1e-9 if noise == 1 else 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_singular_noise_is_no_trouble(seed):
    rng = np.random.default_rng(seed)
    system = random_system(rng, 4, 1, 2).replace(
        process_noise=covariance(rng, 4, rank=2 if seed % 2 else seed % 4),
        initial_cov=covariance(rng, 4, rank=3 if seed % 2 else seed % 3),
        observation_noise=covariance(rng, 2, rank=seed // 2 % 2 if seed % 2 else 2),
    )
    check_all(system, *logs(rng, system, 8), tolerance=1e-6)


@pytest.mark.parametrize("prior", [1e4, 1e6, 1e10, 1e16])
@pytest.mark.parametrize("process_noise", [0.0, 0.125])
def test_a_vague_prior_costs_no_digits(prior, process_noise):
    system = vf.LinearSystem(
        [[1, 1, 0.5], [0, 1, 1], [0, 0, 1]],
        C=[1, 0, 0],
        process_noise=process_noise,
        observation_noise=2.0**-7,
        initial_cov=prior,
    )
    observations = np.random.default_rng(0).integers(-9, 9, 16) / 4
    smoothed, covariances = check_all(system, observations, number=exact, tolerance=1e-8)
    assert_close_covariances(smoothed.covariances, covariances, 1e-8)


def test_a_moving_average_observed_exactly_is_smoothed_stably():
    # The covariance fades to a singular one, whose inverse would ruin Rauch's smoother.
    system = vf.LinearSystem([[0, 0], [1, 0]], C=[1, 0.5], process_noise=[1, 0], initial_cov=1)
    check_all(system, np.random.default_rng(0).normal(size=120))


@pytest.mark.parametrize("run", [vf.kalman_filter, vf.kalman_smoother, run_online])
def test_the_ill_conditioned_cases_pass_by_default(data, run):
    cases = json.loads((data / "linear" / "kalman_illconditioned.json").read_text())
    assert len(cases) == 7
    for case in cases:
        system = vf.LinearSystem(
            case["A"],
            C=case["C"],
            process_noise=case["Q"],
            observation_noise=case["R"],
            initial_mean=case["x0"],
            initial_cov=case["P0"],
        )
        found = run(system, np.array(case["y"]))
        assert_allclose(found.means[-1], case["final_mean"], rtol=1e-7, err_msg=case["name"])
        assert_allclose(found.covariances[-1], case["final_cov"], rtol=1e-7, err_msg=case["name"])


@pytest.mark.parametrize("seed", range(5))
def test_nearly_parallel_sensors_keep_their_digits(seed):
    rng = np.random.default_rng(seed)
    C = rng.normal(size=3) + 1e-10 * rng.normal(size=(2, 3))
    system = vf.LinearSystem(
        np.eye(3), C=C, observation_noise=1e-20, initial_cov=covariance(rng, 3)
    )
    check_all(system, (C @ rng.normal(size=3))[None], number=exact, tolerance=1e-8)


@pytest.mark.parametrize("gaps", [0.0, 0.3, 0.98])
@pytest.mark.parametrize("varying", [False, True])
def test_many_sensors_of_few_states_are_collapsed_without_loss(gaps, varying):
    rng = np.random.default_rng(0)
    system = random_system(rng, 2, 1, 40, 7 if varying else None)
    system = system.replace(observation_noise=system.observation_noise * np.eye(40))
    observations, actions = logs(rng, system, 7, gaps)
    alone, _ = check_all(system, observations, actions)
    batch = vf.kalman_smoother(system, [2 * observations, observations], actions)
    assert_allclose(batch.log_likelihood[1], alone.log_likelihood)


@both
@pytest.mark.parametrize("prior", [1.0, 1e12])
def test_returning_to_python_at_every_chance_changes_nothing(estimate, prior, monkeypatch):
    rng = np.random.default_rng(0)
    system = random_system(rng, 3, 1, 2).replace(initial_cov=prior)
    observations, actions = logs(rng, system, 300, gaps=0.01)
    whole = estimate(system, observations, actions)
    for work in (1, 5000):
        monkeypatch.setattr(passes, "WORK_PER_CALL", work)
        pieces = estimate(system, observations, actions)
        assert_allclose(pieces.means, whole.means, atol=1e-9)
        assert_close_covariances(pieces.covariances, whole.covariances, 1e-9)


def test_small_cases_worked_by_hand():
    system = vf.LinearSystem(
        1, 1, 1, process_noise=1, observation_noise=1, initial_mean=1, initial_cov=2
    )
    for actions in ([1, 1], [1, 1, 1]):
        assert_allclose(vf.kalman_smoother(system, [1, 2, 3], actions).means[:, 0], [1, 2, 3])
    for noise in ([[[1]], [[10]]], [[[1]], [[10]], [[99]]]):
        drifting = vf.LinearSystem(1, C=1, process_noise=noise, initial_cov=1)
        blind = vf.kalman_filter(drifting, [np.nan] * 3)
        assert_allclose(blind.covariances.ravel(), [1, 2, 12])
        assert blind.log_likelihood == 0


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_the_nile_matches_its_published_figures(data, scale):
    truth = json.loads((data / "linear" / "nile_truth.json").read_text())["computed"]
    flow = scale * np.loadtxt(data / "linear" / "nile.csv", delimiter=",", skiprows=1)[:, 1]
    V, W = 15099 * scale**2, 1469.1 * scale**2
    system = vf.LinearSystem(1, C=1, process_noise=W, observation_noise=V, initial_cov=1e14 * V)
    smoothed = vf.kalman_smoother(system, flow)
    assert_allclose(
        smoothed.means[[0, -1], 0] / scale, [truth["smoothed_1871"], truth["forecast_1971"]]
    )
    assert_allclose(smoothed.covariances[0] / scale**2, truth["smoothed_var_1871"])
    assert_allclose(
        vf.steady_state_filter(system).predicted_cov / scale**2, truth["steady_predicted_var"]
    )
    flow[20:40] = flow[60:80] = np.nan
    later = vf.kalman_filter(system.replace(initial_mean=flow[0], initial_cov=V + W), flow[1:])
    assert_allclose(
        later.log_likelihood + 59 * np.log(scale), truth["loglik_given_y1_missing_21_40_61_80"]
    )


@pytest.mark.parametrize("run", [vf.kalman_filter, vf.kalman_smoother, run_online])
@pytest.mark.parametrize("prior", [1.0, 1e12])
def test_units_do_not_matter(run, prior):
    rng = np.random.default_rng(1)
    system = random_system(rng, 4, 2, 3).replace(initial_cov=prior)
    observations, actions = logs(rng, system, 200, gaps=0.002)
    x, u, y = np.array([1e-9, 1, 1e9, 1e4]), np.array([1e9, 1e-9]), np.array([1e9, 1e-9, 1])
    plain = run(system, observations, actions)
    scaled = run(in_units(system, x, u, y), observations * y, actions * u)
    assert_allclose(scaled.means / x, plain.means, atol=1e-8)
    assert_close_covariances(scaled.covariances / np.outer(x, x), plain.covariances, 1e-9)


@both
@pytest.mark.parametrize("prior", [1.0, 1e12])
@pytest.mark.parametrize("gaps", ["none", "shared", "own"])
def test_a_batch_is_its_series_one_by_one_on_any_number_of_threads(estimate, gaps, prior):
    rng = np.random.default_rng(2)
    system = random_system(rng, 3, 1, 2).replace(initial_cov=prior)
    observations, actions = logs(rng, system, 40, 0.2 * (gaps == "own"), batch=(1500,))
    if gaps == "shared":
        observations[:, 3, 0], actions = np.nan, actions[0]
    batch = estimate(system, observations, actions, threads=3)
    assert_array_equal(batch.means, estimate(system, observations, actions, threads=1).means)
    for k in (0, 777, 1499):
        alone = estimate(system, observations[k], actions if gaps == "shared" else actions[k])
        assert_allclose(batch.means[k], alone.means, atol=1e-8)
        assert_close_covariances(batch.covariances[k], alone.covariances, 1e-9)
        assert_allclose(batch.log_likelihood[k], alone.log_likelihood)


@both
@pytest.mark.parametrize("prior", [1.0, 1e12])
def test_means_alone_need_no_room_for_covariances(estimate, prior, monkeypatch):
    monkeypatch.setattr(passes, "_WINDOW", 1)
    rng = np.random.default_rng(3)
    system = random_system(rng, 30, 1, 2).replace(initial_cov=prior)
    observations, actions = logs(rng, system, 5000, gaps=0.01)
    full = estimate(system, observations, actions)
    tracemalloc.start()
    lean = estimate(system, observations, actions, covariances=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert lean.covariances is None
    assert peak < full.covariances.nbytes / 8
    assert_allclose(lean.means, full.means, rtol=1e-8, atol=1e-8)
    assert_allclose(lean.log_likelihood, full.log_likelihood)


@pytest.mark.parametrize("run", [vf.kalman_filter, vf.kalman_smoother, run_online])
def test_exact_sensors_may_repeat_but_not_disagree(run):
    system = vf.LinearSystem([[1, 0.1], [0, 1]], C=[[1, 0.3], [3, 0.9]], initial_cov=1)
    line = np.outer(2 + 0.1 * np.arange(6) + 0.3, [1, 3])
    found = run(system, line)
    assert_allclose(found.means[-1], [2.5, 1])
    assert_allclose(found.covariances[-1], 0, atol=1e-20)
    line[4] += 0.5
    with pytest.raises(vf.ModelError, match="step 4 is impossible"):
        run(system, line)


def test_the_steady_state_is_where_the_filter_ends_up():
    system = random_system(np.random.default_rng(4), 5, 1, 2, radius=1.3)
    steady = vf.steady_state_filter(system)
    start, observations = system.replace(initial_mean=None, offset=None), np.zeros((400, 2))
    observations[-1] = 1, 0
    found = vf.kalman_filter(start, observations)
    assert_allclose(found.covariances[-1], steady.filtered_cov, rtol=1e-9)
    assert_allclose(found.means[-1], steady.filter_gain[:, 0], rtol=1e-9)
    assert_allclose(steady.predictor_gain, system.A @ steady.filter_gain)
    assert abs(steady.poles).max() < 1
    with pytest.raises(vf.ModelError, match=r"not detectable.*mode at 2"):
        vf.steady_state_filter(
            vf.LinearSystem(np.diag([2, 0.5]), C=[0, 1], process_noise=1, observation_noise=1)
        )


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))]
)
def test_a_copy_of_an_online_filter_goes_its_own_way(clone):
    rng = np.random.default_rng(5)
    system = random_system(rng, 3, 1, 2)
    observations, actions = logs(rng, system, 4)
    tracker = vf.KalmanFilter(system)
    tracker.update(observations[0])
    twin = clone(tracker)
    tracker.predict([9.0])
    with pytest.raises(vf.ModelError, match=r"observation\[1\] is inf"):
        twin.update(np.array([0, np.inf]))
    for t in range(3):
        twin.predict(actions[t].tolist())
        twin.update(observations[t + 1])
    assert_allclose(twin.mean, vf.kalman_filter(system, observations, actions).means[-1])


def test_an_online_filter_takes_its_calls_in_any_order():
    system = vf.LinearSystem(0.5, C=1, process_noise=1, observation_noise=1, initial_cov=1)
    tracker, variance = vf.KalmanFilter(system), 1.0
    for call in "up" * 40 + "pup" + "up" * 40 + "uup" + "up" * 3:
        tracker.update(1.0) if call == "u" else tracker.predict()
        variance = variance / (1 + variance) if call == "u" else variance / 4 + 1
        assert_allclose(tracker.cov, variance, rtol=1e-12)


@both
@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (np.zeros((5, 3)), None, r"observations has shape \(5, 3\), but \(steps, 2\)"),
        (np.zeros((0, 2)), None, "empty"),
        ([[0, 0], [0, np.inf]], None, r"observations\[1, 1\] is inf"),
        (np.zeros((5, 2)), np.zeros(3), r"actions has shape \(3,\), but 5 or 4"),
        (np.zeros((3, 2)), [0, np.nan], r"actions\[1, 0\] is nan"),
        ("text", None, "real numbers"),
    ],
)
def test_bad_logs_are_named(estimate, observations, actions, message):
    with pytest.raises(vf.ModelError, match=message):
        estimate(random_system(np.random.default_rng(0), 3, 1, 2), observations, actions)


@both
def test_a_system_that_does_not_suit_the_logs_is_named(estimate):
    with pytest.raises(vf.ModelError, match="A has a time axis of 7 steps, but 4 or 5"):
        estimate(vf.LinearSystem(np.ones((7, 1, 1)), C=1), np.zeros(5))
    with pytest.raises(vf.ModelError, match="no C"):
        estimate(vf.LinearSystem(1), np.zeros(5))
    hidden = vf.LinearSystem(np.diag([9, 0.5]), C=[0, 1], process_noise=1, observation_noise=1)
    with pytest.raises(vf.ModelError, match="beyond floating point"):
        estimate(hidden, np.zeros(1000))
    with pytest.raises(vf.ModelError, match="covariances=False"):
        estimate(vf.LinearSystem(np.eye(100), C=np.ones(100)), np.zeros(10**6))
