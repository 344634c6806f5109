"""Results as text for people, and as JSON for programs."""

from __future__ import annotations

import json
import math
from typing import Any

import valuefn as vf
from valuefn.core.digits import format_bound, format_within

_MOST_ROWS = 40


def as_json(solution: vf.MDPSolution) -> str:
    names = "value", "lower", "upper", "error_bound", "policy_loss_bound"
    numbers = {name: getattr(solution, name) for name in names}
    # JSON has no infinity, but every parser reads a number this large as one.
    fields = {name: x if math.isfinite(x) else str(x) for name, x in numbers.items()}
    run = {
        name: getattr(solution, name) for name in ("converged", "method", "iterations", "seconds")
    }
    return json.dumps(fields | run).replace('"inf"', "1e999").replace('"-inf"', "-1e999")


def as_text(solution: vf.MDPSolution, show_all: bool) -> str:
    model, error = solution.model, solution.error_bound
    noun = "cost" if model.minimize else "value"
    steps = 1 if model.horizon is None else model.horizon
    n_rows = steps * model.n_states
    shown = n_rows if show_all or n_rows <= _MOST_ROWS else _MOST_ROWS // 2
    frame = solution.to_frame().head(shown)
    columns = [[name, *map(_cell, frame[name])] for name in frame.columns[:-1]]
    columns.append([noun, *(format_within(value, error) for value in frame.iloc[:, -1])])
    widths = [max(map(len, column)) for column in columns]
    lines = [repr(model), ""]
    for *labels, value in zip(*columns, strict=True):
        lines.append("  ".join([*map(str.ljust, labels, widths), value.rjust(widths[-1])]))
    if shown < n_rows:
        lines.append(f"... and {n_rows - shown:,} more rows (--all prints them)")
    status = "Converged" if solution.converged else "NOT converged"
    lines += [
        "",
        f"Expected {noun} from the start: {format_within(solution.value, error)}",
        f"Proved: every {noun} is within {format_bound(error)} of the truth, and the policy is "
        f"within {format_bound(solution.policy_loss_bound)} of the best.",
        f"{status} after {solution.iterations:,} iterations of {solution.method}.",
    ]
    return "\n".join(lines)


def describe(model: vf.MDP, *, with_criterion: bool) -> str:
    summary = repr(model) if with_criterion else repr(model).removesuffix(", horizon 1")
    return f"{summary}\n  states:  {model.states}\n  actions: {model.actions}\nNo faults found."


def _cell(label: Any) -> str:
    """Show a label with any control characters escaped, so that it cannot steer the terminal."""
    import pandas as pd

    text = "-" if pd.isna(label) else str(label)
    return text if text.isprintable() else repr(text)
