import json
import pickle

import numpy as np
import pytest
import scipy.linalg
from brute_force import (
    assert_close_covariances,
    best_plan,
    covariance,
    exact,
    in_units,
    random_model,
    solve,
)
from numpy.testing import assert_allclose

import valuefn as vf


def quiet(model):
    return model.replace(system=model.system.replace(process_noise=None, initial_cov=None))


def regulator(A, B, Q, R, **options):
    return vf.solve(vf.LQR(vf.LinearSystem(A, B), state_cost=Q, action_cost=R, **options))


@pytest.mark.parametrize("discount", [1.0, 0.9])
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 2), (2, 5), (27, 10)])
def test_a_horizon_gives_the_best_plan(n, m, varying, discount):
    model = quiet(random_model(np.random.default_rng(n), n, m, 40, varying, discount=discount))
    solution, system = vf.solve(model), model.system
    plan, cost = best_plan(model, system.initial_mean)
    assert (solution.gain.shape, solution.cost_to_go.shape) == ((40, m, n), (41, n, n))
    assert_allclose([solution.value, solution.value_at(system.initial_mean)], cost, rtol=1e-8)
    assert_allclose(solution.act(system.initial_mean), plan[0], atol=1e-7)
    run = vf.simulate(model, solution, episodes=1)
    assert_allclose(run.actions, plan, atol=1e-6)
    assert_allclose([run.mean, vf.evaluate(model, solution).value], cost, rtol=1e-8)


@pytest.mark.parametrize("horizon", [50, 200, None])
def test_an_unstable_system_keeps_its_cost_over_a_long_horizon(horizon):
    system = vf.LinearSystem([[0, 2], [1, -2]], np.eye(2), initial_mean=[1, 0])
    model = vf.LQR(system, state_cost=1, action_cost=1, final_cost=horizon and 1, horizon=horizon)
    assert_allclose(vf.solve(model).value, 1.86243, rtol=3e-6)


@pytest.mark.parametrize("weight", [1e6, 1e12, 1e18])
def test_a_huge_final_cost_costs_no_digits(weight):
    A, B = np.array([[1, 0.125, 0], [0, 1, 0.25], [0.5, 0, 1]]), np.array([[0.125], [0.25], [1]])
    model = vf.LQR(
        vf.LinearSystem(A, B, offset=1), state_cost=1, action_cost=1, final_cost=weight, horizon=25
    )
    solution = vf.solve(model)
    A, B, eye = exact(A), exact(B), exact(np.eye(3))
    P = eye * int(weight)
    for t in reversed(range(25)):
        gain, _ = solve(1 + B.T @ P @ B, B.T @ P @ A)
        P = eye + A.T @ P @ (A - B @ gain)
        assert_allclose(solution.gain[t], gain.astype(float), rtol=1e-9)
        assert_close_covariances(solution.cost_to_go[t], P.astype(float), 1e-9)


@pytest.mark.parametrize("entry", [1, 1e6, 1e9])
def test_a_nilpotent_system_has_its_closed_form(entry):
    solution = regulator([[0, entry], [0, 0]], [0, 1], np.eye(2), 1)
    assert_allclose(solution.cost_to_go, np.diag([1, 1 + entry**2]), rtol=1e-14)


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_every_darex_case_is_solved_in_any_units(data, seed):
    loaded = json.loads((data / "linear" / "darex.json").read_text())
    (cases,) = (part for part in loaded.values() if isinstance(part, list))
    assert len(cases) == 27
    rng = np.random.default_rng(seed)
    for case in cases:
        A, B, Q, R, S, X = (np.array(case[key], float) for key in [*"ABQRS", "X_reference"])
        x, u, cost = (2.0 ** (rng.integers(-30, 30, k) * (seed is not None)) for k in (*B.shape, 1))
        model = vf.LQR(
            vf.LinearSystem(A * np.outer(1 / x, x), B * np.outer(1 / x, u)),
            state_cost=cost * Q * np.outer(x, x),
            action_cost=cost * R * np.outer(u, u),
            cross_cost=cost * S * np.outer(x, u),
        )
        if "marginal" in case["name"]:
            with pytest.raises(vf.ModelError, match="marginal"):
                vf.solve(model)
            continue
        solution = vf.solve(model)
        error = abs(solution.cost_to_go / np.outer(x, x) / cost - X).max()
        assert error <= 1e-12 * abs(X).max(), case["name"]
        assert solution.is_minimum == (case["name"] not in ("darex-1.2", "darex-1.4"))
        if seed is None:
            assert error <= solution.error_estimate <= 1e-8 * abs(X).max(), case["name"]


@pytest.mark.parametrize("seed", range(24))
def test_the_stabilising_root_is_scipys(seed):
    rng = np.random.default_rng(seed)
    n, m, discount = rng.integers(3, 30), rng.integers(2, 5), [1.0, 0.9][seed % 2]
    A, B = rng.normal(size=(n, n)) * 1.2 / np.sqrt(n), rng.normal(size=(n, m))
    Q, R = (
        covariance(rng, n, rank=[n, 0, m][seed % 3]),
        covariance(rng, m, rank=m - (seed % 6 == 0)),
    )
    solution = regulator(A, B, Q, R, discount=discount)
    wanted = scipy.linalg.solve_discrete_are(discount**0.5 * A, discount**0.5 * B, Q, R)
    assert_allclose(solution.cost_to_go, wanted, atol=1e-8 * abs(wanted).max() + 1e-12)
    assert_allclose(
        np.sort(abs(solution.poles)), np.sort(abs(np.linalg.eigvals(A - B @ solution.gain)))
    )
    assert abs(solution.poles).max() * discount**0.5 < 1


@pytest.mark.parametrize("kind", [vf.LQR, vf.LQG])
def test_no_horizon_is_the_limit_of_long_ones(kind):
    model = random_model(np.random.default_rng(1), 4, 2, kind=kind, discount=0.9)
    endless, long = vf.solve(model), vf.solve(model.replace(horizon=400))
    assert_allclose(endless.value, long.value, rtol=1e-10)
    assert_allclose(endless.feedforward, long.feedforward[0], rtol=1e-10)
    model = model.replace(discount=1.0)
    endless, (long, longer) = (
        vf.solve(model),
        (vf.solve(model.replace(horizon=k)) for k in (300, 301)),
    )
    assert endless.value == np.inf
    assert_allclose(endless.average_cost, longer.value - long.value, rtol=1e-9)
    assert_allclose(endless.feedforward, long.feedforward[0], rtol=1e-9)


@pytest.mark.parametrize("far", [1.0, 1e9])
def test_a_target_is_held_against_an_offset_at_no_lasting_cost(far):
    system = vf.LinearSystem(
        [[1, 0.1], [0, 0.9]], [0, 0.3], offset=[0, -0.981], initial_mean=[far + 1, 0]
    )
    model = vf.LQR(system, state_cost=[1, 0], action_cost=1, target=[far, 0])
    solution = vf.solve(model)
    assert_allclose(model.target_action, [3.27])
    assert_allclose(solution.act([far, 0]), [3.27], rtol=1e-6)
    assert solution.average_cost == 0
    assert_allclose(
        [solution.value, vf.simulate(model, solution, 2).mean], solution.cost_to_go[0, 0]
    )


def test_a_moving_target_that_can_be_followed_costs_nothing():
    A, B = np.array([[1, 0.1], [0, 1]]), np.array([0.005, 0.1])
    path, pushes = [np.zeros(2)], np.sin(np.arange(30))
    for push in pushes:
        path.append(A @ path[-1] + B * push)
    model = vf.LQR(vf.LinearSystem(A, B), state_cost=[1, 0], action_cost=1, target=path, horizon=30)
    assert_allclose(model.target_action[:, 0], pushes, atol=1e-12)
    assert abs(vf.solve(model).value) < 1e-25
    with pytest.raises(vf.ModelError, match=r"No action holds the target at step 1.*target_action"):
        model.replace(target=np.array(path) * [1, 0])


def test_an_offset_that_the_cost_does_not_see_leaves_the_value_finite():
    system = vf.LinearSystem(np.diag([0.5, 0.5]), [1, 0], offset=[0, 1], initial_mean=[1, 0])
    solution = vf.solve(vf.LQR(system, state_cost=[1, 0], action_cost=1))
    assert_allclose(solution.value, solution.cost_to_go[0, 0])


@pytest.mark.parametrize("kind", [vf.LQR, vf.LQG])
@pytest.mark.parametrize("horizon", [None, 30])
def test_units_do_not_matter(kind, horizon):
    rng = np.random.default_rng(2)
    model = random_model(rng, 4, 2, horizon, kind=kind, discount=0.95).replace(target_action=None)
    x, u, y = np.array([1e-9, 1, 1e9, 1e4]), np.array([1e9, 1e-9]), np.array([1e-9, 1e9])
    scaled = model.replace(
        system=in_units(model.system, x, u, y),
        state_cost=1e9 * model.state_cost / np.outer(x, x),
        action_cost=1e9 * model.action_cost / np.outer(u, u),
        cross_cost=1e9 * model.cross_cost / np.outer(x, u),
        final_cost=horizon and 1e9 * model.final_cost / np.outer(x, x),
        target=model.target * x,
    )
    plain, other = vf.solve(model), vf.solve(scaled)
    assert_allclose(other.value / 1e9, plain.value, rtol=1e-9)
    assert_allclose(other.gain * np.outer(1 / u, x), plain.gain, rtol=1e-8)
    assert_allclose(other.feedforward / u, plain.feedforward, rtol=1e-8)


@pytest.mark.parametrize(
    ("A", "B", "Q", "R", "options", "message"),
    [
        (2, 0, 1, 1, {}, "not stabilisable.*mode at 2"),
        (2, 0, 0, 1, {}, "not stabilisable"),
        (np.eye(2), [1, 1], 1, 1, {}, "not stabilisable.*mode at 1"),
        ([[1.25, 0.75], [0.75, 1.25]], [1, -1], 1, 1, {}, "not stabilisable.*mode at 2"),
        (1, 1, 0, 1, {}, "marginal"),
        ([[1, 0.1], [0, 1]], [0, 1], [0, 1], 1, {}, "marginal"),
        (0.5, [1, 1], 1, 0, {}, "singular"),
        (0.5, [0.1, 0.3], 1, np.outer([0.7, 2.1], [0.7, 2.1]), {}, "singular"),
        (1, 1, -1, 1, {}, "indefinite"),
        (1, 1, 1, 1, {"cross_cost": 2, "horizon": 3}, "unbounded below at step 1"),
        (1, 1, 1, -1, {"horizon": 3}, "unbounded below at step 2"),
        (1, 1, 1, 0, {"horizon": 3}, "step 2.*singular"),
        (9, 0, 1, 1, {"horizon": 1000}, "too large"),
        (1, 1, 1, 1, {"horizon": 10**10}, "This horizon would take"),
        (1, 1, 1, 1, {"horizon": 0}, "horizon"),
        (1, 1, 1, 1, {"discount": 1.1}, "discount"),
        (1, 1, 1, 1, {"final_cost": 1}, "without a horizon"),
        (1, 1, np.ones((3, 1, 1)), 1, {}, "state_cost has a time axis.*no horizon"),
        (1, 1, np.ones((3, 1, 1)), 1, {"horizon": 5}, "state_cost.*3 steps, but 5 or 6"),
        (np.eye(2), [1, 0], np.eye(3), 1, {}, r"state_cost has shape \(3, 3\), but \(2, 2\)"),
        (np.eye(2), [1, 0], [[1, 1], [0, 1]], 1, {}, "state_cost is not symmetric"),
        (np.eye(2), [1, 0], 1, 1, {"target": [1, 2, 3]}, r"target has shape \(3,\), but \(2,\)"),
        (1, None, 1, 1, {}, "no B"),
    ],
)
def test_a_problem_with_no_answer_says_why(A, B, Q, R, options, message):
    with pytest.raises(vf.ModelError, match=message):
        regulator(A, B, Q, R, **options)


def test_what_is_legal_is_accepted():
    assert regulator(np.eye(2), np.eye(2), [[2, 1 + 4.5e-16], [1, 2]], 1).converged
    assert_allclose(regulator(1, 1, 1, -0.25, final_cost=1, horizon=1).gain.ravel(), [4 / 3])
    assert_allclose(regulator(2, 0, 1, 1, discount=0.2).cost_to_go, [[5]])
    assert_allclose(regulator(2, 1, 3, 1, discount=0).cost_to_go, [[3]])


@pytest.mark.parametrize("horizon", [None, 50])
def test_cheap_actions_that_do_the_same_share_the_work_by_their_prices(horizon):
    gain = regulator(2, [0.3, 0.3], 1, [1e-12, 3e-12], horizon=horizon).gain
    assert_allclose(gain.ravel()[:2], np.array([0.75, 0.25]) * 2 / 0.3, rtol=1e-8)


def test_options_of_the_riccati_equation():
    model = random_model(np.random.default_rng(3), 5, 1, discount=0.99)
    best, reports = vf.solve(model), []
    assert vf.solve(model, initial=best).iterations == 1
    assert_allclose(
        vf.solve(model, initial=np.zeros((5, 5)), progress=reports.append).gain, best.gain
    )
    assert reports[-1].fraction == 1
    for limit in (1, 3):
        hurried = vf.solve(model, max_iter=limit)
        assert not hurried.converged
        assert hurried.iterations <= limit
    large = random_model(np.random.default_rng(3), 300, 50)
    assert not vf.solve(large, time_limit=0).converged
    with pytest.raises(vf.ConvergenceError, match="reachable") as caught:
        vf.solve(model, tol=1e-30)
    assert_allclose(caught.value.solution.gain, best.gain)


@pytest.mark.parametrize(
    "option",
    [{"tol": 1}, {"max_iter": 1}, {"time_limit": 1}, {"initial": 1}, {"method": "value_iteration"}],
)
def test_an_option_that_does_not_apply_is_refused(option):
    with pytest.raises(TypeError, match=next(iter(option))):
        vf.solve(random_model(np.random.default_rng(0), 1, 1, 3), **option)


def test_any_other_gain_costs_more_and_an_unstable_one_without_end():
    system = vf.LinearSystem(2, 1, initial_mean=1)
    model = vf.LQR(system, state_cost=1, action_cost=1)
    assert_allclose(vf.evaluate(model, 1.5).value, (1 + 1.5**2) / (1 - 0.5**2))
    assert vf.evaluate(model, 1.5).value > vf.solve(model).value
    assert vf.evaluate(model, 0.5).value == np.inf
    assert_allclose(vf.evaluate(model.replace(horizon=2), ([[2.0]], [1.0])).value, 1 + 1 + 1 + 1)
    with pytest.raises(TypeError, match="simulate"):
        vf.evaluate(model, lambda x: -x)
    with pytest.raises(vf.ModelError, match="does not stabilise"):
        vf.simulate(model, 0.0, steps=2000)


def covers(run, value, slack=1.8):
    return (
        abs(run.mean - value) <= slack * (run.interval[1] - run.interval[0]) / 2 < 0.1 * abs(value)
    )


@pytest.mark.parametrize("kind", [vf.LQR, vf.LQG])
@pytest.mark.parametrize(("horizon", "varying"), [(None, False), (12, False), (12, True)])
def test_simulated_cost_agrees_with_the_formula(kind, horizon, varying):
    model = random_model(np.random.default_rng(4), 3, 2, horizon, varying, kind, discount=0.7)
    solution = vf.solve(model)
    assert covers(vf.simulate(model, solution, 40_000), solution.value)
    # Step by step, through the online filter, which shares nothing with the formula.
    policy = solution.controller() if kind is vf.LQG else lambda x, t: solution.act(x, t)
    assert covers(vf.simulate(model, policy, 1200), solution.value)


def test_the_cost_of_lqg_is_the_textbook_sum():
    model = random_model(np.random.default_rng(5), 4, 2, kind=vf.LQG)
    model = model.replace(system=model.system.replace(offset=None), target=None, target_action=None)
    solution, system = vf.solve(model), model.system
    P, K, S = solution.cost_to_go, solution.gain, vf.steady_state_filter(system).filtered_cov
    H = model.action_cost + system.B.T @ P @ system.B
    assert_allclose(solution.average_cost, np.trace(P @ system.process_noise + K.T @ H @ K @ S))
    run = vf.simulate(model, solution, 50, steps=4000)
    assert_allclose(run.mean / 4000, solution.average_cost, rtol=0.02)
    assert run.interval[1] == np.inf
    assert solution.poles.size == 8
    with pytest.raises(vf.ModelError, match="steps="):
        vf.simulate(model, solution)


def test_a_controller_is_evaluated_on_a_plant_that_it_was_not_designed_for():
    model = random_model(np.random.default_rng(6), 3, 1, 10, kind=vf.LQG)
    design = vf.solve(model)
    plant = model.replace(
        system=model.system.replace(A=0.7 * model.system.A, C=1.3 * model.system.C, offset=1)
    )
    value = vf.evaluate(plant, design).value
    assert value == vf.evaluate(plant, design.controller()).value > vf.solve(plant).value
    assert covers(vf.simulate(plant, design.controller(), 1500), value)


def test_a_controller_stabilises_a_mode_that_no_noise_drives():
    system = vf.LinearSystem(2, 1, 1, observation_noise=1)
    controller, x = vf.solve(vf.LQG(system, state_cost=1, action_cost=1)).controller(), 1.0
    for _ in range(100):
        x = 2 * x + controller.step(x)[0]
    assert abs(x) < 1e-9


def test_the_rows_of_a_simulation_add_up_and_a_cut_tail_is_allowed_for():
    model = random_model(np.random.default_rng(7), 2, 1, discount=0.9)
    solution = vf.solve(model)
    run = pickle.loads(pickle.dumps(vf.simulate(model, solution, 500, steps=5, seed=1)))
    assert run.mean < 0.9 * solution.value
    assert run.interval[0] < solution.value < run.interval[1]
    assert_allclose(run.rewards.reshape(500, 5) @ 0.9 ** np.arange(5), run.returns)
    assert_allclose(run.actions[7], solution.act(run.states[7]))
    assert_allclose(run.next_states[:4], run.states[1:5])
    assert (run.truncated.sum(), run.terminated.sum()) == (500, 0)
    assert vf.simulate(model, solution, 500, steps=5, seed=1).mean == run.mean


@pytest.mark.parametrize("kind", [vf.LQR, vf.LQG])
@pytest.mark.parametrize("horizon", [None, 2])
def test_solutions_pickle_print_and_stay_as_they_are(kind, horizon):
    solution = vf.solve(
        random_model(np.random.default_rng(8), 2, 1, horizon, kind=kind, discount=0.9)
    )
    twin = pickle.loads(pickle.dumps(solution))
    assert f"value {solution.value:.10g}" in repr(twin)
    assert repr(twin.model).startswith(f"{kind.__name__}: 2 states, 1 action")
    with pytest.raises(ValueError, match="read-only"):
        twin.gain[0] = 0
    with pytest.raises(AttributeError):
        twin.value = 0
    assert isinstance(twin, vf.Policy)
