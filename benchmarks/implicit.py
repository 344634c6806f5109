"""Matrix-free sweeps against mdpax, and RTDP against msdm's LRTDP."""

import os
import resource
import time
from pathlib import Path

import numpy as np

import valuefn as vf
from benchmarks import timing
from valuefn.gallery.large import perishable_inventory, racetrack

DATA = Path(os.environ.get("VALUEFN_DATA", Path(__file__).parents[2] / "shared" / "data"))
SWEEPS = 2


def entry(call):
    return timing.Entry("", lambda: None, lambda _: call())


def by_mdpax(shelf_life, most_order, batch):
    from mdpax.problems.perishable_inventory.de_moor_single_product import (
        DeMoorSingleProductPerishable,
    )
    from mdpax.solvers.value_iteration import ValueIteration

    problem = DeMoorSingleProductPerishable(
        max_useful_life=shelf_life, max_order_quantity=most_order, issue_policy="fifo"
    )
    solver = ValueIteration(problem, gamma=0.99, max_batch_size=batch, verbose=0)
    first = solver.values

    def sweeps():
        solver.values = first
        for _ in range(SWEEPS):
            solver.values, _ = solver._iteration_step()
        return np.asarray(solver.values)

    sweeps()
    return sweeps


def sweeps():
    timing.header(
        "Perishable inventory", "Million outcomes/s", "mdpax's", "Ratio", "Whole solve, s"
    )
    for shelf_life, most_order in ((3, 10), (4, 14), (5, 10)):
        model = perishable_inventory(shelf_life, most_order)
        stepwise = model.replace(horizon=SWEEPS)
        peers = [entry(by_mdpax(shelf_life, most_order, batch)) for batch in (64, 1024, 8192)]
        best = min(peers, key=lambda peer: peer.once()[0])
        np.testing.assert_allclose(-best.once()[1], vf.solve(stepwise).values[0], rtol=1e-5)
        ours, theirs = timing.take_turns([entry(lambda m=stepwise: vf.solve(m)), best])
        millions = SWEEPS * model.n_states * (most_order + 1) * 101 / 1e6
        timing.row(
            f"{model.n_states:,} states",
            *(f"{millions / ours:.0f}", f"{millions / theirs:.0f}", f"{theirs / ours:.1f}"),
            f"{vf.solve(model).seconds:.2g}",
        )


def memory(started=lambda: None):
    model, began = perishable_inventory(8, 7, most_demand=15), time.perf_counter()
    solution = vf.solve(model, max_iter=2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = time.perf_counter() - began
    size = f"{model.n_states:,} states, {solution.iterations} iterations"
    return f"{size}: {peak:.2f} GB, {seconds:.0f} s"


def by_msdm(stored):
    """msdm is handed tables, so that it spends no time on the car's physics."""
    from msdm.algorithms import LRTDP
    from msdm.core.distributions import DictDistribution
    from msdm.core.mdp import QuickMDP

    matrix, n_actions, end = stored.transitions, stored.n_actions, -1
    table = {}
    for row in range(matrix.shape[0]):
        span = slice(*matrix.indptr[row : row + 2])
        chances = dict(zip(matrix.indices[span].tolist(), matrix.data[span].tolist(), strict=True))
        left = 1 - sum(chances.values())
        table[divmod(row, n_actions)] = DictDistribution(
            chances | ({end: left} if left > 1e-9 else {})
        )
    table |= {(end, action): DictDistribution({end: 1.0}) for action in range(n_actions)}
    starts = {int(state): stored.start[state] for state in np.flatnonzero(stored.start)}
    model = QuickMDP(
        next_state_dist=lambda state, action: table[state, action],
        reward=lambda state, action, reached: 0.0 if state == end else -1.0,
        actions=tuple(range(n_actions)),
        initial_state_dist=DictDistribution(starts),
        is_absorbing=lambda state: state == end,
        discount_rate=1.0,
    )
    planner = LRTDP(
        heuristic=lambda state: 0.0, bellman_error_margin=1e-4, iterations=10**6, seed=0
    )
    return lambda: -planner.plan_on(model).initial_value


def search():
    print()
    timing.header("Track", "Visited", "Functions, ms", "Stored, ms", "msdm's ms", "Ratio", "Stored")
    for name in ("barto-small", "barto-big"):
        model = racetrack(DATA / "racetrack" / f"{name}.track")
        stored, solution = model.stored(), vf.solve(model, tol=1e-4)
        peer = by_msdm(stored)
        assert abs(peer() - solution.value) < 1e-2
        calls = [lambda m=m: vf.solve(m, "rtdp", tol=1e-4) for m in (model, stored)]
        *ours, theirs = timing.take_turns([*map(entry, calls), entry(peer)])
        times = map(timing.milliseconds, (*ours, theirs))
        timing.row(name, f"{solution.visited:,}", *times, *(f"{theirs / own:.0f}" for own in ours))


def run():
    print(timing.in_child(memory), end="\n\n")  # first, while this process is small
    sweeps()
    search()
