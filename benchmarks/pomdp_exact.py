"""Incremental pruning, against the recorded times of pomdp-solve."""

import math
from functools import partial

import valuefn as vf
from benchmarks.pomdp_cases import FOLDER, recorded
from benchmarks.timing import Entry, header, milliseconds, row, take_turns

_UNTIL_SETTLED = {"tiger.95": 1.7, "cheese.95": 0.85, "paint.95": 0.89, "web-mall": 2.6}


def run():
    values = {case["file"]: case["exact_value"] for case in recorded("answers.tsv")}
    cases = [
        (f"{name}.pomdp", None, values[f"{name}.pomdp"], "", seconds)
        for name, seconds in _UNTIL_SETTLED.items()
    ]
    cases += (tuple(case.values()) for case in recorded("answers_finite_horizon.tsv"))
    times = "pomdp-solve, ms", "Solve, ms", "Ratio", "Load and solve, ms", "Ratio"
    header("Model", "Horizon", *times, "Its vectors", "Ours")
    for name, horizon, value, vectors, theirs in cases:
        load = partial(vf.load, FOLDER / name, horizon=horizon and int(horizon))
        solve = partial(vf.solve, method="exact", threads=1)
        alone = Entry("solve", load, solve)
        whole = Entry("load and solve", tuple, lambda _, entry=alone: entry.call(entry.prepare()))
        solution = alone.once()[1]
        assert math.isclose(abs(solution.value), abs(float(value)), rel_tol=2e-8, abs_tol=1e-9)
        cells = [milliseconds(float(theirs))]
        for seconds in take_turns([alone, whole], budget=0.15):
            cells += milliseconds(seconds), f"{float(theirs) / seconds:.1f}"
        row(name.removesuffix(".pomdp"), horizon or "none", *cells, vectors, solution.n_vectors)
