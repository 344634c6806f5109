import functools
import math
import pickle

import casadi
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.gallery import control

METHODS = ["auto", "ilqr", "ddp"]
# Local minima found by IPOPT at a tolerance of 1e-10.
REFERENCES = {
    "unicycle": (control.unicycle, 250.03931997319484),
    "pendulum": (control.pendulum, 6.659392265587846),
    "bounded": (lambda: control.pendulum(max_torque=3), 21.013692282737992),
    "cartpole": (control.cartpole, 1.4114933481431078),
    "acrobot": (control.acrobot, 9.285713660084372),
    "car": (control.car_parking, 1.9051677609032016),
    "quadrotor": (control.quadrotor, 3.0971222382904458),
    "chain8": (control.spring_chain, 2.4112019411897263),
    "chain32": (lambda: control.spring_chain(32), 10.752878011947546),
}


@functools.cache
def gallery(name):
    return REFERENCES[name][0]()


def add(x, u):
    return x + u


def replayed(problem, actions):
    states, total = [problem.start], 0.0
    for action in actions:
        total += problem.cost(states[-1], action)
        states.append(np.ravel(problem.dynamics(states[-1], action)))
    return np.array(states), np.ravel(total + problem.final_cost(states[-1]))[0]


def assert_replays(problem, solution):
    states, total = replayed(problem, solution.actions)
    assert_allclose(solution.states, states, atol=1e-7)
    assert solution.value == pytest.approx(total, rel=1e-9)
    lower, upper = solution.action_bounds
    assert np.all((lower <= solution.actions) & (solution.actions <= upper))


@pytest.mark.parametrize("name", REFERENCES)
def test_the_gallery_reaches_the_minima_that_ipopt_found(name):
    solution = vf.solve(gallery(name))
    assert solution.converged
    assert solution.value == pytest.approx(REFERENCES[name][1], rel=1e-6)
    assert np.all(np.diff(solution.cost_history) <= 1e-12 * solution.value)
    assert len(solution.cost_history) == solution.iterations + 1
    assert solution.cost_history[-1] == solution.value
    assert_replays(gallery(name), solution)


@pytest.mark.parametrize("method", ["ilqr", "ddp"])
@pytest.mark.parametrize("name", ["unicycle", "bounded", "cartpole", "quadrotor"])
def test_every_method_ends_where_the_numerical_gradient_vanishes(name, method):
    problem = gallery(name).replace(horizon=15)
    solution = vf.solve(problem, method)
    lower, upper = solution.action_bounds
    gradient = scipy.optimize.approx_fprime(
        solution.actions.ravel(),
        lambda flat: vf.evaluate(problem.replace(action_bounds=None), flat.reshape(15, -1)).value,
    ).reshape(15, -1)
    assert_allclose((solution.actions - gradient).clip(lower, upper), solution.actions, atol=2e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_a_linear_system_gives_the_lqr_solution(seed, method):
    random = np.random.default_rng(seed)
    n, m = 1 + 3 * seed, 1 + seed
    A, B, start = (
        random.normal(size=(n, n)) / n**0.5,
        random.normal(size=(n, m)),
        random.normal(size=n),
    )
    root = random.normal(size=(n + m, n + m))
    joint, offset = root @ root.T, random.normal(size=n)
    problem = vf.ControlProblem(
        lambda x, u: A @ x + B @ u + offset,
        lambda x, u: np.r_[x, u] @ joint @ np.r_[x, u],
        lambda x: x @ x,
        start=start, horizon=12, n_actions=m,
    )  # fmt: skip
    costs = {"state_cost": joint[:n, :n], "action_cost": joint[n:, n:], "cross_cost": joint[:n, n:]}
    system = vf.LinearSystem(A, B, offset=offset, initial_mean=start)
    exact, found = (
        vf.solve(vf.LQR(system, **costs, final_cost=1, horizon=12)),
        vf.solve(problem, method),
    )
    assert found.value == pytest.approx(exact.value, rel=1e-11)
    assert_allclose(found.gain, exact.gain, atol=1e-8)
    assert_allclose(found.feedforward, exact.feedforward, atol=1e-8)
    assert found.iterations == 1


def test_the_gain_is_the_slope_of_the_best_action():
    problem = gallery("unicycle")
    solution = vf.solve(problem)
    firsts = [
        [
            vf.solve(problem.replace(start=problem.start + s * h), initial=solution).actions[0]
            for s in (1, -1)
        ]
        for h in 1e-4 * np.eye(3)
    ]
    assert_allclose(np.diff(firsts, axis=1)[:, 0].T / 2e-4, solution.gain[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("derivatives", ["exact", "finite_difference"])
def test_saturated_actions_have_no_feedback(derivatives):
    problem = vf.ControlProblem(
        lambda x, u: x[0] + u[0], lambda x, u: 0.01 * u[0] ** 2, lambda x: x**2,
        start=5, horizon=2, action_bounds=(-1, 1), derivatives=derivatives,
    )  # fmt: skip
    solution = vf.solve(problem)
    assert_array_equal(solution.actions, [[-1], [-1]])
    assert_array_equal(solution.gain, 0)
    assert solution.act(-100.0, 1) == -1


@pytest.mark.parametrize("seed", range(12))
def test_bounded_actions_agree_with_bounded_least_squares(seed):
    random = np.random.default_rng(seed)
    n, m, steps = 3, 1 + seed % 5, 6
    A, B, start = (
        random.normal(size=(n, n)) / 2,
        random.normal(size=(n, m)),
        5 * random.normal(size=n),
    )
    lower = random.uniform(-1, 0.2, m)
    upper = lower + random.uniform(0.1, 1.5, m)
    problem = vf.ControlProblem(
        lambda x, u: A @ x + B @ u, lambda x, u: x @ x + 0.01 * u @ u, lambda x: x @ x,
        start=start, horizon=steps, action_bounds=(lower, upper),
    )  # fmt: skip

    def residuals(flat):
        return np.r_[replayed(problem, flat.reshape(steps, m))[0].ravel(), 0.1 * flat]

    base = residuals(np.zeros(steps * m))
    matrix = np.transpose([residuals(unit) - base for unit in np.eye(steps * m)])
    limits = np.tile(lower, steps), np.tile(upper, steps)
    best = scipy.optimize.lsq_linear(matrix, -base, limits, "bvls", tol=1e-14)
    assert_allclose(vf.solve(problem).actions.ravel(), best.x, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_unit_of_cost_does_not_matter(scale):
    problem = gallery("bounded")
    scaled = problem.replace(
        cost=lambda x, u: scale * problem.cost(x, u),
        final_cost=lambda x: scale * problem.final_cost(x),
    )
    assert_allclose(vf.solve(scaled).actions, vf.solve(problem).actions, atol=1e-7)


def test_a_first_rollout_that_blows_up_names_its_step_and_guessed_states_rescue_it():
    problem = vf.ControlProblem(lambda x, u: x**2 + u, lambda x, u: u**2, start=2, horizon=50)
    with pytest.raises(vf.ModelError, match=r"x\[10\] is the first state that is not finite"):
        vf.solve(problem)
    steered = problem.replace(cost=lambda x, u: u**2 + x**2, final_cost=lambda x: x**2)
    solution = vf.solve(steered.replace(initial_states=np.zeros(51)))
    assert solution.converged
    assert solution.value == pytest.approx(vf.solve(steered, initial=[-4] + [0] * 49).value)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [0.0, 1.0])
@pytest.mark.parametrize(
    "cost", [lambda x, u: -(u**2), lambda x, u: x**2 + u**2 + 4 * x * u, lambda x, u: u]
)
def test_an_unbounded_cost_is_an_error_even_from_a_saddle(cost, start, method):
    with pytest.raises(vf.ConvergenceError, match="unbounded below") as caught:
        vf.solve(vf.ControlProblem(add, cost, start=start, horizon=3), method)
    assert not caught.value.solution.converged


@pytest.mark.parametrize("derivatives", ["exact", "finite_difference"])
def test_a_peak_that_derivatives_cannot_see_is_left(derivatives):
    given = {"start": 0, "horizon": 3, "derivatives": derivatives}
    for cost in (lambda x, u: -(u**4), lambda x, u: u**3, lambda x, u: -abs(u)):
        with pytest.raises(vf.ConvergenceError):
            vf.solve(vf.ControlProblem(add, cost, **given))
    ring = vf.ControlProblem(
        add, lambda x, u: 3 * u @ u, lambda x: (np.linalg.norm(x) - 1) ** 2, **given
    )
    assert vf.solve(ring).value == pytest.approx(0.5)


@pytest.mark.parametrize("method", METHODS)
def test_a_saddle_is_left_for_a_minimum(method):
    concave = vf.ControlProblem(
        add, lambda x, u: -(u**2), start=0, horizon=3, action_bounds=(-2, 2)
    )
    assert vf.solve(concave, method).value == pytest.approx(-12)
    # Sideways parking: from rest, no action has a first-order effect.
    parking = gallery("unicycle").replace(start=[0, 1, 0])
    assert vf.solve(parking, method).value < 0.2 * vf.evaluate(parking, [0, 0]).value


@pytest.mark.parametrize("method", METHODS)
def test_minima_that_are_flat_or_cost_nothing_converge(method):
    reach = vf.ControlProblem(
        lambda x, u: x + np.sin(u), None, lambda x: (x - 2) ** 2, start=0, horizon=9
    )
    assert vf.solve(reach, method).value < 1e-20
    idle = vf.ControlProblem(add, lambda x, u: x**2, start=1, horizon=4)
    assert vf.solve(idle, method).value == pytest.approx(1)
    assert vf.solve(idle.replace(start=0), method).iterations == 0
    linear = vf.ControlProblem(
        add, lambda x, u: x, lambda x: x, start=0, horizon=3, action_bounds=(-1, 1)
    )
    assert vf.solve(linear, method).value == pytest.approx(-6)


@pytest.mark.parametrize("method", METHODS)
def test_minima_on_corners_agree_with_bounds_and_closed_forms(method):
    problem = gallery("bounded")
    clipped = problem.replace(
        dynamics=lambda x, u: problem.dynamics(x, np.clip(u, -3, 3)), action_bounds=None
    )
    best = vf.solve(problem)
    found = vf.solve(clipped, method, initial=0.95 * best.actions)
    assert found.converged
    assert found.value == pytest.approx(best.value, rel=1e-7)
    assert_replays(clipped, found)
    # Fuel costs 1 a unit, so the end is missed by 0.5, and the first action is the cheapest.
    fuel = vf.ControlProblem(
        add, lambda x, u, t: (1 + t) * np.linalg.norm(u), lambda x: x @ x,
        start=[3, 4], horizon=3, n_actions=2,
    )  # fmt: skip
    assert_allclose(vf.solve(fuel, method).actions, [[-2.7, -3.6], [0, 0], [0, 0]], atol=1e-6)
    capped = fuel.replace(
        cost=lambda x, u, t: (1 + t) * abs(u).sum(), constraints=lambda x, u: -2 - u
    )
    assert_allclose(vf.solve(capped, method).actions, [[-2, -2], [0, -1], [0, 0]], atol=1e-3)


def test_a_corner_that_cannot_be_seen_is_reported():
    problem = vf.ControlProblem(
        add, lambda x, u: np.where(u > 0.3, u - 0.3, 0.3 - u) + 0.1 * x**2, start=1, horizon=4
    )
    with pytest.raises(vf.ConvergenceError, match=r"exhausted.*kink") as caught:
        vf.solve(problem)
    assert caught.value.solution.value < vf.evaluate(problem, 0.0).value


def test_an_infinite_slope_names_its_step():
    problem = vf.ControlProblem(add, lambda x, u: np.sqrt(u) + x**2, start=1, horizon=4)
    with pytest.raises(vf.ConvergenceError, match="derivative is not finite at step 3"):
        vf.solve(problem)


def test_a_tolerance_below_rounding_raises():
    with pytest.raises(vf.ConvergenceError, match="Rounding") as caught:
        vf.solve(gallery("cartpole"), tol=1e-60)
    assert caught.value.solution.value == pytest.approx(REFERENCES["cartpole"][1])


@pytest.mark.parametrize("limit", [{"max_iter": 3}, {"time_limit": 0}])
@pytest.mark.parametrize("guess", [None, np.linspace([0, 0], [np.pi, 0], 101)])
def test_a_limit_returns_a_plan_that_replays(limit, guess):
    seen = []
    solution = vf.solve(gallery("bounded"), initial=guess, progress=seen.append, **limit)
    assert not solution.converged
    assert len(seen) <= solution.iterations <= limit.get("max_iter", 0)
    assert 0 < solution.stationarity < math.inf
    assert "NOT converged" in repr(solution)
    assert_replays(gallery("bounded"), solution)


def test_a_warm_start_at_the_minimum_is_done_at_once():
    first = vf.solve(gallery("acrobot"))
    again = vf.solve(gallery("acrobot"), initial=first)
    assert (again.iterations, again.value) == (0, pytest.approx(first.value))


@pytest.mark.parametrize("name", ["unicycle", "bounded"])
def test_finite_differences_find_the_same_minimum(name):
    problem = gallery(name).replace(horizon=20)
    exact, differenced = (
        vf.solve(problem),
        vf.solve(problem.replace(derivatives="finite_difference")),
    )
    assert_allclose(differenced.actions, exact.actions, atol=1e-5)
    assert_allclose(differenced.gain, exact.gain, rtol=1e-3, atol=1e-3)


def test_finite_differences_serve_a_simulator_in_single_precision_that_branches():
    def simulator(x, u):
        push = min(u[0], 1.0) if u[0] > 0 else max(u[0], -1.0)
        return np.array([x[0] + 0.1 * math.sin(x[1]), x[1] + 0.1 * push], np.float32)

    given = {"start": [1, 0], "horizon": 15, "action_bounds": ([-1], [1])}
    costs = lambda x, u: x @ x + 0.1 * u @ u, lambda x: x @ x
    found = vf.solve(vf.ControlProblem(simulator, *costs, **given, derivatives="finite_difference"))
    smooth = vf.ControlProblem(
        lambda x, u: x + 0.1 * np.array([np.sin(x[1]), u[0]]), *costs, **given
    )
    assert found.value == pytest.approx(vf.solve(smooth).value, rel=1e-5)


@pytest.mark.parametrize("error", [KeyError("gear"), KeyboardInterrupt()])
def test_an_exception_in_a_simulator_reaches_the_caller(error):
    def simulator(x, u):
        if u[0] < -0.2:
            raise error
        return x + u

    problem = vf.ControlProblem(
        simulator, lambda x, u: x**2 + u**2, start=1, horizon=3, derivatives="finite_difference"
    )
    with pytest.raises(type(error)):
        vf.solve(problem)


def obstacle(centre, **options):
    goal = np.array([4.0, 0, 0, 0])
    return vf.ControlProblem(
        lambda x, u: x + 0.1 * np.concatenate([x[2:], u - 0.1 * x[2:] ** 3]),
        lambda x, u: u @ u,
        start=np.zeros(4), horizon=30, action_bounds=([-2.5, -9], [2.5, 9]),
        constraints=lambda x, u: 0.64 - (x[0] - centre[0]) ** 2 - (x[1] - centre[1]) ** 2,
        final_constraints=lambda x: np.concatenate([x - goal, goal - x]),
        **options,
    )  # fmt: skip


def obstacle_by_ipopt(centre, guess):
    program = casadi.Opti()
    x, u = program.variable(4, 31), program.variable(2, 30)
    program.minimize(casadi.sumsqr(u))
    rates = casadi.vertcat(x[2:, :-1], u - 0.1 * x[2:, :-1] ** 3)
    program.subject_to(
        [x[:, 0] == 0, x[:, 1:] == x[:, :-1] + 0.1 * rates, x[:, -1] == [4, 0, 0, 0]]
    )
    program.subject_to((x[0, :-1] - centre[0]) ** 2 + (x[1, :-1] - centre[1]) ** 2 >= 0.64)
    program.subject_to(program.bounded(-2.5, u[0, :], 2.5))
    program.set_initial(x, guess.T)
    options = {"print_level": 0, "sb": "yes", "tol": 1e-10, "bound_relax_factor": 0}
    program.solver("ipopt", {"print_time": False}, options)
    return program.solve().value(u).T


def arc(height):
    along = np.linspace(0, 1, 31)
    return np.transpose([4 * along, height * np.sin(np.pi * along), 0 * along, 0 * along])


@pytest.mark.parametrize("method", METHODS)
def test_an_obstacle_and_a_final_state_agree_with_ipopt(method):
    solution = vf.solve(obstacle([2, -0.2]), method)
    assert_allclose(solution.actions, obstacle_by_ipopt([2, -0.2], arc(1)), atol=1e-5)
    assert solution.constraint_violation <= 1e-8


def test_guessed_states_choose_the_side_of_an_obstacle():
    solution = vf.solve(obstacle([2, -0.2], initial_states=arc(-1.2)))
    assert_allclose(solution.actions, obstacle_by_ipopt([2, -0.2], arc(-1.2)), atol=1e-5)
    assert solution.states[15, 1] < -0.9


def test_an_obstacle_dead_ahead_is_passed():
    solution = vf.solve(obstacle([2, 0]))
    assert solution.value == pytest.approx(np.sum(obstacle_by_ipopt([2, 0], arc(1)) ** 2), rel=1e-6)


@pytest.mark.parametrize("derivatives", ["exact", "finite_difference"])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_multiplier_is_the_price_of_its_constraint(unit, derivatives):
    # Going a distance d in four equal steps costs d^2 / 4, whose slope at 2 is 1.
    problem = vf.ControlProblem(
        add, lambda x, u: u**2, start=0, horizon=4,
        final_constraints=lambda x: unit * (2 - x), derivatives=derivatives,
    )  # fmt: skip
    solution = vf.solve(problem)
    assert_allclose(solution.actions, 0.5, rtol=1e-7)
    assert solution.multipliers[-1, 0] * unit == pytest.approx(1, rel=1e-5)


def test_a_constraint_can_be_all_that_bounds_the_cost():
    problem = vf.ControlProblem(
        add, lambda x, u: -u, start=0, horizon=3, constraints=lambda x, u: u - 1
    )
    assert vf.solve(problem).value == pytest.approx(-3)
    concave = problem.replace(
        cost=lambda x, u: -1e3 * u**2, constraints=lambda x, u: np.r_[u - 1, -u - 1]
    )
    assert vf.solve(concave).value == pytest.approx(-3e3)


def test_infeasible_constraints_are_named():
    given = {"start": 0, "horizon": 3, "action_bounds": (-1, 1)}
    far = vf.ControlProblem(add, lambda x, u: u**2, final_constraints=lambda x: 5 - x, **given)
    with pytest.raises(vf.ConvergenceError, match=r"final_constraints\[0\] stays at 2") as caught:
        vf.solve(far)
    assert caught.value.solution.constraint_violation == pytest.approx(2)
    torn = far.replace(final_constraints=None, constraints=lambda x, u: np.r_[u + 0.5, 0.5 - u])
    with pytest.raises(vf.ConvergenceError, match="infeasible"):
        vf.solve(torn)


def test_problems_and_solutions_pickle_and_stay_unchanged():
    start = np.array([0.0, 1.0])
    problem = gallery("bounded").replace(start=start)
    start[1] = 7
    solution = vf.solve(pickle.loads(pickle.dumps(problem)))
    assert_array_equal(solution.actions, vf.solve(problem).actions)
    copy = pickle.loads(pickle.dumps(solution))
    assert_array_equal(copy.feedforward, solution.feedforward)
    assert problem.start[1] == copy.states[0, 1] == 1
    assert not copy.states.flags.writeable


def test_new_parameters_and_starts_do_not_trace_again():
    traced = []

    def cost(x, u, t, parameters):
        traced.extend([t] * (x.dtype == object))
        return (x[0] - parameters[t]) ** 2 + 1e-12 * u @ u

    problem = vf.ControlProblem(add, cost, start=0, horizon=6, parameters=[0, 1, 2])
    variant = problem.replace(start=5, parameters=[5, 3, 1, 4])
    assert_allclose(vf.solve(variant).states[:, 0], [5, 3, 1, 4, 4, 4, 4], atol=1e-9)
    assert_allclose(vf.solve(problem).states[:, 0], [0, 1, 2, 2, 2, 2, 2], atol=1e-9)
    assert len(traced) == 1


def test_parameters_used_whole_are_traced_again_for_a_new_length():
    problem = vf.ControlProblem(
        add,
        lambda x, u, parameters: (u - parameters.mean()) ** 2,
        start=0,
        horizon=1,
        parameters=[1, 2],
    )
    assert vf.solve(problem.replace(parameters=[1, 2, 6])).actions == pytest.approx(3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dynamics": lambda x, u: x[:1]}, r"dynamics returned shape \(1,\), but shape \(2,\)"),
        ({"cost": lambda x, u: x * x}, r"cost returned shape \(2,\), but one number"),
        ({"cost": lambda x, u: None}, "cost returned None"),
        (
            {"cost": lambda x, u: u[1]},
            r"cost fails at line \d+ of test_traj.*1 actions: IndexError",
        ),
        ({"cost": 3}, "cost must be a function"),
        ({"dynamics": lambda t, x, u: x}, r"called as dynamics\(x, u\)"),
        ({"final_cost": lambda x, parameters: 0}, "parameters= was not given"),
        ({"parameters": [1]}, "no function has an argument of that name"),
        ({"start": [0, np.nan]}, r"start\[1\] is nan"),
        (
            {"initial_actions": np.zeros((4, 1))},
            r"initial_actions has shape \(4, 1\), but \(5, 1\)",
        ),
        ({"initial_states": np.zeros((5, 2))}, r"\(6, 2\) was expected"),
        ({"action_bounds": (1, -1)}, "leaves action 0 no value"),
        ({"action_bounds": 1}, "must be a pair"),
        ({"horizon": None}, "Give horizon="),
        ({"horizon": 10**12}, "the limit is"),
        ({"n_actions": None}, "Give n_actions="),
        ({"derivatives": "auto"}, "derivatives must be"),
    ],
)
def test_bad_input_is_caught_at_set_up(changes, message):
    given = {
        "dynamics": add,
        "cost": lambda x, u: x @ x,
        "start": [0, 1],
        "horizon": 5,
        "n_actions": 1,
    }
    with pytest.raises(vf.ModelError, match=message):
        vf.ControlProblem(**given | changes)


@pytest.mark.parametrize("name", ["bounded", "cartpole", "acrobot", "quadrotor"])
def test_the_states_of_a_minimum_lead_back_to_it(name):
    best = vf.solve(gallery(name))
    again = vf.solve(gallery(name), initial=best.states)
    assert again.value == pytest.approx(best.value)
    assert again.iterations <= best.iterations


def test_a_straight_line_through_states_that_cannot_be_steered_is_a_good_enough_guess():
    line = np.linspace([0, 0, 0, 0], [0, np.pi, 0, 0], 101)
    solution = vf.solve(gallery("cartpole"), initial=line)
    assert_allclose(solution.states[-1], line[-1], atol=0.05)
    assert_replays(gallery("cartpole"), solution)
