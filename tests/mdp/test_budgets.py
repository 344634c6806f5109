"""Budgets, against the whole occupancy LP written out and given to SciPy."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import valuefn as vf

EXAMPLES = Path(__file__).parents[2] / "examples"


def random_case(seed, n_limits, size=12, **criterion):
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.full(size, 0.2), (size, 3))
    moves = (moves + 1e-4) / (1 + size * 1e-4)  # SciPy drops very small entries
    model = vf.MDP(moves, rng.normal(size=(size, 3)), start=0, **criterion)
    return model, moves, rng.random((n_limits, size, 3))


def whole_lp(model, moves, usages, bounds, goal=None):
    size = model.n_states
    leave, arrive = np.kron(np.eye(size), np.ones(3)), moves.reshape(-1, size).T
    steps, rewards = model.horizon or 1, (model.rewards if goal is None else goal).ravel()
    flows, supply = leave - model.discount * arrive, model.start
    if model.average:
        flows, supply = np.vstack([flows, np.ones(3 * size)]), np.append(np.zeros(size), 1)
    elif model.horizon:
        flows = np.kron(np.eye(steps), leave) - np.kron(
            np.eye(steps, k=-1), model.discount * arrive
        )
        supply = np.append(supply, np.zeros((steps - 1) * size))
    limited = np.tile(np.reshape(usages, (-1, 3 * size)), steps)
    return linprog(-np.tile(rewards, steps), limited, bounds, flows, supply)


def uniform_usage(model, moves, usages):
    mixed = np.full((model.n_states, 3), 1 / 3)
    return np.array([vf.evaluate(model.replace(rewards=u), mixed).value for u in usages])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_limits", [1, 3])
@pytest.mark.parametrize(
    "criterion", [{"discount": 0.95}, {"horizon": 5, "discount": 0.9}, {"average": True}], ids=str
)
def test_value_and_prices_are_those_of_the_whole_lp(seed, n_limits, criterion):
    model, moves, usages = random_case(seed, n_limits, **criterion)
    bounds = 0.95 * uniform_usage(model, moves, usages)
    form = "per_step" if model.average else "total"
    limits = [vf.Limit(u, **{form: b}) for u, b in zip(usages, bounds, strict=True)]
    solution, truth = vf.solve(model, limits=limits), whole_lp(model, moves, usages, bounds)
    assert solution.converged
    assert solution.lower - 1e-9 <= -truth.fun <= solution.upper + 1e-9
    assert solution.upper - solution.lower < 1e-6
    assert_allclose(solution.shadow_prices, -truth.ineqlin.marginals, atol=1e-5)
    assert (solution.usage <= bounds + 1e-9).all()
    chances = solution.action_probabilities
    assert np.count_nonzero(chances.max(axis=-1) < 1) <= n_limits
    assert vf.evaluate(model, chances).value == pytest.approx(solution.value, abs=1e-6)


@pytest.mark.parametrize("form", ["total", "per_step"])
@pytest.mark.parametrize("minimize", [False, True])
def test_shadow_prices_are_finite_differences(form, minimize):
    model, _, usages = random_case(7, 1, discount=0.9)
    model = model.replace(costs=model.rewards) if minimize else model
    amount = 3.5 if form == "total" else 0.35
    below, at, above = (
        vf.solve(model, limits=[vf.Limit(usages[0], **{form: amount + step})])
        for step in (-1e-5, 0, 1e-5)
    )
    assert at.shadow_prices[0] == pytest.approx((above.value - below.value) / 2e-5, rel=1e-5)
    assert (at.shadow_prices[0] < 0) == minimize


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    model, _, usages = random_case(1, 1, discount=0.9)
    plain = vf.solve(model, limits=[vf.Limit(usages[0], total=3.5)])
    model = model.replace(rewards=model.rewards * unit)
    scaled = vf.solve(model, limits=[vf.Limit(usages[0] / unit, total=3.5 / unit)])
    assert_allclose(scaled.action_probabilities, plain.action_probabilities, atol=1e-7)


def test_a_loose_limit_changes_nothing():
    model, _, usages = random_case(2, 1, discount=0.9)
    solution = vf.solve(model, limits=vf.Limit(usages[0], per_step=2))
    assert solution.shadow_prices[0] == 0
    assert (solution.policy == vf.solve(model).policy).all()
    assert pickle.loads(pickle.dumps(solution)).budgets == solution.budgets


def test_final_values_and_an_end_count():
    # Hurrying ends at once and uses 1; each step of waiting costs 1, and ends half the time.
    moves = np.array([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]])
    model = vf.MDP(
        moves, costs=[[1, 0], [0, 0]], discount=1, terminal=[1], start=0, axes="state,action,next"
    )
    limits = [vf.Limit([[0, 1], [0, 0]], total=0.25)]
    assert vf.solve(model, limits=limits).value == pytest.approx(0.75 * 2)
    once = model.replace(horizon=1, final_values=[10, 0])
    assert vf.solve(once, limits=limits).value == pytest.approx(0.75 * 6)


def test_a_limit_is_not_kept_by_never_arriving():
    def outcomes(place, way):
        yield 1.0, place if way == "idle" else None, {"idle": 1, "slow": 5, "toll": 2}[way]

    model = vf.MDP.from_function(
        outcomes, ["idle", "slow", "toll"], start=0, minimize=True, discount=1
    )
    solution = vf.solve(model, limits=[vf.Limit([[0, 0, 1]], total=0.5)])
    assert solution.value == pytest.approx(3.5)
    assert solution.shadow_prices[0] == pytest.approx(-3)


def one_place(ways, **criterion):
    """Each way has a reward, and says whether it stays."""

    def outcomes(place, way):
        yield 1.0, place if ways[way][1] else None, ways[way][0]

    return vf.MDP.from_function(outcomes, range(len(ways)), start=0, **criterion)


def test_a_free_loop_that_uses_the_budget_is_left():
    model = one_place([(0, True), (-5, False), (-2, False)], discount=1)
    solution = vf.solve(model, limits=[vf.Limit([[1, 0, 4]], total=1)])
    assert solution.value == pytest.approx(-5 + 3 / 4)


def test_a_limit_can_be_kept_by_resting_for_ever():
    model = one_place([(0, True), (1, False)], discount=1)
    solution = vf.solve(model, limits=[vf.Limit([[0, 1]], total=0)])
    assert (solution.value, solution.act(0)) == (0, 0)
    with pytest.raises(vf.ConvergenceError, match="toss of a coin"):
        vf.solve(model, limits=[vf.Limit([[0, 1]], total=0.5)])


def test_with_no_discount_nothing_is_used_in_an_absorbing_state():
    moves = [np.array([[0.5, 0.5], [0, 1]]), np.eye(2)[[1, 1]]]
    model = vf.MDP(moves, costs=[[1, 4], [0, 0]], discount=1)
    solution = vf.solve(model.replace(start=0), limits=[vf.Limit(np.ones((2, 2)), total=1.5)])
    assert solution.value == pytest.approx(3)


def test_an_infinite_total_is_refused():
    model = one_place([(1, True), (0, False)], discount=1)
    with pytest.raises(vf.ModelError, match="stay for ever around state 0"):
        vf.solve(model, limits=[vf.Limit([[1, 0]], total=10)])


def test_an_average_is_led_into_one_loop_or_needs_a_coin():
    moves = [np.eye(2), np.eye(2)[::-1]]
    model = vf.MDP(moves, [[2, -9], [1, -9]], average=True, start=0)
    # At a price of 1 both loops tie, and the best policy keeps to the second alone.
    assert vf.solve(model, limits=[vf.Limit([[1, 1], [0, 1]], per_step=0)]).value == pytest.approx(
        1
    )
    tied = model.replace(rewards=[[1, -9], [1, -9]], start=[0.5, 0.5])
    assert vf.solve(tied, limits=[vf.Limit([[1, 1], [0, 1]], per_step=2)]).value == pytest.approx(1)
    with pytest.raises(vf.ConvergenceError, match="toss of a coin"):
        vf.solve(model, limits=[vf.Limit([[1, 1], [0, 1]], per_step=0.5)])


@pytest.mark.parametrize("huge", [1e9, 1e15])
@pytest.mark.parametrize("seed", range(3))
def test_a_ruinous_or_wasteful_action_blurs_nothing(seed, huge):
    model, moves, usages = random_case(seed, 2, discount=0.9)
    bounds = uniform_usage(model, moves, usages)
    best = -whole_lp(model, moves, usages, bounds).fun
    for reward, use in (5, huge), (-huge, -1):
        wider = vf.MDP(
            np.concatenate([moves, moves[:, :1]], axis=1),
            np.column_stack([model.rewards, np.full(12, reward)]),
            discount=0.9,
            start=model.start,
        )
        limits = [
            vf.Limit(np.column_stack([usage, np.full(12, use)]), total=bound)
            for usage, bound in zip(usages, bounds, strict=True)
        ]
        solution = vf.solve(wider, limits=limits)
        assert solution.value == pytest.approx(best, abs=1e-6)
        assert (solution.usage <= np.add(bounds, 1e-7)).all()


def test_the_price_of_a_limit_at_its_least_is_no_less_than_the_slope():
    for seed in range(25):
        rewards, usage = np.random.default_rng(seed).random((2, 1, 6))
        usage -= usage.min()
        slope = max((rewards - rewards[usage == 0])[usage > 0] / usage[usage > 0])
        model = vf.MDP([np.eye(1)] * 6, rewards, discount=0.5, start=0)
        assert vf.solve(model, limits=[vf.Limit(usage, total=0)]).shadow_prices >= slope - 1e-6


def test_many_tied_states_are_settled_but_for_one():
    model = vf.MDP([np.eye(50)] * 2, [[0, 1]] * 50, discount=0.5, start=np.full(50, 0.02))
    solution = vf.solve(model, limits=[vf.Limit([[0, 1]] * 50, per_step=0.33)])
    assert solution.value == pytest.approx(0.66)
    assert np.count_nonzero(solution.action_probabilities.max(axis=1) < 1) == 1


@pytest.mark.parametrize("n_limits", [1, 2])
def test_an_infeasible_limit_names_the_least_that_is_feasible(n_limits):
    model, moves, usages = random_case(3, n_limits, discount=0.9)
    others = [vf.Limit(usage, total=3.5) for usage in usages[:-1]]
    with pytest.raises(vf.ModelError, match="least that is feasible") as error:
        vf.solve(model, limits=[*others, vf.Limit(usages[-1], total=0.1)])
    least = float(re.search(r"feasible is (.*)\.$", str(error.value))[1])
    truth = whole_lp(model, moves, usages[:-1], [3.5] * len(others), goal=-usages[-1])
    assert least == pytest.approx(truth.fun, rel=1e-6)
    assert vf.solve(model, limits=[*others, vf.Limit(usages[-1], total=least)]).converged


def test_a_limit_of_nothing_is_kept_exactly():
    model = vf.load(EXAMPLES / "bridge_crew.csv", discount=0.95, start="good")
    solution = vf.solve(model, limits=[vf.Limit("crew days", total=0)])
    assert solution.usage[0] == 0
    assert solution.value == pytest.approx(vf.evaluate(model, lambda state: "wait").value)


def test_bad_limits_are_refused():
    model, _, usages = random_case(0, 1, discount=0.9)
    for changed, usage, message in [
        (model.replace(start=None), usages[0], "Give start"),
        (model, usages[0].T, r"shape \(3, 12\)"),
        (model, usages[0] * np.nan, "state 0, action 0 is nan"),
        (model, "hours", "no extra column 'hours'"),
        (model.replace(average=True), usages[0], "per step"),
    ]:
        with pytest.raises(vf.ModelError, match=message):
            vf.solve(changed, limits=[vf.Limit(usage, total=1)])
    with pytest.raises(vf.ModelError, match="either total= or per_step="):
        vf.Limit(usages[0])


def long_table(hours):
    return pd.DataFrame(
        {
            "state": ["a", "a", "a", "b"],
            "action": ["go", "go", "stay", "stay"],
            "next_state": ["a", "b", "a", "b"],
            "probability": [0.25, 0.75, 1, 1],
            "reward": [1, 1, 0, 0],
            "Hours (h)": hours,
            "remark": ["see 1,5", "", "fine", "x"],
        }
    )


def hours_used(model):
    return vf.solve(model, limits=[vf.Limit("hours", total=99)]).usage[0]


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".parquet", ".npz"])
def test_an_extra_column_is_a_mean_over_outcomes_and_is_saved(ending, tmp_path):
    long_table([8, 4, None, None]).to_csv(tmp_path / "in.csv", index=False)
    model = vf.load(tmp_path / "in.csv", horizon=1, start="a")
    vf.save(model, tmp_path / f"out{ending}")
    assert hours_used(model) == hours_used(vf.load(tmp_path / f"out{ending}", horizon=1)) == 5


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("heading", ["=1+1", 'a, "b" <c>', "Stunden à 5 €", "time"])
def test_an_extra_heading_stays_text(heading, ending, tmp_path):
    table = long_table([2, 2, 0, 0]).rename(columns={"Hours (h)": heading})
    vf.save(vf.MDP.from_table(table, horizon=1, start="a"), tmp_path / f"out{ending}")
    again = vf.load(tmp_path / f"out{ending}", horizon=1)
    assert vf.solve(again, limits=[vf.Limit(heading, total=9)]).budgets[0][:4] == (
        heading,
        False,
        9,
        2,
    )
    if ending == ".csv":
        assert b",=" not in (tmp_path / "out.csv").read_bytes()


def test_the_table_of_rewards_may_have_the_column():
    table = long_table([2, 2, 0, 0])
    prices = table.loc[1:, ["state", "action", "reward", "Hours (h)"]]
    assert hours_used(vf.MDP.from_table(table.iloc[:, :4], prices, horizon=1, start="a")) == 2


@pytest.mark.parametrize(
    ("hours", "message"),
    [([8, None, 0, 0], "some of its rows"), ([8, 8, "two", 0], "row 2.*'two' is not a number")],
)
def test_a_faulty_extra_column_matters_only_when_it_is_limited(hours, message):
    model = vf.MDP.from_table(long_table(hours), horizon=1, start="a")
    assert vf.solve(model).value == 1
    with pytest.raises(vf.ModelError, match=message):
        hours_used(model)


def test_a_saved_solution_keeps_its_budgets(tmp_path):
    model = vf.load(EXAMPLES / "bridge_crew.csv", discount=0.95, start="good")
    solution = vf.solve(model, limits=[vf.Limit("crew days", per_step=2.5)])
    vf.save(solution, tmp_path / "plan.npz")
    again = vf.load(tmp_path / "plan.npz")
    assert again.budgets == solution.budgets
    assert_allclose(again.action_probabilities, solution.action_probabilities)
