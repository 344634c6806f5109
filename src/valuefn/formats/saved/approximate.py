"""An approximate solution in a saved file: its tables and weights, since features are code."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.approximate.solution import ApproximateSolution, GreedyTable
from valuefn.core.arrays import read_only
from valuefn.core.errors import ModelError
from valuefn.formats.saved.implicit import describe_tabulated, restore_tabulated
from valuefn.formats.saved.kinds import Kind
from valuefn.formats.saved.record import Record


def _describe(solution: ApproximateSolution) -> dict[str, Any]:
    if solution.sampled:
        raise ModelError(
            "A solution on sampled states acts by calling your functions, which a saved file "
            "cannot hold. Pickle it instead."
        )
    fields = describe_tabulated(solution)
    del fields["_greedy"], fields["horizon"]
    return fields | {"has_horizon": solution.horizon is not None}


def _restore(record: Record) -> ApproximateSolution:
    fields = restore_tabulated(record, record.get("has_horizon", bool))
    steps = fields["policy"].shape[:-1]
    tables = np.atleast_2d(fields["values"], fields["policy"])
    return ApproximateSolution(
        **fields,
        weights=read_only(record.floats("weights", *steps, None)),
        residual=record.number("residual"),
        n_checked=record.get("n_checked", int),
        horizon=steps[0] if steps else None,
        _greedy=GreedyTable(fields["states"], fields["actions"], *tables),
    )


KINDS = (Kind("approximate.solution", ApproximateSolution, _describe, _restore),)
