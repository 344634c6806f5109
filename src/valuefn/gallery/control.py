"""Standard problems of trajectory optimisation. None is convex, so each has only local minima."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from valuefn.core.arrays import as_count
from valuefn.nonlinear.integration import rk4
from valuefn.nonlinear.problem import ControlProblem

GRAVITY = 9.81


def _half_squares(weights: Any, error: Any) -> Any:
    return 0.5 * np.sum(weights * error * error)


def _regulator(
    field: Callable[[Any, Any], Any],
    dt: float,
    goal: Any,
    weights: tuple[Any, float, float],
    resting_action: float = 0.0,
) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The dynamics, and quadratic costs with these weights on state, action and final state."""
    on_state, on_action, on_final = weights

    def cost(x: Any, u: Any) -> Any:
        return dt * (
            _half_squares(on_state, x - goal) + _half_squares(on_action, u - resting_action)
        )

    return rk4(field, dt), cost, lambda x: _half_squares(on_final, x - goal)


def unicycle(horizon: int = 100) -> ControlProblem:
    """Drive a unicycle to the origin, as in Crocoddyl's ``ActionModelUnicycle``.

    State: position (2), heading. Action: speed, turn rate.
    """

    def dynamics(x: Any, u: Any) -> Any:
        return x + 0.1 * np.array([u[0] * np.cos(x[2]), u[0] * np.sin(x[2]), u[1]])

    def final_cost(x: Any) -> Any:
        return _half_squares(100.0, x)

    def cost(x: Any, u: Any) -> Any:
        return final_cost(x) + _half_squares(1.0, u)

    return ControlProblem(
        dynamics, cost, final_cost, start=[-1, -1, 1], horizon=horizon, n_actions=2
    )


def pendulum(horizon: int = 100, max_torque: float | None = None) -> ControlProblem:
    """Swing a damped pendulum of unit mass and length from hanging to upright, in steps of 0.05 s.

    State: angle from hanging, its rate. Action: torque. Below 9.81 it cannot hold the arm level.
    """

    def field(x: Any, u: Any) -> Any:
        return np.array([x[1], u[0] - 0.1 * x[1] - GRAVITY * np.sin(x[0])])

    functions = _regulator(field, 0.05, np.array([np.pi, 0]), (np.array([1, 0.1]), 0.1, 100.0))
    bounds = None if max_torque is None else (-max_torque, max_torque)
    return ControlProblem(
        *functions, start=[0, 0], horizon=horizon, n_actions=1, action_bounds=bounds
    )


def cartpole(horizon: int = 100) -> ControlProblem:
    """Swing up a point mass on a massless pole by pushing its cart, in steps of 0.05 s.

    State: cart position, angle from hanging, their rates. Action: force.
    """
    cart, bob, length = 1.0, 0.2, 0.5

    def field(x: Any, u: Any) -> Any:
        s, c, spin = np.sin(x[1]), np.cos(x[1]), x[3]
        push = (u[0] + bob * s * (length * spin**2 + GRAVITY * c)) / (cart + bob * s**2)
        return np.array([x[2], spin, push, -(push * c + GRAVITY * s) / length])

    functions = _regulator(field, 0.05, np.array([0, np.pi, 0, 0]), (0.01, 0.1, 100.0))
    return ControlProblem(
        *functions, start=np.zeros(4), horizon=horizon, n_actions=1, initial_actions=0.01
    )


def acrobot(horizon: int = 100) -> ControlProblem:
    """Swing up two uniform unit rods driven only at the elbow, in steps of 0.05 s.

    State: shoulder angle from hanging, elbow angle, their rates. Action: torque.
    """
    centre, inertia = 0.5, 1 / 3  # of a rod about its end

    def field(x: Any, u: Any) -> Any:
        coupling, swing = centre * np.cos(x[1]), centre * np.sin(x[1])
        m11, m12, m22 = 2 * inertia + 1 + 2 * coupling, inertia + coupling, inertia
        outer_weight = GRAVITY * centre * np.sin(x[0] + x[1])
        inner_weight = GRAVITY * (centre + 1) * np.sin(x[0])
        shoulder = swing * x[3] * (2 * x[2] + x[3]) - inner_weight - outer_weight
        elbow = u[0] - swing * x[2] ** 2 - outer_weight
        det = m11 * m22 - m12**2
        first, second = (m22 * shoulder - m12 * elbow) / det, (m11 * elbow - m12 * shoulder) / det
        return np.array([x[2], x[3], first, second])

    functions = _regulator(field, 0.05, np.array([np.pi, 0, 0, 0]), (0.1, 0.1, 100.0))
    return ControlProblem(
        *functions, start=np.zeros(4), horizon=horizon, n_actions=1, initial_actions=0.01
    )


def car_parking(horizon: int = 500, seed: int = 0) -> ControlProblem:
    """Park at the origin with limited steering and acceleration (Tassa, Mansard and Todorov, 2014).

    State: position (2), heading, front-wheel speed. Action: wheel angle, acceleration. ``seed``
    draws the small first actions, which decide the minimum that is reached.
    """
    dt, wheelbase = 0.03, 2.0

    def smooth_abs(z: Any, width: Any) -> Any:
        return np.sqrt(z * z + width * width) - width

    def dynamics(x: Any, u: Any) -> Any:
        front = dt * x[3]
        sideways = front * np.sin(u[0])
        back = wheelbase + front * np.cos(u[0]) - np.sqrt(wheelbase**2 - sideways**2)
        turn = np.arcsin(sideways / wheelbase)
        return x + np.array([back * np.cos(x[2]), back * np.sin(x[2]), turn, dt * u[1]])

    def distance_cost(x: Any) -> Any:
        return 1e-3 * np.sum(smooth_abs(x[:2], 0.1))

    def cost(x: Any, u: Any) -> Any:
        return distance_cost(x) + 1e-2 * u[0] ** 2 + 1e-4 * u[1] ** 2

    def final_cost(x: Any) -> Any:
        weights, widths = np.array([0.1, 0.1, 1.0, 0.3]), np.array([0.01, 0.01, 0.01, 1.0])
        return distance_cost(x) + np.sum(weights * smooth_abs(x, widths))

    shape = as_count(horizon, name="horizon"), 2
    return ControlProblem(
        dynamics,
        cost,
        final_cost,
        start=[1, 1, 1.5 * np.pi, 0],
        initial_actions=0.1 * np.random.default_rng(seed).standard_normal(shape),
        action_bounds=([-0.5, -2], [0.5, 2]),
    )


def quadrotor(horizon: int = 100) -> ControlProblem:
    """Fly a plus-shaped quadrotor from one hover to another at the origin, in steps of 0.05 s.

    State: position (3), roll, pitch, yaw, world velocity (3), body rates (3). Action: the four
    thrusts. The angles are singular at 90 degrees of pitch.
    """
    mass, arm, drag = 0.5, 0.175, 0.0245
    inertia = np.array([0.0023, 0.0023, 0.004])
    mixer = np.array([[0, arm, 0, -arm], [-arm, 0, arm, 0], [drag, -drag, drag, -drag]])
    hover = mass * GRAVITY / 4

    def field(x: Any, u: Any) -> Any:
        (sr, sp, sy), (cr, cp, cy), rates = np.sin(x[3:6]), np.cos(x[3:6]), x[9:]
        yaw_rate = (sr * rates[1] + cr * rates[2]) / cp
        turning = np.array([rates[0] + sp * yaw_rate, cr * rates[1] - sr * rates[2], yaw_rate])
        up = np.array([cr * sp * cy + sr * sy, cr * sp * sy - sr * cy, cr * cp])
        linear = up * (np.sum(u) / mass) - np.array([0, 0, GRAVITY])
        angular = (mixer @ u - np.cross(rates, inertia * rates)) / inertia
        return np.concatenate([x[6:9], turning, linear, angular])

    functions = _regulator(field, 0.05, 0.0, (np.repeat([1, 1, 0.1, 0.1], 3), 1.0, 100.0), hover)
    start = np.concatenate([[2, -1.5, 1, 0, 0, 0.5], np.zeros(6)])
    return ControlProblem(
        *functions, start=start, horizon=horizon, n_actions=4, initial_actions=hover
    )


def spring_chain(masses: int = 8, horizon: int = 100) -> ControlProblem:
    """Bring to rest a line of unit masses between two walls, in steps of 0.1 s.

    A spring stretched by ``d`` pulls with ``d + d**3``. State: the displacements, then the
    velocities. Action: a force on every fourth mass, from the first.
    """
    masses = as_count(masses, name="masses")
    actuators = np.eye(masses)[:, ::4]

    def field(x: Any, u: Any) -> Any:
        position, velocity = x[:masses], x[masses:]
        stretch = np.diff(np.concatenate([[0.0], position, [0.0]]))
        force = np.diff(stretch + stretch**3) - 0.05 * velocity + actuators @ u
        return np.concatenate([velocity, force])

    functions = _regulator(field, 0.1, 0.0, (1.0, 0.1, 10.0))
    start = np.concatenate([0.5 * np.sin(1 + np.arange(masses)), np.zeros(masses)])
    return ControlProblem(*functions, start=start, horizon=horizon, n_actions=actuators.shape[1])
