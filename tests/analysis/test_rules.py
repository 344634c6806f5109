"""Rules: what they find, that they read as they act, and that their loss is right."""

import re

import numpy as np
import pytest
from shown_results import bridge

import valuefn as vf
from valuefn.analysis import drafting, rules

gallery = vf.gallery


def test_the_reorder_point_and_the_level_are_found():
    model = gallery.inventory(100, 0.95)
    solution = vf.solve(model)
    point, level = np.flatnonzero(solution.policy).max(), solution.policy[0]
    rule = vf.explain(solution, features={"stock": lambda state: state})
    assert list(map(str, rule.clauses)) == [
        f"if stock <= {point}: action = {level} - stock",
        f"if stock >= {point + 1}: action = 0",
    ]
    assert (rule.policy == solution.policy).all()
    assert rule.loss <= rule.error_bound


def test_a_derived_feature_finds_the_level_over_two_fields():
    def outcomes(state, order):
        shelf, coming = state
        for demand in 0, 1, 2:
            cost = 3 * (order > 0) + 0.2 * (shelf + coming + order)
            total = shelf + coming + order
            left = max(total - demand, 0)
            yield 1 / 3, (left // 2, left - left // 2), cost + 9 * max(demand - total, 0)

    model = vf.MDP.from_function(
        outcomes, lambda state: range(13 - sum(state)), start=(0, 0), minimize=True, discount=0.95
    )
    solution = vf.solve(model)
    rule = vf.explain(solution, features={"stock": sum})
    assert f"action = {solution.act((0, 0))} - " in str(rule)
    assert len(rule.clauses) == 2
    assert rule.loss <= rule.error_bound


@pytest.mark.parametrize("max_leaves", [1, 3, 8])
@pytest.mark.parametrize(
    "build",
    [
        lambda: gallery.queues(12, 0.99),
        lambda: gallery.car_rental(8),
        lambda: gallery.inventory(30, horizon=8),
        lambda: gallery.gambler(20),
        lambda: gallery.replacement(30, 0.9).replace(average=True),
        bridge,
    ],
)
def test_a_rule_is_allowed_and_its_loss_is_that_of_evaluate(build, max_leaves):
    model = build()
    solution = vf.solve(model)
    rule = vf.explain(solution, max_leaves)
    assert 1 <= len(rule.clauses) <= max_leaves
    assert model.allowed[np.arange(model.n_states), rule.policy].all()
    assert rule.loss == pytest.approx(
        abs(solution.value - vf.evaluate(model, rule).value), abs=rule.error_bound
    )
    assert sum(c.n_states for c in rule.clauses) == (~model.terminal).sum() * (model.horizon or 1)


@pytest.mark.parametrize("sampled", [False, True])
def test_the_printed_rule_is_the_policy(sampled, monkeypatch):
    if sampled:
        monkeypatch.setattr(drafting, "_MOST_ROWS", 100)
        monkeypatch.setattr(rules, "_LARGE", 100)
    model = gallery.queues(15, 0.99)
    solution = vf.solve(model)
    rule = vf.explain(solution)
    assert rule.loss < 0.01 * abs(solution.value)
    for state, allowed in zip(model.states, model.allowed, strict=True):
        (line,) = (
            clause
            for clause in rule.clauses
            if all(eval(text.replace(" = ", " == "), state._asdict()) for text in clause.conditions)
        )
        named = re.findall("reject|first|second", line.action)
        assert rule.act(state) == next(a for a in named if allowed[model.actions.index(a)])


def test_a_costly_state_outweighs_many_that_hardly_matter():
    rewards = np.array([[1e-3, 0]] * 9 + [[0, 100]])
    model = vf.MDP([np.eye(10)] * 2, rewards, discount=0.5)
    assert (vf.explain(vf.solve(model), max_leaves=1).policy == 1).all()


def test_bad_input_is_refused():
    solution = vf.solve(bridge())
    with pytest.raises(TypeError, match="optimal solution"):
        vf.explain(vf.evaluate(bridge(), solution))
    with pytest.raises(vf.ModelError, match="max_leaves"):
        vf.explain(solution, 0)
    with pytest.raises(vf.ModelError, match="Feature 'total' failed in state 'good'"):
        vf.explain(solution, features={"total": sum})
    with pytest.raises(vf.ModelError, match="2 entries for 4 states"):
        vf.explain(solution, features={"age": [1, 2]})


@pytest.mark.parametrize("terminal", [None, ["closed"]])
def test_an_end_with_a_name_leaves_the_other_labels_their_fields(terminal):
    def outcomes(state, order):
        yield 0.05, "closed", 0.0
        for demand in range(4 * (state != "closed")):
            stock = state[0] + order
            profit = 3 * min(stock, demand) - order - 4 * (order > 0) - 0.2 * stock
            yield 0.95 / 4, (max(stock - demand, 0), 1), profit
        if state == "closed":
            yield 0.95, state, 0.0

    def orders(state):
        return range(1 if state == "closed" else 13 - state[0])

    model = vf.MDP.from_function(outcomes, orders, start=(0, 1), discount=1)
    solution = vf.solve(model.replace(terminal=terminal) if terminal else model)
    rule = vf.explain(solution, features={"stock": lambda state: state[0]})
    assert rule.clauses[-1][:2] == (("stock >= 1",), "action = 0")
    assert rule.loss <= rule.error_bound


def test_a_rule_that_never_ends_or_has_no_one_average_says_so():
    allowed = [[True, True], [True, True], [True, False]]
    moves = [np.eye(3)[[1, 1, 2]], np.eye(3)[[0, 2, 2]]]
    model = vf.MDP(moves, [[-1, -2], [-3, -1], [0, 0]], allowed=allowed, discount=1)
    assert "Loses without limit" in str(vf.explain(vf.solve(model), max_leaves=1))
    with pytest.raises(vf.ModelError, match="No rule with max_leaves=1"):
        vf.explain(vf.solve(model.replace(discount=None, average=True)), max_leaves=1)
