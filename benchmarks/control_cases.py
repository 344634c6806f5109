"""The gallery's control problems, others that informed the solver, and some that did not."""

import numpy as np

import valuefn as vf
from valuefn.gallery import control

GALLERY = {
    "unicycle": control.unicycle,
    "pendulum": control.pendulum,
    "pendulum, bounded": lambda: control.pendulum(max_torque=3),
    "cartpole": control.cartpole,
    "acrobot": control.acrobot,
    "car_parking": control.car_parking,
    "quadrotor": control.quadrotor,
    "spring_chain(8)": control.spring_chain,
    "spring_chain(32)": lambda: control.spring_chain(32),
}


def van_der_pol():
    def field(x, u):
        return np.array([(1 - x[1] ** 2) * x[0] - x[1] + u[0], x[0]])

    def cost(x, u):
        return 0.1 * (x @ x + u @ u)

    step = vf.rk4(field, 0.1)
    return vf.ControlProblem(step, cost, start=[0, 1], horizon=100, action_bounds=([-0.75], [0.75]))


def planar_rocket():
    def field(x, u):
        push = u[0] * np.array([-np.sin(x[2] + u[1]), np.cos(x[2] + u[1])]) - [0, 9.81]
        return np.concatenate([x[3:], push, [-2 * u[0] * np.sin(u[1])]])

    def cost(x, u):
        return 0.01 * (u[0] - 9.81) ** 2 + u[1] ** 2 + 0.1 * x[2] ** 2

    return vf.ControlProblem(
        vf.rk4(field, 0.05),
        cost,
        lambda x: 20 * x @ x,
        start=[8, 30, 0.3, -1, -6, 0],
        horizon=120,
        initial_actions=[9.81, 0],
        action_bounds=([3, -0.2], [16, 0.2]),
    )


def three_link_arm():
    inertia = np.array([[3.0, 2, 1], [2, 2, 1], [1, 1, 1]])

    def field(x, u):
        between = x[:3, None] - x[:3]
        torques = u - np.append(u[1:], 0) - (inertia * np.sin(between)) @ x[3:] ** 2 - 0.2 * x[3:]
        return np.concatenate([x[3:], np.linalg.solve(inertia * np.cos(between), torques)])

    def final_cost(x):
        hand = np.array([np.sum(np.cos(x[:3])), np.sum(np.sin(x[:3]))])
        return 100 * np.sum((hand - np.array([-1, 1.5])) ** 2) + 10 * x[3:] @ x[3:]

    step, start = vf.rk4(field, 0.04), [0, 0.4, 0.9, 0, 0, 0]
    return vf.ControlProblem(
        step, lambda x, u: 0.01 * u @ u, final_cost, start=start, horizon=60, n_actions=3
    )


def around_an_obstacle():
    def field(x, u):
        return np.array([x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), u[0], u[1]])

    goal = np.array([4.0, 3.0, 0.0, 0.0])
    return vf.ControlProblem(
        vf.rk4(field, 0.1),
        lambda x, u: 0.1 * u @ u,
        start=[0, 0, 0, 0.5],
        horizon=60,
        n_actions=2,
        constraints=lambda x, u: 0.8**2 - (x[0] - 2.2) ** 2 - (x[1] - 1.2) ** 2,
        final_constraints=lambda x: np.concatenate([x - goal, goal - x]),
    )


OTHERS = {
    "Van der Pol, bounded": van_der_pol,
    "planar rocket, bounded": planar_rocket,
    "three-link arm": three_link_arm,
    "car, obstacle and final state": around_an_obstacle,
}


def lane_change():
    def field(x, u):
        slip = np.arctan(0.5 * np.tan(u[0]))
        heading = x[2] + slip
        return np.array(
            [x[3] * np.cos(heading), x[3] * np.sin(heading), x[3] * np.sin(slip) / 1.4, u[1]]
        )

    def cost(x, u):
        return (x[1] - 3.5) ** 2 + 10 * x[2] ** 2 + (x[3] - 15) ** 2 + 50 * u[0] ** 2 + u[1] ** 2

    limits = [-0.1, -3], [0.1, 2]
    return vf.ControlProblem(
        vf.rk4(field, 0.1), cost, start=[0, 0, 0, 12], horizon=30, action_bounds=limits
    )


def satellite():
    inertia = np.array([1.0, 2.0, 2.6])

    def field(x, u):
        turn, spin = x[:3], x[3:]  # modified Rodrigues parameters, and body rates
        rates = (1 - turn @ turn) * spin + 2 * np.cross(turn, spin) + 2 * (turn @ spin) * turn
        return np.concatenate([rates / 4, (u - np.cross(spin, inertia * spin)) / inertia])

    def cost(x, u):
        return 0.1 * (x @ x + u @ u)

    step, start = vf.rk4(field, 0.1), [0.5, -0.4, 0.3, 0.4, 0.6, -0.5]
    return vf.ControlProblem(step, cost, lambda x: 50 * x @ x, start=start, horizon=80, n_actions=3)


def fishery():
    def field(x, u):
        return x * np.array([1 - x[1] - 0.4 * u[0], x[0] - 1 - 0.2 * u[0]])

    def cost(x, u):
        return 0.1 * (np.sum((x - 1) ** 2) + 0.01 * u @ u)

    return vf.ControlProblem(
        vf.rk4(field, 0.1), cost, start=[0.5, 0.7], horizon=120, action_bounds=([0], [1])
    )


UNTUNED = {"lane change, bounded": lane_change, "satellite": satellite, "fishery, bounded": fishery}
