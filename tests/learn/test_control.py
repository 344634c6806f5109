import pickle
from functools import partial

import gymnasium as gym
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.gallery.learning import MOUNTAIN_CAR_BOX, mountain_car
from valuefn.learn import q_learning, sarsa

LEARNERS = [q_learning, sarsa, partial(sarsa, lam=0.7), partial(sarsa, expected=True)]
MODES = list(gym.vector.AutoresetMode)


def corridor(place, move, rng):
    place = max(place + (move if rng.random() < 0.9 else 0), -2)
    return place, -1.0, place == 3


def corridor_model():
    def outcomes(place, move):
        return [(0.9, max(place + move, -2), -1), (0.1, place, -1)]

    return vf.MDP.from_function(outcomes, [-1, 1], start=0, terminal=[3], discount=0.9)


class Counter(gym.Env):
    """Counts to 3 and ends, or is cut at 2 if the first action was 1."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        self.first = action if self.count == 1 else self.first
        return self.count, 1.0, self.count == 3, bool(self.count == 2 and self.first), {}


def test_q_learning_finds_taxis_best_policy():
    taxi = vf.MDP.from_gymnasium(gym.make("Taxi-v4"), discount=0.99)
    learnt = q_learning(taxi, steps=500_000, seed=0)
    assert vf.evaluate(taxi, learnt).value == pytest.approx(6.3274643149)
    assert np.isnan(learnt.values).any()  # some states cannot be reached
    low, high = vf.simulate(gym.make("Taxi-v4"), learnt, 300, discount=0.99).interval
    assert low - 0.2 < 6.3274643149 < high + 0.2
    assert learnt.curve.values[-1] > learnt.curve.values[0]


@pytest.mark.parametrize("learner", LEARNERS)
def test_costs_and_forbidden_actions(learner):
    stay, swap = np.eye(2), np.eye(2)[::-1]
    model = vf.MDP([stay, swap], costs=[[2, 3], [1, np.inf]], discount=0.8)
    learnt = learner(model, steps=200_000, seed=0)
    assert_allclose(learnt.values, vf.solve(model).values, rtol=0.02)
    assert (learnt.policy.tolist(), learnt.visits[1, 1]) == ([1, 0], 0)
    assert learnt.q_values()[1, 1] == np.inf


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("compiled", [True, False])
def test_a_simulator_gives_the_values_of_its_model(learner, compiled):
    model = corridor_model()
    world = vf.Simulator(JITTED if compiled else corridor, 0, [-1, 1], discount=0.9)
    learnt = learner(world, steps=300_000 if compiled else 15_000, seed=0)
    assert (list(learnt.states), learnt.act(0), learnt.value_at(3)) == (list(model.states), 1, 0)
    assert learnt.value_at(0) == pytest.approx(vf.solve(model).value, rel=0.06)


JITTED = numba.njit(corridor)


def test_ties_are_broken_evenly():
    ending = np.array([[0, 1.0], [0, 1]])
    model = vf.MDP([ending] * 4, [[1, 1, 0, 0], [0] * 4], discount=1, terminal=[1], start=0)
    visits = q_learning(model, steps=20_000, epsilon=0, initial=[1, 1, 0, 0], seed=0).visits[0]
    assert_allclose(visits, [10_000, 10_000, 0, 0], rtol=0.03)


@pytest.mark.parametrize("discount", [0.9, 0.95, 0.99])
def test_sarsa_finds_its_way_round_the_cliff(discount):
    cliff = vf.MDP.from_gymnasium(gym.make("CliffWalking-v1"), discount=discount)
    along_the_top = -sum(discount**step for step in range(17))
    learnt = sarsa(cliff, steps=100_000, seed=0)
    assert vf.evaluate(cliff, learnt).value >= along_the_top - 1e-6


def test_mountain_car_takes_the_published_number_of_steps():
    tiles, car = vf.features.Tiles(*MOUNTAIN_CAR_BOX), mountain_car()
    learn = partial(sarsa, car, steps=120_000, features=tiles, step_size=0.5 / 8, epsilon=0)
    lengths = [learn(seed=seed).lengths[450:500].mean() for seed in range(10)]
    assert np.mean(lengths) == pytest.approx(117, abs=8)
    learnt = pickle.loads(pickle.dumps(sarsa(car, steps=100_000, features=tiles, lam=0.9, seed=0)))
    assert vf.simulate(car, learnt, 10, steps=1000).mean > -130


def test_one_seed_gives_one_result():
    env = gym.make("FrozenLake-v1")
    for source in env, vf.MDP.from_gymnasium(env, discount=0.9):
        runs = [sarsa(source, steps=2000, discount=0.9, lam=0.5, seed=s) for s in (1, 1, 2)]
        assert_array_equal(runs[0].q_values(), runs[1].q_values())
        assert (runs[0].visits != runs[2].visits).any()
    first, second = (vf.simulate(env, lambda s: env.action_space.sample(), 20) for _ in range(2))
    assert_array_equal(first.next_states, second.next_states)


@pytest.mark.parametrize("mode", MODES)
def test_an_automatic_reset_is_no_step(mode):
    envs = gym.vector.SyncVectorEnv([Counter] * 3, autoreset_mode=mode)
    data = vf.simulate(envs, np.full((4, 2), 0.5), 50)
    assert (data.next_states == data.states + 1).all()
    assert_array_equal(data.terminated, data.next_states == 3)
    assert (set(data.lengths), data.returns.size) == ({2, 3}, 50)
    assert (vf.simulate(envs, lambda state: 0, 7, steps=1).states == 0).all()
    learnt = sarsa(envs, steps=3000, discount=1, lam=0.5, seed=0)
    assert (learnt.visits[3].sum(), learnt.visits.sum()) == (0, 3000)
    assert_allclose(learnt.values, [3, 2, 1, 0], atol=0.01)


def test_q_learning_from_a_log_and_in_pieces():
    model = vf.gallery.forest(3, discount=0.8)
    data = vf.simulate(model, np.full((3, 2), 0.5), 300)
    learnt = q_learning(data[:9000], discount=0.8).update(data[9000:])
    assert_allclose(learnt.values, vf.solve(model).values, rtol=0.05)
    assert learnt.update(model, steps=100, seed=0).steps == len(data) + 100


def test_simulating_a_simulator():
    model = corridor_model()
    exact = vf.evaluate(model, lambda place: 1).value
    runs = [
        vf.simulate(vf.Simulator(step, 0, [-1, 1], discount=0.9), lambda place: 1, 2000)
        for step in (corridor, JITTED)
    ]
    assert_array_equal(runs[0].returns, runs[1].returns)
    assert runs[0].mean == pytest.approx(exact, abs=0.03)
    cut = vf.simulate(vf.Simulator(corridor, 0, [-1, 1]), lambda place: 1, steps=2, discount=0.9)
    assert cut.interval[0] < exact < cut.interval[1]
    assert (cut.truncated.sum(), cut.terminated.sum()) == (1000, 0)


def faulty(state, action, rng):
    if state == 2 and action == 1:
        raise ValueError("stuck")
    return (state + 1) % 9, 0.0 if state < 7 else np.nan, False


@pytest.mark.parametrize("step", [faulty, numba.njit(faulty)])
def test_faults_of_a_simulator_are_located(step):
    learn = partial(q_learning, steps=500, discount=0.9, seed=0)
    with pytest.raises(vf.ModelError, match=r"state 2, action 1.*stuck"):
        learn(vf.Simulator(step, 2, 2), initial=[0, 1], epsilon=0)
    with pytest.raises(vf.ModelError, match="reward at step 7"):
        learn(vf.Simulator(step, 0, 1))
    with pytest.raises(vf.ModelError, match="not one of the 4 states"):
        learn(vf.Simulator(step, 0, 1, n_states=4))


def test_what_cannot_be_learnt_is_refused():
    forest = vf.gallery.forest(3, discount=0.9)
    with pytest.raises(vf.ConvergenceError, match="diverged"):
        q_learning(forest, steps=50_000, step_size=3, seed=0)
    with pytest.raises(vf.ModelError, match="no discount"):
        q_learning(gym.make("FrozenLake-v1"), steps=10)
    with pytest.raises(vf.ModelError, match="features="):
        q_learning(mountain_car(), steps=10)
    with pytest.raises(vf.ModelError, match="horizon"):
        q_learning(forest.replace(horizon=3), steps=10)


def test_a_table_takes_tuples_and_negative_states():
    hands = vf.simulate(gym.make("Blackjack-v1"), lambda hand: int(hand[0] < 20), 3000)
    estimate = vf.learn.monte_carlo(hands, discount=1)
    assert estimate.value_at((20, 10, 0)) == pytest.approx(0.43, abs=0.2)
    assert np.isnan(estimate.predict([(1, 1, 1)])).all()
    walks = vf.simulate(vf.Simulator(corridor, -2, [-1, 1]), lambda place: 1, 2000)
    assert vf.learn.lstd(walks, discount=1).value_at(-1) == pytest.approx(-4 / 0.9, abs=0.05)


@pytest.mark.parametrize("step_size", [None, 0.1])
def test_the_curve_averages_the_episodes_that_ended_in_each_stretch(step_size):
    model = vf.gallery.gambler()
    learnt = vf.learn.q_learning(model, steps=20_000, step_size=step_size, epsilon=0.5, seed=0)
    stretch = learnt.curve.steps.searchsorted(learnt.lengths.cumsum())
    means = np.bincount(stretch, learnt.returns) / np.bincount(stretch)
    assert learnt.curve.steps.size > 12
    assert learnt.curve.values == pytest.approx(means)
