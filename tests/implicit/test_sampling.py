import math
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import valuefn as vf


def stroll(state, move):
    """A corridor to place 6. Leaping is forbidden at 2, and waiting may end the episode."""
    place, lane = state
    if move == 0:
        yield 0.1, None, 20.0
        yield 0.9, (place, lane), 1.0
    else:
        yield 0.7, (min(place + move, 6), lane), math.inf if move == place == 2 else 1.0
        yield 0.3, (max(place - 1, 0), lane), 2.0


def moves(state):
    return range(state[0] == 0, 3 if state[0] < 5 else 2)


COMPILED = numba.njit(stroll), numba.njit(moves)


def corridor(compiled, lanes=1, **options):
    options = {"discount": 0.9, "shape": (7, lanes), "terminal": [(6, 0)]} | options
    functions = COMPILED if compiled else (stroll, moves)
    return vf.ImplicitMDP(*functions, start=[(0, 0), (1, 0)], minimize=True, **options)


SMALL = {compiled: corridor(compiled) for compiled in (False, True)}
HUGE = {compiled: model.replace(shape=(7, 10**12)) for compiled, model in SMALL.items()}
each_way = pytest.mark.parametrize("compiled", [False, True])


@each_way
def test_every_form_of_policy_earns_its_value(compiled):
    model = SMALL[compiled]
    solution = vf.solve(SMALL[False])
    by_state = {state: solution.act(state) for state in model.states}
    for policy in solution, by_state, lambda s: {1: 0.6, 0: 0.4} if s[0] else 1:
        data = vf.simulate(model, policy, 3000, seed=1)
        assert abs(data.mean - vf.evaluate(SMALL[False], policy).value) < np.ptp(data.interval)


def test_compiled_and_plain_episodes_are_the_same_and_can_be_learnt_from():
    solution = vf.solve(SMALL[False])
    plain, compiled = (vf.simulate(SMALL[way], solution, 3000) for way in (False, True))
    compiled = pickle.loads(pickle.dumps(compiled))
    for name in "returns", "states", "actions", "rewards", "next_states", "terminated":
        assert (getattr(plain, name) == getattr(compiled, name)).all()
    estimate = vf.learn.monte_carlo(compiled, discount=0.9)
    assert estimate.values[0] == pytest.approx(solution.values[0], rel=0.03)


@each_way
def test_a_search_is_simulated_without_a_grid(compiled):
    model = SMALL[compiled].replace(shape=None, discount=1)
    solution = vf.solve(model)
    data = vf.simulate(model, solution, 3000)
    assert abs(data.mean - solution.value) < np.ptp(data.interval)
    assert data.state_labels[data.next_states[-1]] == (6, 0)
    assert data.terminated.sum() == 3000


def test_horizons_cuts_and_ends():
    model = corridor(False, horizon=3, final_values=lambda s: 6 - s[0])
    solution = vf.solve(model)
    data = vf.simulate(model, solution, 3000)
    assert abs(data.mean - solution.value) < np.ptp(data.interval)
    best = vf.solve(SMALL[False])
    cut = vf.simulate(SMALL[False], best, steps=2)
    assert cut.mean < best.value < cut.interval[1]
    assert cut.truncated.sum() == 1000
    assert not len(vf.simulate(SMALL[True].replace(start=(6, 0)), best).states)
    resting = vf.ImplicitMDP(lambda s, a: [(1, min(s + 1, 3), s < 3)], [0], start=0, discount=1)
    assert vf.simulate(resting, lambda s: 0).mean == 3


@each_way
@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda s: 2, r"state \(2, 0\), action 2, which is forbidden"),
        (lambda s: int(s[0] > 0) or 0, r"state \(0, 0\), action 0, which is not offered"),
        ({(0, 0): 1}, r"failed in state \(1, 0\)"),
        (lambda s: {1: 0.5}, "must sum to 1"),
    ],
)
def test_a_bad_policy_is_named(compiled, policy, message):
    with pytest.raises(vf.ModelError, match=message):
        vf.simulate(SMALL[compiled], policy)


@each_way
def test_a_step_off_the_grid_is_named(compiled):
    model = vf.ImplicitMDP(
        (COMPILED[0] if compiled else stroll), [1], start=(0, 0), shape=(2, 1), discount=0.9
    )
    with pytest.raises(vf.ModelError, match=r"state \(1, 0\), action 1 is outside"):
        vf.simulate(model, [0, 0])


@each_way
@pytest.mark.parametrize("models", [SMALL, HUGE])
def test_q_learning_finds_the_optimum(compiled, models):
    exact, states = vf.solve(SMALL[False]), [(place, 0) for place in range(6)]
    found = vf.learn.q_learning(models[compiled], steps=40_000, seed=0)
    found = pickle.loads(pickle.dumps(found))
    assert [found.act(state) for state in states] == [exact.act(state) for state in states]
    assert_allclose([found.value_at(state) for state in states], exact.values[:6], rtol=0.05)
    assert found.q_values([(2, 0)])[0, 2] == found.q_values([(0, 0)])[0, 0] == math.inf


@each_way
def test_a_learner_names_a_fault_in_a_huge_model(compiled):
    with pytest.raises(vf.ModelError, match=r"^The next state \(\d, 0\) of state .* is outside"):
        vf.learn.q_learning(
            vf.ImplicitMDP(
                COMPILED[0] if compiled else stroll,
                [1],
                start=(0, 0),
                shape=(4, 10**9),
                discount=0.9,
            ),
            steps=1000,
        )
