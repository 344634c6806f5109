"""Each idiom is traced to the function's own values and slopes, or refused with its line."""

import functools
import math
import threading

import casadi
import numba
import numpy as np
import pytest
import scipy.special
from numpy import array, sin, zeros
from numpy.testing import assert_allclose

import valuefn as vf

M = np.array([[2.0, 0.5, 0.0], [0.3, 1.5, -1.0], [0.0, 0.7, 3.0]])


def written_into(x, u):
    out = np.zeros(3)
    out[0], out[1:] = x[1] * u[0], x[:2]
    out[2] += 2
    return out


def changes_its_argument(x, u):
    x += u[0]
    x[1] *= x[0]
    return x


def mass_matrix(x):
    return np.array([[2 + np.cos(x[0]), 0.1, 0], [0.1, 1, x[1] / 9], [0, x[1] / 9, 1]])


def imported_names(x, u):
    out = zeros((3,), dtype=float)
    out[:2] = sin(array([x[0], 1.0]))
    return out + np.asarray(u, dtype=np.float64)[0] + np.asarray(x, float)


class Arm:
    length = 0.7

    def step(self, x, u):
        return np.array([math.cos(x[0]) * self.length, u[0], x[1]])

    def __call__(self, x, u):
        return self.step(x, u) * 2


IDIOMS = [
    lambda x, u: M @ x + x @ M * u[0],
    lambda x, u: (x[0] * M).dot(x) + np.dot(M, x) + np.einsum("ij,j->i", M, x),
    lambda x, u: np.concatenate([x[:1] ** 3, [u[1] / (2 + x[0] ** 2)], np.atleast_1d(x[2])]),
    lambda x, u: np.hstack([u, x[0]]) + np.r_[x[1], u] + np.stack([x, x]).sum(axis=0),
    lambda x, u: np.clip(x, -0.5, 0.5) + x.clip(min=0.1) + np.clip(u[0], None, x[0]),
    lambda x, u: np.clip(np.array([x[0], u[0], 0.2]), -0.3, [0.1, 0.2, 0.3]),
    lambda x, u: np.where(x > 0, x**2, -x) + np.where((u[0] < 0) & ~(x[0] > 1), 1.0, u[1]),
    lambda x, u: np.maximum(x, u[0]) + np.minimum(0, np.array([x[0], x[1], u[1]])),
    lambda x, u: x * np.max(x) + u.min() + np.mean(x) + np.prod(u) + np.cumsum(x),
    lambda x, u: x * np.linalg.norm(u) + np.linalg.norm(x, 1) + np.linalg.norm(x, np.inf),
    lambda x, u: np.linalg.norm(np.outer(x, u), axis=1) + np.hypot(x, 2),
    lambda x, u: np.linalg.solve(M, x) + np.linalg.inv(mass_matrix(x)) @ x,
    lambda x, u: np.linalg.solve(mass_matrix(x), np.array([u[0], 0, u[1]])),
    lambda x, u: np.linalg.solve(np.roll(np.diag(np.append(2 + x**2, [1, 2])), 1, 0), np.r_[x, u])[
        :3
    ],
    lambda x, u: x * np.linalg.det(mass_matrix(x)) + np.cross(x, [u[0], 1, 0]) * np.trace(M * u[0]),
    lambda x, u: np.tanh(x) + np.arctan2(x, 2 + u[0] ** 2) + np.log1p(x**2) + np.exp2(x / 9),
    lambda x, u: np.abs(x) ** 1.5 + 2.0 ** u[0] + np.sqrt(1 + x * x) + np.sign(x) + np.cbrt(x),
    lambda x, u: (x + np.pi) % (2 * np.pi) - np.pi + x // 0.7 + np.round(x) + np.fmod(x, 0.9),
    lambda x, u: np.logaddexp(0, x) + scipy.special.expit(x) + scipy.special.erf(x) + np.deg2rad(x),
    lambda x, u: np.interp(x, [-1, 0, 2], [3, 1, 2]) + np.select([x < 0, x < 1], [x, 2 * x], 5),
    lambda x, u: np.polyval([1, 2, 3], x) + np.heaviside(x, 0.5) + x.astype(float)[::-1],
    lambda x, u: np.sin(np.array([x[0], 0.5, u[0]])),
    lambda x, u: [math.sin(x[0]), max(0.0, math.atan2(x[1], 2)), min(abs(x[2]), float(u @ u))],
    lambda x, u: np.array([x[0] + u[0], x[1], x[2]]).reshape(3, 1),
    lambda x, u: np.zeros_like(x) + np.ones(3) * sum(u) + np.eye(3)[:, [0, 2]] @ u,
    written_into,
    changes_its_argument,
    imported_names,
    Arm().step,
    Arm(),
    functools.partial(lambda x, u, scale: np.array([math.exp(x[0] * scale)] * 3), scale=0.1),
    numba.njit(written_into),
    vf.rk4(written_into, 0.1, substeps=2),
]


@pytest.mark.parametrize("function", IDIOMS, ids=range(len(IDIOMS)))
def test_numpy_idioms_keep_their_values_and_slopes(function):
    points = np.random.default_rng(1).standard_normal((5, 5))

    def on_floats(point):
        return np.ravel(function(point[:3].copy(), point[3:].copy()))

    system = vf.linearize(function, points[:, :3], points[:, 3:])
    for point, A, B, offset in zip(points, system.A, system.B, system.offset, strict=True):
        slopes = np.hstack([A, B])
        assert_allclose(slopes @ point + offset, on_floats(point), rtol=1e-11, atol=1e-12)
        rises = [on_floats(point + h) - on_floats(point - h) for h in 1e-6 * np.eye(5)]
        assert_allclose(slopes, np.transpose(rises) / 2e-6, rtol=1e-6, atol=1e-7)


def branches(x, u):
    if x[0] > 0:
        return x + u
    return x - u


def swallows_the_refusal(x, u):
    try:
        far = bool(x[0] > 1e6)
    except:  # noqa: E722
        far = False
    return x + u + far


def masks(x, u):
    x[x < 0] = 0
    return x + u


def looks_up(x, u, t):
    return x + u + np.arange(9.0)[t]


def decomposes(x, u):
    return np.linalg.eigvalsh(np.outer(x, x)) + u


@pytest.mark.parametrize(
    ("function", "line", "fix"),
    [
        (branches, 1, "np.where"),
        (swallows_the_refusal, 2, "np.where"),
        (masks, 1, "np.where"),
        (looks_up, 1, r"parameters\[t\]"),
        (decomposes, 1, "finite_difference"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_its_line_and_a_fix(function, line, fix):
    place = f"line {function.__code__.co_firstlineno + line} of test_tracing.py"
    with pytest.raises(vf.ModelError, match=f"dynamics cannot be traced at {place}.*{fix}"):
        vf.ControlProblem(function, lambda x, u: u @ u, start=[1.0], horizon=3)


def test_a_function_that_treats_symbols_differently_is_caught_at_set_up():
    def dynamics(x, u):
        return x + u if x.dtype == object else x - u

    with pytest.raises(vf.ModelError, match="but its traced form gives"):
        vf.ControlProblem(dynamics, lambda x, u: u @ u, start=[1.0], horizon=3)


def test_a_difference_that_only_the_answer_reaches_is_caught_along_it():
    def dynamics(x, u):
        return x + u + (x.dtype != object and x[0] > 1e4)

    goal = lambda x: (x[0] - 1e5) ** 2  # noqa: E731
    problem = vf.ControlProblem(dynamics, lambda x, u: u @ u, goal, start=[0.0], horizon=20)
    with pytest.raises(vf.ModelError, match="but its traced form gives"):
        vf.solve(problem)


def test_a_constant_that_changes_after_tracing_is_caught():
    goal = np.array([1.0])
    problem = vf.ControlProblem(
        lambda x, u: x + u, lambda x, u: (x - goal) ** 2 + u**2, start=0, horizon=9
    )
    vf.solve(problem)
    goal[0] = 2
    with pytest.raises(vf.ModelError, match="has changed since"):
        vf.solve(problem)


@pytest.mark.parametrize("derivatives", ["exact", "finite_difference"])
def test_noise_inside_a_function_is_refused(derivatives):
    noise = np.random.default_rng(0)
    with pytest.raises(vf.ModelError, match="another result each time"):
        vf.linearize(lambda x, u: x + noise.normal(), [0.0], [0.0], derivatives=derivatives)


def test_terms_that_cancel_are_not_taken_for_a_wrong_trace():
    def cost(x, u):
        return (np.sum(x**3) - 3e6 * np.sum(x**2) + 3e12 * np.sum(x) - 1e18) ** 2 * 1e-30 + u @ u

    problem = vf.ControlProblem(lambda x, u: x + u, cost, start=[1e6 + 0.1], horizon=3)
    assert vf.evaluate(problem, [0.0]).value < 1e-20


def test_a_length_of_zero_has_slopes():
    drag = vf.linearize(lambda x, u: x - np.linalg.norm(x) * x + u, [0, 0], [0, 0])
    assert_allclose(drag.A, np.eye(2), atol=1e-30)
    problem = vf.ControlProblem(
        lambda x, u: x + u, lambda x, u: np.linalg.norm(u) ** 2, lambda x: x @ x,
        start=[3, 0], horizon=2, n_actions=2,
    )  # fmt: skip
    assert_allclose(vf.solve(problem).actions, [[-1, 0], [-1, 0]], atol=1e-12)


def test_the_branch_not_taken_may_be_undefined():
    system = vf.linearize(lambda x, u: np.where(x > 0, np.sqrt(x), 2 * x) + u, [-1.0, 4.0], [0.0])
    assert_allclose(system.A, np.diag([2, 0.25]))


@pytest.mark.parametrize("kind", [casadi.SX, casadi.MX])
def test_casadi_functions_are_accepted(kind):
    x, u, p = kind.sym("x", 2), kind.sym("u"), kind.sym("p")
    step = casadi.Function("f", [x, u, p], [x + casadi.vertcat(x[1], p * casadi.sin(u))])
    cost = casadi.Function("l", [x, u], [casadi.sumsqr(x) + u**2])
    given = {"start": [1, 0], "horizon": 9, "n_actions": 1}
    ours = vf.ControlProblem(
        lambda x, u: x + np.array([x[1], 0.5 * np.sin(u[0])]), lambda x, u: x @ x + u @ u, **given
    )
    theirs = vf.ControlProblem(step, cost, parameters=[0.5], **given)
    assert_allclose(vf.solve(theirs).actions, vf.solve(ours).actions, atol=1e-10)


@pytest.mark.parametrize("derivatives", ["exact", "finite_difference"])
def test_parameters_are_looked_up_as_numpy_would_but_hold_their_last_row(derivatives):
    table = np.arange(8.0).reshape(4, 2) ** 2

    def dynamics(x, u, t, parameters):
        rows = parameters[t] + 10 * parameters[t - 1, 0] + 100 * parameters[t // 2][1]
        return x * u[0] + rows + parameters[0, 1] + parameters.sum() + len(parameters)

    steps = np.arange(6)
    held = functools.partial(np.minimum, 3)
    expected = (
        table[held(steps)] + (10 * table[held(steps - 1), 0] + 100 * table[steps // 2, 1])[:, None]
    )
    system = vf.linearize(
        dynamics, np.zeros((6, 2)), np.zeros((6, 1)), parameters=table, derivatives=derivatives
    )
    assert_allclose(system.offset, expected + 1 + table.sum() + 4)


def test_several_threads_trace_and_solve_at_once():
    def solve(scale, found):
        problem = vf.ControlProblem(
            lambda x, u: x + u, lambda x, u: u @ u, lambda x: scale * x @ x, start=1, horizon=1
        )
        found[scale] = vf.solve(problem).value

    found = {}
    threads = [threading.Thread(target=solve, args=(k, found)) for k in range(1, 7)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert found == pytest.approx({k: k / (k + 1) for k in range(1, 7)})
