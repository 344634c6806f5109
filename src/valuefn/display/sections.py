"""The tables of a report. Each function gives nothing for a result that it does not concern."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from valuefn.analysis.choices import choices_at
from valuefn.analysis.fields import shown
from valuefn.core.digits import format_within
from valuefn.display import listing
from valuefn.display.html import element, table
from valuefn.display.plotting import class_names, pictures_of
from valuefn.display.tabular import Tabular

_MOST_CLOSE, _FIRST_PAGE, _MOST_STRETCHES = 10, 25, 500
_SEARCH = (
    '<input id="search" type="search" aria-label="Search the table" placeholder="Search" disabled> '
    '<button id="back" disabled>Back</button> <button id="next" disabled>Next</button>'
)


def is_tabular(result: object) -> bool:
    value = pictures_of(result).get("value")
    return value is not None and "at" in value.options and bool(value.suits(result))


def particulars(result: Any) -> Iterator[str]:
    """Yield the section that only this kind of result has."""
    names = class_names(result)
    if "Rule" in names:
        rows = (
            (" and ".join(each.conditions) or "always", each.action, f"{each.n_states:,}")
            for each in result.clauses
        )
        yield _section("The rule", table(["when", "do", "states"], rows, 1))
    elif "BudgetSolution" in names:
        yield _budgets(result)
    elif "Sensitivity" in names:
        frame = result.to_frame()
        cells = ((f"{a:.7g}", f"{b:.7g}", c) for a, b, c in frame.values[:_MOST_STRETCHES])
        rest = f"Only the first {_MOST_STRETCHES} are listed." * (len(frame) > _MOST_STRETCHES)
        listed = table(["from", "to", "what changes as it begins"], cells)
        yield _section("Stretches with one best policy", listed, element("p", rest, "note"))
    elif "MDPSolution" in names and "MDPEvaluation" not in names:
        yield from _close_calls(result)


def policy_table(result: Any) -> str:
    view = Tabular.of(result)
    columns = listing.columns_of(view)
    size, field = columns[0].cells.size, columns[view.has_steps]
    example = f"{field.name} = {field.text(view.focus)}, {view.noun} > 0"
    hint = f"Type part of a label, or conditions with commas between them: {example}"
    if size < view.values.size:
        hint += f". Only the first {size // len(view.states):,} steps are listed."
    return _section(
        "The policy, state by state" if view.policy is not None else "Values, state by state",
        _SEARCH,
        element("p", hint, "note"),
        f'<div id="policy">{listing.first_rows(columns, _FIRST_PAGE)}</div>',
        f'<p id="count" class="note">Rows 1 to {min(size, _FIRST_PAGE)} of {size:,}</p>',
        f'<script id="columns" type="application/json">{listing.packed(columns)}</script>',
    )


def _section(heading: str, *parts: str) -> str:
    return f"<section>{element('h2', heading)}{''.join(parts)}</section>"


def _budgets(solution: Any) -> str:
    rows = (
        (
            f"{shown(each.name)}, {'per step' if each.per_step else 'in total'}",
            f"{each.limit:.10g}",
            format_within(each.used, each.error_bound),
            f"{each.shadow_price:.6g}",
        )
        for each in solution.budgets
    )
    noun = "cost" if solution.model.minimize else "value"
    meaning = (
        "The limits hold on average over many runs, and not in each. A shadow price is the change "
        f"in the expected {noun} for each unit more of a limit."
    )
    listed = table(["budget", "limit", "used", "shadow price"], rows, 3)
    return _section("Budgets", element("p", meaning), listed)


def _close_calls(solution: Any) -> Iterator[str]:
    model, calls, n_ties = solution.model, [], 0
    tie = 2 * solution.error_bound
    for step in range(model.horizon or 1):
        choices = choices_at(solution, step)
        margins = np.where(choices.runner_up < 0, np.inf, choices.margin)
        n_ties += int(np.count_nonzero(margins <= tie))
        # Ties are counted apart, or those of a symmetric model would fill the list.
        for own in (
            np.where(margins <= tie, margins, np.inf),
            np.where(margins > tie, margins, np.inf),
        ):
            nearest = np.argpartition(own, min(_MOST_CLOSE, own.size) - 1)[:_MOST_CLOSE]
            nearest = nearest[np.isfinite(own[nearest])].tolist()
            calls += [(own[s], step, s, int(choices.runner_up[s])) for s in nearest]
    calls.sort()
    ties, others = ([call for call in calls if (call[0] <= tie) == side] for side in (True, False))
    if not calls:
        return
    rows = (
        (
            shown(model.states[state]) + f" at step {step}" * (model.horizon is not None),
            shown(model.actions[int(solution._at(solution.policy, step)[state])]),
            shown(model.actions[other]),
            "a tie" if margin <= tie else f"{margin:.4g}",
        )
        for margin, step, state, other in ties[: _MOST_CLOSE // 2] + others[:_MOST_CLOSE]
    )
    meaning = (
        "The closest calls come first. The margin is what is lost by taking the next best action "
        "once. Where it is small, a small change in the model can change the choice."
    )
    if n_ties:
        meaning += f" Ties, which are too close to tell apart: {n_ties:,} in all."
    listed = table(["state", "best action", "next best", "margin"], rows, 1)
    yield _section("Where the decision is close", element("p", meaning), listed)
