"""Linear systems, their models and their solutions in a saved file."""

from __future__ import annotations

import functools
from typing import Any

from valuefn.formats.saved.kinds import Kind, describe, restore
from valuefn.formats.saved.record import Record
from valuefn.linear.control.model import LQG, LQR, Costs, QuadraticModel
from valuefn.linear.control.solution import (
    Feedback,
    LinearSolution,
    LQGSolution,
    LQRSolution,
    Report,
)
from valuefn.linear.system import LinearSystem, Stacks

_VECTORS = "offset", "initial_mean", "target", "target_action"


def _describe_arguments(stacks: Stacks | Costs, given: set[str]) -> dict[str, Any]:
    named = stacks._asdict().items()
    return {name: stack if name in given else None for name, stack in named}


def _restore_arguments(record: Record, names: tuple[str, ...]) -> dict[str, Any]:
    """The constructors check the shapes, as they do a caller's."""
    stacks = {name: record.floats(name, None, None, None) for name in names if record.has(name)}
    for name in stacks.keys() & _VECTORS:
        record.require(stacks[name].shape[1] == 1, name, "is not a vector")
        stacks[name] = stacks[name][:, 0]
    return dict.fromkeys(names) | stacks


def _describe_system(system: LinearSystem) -> dict[str, Any]:
    return _describe_arguments(system._stacks, system._given)


def _restore_system(record: Record) -> LinearSystem:
    return LinearSystem(**_restore_arguments(record, Stacks._fields))


def _describe_model(model: QuadraticModel) -> dict[str, Any]:
    costs = model._costs._replace(cross_cost=model._costs.cross_cost.mT)
    criterion = {"horizon": model.horizon, "discount": model.discount}
    return {
        "system": describe(model.system),
        **criterion,
        **_describe_arguments(costs, model._given),
    }


def _restore_model(kind: type[QuadraticModel], record: Record) -> QuadraticModel:
    return kind(
        restore(record.record("system"), LinearSystem),
        horizon=record.get("horizon", int) if record.has("horizon") else None,
        discount=record.number("discount"),
        **_restore_arguments(record, Costs._fields),
    )


def _describe_solution(solution: LinearSolution) -> dict[str, Any]:
    fields = {"model": describe(solution.model), **solution._feedback._asdict()}
    if isinstance(solution, LQGSolution):
        fields |= {"believed": describe(solution._believed), "filter_gain": solution.filter_gain}
    return fields | solution._report._asdict()


def _restore_parts(record: Record, kind: type) -> tuple[QuadraticModel, Feedback, Report]:
    model = restore(record.record("model"), kind)
    n, m, horizon = model.system.n_states, model.system.n_actions, model.horizon
    steps, stages = ((horizon,), (horizon + 1,)) if horizon else ((), ())
    feedback = Feedback(
        record.floats("gain", *steps, m, n),
        record.floats("feedforward", *steps, m),
        record.floats("cost_to_go", *stages, n, n, infinite=True),
        record.floats("slope", *stages, n) if horizon else None,
        record.floats("level", *stages) if horizon else None,
    )
    report = Report(
        record.get("method", str),
        record.get("iterations", int),
        record.number("seconds"),
        record.get("converged", bool),
        record.number("error_estimate") if record.has("error_estimate") else None,
        record.get("is_minimum", bool),
    )
    return model, feedback, report


def _restore_lqg_solution(record: Record) -> LQGSolution:
    model, feedback, report = _restore_parts(record, LQG)
    believed = restore(record.record("believed"), LinearSystem)
    record.require(believed._sizes() == model.system._sizes(), "believed", "has other sizes")
    model.replace(system=believed)  # checks its time axes
    shape = (*feedback.gain.shape[:-2], believed.n_states, believed.n_observations)
    return LQGSolution(model, feedback, report, believed, record.floats("filter_gain", *shape))


KINDS = (
    Kind("linear.system", LinearSystem, _describe_system, _restore_system),
    Kind("linear.lqr", LQR, _describe_model, functools.partial(_restore_model, LQR)),
    Kind("linear.lqg", LQG, _describe_model, functools.partial(_restore_model, LQG)),
    Kind(
        "linear.lqr_solution",
        LQRSolution,
        _describe_solution,
        lambda record: LQRSolution(*_restore_parts(record, LQR)),
    ),
    Kind("linear.lqg_solution", LQGSolution, _describe_solution, _restore_lqg_solution),
)
