"""Matrix-free sweeps, against the stored solver and against fractions."""

import itertools
import math
import pickle
from collections import namedtuple
from fractions import Fraction

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.gallery.large import perishable_inventory

Yard = namedtuple("Yard", ["stock", "mood"])


@numba.njit
def trade(state, order):
    for demand in range(3):
        left = max(state.stock + order - demand, 0)
        reward = 2.0 * min(demand, state.stock + order) - order - 0.3 * left
        yield 0.3 + 0.1 * (demand == state.mood) - 0.01, Yard(left, demand), reward
    yield 0.03, None, 1.0


@numba.njit
def orders(state):
    return range(5 - state.stock, -1, -1)


def yard(compiled=True, **options):
    outcomes, actions = (trade, orders) if compiled else (trade.py_func, orders.py_func)
    return vf.ImplicitMDP(outcomes, actions, start=Yard(0, 1), shape=(6, 3), **options)


def stored(model, **options):
    rules = model._rules.uncompiled()
    everywhere = vf.MDP.from_function(
        rules.outcomes, rules.actions, start=list(model.states), minimize=model.minimize, **options
    )
    return everywhere.replace(start=dict(model.start))


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("method", ["auto", "value_iteration"])
@pytest.mark.parametrize(
    "options",
    [
        {"discount": 0.95},
        {"discount": 0.9, "terminal": [Yard(4, 0), Yard(2, 2)]},
        {"horizon": 7, "final_values": lambda state: -state.stock},
    ],
)
def test_sweeps_agree_with_the_stored_model(options, method, compiled):
    model = yard(compiled, **options)
    found, exact = vf.solve(model, method), vf.solve(stored(model, **options))
    assert found.converged
    assert_allclose(found.values, exact.values, rtol=0, atol=found.error_bound + exact.error_bound)
    assert found.lower <= exact.upper
    assert exact.lower <= found.upper
    assert found.to_frame().drop(columns="value").equals(exact.to_frame().drop(columns="value"))
    assert found.act(Yard(0, 1), 0) == exact.act(Yard(0, 1), 0)
    assert found.value_at((3, 1), 2) == pytest.approx(exact.value_at((3, 1), 2))


def test_perishable_stock_is_sold_oldest_first_and_threads_change_nothing():
    model = perishable_inventory(3, 5, most_demand=30, discount=0.9)
    _, reached, cost = list(model._rules.outcomes((4, 3, 2), 5))[3]
    assert (reached, cost) == ((5, 4, 2), 3 * 5 + 6)
    assert list(model._rules.outcomes((4, 3, 2), 0))[1][2] == 7 + 7
    large = perishable_inventory(3, 15, most_demand=30, discount=0.9)
    one, two = (vf.solve(large, threads=threads) for threads in (1, 2))
    assert_array_equal(one.values, two.values)
    assert_allclose(vf.solve(model).values, vf.solve(stored(model, discount=0.9)).values, rtol=1e-7)


@pytest.mark.parametrize("discount", [0.5, 0.999, 0.999999])
@pytest.mark.parametrize("seed", range(4))
def test_the_bound_holds_in_exact_arithmetic(seed, discount):
    random = np.random.default_rng(seed)
    chances = random.dirichlet(np.ones(2), (2, 2)) * (1 + 1e-7)
    rewards = random.normal(size=(2, 2, 2)) * 10.0 ** random.integers(-9, 9)

    def outcomes(state, action):
        return zip(chances[state, action], range(2), rewards[state, action], strict=True)

    def worth(policy):
        rows = [[Fraction(p) for p in chances[s, a]] for s, a in enumerate(policy)]
        P = [[p / sum(row) for p in row] for row in rows]
        r = [
            sum(P[s][k] * Fraction(rewards[s, a, k]) for k in (0, 1)) for s, a in enumerate(policy)
        ]
        (a, b), (c, d) = ([(s == k) - Fraction(discount) * P[s][k] for k in (0, 1)] for s in (0, 1))
        return (d * r[0] - b * r[1]) / (a * d - b * c), (a * r[1] - c * r[0]) / (a * d - b * c)

    best = max(map(worth, itertools.product(range(2), repeat=2)), key=sum)
    model = vf.ImplicitMDP(outcomes, range(2), start=0, shape=2, discount=discount)
    for limit in (1, 2, None):
        found = vf.solve(model, max_iter=limit)
        assert all(
            abs(Fraction(v) - e) <= found.error_bound
            for v, e in zip(found.values, best, strict=True)
        )
        assert found.lower <= best[0] <= found.upper
    assert found.error_bound <= 1e-8 * abs(found.values).max()


def test_a_huge_penalty_that_is_avoided_blurs_nothing():
    def outcomes(state, action):
        yield 1.0, state, [1.0, -1e18, -math.inf][action]

    found = vf.solve(vf.ImplicitMDP(outcomes, range(3), start=0, shape=2, discount=0.9))
    assert found.value == pytest.approx(10, abs=1e-7)


def test_a_stopped_solve_is_saved_and_resumed(tmp_path):
    model = yard(discount=0.99)
    whole = vf.solve(model, "value_iteration")
    part = vf.solve(model, "value_iteration", max_iter=whole.iterations // 2)
    assert not part.converged
    assert not vf.solve(model, time_limit=0).converged
    vf.save(part, tmp_path / "part.npz")
    loaded = vf.load(tmp_path / "part.npz")
    assert_array_equal(loaded.values, part.values)
    assert loaded.act(Yard(1, 1)) == part.act((1, 1))
    rest = vf.solve(pickle.loads(pickle.dumps(model)), "value_iteration", initial=loaded)
    assert rest.iterations <= whole.iterations // 2 + 2
    assert_allclose(rest.values, whole.values, rtol=1e-7)


@pytest.mark.parametrize("options", [{"discount": 0.9}, {"horizon": 4}, {"discount": 1}])
@pytest.mark.parametrize(
    "policy",
    [
        lambda state: min(2, 5 - state.stock),
        lambda state, t=0: min(t, 5 - state.stock),
        lambda state: {0: 0.5, 1: 0.5} if state.stock < 5 else 0,
        dict.fromkeys(itertools.product(range(6), range(3)), 0),
    ],
)
def test_policies_are_evaluated_as_on_the_stored_model(policy, options):
    model = yard(**options)
    exact = vf.evaluate(stored(model, **options), policy)
    assert vf.evaluate(model, policy).value == pytest.approx(exact.value)
    best = vf.solve(model)
    assert vf.evaluate(model, best).value == pytest.approx(best.value)


def test_indices_follow_the_sorted_actions():
    def outcomes(state, action):
        yield 1.0, state, {"b": 1, "a": 2}[action] * (state + 1)

    model = vf.ImplicitMDP(outcomes, ["b", "a"], start=0, shape=2, discount=0.5)
    best = vf.solve(model)
    assert (list(best.actions), best.policy.tolist()) == (["a", "b"], [0, 0])
    assert_allclose(vf.evaluate(model, [1, 0]).values, [2, 8])
    with pytest.raises(vf.ModelError, match="state 0, action 'c', which is not offered"):
        vf.evaluate(model, lambda state: "c")


@numba.njit
def faulty(state, fault):
    is_bad = state == (2, 1)
    if is_bad and fault == 0:
        raise ValueError("no stock")
    reached = (state[0], 3 if fault == 1 else -1) if is_bad and fault in (1, 2) else state
    yield 0.9 if is_bad and fault == 3 else 1.0, reached, math.nan if is_bad and fault == 4 else 1.0
    if is_bad and fault == 5:
        yield -0.5, state, 0.0
        yield 0.5, state, 0.0


@pytest.mark.parametrize("outcomes", [faulty, faulty.py_func])
@pytest.mark.parametrize(
    ("fault", "message"),
    list(enumerate(["no stock", r"\(2, 3\)", r"\(2, -1\)", "sum to 0.9", "reward nan", "-0.5"])),
)
def test_faults_name_the_state_and_the_action(outcomes, fault, message):
    model = vf.ImplicitMDP(outcomes, [9, fault], start=(2, 1), shape=(40, 3), discount=0.9)
    with pytest.raises(vf.ModelError, match=rf"state \(2, 1\), action {fault}") as caught:
        vf.solve(model)
    assert caught.match(message)
    if fault not in (1, 2):
        with pytest.raises(vf.ModelError, match=rf"state \(2, 1\), action {fault}"):
            vf.solve(model, "rtdp", heuristic=lambda state: 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (6,)}, "has not as many fields"),
        ({"shape": (6, 1)}, r"start state Yard\(stock=0, mood=1\) is outside"),
        ({"shape": (6, 0)}, "Each size in shape"),
        ({"discount": None}, "no criterion"),
        ({"start": {(0, 0): 0.5}}, "sum to 0.5"),
        ({"shape": (10**6, 10**6)}, "at most 2,000,000,000 states"),
        ({"discount": 1}, 'Use method="rtdp"'),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(vf.ModelError, match=message):
        vf.solve(yard(discount=0.9).replace(**options), "value_iteration")


def test_the_limit_of_a_stored_model_points_here():
    with pytest.raises(vf.ModelError, match="ImplicitMDP"):
        vf.MDP.from_function(lambda s, a: [(1, s + 1, 0)], [0], start=0, discount=0.5, max_states=9)
