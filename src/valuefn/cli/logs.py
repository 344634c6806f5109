"""``valuefn evaluate`` on a log of steps, where there is no model and no policy to give."""

from __future__ import annotations

import time
from typing import Any

import click

import valuefn as vf
from valuefn.cli.failures import BadInput
from valuefn.cli.inputs import Source
from valuefn.cli.output import aligned, cell
from valuefn.formats import registry

#: The choices of ``--method`` that only a log has.
LOG_METHODS = "lstd", "monte_carlo", "td"
_FOR_LOGS = "path", "discount", "sheet", "start"
_MOST_ROWS = 40


def evaluate_log(
    source: Source,
    method: str,
    destination: str | None,
    show_all: bool,
    as_json: bool,
    **unused: object,
) -> None:
    """Print the values of the policy that made the log. ``unused`` options must not be set."""
    from valuefn.formats.log_table import read_log

    if not registry.is_table(source.path):
        raise BadInput(f"{source.path} is a model, so give the policy to evaluate: --policy FILE.")
    given = {name: value for name, value in vars(source).items() if name not in _FOR_LOGS} | unused
    source.prepare_output(destination, vf.learn.Estimate)
    try:
        data = read_log(source.path, source.sheet)
    except vf.ModelError as error:
        raise BadInput(f"{error}\nWith no --policy, the file is read as a log of steps.") from None
    for name, value in given.items():
        if value is not None and value is not False and value != ():
            raise BadInput(f"--{name.replace('_', '-')} does not apply to a log.")
    if method not in ("auto", *LOG_METHODS):
        raise BadInput(f"For a log, --method is one of {', '.join(LOG_METHODS)}.")
    if source.discount is None:
        raise BadInput("Give --discount: say 0.95, or 1 for the total until an episode ends.")
    began = time.perf_counter()
    method = "lstd" if method == "auto" else method
    estimate = getattr(vf.learn, method)(data, discount=source.discount)
    summary = _summary(data, estimate, source.start) | {"method": method}
    summary["seconds"] = time.perf_counter() - began
    click.echo(_json(summary, estimate) if as_json else _text(summary, estimate, data, show_all))
    if destination is not None:
        vf.save(estimate, destination)


def _summary(data: vf.Transitions, estimate: Any, start: str | None) -> dict[str, Any]:
    import numpy as np

    from valuefn.formats.tables.spelling import EMPTY, locate, spelt

    firsts = data.states[np.append(True, (data.terminated | data.truncated)[:-1])]
    episodes = firsts.size
    if start is not None:
        firsts = locate([spelt(start)], estimate.states)
        if firsts[0] == EMPTY:
            estimate.states.index(start)  # which raises, with a hint
    low = high = None
    if estimate.intervals is not None and firsts.min() == firsts.max():
        low, high = estimate.intervals[firsts[0]].tolist()
    reached = data.next_states[~data.terminated]
    return {
        "value": float(estimate.values[firsts].mean()),
        "lower": low,
        "upper": high,
        "converged": True,
        "steps": len(data),
        "episodes": episodes,
        "dead_ends": int(np.unique(reached[np.isnan(estimate.values[reached])]).size),
    }


def _json(summary: dict[str, Any], estimate: Any) -> str:
    from valuefn.core.labels import label_text
    from valuefn.formats.results import as_json

    values = zip(map(label_text, estimate.states), estimate.values.tolist(), strict=True)
    return as_json(summary | {"values": dict(values)})


def _text(summary: dict[str, Any], estimate: Any, data: vf.Transitions, show_all: bool) -> str:
    import numpy as np

    from valuefn.formats.log_table import estimate_columns

    noun, known = "cost" if data.minimize else "value", np.flatnonzero(~np.isnan(estimate.values))
    shown = known if show_all or known.size <= _MOST_ROWS else known[: _MOST_ROWS // 2]
    numbers: dict[str, Any] = dict(estimate_columns(estimate))
    del numbers["state"]
    rows = [("state", noun, *list(numbers)[1:])]
    for state in shown.tolist():
        cells = (f"{x[state]:{'.6g' if x.dtype.kind == 'f' else ','}}" for x in numbers.values())
        rows.append((cell(estimate.states[state]), *cells))
    lines = [f"Log: {len(data):,} steps in {summary['episodes']:,} episodes", ""]
    lines += aligned(rows, n_labels=1)
    if shown.size < known.size:
        lines.append(f"... and {known.size - shown.size:,} more (--all prints them)")
    lines += ["", f"Estimated {noun} from the start: {summary['value']:.6g}"]
    if summary["lower"] is not None:
        lines.append(f"95% confidence interval: {summary['lower']:.6g} to {summary['upper']:.6g}")
    lines.append(f"Not proved: {estimate.method} on a sample, discount {estimate.discount:g}.")
    if summary["dead_ends"]:
        counted = "" if summary["method"] == "monte_carlo" else " Steps into them count it as 0."
        lines.append(f"{summary['dead_ends']:,} states were reached but have no {noun}.{counted}")
    return "\n".join(lines)
