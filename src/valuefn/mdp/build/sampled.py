"""Estimate a stage from recorded steps, by counting."""

from __future__ import annotations

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.columns import as_indices
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.core.transitions import Transitions
from valuefn.mdp.build.listed import END, Listing, stage_from_listing
from valuefn.mdp.build.names import Names, Terminal, terminal_mask
from valuefn.mdp.storage import Stage


def estimate_stage(
    data: Transitions, terminal: Terminal, drop_dead_ends: bool
) -> tuple[Stage, Names, Floats]:
    """Return the stage, its labels and the distribution of the episodes' first states."""
    if not isinstance(data, Transitions) or not len(data):
        raise ModelError("from_transitions needs a Transitions with at least one row.")
    data = data._tabular()
    if data.actions.ndim != 1 or data.states.ndim != 1:
        raise ModelError("A finite model needs states and actions that are numbers or labels.")
    ended = data.terminated
    before, after, _ = as_indices(data.states, data.next_states, ended, data.n_states)
    seen, codes = _distinct(np.concatenate([before, np.where(after < 0, before, after)]))
    states, targets = codes[: len(data)], codes[len(data) :]
    labels = _labels(seen, data.state_labels, "state")
    declared = terminal_mask(terminal, labels)
    stops = ended | declared[targets]
    kept = _rows_that_lead_somewhere(states, targets, stops, labels, drop_dead_ends)

    left = np.bincount(states[kept], minlength=seen.size) > 0
    present = left | (np.bincount(targets[kept & (after >= 0)], minlength=seen.size) > 0)
    numbers = np.cumsum(present) - 1
    # Ending belongs to a step. A state is terminal only if nothing was seen to happen in it.
    unnamed = ended & (left[targets] | (after < 0))
    outcomes = np.where(unnamed, END, numbers[targets])[kept]
    taken, actions = _distinct(data.actions[kept])
    names = Names(
        _labels(seen[present], data.state_labels, "state"),
        _labels(taken, data.action_labels, "action"),
        data.minimize,
    )
    listing = _count(numbers[states[kept]], actions, outcomes, data.rewards[kept], names)
    begins = np.append(True, (ended | data.truncated)[:-1])
    start = np.bincount(states[begins], minlength=seen.size)[present].astype(np.float64)
    start = start if start.any() else np.ones(start.size)
    stage = stage_from_listing(listing, (declared | ~left)[present], names)
    return stage, names, start / start.sum()


def _distinct(keys: Ints) -> tuple[Ints, Ints]:
    """Return the sorted distinct keys, and each key's place among them."""
    if keys.dtype.kind != "i" or keys.min() < 0 or keys.max() > 4 * keys.size:
        return np.unique(keys, return_inverse=True)
    present = np.bincount(keys) > 0  # counting is several times quicker than sorting
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]


def _labels(numbers: Ints, known: Labels | None, kind: str) -> Labels:
    if known is None:
        whole = numbers.dtype.kind == "i" and (numbers[0], numbers[-1]) == (0, numbers.size - 1)
        return Labels(range(numbers.size) if whole else tuple(numbers.tolist()), kind)
    if numbers.size == len(known):
        return known
    return Labels(tuple(known[number] for number in numbers.tolist()), kind)


def _rows_that_lead_somewhere(
    states: Ints, targets: Ints, stops: Bools, labels: Labels, drop: bool
) -> Bools:
    exits = np.bincount(states, minlength=len(labels))
    kept = np.ones(states.size, np.bool_)
    stranded = np.flatnonzero(~stops & (exits[targets] == 0))
    if not stranded.size:
        return kept
    dead = np.unique(targets[stranded]).tolist()
    if not drop:
        raise ModelError(
            f"Row {stranded[0]} leads to state {labels[targets[stranded[0]]]!r}, which the data "
            f"never leaves, so nothing is known of its value ({len(dead):,} of {len(labels):,} "
            "states are such). Declare it terminal=, or pass drop_dead_ends=True."
        )
    order = np.argsort(targets, kind="stable")
    bounds = np.searchsorted(targets[order], np.arange(len(labels) + 1))
    for state in dead:  # the list grows as states lose their last exit
        rows = order[bounds[state] : bounds[state + 1]]
        rows = rows[~stops[rows]]
        kept[rows] = False
        sources, lost = np.unique(states[rows], return_counts=True)
        exits[sources] -= lost
        dead += sources[exits[sources] == 0].tolist()
    if not kept.any():
        raise ModelError("Every row leads to a dead end, so no model is left.")
    return kept


def _count(states: Ints, actions: Ints, targets: Ints, rewards: Floats, names: Names) -> Listing:
    n_states, n_actions = names.shape
    pairs, pair_of_row = _distinct(states.astype(np.int64) * n_actions + actions)
    entries, entry_of_row = _distinct(pair_of_row * (n_states + 1) + (targets - END))
    pair_of_entry, reached = np.divmod(entries, n_states + 1)
    counts = np.bincount(entry_of_row)
    return Listing(
        pairs // n_actions,
        pairs % n_actions,
        np.searchsorted(pair_of_entry, np.arange(pairs.size + 1)),
        reached + END,
        counts / np.bincount(pair_of_row)[pair_of_entry],
        np.bincount(entry_of_row, rewards) / counts,
    )
