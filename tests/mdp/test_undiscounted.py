"""Totals and averages, against every policy of small models in rational arithmetic."""

import itertools
import math
from fractions import Fraction

import exact
import gymnasium
import numpy as np
import pytest
import scipy.sparse as sp
from exact import METHODS, rational
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf

AXES = "state,action,next"
by_every_method = pytest.mark.parametrize("method", METHODS)


def from_moves(moves, **options):
    """``moves[state][action]`` lists (probability, next state, reward)."""
    options = {"start": next(iter(moves)), "discount": 1, **options}
    return vf.MDP.from_function(lambda s, a: moves[s][a], lambda s: moves[s], **options)


@by_every_method
def test_a_corridor_is_walked_even_from_a_policy_of_staying(method):
    model = vf.MDP([np.eye(3), np.eye(3, k=1)], [-1, -1, 0], discount=1, terminal=[2])
    for initial in None, [0, -50, 0], vf.evaluate(model, [0, 0, 0]):
        assert_allclose(vf.solve(model, method, initial=initial).values, [-2, -1, 0])


@by_every_method
@pytest.mark.parametrize(
    ("moves", "value", "action"),
    [
        ({0: {"go": [(0.1, None, -10), (0.9, 0, -10)]}}, -100, "go"),
        ({0: {"loop": [(1, 0, 0)], "toss": [(0.5, None, 1), (0.5, None, 0)]}}, 0.5, "toss"),
        ({0: {"end": [(1, None, 0)], "loop": [(1, 0, 1)]}}, math.inf, "loop"),
        ({0: {"end": [(1, None, -3)], "wait": [(1, 0, 0)]}}, 0, "wait"),
        ({0: {"end": [(1, None, 0)], "on": [(1, 1, 2)]}, 1: {"on": [(1, 0, -1)]}}, math.inf, "on"),
        ({0: {"end": [(1, None, 0)], "on": [(1, 1, 1)]}, 1: {"on": [(1, 0, -2)]}}, 0, "end"),
    ],
)
def test_small_totals(method, moves, value, action):
    solution = vf.solve(from_moves(moves), method)
    assert (solution.value, solution.act(0)) == (pytest.approx(value), action)


@by_every_method
def test_a_trap_is_avoided_and_is_infinitely_costly(method):
    moves = {0: {"enter": [(1, 1, 0)], "end": [(1, None, 3)]}, 1: {"stay": [(1, 1, 1)]}}
    solution = vf.solve(from_moves(moves, minimize=True), method)
    assert solution.values.tolist() == [3, math.inf]
    assert solution.lower <= 3 <= solution.upper < 3.001


@by_every_method
def test_a_small_gain_on_a_long_cycle_is_not_missed(method):
    moves = {
        0: {"quit": [(1, None, 1)], "move": [(1, 1, -1e-9)]},
        1: {"move": [(1 - 1e-6, 0, 1.003e-6), (1e-6, None, 1.003e-6)]},
    }
    assert vf.solve(from_moves(moves), method).value == pytest.approx(1.002, abs=1e-7)


def test_a_total_that_does_not_exist_is_refused():
    swing = {"a": {0: [(1, "b", 1)]}, "b": {0: [(1, "a", -1)]}}
    with pytest.raises(vf.ModelError, match="no total: state 'a' is on a cycle"):
        vf.solve(from_moves(swing))
    torn = {0: {0: [(0.5, 1, 0), (0.5, 2, 0)]}, 1: {0: [(1, 1, 1)]}, 2: {0: [(1, 2, -1)]}}
    with pytest.raises(vf.ModelError, match="no total from state 0"):
        vf.solve(from_moves(torn))


def test_a_model_that_must_end_may_not_wait_for_free():
    moves = {
        0: {"end": [(1, None, 3)], "on": [(1, 1, 0)]},
        1: {"on": [(1, 0, 0)], "off": [(1, 2, 0)]},
    }
    model = from_moves(moves | {2: {"on": [(1, 2, 0)]}}, minimize=True)
    assert vf.solve(model).values.tolist() == [0, 0, 0]
    solution = vf.solve(model.replace(must_end=True))
    assert solution.values.tolist() == [3, 3, math.inf]
    assert (solution.act(0), solution.act(1)) == ("end", "on")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FrozenLake-v1", 14 / 17),
        ("FrozenLake8x8-v1", 1),
        ("Taxi-v4", 7.93),
        ("CliffWalking-v1", -13),
        ("CliffWalkingSlippery-v1", -64.7091759100),
    ],
)
@by_every_method
def test_gymnasium_totals_are_attained_by_the_policy(name, value, method):
    model = vf.MDP.from_gymnasium(gymnasium.make(name), discount=1)
    solution = vf.solve(model, method, tol=1e-9)
    assert solution.value == pytest.approx(value, abs=2e-9)
    assert vf.evaluate(model, solution, tol=1e-9).value == pytest.approx(value, abs=4e-9)
    low, high = vf.simulate(model, solution, 3000).interval
    assert 2 * low - high - 1e-9 <= value <= 2 * high - low + 1e-9


@by_every_method
def test_the_gambler(method):
    solution = vf.solve(vf.gallery.gambler(), method)
    assert_allclose([solution.value_at(capital) for capital in (25, 50, 75)], [0.16, 0.4, 0.64])


@by_every_method
def test_a_periodic_average(method):
    solution = vf.solve(vf.MDP([np.eye(2)[::-1]], [1, 0], average=True), method)
    assert solution.lower <= 0.5 <= solution.upper
    assert_allclose(solution.values, [0.25, -0.25], atol=1e-7)


@by_every_method
def test_a_textbook_average(method):
    first = np.array([[0.25, 0.25, 0.5], [0.75, 0, 0.25], [0.5, 0.5, 0]])
    second = np.array([[0, 0.25, 0.75], [0.25, 0, 0.75], [0.25, 0.25, 0.5]])
    model = vf.MDP([first, second], [[0.55, 0.75], [1, 0.8], [1.2, 1]], average=True)
    solution = vf.solve(model, method)
    assert solution.value == pytest.approx(361 / 370, rel=1e-8)
    assert solution.policy.tolist() == [1, 0, 0]
    assert_allclose(solution.q_values().max(axis=1), solution.values, atol=1e-7)
    assert solution.stationary_distribution() @ solution.values == pytest.approx(0, abs=1e-7)
    low, high = vf.simulate(model, solution, 100).interval
    assert low < solution.value < high < low + 0.01


@by_every_method
def test_a_gain_that_depends_on_the_state_is_refused(method):
    with pytest.raises(vf.ModelError, match=r"no better than 2 from state 1.*1 from state 0"):
        vf.solve(vf.MDP([np.eye(2)], costs=[1, 2], average=True), method)


def sparse_case(seed, rare):
    """Few successors, many rewards of 0, and perhaps exits that are one in a million."""
    rng = np.random.default_rng(seed)
    size, n_actions = rng.integers(2, 6), rng.integers(1, 3)
    transitions = np.zeros((size, n_actions, size))
    for pair in np.ndindex(size, n_actions):
        chance = rng.choice([0, 0.5, 0.3])
        for share in chance, 1 - chance:
            transitions[(*pair, rng.integers(size))] += share
        if rare and rng.random() < 0.4:
            transitions[pair] *= 1 - 1e-6
            transitions[(*pair, 0)] += 1e-6
    signs = [[-1], [1], [-1, -1, 1]][seed % 3]
    rewards = rng.choice(signs, (size, n_actions)) * rng.random((size, n_actions))
    return transitions, rewards * (rng.random(rewards.shape) < 0.6) * 10.0 ** rng.choice([-9, 0, 9])


def every_policy(truth):
    return itertools.product(*truth)


def assert_total_is_proved(solution, best, achieved):
    for computed, value, attained in zip(solution.values, best, achieved, strict=True):
        if math.isinf(computed) or math.isinf(value):
            assert computed == value == attained
        elif solution.error_bound < math.inf:
            assert abs(Fraction(computed) - value) <= solution.error_bound
            assert abs(value - attained) <= solution.policy_loss_bound


@by_every_method
@pytest.mark.parametrize("rare", [False, True])
def test_bounds_on_totals_hold_for_the_values_and_the_policy(method, rare):
    slow = rare and method in ("value_iteration", "modified_policy_iteration")
    infinite = 0
    for seed in range(8 if slow else 150):
        transitions, rewards = sparse_case(seed, rare)
        rewards[0] = 0
        truth = rational(transitions, rewards, terminal=[0])
        totals = np.array([exact.policy_totals(truth, policy) for policy in every_policy(truth)])
        undefined = totals != totals
        best = np.where(undefined, -math.inf, totals).max(axis=0)
        model = vf.MDP(transitions, rewards, discount=1, terminal=[0], axes=AXES)
        if (undefined & (best < math.inf)).any():
            with pytest.raises(vf.ModelError, match="no total"):
                vf.solve(model, method)
            continue
        for max_iter in 2, None:
            solution = vf.solve(model, method, max_iter=max_iter)
            assert_total_is_proved(solution, best, exact.policy_totals(truth, solution.policy))
        finite = solution.values[np.isfinite(solution.values)]
        assert solution.error_bound <= 1e-8 * np.abs(finite).max() or not finite.any()
        infinite += finite.size < model.n_states
    assert infinite or slow


def test_bounds_on_the_total_of_a_random_policy_hold():
    for seed in range(60):
        transitions, rewards = sparse_case(3 * seed, rare=seed % 2)
        rewards[0] = 0
        chances = np.random.default_rng(seed).dirichlet(np.ones(rewards.shape[1]), len(rewards))
        result = vf.evaluate(
            vf.MDP(transitions, rewards, discount=1, terminal=[0], axes=AXES), chances
        )
        totals = exact.policy_totals(rational(transitions, rewards, terminal=[0]), chances)
        assert_total_is_proved(result, totals, totals)


@by_every_method
@pytest.mark.parametrize("rare", [False, True])
def test_bounds_on_averages_hold_for_the_gain_and_the_policy(method, rare):
    slow = rare and method in ("value_iteration", "modified_policy_iteration")
    refused = 0
    for seed in range(8 if slow else 150):
        transitions, rewards = sparse_case(seed, rare)
        truth = rational(transitions, rewards)
        best = np.array([exact.policy_gains(truth, policy) for policy in every_policy(truth)]).max(
            axis=0
        )
        model = vf.MDP(transitions, rewards, average=True, axes=AXES)
        if np.ptp(best) > 1e-3 * np.abs(rewards).max():
            with pytest.raises(vf.ModelError, match="depends on where"):
                vf.solve(model, method)
            refused += 1
        for max_iter in [2, None] if np.ptp(best) == 0 else [2]:
            solution = vf.solve(model, method, max_iter=max_iter)
            assert Fraction(solution.lower) <= best.min() <= best.max() <= Fraction(solution.upper)
            assert (
                best - exact.policy_gains(truth, solution.policy)
            ).max() <= solution.policy_loss_bound
            assert solution.converged or max_iter
    assert refused or slow


@pytest.mark.parametrize("method", ["auto", "policy_iteration", "linear_program"])
@pytest.mark.parametrize(
    ("family", "size"),
    [("garnet", 300), ("queues", 15), ("inventory", 200), ("replacement", 400), ("forest", 300)],
)
def test_larger_averages_solve_the_optimality_equation(family, size, method):
    model = getattr(vf.gallery, family)(size, 0.5).replace(average=True)
    solution = vf.solve(model, method)
    worths = model.rewards + (model.transitions @ solution.values).reshape(model.rewards.shape)
    assert_allclose(worths.max(axis=1) - solution.values, solution.value, rtol=1e-7)
    earned = model.rewards[np.arange(model.n_states), solution.policy]
    assert solution.stationary_distribution() @ earned == pytest.approx(solution.value)


@by_every_method
def test_a_maze_has_the_limit_of_its_discounted_values(method):
    model = vf.gallery.maze(30, 1.0, wall_density=0.3)
    solution, patient = vf.solve(model, method), vf.solve(model.replace(discount=1 - 1e-10))
    sealed = patient.values < -1e9
    assert sealed.any()
    assert_array_equal(np.isinf(solution.values), sealed)
    assert_allclose(solution.values[~sealed], patient.values[~sealed], rtol=1e-6)


def test_ties_that_could_wander_for_ages_still_get_a_proof_and_a_brisk_policy():
    side, moves = 60, [(0, 1), (1, 0), (0, -1), (-1, 0)]

    def outcomes(cell, heading):
        for move in moves:
            after = tuple(
                min(max(x + step, 0), side - 1) for x, step in zip(cell, move, strict=True)
            )
            yield 0.7 if move == heading else 0.1, after, after == (0, 0)

    model = vf.MDP.from_function(outcomes, moves, start=(9, 9), terminal=[(0, 0)], discount=1)
    solution = vf.solve(model)
    assert solution.error_bound < 1e-8
    assert solution.lower <= 1 <= solution.upper
    assert vf.evaluate(model, solution).value == pytest.approx(solution.value, abs=2e-8)
    assert solution.occupancy().sum() < 1e4


@pytest.mark.parametrize("gadget", [1, 3])
def test_end_components_that_peel_off_one_by_one_take_few_rounds(gadget, monkeypatch):
    from valuefn.mdp.graph import end_components

    size = 1 + gadget * 20_000
    state = np.arange(1, size)
    around = sp.coo_array(
        (np.ones(size - 1), (state, state - (state - 1) % gadget + state % gadget)), (size, size)
    )
    steps = np.r_[state - gadget, state + gadget].clip(0, size - 1)
    walk = sp.coo_array((np.full(steps.size, 0.5), (np.tile(state, 2), steps)), (size, size))
    rewards = np.zeros((size, 2))
    rewards[1:, 1] = 0.5 * (state <= gadget)
    rounds = []
    original = end_components.strong_components
    monkeypatch.setattr(
        end_components, "strong_components", lambda *a: rounds.append(1) or original(*a)
    )
    solution = vf.solve(vf.MDP([around, walk], rewards, discount=1, terminal=[0]))
    assert_allclose(solution.values[1:], 1, atol=1e-8)
    assert len(rounds) < 10


def test_an_episode_that_would_never_end_needs_steps():
    model = from_moves({0: {"end": [(1, None, 3)], "wait": [(1, 0, 1)]}}, minimize=True)
    with pytest.raises(vf.ModelError, match="for ever, as from state 0"):
        vf.simulate(model, ["wait"])
    assert vf.simulate(model, ["wait"], steps=5).interval == (5, math.inf)
    assert vf.evaluate(model, ["wait"]).occupancy().tolist() == [math.inf]


def test_a_penalty_that_is_paid_once_does_not_blur_the_gain():
    transitions = [[[0.9, 0, 0.1], [0, 0, 1]], [[1, 0, 0], [1, 0, 0]], [[0.1, 0, 0.9], [0, 0, 1]]]
    solution = vf.solve(vf.MDP(transitions, [[1, 0], [-1e9, -1e9], [2, 1.9]], average=True))
    assert solution.value == pytest.approx(1.9, abs=1e-7)


def test_a_fair_bet_is_not_an_endless_gain():
    moves = {0: {"bet": [(0.1, 0, 9), (0.9, 0, -1)], "quit": [(1, None, 0)]}}
    assert vf.solve(from_moves(moves)).value == 0


@pytest.mark.parametrize("chance", [1e-8, 1e-11])
def test_a_total_over_very_many_steps_is_proved(chance):
    moves = {0: {"go": [(1 - chance, 0, 1), (chance, None, 1)], "quit": [(1, None, -1)]}}
    solution = vf.solve(from_moves(moves))
    assert solution.value == pytest.approx(1 / chance)
    assert solution.converged is True


def test_results_are_plain_python_values():
    solution = vf.solve(from_moves({0: {"go": [(0.1, None, -10), (0.9, 0, -10)]}}))
    assert solution.converged is True
    assert {type(x) for x in (solution.value, solution.upper, solution.error_bound)} == {float}


@pytest.mark.parametrize("criterion", [{"discount": 0.9}, {"discount": 1}, {"average": True}])
def test_a_random_policy_whose_rewards_cancel_is_worth_nothing(criterion):
    ends = criterion == {"discount": 1}
    model = vf.MDP.from_function(
        lambda s, a: [(1, None if ends else s, a)], [-1, 1], start=0, **criterion
    )
    assert vf.evaluate(model, [[0.5, 0.5]]).value == pytest.approx(0, abs=1e-15)
