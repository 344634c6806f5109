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


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (f"{HEADER},cost\n", "has no rows"),
        (f"Title\n\n{HEADER},cost\na,x,a,one,1\n\n,x,a,1,1\n", "2 faults.*row 4.*row 6.*'state'"),
        (f"{HEADER},cost\ngood,x,god,1,1\n", "row 2, column 'next_state'.*mean 'good'.*--terminal"),
        (f"{HEADER},cost\na,x,a,1,1\na,y,a,1,1\na,x,a,1,1\n", "sum to 2.*twice, in rows 2 and 4"),
        (f"{HEADER},cost\na,x,a,1,8,5\n", "row 2: it has 6 cells under 5"),
        (f'{HEADER},cost\na,x,a,1,8\n"a,y,a,1,8\n', "row 3: a quotation mark"),
        (f"{HEADER},cost\na,x,a,1,1\nA,y,a,1,1\n", "row 3.*'A', which looks like 'a'"),
        (f"{HEADER},cost\na,go,b,1,1\nb,Go,a,1,1\n", "'Go' looks like 'go'"),
        (f"{HEADER},cost\na,x,a,85,1\n", "write 85%"),
        (f"{HEADER},cost,Cost\na,x,a,1,1,2\n", "two columns for 'cost'"),
        ("state;action;to;p;cost\na;x;a;1;1.234\n", "could be 1.234 or 1234"),
        ("state,action,a,b,cost\na,x,0.999999,0.000001,1\n", "'b' has no rows"),
        ("state,action,a,cost\na,x,1,1\na,y,,1\n", "row 3.*sum to 0,"),
        (f"step,{HEADER},cost\n0,a,x,a,1,1\n2,a,x,a,1,1\n", "no row for step 1"),
    ],
)
def test_a_fault_is_told_by_its_row_and_cause(tmp_path, table, message):
    with pytest.raises(vf.ModelError, match=f"(?s)table.csv.*{message}"):
        model_of(tmp_path, table)


def test_rows_for_one_next_state_add_up(tmp_path):
    model = model_of(tmp_path, f"{HEADER},reward\na,x,a,1/4,8\na,x,a,75%,0\n")
    assert vf.solve(model).value == pytest.approx(2 / (1 - 0.5))


def test_a_wide_table_keeps_a_terminal_column_and_drops_a_total(tmp_path):
    table = "State,Action,P(ill),Dead,Total,Reward\nill,wait,0.75,0.25,1,5\n"
    model = model_of(tmp_path, table, terminal=["dead"])
    assert model.states == ["ill", "dead"]
    assert vf.solve(model).value_at("ill") == pytest.approx(5 / (1 - 0.5 * 0.75))


@pytest.mark.parametrize("step", ["step", "Year"])
def test_a_step_column_makes_stages(tmp_path, step):
    table = f"{step},{HEADER}\n2031,a,x,a,1\n2030,a,x,a,1\n"
    model = model_of(tmp_path, table, f"{step},state,action,reward\n2030,a,x,1\n2031,a,x,10\n")
    assert (model.horizon, vf.solve(model).value) == (2, 1 + 0.5 * 10)


def test_a_year_that_is_a_remark_makes_no_stages(tmp_path):
    assert model_of(tmp_path, f"{HEADER},cost,year\na,x,a,1,1,2020\n").horizon is None


def test_a_row_that_is_commented_out_does_not_become_a_state(tmp_path):
    path = tmp_path / "commented.csv"
    path.write_text("state,action,next_state,probability,reward\na,x,a,1,1\n# a,y,a,1,100\n")
    with pytest.raises(vf.ModelError, match=r"row 3.*looks like a remark"):
        vf.load(path, discount=0.5)
