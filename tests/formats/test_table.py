import pandas as pd
import pytest
from numpy.testing import assert_allclose

import valuefn as vf

HEADER = "state,action,next_state,probability"


def model_of(tmp_path, table, rewards=None, **options):
    (tmp_path / "table.csv").write_text(table)
    (tmp_path / "rewards.csv").write_text(rewards or "")
    second = rewards and tmp_path / "rewards.csv"
    return vf.MDP.from_table(tmp_path / "table.csv", second, discount=0.5, **options)


def test_the_public_queue_model(data):
    files = data / "mdp" / "queue_transitions.csv", data / "mdp" / "queue_rewards.csv"
    solution = vf.solve(vf.MDP.from_table(*files, discount=0.99), tol=1e-8)
    assert solution.value_at(0) == pytest.approx(16583.4262623, abs=1e-7)
    assert solution.value == pytest.approx(17074.8173308, abs=1e-7)


def test_a_file_and_its_frame_in_any_order_give_one_model(root):
    path = root / "examples" / "bridge.csv"
    from_file = vf.solve(vf.MDP.from_table(path, discount=0.9))
    from_frame = vf.solve(
        vf.MDP.from_table(pd.read_csv(path).sample(frac=1, random_state=0), discount=0.9)
    )
    assert from_file.model.states == ["good", "fair", "poor", "closed"]
    assert_allclose(
        [from_frame.value_at(state) for state in from_file.model.states], from_file.values
    )


def test_labels_stay_as_typed(tmp_path):
    table = f"{HEADER},reward\nNA,None,007,1,1\n007,None,7,1,2\n"
    model = model_of(tmp_path, table, terminal=["7"])
    assert model.states == ["NA", "007", 7]
    assert vf.solve(model).value_at("NA") == 2


@pytest.mark.parametrize(
    ("table", "rewards", "message"),
    [
        (f"{HEADER}\na,x,a,1\n", None, "no column 'reward' or 'cost'"),
        (f"{HEADER},reward\na,x,a,half,1\n", None, "row 2.*'half'"),
        (f"{HEADER},reward\na,x,a,0.9,1\n", None, "state 'a', action 'x' sum to 0.9"),
        (f"{HEADER},reward\na,x,b,1,1\n", None, "'b'.*terminal"),
        (f"{HEADER}\na,x,a,1\na,y,a,1\n", "state,action,cost\na,x,1\n", "state 'a', action 'y'"),
        (f"{HEADER}\na,x,a,1\n", "state,action,cost\na,x,1\na,x,2\n", "row 3"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, rewards, message):
    with pytest.raises(vf.ModelError, match=message):
        model_of(tmp_path, table, rewards)
