import pickle

import gymnasium
import numpy as np
import pytest
from exact import random_arrays
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf

P, R = random_arrays(4, 5, 3)
AT_RANDOM = np.isfinite(R) / np.isfinite(R).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "model",
    [
        vf.MDP(P, R, discount=0.8),
        vf.MDP(P, costs=-R, horizon=4, discount=0.9, final_values=np.arange(5), start=2),
        vf.MDP.from_stages([vf.MDP(P[::-1], R, horizon=2), vf.MDP(P, 3 * R, horizon=1)]),
    ],
)
def test_the_interval_covers_the_exact_value_95_times_in_100(model):
    value = vf.evaluate(model, AT_RANDOM).value
    intervals = np.array([vf.simulate(model, AT_RANDOM, 60, seed=s).interval for s in range(400)])
    assert 0.91 < np.mean((intervals[:, 0] <= value) & (value <= intervals[:, 1])) < 0.985


def test_the_interval_allows_for_a_tail_that_is_cut():
    model = vf.MDP([np.eye(1)], costs=[1], discount=0.99)
    data = vf.simulate(model, [0], episodes=5, steps=10)
    assert data.mean == pytest.approx(100 * (1 - 0.99**10))
    assert data.interval[0] <= 100 <= data.interval[1] + 1e-9
    assert_array_equal(data.truncated, np.arange(50) % 10 == 9)
    assert not data.terminated.any()


def test_the_steps_follow_the_models_probabilities_and_add_up_to_the_returns():
    data = vf.simulate(vf.MDP(P, R, discount=0.9), AT_RANDOM, episodes=4000, steps=100)
    counts = np.zeros(P.shape)
    np.add.at(counts, (data.states, data.actions, data.next_states), 1)
    expected = counts.sum(axis=(1, 2), keepdims=True) * AT_RANDOM[:, :, None] * P
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()
    assert_allclose(data.rewards.reshape(4000, 100) @ 0.9 ** np.arange(100), data.returns)
    assert_array_equal(
        data.states.reshape(4000, 100)[:, 1:], data.next_states.reshape(4000, 100)[:, :-1]
    )


def test_rewards_are_those_of_the_outcome_and_not_their_mean():
    model = vf.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), discount=0.99)
    data = vf.simulate(model, vf.solve(model), episodes=300)
    assert_array_equal(data.rewards, data.next_states == 15)
    assert data.terminated.sum() == 300
    assert set(data.next_states[data.terminated]) <= {5, 7, 11, 12, 15}


def test_an_episode_can_end_in_no_named_state():
    model = vf.MDP.from_function(
        lambda s, a: [(0.5, None, 1), (0.5, s, 0)], [0], start=0, discount=0.9
    )
    data = vf.simulate(model, [0], episodes=50)
    assert_array_equal(data.terminated, data.next_states == -1)
    assert_allclose(data.returns, 0.9 ** (data.lengths - 1.0))


def test_a_seed_fixes_the_episodes_whatever_the_threads():
    model = vf.gallery.garnet(50, 0.99)
    solution = vf.solve(model)
    first = vf.simulate(model, solution, seed=3, threads=1)
    again = vf.simulate(model, solution, seed=np.random.default_rng(3), threads=3)
    assert_array_equal(first.returns, again.returns)
    assert_array_equal(first.states, pickle.loads(pickle.dumps(again)).states)
    assert vf.simulate(model, solution, seed=4).mean != first.mean


def test_a_state_ends_an_episode_only_in_the_stages_where_it_is_terminal():
    moves = [np.array([[0, 1], [0, 1]])]
    stages = [vf.MDP(moves, [0, 0], horizon=1, terminal=[1]), vf.MDP(moves, [0, 7], horizon=1)]
    model = vf.MDP.from_stages(stages, start=0)
    assert vf.simulate(model, [0, 0]).mean == vf.solve(model).value == 7


def test_a_state_that_earns_nothing_only_on_average_is_still_played():
    model = vf.MDP.from_function(
        lambda s, a: [(0.5, 0, 1), (0.5, 0, -1)], [0], start=0, discount=0.9
    )
    assert set(vf.simulate(model, [0], steps=1).returns) == {-1, 1}
