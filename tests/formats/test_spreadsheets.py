"""Files as people save them give the clean file's model, or a message that names the cause."""

import csv
import io
from fractions import Fraction

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import valuefn as vf
from valuefn.formats.tables import text
from valuefn.formats.tables.numbers import Notation

STATES, ACTIONS = ["né", "NA", "007", "a;b, c"], ["None", "€ fix"]


def random_rows(random, wide):
    """Return a table as rows, and the dense arrays that it describes."""
    chances = random.multinomial(20, [0.25] * 4, (4, 2)) / 20
    costs = random.integers(-40_000, 40_000, (4, 2)) / 4
    pairs = [(s, a, [STATES[s], ACTIONS[a]]) for s in range(4) for a in range(2)]
    if wide:
        rows = [[*pair, *chances[s, a].tolist(), costs[s, a].item()] for s, a, pair in pairs]
        return [["state", "action", *STATES, "cost"], *rows], chances, costs
    rows = [
        [*pair, STATES[n], chances[s, a, n].item(), costs[s, a].item()]
        for s, a, pair in pairs
        for n in range(4)
    ]
    return [["From", "ACTION ", "Next State", "prob", "Cost (€)"], *rows], chances, costs


def as_typed(cell, random, mark):
    if isinstance(cell, str):
        return cell + " " * random.integers(2)
    forms = [repr(cell), f"{cell:,.2f}", f"{cell * 100:.0f}%", str(Fraction(str(cell)))]
    typed = forms[random.integers(4)]
    return typed.translate(str.maketrans(".,", ",.")) if mark == "," else typed


def assert_model(model, chances, costs):
    assert (model.states, model.actions) == (STATES, ACTIONS)
    assert_array_equal(model.transitions.toarray(), chances.reshape(8, 4))
    assert_array_equal(model.costs, costs)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_habits_gives_the_same_model(tmp_path, monkeypatch, seed, wide):
    random = np.random.default_rng(seed)
    rows, chances, costs = random_rows(random, wide)
    separator, mark = [",.", ";,", "\t.", "\t,", ";."][seed % 5]
    typed = [[as_typed(cell, random, mark) for cell in row] + ["two\nlines"] for row in rows]
    typed.insert(3, [""] * random.integers(4))
    lines = io.StringIO()
    writer = csv.writer(lines, delimiter=separator, lineterminator=["\n", "\r\n"][seed % 2])
    writer.writerows([["A title"], [], *typed, [], ["Source: a survey"]])
    encoding = random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    (tmp_path / "t.csv").write_bytes(lines.getvalue().encode(encoding))
    monkeypatch.setattr(text, "BLOCK_BYTES", random.choice([150, 10**6]))
    assert_model(vf.load(tmp_path / "t.csv", discount=0.9), chances, costs)


@pytest.mark.parametrize("wide", [False, True])
def test_workbooks_frames_and_parquet_agree(tmp_path, wide):
    rows, chances, costs = random_rows(np.random.default_rng(0), wide)
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Model")
    for row in [["A title"], [], *rows]:
        sheet.append([None, *row])
    sheet.merge_cells("B4:B5")
    book.save(tmp_path / "t.xlsx")
    frame = pd.DataFrame(rows[1:], columns=rows[0])
    frame.to_parquet(tmp_path / "t.parquet")
    for source in tmp_path / "t.xlsx", tmp_path / "t.parquet", frame, frame.set_index(rows[0][:2]):
        assert_model(vf.MDP.from_table(source, discount=0.9), chances, costs)


def test_a_workbook_may_hold_the_rewards_too_but_not_two_models(tmp_path, root):
    files = root / "examples" / "care_transitions.csv", root / "examples" / "care_rewards.csv"
    path, options = tmp_path / "t.xlsx", {"discount": 0.9, "terminal": "dead"}
    with pd.ExcelWriter(path) as book:
        for name, file in zip("PRQ", [*files, files[0]], strict=True):
            pd.read_csv(file).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(vf.ModelError, match="sheets 'P', 'Q'"):
        vf.load(path, rewards=path, **options)
    model = vf.load(path, rewards=path, sheet="Q", **options)
    assert_array_equal(model.rewards, vf.MDP.from_table(*files, **options).rewards)


def test_many_shuffled_blocks_with_labels_that_grow_longer(tmp_path, monkeypatch):
    random = np.random.default_rng(1)
    labels = np.array([f"s{i}" + "x" * (i // 10) for i in range(900)])
    targets, rewards = random.integers(900, size=(900, 2)), random.normal(size=900)
    targets[:300] %= 20
    table = {"state": labels.repeat(2), "action": 0, "to": labels[targets.ravel()], "p": 0.5}
    frame = pd.DataFrame(table | {"reward": rewards.repeat(2)})
    expected = np.zeros((900, 900))
    np.add.at(expected, (np.arange(900)[:, None], targets), 0.5)
    monkeypatch.setattr(text, "BLOCK_BYTES", 5000)
    for rows in frame, frame.sample(frac=1, random_state=0):
        rows.to_csv(tmp_path / "t.csv", index=False)
        model = vf.load(tmp_path / "t.csv", discount=0.9)
        order = [model.states.index(label) for label in labels.tolist()]
        assert_array_equal(model.transitions.toarray()[np.ix_(order, order)], expected)
        assert_array_equal(model.rewards[order, 0], rewards)


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("7%", 0.07),
        ("1/3", 1 / 3),
        ("(1,200.5)", -1200.5),
        ("\u22123", -3),
        ("-$5", -5),
        ("½", 0.5),
    ],
)
def test_typed_numbers(cell, number):
    assert Notation(".", True).read(cell) == number


@pytest.mark.parametrize("cell", ["1½", "10²", "1/0", "1,23", "--1", "nan", "1_0", True])
def test_what_is_not_a_number_is_not_read_as_one(cell):
    with pytest.raises(ValueError, match=r"number|decimal"):
        Notation(".", True).read(cell)
