"""Incremental pruning, against the recorded times of pomdp-solve."""

import math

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
    header("Model", "Horizon", "pomdp-solve, ms", "valuefn, ms", "Ratio", "Its vectors", "Ours")
    for name, horizon, value, vectors, theirs in cases:
        steps = horizon and int(horizon)

        # Its times are of the whole program, so ours include reading the file.
        def solve(path, steps=steps):
            return vf.solve(vf.load(path, horizon=steps), "exact", threads=1)

        ours = Entry("valuefn", lambda name=name: FOLDER / name, solve)
        solution = ours.once()[1]
        assert math.isclose(abs(solution.value), abs(float(value)), rel_tol=2e-8, abs_tol=1e-9)
        (seconds,) = take_turns([ours], budget=0.1)
        times = milliseconds(float(theirs)), milliseconds(seconds), f"{float(theirs) / seconds:.1f}"
        row(name.removesuffix(".pomdp"), horizon or "none", *times, vectors, solution.n_vectors)
