import csv
import math
import random
from pathlib import Path

import numpy as np
import pytest

import valuefn as vf
from valuefn.formats.drn import read_drn
from valuefn.formats.drn_scanner import _decimal

TEXT = (Path(__file__).parents[2] / "examples" / "retry.drn").read_text()


@pytest.fixture
def read(tmp_path):
    def read(text=TEXT, **options):
        (tmp_path / "job.drn").write_bytes(text.encode())
        return read_drn(tmp_path / "job.drn", **{"target": "done", "minimize": True, **options})

    return read


def test_both_answers_of_every_public_file(data):
    with open(data / "mdp" / "drn_answers.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert rows
    for row in rows:
        for minimize, column in (True, "least"), (False, "greatest"):
            options = {"reward": row["reward_model"], "target": row["target"], "minimize": minimize}
            solution = vf.solve(read_drn(data / "mdp" / row["file"], **options))
            assert solution.value == pytest.approx(float(row[column]), rel=2e-8)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"reward": "time"}, [3, 0, math.inf]),
        ({"reward": "money", "target": "all over"}, [6, 0, math.inf]),
        ({"reward": "money", "minimize": False}, [math.inf, 0, math.inf]),
        ({}, [0, 1, 0]),
        ({"minimize": False}, [1, 1, 0]),
        ({"minimize": False, "target": "lost"}, [1, 1, 1]),
        ({"minimize": False, "horizon": 1}, [0.9, 1, 0]),
    ],
)
def test_totals_and_probabilities_have_storms_meaning(read, options, values):
    assert vf.solve(read(**options)).values.ravel()[:3] == pytest.approx(values)


def test_rewards_made_up_for_one_criterion_do_not_serve_another(read, tmp_path):
    vf.save(read(reward="money", minimize=False), tmp_path / "saved.npz")
    for model in read(), vf.load(tmp_path / "saved.npz"):
        with pytest.raises(vf.ModelError, match="load its DRN file again"):
            model.replace(discount=0.9)


def test_line_endings_do_not_matter(read):
    text = "\ufeff" + TEXT.replace("\n", "\r\n").rstrip()
    assert vf.solve(read(text, reward="money")).value == pytest.approx(6)


def test_numbers_are_read_as_python_reads_them():
    rng = np.random.default_rng(0)
    for number in (rng.normal(size=3000) * 10.0 ** rng.integers(-60, 60, 3000)).tolist():
        for text in repr(number), f"{number:.10g}", f"{number:E}":
            assert _decimal(np.frombuffer(f"{text}\n".encode(), np.uint8), 0)[0] == float(text)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TEXT, {"reward": "cash"}, r"no reward model 'cash'. It has \['time', 'money'\]"),
        (TEXT, {"target": "won"}, r"\['all over', 'done', 'init', 'lost'\]"),
        (TEXT, {"target": None}, "Say what to optimise"),
        (TEXT, {"minimize": None}, "minimize or maximize"),
        (TEXT.replace("MDP", "Markov Automaton"), {}, "type Markov Automaton"),
        (TEXT.replace("@parameters\n", "@parameters\np q"), {}, "has parameters"),
        (TEXT.replace("1 : 0.9", "1 : 0.8"), {}, "line 20: .*sum to 1"),
        (TEXT.replace("1 : 0.9", "3 : 0.9"), {}, "line 21: .*below @nr_states"),
        (TEXT.replace("1 : 0.9", "1 : 0,9"), {}, "line 21"),
        (TEXT.replace("[7, 7]", "[7]"), {}, "line 23: .*each reward model"),
        (TEXT.replace("state 2", "state 1"), {}, "line 26"),
        (TEXT.replace("\n3\n", "\n300000000000\n"), {}, "300000000000 entries"),
    ],
)
def test_a_bad_file_or_question_is_refused(read, text, options, message):
    with pytest.raises(vf.ModelError, match=message):
        read(text, **options)


def test_a_file_cut_anywhere_is_refused_with_a_line(read):
    for size in range(len(TEXT) - 1):
        with pytest.raises(vf.ModelError, match=r"line \d+"):
            read(TEXT[:size])


def test_a_mangled_file_gives_a_model_or_a_model_error(read):
    rng, models = random.Random(0), 0
    for _ in range(1500):
        at = rng.randrange(len(TEXT))
        try:
            read(TEXT[:at] + rng.choice('09e-./:[],"\n @') + TEXT[at + rng.randrange(3) :])
            models += 1
        except vf.ModelError:
            pass
    assert 0 < models < 1000
