"""The point-based solver: time to reach the gap of each recorded SARSOP run."""

import statistics

import valuefn as vf
from benchmarks.pomdp_cases import FOLDER, recorded
from benchmarks.timing import Entry, header, milliseconds, row, take_turns

_LAST_DIGIT = 1e-4  # where SARSOP's six digits show no gap at all


def run():
    header("Model", "SARSOP, ms", "valuefn, ms", "Ratio", "SARSOP's vectors", "Ours")
    ratios = []
    for case in recorded("sarsop_runs.tsv"):
        model, theirs = vf.load(FOLDER / case["file"]), float(case["seconds"])
        lower, upper = float(case["lower"]), float(case["upper"])
        gap = upper - lower or _LAST_DIGIT
        ours = Entry("valuefn", model.replace, lambda m, gap=gap: vf.solve(m, tol=gap, threads=1))
        solution = ours.once()[1]
        assert solution.converged
        assert max(lower, solution.lower) <= min(upper, solution.upper) + _LAST_DIGIT
        (seconds,) = take_turns([ours], budget=0.3)
        ratios.append(theirs / seconds)
        times = milliseconds(theirs), milliseconds(seconds), f"{ratios[-1]:.1f}"
        row(case["file"].partition(".pomdp")[0], *times, case["vectors"], solution.n_vectors)
    print(f"\nLeast ratio {min(ratios):.1f}, median {statistics.median(ratios):.0f}.")
