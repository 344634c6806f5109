"""Small models that other tools get wrong, and published figures."""

import gymnasium
import numpy as np
import pytest
from exact import METHODS
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf

by_every_method = pytest.mark.parametrize("method", METHODS)


@by_every_method
def test_one_state_sums_the_whole_geometric_series(method):
    model = vf.MDP([[[1.0]]], [[1.0]], discount=0.999)
    assert vf.solve(model, method=method).value == pytest.approx(1000, rel=1e-8)


@by_every_method
def test_two_states(method):
    transitions = [np.array([[0.5, 0.5], [0.8, 0.2]]), np.array([[0, 1], [0.1, 0.9]])]
    solution = vf.solve(vf.MDP(transitions, [[5, 10], [-1, 2]], discount=0.99), method=method)
    assert_allclose(solution.values, [392.299107, 386.160714], atol=5e-6)


@by_every_method
@pytest.mark.parametrize(
    ("discount", "values"), [(0.9, [26.244, 29.484, 33.484]), (0.96, [74.6496, 78.1056, 82.1056])]
)
def test_forest(method, discount, values):
    assert_allclose(vf.solve(vf.gallery.forest(3, discount), method=method).values, values)


@by_every_method
def test_no_rewards_give_exactly_zero(method):
    model = vf.gallery.garnet(10, 0.99).replace(rewards=np.zeros(10))
    solution = vf.solve(model, method=method, initial=np.ones(10))
    assert_array_equal(solution.values, 0)
    assert solution.error_bound == 0


def test_policy_iteration_ends_although_actions_tie():
    solution = vf.solve(vf.gallery.maze(25, 0.99), method="policy_iteration", max_iter=100)
    assert solution.converged


@by_every_method
@pytest.mark.parametrize("family", ["garnet", "maze", "forest"])
def test_a_warm_start_at_the_optimum_is_done_at_once(method, family):
    model = getattr(vf.gallery, family)(20, 0.99)
    values = vf.solve(model).values.copy()
    before = values.copy()
    assert vf.solve(model, method=method, initial=values).iterations == 1
    assert_array_equal(values, before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FrozenLake-v1", 0.5420259320),
        ("FrozenLake8x8-v1", 0.4146403618),
        ("Taxi-v4", 6.3274643149),
        ("CliffWalking-v1", -12.2478977001),
        ("CliffWalkingSlippery-v1", -46.3526721817),
    ],
)
@by_every_method
def test_gymnasium_discounted(name, value, method):
    model = vf.MDP.from_gymnasium(gymnasium.make(name), discount=0.99)
    assert vf.solve(model, method=method, tol=1e-10).value == pytest.approx(value, abs=2e-10)


def test_frozen_lake_within_its_time_limit():
    model = vf.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), horizon=100)
    assert vf.solve(model).value == pytest.approx(0.7441902878, abs=1e-10)


def test_environments_that_their_table_does_not_describe_are_refused():
    scaled = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs)
    for env, cause in [
        (gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (gymnasium.make("CartPole-v1"), "no transition table"),
        (scaled, "TransformReward"),
    ]:
        with pytest.raises(vf.ModelError, match=cause):
            vf.MDP.from_gymnasium(env, discount=0.9)


def test_sutton_and_barto_gridworld():
    model = vf.gallery.gridworld()
    at_random = vf.evaluate(model, np.full((25, 4), 0.25)).values[:5]
    assert_allclose(at_random, [3.308996, 8.789292, 4.427619, 5.322368, 1.492179], atol=6e-7)
    best = vf.solve(model).values[:5]
    assert_allclose(best, [21.977485, 24.419428, 21.977485, 19.419428, 17.477485], atol=6e-7)


def test_jacks_car_rental():
    solution = vf.solve(vf.gallery.car_rental(), tol=1e-8)
    assert solution.value_at((0, 0)) == pytest.approx(421.414063, abs=6e-7)
    assert solution.value_at((20, 20)) == pytest.approx(636.989607, abs=6e-7)


def test_a_gambler_with_time_enough_plays_boldly():
    solution = vf.solve(vf.gallery.gambler(horizon=200))
    assert_allclose([solution.value_at(capital) for capital in (25, 50, 75)], [0.16, 0.4, 0.64])
