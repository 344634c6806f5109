"""Build a stage from arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats, as_floats, ranges
from valuefn.core.errors import ModelError
from valuefn.core.threads import split
from valuefn.mdp.build.layouts import Layout, is_matrix_list, is_sparse, read_layout
from valuefn.mdp.build.names import Names
from valuefn.mdp.build.rows import MOST_TRANSITIONS, RUN_WEIGHT, Outcomes
from valuefn.mdp.build.stage import Candidates, build_stage
from valuefn.mdp.storage import Stage


def read_rewards(rewards: Any, axes: str | None, names: Names) -> Floats | Layout:
    """Return rewards per pair as ``(S, A)``, costs negated, or the layout of those per outcome."""
    name, (n_states, n_actions) = f"{names.noun}s", names.shape
    if is_sparse(rewards) and rewards.shape == names.shape:
        rewards = rewards.toarray()
    if not is_sparse(rewards) and not is_matrix_list(rewards):
        rewards = as_floats(_by_label(rewards, names), name=name)
        if rewards.shape == (n_states,):
            rewards = np.broadcast_to(rewards[:, None], names.shape)
        if rewards.shape == names.shape:
            return names.signed(np.asarray(rewards))
        if rewards.ndim != 3 and rewards.shape != (n_states * n_actions, n_states):
            flipped = " Transpose it." if rewards.shape == (n_actions, n_states) else ""
            raise ModelError(
                f"{name} has shape {rewards.shape}. With {n_states} states and {n_actions} "
                f"actions it must be {names.shape}, {(n_states,)}, or shaped like "
                f"transitions.{flipped}"
            )
    layout = read_layout(rewards, axes, name=name)
    if layout.shape != names.shape:
        raise ModelError(
            f"{name} is for {layout.shape[0]} states and {layout.shape[1]} actions, but "
            f"transitions is for {n_states} and {n_actions}."
        )
    return layout


def _by_label(table: Any, names: Names) -> Any:
    """Put a pandas object in the model's order, along each axis that has the model's labels."""
    for axis, (own, labels) in enumerate(zip(getattr(table, "axes", ()), names[:2], strict=False)):
        if len(own) == len(labels) and own.is_unique and all(label in labels for label in own):
            table = table.take(np.argsort([labels.index(label) for label in own]), axis=axis)
    return table


def read_allowed(allowed: Any, names: Names) -> Bools:
    mask = as_floats(_by_label(allowed, names), name="allowed")
    if mask.shape != names.shape:
        raise ModelError(f"allowed has shape {mask.shape}; it must be {names.shape}.")
    for state, action in np.argwhere((mask != 0) & (mask != 1))[:1]:
        raise ModelError(
            f"allowed is {mask[state, action]} for {names.pair(state, action)}; "
            "it must be True or False."
        )
    return mask.astype(np.bool_)


def stage_from_arrays(
    transitions: Layout,
    rewards: Floats | Layout,
    allowed: Bools | None,
    terminal: Bools,
    names: Names,
) -> Stage:
    n_states, n_actions = names.shape
    if n_states * n_actions > MOST_TRANSITIONS:
        raise ModelError(f"A stored model is limited to {MOST_TRANSITIONS:,} state-action pairs.")

    def runs() -> Iterator[Outcomes]:
        for low, high in split(n_states, RUN_WEIGHT * transitions.n_entries, threads=1):
            outcomes = transitions.outcomes(low, high)
            if not isinstance(rewards, np.ndarray):
                outcomes = outcomes._replace(rewards=_rewards_along(outcomes, rewards, low, high))
            yield outcomes

    candidates = Candidates(
        np.arange(0, n_states * n_actions + 1, n_actions, dtype=np.uint32),
        np.tile(np.arange(n_actions, dtype=np.int32), n_states),
        rewards.ravel() if isinstance(rewards, np.ndarray) else None,
        None if allowed is None else allowed.ravel(),
        runs(),
        transitions.n_entries,
    )
    return build_stage(candidates, terminal, names)


def _rewards_along(outcomes: Outcomes, rewards: Layout, low: int, high: int) -> Floats:
    """Return the reward of each of the outcomes of the states ``low:high``."""
    given = rewards.outcomes(low, high)
    if all(map(np.array_equal, given[:3], outcomes[:3])):
        return given.probabilities
    n_states, n_actions = rewards.shape
    lengths = outcomes.stops - outcomes.starts
    entries = ranges(outcomes.starts, lengths)
    pairs = np.repeat(np.arange(low * n_actions, high * n_actions), lengths)
    targets = outcomes.targets[entries] if outcomes.targets.size else entries % n_states
    aligned = np.empty(outcomes.probabilities.size)
    # An index out of range is reported later, with the rest of its row's faults.
    aligned[entries] = rewards.at(*np.divmod(pairs, n_actions), np.minimum(targets, n_states - 1))
    return aligned
