"""Change some of the arrays of a stage that is already built, sharing the rest."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Floats, offsets
from valuefn.core.errors import ModelError
from valuefn.mdp.build.arrays import read_allowed, read_rewards, stage_from_arrays
from valuefn.mdp.build.layouts import Layout, read_layout
from valuefn.mdp.build.names import Names
from valuefn.mdp.build.outcome_rewards import RewardStore
from valuefn.mdp.build.rows import Outcomes
from valuefn.mdp.build.stage import keep_allowed, lost_reward
from valuefn.mdp.storage import Pairs, Stage


class Origin(NamedTuple):
    """What a variant must know about how its model was given, and storage does not show.

    Attributes:
        listed: The pairs that a function or table listed; None where arrays gave them all.
        allowed: The caller's mask, if any.
        per_transition: Whether the rewards depend on the transitions.
        tailored: Whether a reader made up rewards to suit the criterion, which must then stay.
    """

    listed: Pairs | None
    allowed: Bools | None
    per_transition: bool
    tailored: bool = False

    @classmethod
    def listing(cls, stage: Stage) -> Origin:
        return cls(stage.pairs, None, stage.outcome_rewards is not None)


def revise(
    stage: Stage,
    origin: Origin,
    transitions: Any,
    rewards: Any,
    allowed: Any,
    terminal: Bools,
    axes: str | None,
    names: Names,
) -> tuple[Stage, Origin]:
    """Put in whichever of the caller's arrays are not None."""
    payoffs = None if rewards is None else read_rewards(rewards, axes, names)
    mask = origin.allowed if allowed is None else read_allowed(allowed, names)
    per_transition = (
        origin.per_transition if payoffs is None else not isinstance(payoffs, np.ndarray)
    )
    if transitions is None or payoffs is None:
        _refuse_revival(stage.pairs, origin, payoffs, mask, terminal, names)
    if transitions is None:
        stage = _on_same_rows(stage, payoffs, mask, terminal, names)
        return stage, Origin(
            origin.listed, mask, per_transition, origin.tailored and payoffs is None
        )

    layout = read_layout(transitions, axes, name="transitions")
    if layout.shape != names.shape:
        raise ModelError(
            f"transitions is for {layout.shape[0]} states and {layout.shape[1]} actions, "
            f"but the model has {names.shape[0]} and {names.shape[1]}."
        )
    if payoffs is None:
        if per_transition:
            raise ModelError(
                f"This model's {names.noun}s were given per transition, so new transitions "
                f"need {names.noun}s= too."
            )
        payoffs = stage.pairs.table(stage.rewards, names.shape)
    stage = stage_from_arrays(layout, payoffs, mask, terminal, names)
    return stage, Origin(None, mask, per_transition)


def _refuse_revival(
    pairs: Pairs,
    origin: Origin,
    rewards: Floats | Layout | None,
    mask: Bools | None,
    terminal: Bools,
    names: Names,
) -> None:
    """Raise if a model built afresh from these arguments would have a pair that is gone."""
    advice = f"so nothing of it was kept. Pass transitions= and {names.noun}s= too."
    for state in np.flatnonzero(pairs.terminal[: terminal.size] & ~terminal)[:1]:
        raise ModelError(f"State {names.states[state]!r} was terminal, {advice}")
    n_live = np.count_nonzero(~pairs.terminal)
    if pairs.row.size - (pairs.n_states - n_live) == n_live * len(names.actions):
        return  # no pair is gone
    if isinstance(rewards, np.ndarray):
        asked = rewards != -np.inf
    elif origin.allowed is not None:
        asked = ~origin.allowed
    else:
        return
    if mask is not None:
        asked &= mask
    if origin.listed is not None:
        asked &= _present(origin.listed, names)
    for state, action in np.argwhere(asked & ~_present(pairs, names) & ~terminal[:, None])[:1]:
        raise ModelError(f"The pair of {names.pair(state, action)} was forbidden, {advice}")


def _present(pairs: Pairs, names: Names) -> Bools:
    return np.isfinite(pairs.table(np.zeros(pairs.row.size), names.shape))


def _on_same_rows(
    stage: Stage, rewards: Floats | Layout | None, mask: Bools | None, terminal: Bools, names: Names
) -> Stage:
    pairs = stage.pairs
    last_pairs = pairs.first[:-1][pairs.terminal]
    if isinstance(rewards, np.ndarray):
        ended = np.flatnonzero(pairs.terminal[: terminal.size])
        for row, action in np.argwhere((rewards[ended] != 0) & (rewards[ended] != -np.inf))[:1]:
            raise lost_reward(rewards[ended[row], action], names.pair(ended[row], action), names)
        stage = Stage(pairs, pairs.entries(rewards))
        stage.rewards[last_pairs] = 0.0
    elif rewards is not None:
        stage = _with_outcome_rewards(pairs, rewards, names)
    if mask is not None:
        usable = np.where(pairs.entries(mask), stage.rewards, -np.inf)
        stage = Stage(pairs, usable, stage.outcome_rewards)
    return keep_allowed(stage, np.append(terminal, pairs.terminal[terminal.size :]), names)


def _with_outcome_rewards(pairs: Pairs, rewards: Layout, names: Names) -> Stage:
    rows = pairs.rows
    entries, lengths = rows.entries(pairs.row)
    targets = rows.targets[entries]
    if targets.max(initial=0) >= len(names.states):
        raise ModelError(
            f"This model can end in no named state, so its {names.noun}s cannot be given per "
            "next state. Give them per state and action."
        )
    aligned = rewards.at(
        np.repeat(pairs.states(), lengths), np.repeat(pairs.actions, lengths), targets
    )
    bounds = offsets(lengths)
    store = RewardStore(lengths.size, entries.size, names.minimize)
    outcomes = Outcomes(bounds[:-1], bounds[1:], targets, rows.probabilities[entries], aligned)
    store.add(outcomes, slice(None))
    return Stage(pairs, store.means, store.finish())
