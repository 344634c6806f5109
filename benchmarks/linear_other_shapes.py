"""The linear solvers on shapes that nothing was tuned on, over 500 varying steps."""

import numpy as np

from benchmarks import linear_cases as cases
from benchmarks import linear_control, linear_filter, timing

STEPS = 500


def run():
    timing.header("States", "Horizon", "Matrices", *linear_control.COLUMNS)
    for n in cases.OTHER_SIZES:
        linear_control.with_horizon(n, STEPS, True)
    print()
    timing.header("Job", "States", "Sensors", *linear_filter.COLUMNS)
    for job in linear_filter.OURS:
        for n, p in cases.OTHER_SIZES.items():
            A, _, *rest = cases.matrices(n, STEPS)
            observations = np.random.default_rng(1).normal(size=(STEPS, p))
            linear_filter.compare(job, (job, n, p), (A, *rest), observations)
