"""Swing a weak pendulum up along a plan, then balance it with LQR; and do both by MPC."""

import numpy as np

import valuefn as vf

UPRIGHT, MOST_TORQUE = np.array([np.pi, 0.0]), 3.0


def field(x, u):
    angle, spin = x
    return np.array([spin, u[0] - 0.1 * spin - 9.81 * np.sin(angle)])


def cost(x, u):
    return 0.025 * ((x[0] - np.pi) ** 2 + 0.1 * x[1] ** 2 + 0.1 * u[0] ** 2)


def final_cost(x):
    return 50 * np.sum((x - UPRIGHT) ** 2)


step = vf.rk4(field, dt=0.05)
limits = -MOST_TORQUE, MOST_TORQUE
problem = vf.ControlProblem(
    step, cost, final_cost, start=[0, 0], horizon=100, n_actions=1, action_bounds=limits
)
swing = vf.solve(problem)
print(swing)

near_the_top = vf.linearize(step, UPRIGHT, [0])
balance = vf.solve(vf.LQR(near_the_top, state_cost=[10, 1], action_cost=0.1, target=UPRIGHT))


def plan_then_balance(state, t):
    return swing.act(state, t) if t < problem.horizon else balance.act(state)


# MPC plans afresh at each step, so it needs no second controller, and gets over larger knocks.
mpc = vf.MPC(problem, initial=swing)
for name, controller, knocks in [
    ("The plan, then LQR", plan_then_balance, 0.01),
    ("MPC", lambda state, t: mpc.step(state), 0.03),
]:
    state, random = problem.start, np.random.default_rng(0)
    for t in range(300):
        torque = controller(state, t).clip(*limits)
        state = step(state, torque) + random.normal(0, [0, knocks])
    print(f"{name}: {np.degrees(state[0] - np.pi):+.2f} degrees from upright after 15 s")
    assert abs(state[0] - np.pi) < 0.1
