"""A result's answer, and how far to trust it, in plain words."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from valuefn.analysis.fields import shown
from valuefn.core.digits import format_bound, format_within
from valuefn.display.plotting import class_names


def sentences(result: object) -> list[str]:
    """Return the answer, and then what stands behind it. Other results are content with `repr`."""
    say = next((_WORDINGS[name] for name in class_names(result) if name in _WORDINGS), None)
    return [] if say is None else say(result)


def _worth(whose: str, result: Any, minimize: bool, error: float) -> str:
    model, figure = getattr(result, "model", None), format_within(result.value, error)
    if getattr(model, "average", False):
        return f"{whose} {'costs' if minimize else 'earns'} {figure} per step in the long run."
    return f"{whose} has an expected {'cost' if minimize else 'value'} of {figure}{_start(model)}."


def _start(model: Any) -> str:
    if not hasattr(model, "_problem"):
        return " from the start"
    if model._problem.start is None:
        return ", averaged over all states"
    state = int(model.start.argmax())
    return (
        f" from state {shown(model.states[state])}"
        if model.start[state] == 1
        else " from the start"
    )


def _whose(result: Any) -> str:
    return "The best policy" if result.converged else "The best policy found so far"


def _proof(result: Any) -> str:
    error = max(result.upper - result.value, result.value - result.lower)
    if not math.isfinite(result.value):
        return "That figure is exact: it follows from where the process can go."
    if not math.isfinite(error):
        return "No bound on that figure has been proved."
    return f"The computed figure is proved to be within {format_bound(error)} of the truth."


def _optimum(result: Any, where: str = "from any state") -> list[str]:
    minimize = getattr(result, "model", result).minimize
    return [
        _worth(_whose(result), result, minimize, result.error_bound),
        _proof(result),
        "No policy can do better than this one by more than "
        f"{format_bound(result.policy_loss_bound)}, {where}.",
    ]


def _evaluation(result: Any) -> list[str]:
    return [
        _worth("This policy", result, result.model.minimize, result.error_bound),
        _proof(result),
    ]


def _budgets(result: Any) -> list[str]:
    answer, *proof = _optimum(result, "while keeping within the limits")
    return [f"Within the limits, t{answer[1:]}", *proof]


def _rule(result: Any) -> list[str]:
    count, own = len(result.clauses), result.evaluation
    whose = f"This rule of {count} line{'s' * (count != 1)}"
    return [_worth(whose, own, own.model.minimize, own.error_bound), result.verdict, _proof(own)]


def _beliefs(result: Any) -> list[str]:
    worth = "cost of at most" if result.model.minimize else "value of at least"
    answer = f"This policy is proved to have an expected {worth} {result.value:.8g} from the start."
    if not hasattr(result, "policy_loss_bound"):
        return [answer, f"Its true figure is within {format_bound(result.error_bound)} of that."]
    return [
        answer,
        f"No policy can do better than this one by more than "
        f"{format_bound(result.policy_loss_bound)}.",
    ]


def _trajectory(result: Any) -> list[str]:
    said = [f"This plan of {len(result.actions):,} steps costs {result.value:.8g}."]
    if hasattr(result, "stationarity"):
        said.append(
            f"One more step of the solver was predicted to save {result.stationarity:.2g}. That is "
            "no proof: the search is local, and a cheaper plan may lie elsewhere."
        )
    if result.constraint_violation > 0:
        said.append(
            f"It passes a constraint by at most {format_bound(result.constraint_violation)}."
        )
    return said


def _feedback(result: Any) -> list[str]:
    if math.isfinite(result.value):
        said = [f"This feedback has an expected total cost of {result.value:.8g}."]
    else:
        said = [f"This feedback costs {result.average_cost:.8g} per step in the long run."]
    if result.error_estimate is not None:
        said.append(
            f"The error in each entry of the cost matrix is estimated at "
            f"{result.error_estimate:.2g} or less. That is not a proof."
        )
    return said + ["The cost is indefinite, so this is no minimum."] * (not result.is_minimum)


def _simulation(result: Any) -> list[str]:
    noun, (low, high) = "cost" if result.minimize else "return", result.interval
    return [
        f"Over {result.returns.size:,} simulated episodes, the mean {noun} is {result.mean:.6g}.",
        f"With 95% confidence, the policy's expected {noun} is between {low:.6g} and {high:.6g}.",
    ]


def _sweep(result: Any) -> list[str]:
    count = result.breakpoints.size
    times = {0: "does not change", 1: "changes once"}.get(count, f"changes {count:,} times")
    return [
        f"From {result.low:g} to {result.high:g}, the best policy {times}.",
        repr(result).rpartition("\n")[2].strip(),
    ]


_WORDINGS: dict[str, Callable[[Any], list[str]]] = {
    "MDPSolution": _optimum,
    "MDPEvaluation": _evaluation,
    "BudgetSolution": _budgets,
    "ImplicitSolution": _optimum,
    "RTDPSolution": lambda result: _optimum(result, "from the start"),
    "Rule": _rule,
    "POMDPEvaluation": _beliefs,
    "Trajectory": _trajectory,
    "LinearSolution": _feedback,
    "Simulation": _simulation,
    "Sensitivity": _sweep,
}
