"""Write a model as a .pomdp or .mdp file that the field's other programs read."""

from __future__ import annotations

import contextlib
import gzip
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.formats.disk import replacing
from valuefn.formats.pomdp.preamble import HEADINGS
from valuefn.formats.pomdp.text import HORIZON_NOTE
from valuefn.mdp.model import MDP
from valuefn.mdp.storage import NONE, Rows, Stage
from valuefn.pomdp.model import POMDP

_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_RESERVED = {*HEADINGS, "T", "O", "R", "uniform", "identity", "reward", "cost", "reset"}
_RESERVED |= {"include", "exclude"}
_BATCH = 2**16


def write_model(model: MDP | POMDP, path: str) -> None:
    mdp = model.mdp if isinstance(model, POMDP) else model
    problem = mdp._problem
    lacking = {
        "an average per step": mdp.average,
        "stages that vary by step": len(problem.stages) > 1,
        "final values": problem.final_values is not None and problem.final_values.any(),
        "must_end": mdp.must_end,
        "a state that is partly known at the start": isinstance(model, POMDP)
        and model._roots[0].size > 1,
    }
    for what in filter(lacking.get, lacking):
        raise ModelError(f"Cannot write {path}: the format has no place for {what}. Use .npz.")
    with replacing(path) as raw, contextlib.ExitStack() as stack:
        file: Any = raw
        if path.lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, raw, mtime=0))
        for text in _texts(model, mdp):
            file.write(text.encode())


def _texts(model: MDP | POMDP, mdp: MDP) -> Iterator[str]:
    stage, names = mdp._problem.only_stage, mdp._problem.names
    n_states, n_actions = stage.pairs.n_states, mdp.n_actions
    states, actions = _names(mdp.states, n_states), _names(mdp.actions, n_actions)
    if mdp.horizon is not None:
        yield f"{HORIZON_NOTE}{mdp.horizon}\n"
    yield f"discount: {_number(mdp.discount)}\nvalues: {names.noun}\n"
    yield f"states: {_declared(states)}\nactions: {_declared(actions)}\n"
    if isinstance(model, POMDP):
        signals = _names(model.observations, model.n_observations)
        yield f"observations: {_declared(signals)}\n"
    start = np.append(mdp.start, np.zeros(n_states - mdp.n_states))
    if model is mdp and start.max() == 1:
        yield f"start: {states[start.argmax()]}\n"
    elif np.ptp(start):
        yield f"start: {' '.join(map(_number, start.tolist()))}\n"

    pair, penalty = _pair_table(stage, n_actions)
    state, action = np.divmod(np.arange(pair.size), n_actions)
    rows = stage.pairs.rows
    owner, entries = _entries(rows, stage.pairs.row[pair])
    fields = (actions, action[owner]), (states, state[owner]), (states, rows.targets[entries])
    chances = rows.probabilities[entries]
    yield from _lines("T", fields, "", _totals(owner, rows.targets[entries], chances))
    for ended in np.flatnonzero(stage.pairs.terminal).tolist():
        yield f"T: * : {states[ended]} : {states[ended]} 1.0\n"
    if isinstance(model, POMDP):
        seen = model._sensor.rows
        row, listed = _entries(seen, model._sensor.row.ravel())
        sights = (actions, action[row]), (states, state[row]), (signals, seen.targets[listed])
        totals = _totals(row, seen.targets[listed], seen.probabilities[listed])
        yield from _lines("O", sights, "", totals)

    star, rewards = " : *" * (model is not mdp), stage.rewards[pair] - penalty
    spread = stage.outcome_rewards
    varies = np.zeros(pair.size, np.bool_) if spread is None else spread.starts[pair] != NONE
    plain = ~varies & (rewards != 0)
    plain[0] = not varies[0]  # other programs need at least one reward
    pairs = (actions, action[plain]), (states, state[plain])
    yield from _lines("R", pairs, " : *" + star, names.signed(rewards[plain]))
    if spread is not None:
        kept = varies[owner]
        owner, places = owner[kept], entries[kept] - rows.starts[stage.pairs.row[pair[owner[kept]]]]
        earned = spread.values[spread.starts[pair[owner]] + places] - penalty[owner]
        cells, chances = (owner, rows.targets[entries[kept]]), chances[kept]
        earned = _totals(*cells, earned * (chances / _totals(*cells, chances)))
        yield from _lines("R", [(n, i[kept]) for n, i in fields], star, names.signed(earned))


def _pair_table(stage: Stage, n_actions: int) -> tuple[Ints, Floats]:
    """Give every state every action. A forbidden one acts as an allowed one does, for less."""
    pairs = stage.pairs
    table = np.repeat(pairs.first[:-1].astype(np.int64)[:, None], n_actions, axis=1)
    penalty = np.full(table.shape, float(np.abs(stage.rewards).max()) or 1.0)
    table[pairs.states(), pairs.actions] = np.arange(pairs.actions.size)
    penalty[pairs.states(), pairs.actions] = penalty[pairs.terminal] = 0.0
    return table.ravel(), penalty.ravel()


def _entries(rows: Rows, chosen: Ints) -> tuple[Ints, Ints]:
    entries, lengths = rows.entries(chosen)
    return np.repeat(np.arange(chosen.size), lengths), entries


def _totals(rows: Ints, columns: Ints, values: Floats) -> Floats:
    """Give each entry its cell's total, since in the file a repeated cell does not add up."""
    cells = np.unique(rows * 2**32 + columns, return_inverse=True)[1]
    totals: Floats = np.bincount(cells, values)[cells].astype(np.float64)
    return totals


def _lines(
    letter: str, fields: Sequence[tuple[Sequence[str], Ints]], tail: str, values: Floats
) -> Iterator[str]:
    line = f"{letter}: {' : '.join(['{}'] * len(fields))}{tail} {{}}\n"
    for low in range(0, values.size, _BATCH):
        part = slice(low, low + _BATCH)
        distinct, codes = np.unique(values[part], return_inverse=True)
        columns = [(names, indices[part]) for names, indices in fields]
        columns.append((list(map(_number, distinct.tolist())), codes))
        yield "".join(map(line.format, *(map(n.__getitem__, i.tolist()) for n, i in columns)))


def _names(labels: Labels, size: int) -> list[str]:
    """The labels if the format allows them all, and otherwise numbers."""
    names = [*labels, *["end"] * (size - len(labels))]
    legal = (isinstance(name, str) and _LEGAL.fullmatch(name) for name in names)
    if all(legal) and _RESERVED.isdisjoint(names) and len(set(names)) == size:
        return names
    return list(map(str, range(size)))


def _declared(names: list[str]) -> str:
    return str(len(names)) if names[0] == "0" else " ".join(names)


def _number(value: float) -> str:
    text = repr(float(value))
    return text.replace("e", ".0e") if "." not in text else text
