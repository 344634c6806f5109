"""POMDPs and their solutions in a saved file."""

from __future__ import annotations

from typing import Any

import numpy as np

from valuefn.core.arrays import read_only
from valuefn.formats.saved.kinds import Kind, describe, restore
from valuefn.formats.saved.labels import describe_labels, restore_labels
from valuefn.formats.saved.record import Record
from valuefn.formats.saved.stages import restore_rows
from valuefn.mdp.model import MDP
from valuefn.pomdp.graph import PolicyGraph
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.sensor import Sensor
from valuefn.pomdp.solution import POMDPEvaluation, POMDPSolution
from valuefn.pomdp.vectors import Vectors

_NUMBERS = "lower", "upper", "seconds"
_FACTS = {"converged": bool, "iterations": int, "method": str}


def _describe_model(model: POMDP) -> dict[str, Any]:
    rows, row, observations = model._sensor
    return {
        "mdp": describe(model.mdp),
        "observations": describe_labels(observations),
        "sensor": dict(zip(("row_starts", "next_states", "probabilities"), rows, strict=True)),
        "sensor_rows": row,
        "known": model._known,
    }


def _restore_model(record: Record) -> POMDP:
    mdp: MDP = restore(record.record("mdp"), MDP)
    problem, shape = mdp._problem, (mdp.n_states, mdp.n_actions)
    plain = len(problem.stages) == 1 and problem.final_values is None
    pairs = problem.stages[0].pairs
    plain &= not (mdp.average or mdp.must_end or pairs.terminal.any())
    in_order = np.array_equal(pairs.actions, np.arange(pairs.actions.size) % mdp.n_actions)
    record.require(plain and in_order, "mdp", "is not that of a POMDP")
    observations = restore_labels(record.record("observations"), "observation")
    record.require(0 < len(observations) < 2**31, "observations", "do not fit")
    rows = restore_rows(record.record("sensor"), len(observations))
    row = record.indices("sensor_rows", np.uint32, rows.starts.size - 1, *shape)
    record.require(row.all(), "sensor_rows", "has an empty row")
    known = record.array("known", np.int64, mdp.n_states) if record.has("known") else None
    return POMDP._of(mdp, Sensor(rows, row, observations), known)


def _describe_evaluation(result: POMDPEvaluation) -> dict[str, Any]:
    described = {name: getattr(result, name) for name in (*_NUMBERS, *_FACTS, "history")}
    return {"model": describe(result.model), **described}


def _common_fields(record: Record) -> dict[str, Any]:
    fields: dict[str, Any] = {name: record.number(name) for name in _NUMBERS}
    record.require(fields["lower"] <= fields["upper"], "lower", "is above upper")
    fields |= {name: record.get(name, kind) for name, kind in _FACTS.items()}
    history = read_only(record.floats("history", None, 3))
    return fields | {"model": restore(record.record("model"), POMDP), "history": history}


def _describe_solution(solution: POMDPSolution) -> dict[str, Any]:
    vectors, graph = solution._vectors, solution.policy_graph
    return _describe_evaluation(solution) | {
        "state_blocks": vectors.block,
        "n_blocks": vectors.n_blocks,
        "group_starts": vectors.first,
        "entries": vectors.values,
        "actions": vectors.actions,
        "floor": vectors.floor,
        "shortfall": solution._shortfall,
        "graph": graph
        and {"successors": graph.successors, "start": np.array(graph.start, np.int32, ndmin=1)},
    }


def _restore_solution(record: Record) -> POMDPSolution:
    fields = _common_fields(record)
    model: POMDP = fields["model"]
    vectors, graph = _restore_vectors(record, model), None
    if record.has("graph"):
        listed, count = record.record("graph"), vectors.actions.size
        start = tuple(listed.indices("start", np.int32, count, None).tolist())
        listed.require(start, "start", "is empty")
        successors = listed.array("successors", np.int32, count, model.n_observations)
        graph = PolicyGraph(vectors.actions, successors, start if start[1:] else start[0])
        graph.first_nodes(model)
    return POMDPSolution(
        **fields, policy_graph=graph, _vectors=vectors, _shortfall=record.number("shortfall")
    )


def _restore_vectors(record: Record, model: POMDP) -> Vectors:
    n_blocks, n_steps = record.get("n_blocks", int), 1 if model.horizon is None else model.horizon
    record.require(0 < n_blocks <= model.n_states + 1, "n_blocks", "is out of range")
    block = record.indices("state_blocks", np.int32, n_blocks, model.n_states)
    actions = record.indices("actions", np.int32, model.n_actions, None)
    first = record.indices("group_starts", np.int64, actions.size + 1, n_steps * n_blocks + 1)
    counts, widths = (
        np.diff(first).reshape(n_steps, n_blocks),
        np.bincount(block, minlength=n_blocks),
    )
    spans = first[0] == 0 and first[-1] == actions.size and (counts >= 0).all()
    served = counts.any(axis=1).all() and not counts[:, widths == 0].any()
    record.require(spans and served, "group_starts", "is out of order")
    offset = np.append(0, (counts * widths).cumsum())
    place = np.empty(block.size, np.uint32)
    place[np.argsort(block, kind="stable")] = np.arange(block.size) - np.repeat(
        widths.cumsum() - widths, widths
    )
    floor, values = record.number("floor"), record.floats("entries", int(offset[-1]))
    record.require(np.isfinite(floor), "floor", "is not finite")
    return Vectors(block, place, n_blocks, first, offset, values, actions, floor)


KINDS = (
    Kind("pomdp.model", POMDP, _describe_model, _restore_model),
    Kind("pomdp.solution", POMDPSolution, _describe_solution, _restore_solution),
    Kind(
        "pomdp.evaluation",
        POMDPEvaluation,
        _describe_evaluation,
        lambda record: POMDPEvaluation(**_common_fields(record)),
    ),
)
