import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf


def read(tmp_path, text):
    path = tmp_path / "log.csv"
    path.write_text(text)
    return vf.Transitions.from_table(path)


def test_a_file_and_its_frame_give_the_same_steps(root):
    path = root / "examples" / "subscriptions_log.csv"
    for source in path, pd.read_csv(path):
        estimate = vf.learn.monte_carlo(vf.Transitions.from_table(source), discount=1)
        assert estimate.value_at("trial") == pytest.approx((18.5 + 0 + 200 + 10.5 + 96) / 5)


def test_a_new_episode_truncates_the_one_before(tmp_path):
    data = read(tmp_path, "Episode;S;Cost;S';Terminal\na;0;1,5;2;\nb;2;2,5;;YES\nc;1;0;-1;1\n")
    assert (data.minimize, data.rewards.tolist()) == (True, [1.5, 2.5, 0])
    assert_array_equal(data.next_states, [2, -1, -1])
    assert_array_equal([data.terminated, data.truncated], [[0, 1, 1], [1, 0, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("terminated\na,1,b,0\nb,oops,a,0", "row 3, column 'reward'"),
        ("terminated\na,1,b,maybe", "row 2, column 'terminated'"),
        ("terminated\na,1,,0", "row 2, column 'next_state'"),
        ("terminated\nlow,1,low,0\nLow,1,low,0", "row 3.*spelt 'low'"),
        ("done\na,1,b,1", "could mean"),
        ("terminated,episode\na,1,a,0,1\na,1,a,0,2\na,1,a,0,1", "row 4.*resumes"),
        ("terminated\n\na,1,b,0\nc,1,a,1", "row 3 leads to state 'b', but row 4"),
    ],
)
def test_faults_name_the_row_of_the_file(tmp_path, text, message):
    with pytest.raises(vf.ModelError, match=message):
        vf.learn.td(read(tmp_path, f"state,reward,next_state,{text}\n"), discount=1, lam=0.5)


@pytest.mark.parametrize(
    ("states", "next_states", "terminated", "message"),
    [
        ([0, 3], [1, 2], [0, 0], "state in row 1 is 3"),
        ([0, 1], [-1, 2], [0, 0], "next state in row 0 is -1"),
        ([0, np.nan], [1, 2], [0, 0], "state in row 1 is nan"),
        ([0, 1], [1, 2], ["False", "True"], "terminated"),
    ],
)
def test_faults_name_the_row_of_an_array(states, next_states, terminated, message):
    with pytest.raises(vf.ModelError, match=message):
        vf.Transitions(states, None, [0, 0], next_states, terminated, n_states=3)


def test_a_model_from_samples_approaches_the_true_one():
    model = vf.gallery.forest(4, discount=0.9)
    data = vf.simulate(model, np.tile([0.8, 0.2], (4, 1)), 2000)
    counted = vf.MDP.from_transitions(data, discount=0.9)
    assert counted.actions == model.actions
    assert_allclose(vf.solve(counted).values, vf.solve(model).values, rtol=0.02)


def test_a_model_from_samples_invents_nothing():
    columns = [0, 0, 0, 2], [1, 1, 1, 0], [1, 2, 6, 5], [2, 2, 4, 0], [0, 0, 1, 1]
    model = vf.MDP.from_transitions(vf.Transitions(*columns, n_states=9), discount=1)
    assert (list(model.states), model.terminal.tolist()) == ([0, 2, 4], [False, False, True])
    assert_array_equal(model.rewards[:2], [[-np.inf, 3], [5, -np.inf]])
    assert_allclose(vf.solve(model).values, [3 + 2 / 3 * 5, 5, 0])


def test_a_dead_end_is_not_taken_to_be_worth_nothing():
    data = vf.Transitions([0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 1, 2], [0, 0, 0])
    with pytest.raises(vf.ModelError, match="Row 2 leads to state 2"):
        vf.MDP.from_transitions(data, discount=0.5)
    assert vf.MDP.from_transitions(data, discount=0.5, terminal=[2]).n_states == 3
    assert vf.MDP.from_transitions(data, discount=0.5, drop_dead_ends=True).n_states == 1
