"""One small result of each kind that can be shown."""

from functools import cache
from pathlib import Path

import numpy as np

import valuefn as vf

EXAMPLES = Path(__file__).parents[1] / "examples"
gallery = vf.gallery
SYSTEM = {"process_noise": 0.002 * np.eye(2), "observation_noise": 0.1, "initial_mean": [3, 0]}


def cart():
    return vf.LinearSystem(
        [[1, 0.1], [0, 1]], [[0], [0.1]], [[1, 0]], initial_cov=0.1 * np.eye(2), **SYSTEM
    )


def bridge():
    return vf.load(EXAMPLES / "bridge_crew.csv", discount=0.95, start="good")


def walk():
    return vf.simulate(gallery.random_walk(), lambda state: "step", 300)


MAKERS = {
    "queues": lambda: vf.solve(gallery.queues(20, 0.99)),
    "inventory": lambda: vf.solve(gallery.inventory(80, 0.95)),
    "horizon": lambda: vf.solve(gallery.inventory(30, horizon=12)),
    "grid": lambda: vf.solve(gallery.gridworld()),
    "bridge": lambda: vf.solve(bridge()),
    "budget": lambda: vf.solve(bridge(), limits=[vf.Limit("crew days", per_step=2.5)]),
    "rule": lambda: vf.explain(result("queues")),
    "sweep": lambda: vf.sensitivity(lambda cost: gallery.replacement(50, 0.95, cost), 10, 20),
    "rtdp": lambda: vf.solve(
        gallery.maze(12, 0.95).replace(start=gallery.maze(12, 0.95).states[0]), "rtdp"
    ),
    "implicit": lambda: vf.solve(gallery.perishable_inventory(2, 4, 12)),
    "tiger": lambda: vf.solve(gallery.tiger()),
    "maintenance": lambda: vf.solve(gallery.maintenance(), max_iter=40),
    "graph": lambda: result("tiger").policy_graph,
    "pendulum": lambda: vf.solve(gallery.pendulum(max_torque=4)),
    "lqg": lambda: vf.solve(vf.LQG(cart(), state_cost=1, action_cost=1)),
    "lqr": lambda: vf.solve(vf.LQR(cart(), state_cost=1, action_cost=1, horizon=50)),
    "filter": lambda: vf.kalman_filter(cart(), 3 + np.sin(np.arange(80) / 9), np.zeros((80, 1))),
    "simulation": lambda: vf.simulate(bridge(), result("bridge")),
    "td": lambda: vf.learn.td(walk(), discount=1),
    "q": lambda: vf.learn.q_learning(gallery.gridworld(), steps=50_000, seed=0),
}


@cache
def result(name):
    return MAKERS[name]()
