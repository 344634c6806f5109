import math
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.sparse import eye_array

import valuefn as vf
from valuefn.features import Polynomial, Tiles
from valuefn.gallery.learning import MOUNTAIN_CAR_BOX, mountain_car
from valuefn.gallery.service import controlled_queue

FIT, LP = "fitted_value_iteration", "approximate_lp"
both = pytest.mark.parametrize("method", [FIT, LP])


def random_model(seed, size=30, **options):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(size, 0.2), (size, 3))
    noun = "costs" if seed % 2 else "rewards"
    numbers = rng.normal(size=(size, 3)) * 10.0 ** rng.integers(-9, 10)
    numbers[:1] *= seed % 3 > 0
    model = vf.MDP(chances, **{noun: numbers}, terminal=None if seed % 3 else [0], **options)
    return model, np.column_stack([np.ones(size), rng.normal(size=(size, 4)) * [1, 1e6, 1e-6, 1]])


def serve(jobs, rate):
    cost = jobs + 60 * rate**3
    yield rate, max(jobs - 1, 0), cost
    yield 0.8 - rate, jobs, cost
    yield 0.2, min(jobs + 1, 299_999), cost


def long_queue(outcomes=serve, shape=300_000, **options):
    rates = [0.2, 0.4, 0.6, 0.8]
    return vf.ImplicitMDP(outcomes, rates, start=0, minimize=True, shape=shape, **options)


@both
@pytest.mark.parametrize("discount", [0.0, 0.9, 0.9999])
@pytest.mark.parametrize("seed", range(3))
def test_one_feature_per_state_gives_the_exact_values(method, discount, seed):
    model, _ = random_model(seed, discount=discount)
    exact = vf.solve(model)
    mixed = np.random.default_rng(seed).normal(size=(30, 32))
    for features in np.eye(30), eye_array(30), mixed:
        found = vf.solve(model, method, features=features)
        assert found.converged
        assert_allclose(found.values, exact.values, atol=1e-7 * np.abs(exact.values).max())
        assert (found.policy == exact.policy)[~model.terminal].all()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("method", "options"),
    [(FIT, {"discount": 0.8}), (LP, {"discount": 0.95}), (FIT, {"horizon": 6})],
)
def test_bounds_hold_however_the_run_ends(seed, method, options):
    model, features = random_model(seed, **options)
    exact = vf.solve(model)
    for limits in {}, {"max_iter": 1}, {"samples": range(2, 28)}:
        found = vf.solve(model, method, features=features, **limits)
        assert found.lower <= exact.value <= found.upper
        assert np.abs(found.values - exact.values).max() <= found.error_bound < math.inf
        loss = np.abs(vf.evaluate(model, found).values - exact.values).max()
        assert loss <= found.policy_loss_bound


@pytest.mark.parametrize("seed", range(6))
def test_the_program_equals_the_whole_one_and_bounds_the_optimum(seed):
    model, features = random_model(seed, 200, discount=0.95)
    relevance = np.random.default_rng(seed).random(200)
    found = vf.solve(model, LP, features=features, state_weights=relevance)
    sign, live = -1 if model.minimize else 1, ~model.terminal
    rewards = sign * (model.costs if model.minimize else model.rewards)
    unit, rows = np.abs(rewards).max(), features / np.abs(features).max(axis=0) * live[:, None]
    sides = 0.95 * model.transitions @ rows - rows.repeat(3, axis=0)
    whole = linprog(relevance @ rows, sides, -rewards.ravel() / unit, bounds=(None, None))
    assert sign * relevance @ found.values / unit == pytest.approx(whole.fun, rel=1e-7)
    assert (sign * (found.values - vf.solve(model).values) >= -1e-9 * unit).all()


def test_the_fit_is_the_fixed_point_of_projected_backups():
    model, features = random_model(4, discount=0.8)
    found = vf.solve(model, FIT, features=features)
    worths = model.rewards + 0.8 * (model.transitions @ found.values).reshape(30, 3)
    rows = features / np.abs(features).max(axis=0)
    assert_allclose(rows @ np.linalg.lstsq(rows, worths.max(axis=1))[0], found.values, rtol=1e-6)
    assert_allclose(features @ found.weights, found.values)
    assert vf.solve(model, FIT, features=features, initial=found).iterations == 1


def test_horizons_and_totals_are_exact_with_a_table():
    stages = [random_model(seed, horizon=1)[0] for seed in (0, 2, 4)]
    staged = vf.MDP.from_stages(stages, final_values=np.arange(30.0))
    for model in staged, vf.gallery.gambler(), vf.gallery.forest(5, horizon=9):
        found, exact = vf.solve(model, FIT, features=np.eye(model.n_states)), vf.solve(model)
        assert_allclose(found.values, exact.values, atol=1e-7 * np.abs(exact.values).max())


@pytest.mark.parametrize("discount", [0.84, 0.99])
def test_a_diverging_fit_raises(discount):
    model = vf.MDP([[[0, 1], [0, 1]]], [0.0, 1.0], discount=discount)  # Tsitsiklis and Van Roy
    with pytest.raises(vf.ConvergenceError, match="diverge"):
        vf.solve(model, FIT, features=[[1], [2]])
    assert vf.solve(model.replace(discount=0.8), FIT, features=[[1], [2]]).weights == pytest.approx(
        10
    )


def test_the_queues_policy_is_nearly_optimal_with_the_published_weights():
    model = controlled_queue()
    cubic, near = Polynomial(0, 49_999, 3), 0.9 ** np.arange(50_000)
    found, exact = vf.solve(model, LP, features=cubic, state_weights=near), vf.solve(model)
    assert (found.values <= exact.values * (1 + 1e-7)).all()
    assert vf.evaluate(model, found).value < 1.15 * exact.value


def test_a_large_grid_is_fitted_on_a_sample_and_checked_everywhere():
    model, exact = (
        long_queue(numba.njit(serve), discount=0.8),
        vf.solve(controlled_queue(300_000, 0.8)),
    )
    found = vf.solve(model, LP, features=Polynomial(0, 300_000, 2))
    assert found.n_checked == 300_000
    assert (found.values <= exact.values + 1e-7 * np.abs(exact.values)).all()
    assert found.lower <= exact.value <= found.upper
    low, high = vf.simulate(model, found, 200).interval
    assert low < vf.evaluate(model, found).value < high


@both
def test_a_sample_proves_nothing_and_says_so(method):
    model = long_queue(shape=None, discount=0.9)
    found = vf.solve(model, method, features=lambda x: [1, x, *np.eye(41)[min(x, 40)]], samples=200)
    found = pickle.loads(pickle.dumps(found))
    exact = vf.solve(controlled_queue(500, 0.9))
    assert found.sampled
    assert found.error_bound == math.inf
    assert "200 sampled states" in repr(found)
    assert found.value == pytest.approx(exact.value, rel=1e-6)
    assert [found.act(x) for x in range(30)] == [exact.act(x) for x in range(30)]


@pytest.mark.parametrize("options", [{}, {"max_states": 5}])
def test_an_implicit_model_has_its_ends_and_final_values(options):
    def outcomes(place, move):
        return [(0.7, (min(max(place[0] + move, 0), 5), 1), -1), (0.3, None, place[1])]

    model = vf.ImplicitMDP(
        outcomes,
        [1, -1],
        start=(3, 0),
        shape=(6, 2),
        horizon=4,
        terminal=[(5, 1)],
        final_values=sum,
    )
    found, exact = vf.solve(model, FIT, features=np.eye(12), **options), vf.solve(model)
    assert found.value == pytest.approx(exact.value)
    assert vf.evaluate(model, found).value == pytest.approx(exact.value)


@pytest.mark.parametrize("shape", [10, 200_000])
def test_faults_of_the_functions_name_the_pair(shape):
    with pytest.raises(vf.ModelError, match=rf"state {shape - 1}, action 0.2 is outside"):
        vf.solve(long_queue(shape=shape, discount=0.9), FIT, features=lambda x: [1, x])


@pytest.mark.parametrize(
    ("growth", "compiled", "horizon", "options"),
    [
        (0.9, False, None, {"features": Polynomial(-10, 10)}),
        (1.2, True, 8, {"features": Polynomial(-10, 10)}),
        (1.0, False, None, {"features": lambda x: [1, x * x], "samples": 4000}),
    ],
)
def test_quadratic_features_approach_lqr(growth, compiled, horizon, options):
    def step(x, u, rng):
        return growth * x + u + 0.3 * rng.normal(), x * x + u * u, False

    step, actions = numba.njit(step) if compiled else step, np.linspace(-3, 3, 61)
    world = vf.Simulator(step, 1.0, actions, discount=0.9, minimize=True)
    found = vf.solve(world, FIT, horizon=horizon, **options)
    system = vf.LinearSystem([[growth]], [[1]], process_noise=[[0.09]], initial_mean=[1.0])
    costs = {"state_cost": [[1]], "action_cost": [[1]]}
    exact = vf.solve(vf.LQR(system, **costs, discount=0.9, horizon=horizon))
    assert found.value == pytest.approx(exact.value, rel=0.04)
    assert found.act(1.0) == pytest.approx(-exact.gain.ravel()[0], abs=0.1)
    assert vf.simulate(world, found, 300, steps=horizon or 60).mean < 1.08 * exact.value


def test_tiles_drive_the_mountain_car():
    world = mountain_car(0.99)
    found = vf.solve(world, FIT, features=Tiles(*MOUNTAIN_CAR_BOX), samples=20_000, tol=0.01)
    assert vf.simulate(world, found, 20, steps=500).lengths.mean() < 150


@pytest.mark.parametrize(
    ("method", "options", "error", "message"),
    [
        (FIT, {}, TypeError, "needs features="),
        (FIT, {"features": np.eye(4)}, vf.ModelError, "4 rows for 3 states"),
        (FIT, {"features": lambda s: [1 / s]}, vf.ModelError, "in state 0"),
        (LP, {"features": [[0], [1], [-1]]}, vf.ModelError, "constant feature"),
        (LP, {"features": np.eye(3), "state_weights": [1, -1, 1]}, vf.ModelError, "state 1"),
        (LP, {"features": np.eye(3), "samples": [0]}, vf.ConvergenceError, "unbounded"),
        (FIT, {"features": np.eye(3), "samples": []}, vf.ModelError, "samples"),
        (FIT, {"features": np.eye(3), "horizon": 3}, TypeError, "replace"),
    ],
)
def test_bad_options_are_named(method, options, error, message):
    with pytest.raises(error, match=message):
        vf.solve(vf.gallery.forest(3, discount=0.9), method, **options)
