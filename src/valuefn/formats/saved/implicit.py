"""Solutions of sweeps and searches in a saved file. An implicit model is code, so it is not."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from valuefn.core.arrays import read_only
from valuefn.core.labels import Labels
from valuefn.formats.saved.kinds import Kind
from valuefn.formats.saved.labels import describe_labels, restore_labels
from valuefn.formats.saved.record import Record
from valuefn.implicit.encoding import fields_of, is_encodable
from valuefn.implicit.grid import Box, BoxLabels
from valuefn.implicit.solution import ImplicitSolution, RTDPSolution

_NUMBERS = "value", "lower", "upper", "error_bound", "policy_loss_bound", "seconds"
_FACTS = {"minimize": bool, "converged": bool, "iterations": int, "method": str}


def describe_tabulated(solution: Any) -> dict[str, Any]:
    """For a dataclass that has the fields of an `ImplicitSolution`."""
    fields = {field.name: getattr(solution, field.name) for field in dataclasses.fields(solution)}
    states, box = solution.states, solution.states.backing
    shape = np.array(box.shape, np.int64) if isinstance(box, Box) else None
    listed = states if shape is None and len(states) else Labels(tuple(states[:1]), "state")
    labels = {"states": describe_labels(listed), "actions": describe_labels(solution.actions)}
    return fields | labels | {"shape": shape}


def _restore_states(record: Record) -> Labels:
    """A grid is stored as its shape and its first state."""
    states = restore_labels(record.record("states"), "state")
    if not record.has("shape"):
        return states
    record.require(len(states) == 1 and is_encodable(states[0], (int,)), "states", "is no grid's")
    shape = tuple(record.array("shape", np.int64, len(fields_of(states[0]))).tolist())
    record.require(min(shape) > 0 and math.prod(shape) < 2**32, "shape", "is out of range")
    return BoxLabels(Box(shape, states[0]), "state")


def restore_tabulated(record: Record, has_horizon: bool = False) -> dict[str, Any]:
    states, actions = _restore_states(record), restore_labels(record.record("actions"), "action")
    steps = (None,) * (has_horizon or record.get("method", str) == "backward_induction")
    policy = record.array("policy", np.int32, *steps, len(states))
    in_range = policy.min(initial=0) >= -1 and policy.max(initial=-1) < len(actions)
    record.require(in_range, "policy", "has an index out of range")
    values = record.array("values", np.float64, *[len(policy) + 1] * len(steps), len(states))
    return {
        "states": states,
        "actions": actions,
        "values": read_only(values),
        "policy": read_only(policy),
        **{name: record.number(name) for name in _NUMBERS},
        **{name: record.get(name, kind) for name, kind in _FACTS.items()},
    }


KINDS = (
    Kind(
        "implicit.solution",
        ImplicitSolution,
        describe_tabulated,
        lambda record: ImplicitSolution(**restore_tabulated(record)),
    ),
    Kind(
        "implicit.rtdp_solution",
        RTDPSolution,
        describe_tabulated,
        lambda record: RTDPSolution(
            **restore_tabulated(record),
            visited=record.get("visited", int),
            assumes_no_gain=record.get("assumes_no_gain", bool),
        ),
    ),
)
