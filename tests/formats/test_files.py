"""What is saved comes back, and what is damaged does not."""

import csv
import dataclasses
import json
import os
import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.formats import load_policy

Cell = namedtuple("Cell", "row column")
TABLES = [".csv", ".tsv", ".xlsx", ".parquet"]
RISKY = ["=1+1", "'=x", "-a", 'q"é,\nz', -7, "007", "_x000D_"]


def random_model(seed, states=RISKY, **options):
    random, size = np.random.default_rng(seed), len(states)
    rewards = random.normal(size=(size, 2, size))
    rewards[-1], rewards[0, 1] = 0, np.inf
    chances = random.dirichlet(np.ones(size), (size, 2))
    start = random.dirichlet(np.ones(size))
    named = {"states": states, "actions": ["@go", 1], "terminal": [states[-1]]}
    return vf.MDP(chances, costs=rewards, start=start, **named, **options)


def walk(cell, action):
    yield 0.25, None, 1.0
    yield 0.75, Cell((cell.row + action) % 3, 0), cell.row


MODELS = {
    "risky labels": lambda: random_model(0, discount=0.9),
    "odd labels": lambda: random_model(1, [None, np.inf, 1.5, (1, ("a",)), Cell(2, 3)], discount=1),
    "stages": lambda: vf.MDP.from_stages(
        [random_model(2, horizon=2), random_model(3, horizon=1)], {"-a": 5}
    ),
    "unnamed end": lambda: vf.MDP.from_function(walk, [0, 1], start=Cell(0, 0), discount=0.9),
    "grid": lambda: vf.gallery.queues(3, 0.9),
    "average": lambda: vf.gallery.forest(4, 0.9).replace(discount=None, average=True),
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


def test_a_saved_solution_and_its_model_come_back_exactly(model, tmp_path):
    solution = vf.solve(model)
    vf.save(solution, tmp_path / "s.npz")
    loaded = pickle.loads(pickle.dumps(vf.load(tmp_path / "s.npz")))
    for field in dataclasses.fields(solution)[1:]:
        assert_array_equal(getattr(loaded, field.name), getattr(solution, field.name))
    assert list(map(repr, loaded.model.states)) == list(map(repr, model.states))
    assert repr(loaded.model) == repr(model)
    assert vf.solve(loaded.model).value == solution.value
    runs = (vf.simulate(each.model, each, 50, steps=20).returns for each in (loaded, solution))
    assert_array_equal(*runs)


@pytest.mark.parametrize("ending", TABLES)
def test_a_table_keeps_all_but_the_criterion(model, tmp_path, ending):
    vf.save(model, tmp_path / f"m{ending}")
    loaded = vf.load(tmp_path / f"m{ending}", model.discount, model.horizon, average=model.average)
    before, after = vf.solve(model), vf.solve(loaded)
    assert after.value == pytest.approx(before.value, rel=1e-7)
    if model.states == RISKY:
        assert loaded.states == RISKY
        assert_allclose(after.values, before.values, rtol=1e-7)


@pytest.mark.parametrize("ending", [*TABLES, ".json", ".npz"])
def test_a_written_policy_reads_back_sure_or_random(model, tmp_path, ending):
    allowed = model.stages[0].allowed
    for result in vf.solve(model), vf.evaluate(model, allowed / allowed.sum(1, keepdims=True)):
        vf.save(result, tmp_path / f"p{ending}")
        again = vf.evaluate(model, load_policy(tmp_path / f"p{ending}", model))
        assert again.value == pytest.approx(result.value, rel=1e-7)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("good wait,fair wait,poor wait", "no row gives an action for state 'closed'"),
        ("good rebuild,fair wait,fair repair", "row 0.*forbids.*row 2.*row 1 gives"),
        ("good wiat", "row 0, column 'action'.*Did you mean 'wait'"),
    ],
)
def test_a_bad_policy_is_refused(root, rows, message):
    frame = pd.DataFrame(map(str.split, rows.split(",")), columns=["state", "action"])
    with pytest.raises(vf.ModelError, match=f"(?s){message}"):
        load_policy(frame, vf.load(root / "examples" / "bridge.csv", 0.9))


def test_a_spreadsheet_finds_no_formula(tmp_path):
    solution = vf.solve(MODELS["risky labels"]())
    vf.save(solution, tmp_path / "p.csv")
    vf.save(solution, tmp_path / "p.xlsx")
    with open(tmp_path / "p.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1][:2] == ["'=1+1", "'@go"]
    cell = openpyxl.load_workbook(tmp_path / "p.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_version_1_stays_readable():
    solution = vf.load(Path(__file__).with_name("forest_version_1.npz"))
    for result in solution, vf.solve(solution.model):
        assert_allclose(result.values, [26.244, 29.484, 33.484])
        assert result.act(0) == "wait"


@pytest.mark.parametrize(
    ("name", "value", "state", "action"),
    [
        ("plan", 3, 3.0, -1),
        ("grid", 4, (1, 0), 0),
        ("fit", 26.244, 0, "wait"),
        ("search", 4, (1, 0), 0),
        ("tiger", 19.37136837, [0.5, 0.5], "listen"),
    ],
)
def test_version_1_of_the_other_families_stays_readable(name, value, state, action, tmp_path):
    solution = vf.load(Path(__file__).with_name(f"{name}_version_1.npz"))
    assert solution.value == pytest.approx(value)
    assert solution.act(state) == pytest.approx(action)
    if name != "tiger":
        vf.save(solution, tmp_path / "table.csv")
        table = pd.read_csv(tmp_path / "table.csv")
        assert pytest.approx(value) in ([table.cost.sum()] if name == "plan" else list(table.value))


@pytest.mark.parametrize("horizon", [None, 3])
def test_an_approximate_solution_is_saved_without_its_features(horizon, tmp_path):
    model = vf.gallery.forest(6, discount=0.9).replace(horizon=horizon)
    fit = vf.solve(model, "fitted_value_iteration", features=lambda age: [1, age])
    vf.save(fit, tmp_path / "fit.npz")
    again = vf.load(tmp_path / "fit.npz")
    assert repr(again) == repr(fit)
    assert_allclose(again.weights, fit.weights, rtol=0)
    assert again.value_at(4, t=2) == fit.value_at(4, t=2)
    assert vf.evaluate(model, again).value == vf.evaluate(model, fit).value


def test_learnt_policies_and_rules_are_read_back_from_a_table(tmp_path):
    model = vf.gallery.queues(6, 0.9)
    for policy in vf.learn.q_learning(model, steps=60, seed=0), vf.explain(vf.solve(model), 2):
        vf.save(policy, tmp_path / "policy.csv")
        again = vf.load_policy(tmp_path / "policy.csv", model)
        assert_allclose(vf.evaluate(model, again).values, vf.evaluate(model, policy).values)
        with pytest.raises(vf.ModelError, match=r"must end in \.csv"):
            vf.save(policy, tmp_path / "policy.npz")


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("states", [[0, 2, 1, -1], ["=a", "b", "c", None]])
def test_a_written_log_reads_back(states, ending, tmp_path):
    ended, cut = [False, False, True], [True, False, False]
    data = vf.Transitions(states[:3], ["go", "go", "stop"], [0.1, -2, 3], states[1:], ended, cut)
    vf.save(data, tmp_path / f"log.{ending}")
    again = vf.Transitions.from_table(tmp_path / f"log.{ending}")
    for name in "states", "actions", "rewards", "next_states", "terminated", "truncated":
        assert getattr(again, name).tolist() == getattr(data, name).tolist()
    assert list(again.state_labels or ()) == list(data.state_labels or ())


def test_a_cut_or_flipped_file_is_refused_or_unharmed(tmp_path):
    path, solution = tmp_path / "s.npz", vf.solve(MODELS["risky labels"]())
    vf.save(solution, path)
    whole = path.read_bytes()
    for place in np.random.default_rng(0).integers(len(whole), size=300):
        path.write_bytes(whole[:place])
        with pytest.raises(vf.ModelError, match="damaged"):
            vf.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :])
        try:
            loaded = vf.load(path)
        except vf.ModelError:
            continue
        assert vf.solve(loaded.model).value == loaded.value == solution.value


def test_every_array_of_a_model_is_checked_and_so_is_the_version(tmp_path):
    path = tmp_path / "m.npz"
    vf.save(MODELS["risky labels"](), path)
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    for name in set(arrays) - {"header"}:
        for wrong in (
            arrays[name][:-1],
            np.full_like(arrays[name], np.nan if arrays[name].dtype == float else 200),
        ):
            np.savez(path, **arrays | {name: wrong})
            with pytest.raises(vf.ModelError, match="damaged"):
                vf.load(path)
    header = json.loads(arrays["header"].item()) | {"version": 2}
    np.savez(path, **arrays | {"header": json.dumps(header)})
    with pytest.raises(vf.ModelError, match="newer"):
        vf.load(path)


@pytest.mark.parametrize("ending", [".npz", *TABLES])
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, ending):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / f"m{ending}"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(vf.ModelError, match="No space left"):
        vf.save(MODELS["grid"](), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("states", "name"),
    [([frozenset(), 1, 2], "m.npz"), ([7, "7", 8], "m.csv"), ([" a", 1, 2], "m.csv")],
)
def test_labels_that_would_be_lost_are_refused(tmp_path, states, name):
    with pytest.raises(vf.ModelError, match="Rename"):
        vf.save(random_model(0, states, discount=0.5), tmp_path / name)


@pytest.mark.parametrize("ending", [".npz", ".csv"])
def test_a_process_that_must_end_still_must(tmp_path, ending):
    stay, leave = np.eye(2), np.array([[0, 1], [0, 1]])
    model = vf.MDP([stay, leave], costs=[[0, 3], [0, 0]], terminal=[1], start=0, discount=1)
    vf.save(model.replace(must_end=True), tmp_path / f"m{ending}")
    assert vf.solve(vf.load(tmp_path / f"m{ending}", discount=1)).value == pytest.approx(3)
