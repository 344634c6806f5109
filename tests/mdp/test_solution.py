from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from exact import random_arrays
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf

P, R = random_arrays(4, 5, 3)
MODEL = vf.MDP(P, R, discount=0.9, states=list("abcde"), actions=["x", "y", "z"], start="a")


def chain_of(solution):
    model = solution.model
    return model.transitions[
        np.arange(model.n_states) * model.n_actions + solution.policy
    ].toarray()


def test_q_values_follow_their_definition():
    solution = vf.solve(MODEL)
    assert_allclose(solution.q_values(), R + 0.9 * P @ solution.values)
    staged = vf.solve(MODEL.replace(horizon=3))
    assert_allclose(staged.q_values(), [R + 0.9 * P @ later for later in staged.values[1:]])


def test_a_horizon_counts_decisions():
    solution = vf.solve(vf.MDP([np.eye(1)], [1], horizon=7, final_values=[100]))
    assert_array_equal(solution.values[:, 0], np.arange(107, 99, -1))
    assert solution.policy.shape == (7, 1)
    assert solution.value_at(0, t=7) == 100
    with pytest.raises(vf.ModelError, match="t is 7"):
        solution.act(0, t=7)
    assert vf.solve(solution.model.replace(horizon=0)).value == 100


@pytest.mark.parametrize(
    "form",
    [
        lambda solution: solution,
        lambda solution: solution.policy.tolist(),
        lambda solution: np.eye(3)[solution.policy],
        lambda solution: solution.act,
        lambda solution: [solution.act(state) for state in "abcde"],
        lambda solution: {state: solution.act(state) for state in "edcba"},
        lambda solution: {state: {solution.act(state): 1.0} for state in "abcde"},
    ],
)
def test_every_form_of_the_optimal_policy_has_the_optimal_values(form):
    solution = vf.solve(MODEL)
    result = vf.evaluate(MODEL, form(solution))
    assert_allclose(result.values, solution.values)
    assert_array_equal(result.policy, solution.policy)
    assert result.policy_loss_bound < 1e-7


def test_a_solution_is_applied_to_another_model_by_label():
    flipped = vf.MDP(
        P[::-1, ::-1, ::-1], R[::-1, ::-1], discount=0.9, states=list("edcba"), actions=list("zyx")
    )
    solution = vf.solve(MODEL)
    assert_allclose(vf.evaluate(flipped, solution).values, solution.values[::-1])
    assert vf.solve(flipped, initial=solution).iterations == 1


def test_a_policy_may_depend_on_the_step():
    model = vf.gallery.forest(3, horizon=3, fire=0).replace(start=0)
    assert vf.evaluate(model, lambda age, t: "cut" if t == 2 else "wait").value == 2


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 0], r"shape \(2,\)"),
        ([0, 0, 3], "3 for state 2"),
        ([0, 0, -1], "-1 for state 2"),
        ([0, 0.5, 0], "0.5 for state 1"),
        ([1, 0, 0], "state 0, action 'cut', which is forbidden"),
        (np.full((3, 2), 0.5), "state 0, action 'cut', which is forbidden"),
        ([[1, 0], [0.5, 0.4], [1, 0]], "in state 1 are"),
        ({0: "wait", 1: "wait"}, "no action for state 2"),
        ({1: "Cut", 2: "cut"}, "Did you mean 'cut'"),
        ({7: "cut"}, "no state 7"),
        (lambda age: 1 / age, "failed in state 0"),
    ],
)
def test_a_bad_policy_is_refused(policy, message):
    model = vf.gallery.forest(3, 0.9).replace(allowed=[[1, 0], [1, 1], [1, 1]])
    with pytest.raises(vf.ModelError, match=message):
        vf.evaluate(model, policy)


@pytest.mark.parametrize("model", [MODEL, vf.gallery.queues(20, 0.999), vf.gallery.maze(20, 0.9)])
def test_occupancy_solves_its_linear_system_and_prices_the_policy(model):
    solution = vf.solve(model)
    system = np.eye(model.n_states) - model.discount * chain_of(solution).T
    assert_allclose(solution.occupancy(), np.linalg.solve(system, model.start), atol=1e-9)
    earned = solution.occupancy(by_action=True) * np.where(model.allowed, model.rewards, 0)
    assert earned.sum() == pytest.approx(solution.value)


def test_occupancy_with_a_horizon_prices_a_random_policy():
    chances = np.isfinite(R) / np.isfinite(R).sum(axis=1, keepdims=True)
    result = vf.evaluate(MODEL.replace(horizon=6), chances)
    earned = result.occupancy(by_action=True) * np.where(np.isfinite(R), R, 0)
    assert earned.sum() == pytest.approx(result.value)


@pytest.mark.parametrize("model", [vf.gallery.savings(60, 0.96), vf.gallery.queues(20, 0.99)])
def test_the_stationary_distribution_is_the_chains_fixed_vector(model):
    solution = vf.solve(model)
    (vector,) = scipy.linalg.null_space(chain_of(solution).T - np.eye(model.n_states)).T
    assert_allclose(solution.stationary_distribution(), vector / vector.sum(), atol=1e-11)


def test_the_stationary_distribution_of_a_steep_chain_is_geometric():
    size = 3000
    moves = sp.diags_array([0.2, 0.8], offsets=[-1, 1], shape=(size, size)).tolil()
    moves[0, 0], moves[-1, -1] = 0.2, 0.8
    shares = vf.solve(vf.MDP([moves], np.ones(size), discount=0.5)).stationary_distribution()
    assert_allclose(shares[::-1], 0.75 * 0.25 ** np.arange(size), atol=1e-13)


def test_the_stationary_distribution_weighs_closed_classes_from_the_start():
    moves = np.array([[0.5, 0.125, 0, 0.375], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])
    model = vf.MDP([moves], [1, 1, 1, 0], discount=0.9, start=0, terminal=[3])
    assert_allclose(vf.solve(model).stationary_distribution(), [0, 0.125, 0.125, 0.75])


class Holding(NamedTuple):
    step: int
    value: str


def test_the_frame_has_a_column_for_each_field_and_never_loses_one():
    states = [Holding(1, "low"), Holding(2, "high")]
    model = vf.MDP([np.eye(2)], [1, 0], horizon=2, states=states, terminal=states[1])
    frame = vf.solve(model).to_frame()
    assert list(frame) == ["step_", "step", "value", "action", "value_"]
    assert frame["value_"].tolist() == [2, 0, 1, 0]
    assert frame["action"].isna().tolist() == [False, True, False, True]
