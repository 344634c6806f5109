"""Read a .pomdp or .mdp file. Its content, not its name, says which it is."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from valuefn.core.arrays import Ints, offsets, ranges
from valuefn.core.errors import ModelError
from valuefn.formats.options import Options
from valuefn.formats.pomdp.entries import read_entries
from valuefn.formats.pomdp.preamble import Preamble
from valuefn.formats.pomdp.rules import Table
from valuefn.formats.pomdp.source import (
    MOST_ENTRIES,
    criterion,
    located,
    read_bytes,
    require_within,
)
from valuefn.formats.pomdp.tokens import DECIMAL, O, R, T, Tokens
from valuefn.mdp.build.names import SUM_TOLERANCE
from valuefn.mdp.model import MDP
from valuefn.pomdp.model import POMDP

#: The format has no place for a horizon, so the writer leaves it in a first line like this.
HORIZON_NOTE = "# valuefn horizon: "


def read(path: str, options: Options) -> MDP | POMDP:
    data = read_bytes(path)
    with located(path):
        return parse(data, options)


def parse(data: bytes, options: Options) -> MDP | POMDP:
    tokens = Tokens(data)
    heads = np.flatnonzero((tokens.kinds >= T) & (tokens.kinds <= R))
    head = Preamble(tokens, int(heads[0]) if heads.size else tokens.size)
    states, actions, observations = head.states, head.actions, head.observations
    seen = () if observations is None else (observations,)
    for token in heads[tokens.kinds[heads] == O][: not seen]:
        raise tokens.error(token, "a line 'observations:' before any O entry")
    moves = read_entries(tokens, head, heads, T, actions, states, states)
    sights = read_entries(tokens, head, heads, O, actions, states, *seen)
    payoffs = read_entries(tokens, head, heads, R, actions, states, states, *seen)
    transitions = _distributions(moves, "transition", tokens, head)
    sensor = _distributions(sights, "observation", tokens, head) if seen else None
    note = re.match(rf"{HORIZON_NOTE}(\d{{1,15}})\s".encode(), tokens.data)
    del tokens, moves, sights

    def by_action(matrix: csr_array) -> list[csr_array]:
        return [matrix[low : low + len(states)] for low in range(0, matrix.shape[0], len(states))]

    by_state = _by_state(len(actions), len(states))
    given: dict[str, Any] = {
        "costs" if head.minimize else "rewards": _rewards(payoffs, transitions, sensor),
        "start": head.start if options.start is None else options.start,
        "states": states,
        "actions": actions,
    }
    if options.average:
        given |= {"discount": options.discount, "horizon": options.horizon}
    else:
        given |= criterion(options, head.discount, int(note[1]) if note else None)
    only_mdp = {key: getattr(options, key) for key in ("average", "terminal", "final_values")}
    if sensor is None:
        return MDP(transitions[by_state], **given, **only_mdp)
    for name in sorted(only_mdp.keys() & options.given().keys()):
        raise ModelError(f"The file holds a POMDP, to which {name} does not apply.")
    return POMDP(transitions[by_state], by_action(sensor), **given, observations=observations)


def _distributions(table: Table, noun: str, tokens: Tokens, head: Preamble) -> csr_array:
    """Return a matrix with the row ``a * S + s``, once every row is known to sum to 1."""
    n_actions, n_states, width = table.shape
    (action, state, column), chances, ranks = table.nonzero(f"{noun} probabilities")
    rows = action * n_states + state
    # With fewer entries than rows, some early row is empty, and the rest need no memory.
    n_rows = min(n_actions * n_states, rows.size + 1)
    sums = np.bincount(np.minimum(rows, n_rows), chances, n_rows)[:n_rows]
    for row in np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE * (1 + 1e-9))[:1].tolist():
        where = f"action {head.actions[row // n_states]!r}, state {head.states[row % n_states]!r}"
        if not sums[row]:
            raise ModelError(
                f"The {noun} probabilities for {where} sum to 0, not 1: no entry sets any."
            )
        token = int(ranks[rows == row].max())
        if tokens.kinds[token - 3] in (T, O) and tokens.kinds[token] <= DECIMAL:  # a whole matrix
            token += row % n_states * width
        line = tokens.line(token)
        raise ModelError(
            f"line {line}: the {noun} probabilities for {where} sum to {sums[row]:.12g}, not 1."
        )
    starts = offsets(np.bincount(rows, minlength=n_rows)).astype(np.int32)
    return csr_array((chances, column.astype(np.int32), starts), shape=(n_rows, width))


def _rewards(table: Table, transitions: csr_array, sensor: csr_array | None) -> Any:
    """Return rewards ``(S, A)``; or for each transition, averaged over what is then observed."""
    n_actions, n_states = table.shape[:2]
    if not (table.depends_on(2) or table.depends_on(3)):
        states, actions = np.divmod(np.arange(n_states * n_actions), n_actions)
        return table.at(actions, states)[0].reshape(n_states, n_actions)
    rows = np.repeat(np.arange(n_actions * n_states), np.diff(transitions.indptr))
    cells: list[Ints] = [*np.divmod(rows, n_states), transitions.indices]
    if sensor is not None and table.depends_on(3):
        reached = cells[0] * n_states + cells[2]
        counts = np.diff(sensor.indptr)[reached]
        require_within(int(counts.sum()), MOST_ENTRIES, "rewards that depend on the observation")
        entries = ranges(sensor.indptr[reached], counts)
        each = table.at(*(np.repeat(axis, counts) for axis in cells), sensor.indices[entries])[0]
        firsts, chances = offsets(counts)[:-1], sensor.data[entries]
        chances /= np.repeat(np.add.reduceat(chances, firsts), counts)
        values = np.add.reduceat(each * chances, firsts)
    else:
        values = table.at(*cells)[0]
    matrix = csr_array((values, transitions.indices, transitions.indptr), shape=transitions.shape)
    return matrix[_by_state(n_actions, n_states)]


def _by_state(n_actions: int, n_states: int) -> Ints:
    """The order that turns rows ``a * S + s`` into rows ``s * A + a``."""
    return np.arange(n_actions * n_states).reshape(n_actions, n_states).T.ravel()
