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
