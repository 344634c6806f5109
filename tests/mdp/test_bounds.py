"""The bounds are proofs: they contain the answer found in exact arithmetic."""

import exact
import numpy as np
import pytest
from exact import METHODS, assert_bounds_hold, random_arrays, rational

import valuefn as vf

AXES = "state,action,next"
SCALES = [1e-9, 1.0, 1e9]


def discounted_case(seed, discount):
    transitions, rewards = random_arrays(seed)
    rewards *= SCALES[seed // 3 % 3]
    terminal = [0] if seed % 4 == 1 else []
    rewards[terminal] = 0
    model = vf.MDP(transitions, rewards, discount=discount, terminal=terminal, axes=AXES)
    return model, rational(transitions, rewards, terminal)


def check(solution, truth):
    discount = solution.model.discount
    achieved = exact.policy_values(truth, discount, solution.policy)
    assert_bounds_hold(solution, exact.optimal_values(truth, discount), achieved)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("discount", [0.0, 0.5, 0.95, 0.9999, 0.999999])
def test_discounted_bounds_hold_and_meet_the_default_tolerance(method, discount):
    by_sweeps_alone = method in ("value_iteration", "modified_policy_iteration")
    for seed in range(9 if by_sweeps_alone and discount > 0.9999 else 45):
        model, truth = discounted_case(seed, discount)
        solution = vf.solve(model, method=method)
        assert solution.converged
        assert solution.error_bound <= 1e-8 * np.abs(solution.values).max()
        check(solution, truth)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("max_iter", [1, 2, 7])
def test_bounds_hold_when_stopped_early(method, max_iter):
    stopped = 0
    for seed in range(40):
        model, truth = discounted_case(seed, [0.9, 0.999999][seed % 2])
        solution = vf.solve(model, method=method, max_iter=max_iter)
        assert solution.iterations <= max_iter
        stopped += not solution.converged
        check(solution, truth)
    assert stopped or max_iter == 7


@pytest.mark.parametrize("discount", [0.9, 0.999999, 1 - 1e-9])
def test_the_tolerance_that_is_called_reachable_is_reached_and_true(discount):
    for seed in range(30):
        model, truth = discounted_case(seed, discount)
        if not np.any(vf.solve(model).values):
            continue
        with pytest.raises(vf.ConvergenceError, match="is reachable") as caught:
            vf.solve(model, tol=1e-300)
        check(caught.value.solution, truth)
        reachable = float(str(caught.value).split("tol=")[-1].split()[0])
        solution = vf.solve(model, tol=reachable)
        assert solution.error_bound <= reachable <= 1e-14 * np.abs(solution.values).max()
        check(solution, truth)


@pytest.mark.parametrize("discount", [0.5, 0.999999])
def test_bounds_on_a_random_policy_hold_to_the_last_digits(discount):
    for seed in range(40):
        model, truth = discounted_case(seed, discount)
        chances = np.random.default_rng(seed).random(model.allowed.shape) * model.allowed
        chances /= chances.sum(axis=1, keepdims=True)
        values = exact.policy_values(truth, discount, chances)
        for tol in None, 1e-14 * float(max(map(abs, values))):
            result = vf.evaluate(model, chances, tol=tol)
            assert_bounds_hold(result, values, exact.optimal_values(truth, discount))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("max_iter", [None, 1, 3])
def test_finite_horizon_bounds_hold(method, max_iter):
    for seed in range(30):
        discount, scale = [1.0, 0.9, 0.999999][seed % 3], SCALES[seed // 3 % 3]
        arrays = [random_arrays(seed + 100 * step * (seed % 2), 4, 3) for step in range(6)]
        arrays = [(transitions, scale * rewards) for transitions, rewards in arrays]
        final = scale * np.random.default_rng(seed).normal(size=4)
        if seed % 2:
            stages = [vf.MDP(*stage, horizon=1) for stage in arrays]
            model = vf.MDP.from_stages(stages, final, discount=discount)
        else:
            model = vf.MDP(*arrays[0], horizon=6, discount=discount, final_values=final)
        solution = vf.solve(model, method=method, max_iter=max_iter)
        assert solution.converged == (max_iter is None)
        truth = [rational(*stage) for stage in arrays]
        best = exact.horizon_values(truth, discount, final)
        achieved = exact.horizon_values(truth, discount, final, solution.policy)
        assert_bounds_hold(solution, best, achieved)


def test_bounds_on_a_policy_that_is_random_and_varies_by_step_hold():
    for seed in range(15):
        transitions, rewards = random_arrays(seed, 4, 3)
        chances = np.random.default_rng(seed).random((5, 4, 3)) * np.isfinite(rewards)
        chances /= chances.sum(axis=2, keepdims=True)
        result = vf.evaluate(vf.MDP(transitions, rewards, horizon=5), chances)
        truth = [rational(transitions, rewards)] * 5
        values = exact.horizon_values(truth, 1, [0] * 4, chances)
        assert_bounds_hold(result, values, exact.horizon_values(truth, 1, [0] * 4))


def test_bounds_hold_where_long_rows_are_skipped_or_shared():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        transitions = rng.dirichlet(np.ones(9), size=(9, 120))
        if seed % 2:
            transitions = transitions[0][rng.integers(6, size=(9, 120))]
        rewards = rng.normal(size=(9, 120)) * 0.1 + rng.normal(size=(9, 1))
        model = vf.MDP(transitions, rewards, discount=0.999)
        for method in "auto", "value_iteration":
            check(vf.solve(model, method=method, tol=1e-11), rational(transitions, rewards))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("avoidable", [True, False])
def test_one_huge_penalty_does_not_blur_the_other_states(method, avoidable):
    transitions, rewards = random_arrays(1, 6, 3)
    transitions[:, :, 0] += transitions[:, :, 5]
    transitions[:, :, 5] = 0
    rewards[5] = [-1e13, -1e13, 1.0 if avoidable else -1e13]
    solution = vf.solve(vf.MDP(transitions, rewards, discount=0.99), method=method)
    truth = exact.optimal_values(rational(transitions, rewards), 0.99)
    np.testing.assert_allclose(solution.values, np.array(truth, float), rtol=3e-8)
    assert_bounds_hold(solution, truth)
