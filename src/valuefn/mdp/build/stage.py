"""Put a stage together from candidate pairs. Every source of models ends up here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Actions, Bools, Floats, Indices, Ints, offsets
from valuefn.core.errors import ModelError
from valuefn.mdp.build.names import Names
from valuefn.mdp.build.outcome_rewards import RewardStore
from valuefn.mdp.build.rows import Outcomes, RowStore
from valuefn.mdp.storage import NONE, TERMINAL_ROW, OutcomeRewards, Pairs, Stage


class Candidates(NamedTuple):
    """The pairs that a source offers, state by state, before any is checked or forbidden.

    Attributes:
        first: State ``s`` has the candidates ``first[s]:first[s + 1]``, perhaps none.
        rewards: Negated already if they are costs; None where the outcomes carry them.
        allowed: None where all are.
        runs: The outcomes of all candidates in order, some at a time.
        n_entries: How many outcomes there are at most.
    """

    first: Indices
    actions: Actions
    rewards: Floats | None
    allowed: Bools | None
    runs: Iterable[Outcomes]
    n_entries: int


def build_stage(candidates: Candidates, terminal: Bools, names: Names) -> Stage:
    """Check and store the candidates' outcomes, ignoring those of forbidden pairs."""
    first, actions = candidates.first, candidates.actions
    row_store = RowStore(terminal.size, actions.size, candidates.n_entries)
    reward_store, rewards = None, candidates.rewards
    if rewards is None:
        reward_store = RewardStore(actions.size, candidates.n_entries, names.minimize)
        rewards = reward_store.means
    wanted = np.repeat(~terminal, np.diff(first)) if terminal.any() else np.ones(actions.size, bool)
    if candidates.allowed is not None:
        wanted &= candidates.allowed
    row = np.zeros(actions.size, np.uint32)
    fault, done = None, 0
    for outcomes in candidates.runs:
        run = slice(done, done + outcomes.starts.size)
        if reward_store is not None:
            reward_store.add(outcomes, run)
        wanted[run] &= rewards[run] != -np.inf
        row_store.add(outcomes, wanted[run], row[run])
        if fault is None and row[run].max(initial=0) == NONE:
            bad = int(row[run].argmax())
            where = _describe(done + bad, first, actions, names)
            fault = outcomes.fault(bad, terminal.size, where)
        done = run.stop
    if fault is not None:
        raise ModelError(
            f"{fault} ({np.count_nonzero(row == NONE):,} of {wanted.sum():,} state-action pairs "
            "have such a fault). Mend it, or forbid the pair if the action is unavailable there."
        )
    if candidates.allowed is not None:
        rewards = np.where(candidates.allowed, rewards, -np.inf)
    pairs = Pairs(row_store.finish(), first, actions, row)
    offered = Stage(pairs, rewards, reward_store.finish() if reward_store else None)
    return keep_allowed(offered, terminal, names)


def keep_allowed(offered: Stage, terminal: Bools, names: Names) -> Stage:
    """Check the rewards, drop the pairs that they forbid, and give terminal states one pair.

    The result shares its rows with ``offered``, and its pairs too if none is dropped.
    """
    pairs, rewards = offered.pairs, offered.rewards
    if not rewards.max(initial=0) < np.inf:
        bad = np.flatnonzero(~(rewards < np.inf))
        raise ModelError(
            f"The {names.noun} for {_describe(bad[0], pairs.first, pairs.actions, names)} is "
            f"{names.signed(rewards[bad[0]])} ({bad.size:,} of {rewards.size:,} state-action "
            f"pairs have such a fault). Give a finite number, or {names.signed(-np.inf)} "
            "to forbid the pair."
        )
    keep = rewards > -np.inf
    first = pairs.first if keep.all() else offsets(keep)[pairs.first]
    counts = first[1:] - first[:-1]
    if not (counts.all() or terminal[counts == 0].all()):
        stuck = np.flatnonzero((counts == 0) & ~terminal)
        raise ModelError(
            f"State {names.states[stuck[0]]!r} has no allowed action ({stuck.size:,} of "
            f"{len(names.states):,} states have none). Allow one, or declare the state terminal."
        )
    if not terminal.any():
        return offered if keep.all() else select(offered, np.flatnonzero(keep), first)

    kept = np.flatnonzero(keep)
    ended = np.repeat(terminal, counts)
    for pair in kept[ended & (rewards[kept] != 0)][:1]:
        raise lost_reward(rewards[pair], _describe(pair, pairs.first, pairs.actions, names), names)
    if keep.all() and (counts[terminal] == 1).all() and np.array_equal(pairs.terminal, terminal):
        return offered
    return _end_at(offered, kept, ended, counts, terminal)


def lost_reward(reward: float, where: str, names: Names) -> ModelError:
    return ModelError(
        f"The {names.noun} for {where} is {names.signed(reward):g}, but that state is terminal, "
        "so it would never count. Put it on the transitions into that state."
    )


def select(stage: Stage, chosen: Ints, first: Indices) -> Stage:
    """Return the stage with only the chosen pairs, which ``first`` shares out to states."""
    pairs, spread = stage.pairs, stage.outcome_rewards
    return Stage(
        Pairs(pairs.rows, first, pairs.actions[chosen], pairs.row[chosen]),
        stage.rewards[chosen],
        spread and OutcomeRewards(spread.starts[chosen], spread.values),
    )


def _end_at(offered: Stage, kept: Ints, ended: Bools, counts: Indices, terminal: Bools) -> Stage:
    first = offsets(np.where(terminal, 1, counts))
    last_pairs = first[:-1][terminal]
    if not offered.rewards.size:  # every state is terminal, and none has an action
        nothing = np.zeros(terminal.size, np.uint32)
        pairs = Pairs(offered.pairs.rows, first, nothing.astype(np.int32), nothing)
        return Stage(pairs, np.zeros(terminal.size))
    live = np.ones(first[-1], np.bool_)
    live[last_pairs] = False
    chosen = np.zeros(first[-1], np.intp)
    chosen[live] = kept[~ended]
    # A terminal state keeps its first allowed action, so that a policy indexes any table.
    acting = terminal & (counts > 0)
    chosen[first[:-1][acting]] = kept[offsets(counts)[:-1][acting]]
    stage = select(offered, chosen, first)
    stage.pairs.row[last_pairs] = TERMINAL_ROW
    stage.rewards[last_pairs] = 0.0
    if stage.outcome_rewards is not None:
        stage.outcome_rewards.starts[last_pairs] = NONE
    return stage


def _describe(pair: int, first: Indices, actions: Actions, names: Names) -> str:
    return names.pair(int(np.searchsorted(first, pair, side="right")) - 1, actions[pair])
