"""A solution under budgets in a saved file."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from valuefn.formats.saved import mdp
from valuefn.formats.saved.kinds import Kind
from valuefn.formats.saved.record import Record
from valuefn.mdp.budgets.solution import Budget, BudgetSolution


def _describe(solution: BudgetSolution) -> dict[str, Any]:
    budgets = [budget._asdict() for budget in solution.budgets]
    return mdp._describe_evaluation(solution) | {"budgets": budgets}


def _restore(record: Record) -> BudgetSolution:
    evaluation = mdp._restore_evaluation(record)
    budgets = tuple(
        Budget(
            each.get("name", str),
            each.get("per_step", bool),
            *map(each.number, ("limit", "used", "error_bound", "shadow_price")),
        )
        for each in record.records("budgets")
    )
    own = {field.name: getattr(evaluation, field.name) for field in fields(evaluation)}
    return BudgetSolution(**own, budgets=budgets)


KINDS = (*mdp.KINDS, Kind("mdp.budget_solution", BudgetSolution, _describe, _restore))
