import json

import pytest
from click.testing import CliRunner

import valuefn as vf
from valuefn.cli import commands, main
from valuefn.mdp.solve import METHODS


@pytest.fixture
def run(root, monkeypatch):
    monkeypatch.chdir(root / "examples")
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_solve_prints_the_policy_and_its_bound(run):
    result = run("solve bridge.csv --discount 0.95")
    assert result.exit_code == 0
    assert ["fair", "repair", "53.87755102"] in map(str.split, result.stdout.splitlines())
    assert "every cost is within" in result.stdout


def test_json_gives_the_librarys_numbers(run):
    printed = json.loads(run("solve bridge.csv --horizon 5 --start fair --json").stdout)
    solution = vf.solve(vf.MDP.from_table("bridge.csv", horizon=5, start="fair"))
    for name in "value", "lower", "upper", "converged", "method":
        assert printed[name] == getattr(solution, name)


def test_the_command_solves_the_public_queue_model_as_it_is(run, data, monkeypatch):
    monkeypatch.chdir(data / "mdp")
    result = run("solve queue_transitions.csv --rewards queue_rewards.csv --discount 0.99 --json")
    printed = json.loads(result.stdout)
    assert printed["lower"] - 1e-7 <= 17074.8173308 <= printed["upper"] + 1e-7


def test_check_needs_no_criterion(run):
    result = run("check bridge.csv")
    assert result.exit_code == 0
    assert "4 states, 3 actions" in result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve bridge.csv", "--discount"),
        ("solve missing.csv --discount 0.9", "missing.csv"),
        ("solve bridge.csv --discount 95", "between 0 and 1"),
        ("check bridge.csv --start god", "Did you mean 'good'"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(run, line, message):
    result = run(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("option", ["--tol 1e-30", "--time-limit 0"])
def test_missed_accuracy_gives_the_result_and_status_3(run, option):
    result = run(f"solve bridge.csv --discount 0.95 --json {option}")
    assert result.exit_code == 3
    assert json.loads(result.stdout)["converged"] is False


def test_the_command_offers_every_method():
    assert list(commands._METHODS) == list(METHODS)


def test_a_written_policy_scores_no_loss_and_a_rule_its_own(run, tmp_path):
    model = "bridge.csv --discount 0.95"
    assert run(f"solve {model} --output {tmp_path}/best.csv").exit_code == 0
    best = json.loads(run(f"evaluate {model} --policy {tmp_path}/best.csv --json").stdout)
    rule = json.loads(run(f"evaluate {model} --policy bridge_rule.csv --json").stdout)
    sampled = json.loads(run(f"simulate {model} --policy bridge_rule.csv --json").stdout)
    assert best["loss"] < 1e-6
    assert rule["loss"] == pytest.approx(rule["value"] - best["value"])
    assert sampled["interval"][0] < rule["value"] < sampled["interval"][1]


def test_a_chain_of_conversions_keeps_the_answer(run, tmp_path):
    assert run(f"convert bridge_wide.csv {tmp_path}/m.xlsx").exit_code == 0
    assert run(f"convert {tmp_path}/m.xlsx {tmp_path}/m.npz --discount 0.5").exit_code == 0
    for option in "--discount 0.9", "--horizon 3", "--average":
        files = "bridge.csv", f"{tmp_path}/m.npz"
        first, last = (run(f"solve {file} {option} --start fair").stdout for file in files)
        assert first == last != ""


@pytest.mark.parametrize("command", ["solve --discount 0.9 m.csv -o", "convert m.csv"])
def test_an_output_never_overwrites_the_input(run, root, tmp_path, monkeypatch, command):
    content = (root / "examples" / "bridge.csv").read_text()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.csv").write_text(content)
    (tmp_path / "link.csv").symlink_to("m.csv")
    assert "would overwrite" in run(f"{command} link.csv").stderr
    assert (tmp_path / "m.csv").read_text() == content


@pytest.mark.parametrize(("sense", "answer"), [("--minimize", 48), ("--maximize", 75)])
def test_a_drn_file_needs_no_criterion_and_converts(run, data, tmp_path, sense, answer):
    model = f"{data}/mdp/consensus2_K2.drn --reward steps --target finished {sense} --start 0"
    run(f"convert {model} {tmp_path}/m.npz")
    for given in model, f"{tmp_path}/m.npz":
        assert json.loads(run(f"solve {given} --json").stdout)["value"] == pytest.approx(answer)


@pytest.mark.parametrize("limit", ["crewdays>=2/step", "crewdays!=2"])
def test_a_lower_limit_is_not_taken_for_an_upper_one(run, limit):
    result = run(f"solve bridge_crew.csv --discount 0.95 --start good --limit {limit}")
    assert result.exit_code == 2
    assert "not an upper limit" in result.stderr


def test_a_saved_solution_is_simulated_with_its_own_policy(run, tmp_path):
    model, saved = "bridge_crew.csv --discount 0.95 --start good", tmp_path / "plan.npz"
    plan = json.loads(run(f"solve {model} --limit crewdays=2.5/step -o {saved} --json").stdout)
    low, high = json.loads(run(f"simulate {saved} --json").stdout)["interval"]
    assert json.loads(run(f"solve {model} --json").stdout)["value"] < low < plan["value"] < high


def test_simulating_an_unfinished_policy_gives_status_3(run):
    result = run("simulate bridge.csv --discount 0.95 --time-limit 0 --episodes 10 --json")
    assert (result.exit_code, json.loads(result.stdout)["episodes"]) == (3, 10)


def test_a_report_of_no_steps_is_refused(run, tmp_path):
    assert run(f"report tiger.pomdp --horizon 0 -o {tmp_path / 'page.html'}").exit_code == 2
