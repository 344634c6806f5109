"""The results for a POMDP, as text for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from valuefn.core.digits import format_bound, format_within
from valuefn.core.intervals import format_interval

if TYPE_CHECKING:
    from valuefn.pomdp.solution import POMDPEvaluation, POMDPSolution

_MOST_ROWS, _MOST_COLUMNS = 20, 8


def solution_text(solution: POMDPSolution, show_all: bool) -> str:
    model = solution.model
    status = "Converged" if solution.converged else "NOT converged"
    lines = [repr(model), "", *_policy_lines(solution, show_all), ""]
    if model.horizon != 0 and model._roots[0].size == 1:
        lines.append(f"First action: {solution.act(model.start)!r}")
    return "\n".join(
        [
            *lines,
            f"{_headline(solution)}: {format_interval(solution.lower, solution.upper)}",
            "Proved: this policy and the best one are both in that range, which is "
            f"{format_bound(solution.error_bound)} wide.",
            f"{status} after {solution.iterations:,} iterations of {solution.method}.",
        ]
    )


def score_text(scored: POMDPEvaluation, best: POMDPEvaluation) -> str:
    most = best.upper - scored.lower if not best.model.minimize else scored.upper - best.lower
    return "\n".join(
        [
            f"{scored.model!r}\n\n{_headline(scored)}, proved:",
            f"  this policy  {format_interval(scored.lower, scored.upper)}",
            f"  the best     {format_interval(best.lower, best.upper)}",
            f"  loss         at most {format_bound(max(most, 0.0))}",
        ]
    )


def _headline(result: POMDPEvaluation) -> str:
    return f"Expected {'cost' if result.model.minimize else 'value'} from the start"


def _policy_lines(solution: POMDPSolution, show_all: bool) -> list[str]:
    from valuefn.cli.output import aligned, cell

    model, count = solution.model, solution.n_vectors
    title = f"The policy has {count:,} alpha vectors{' at its first step' * bool(model.horizon)}"
    if not count or (not show_all and (count > _MOST_ROWS or model.n_states > _MOST_COLUMNS)):
        return [f"{title} (--all prints them, and --output saves them)."]
    rows = [("action", *map(cell, model.states))]
    for action, vector in zip(solution.alpha_actions, solution.alpha_vectors.tolist(), strict=True):
        numbers = (format_within(value, solution.error_bound) for value in vector)
        rows.append((cell(model.actions[action]), *numbers))
    return [f"{title}:", *aligned(rows, n_labels=1)]
