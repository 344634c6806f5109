"""Decide which totals are infinite, in a model with no end component that earns nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Indices
from valuefn.core.errors import ModelError
from valuefn.core.run import Run
from valuefn.mdp.average import gain_sign
from valuefn.mdp.graph.components import Components, staying_within
from valuefn.mdp.graph.end_components import EndComponents, end_components
from valuefn.mdp.graph.reach import Incoming, attract, seal_off
from valuefn.mdp.storage import NONE, TERMINAL_ROW, Stage
from valuefn.mdp.total.quotient import merge


class Infinities(NamedTuple):
    """What the graph and the signs of cycles decide.

    Attributes:
        doomed: The states in which every policy risks losing without end.
        unbounded: The states in which some policy gains without end, at no such risk.
        choice: That policy's pairs.
        safe: The pairs that cannot lead to a doomed state.
        nearest_first: States by their distance from the end, if that was found on the way.
    """

    doomed: Bools
    unbounded: Bools
    choice: Indices
    safe: Bools
    nearest_first: Indices | None = None


def find_infinities(
    stage: Stage, stuck: Bools, components: Components, describe: Callable[[int], str], run: Run
) -> Infinities:
    """``stuck`` marks the terminal states that are worth ``-inf`` rather than 0."""
    pairs = stage.pairs
    every_pair, nobody = np.ones(pairs.row.size, np.bool_), np.zeros(pairs.n_states, np.bool_)
    choice = np.full(pairs.n_states, NONE, np.uint32)
    cycling = staying_within(pairs, pairs.row != TERMINAL_ROW, components.of_state)
    if not cycling.any() and not stuck.any():
        return Infinities(nobody, nobody, choice, every_pair)

    loops, undecided = None, nobody
    if (stage.rewards[cycling] > 0).any():
        loops = end_components(pairs, cycling, components.of_state)
        undecided = _choose_gainful(stage, loops, choice, run)
    gainful = choice != NONE
    goal = gainful | (pairs.any_per_state(pairs.row == TERMINAL_ROW) & ~stuck)
    incoming = Incoming.of(pairs, every_pair)
    hopeful = attract(pairs, every_pair, goal, incoming)
    doomed = ~hopeful.reached
    safe = _avoiding(stage, doomed)
    if not (safe == np.repeat(~doomed, np.diff(pairs.first))).all():
        doomed = _doomed(stage, goal, loops or end_components(pairs, cycling, components.of_state))
        safe = _avoiding(stage, doomed)

    unbounded = nobody
    if gainful.any():
        unbounded, _, towards = attract(pairs, safe, gainful, incoming)
        choice = np.where(gainful, choice, towards)
        torn = attract(pairs, every_pair, gainful, incoming).reached & ~unbounded
        for state in np.flatnonzero(torn)[:1]:
            raise ModelError(
                f"There is no total from {describe(state)}: a policy can lead from it both to a "
                f"cycle that gains without end, such as at {describe(int(gainful.argmax()))}, and "
                f"to one that loses without end. Give a discount or a horizon."
            )
    for state in np.flatnonzero(undecided & ~unbounded)[:1]:
        raise ModelError(
            f"There is no total: {describe(state)} is on a cycle whose gains and losses cancel, "
            "so the running sum never settles. Give a discount or a horizon, or take the average."
        )
    return Infinities(doomed, unbounded, choice, safe, hopeful.order)


def _avoiding(stage: Stage, doomed: Bools) -> Bools:
    live = np.repeat(~doomed, np.diff(stage.pairs.first))
    return staying_within(stage.pairs, live, doomed.astype(np.uint32)) if doomed.any() else live


def _doomed(stage: Stage, goal: Bools, loops: EndComponents) -> Bools:
    """Return the states that cannot be sure to reach the goal.

    Once end components are merged no policy can dawdle, so doom only has to spread backwards.
    """
    stops = np.zeros_like(goal)
    stops[loops.leader[goal]] = True
    merged = merge(stage, ~loops.inside, loops.leader, stops).pairs
    dead_ends = merged.terminal & ~stops
    active = np.repeat(~dead_ends, np.diff(merged.first))
    return seal_off(merged, active, Incoming.of(merged, active), dead_ends, 0)[loops.leader]


def _choose_gainful(stage: Stage, loops: EndComponents, choice: Indices, run: Run) -> Bools:
    """Fill in ``choice`` on cycles that are proved to gain. Return states on those in doubt."""
    pairs, rewards, states = stage.pairs, stage.rewards, stage.pairs.states()
    # Where a cycle has no loss, the graph decides.
    lossless = end_components(pairs, loops.inside & (rewards >= 0), loops.leader).inside
    earning = lossless & (rewards > 0)
    choice[:] = attract(pairs, lossless, pairs.any_per_state(earning)).choice
    choice[states[earning]] = np.flatnonzero(earning)

    mixed = np.zeros(pairs.n_states, np.bool_)
    mixed[loops.leader[states[loops.inside & (rewards > 0)]]] = True
    mixed[loops.leader[choice != NONE]] = False
    undecided = np.zeros_like(mixed)
    members = np.flatnonzero(loops.inside & mixed[loops.leader[states]])
    members = members[np.argsort(loops.leader[states[members]], kind="stable")]
    cuts = np.flatnonzero(np.diff(loops.leader[states[members]])) + 1
    for own in np.split(members, cuts) if members.size else ():
        sign, chosen = gain_sign(stage, own, states[own], run)
        if sign > 0:
            choice[states[chosen]] = chosen
        undecided[states[chosen]] = sign == 0
    return undecided
