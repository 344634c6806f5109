import numpy as np
import pytest
import scipy.optimize
from brute_force import random_system
from numpy.testing import assert_allclose

import valuefn as vf


def trial(rng, system, steps, gain=0.0, excitation=1.0):
    states, actions = [rng.normal(size=system.n_states)], []
    noise = rng.multivariate_normal(system.offset, system.process_noise, steps)
    for push in noise:
        actions.append(
            excitation * rng.normal(size=system.n_actions) - np.sum(gain * states[-1], axis=-1)
        )
        states.append(system.A @ states[-1] + system.B @ actions[-1] + push)
    return np.array(states), np.array(actions)


def plant(rng, n=3, m=2, p=2):
    return random_system(rng, n, m, p, radius=0.5)


def coefficients(fitted):
    return np.column_stack([fitted.A, fitted.B, fitted.offset])


@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 2), (20, 7)])
def test_the_fit_is_least_squares_within_trials(n, m):
    rng = np.random.default_rng(n)
    system = plant(rng, n, m)
    states, actions = zip(*(trial(rng, system, steps) for steps in (300, 1, 128, 57)), strict=True)
    fit = vf.fit_linear(list(states), [np.vstack([actions[0], np.ones(m)]), *actions[1:]])
    inputs = np.column_stack(
        [np.vstack([x[:-1] for x in states]), np.vstack(actions), np.ones(486)]
    )
    outputs = np.vstack([x[1:] for x in states])
    wanted = np.linalg.lstsq(inputs, outputs)[0]
    residuals = outputs - inputs @ wanted
    noise = residuals.T @ residuals / (486 - n - m - 1)
    assert_allclose(coefficients(fit.system), wanted.T, atol=1e-12)
    assert_allclose(fit.system.process_noise, noise, atol=1e-12)
    assert_allclose(fit.residuals, residuals, atol=1e-11)
    errors = np.sqrt(np.outer(noise.diagonal(), np.linalg.inv(inputs.T @ inputs).diagonal()))
    assert_allclose(coefficients(fit.standard_errors), errors)
    through_zero = vf.fit_linear(states, actions, offset=False).system
    assert_allclose(
        coefficients(through_zero)[:, :-1],
        np.linalg.lstsq(inputs[:, :-1], outputs)[0].T,
        atol=1e-12,
    )
    assert not through_zero.offset.any()


@pytest.mark.parametrize("excitation", [1e-2, 1e-4, 1e-6, 1e-9])
def test_weak_excitation_loses_no_more_digits_than_it_must(excitation):
    rng = np.random.default_rng(0)
    system = plant(rng).replace(process_noise=None)
    runs = [trial(rng, system, 4, 0.1, excitation) for _ in range(100)]
    fit = vf.fit_linear(*map(np.array, zip(*runs, strict=True)))
    assert_allclose(coefficients(fit.system), coefficients(system), atol=1e-14 / excitation)
    assert fit.check.passed


def test_units_and_origins_do_not_matter():
    rng = np.random.default_rng(1)
    states, actions = trial(rng, plant(rng), 400)
    x, u = np.array([1e-9, 1, 1e9]), np.array([1e9, 1e-9])
    plain, scaled = vf.fit_linear(states, actions), vf.fit_linear((states + 1e6) * x, actions * u)
    assert_allclose(scaled.system.A * np.outer(1 / x, x), plain.system.A, atol=1e-9)
    assert_allclose(scaled.system.B * np.outer(1 / x, u), plain.system.B, atol=1e-9)
    assert_allclose(scaled.check.linearity_p, plain.check.linearity_p, rtol=1e-5)


def test_standard_errors_and_the_check_are_calibrated():
    rng = np.random.default_rng(2)
    system, scores, alarms = plant(rng), [], 0
    for _ in range(150):
        fit = vf.fit_linear(*trial(rng, system, 300))
        scores.append(
            (coefficients(fit.system) - coefficients(system)) / coefficients(fit.standard_errors)
        )
        alarms += not fit.check
    assert_allclose(np.std(scores), 1, atol=0.06)
    assert alarms <= 2


def test_the_check_finds_a_curve_and_a_missing_state():
    rng = np.random.default_rng(3)
    x, pushes = [0.0], rng.normal(size=500)
    for push in pushes:
        x.append(np.sin(x[-1]) + push + 0.1 * rng.normal())
    assert "not linear over this range" in repr(vf.fit_linear(x, pushes))
    swing = vf.LinearSystem([[0.9, 0.3], [-0.3, 0.9]], [0, 1], process_noise=0.01)
    states, actions = trial(rng, swing, 500)
    assert "correlated in time" in repr(vf.fit_linear(states[:, 0], actions).check)
    assert "look like noise" in repr(vf.fit_linear(states, actions))


def test_the_real_pendulum_integrates_its_speed_but_is_not_linear_in_a_swing_up(data):
    logs = [
        np.loadtxt(data / "linear" / f"dfki_pendulum_{name}.csv", delimiter=",", skiprows=1)
        for name in ("sysid", "energy_shaping")
    ]
    for log in logs:
        fit = vf.fit_linear(log[:, 1:3], log[:, 3])
        wanted = np.linalg.lstsq(
            np.column_stack([log[:-1, 1:], np.ones(len(log) - 1)]), log[1:, 1:3]
        )[0]
        assert_allclose(coefficients(fit.system), wanted.T, atol=1e-11)
        assert_allclose(fit.system.A[0], [1, np.diff(log[:, 0]).mean()], atol=1e-3)
    assert "not linear over this range" in repr(fit)


@pytest.mark.parametrize("stored", [np.asarray, np.float32, lambda log: log.round(5)])
def test_logs_under_feedback_alone_cannot_identify_b(stored):
    rng = np.random.default_rng(4)
    states, actions = trial(rng, plant(rng), 500, np.array([[0.1, 0.2, 0], [0, 0.1, 0.3]]), 0.0)
    with pytest.raises(vf.ModelError, match=r"B cannot be identified.*linear function of state"):
        vf.fit_linear(stored(states), stored(actions))


NOISE = np.random.default_rng(0).normal(size=(20, 2))


@pytest.mark.parametrize(
    ("states", "actions", "message"),
    [
        (NOISE, np.full(20, 0.1), "B cannot be identified.*action 0 never varies"),
        (NOISE[:, [0, 0]], None, "A cannot be identified.*state 1 is a linear function of state 0"),
        (NOISE[:3], NOISE[:3], "2 transitions"),
        ([], [], "0 transitions"),
        (NOISE, NOISE[:17], "actions has 17 rows, but 20 or 19"),
        ([NOISE, NOISE], [NOISE], "2 trials"),
        ([NOISE, NOISE], [NOISE, NOISE[:5]], "actions of trial 1 has 5 rows"),
        ([NOISE, NOISE[:, :1]], None, "states of trial 1 has 1 columns"),
        ([NOISE, NOISE * [1, np.nan]], None, r"states\[0, 1\] of trial 1 is nan"),
        (np.vstack([NOISE, [0, np.inf]]), None, r"states\[20, 1\] is inf"),
    ],
)
def test_bad_logs_are_named(states, actions, message):
    with pytest.raises(vf.ModelError, match=message):
        vf.fit_linear(states, actions)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
@pytest.mark.parametrize("guess", [None, 1.0, 1e12])
def test_the_nile_variances_are_recovered(data, scale, guess):
    flow = scale * np.loadtxt(data / "linear" / "nile.csv", delimiter=",", skiprows=1)[:, 1]
    fit = vf.fit_noise(vf.LinearSystem(1, C=1, process_noise=guess, observation_noise=guess), flow)
    found = np.ravel([fit.system.observation_noise, fit.system.process_noise]) / scale**2
    assert_allclose(found, [15098.5184, 1469.1763], rtol=1e-5)
    assert fit.is_unique


def observed(rng, system, steps):
    states, actions = trial(rng, system, steps)
    noise = rng.multivariate_normal(
        np.zeros(system.n_observations), system.observation_noise, steps + 1
    )
    return states @ system.C.T + noise, actions


def test_no_search_by_values_improves_on_the_fitted_noise():
    rng = np.random.default_rng(5)
    system = plant(rng, 2, 1, 2)
    observations, actions = map(
        np.array, zip(*(observed(rng, system, 300) for _ in range(3)), strict=True)
    )
    observations[rng.random(observations.shape) < 0.1] = np.nan
    fit = vf.fit_noise(
        system.replace(process_noise=None, observation_noise=None), observations, actions
    )

    def loss(point):
        W, V = (root @ root.T for root in point.reshape(2, 2, 2))
        tried = system.replace(process_noise=W, observation_noise=V)
        return -vf.kalman_filter(tried, observations, actions).log_likelihood.sum()

    start = np.linalg.cholesky([system.process_noise, system.observation_noise]).ravel()
    assert_allclose(fit.log_likelihood, -scipy.optimize.minimize(loss, start).fun, atol=1e-5)
    assert_allclose(
        vf.kalman_filter(fit.system, observations, actions).log_likelihood.sum(), fit.log_likelihood
    )


def test_the_structure_of_the_noise_is_kept_and_ambiguity_is_reported():
    rng = np.random.default_rng(6)
    system = vf.LinearSystem(
        [[1, 1], [0, 1]], [0, 1], [1, 0], process_noise=[0, 0.01], observation_noise=4
    )
    observations, actions = observed(rng, system, 3000)
    fit = vf.fit_noise(system.replace(process_noise=[0, 1]), observations, actions)
    assert_allclose(fit.system.process_noise, system.process_noise, rtol=0.3)
    assert_allclose(fit.system.observation_noise, 4, rtol=0.1)
    free = system.replace(process_noise=None)
    assert vf.fit_noise(free, observations, actions, diagonal=True).is_unique
    loose = vf.fit_noise(free, observations, actions)
    assert "NOT unique" in repr(loose)
    assert loose.log_likelihood >= fit.log_likelihood - 1e-6


@pytest.mark.parametrize(
    ("system", "observations", "message"),
    [
        (vf.LinearSystem(1, C=1), np.ones(9), "sensor 0 never varies"),
        (vf.LinearSystem(1, C=1), [1, 2], "2 numbers were observed"),
        (vf.LinearSystem(np.eye(2), C=[1, 0]), NOISE[:, 0], "state 1 never reaches a sensor"),
        (vf.LinearSystem(0.5, C=1), 0.5 ** np.arange(20), "explains them exactly"),
    ],
)
def test_observations_that_cannot_identify_the_noise_are_refused(system, observations, message):
    with pytest.raises(vf.ModelError, match=message):
        vf.fit_noise(system, observations)
