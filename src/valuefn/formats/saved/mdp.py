"""Finite MDPs and their solutions in a saved file."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from valuefn.core.arrays import read_only
from valuefn.core.rounding import UNIT
from valuefn.formats.saved.extras import describe_extras, restore_extras
from valuefn.formats.saved.kinds import Kind, describe, restore
from valuefn.formats.saved.labels import describe_labels, restore_labels
from valuefn.formats.saved.record import Record
from valuefn.formats.saved.stages import describe_stage, restore_stage
from valuefn.mdp.build.names import Names
from valuefn.mdp.build.revision import Origin
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.evaluation import MDPEvaluation
from valuefn.mdp.model import MDP
from valuefn.mdp.policies import PolicyTable
from valuefn.mdp.problem import Problem
from valuefn.mdp.solution import MDPSolution

_NUMBERS = "value", "lower", "upper", "error_bound", "seconds"
_FACTS = {"converged": bool, "iterations": int, "method": str}


def _describe_model(model: MDP) -> dict[str, Any]:
    problem, origin = model._problem, model._origin
    numbers = {stage: number for number, stage in enumerate(dict.fromkeys(problem.stages))}
    return {
        "states": describe_labels(model.states),
        "actions": describe_labels(model.actions),
        "minimize": model.minimize,
        "discount": model.discount,
        "horizon": model.horizon,
        "average": model.average,
        "must_end": problem.criterion.must_end,
        "start": problem.start,
        "final_values": problem.final_values,
        "stages": [describe_stage(stage, problem.names) for stage in numbers],
        "stage_of_step": np.array([numbers[stage] for stage in problem.stages], np.uint32),
        "extras": describe_extras(problem.extras),
        "allowed": origin.allowed,
        "payoffs_per_transition": origin.per_transition,
        "criterion_is_fixed": origin.tailored,
        "only_listed_pairs": origin.listed is problem.stages[0].pairs,
    }


def restore_names(record: Record) -> Names:
    names = Names(
        restore_labels(record.record("states"), "state"),
        restore_labels(record.record("actions"), "action"),
        record.get("minimize", bool),
    )
    record.require(
        len(names.states) and len(names.actions) < 2**31, "states", "and actions do not fit"
    )
    return names


def restore_criterion(record: Record) -> Criterion:
    horizon = record.get("horizon", int) if record.has("horizon") else None
    record.require(abs(horizon or 0) < 2**53, "horizon", "is out of range")
    return Criterion.checked(
        record.number("discount"),
        horizon,
        record.get("average", bool),
        record.get("must_end", bool),
    )


def _restore_model(record: Record) -> MDP:
    names, criterion = restore_names(record), restore_criterion(record)
    n_states = len(names.states)
    distinct = [restore_stage(stage, names) for stage in record.records("stages")]
    numbers = record.indices("stage_of_step", np.uint32, len(distinct), None)
    record.require(numbers.size, "stage_of_step", "is empty")
    stages = tuple(distinct[number] for number in numbers.tolist())
    start, final_values = (
        record.floats(key, n_states) if record.has(key) else None
        for key in ("start", "final_values")
    )
    problem = Problem.checked(stages, names, criterion, start, final_values)
    if start is not None:
        allowance = (48 + 2 * math.log2(n_states)) * UNIT
        record.require(abs(start.sum() - 1) <= allowance, "start", "does not sum to 1")
    origin = Origin(
        stages[0].pairs if record.get("only_listed_pairs", bool) else None,
        record.array("allowed", np.bool_, *names.shape) if record.has("allowed") else None,
        record.get("payoffs_per_transition", bool),
        record.get("criterion_is_fixed", bool),
    )
    # Checking has divided the start by its sum again, which may have moved its last bits.
    return MDP._of(dataclasses.replace(problem, start=start, extras=restore_extras(record)), origin)


def _describe_solution(solution: MDPSolution) -> dict[str, Any]:
    names = "values", "policy", *_NUMBERS, *_FACTS
    described = {name: getattr(solution, name) for name in names}
    return {"model": describe(solution.model), **described, "policy_loss_bound": solution._loss}


def _solution_fields(record: Record) -> dict[str, Any]:
    model: MDP = restore(record.record("model"), MDP)
    steps = () if model.horizon is None else (model.horizon,)
    values = record.floats("values", *(n + 1 for n in steps), model.n_states, infinite=True)
    policy = record.indices("policy", np.int32, model.n_actions, *steps, model.n_states)
    numbers = {name: record.number(name, or_nan=name == "value") for name in _NUMBERS}
    loss = record.number("policy_loss_bound")
    ordered = not (numbers["value"] < numbers["lower"] or numbers["value"] > numbers["upper"])
    record.require(ordered and min(numbers["error_bound"], loss) >= 0, "value", "is out of bounds")
    facts: dict[str, Any] = {name: record.get(name, kind) for name, kind in _FACTS.items()}
    arrays = {"values": read_only(values), "policy": read_only(policy)}
    return {"model": model, **arrays, **numbers, **facts, "_loss": loss}


def _restore_solution(record: Record) -> MDPSolution:
    return _with_allowed_policy(MDPSolution(**_solution_fields(record)))


def _describe_evaluation(evaluation: MDPEvaluation) -> dict[str, Any]:
    chances = evaluation._given.probabilities
    return _describe_solution(evaluation) | {"action_probabilities": chances}


def _restore_evaluation(record: Record) -> MDPSolution:
    fields, chances = _solution_fields(record), None
    problem = fields["model"]._problem
    actions = fields["policy"].reshape(-1, problem.n_states)
    if record.has("action_probabilities"):
        chances = record.array("action_probabilities", np.float64, None, *problem.names.shape)
        record.require(len(chances) in {1, len(actions)} - {0}, "action_probabilities", "is short")
        actions = chances.argmax(axis=2).astype(np.int32)
    elif (actions == actions[:1]).all():  # as one rule for all steps, it serves any horizon
        actions = actions[:1]
    return _with_allowed_policy(
        MDPEvaluation(**fields, _given=PolicyTable(problem, actions, chances))
    )


def _with_allowed_policy(solution: MDPSolution) -> MDPSolution:
    table = solution._table
    for step in range(
        max(len(table.actions), len(table.problem.stages)) * bool(table.actions.size)
    ):
        table.plan_at(step)
    return solution


KINDS = (
    Kind("mdp.model", MDP, _describe_model, _restore_model),
    Kind("mdp.solution", MDPSolution, _describe_solution, _restore_solution),
    Kind("mdp.evaluation", MDPEvaluation, _describe_evaluation, _restore_evaluation),
)
