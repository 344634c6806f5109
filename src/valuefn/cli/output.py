"""Results as text for people, and as JSON for programs."""

from __future__ import annotations

from functools import partial
from itertools import chain
from typing import Any, cast

import valuefn as vf
from valuefn.cli import beliefs
from valuefn.cli.inputs import is_pomdp
from valuefn.core.digits import format_bound, format_within

_MOST_ROWS = 40


def solution_json(solution: vf.MDPSolution) -> str:
    from valuefn.formats.results import as_json, summary

    if not hasattr(solution, "lower"):  # a saved solution of a control problem
        names = "value", "converged", "method", "iterations", "seconds"
        return as_json({name: getattr(solution, name) for name in names})
    fields = summary(solution)
    if budgets := getattr(solution, "budgets", ()):
        fields["policy_loss_bound"] = solution.policy_loss_bound
        fields["limits"] = [budget._asdict() for budget in budgets]
    return as_json(fields)


def solution_text(solution: vf.MDPSolution, show_all: bool) -> str:
    if is_pomdp(solution.model):
        return beliefs.solution_text(cast(Any, solution), show_all)
    error, budgets = solution.error_bound, getattr(solution, "budgets", ())
    noun = "the average" if solution.model.average else f"every {_noun(solution.model)}"
    within = " that the limits allow" * bool(budgets)
    status = "Converged" if solution.converged else "NOT converged"
    lines = [
        *_policy_lines(solution, show_all),
        f"{_headline(solution.model)}: {format_within(solution.value, error)}",
        *(f"  {cell(str(budget))}" for budget in budgets),
        f"Proved: {noun} is within {format_bound(error)} of the truth, and the policy is within "
        f"{format_bound(solution.policy_loss_bound)} of the best{within}.",
        f"{status} after {solution.iterations:,} iterations of {solution.method}.",
    ]
    return "\n".join(lines)


def score_json(scored: vf.MDPSolution, best: vf.MDPSolution) -> str:
    from valuefn.formats.results import as_json, summary

    return as_json(summary(scored) | {"loss": _loss(scored, best), "optimum": summary(best)})


def score_text(scored: vf.MDPSolution, best: vf.MDPSolution, show_all: bool) -> str:
    if is_pomdp(scored.model):
        return beliefs.score_text(cast(Any, scored), cast(Any, best))
    error = scored.error_bound + best.error_bound
    lines = [
        *_policy_lines(scored, show_all),
        f"{_headline(scored.model)}:",
        f"  this policy  {format_within(scored.value, scored.error_bound)}",
        f"  the best     {format_within(best.value, best.error_bound)}",
        f"  loss         {format_within(_loss(scored, best), error)}",
        f"Proved: each figure is within {format_bound(error)} of the truth.",
    ]
    return "\n".join(lines)


def simulation_json(data: vf.Simulation) -> str:
    from valuefn.formats.results import as_json, simulation_summary

    return as_json(simulation_summary(data))


def simulation_text(data: vf.Simulation, model: vf.MDP) -> str:
    import numpy as np

    low, median, high = np.quantile(data.returns, [0.05, 0.5, 0.95], method="nearest")
    spread = f"  median {median:.6g}; nine in ten episodes are from {low:.6g} to {high:.6g}"
    return f"{model!r}\n\n{data!r}\n{spread}"


def describe(item: Any, *, with_criterion: bool) -> str:
    lines = [repr(item) if with_criterion else repr(item).removesuffix(", horizon 1")]
    if isinstance(item, vf.MDP) or is_pomdp(item):
        lines += [f"  states:  {item.states}", f"  actions: {item.actions}"]
    if is_pomdp(item):
        lines.append(f"  observations: {item.observations}")
    return "\n".join([*lines, "No faults found."])


def _policy_lines(solution: vf.MDPSolution, show_all: bool) -> list[str]:
    from valuefn.formats.results import policy_columns
    from valuefn.formats.tables.writing import rendered_rows

    n_rows = solution.policy.size
    shown = n_rows if show_all or n_rows <= _MOST_ROWS else _MOST_ROWS // 2
    columns = dict(policy_columns(solution, shown))
    values = map(partial(format_within, error=solution.error_bound), columns.pop("value"))
    cells = chain.from_iterable(rendered_rows(columns, cell, "{:.10g}".format, "-"))
    rows = [(*columns, "bias" if solution.model.average else _noun(solution.model))]
    rows += ((*labels, value) for labels, value in zip(cells, values, strict=True))
    lines = aligned(rows, n_labels=len(columns))
    if shown < n_rows:
        lines.append(
            f"... and {n_rows - shown:,} more (--all prints them, and --output saves them)"
        )
    return [repr(solution.model), "", *lines, ""]


def aligned(rows: list[tuple[str, ...]], n_labels: int) -> list[str]:
    """Set rows in columns: labels to the left, and the numbers after them to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            [
                *map(str.ljust, row[:n_labels], widths),
                *map(str.rjust, row[n_labels:], widths[n_labels:]),
            ]
        )
        for row in rows
    ]


def _loss(scored: vf.MDPSolution, best: vf.MDPSolution) -> float:
    """How much worse the policy is from the start. Equal infinities do not differ."""
    gap = 0.0 if scored.value == best.value else best.value - scored.value
    return max(0.0 - gap if scored.model.minimize else gap, 0.0)


def _noun(model: vf.MDP) -> str:
    return "cost" if model.minimize else "value"


def _headline(model: vf.MDP) -> str:
    if model.average:
        return f"Average {'cost' if model.minimize else 'reward'} per step"
    return f"Expected {_noun(model)} from the start"


def cell(label: Any) -> str:
    """Show a label with any control characters escaped, so that it cannot steer the terminal."""
    from valuefn.analysis.fields import shown

    return shown(label)
