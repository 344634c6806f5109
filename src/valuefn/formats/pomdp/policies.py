"""Write a POMDP's policy for other programs: .alpha, .pg, SARSOP's .policy, and JSON."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.formats.disk import replacing
from valuefn.formats.results import as_json, summary
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.solution import POMDPEvaluation, POMDPSolution

_BATCH = 2**20  # numbers laid out at a time


def write_alpha(solution: POMDPSolution, path: str) -> None:
    """As pomdp-solve does: costs are negated, and a horizon gives its first step."""
    with replacing(path) as file:
        for action, vector in _vectors(solution, np.arange(solution.n_vectors)):
            file.write(f"{action}\n{_numbers(vector)}\n\n".encode())


def write_graph(solution: POMDPSolution, path: str) -> None:
    graph = solution.policy_graph
    if graph is None:
        raise ModelError(
            f"Cannot write {path}: this solution's vectors do not close into a policy graph. "
            "The point_based method always gives one, where there is no horizon."
        )
    with replacing(path) as file:
        for node, (action, row) in enumerate(zip(graph.actions, graph.successors, strict=True)):
            successors = " ".join("-" if each < 0 else str(each) for each in row.tolist())
            file.write(f"{node} {action}  {successors}\n".encode())


def write_policy(solution: POMDPSolution, path: str) -> None:
    """Where part of the state is always in view, a vector covers only the rest, as in SARSOP."""
    model, vectors = solution.model, solution._vectors
    if model.horizon is not None:
        raise ModelError(f"Cannot write {path}: the format has no steps. Use .npz or .alpha.")
    parts = visible_parts(model)
    numbers = [
        np.concatenate(
            [np.arange(*vectors.first[b : b + 2]) for b in np.unique(vectors.block[part])]
        )
        for part in parts
    ]
    with replacing(path) as file:
        file.write(
            '<?xml version="1.0" encoding="ISO-8859-1"?>\n<Policy version="0.1" type="value">\n'
            f'<AlphaVector vectorLength="{parts[0].size}" numObsValue="{len(parts)}" '
            f'numVectors="{sum(map(len, numbers))}">\n'.encode()
        )
        for seen, (part, chosen) in enumerate(zip(parts, numbers, strict=True)):
            for action, vector in _vectors(solution, chosen):
                head = f'<Vector action="{action}" obsValue="{seen}">'
                file.write(f"{head}{_numbers(vector[part])} </Vector>\n".encode())
        file.write(b"</AlphaVector>\n</Policy>\n")


def visible_parts(model: POMDP) -> list[Ints]:
    """The states for each value of a .pomdpx file's visible variables; or else all together."""
    if model.known is None or np.ptp(np.unique(model.known, return_counts=True)[1]):
        return [np.arange(model.n_states)]
    return list(np.split(np.argsort(model.known, kind="stable"), np.unique(model.known).size))


def write_json(result: POMDPEvaluation, path: str) -> None:
    head = as_json(summary(result) | {"history": result.history.tolist()})[:-1]
    with replacing(path) as file:
        file.write(head.encode())
        if isinstance(result, POMDPSolution):
            model, before = result.model, "\n"
            file.write(f', "states": {as_json(list(model.states))}, "policy": ['.encode())
            for step in range(result._vectors.n_steps):
                span = result._vectors.span(step)
                for action, vector in _vectors(result, np.arange(span.start, span.stop)):
                    row = {} if model.horizon is None else {"step": step}
                    row |= {"action": model.actions[action]}
                    values = model.mdp._problem.names.signed(vector).tolist()
                    file.write(f'{before}{as_json(row)[:-1]}, "vector": {values}}}'.encode())
                    before = ",\n"
            file.write(b"\n]")
        file.write(b"}\n")


def _vectors(solution: POMDPSolution, numbers: Ints) -> Iterator[tuple[int, Floats]]:
    vectors, size = solution._vectors, 1 + _BATCH // solution.model.n_states
    for low in range(0, numbers.size, size):
        chosen = numbers[low : low + size]
        yield from zip(vectors.actions[chosen].tolist(), vectors.dense(0, chosen), strict=True)


def _numbers(vector: Floats) -> str:
    distinct, codes = np.unique(vector, return_inverse=True)
    return " ".join(map(list(map(repr, distinct.tolist())).__getitem__, codes.tolist()))
