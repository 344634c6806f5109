"""The seven promises, over one small model of every family."""

import dataclasses
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf

# A machine that wears out. Repairing at wear 1 is best, and the value of a new one is worked out
# from v0 = 1 + g (v0 + v1) / 2 and v1 = -1 + g v0.
DISCOUNT = 0.9
TRANSITIONS = np.array([[[0.5, 0.5], [1, 0], [1, 0]], [[0, 1], [1, 0], [0, 1]]])
REWARDS = np.array([[1.0, -2, -3], [-0.5, -1, -3]])
MACHINE = (1 - DISCOUNT / 2) / (1 - DISCOUNT / 2 - DISCOUNT**2 / 2)
GOLDEN = (1 + 5**0.5) / 2  # the Riccati root of x' = x + u with unit costs


def payoffs(table, as_costs):
    return {"costs": -table} if as_costs else {"rewards": table}


def stored(scale, as_costs, data):
    return vf.MDP(TRANSITIONS, **payoffs(scale * data, as_costs), discount=DISCOUNT, start=0)


def implicit(scale, as_costs, data):
    table = (-scale if as_costs else scale) * data

    def outcomes(state, action):
        return [(p, k, table[state, action]) for k, p in enumerate(TRANSITIONS[state, action])]

    return vf.ImplicitMDP(
        outcomes, range(3), start=0, shape=2, minimize=as_costs, discount=DISCOUNT
    )


def hidden(scale, as_costs, data):
    given = payoffs(scale * data, as_costs)
    return vf.POMDP(TRANSITIONS, np.eye(2), **given, discount=DISCOUNT, start=0)


def linear(scale, as_costs, data):
    system = vf.LinearSystem(1, 1, initial_mean=data[0, :1])
    return vf.LQR(system, state_cost=scale, action_cost=scale)


def nonlinear(scale, as_costs, data):
    return vf.ControlProblem(
        lambda x, u: x + np.sinh(u), lambda x, u: scale * (x**2 + np.sinh(u) ** 2),
        start=data[0, :1], horizon=40,
    )  # fmt: skip


@dataclasses.dataclass
class Family:
    build: Callable
    method: str
    truth: float
    first_state: object = 0
    is_proved: bool = True

    def model(self, scale=1.0, as_costs=False, data=REWARDS):
        return self.build(scale, as_costs, data)

    def solve(self, model=None, **options):
        return vf.solve(self.model() if model is None else model, self.method, **options)


FAMILIES = {
    "stored": Family(stored, "value_iteration", MACHINE),
    "sweeps": Family(implicit, "value_iteration", MACHINE),
    "rtdp": Family(implicit, "rtdp", MACHINE),
    "point_based": Family(hidden, "point_based", MACHINE),
    "exact": Family(hidden, "exact", MACHINE),
    "linear": Family(linear, "auto", GOLDEN, [1.0], is_proved=False),
    "nonlinear": Family(nonlinear, "auto", GOLDEN, [1.0], is_proved=False),
}


@pytest.fixture(params=FAMILIES.values(), ids=FAMILIES)
def family(request):
    return request.param


def test_an_approximate_solution_can_be_plotted_and_tabulated(tmp_path):
    found = vf.solve(FAMILIES["stored"].model(), "approximate_lp", features=np.eye(2))
    vf.report(found, tmp_path / "page.html")
    vf.save(found, tmp_path / "policy.csv")
    assert float((tmp_path / "policy.csv").read_text().split()[1].split(",")[2]) == pytest.approx(
        MACHINE
    )


def test_it_is_right_and_has_the_common_fields(family):
    solution = family.solve()
    assert solution.converged is True
    assert solution.value == pytest.approx(family.truth, rel=1e-4)
    assert (type(solution.iterations), type(solution.method)) == (int, str)
    assert 0 < solution.seconds < 600
    assert len(repr(solution).splitlines()) <= 4
    assert vf.evaluate(family.model(), solution).value == pytest.approx(family.truth, rel=1e-4)


def test_or_it_raises(family):
    with pytest.raises(vf.ModelError):
        family.solve(family.model(data=REWARDS * np.nan))
    with pytest.raises((vf.ModelError, TypeError), match="method"):
        vf.solve(family.model(), "simplex")
    with pytest.raises(TypeError, match="features"):
        family.solve(features=np.eye(2))
    with pytest.raises(vf.ConvergenceError) as caught:
        family.solve(tol=1e-200)
    assert caught.value.solution.value == pytest.approx(family.truth, rel=1e-4)


@pytest.mark.parametrize("limit", [{}, {"max_iter": 1}, {"time_limit": 0}])
def test_bounds_hold_wherever_it_stops(family, limit):
    solution = family.solve(**limit)
    assert not solution.converged or solution.value == pytest.approx(family.truth, rel=1e-4)
    assert solution.iterations <= limit.get("max_iter", np.inf)
    if family.is_proved:
        assert solution.lower - 1e-14 <= family.truth <= solution.upper + 1e-14
    else:
        assert not hasattr(solution, "lower")


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_do_not_matter(family, scale):
    plain, scaled = family.solve(), family.solve(family.model(scale))
    assert scaled.value / scale == pytest.approx(plain.value, rel=1e-7)
    assert_allclose(scaled.act(family.first_state), plain.act(family.first_state))


def test_models_are_immutable_and_everything_pickles(family, tmp_path):
    data = REWARDS.copy()
    model = family.model(data=data)
    data *= 3
    solution = family.solve(pickle.loads(pickle.dumps(model)).replace())
    assert solution.value == family.solve().value
    vf.save(solution, tmp_path / "solution.npz")
    for copy in (pickle.loads(pickle.dumps(solution)), vf.load(tmp_path / "solution.npz")):
        assert copy.value == solution.value
        assert_array_equal(copy.act(family.first_state), solution.act(family.first_state))


def value_of(name):
    return FAMILIES[name].solve(threads=2).value


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("name", FAMILIES)
def test_runs_repeat_on_any_threads_and_after_a_fork(name):
    family = FAMILIES[name]
    model, solution = family.model(), family.solve(threads=1)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(value_of, [name] * 3)) == {solution.value}
    if hasattr(os, "fork"):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(value_of, [name]).get(timeout=120) == solution.value
    seeds = 5, np.random.default_rng(5)
    first, second = (vf.simulate(model, solution, 400, seed=seed) for seed in seeds)
    assert_array_equal(first.returns, second.returns)
    low, high = first.interval
    assert abs(first.mean - family.truth) <= high - low + 1e-6


def test_progress_is_shown_and_can_stop_the_work(family):
    def stop(progress):
        assert 0 <= progress.fraction <= 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        family.solve(progress=stop)


def endless_chain(state, action):
    yield 1.0, state + 1, 1.0


LONG_JOBS = {
    "sweeps": lambda size: vf.solve(vf.gallery.perishable_inventory(3, 1 + 200 * size)),
    "rtdp": lambda size: vf.solve(
        vf.ImplicitMDP(endless_chain, [0], start=0, minimize=True, discount=1),
        max_iter=None if size else 2, max_states=10**9,
    ),
    "point_based": lambda size: vf.solve(vf.gallery.rock_sample(*[3 + 4 * size] * 2), tol=1e-7),
    "nonlinear": lambda size: vf.solve(vf.gallery.acrobot(5 + 200_000 * size)),
    "learning": lambda size: vf.learn.q_learning(vf.gallery.forest(5, 0.9), steps=9 + 1e12 * size),
}  # fmt: skip


@pytest.mark.parametrize("job", LONG_JOBS.values(), ids=LONG_JOBS)
def test_ctrl_c_stops_long_work(job):
    job(0)  # so that the interrupt meets the work, and not the compiler
    # The second turns a lost interrupt into a failure, where it would be a hang.
    timers = [threading.Timer(wait, signal.raise_signal, [signal.SIGINT]) for wait in (1, 30)]
    began = time.monotonic()
    for timer in timers:
        timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            job(1)
        assert time.monotonic() - began < 30, "the first interrupt was lost"
    finally:
        for timer in timers:
            timer.cancel()


def test_ctrl_c_is_heard_when_it_lands_in_a_finaliser():
    class Litter:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def litter_once(progress):
        if progress.iterations == 1:
            Litter()
        time.sleep(0.01)

    model, hook = vf.gallery.maze(30, discount=0.999), sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        vf.solve(model, "value_iteration", progress=litter_once)
    assert sys.unraisablehook is hook


def test_costs_are_minimised_and_come_back_as_costs(family):
    costs, rewards = family.solve(family.model(as_costs=True)), family.solve()
    assert costs.value == pytest.approx((-1 if family.is_proved else 1) * family.truth, rel=1e-4)
    assert_allclose(costs.act(family.first_state), rewards.act(family.first_state))
