"""From a CSV file of ten million rows to a model, against `pandas.read_csv` alone."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import valuefn as vf
from benchmarks import timing

ROWS, ACTIONS, OUTCOMES = 10_000_000, 4, 5
CASES = {
    "Numbers, nearby next states": (False, 50, False),
    "Numbers, random next states": (False, None, False),
    "Text, random next states": (True, None, False),
    "Numbers, random next states, shuffled rows": (False, None, True),
}


def write_case(path, rows, as_text, reach, shuffled):
    import pyarrow
    from pyarrow import csv

    random, n_states = np.random.default_rng(0), rows // (ACTIONS * OUTCOMES)
    states, actions = np.divmod(np.arange(rows) // OUTCOMES, ACTIONS)
    targets = (states + random.integers(reach or n_states, size=rows)) % n_states
    if as_text:
        names = pyarrow.array([f"state_{state}" for state in range(n_states)])
        states, targets = names.take(states), names.take(targets)
        actions = pyarrow.array(["wait", "inspect", "repair", "rebuild"]).take(actions)
    chances = random.dirichlet(np.ones(OUTCOMES), rows // OUTCOMES).ravel()
    rewards = random.normal(size=rows // OUTCOMES).round(3).repeat(OUTCOMES)
    table = pyarrow.table(
        [states, actions, targets, chances, rewards],
        names=["state", "action", "next_state", "probability", "reward"],
    )
    table = table.take(random.permutation(rows)) if shuffled else table
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    return True


def load(path):
    return vf.load(path, discount=0.9).n_transitions


def added_megabytes(path):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    load(path)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024


def run():
    timing.header("Labels", "File MB", "ms", "read_csv ms", "Ours / read_csv", "Peak MB added")
    load(Path(__file__).parent.parent / "examples" / "bridge.csv")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.csv"
        for name, case in CASES.items():
            timing.in_child(lambda started, case=case: write_case(path, ROWS, *case))
            memory = timing.in_child(lambda started: added_megabytes(path))
            calls = load, lambda path: len(pd.read_csv(path))
            ours, theirs = timing.take_turns([timing.Entry("", lambda: path, f) for f in calls])
            times = map(timing.milliseconds, (ours, theirs))
            timing.row(name, path.stat().st_size >> 20, *times, f"{ours / theirs:.2f}", memory)
