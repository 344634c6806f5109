"""The approximate LP against HiGHS on every constraint, and the time that fitting takes."""

import math

import highspy
import numba
import numpy as np

import valuefn as vf
from benchmarks.timing import Entry, header, milliseconds, row, take_turns
from valuefn.gallery.large import perishable_inventory, racetrack
from valuefn.gallery.service import controlled_queue

_SETTINGS = [
    {"solver": "simplex", "presolve": "off"},
    {"solver": "simplex", "presolve": "on"},
    {"solver": "ipm", "presolve": "off"},
]


def whole_program(model, rows, relevance):
    """Return a function of HiGHS's options that gives the values. Its matrix is built already."""
    sign, size = -1 if model.minimize else 1, rows.shape[1]
    rewards = sign * (model.costs if model.minimize else model.rewards).ravel()
    sides = rows.repeat(model.n_actions, axis=0) - model.discount * (model.transitions @ rows)
    sides, rewards = sides[np.isfinite(rewards)], rewards[np.isfinite(rewards)]
    columns = np.tile(np.arange(size, dtype=np.int32), len(sides))
    starts, free = np.arange(0, sides.size + 1, size, dtype=np.int32), np.full(size, math.inf)
    program = (
        *(size, len(sides), sides.size, highspy.MatrixFormat.kRowwise, highspy.ObjSense.kMinimize),
        *(0.0, relevance @ rows / relevance.sum(), -free, free),
        *(rewards, np.full(len(sides), math.inf), starts, columns, sides.ravel()),
        np.zeros(size, np.int32),
    )

    def solve(options):
        solver = highspy.Highs()
        solver.silent()
        for name, value in {"time_limit": 2.5, "small_matrix_value": 1e-12, **options}.items():
            solver.setOptionValue(name, value)
        solver.passModel(*program)
        solver.run()
        return sign * rows @ np.array(solver.getSolution().col_value)

    return solve, len(sides)


def compare(name, model, rows, relevance):
    def ours(_):
        return vf.solve(model, "approximate_lp", features=rows, state_weights=relevance, threads=1)

    (peer, count), objective = whole_program(model, rows, relevance), relevance @ ours(None).values
    entries = [Entry(str(x), lambda x=x: x, peer) for x in _SETTINGS]
    trials = [(*entry.once(), entry) for entry in entries]
    accurate = [x for x in trials if math.isclose(relevance @ x[1], objective, rel_tol=1e-6)]
    best = min(accurate, key=lambda trial: trial[0])[2]
    own, other = take_turns([Entry("", lambda: None, ours), best], budget=1.0)
    setting = "{solver}, presolve {presolve}".format(**best.prepare())
    row(name, f"{count:,}", milliseconds(own), milliseconds(other), setting, f"{other / own:.1f}")


def timed(name, call):
    entry = Entry("", lambda: None, lambda _: call())
    row(name, milliseconds(min(entry.once()[0] for _ in range(2))))


def run():
    header("Model", "Constraints", "Ours, ms", "HiGHS, ms", "Its best setting", "Ratio")
    for size, decay in (50_000, 0.9), (50_000, 0.999), (50_000, 1.0), (500, 0.9):
        jobs = np.arange(size)
        rows = np.vander(jobs / min(size, 100), 4, increasing=True)
        compare(f"Queue, cubic, weights {decay:g}^jobs", controlled_queue(size), rows, decay**jobs)
    model = vf.gallery.queues(150, discount=0.98)
    rows = vf.features.Polynomial([0, 0], [150, 150], 3)(list(model.states))
    compare("Two queues, cubic", model, rows, np.ones(model.n_states))
    print()

    @numba.njit
    def step(x, u, rng):
        return 0.9 * x + u + 0.3 * rng.normal(), x * x + u * u, False

    header("Job", "ms")
    fit, quadratic = "fitted_value_iteration", vf.features.Polynomial(0, 50_000)
    queue = controlled_queue()
    timed("Fit the queue, quadratic", lambda: vf.solve(queue, fit, features=quadratic))
    stock = perishable_inventory(5)
    cheap = vf.features.Polynomial(0, stock.shape)
    for method in fit, "approximate_lp":
        timed(
            f"Perishable inventory, 161,051 states: {method}",
            lambda method=method: vf.solve(stock, method, features=cheap),
        )
    track = racetrack()
    best = vf.solve(track)
    timed("Simulate 100,000 races", lambda: vf.simulate(track, best, 100_000))
    timed(
        "Q-learning on that inventory, 100,000 steps",
        lambda: vf.learn.q_learning(stock, steps=100_000, seed=0),
    )
    for name, function in ("compiled", step), ("in Python", step.py_func):
        world = vf.Simulator(function, 1.0, np.linspace(-2, 2, 41), discount=0.9, minimize=True)
        timed(
            f"Fit a linear simulator with 41 actions, {name}",
            lambda world=world: vf.solve(world, fit, features=vf.features.Polynomial(-3, 3)),
        )
