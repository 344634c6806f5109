"""Linearisation, simulation and MPC."""

import pickle

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.gallery import control

A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])


@pytest.fixture(scope="module")
def cart():
    return vf.ControlProblem(
        lambda x, u: A @ x + B @ u, lambda x, u: x @ x + u @ u, lambda x: x @ x,
        start=[1, 0], horizon=20, n_actions=1,
    )  # fmt: skip


def as_lqr(**noise):
    system = vf.LinearSystem(A, B, initial_mean=[1, 0], **noise)
    return vf.solve(vf.LQR(system, state_cost=1, action_cost=1, final_cost=1, horizon=20))


def test_rk4_agrees_with_an_adaptive_integrator():
    def field(x, u, parameters):
        return [x[1], u[0] - parameters[0] * np.sin(x[0])]

    exact = scipy.integrate.solve_ivp(
        lambda _, x: field(x, [0.3], [2]), (0, 0.5), [1, 0], rtol=1e-12, atol=1e-12
    )
    system = vf.linearize(vf.rk4(field, 0.5, substeps=50), [1, 0], [0.3], parameters=[2])
    assert_allclose(system.A @ [1, 0] + system.B @ [0.3] + system.offset, exact.y[:, -1], rtol=1e-8)


def test_a_linearised_pendulum_is_balanced_by_lqg():
    dynamics, upright = control.pendulum().dynamics, np.array([np.pi, 0])
    noise = {"process_noise": 1e-4, "observation_noise": 1e-4, "initial_cov": 0.1}
    system = vf.linearize(dynamics, upright, [0], C=[[1, 0]], **noise)
    controller = vf.solve(
        vf.LQG(system, state_cost=1, action_cost=0.1, target=upright)
    ).controller()
    state = upright + np.array([0.3, 0])
    for _ in range(200):
        state = dynamics(state, controller.step(state[:1]))
    assert_allclose(state, upright, atol=1e-6)


@pytest.mark.parametrize("derivatives", ["exact", "finite_difference"])
def test_lqr_along_a_linearised_trajectory_follows_it(derivatives):
    problem = control.cartpole(30).replace(derivatives=derivatives)
    plan = vf.evaluate(problem, np.sin(np.arange(30.0)))
    system = vf.linearize(problem, plan.states, plan.actions)
    targets = {"target": plan.states, "target_action": plan.actions}
    tracker = vf.solve(
        vf.LQR(system, state_cost=1, action_cost=1, final_cost=1, horizon=30, **targets)
    )
    assert_allclose(vf.evaluate(problem, tracker).states, plan.states, atol=1e-9)


def test_linearize_names_a_slope_that_is_not_finite():
    with pytest.raises(vf.ModelError, match=r"Entry 1 .* not finite at step 0"):
        vf.linearize(lambda x, u: np.sqrt(x) + u, [1, 0], [0])
    with pytest.raises(vf.ModelError, match="N or N \\+ 1 states"):
        vf.linearize(lambda x, u: x + u, np.zeros((5, 2)), np.zeros((2, 2)))


def test_simulated_noise_costs_what_lqr_says(cart):
    noise = np.array([[0.02, 0.01], [0.01, 0.03]])
    solution = vf.solve(cart)
    data = vf.simulate(cart, solution, 4000, process_noise=noise)
    low, high = data.interval
    assert low < as_lqr(process_noise=noise).value < high
    assert_allclose(
        np.cov((data.next_states - data.states @ A.T - data.actions @ B.T).T), noise, atol=1e-3
    )
    finals = (data.next_states[data.terminated] ** 2).sum(axis=1)
    assert_allclose(data.rewards.reshape(4000, 20).sum(axis=1) + finals, data.returns)
    assert_array_equal(pickle.loads(pickle.dumps(data)).states, data.states)
    assert vf.simulate(cart, solution.actions, 4000, process_noise=noise).interval[0] > high


def test_every_form_of_policy_meets_the_same_noise(cart):
    solution = vf.solve(cart)
    returns = [
        vf.simulate(cart, policy, 3, process_noise=0.01, seed=4).returns
        for policy in (solution, as_lqr(), lambda x, t: solution.act(x, t))
    ]
    assert_allclose(returns[1:], [returns[0]] * 2)
    assert_allclose(vf.simulate(cart, solution, 2).returns, solution.value)
    cut = vf.simulate(cart, solution, 2, steps=5)
    assert_allclose(cut.returns, solution.costs[:5].sum())
    assert (cut.truncated.sum(), cut.terminated.sum()) == (2, 0)


def test_a_policy_that_blows_up_is_named(cart):
    with pytest.raises(vf.ModelError, match="Under this policy"):
        vf.evaluate(cart, lambda x: 1e200)


def test_mpc_on_a_linear_system_applies_the_first_lqr_gain(cart):
    mpc, gain = vf.MPC(cart), as_lqr().gain[0]
    for t, state in enumerate(np.random.default_rng(0).normal(size=(5, 2))):
        assert mpc.t == t
        assert_allclose(mpc.step(state), -gain @ state)
        assert_allclose(mpc.solution.states[0], state)
    assert_allclose(vf.evaluate(cart, mpc).states, vf.evaluate(cart, lambda x: -gain @ x).states)


def test_mpc_tracks_a_moving_reference_and_takes_a_new_one():
    def cost(x, u, t, parameters):
        return (x + u - parameters[t + 1]) ** 2

    reference = np.sin(np.arange(12.0))
    mpc = vf.MPC(
        vf.ControlProblem(lambda x, u: x + u, cost, start=0, horizon=4, parameters=reference)
    )
    states = [0.0]
    for t in range(15):
        states.append(states[-1] + mpc.step(states[-1], 2 * reference if t == 6 else None)[0])
    assert_allclose(
        states, [*reference[:7], *2 * reference[7:], *[2 * reference[-1]] * 4], atol=1e-9
    )
    mpc.reset()
    assert mpc.step(0.0) == pytest.approx(reference[1])


@pytest.mark.parametrize("max_iter", [None, 1])
def test_mpc_swings_a_weak_pendulum_up_under_noise(max_iter):
    problem = control.pendulum(max_torque=3)
    mpc = vf.MPC(problem, max_iter=max_iter, initial=vf.solve(problem))
    state, random = problem.start, np.random.default_rng(0)
    for _ in range(200):
        state = problem.dynamics(state, mpc.step(state)) + random.normal(0, 0.002, 2)
    assert mpc.solution.iterations <= 3
    assert_allclose(state, [np.pi, 0], atol=0.05)


@pytest.mark.parametrize(("max_iter", "excess"), [(None, 1e-7), (2, 0.02)])
def test_mpc_keeps_a_speed_limit_that_the_start_breaks(cart, max_iter, excess):
    mpc = vf.MPC(cart.replace(constraints=lambda x, u: -0.3 - x[1]), max_iter=max_iter)
    states = [np.array([3, -0.35])]
    for _ in range(40):
        states.append(A @ states[-1] + B @ mpc.step(states[-1]))
    assert_allclose(np.array(states)[3:30, 1], -0.3, atol=excess)


def test_a_failed_mpc_step_can_be_tried_again(cart):
    mpc = vf.MPC(cart.replace(constraints=lambda x, u: x[0] - 2, action_bounds=(-1, 1)))
    first = mpc.step([1, 0])
    with pytest.raises(vf.ConvergenceError, match="infeasible"):
        mpc.step([1.9, 5])
    with pytest.raises(vf.ModelError, match=r"state\[0\] is nan"):
        mpc.step([np.nan, 0])
    assert mpc.t == 1
    assert_allclose(mpc.step([1, 0]), first)


def test_one_iteration_a_step_recovers_from_a_jolt():
    problem = vf.gallery.unicycle()
    solution = vf.solve(problem)
    controller = vf.MPC(problem, max_iter=1, initial=solution)
    for state in solution.states[[0, 0, 1]]:  # the second is a step behind the plan
        controller.step(state)
    best = vf.solve(problem.replace(start=solution.states[1])).value
    assert controller.solution.value < 2 * best
