"""Sweeps against cold solves, budgets against the whole LP, and rules and reports at scale."""

import os
import tempfile
import time

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import valuefn as vf
from benchmarks.timing import Entry, header, milliseconds, row, take_turns

gallery = vf.gallery


def priced(model, action):
    """Add a fee for one action, as a variant that shares the model's transitions."""
    rewards, fee = model.rewards, np.arange(model.n_actions) == action
    return lambda size: model.replace(rewards=rewards - size * fee)


def discounted(model):
    return lambda discount: model.replace(discount=discount)


def sweep_cases():
    yield "queues, 10,201 states: fee", priced(gallery.queues(100, 0.99), 0), 0.0, 1.0
    yield "queues, 10,201 states: discount", discounted(gallery.queues(100, 0.99)), 0.95, 0.995
    yield "maze, side 100: discount", discounted(gallery.maze(100, 0.99)), 0.95, 0.995
    yield "garnet, 10,000: fee", priced(gallery.garnet(10_000, 0.99), 0), 0.0, 0.2
    yield "savings, 1,400: discount", discounted(gallery.savings(200, 0.96)), 0.94, 0.965
    yield "replacement, 5,000: rebuilt", lambda cost: gallery.replacement(5000, 0.999, cost), 20, 40
    yield "inventory, 501: rebuilt", lambda c: gallery.inventory(500, 0.99, fixed_cost=c), 10, 40
    yield "replacement, 50: rebuilt", lambda cost: gallery.replacement(50, 0.95, cost), 10, 20


def sweeps():
    header("Model and parameter", "Building ms", "100 cold ms", "Sweep ms", "Ratio")
    for name, build, low, high in sweep_cases():
        grid, step = np.linspace(low, high, 100), 1.01 * (high - low) / 99
        calls = [
            lambda _, b=build, g=grid: [b(at).n_states for at in g],
            lambda _, b=build, g=grid: [vf.solve(b(at)).value for at in g],
            lambda _, a=(build, low, high), s=step: vf.sensitivity(*a, points=100, resolution=s),
        ]
        built, cold, warm = take_turns([Entry(name, list, call) for call in calls], 0.5)
        row(name, *map(milliseconds, (built, cold, warm)), f"{cold / warm:.1f}")


def whole_lp(model, usage, total, method):
    allowed = model.allowed.ravel()
    leave = sparse.kron(sparse.eye(model.n_states), np.ones((model.n_actions, 1)), "csr")
    flows = (leave - model.discount * model.transitions)[np.flatnonzero(allowed)].T
    rewards, used = model.rewards.ravel()[allowed], usage.ravel()[None, allowed]
    options = {"time_limit": 20}
    return linprog(-rewards, used, [total], flows, model.start, method=method, options=options)


def budgets():
    header("Model, one limit", "ms", "HiGHS ms", "Ratio", "Values differ by")
    for name, model in [
        ("replacement, 50", gallery.replacement(50, 0.95)),
        ("inventory, 301", gallery.inventory(300, 0.99)),
        ("garnet, 1,000", gallery.garnet(1000, 0.99)),
        ("queues, 3,721", gallery.queues(60, 0.99)),
    ]:
        model = model.replace(start=np.full(model.n_states, 1 / model.n_states))
        usage = np.random.default_rng(0).random((model.n_states, model.n_actions))
        free = (vf.solve(model).occupancy(by_action=True) * usage).sum()
        least = vf.solve(model.replace(costs=np.where(model.allowed, usage, np.inf))).value
        given = model, usage, (free + least) / 2
        ours = Entry("", list, lambda _, g=given: vf.solve(g[0], limits=vf.Limit(g[1], total=g[2])))
        peers = [
            Entry("", list, lambda _, g=given, m=method: whole_lp(*g, m)).once()
            for method in ("highs-ds", "highs-ipm")
        ]
        theirs, truth = min((each for each in peers if each[1].success), key=lambda each: each[0])
        (seconds,), gap = take_turns([ours], 0.3), abs(ours.once()[1].value / truth.fun + 1)
        row(name, *map(milliseconds, (seconds, theirs)), f"{theirs / seconds:.1f}", f"{gap:.0e}")


def million():
    header("A million states", "Solve s", "`explain` s", "Loss", "`report` s", "Page MB")
    with tempfile.TemporaryDirectory() as folder:
        page = os.path.join(folder, "report.html")
        vf.report(vf.explain(vf.solve(gallery.queues(30, 0.99))), page)  # imports
        for name, build in [
            ("queues", lambda: gallery.queues(999, 0.99)),
            ("replacement", lambda: gallery.replacement(10**6, 0.99)),
            ("garnet", lambda: gallery.garnet(10**6, 0.99)),
            ("maze", lambda: gallery.maze(1120, 0.99)),
        ]:
            solution = vf.solve(build())
            began = time.perf_counter()
            rule = vf.explain(solution)
            explained = time.perf_counter()
            vf.report(solution, page)
            times = solution.seconds, explained - began, time.perf_counter() - explained
            solving, explaining, reporting = (f"{seconds:.1f}" for seconds in times)
            loss, size = f"{rule.loss / abs(solution.value):.2%}", os.path.getsize(page) / 1e6
            label = f"{name}, {solution.model.n_states:,}"
            row(label, solving, explaining, loss, reporting, f"{size:.1f}")


def run():
    for table in sweeps, budgets, million:
        table()
        print()
