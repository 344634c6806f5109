import itertools
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.implicit import enumeration


class Place(NamedTuple):
    x: int
    y: int


def wander(place, step):
    yield 0.6, Place((place.x + step) % 40, place.y), float(place.x)
    yield 0.0, Place(-1, -1), 0.0
    yield 0.3, Place(place.x, (place.y + 7) % 30), -np.inf if step == 2 and place.y == 0 else 1.0
    yield 0.1, None, 5.0


def steps(place):
    return range(1, 3 + place.x % 2)


def count_down(number, fraction):
    return [(fraction, max(number - 1, 0), -1.0), (1 - fraction, number, -fraction)]


def fractions(number):
    return np.array([0.75, 0.25, 0.75])


def jump(cell, move):
    yield 1, (min(cell[0] + move[0], 3), max(cell[1] - move[1], -(2**62))), cell[0]


def named(number, word):
    yield 1.0, (number + len(word)) % 5, 1.0 * number


def is_origin(number):
    return number == 0


CASES = {
    "named tuples": (wander, steps, {"start": Place(0, 0), "terminal": [Place(5, 7)]}),
    "lists and floats": (
        count_down,
        fractions,
        {"start": {300: 0.5, 7: 0.5}, "terminal": is_origin},
    ),
    "tuple actions": (jump, [(1, 0), (0, 2**61)], {"start": (0, 2**62)}),
    "text actions": (named, ["to", "a"], {"start": 0, "minimize": True}),
}


@pytest.mark.parametrize(("outcomes", "actions", "options"), CASES.values(), ids=CASES)
def test_compiled_functions_give_the_model_that_plain_ones_do(
    outcomes, actions, options, monkeypatch
):
    plain = vf.MDP.from_function(outcomes, actions, discount=0.9, **options)
    monkeypatch.setattr(enumeration, "PythonExplorer", None)
    compiled = vf.MDP.from_function(numba.njit(outcomes), actions, discount=0.9, **options)
    assert list(compiled.states) == list(plain.states) == sorted(plain.states)
    assert list(compiled.actions) == list(plain.actions)
    assert_array_equal(compiled.transitions.toarray(), plain.transitions.toarray())
    assert_array_equal(compiled.rewards, plain.rewards)
    assert_array_equal(compiled.start, plain.start)
    assert vf.solve(compiled).to_frame().equals(vf.solve(plain).to_frame())


def test_a_function_gives_the_model_that_arrays_do():
    def outcomes(age, action):
        if action == "cut":
            return [(1, 0, [0, 1, 2][age])]
        return [(0.1, 0, 4 * (age == 2)), (0.9, min(age + 1, 2), 4 * (age == 2))]

    model = vf.MDP.from_function(outcomes, ["wait", "cut"], start=0, discount=0.9)
    assert_allclose(vf.solve(model).values, [26.244, 29.484, 33.484])


def test_labels_are_kept_and_their_fields_become_columns():
    model = vf.MDP.from_function(wander, steps, start=Place(0, 0), discount=0.9)
    assert Place(-1, -1) not in model.states
    assert not model.allowed[model.states.index((3, 0)), model.actions.index(2)]
    assert list(vf.solve(model).to_frame()) == ["x", "y", "action", "value"]


def test_labels_that_do_not_sort_stay_in_order_of_discovery():
    after = {"new": (1, 2), (1, 2): 3, 3: None}
    model = vf.MDP.from_function(lambda s, a: [(1, after[s], 1)], [None], start="new", horizon=9)
    assert model.states == ["new", (1, 2), 3]
    assert vf.solve(model).value == 3


def test_compiled_functions_on_other_kinds_of_state_still_work():
    halve = numba.njit(lambda size, action: [(1.0, max(size / 2, 0.25), 1.0)])
    assert vf.MDP.from_function(halve, [0], start=1.0, discount=0.5).states == [0.25, 0.5, 1]
    with pytest.warns(UserWarning, match="runs in Python"):
        assert vf.MDP.from_function(halve, [0], start=1, discount=0.5).states == [0.25, 0.5, 1]


both_ways = pytest.mark.parametrize("prepare", [lambda function: function, numba.njit])


@both_ways
def test_an_exception_names_the_state_and_action(prepare):
    def outcomes(state, action):
        yield 1.0, min(state + 1, 5), 1 / (state * action - 6)

    with pytest.raises(vf.ModelError, match="state 3, action 2: ZeroDivisionError") as caught:
        vf.MDP.from_function(prepare(outcomes), [1, 2], start=0, discount=0.9)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@both_ways
def test_a_search_without_end_stops_at_its_limit(prepare):
    def onward(state, action):
        yield 1.0, state + 1, 0.0

    def babble(state, action):
        while True:
            yield 0.0, state, 0.0

    with pytest.raises(vf.ModelError, match=r"more than 5,000 states.*max_states"):
        vf.MDP.from_function(prepare(onward), [0], start=0, discount=0.9, max_states=5000)
    with pytest.raises(vf.ModelError, match="more than 5,000 transitions"):
        vf.MDP.from_function(prepare(babble), [0], start=0, discount=0.9, max_transitions=5000)


@pytest.mark.parametrize(
    ("outcomes", "actions", "message"),
    [
        (lambda s, a: [(0.9, s, 0)], ["go"], "state 'a', action 'go' sum to 0.9"),
        (lambda s, a: [], ["go"], "state 'a', action 'go' sum to 0"),
        (lambda s, a: [(1, s, np.nan)], ["go"], "state 'a', action 'go' is nan"),
        (lambda s, a: [(2, s, 0), (-1, s, 0)], ["go"], "state 'a', action 'go' is -1"),
        (lambda s, a: [(1, s)], ["go"], "action 'go'.*must yield .probability, next_state"),
        (lambda s, a: [(s, 1, 0)], ["go"], "action 'go'.*must yield"),
        (lambda s, a: [(1, [s], 0)], ["go"], "unhashable"),
        (lambda s, a: None, ["go"], "must yield"),
        (lambda s, a: [(1, "b", 0)], lambda s: ["go"] * (s == "a"), "State 'b' has no allowed"),
        (lambda s, a: [(1, s, 0)], lambda s: 1 / 0, "actions failed in state 'a'"),
        (lambda s, a: [(1, s, 0)], lambda s: itertools.count(), "more than 1,000 transitions"),
        (lambda s, a: [(1, s, 0)], 3, "actions must be a sequence"),
    ],
)
def test_bad_functions_are_refused_in_the_users_terms(outcomes, actions, message):
    with pytest.raises(vf.ModelError, match=message):
        vf.MDP.from_function(outcomes, actions, start="a", discount=0.9, max_transitions=1000)


def test_a_start_that_is_terminal_is_worth_nothing():
    model = vf.MDP.from_function(wander, steps, start=(0, 0), terminal=(0, 0), discount=0.9)
    assert vf.solve(model).value == 0
