"""Run by test_ranks.py under mpiexec. Each check compares with one process's solution."""

import sys
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose

import valuefn as vf

COMM, FOLDER = MPI.COMM_WORLD, Path(sys.argv[1])


def trade(state, order):
    for demand in range(3):
        left = max(state[0] + order - demand, 0)
        yield 0.33, (left, demand), order + 0.3 * left - 2.0 * min(demand, state[0] + order)
    yield (0.01, None, 1.0) if state[0] > 4 else (0.01, state, 0.0)


def yard(**options):
    def orders(state):
        return range(6 - state[0], -1, -1)

    return vf.ImplicitMDP(trade, orders, start=(5, 1), shape=(7, 3), minimize=True, **options)


def assert_agree(found, exact, span=slice(None)):
    assert found.converged
    assert found.error_bound <= 1e-7 * abs(exact.values).max()
    assert max(found.lower, exact.lower) <= min(found.upper, exact.upper)
    bound = found.error_bound + exact.error_bound
    assert_allclose(found.values, exact.values[..., span], rtol=0, atol=bound)


def stored_models():
    yield vf.gallery.garnet(500, discount=0.95)
    yield vf.gallery.garnet(500, discount=0.999999)
    yield vf.gallery.dense(60, discount=0.9)
    yield vf.gallery.maze(12, discount=0.99)
    yield vf.gallery.inventory(150, discount=0.98).replace(start=7)
    yield vf.gallery.forest(10, horizon=12).replace(final_values=np.arange(10.0))
    yield yard(discount=0.9, terminal=[(6, 2)]).stored()
    yield vf.MDP.from_stages([vf.gallery.garnet(40, horizon=1, seed=k) for k in range(3)])


def check_stored_and_saved():
    path = FOLDER / "model.npz"
    for model in stored_models():
        exact = vf.solve(model)
        found = vf.solve(model, comm=COMM)
        assert_agree(found, exact)
        loss = vf.evaluate(model, found).values - exact.values
        assert abs(loss).max() <= found.policy_loss_bound + 1e-7 * abs(exact.values).max()
        if COMM.rank == 0:
            vf.save(model, path)
        COMM.Barrier()
        block = vf.load(path, comm=COMM)
        assert_agree(vf.solve(block), exact)
        span = slice(*block.cuts[COMM.rank :][:2])
        part = vf.solve(block, gather=False)
        assert_agree(part, exact, span)
        assert list(part.states) == list(model.states[span])
        vf.save(part, FOLDER / f"part{COMM.rank}.npz")
        COMM.Barrier()


def check_policy_sweeps():
    """A wrong halo in these sweeps would cost only time, so the backups are counted."""
    rng = np.random.default_rng(0)
    for size, leak in (97, 0.0), (160, 0.02), (333, 0.0), (50, 0.001):
        steps = rng.integers(-3, 4, (size, 2, 3))

        def walk(state, action, size=size, leak=leak, steps=steps):
            for step in steps[state, action]:
                yield (1 - leak) / 3, int(state + step) % size, np.sin(state * 0.1 + action)
            yield leak, None, 0.0

        model = vf.MDP.from_function(walk, [0, 1], start=0, discount=0.995)
        found, alone = vf.solve(model, comm=COMM), vf.solve(model, "modified_policy_iteration")
        assert_agree(found, alone)
        assert found.iterations <= alone.iterations + 3


def check_implicit():
    def is_full(state):
        return state == (6, 0)

    for options in ({"discount": 0.9999, "terminal": is_full}, {"horizon": 5, "final_values": sum}):
        exact = vf.solve(yard(**options))
        found = vf.solve(yard(**options), comm=COMM)
        assert_agree(found, exact)
        assert found.to_frame().drop(columns="value").equals(exact.to_frame().drop(columns="value"))
    compiled = vf.gallery.perishable_inventory(2, 6, 20)
    assert_agree(vf.solve(compiled, "value_iteration", comm=COMM), vf.solve(compiled))


def check_limits():
    for model in (vf.gallery.maze(12, discount=0.99), vf.gallery.maze(12, horizon=300)):
        exact = vf.solve(model)
        # Only one rank is out of time, and all must stop.
        for limit in ({"max_iter": 2}, {"time_limit": 0 if COMM.rank == COMM.size - 1 else 99}):
            early = vf.solve(model, comm=COMM, **limit)
            assert not early.converged
            assert abs(early.values - exact.values).max() <= early.error_bound
    model = vf.gallery.maze(12, discount=0.99)
    assert vf.solve(model, comm=COMM, initial=vf.solve(model, tol=1e-12)).iterations == 1


def check_faults():
    def leaky(state, action):
        yield 0.5 if state == 8 else 1.0, state, 1.0

    with pytest.raises(vf.ModelError, match=r"state 8, action 0 sum to 0\.5"):
        vf.solve(vf.ImplicitMDP(leaky, [0], start=0, shape=9, discount=0.9), comm=COMM)

    def watcher(progress):
        if COMM.rank == COMM.size - 1:
            raise OSError("the log is full")

    with pytest.raises((OSError, RuntimeError), match="the log is full"):
        vf.solve(vf.gallery.maze(12, discount=0.99), comm=COMM, progress=watcher)
    with pytest.raises(vf.ModelError, match="needs a discount or a horizon"):
        vf.solve(vf.gallery.gambler(), comm=COMM)
    if COMM.size > 1:
        with pytest.raises(vf.ModelError, match="must solve the same model"):
            vf.solve(vf.gallery.forest(9 + COMM.rank, 0.9), comm=COMM)
    path = FOLDER / "damaged.npz"
    if COMM.rank == 0:
        vf.save(vf.gallery.garnet(500, discount=0.9), path)
        content = bytearray(path.read_bytes())
        content[content.index(b"pair_payoffs.npy") + 1003] ^= 1
        path.write_bytes(content)
    COMM.Barrier()
    with pytest.raises(vf.ModelError, match="is damaged"):
        vf.load(path, comm=COMM)


for check in (
    check_stored_and_saved,
    check_policy_sweeps,
    check_implicit,
    check_limits,
    check_faults,
):
    check()
if COMM.rank == 0:
    print(f"checked on {COMM.size}")
