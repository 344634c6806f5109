"""Trajectories and their feedback policies in a saved file. A problem is code, so it is not."""

from __future__ import annotations

import dataclasses
from typing import Any

from valuefn.formats.saved.kinds import Kind
from valuefn.formats.saved.record import Record
from valuefn.nonlinear.solution import ControlSolution, Trajectory, frozen


def _describe(trajectory: Trajectory) -> dict[str, Any]:
    return {field.name: getattr(trajectory, field.name) for field in dataclasses.fields(trajectory)}


def _restore_fields(record: Record) -> list[Any]:
    actions = record.floats("actions", None, None)
    steps, m = actions.shape
    return [
        record.floats("states", steps + 1, None),
        actions,
        record.floats("costs", steps + 1),
        record.number("value"),
        record.number("constraint_violation"),
        record.floats("action_bounds", 2, m, infinite=True),
        record.get("method", str),
        record.get("converged", bool),
        record.get("iterations", int),
        record.number("seconds"),
    ]


def _restore_solution(record: Record) -> Any:
    states, actions, *others = _restore_fields(record)
    return frozen(
        ControlSolution,
        *(states, actions, *others),
        record.floats("gain", *actions.shape, states.shape[1]),
        record.number("stationarity"),
        record.floats("cost_history", None),
        record.floats("multipliers", len(states), None),
    )


KINDS = (
    Kind("nonlinear.solution", ControlSolution, _describe, _restore_solution),
    Kind(
        "nonlinear.trajectory",
        Trajectory,
        _describe,
        lambda record: frozen(Trajectory, *_restore_fields(record)),
    ),
)
