import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from exact import random_arrays
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf

P, R = random_arrays(1, 5, 3)
R = np.where(np.isfinite(R), R, 0.5)
LABELS = {"states": list("abcde"), "actions": ["x", "y", "z"]}


def wide_indices(array):
    matrix = sp.csr_array(array.reshape(15, 5))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


LAYOUTS = {
    "state first": lambda array: array,
    "nested lists": np.ndarray.tolist,
    "action first": lambda array: array.transpose(1, 0, 2),
    "fortran order": np.asfortranarray,
    "stacked": lambda array: array.reshape(15, 5),
    "csr": lambda array: sp.csr_array(array.reshape(15, 5)),
    "csc matrix": lambda array: sp.csc_matrix(array.reshape(15, 5)),
    "wide indices": wide_indices,
    "dense list": lambda array: list(array.transpose(1, 0, 2)),
    "sparse list": lambda array: [sp.coo_array(m) for m in array.transpose(1, 0, 2)],
    "mixed list": lambda array: [array[:, 0], sp.csr_matrix(array[:, 1]), array[:, 2]],
}


def build(transitions=P, rewards=R, **options):
    return vf.MDP(transitions, rewards, **{"discount": 0.9, **LABELS, **options})


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_model(layout):
    model = build(layout(P))
    assert_allclose(model.transitions.toarray(), P.reshape(15, 5), rtol=1e-15)
    assert_array_equal(model.rewards, R)


@pytest.mark.parametrize("reward_layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_rewards_per_transition_are_averaged(layout, reward_layout):
    rewards = np.random.default_rng(0).integers(-2, 3, P.shape).astype(float)
    expected = (P * rewards).sum(axis=2)
    assert_allclose(build(layout(P), reward_layout(rewards)).rewards, expected, atol=1e-15)
    assert_allclose(build().replace(rewards=reward_layout(rewards)).rewards, expected, atol=1e-15)


def test_large_rewards_of_both_signs_do_not_swamp_a_small_one():
    model = vf.MDP(np.tile([0.25, 0.5, 0.25], (3, 1)), np.tile([1e20, 1, -1e20], (3, 1)), horizon=1)
    assert_array_equal(model.rewards, 0.5)


def test_rewards_per_state_are_earned_on_leaving():
    assert_array_equal(build(rewards=np.arange(5)).rewards[:, 2], np.arange(5))


def test_pandas_objects_with_the_models_labels_are_read_by_label():
    frame = pd.DataFrame(R, LABELS["states"], LABELS["actions"]).iloc[[2, 0, 1, 4, 3], [1, 2, 0]]
    assert_array_equal(build(rewards=frame).rewards, R)
    assert_array_equal(build(rewards=frame["x"]).rewards[:, 1], R[:, 0])


def test_a_cube_is_ambiguous_until_its_axes_are_named():
    cube, rewards = random_arrays(2, 3, 3)
    for given in cube, cube.tolist():
        with pytest.raises(vf.ModelError, match=r"ambiguous.*axes="):
            vf.MDP(given, rewards, discount=0.9)
    turned = vf.MDP(cube.transpose(1, 0, 2), np.ones(3), discount=0.9, axes="action,state,next")
    assert_allclose(turned.transitions.toarray(), cube.reshape(9, 3))


def test_costs_are_minimised_and_come_back_as_costs():
    gains, losses = vf.solve(build()), vf.solve(build(rewards=None, costs=-R))
    assert_array_equal(losses.values, -gains.values)
    assert_array_equal(losses.q_values(), -gains.q_values())
    assert (losses.lower, losses.upper) == (-gains.upper, -gains.lower)


def test_the_row_of_a_forbidden_pair_is_ignored():
    broken, allowed = P.copy(), np.ones((5, 3), bool)
    broken[1, 2], allowed[1, 2] = np.nan, False
    for model in (
        build(broken, np.where(allowed, R, np.nan), allowed=allowed),
        build(broken, np.where(allowed, R, -np.inf)),
        build(broken, None, costs=np.where(allowed, R, np.inf)),
        build(broken, np.where(allowed, R, -np.inf)[:, :, None] + np.zeros(5)),
    ):
        assert_array_equal(model.allowed, allowed)


@pytest.mark.parametrize("terminal", ["e", ["e"], {"e"}, np.arange(5) == 4, "e".__eq__])
def test_a_terminal_state_is_worth_zero_whatever_its_row(terminal):
    broken, absorbing, rewards = P.copy(), P.copy(), R * (np.arange(5) < 4)[:, None]
    broken[4], absorbing[4] = 0, np.eye(5)[4]
    ended = vf.solve(build(broken, rewards, terminal=terminal))
    assert ended.value_at("e") == 0
    assert_allclose(ended.values, vf.solve(build(absorbing, rewards)).values)


@pytest.mark.parametrize("start", ["b", {"b": 1}, [0, 1, 0, 0, 0], np.eye(5)[1] * 1.000001])
def test_the_value_is_from_the_start(start):
    solution = vf.solve(build(start=start))
    assert solution.value == solution.values[1]


def test_a_tuple_is_a_label_and_not_a_distribution():
    model = vf.MDP([np.eye(2)], [1, 2], horizon=1, states=[(1, 0), (0, 1)], start=(1, 0))
    assert vf.solve(model).value == 1


def test_a_row_that_is_nearly_right_is_rescaled():
    assert_allclose(build(P * (1 + 9e-6)).transitions.sum(axis=1), 1, rtol=1e-15)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def out_of_range():
    matrix = sp.csr_array(P.reshape(15, 5))
    matrix.indices[matrix.indptr[5]] = -1
    return matrix


AT = "state 'b', action 'z'"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transitions": changed(P, (1, 2), P[1, 2] * 0.9)}, f"{AT} sum to 0.9, not 1 .1 of 15"),
        ({"transitions": changed(P, (1, 2), P[1, 2] * (1 + 2e-5))}, AT),
        ({"transitions": changed(P, (1, 2), [1.5, -0.5, 0, 0, 0])}, f"{AT} is -0.5"),
        ({"transitions": changed(P, (1, 2, 0), np.nan)}, f"{AT} is nan"),
        ({"transitions": changed(P, (1, 2, 0), np.inf)}, AT),
        ({"transitions": out_of_range()}, f"{AT} has a column index out of range"),
        ({"transitions": P[:, :, :4]}, r"transitions has shape \(5, 3, 4\)"),
        ({"transitions": [sp.eye_array(5), sp.eye_array(4)]}, r"transitions\[1\] has shape"),
        ({"transitions": [[1, 0], [1]]}, "rectangular"),
        ({"transitions": P.astype(complex)}, "real numbers"),
        ({"transitions": []}, "shape"),
        ({"rewards": changed(R, (1, 2), np.nan)}, f"reward for {AT} is nan"),
        ({"rewards": changed(R, (1, 2), np.inf)}, f"reward for {AT} is inf"),
        ({"rewards": None, "costs": changed(R, (1, 2), -np.inf)}, f"cost for {AT} is -inf"),
        ({"rewards": changed(P, (1, 2), np.nan)}, f"reward for {AT} is nan"),
        ({"rewards": changed(R, 1, -np.inf)}, "State 'b' has no allowed action"),
        ({"rewards": R.T}, "Transpose it"),
        ({"rewards": None}, "either rewards"),
        ({"costs": R}, "either rewards"),
        ({"allowed": np.ones(5)}, "allowed has shape"),
        ({"terminal": ["b"]}, "state 'b', action 'x'.*terminal"),
        ({"terminal": ["B"]}, "no state 'B'. Did you mean 'b'"),
        ({"discount": None}, "no criterion"),
        ({"discount": 1.01}, "between 0 and 1"),
        ({"discount": "0.9"}, "must be a number"),
        ({"discount": np.nan}, "must be a number"),
        ({"horizon": 2.5}, "whole number"),
        ({"final_values": np.ones(5)}, "needs a horizon"),
        ({"horizon": 2, "final_values": {"c": np.inf}}, "state 'c' is inf"),
        ({"start": [0.5, 0.4, 0, 0, 0]}, "sum to 0.9"),
        ({"start": {"a": 1.5, "b": -0.5}}, "state 'b' the probability -0.5"),
        ({"states": list("abcdd")}, "'d' appears 2 times"),
        ({"actions": ["x"]}, "1 action labels for 3"),
        ({"axes": "sas"}, "axes must be"),
    ],
)
def test_a_bad_model_is_refused_in_the_users_terms(options, message):
    with pytest.raises(vf.ModelError, match=message):
        build(**options)


def test_a_model_is_cut_off_from_the_callers_arrays():
    transitions, rewards, start = sp.csr_array(P.reshape(15, 5)), R.copy(), np.eye(5)[0]
    model = build(transitions, rewards, start=start)
    for array in transitions.data, rewards, start, model.rewards, model.start:
        array[:] = 7
    assert vf.solve(model).value == vf.solve(build(start="a")).value
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.discount = 0.5


def test_models_and_solutions_pickle():
    solution = vf.solve(build())
    copy = pickle.loads(pickle.dumps(solution))
    assert copy.act("c") == solution.act("c")
    assert not copy.values.flags.writeable
    assert_array_equal(vf.solve(copy.model).values, solution.values)


@pytest.mark.parametrize(
    "changes",
    [
        {"discount": 0.5},
        {"horizon": 4, "final_values": np.arange(5)},
        {"rewards": changed(R, (0, 0), -np.inf), "start": "c"},
        {"rewards": None, "costs": R},
        {"allowed": changed(np.ones((5, 3)), (slice(None), 1), 0)},
        {"transitions": P[::-1]},
        {"terminal": ["a"], "rewards": changed(R, 0, 0)},
        {"states": range(10, 15)},
    ],
)
def test_a_variant_equals_the_model_built_afresh(changes):
    variant, fresh = vf.solve(build().replace(**changes)), vf.solve(build(**changes))
    assert variant.to_frame().equals(fresh.to_frame())
    assert variant.value == fresh.value


def test_a_variant_shares_storage():
    model = build()
    variant = model.replace(rewards=-R, discount=0.1)
    assert variant._problem.stages[0].pairs is model._problem.stages[0].pairs


def test_a_variant_never_pretends_to_bring_back_what_was_dropped():
    without = changed(np.ones((5, 3), bool), (1, 2), False)
    assert not build(allowed=without).replace(rewards=R).allowed[1, 2]
    for model, changes, message in [
        (build(rewards=changed(R, (1, 2), -np.inf)), {"rewards": R}, f"{AT} was forbidden"),
        (build(allowed=without), {"allowed": np.ones((5, 3))}, f"{AT} was forbidden"),
        (build(rewards=np.zeros(5), terminal="a"), {"terminal": None}, "'a' was terminal"),
        (build(rewards=np.zeros(5), terminal="a"), {"rewards": R}, "is terminal"),
        (build(rewards=P), {"transitions": P}, "per transition"),
    ]:
        with pytest.raises(vf.ModelError, match=message):
            model.replace(**changes)


def test_stages_last_for_their_own_horizon():
    step = build(horizon=1)
    chained = vf.MDP.from_stages([step.replace(horizon=2), step], final_values={"a": 3})
    whole = step.replace(horizon=3, final_values={"a": 3})
    assert_array_equal(vf.solve(chained).values, vf.solve(whole).values)
    assert len(chained.stages) == 3


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"horizon": None}, "needs horizon=1"),
        ({"states": range(5)}, "same labels"),
        ({"costs": R}, "all rewards or all costs"),
        ({"discount": 0.5}, "differ in discount"),
    ],
)
def test_stages_must_agree(second, message):
    step = build(horizon=1)
    with pytest.raises(vf.ModelError, match=message):
        vf.MDP.from_stages([step, step.replace(**second)])
