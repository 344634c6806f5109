import pickle

import numpy as np
import pytest
from belief_trees import random_arrays, random_model
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import valuefn as vf

STAY = [np.eye(2)]


def test_hearing_the_tiger_on_the_left_moves_the_belief_there():
    tiger = vf.gallery.tiger()
    assert_allclose(tiger.update(tiger.start, "listen", "hear-left"), [0.85, 0.15])
    assert_allclose(tiger.observation_probabilities("tiger-left", "listen"), [0.85, 0.15])


@pytest.mark.parametrize("seed", range(5))
def test_a_history_follows_bayes_rule(seed):
    moves, sensor, _, belief = random_arrays(seed)
    history, expected = [], [belief]
    for action in np.random.default_rng(seed).integers(len(moves), size=6):
        joint = (expected[-1] @ moves[action])[:, None] * sensor[action]
        history.append((action, joint.sum(axis=0).argmax()))
        expected.append(joint[:, history[-1][1]] / joint.sum(axis=0).max())
    assert_allclose(random_model(seed, discount=0.9).track(history), expected, atol=1e-14)


def test_an_impossible_observation_names_itself_and_its_action():
    model = vf.POMDP(
        STAY, np.eye(2), [0, 1], discount=0.9, actions=["look"], observations=["a", "b"]
    )
    with pytest.raises(vf.ModelError, match=r"'b' is impossible after action 'look'"):
        model.update([1, 0], "look", "b")
    with pytest.raises(vf.ModelError, match="step 1 of the history"):
        model.track([("look", "a"), ("look", "b")])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensor": [[[0.5, 0.4], [0, 1]]]}, "action 0 into state 0 sum to 0.9"),
        ({"sensor": [[1.5, -0.5], [0, 1]]}, "is -0.5"),
        ({"sensor": np.eye(3)}, r"one matrix \(2, Z\)"),
        ({"start": [0, 0]}, "sum to 0"),
        ({"discount": None}, "no criterion"),
        ({"observations": ["a"]}, "1 observation labels for 2"),
        ({"known": [0.5, 1]}, "known must be"),
        ({"transitions": STAY * 2, "rewards": [[0, -np.inf], [0, 0]]}, "state 0, action 1"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(changes, message):
    given = {"transitions": STAY, "sensor": np.eye(2), "rewards": [0, 1], "discount": 0.9}
    with pytest.raises(vf.ModelError, match=message):
        vf.POMDP(**given | changes)


def test_every_form_of_sensor_gives_the_same_model_and_none_is_shared_with_the_caller():
    sensor = np.array([[0.2, 0.8, 0], [0, 0, 1]])
    forms = sensor, [sensor, sensor], csr_array(sensor), [csr_array(sensor), sensor]
    models = [vf.POMDP(STAY * 2, form, [0, 1], discount=0.9) for form in forms]
    expected = sensor.copy()
    sensor[:] = 0
    for model in models:
        assert_allclose(pickle.loads(pickle.dumps(model)).sensor[1].toarray(), expected)


def test_a_variant_shares_storage_and_keeps_its_labels():
    tiger = vf.gallery.tiger()
    brief = tiger.replace(horizon=2)
    assert brief._sensor.rows is tiger._sensor.rows
    assert vf.solve(brief).value == pytest.approx(-1.95)
    sharp = tiger.replace(sensor=np.eye(2))
    assert_allclose(sharp.update(sharp.start, "listen", "hear-right"), [0, 1])


def test_bounds_that_a_huge_penalty_keeps_wide_are_not_called_converged():
    tiger = vf.gallery.tiger()
    moves = [*tiger.transitions.toarray().reshape(2, 3, 2).swapaxes(0, 1), np.eye(2)]
    rewards = np.column_stack([tiger.rewards, [-1e12, -1e12]])
    solution = vf.solve(vf.POMDP(moves, [*tiger.sensor, np.eye(2)], rewards, discount=0.95))
    assert solution.lower <= 19.37136837 <= solution.upper
    assert solution.converged == (solution.error_bound <= 1e-4 * solution.upper)
