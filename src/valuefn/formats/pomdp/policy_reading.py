"""Read a POMDP's policy from a .alpha, .pg or .policy file."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.formats.disk import reading, suffix
from valuefn.formats.pomdp.document import parse_xml
from valuefn.formats.pomdp.policies import visible_parts
from valuefn.formats.pomdp.source import MOST_ENTRIES, located, read_bytes, require_within
from valuefn.formats.pomdp.tokens import DECIMAL, WHOLE, Tokens
from valuefn.pomdp.graph import PolicyGraph, graph_values
from valuefn.pomdp.model import POMDP
from valuefn.pomdp.vectors import Vectors


def read_policy(path: str, model: POMDP) -> Vectors | PolicyGraph:
    readers: dict[str, Callable[[bytes, POMDP], Vectors | PolicyGraph]] = {
        ".alpha": _read_alpha,
        ".pg": _read_graph,
        ".policy": _read_xml,
    }
    if suffix(path) not in readers:
        raise ModelError(
            f"A policy for a POMDP is a .npz, .alpha, .pg or .policy file, not {path}."
        )
    with reading(path):
        data = read_bytes(path)
    with located(path):
        return readers[suffix(path)](data, model)


def _rows(tokens: Tokens, width: int, what: str) -> Ints:
    """Return the tokens' numbers in rows."""
    if not tokens.size or tokens.size % width:
        raise tokens.error(tokens.size, f"{what} for each entry")
    return np.arange(tokens.size).reshape(-1, width)


def _indices(tokens: Tokens, places: Ints, below: int, noun: str) -> Ints:
    for token in places[(tokens.kinds[places] != WHOLE) | (tokens.values[places] >= below)][:1]:
        raise tokens.error(token, f"the number of {noun}, below {below}")
    indices: Ints = tokens.values[places].astype(np.int32)
    return indices


def _read_alpha(data: bytes, model: POMDP) -> Vectors:
    tokens = Tokens(data)
    rows = _rows(tokens, model.n_states + 1, f"an action and {model.n_states} numbers")
    for token in np.flatnonzero(tokens.kinds[: tokens.size] > DECIMAL)[:1]:
        raise tokens.error(token, "a number")
    actions = _indices(tokens, rows[:, 0], model.n_actions, "an action")
    return Vectors.whole(model.n_states, [(tokens.values[rows[:, 1:]], actions)])


def _read_graph(data: bytes, model: POMDP) -> PolicyGraph:
    """The file does not say where to start, so the graph starts in its best node."""
    tokens = Tokens(data.replace(b"-", b"X"))
    width = model.n_observations + 2
    rows = _rows(tokens, width, f"a node, an action and {width - 2} successors")
    numbers = _indices(tokens, rows[:, 0], len(rows), "a node")
    for token in rows[numbers != np.arange(len(rows)), 0][:1]:
        raise tokens.error(token, f"node {token // width}")
    given = np.array([tokens.word(token) != "X" for token in rows[:, 2:].ravel().tolist()])
    successors = np.full(given.size, -1, np.int32)
    successors[given] = _indices(tokens, rows[:, 2:].ravel()[given], len(rows), "a node")
    actions = _indices(tokens, rows[:, 1], model.n_actions, "an action").astype(np.int32)
    graph = PolicyGraph(actions, successors.reshape(len(rows), -1))
    require_within(len(graph) * model.n_states, MOST_ENTRIES, "pairs of a node and a state")
    scale = max(map(abs, model._reward_range)) * model._duration()
    values = graph_values(model, graph, lambda _, spread: spread <= 1e-7 * scale)[0]
    start = tuple(
        int((values[:, states] @ weights).argmax()) for states, weights in model._roots[1]
    )
    return PolicyGraph(graph.actions, graph.successors, start if start[1:] else start[0])


def _read_xml(data: bytes, model: POMDP) -> Vectors:
    listing = parse_xml(data, "Policy").one("AlphaVector")
    elements = listing.all("Vector")
    parts: list[Ints] = [np.arange(model.n_states)]
    if listing.attribute("numObsValue") != "1":
        parts = visible_parts(model)
    if not elements or listing.attribute("numObsValue") != str(len(parts)):
        raise listing.error(f'expected one or more vectors, and numObsValue="{len(parts)}".')
    groups: list[list[tuple[int, Floats]]] = [[] for _ in parts]
    for element in elements:
        numbers = []
        for name, below in ("action", model.n_actions), ("obsValue", len(parts)):
            text = element.attribute(name)
            if not (text.isascii() and text.isdigit() and float(text) < below):
                raise element.error(f"expected {name} to be a number below {below}.")
            numbers.append(int(float(text)))
        groups[numbers[1]].append((numbers[0], element.numbers(parts[0].size)))
    block, place = np.empty(model.n_states, np.int32), np.empty(model.n_states, np.uint32)
    for seen, part in enumerate(parts):
        block[part], place[part] = seen, np.arange(part.size)
    first = np.cumsum([0, *map(len, groups)], dtype=np.int64)
    values = np.concatenate([np.array([row for _, row in group]).T.ravel() for group in groups])
    actions = np.array([action for group in groups for action, _ in group], np.int32)
    floor = float(values.min())
    return Vectors(block, place, len(parts), first, first * parts[0].size, values, actions, floor)
