"""Find the total: merge what is free, set aside what is infinite, and iterate on the rest."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Actions, Bools, Floats, Indices
from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.driver import Answer, Method, iterate
from valuefn.mdp.graph.components import Components, strong_components
from valuefn.mdp.graph.end_components import EndComponents, end_components
from valuefn.mdp.graph.reach import attract
from valuefn.mdp.methods.auto import auto
from valuefn.mdp.policies import Plan
from valuefn.mdp.storage import NONE, TERMINAL_ROW, Pairs, Rows, Stage
from valuefn.mdp.total.guess import LARGEST_SETTLED, settle_components
from valuefn.mdp.total.infinities import Infinities, find_infinities
from valuefn.mdp.total.proof import TotalProver
from valuefn.mdp.total.quotient import STOP, merge


def find_total(
    plan: Plan,
    must_end: bool,
    method: Callable[[StoredOperator, Run], Method],
    initial: Floats | None,
    describe: Callable[[int], str],
    run: Run,
) -> Answer:
    """Solve a stage, or evaluate it if the plan has weights.

    Args:
        must_end: Whether never reaching a terminal state is infinitely bad even where it is free.
        describe: Names a state for a message.
    """
    if plan.weights.size:
        return _find_random(plan, must_end, method, initial, describe, run)
    stage, pairs = plan.stage, plan.stage.pairs
    components = strong_components(pairs, np.ones(pairs.row.size, np.bool_))
    free = end_components(pairs, stage.rewards == 0, components.of_state)
    resting = pairs.any_per_state(free.inside)
    leaders = free.leader == np.arange(pairs.n_states)
    merged = merge(stage, ~free.inside, free.leader, resting & leaders & (not must_end))
    stuck = merged.pairs.terminal & resting & leaders & must_end
    infinite = find_infinities(merged, stuck, components, describe, run)

    is_finite = ~(infinite.doomed | infinite.unbounded)
    core = merged
    if not is_finite.all():
        core = merge(merged, infinite.safe & np.repeat(is_finite, np.diff(merged.pairs.first)))
    if initial is not None:
        initial = np.where(core.pairs.terminal, 0.0, initial)
    elif method is auto:
        initial = _guess(core, components, infinite, run)
    operator = StoredOperator(core, 1.0, run.threads)
    answer = iterate(
        operator, TotalProver(operator, components, run), method(operator, run), initial, run
    )

    chosen = answer.actions
    if core is not merged:
        chosen = np.where(
            is_finite,
            chosen,
            np.where(infinite.unbounded, infinite.choice, merged.pairs.first[:-1]),
        )
        chosen = merged.pairs.actions[chosen]
        answer.values[infinite.doomed], answer.values[infinite.unbounded] = -math.inf, math.inf
    choice = _lift(pairs, free, resting, chosen[leaders])
    return answer._replace(values=answer.values[free.leader], actions=pairs.actions[choice])


def _guess(stage: Stage, components: Components, infinite: Infinities, run: Run) -> Floats:
    pairs, nearest_first = stage.pairs, infinite.nearest_first
    values, enough = np.where(pairs.terminal, 0.0, math.nan), 1e-5 * (run.tol or 0.0)
    if nearest_first is None or np.diff(components.starts).max() <= LARGEST_SETTLED:
        settle_components(stage, components, values, enough, run)
    if np.isnan(values).mean() > 0.1:  # the end is far, and must be spread from in order
        if nearest_first is None:
            nearest_first = attract(pairs, np.ones(pairs.row.size, np.bool_), pairs.terminal).order
        keys = np.zeros(pairs.n_states, np.uint64)
        keys[nearest_first] = np.arange(nearest_first.size)
        keys |= components.of_state.astype(np.uint64) << np.uint64(32)
        components = components._replace(order=np.argsort(keys).astype(np.uint32))
        values[~pairs.terminal] = math.nan
        settle_components(stage, components, values, enough, run)
    values[~np.isfinite(values)] = 0.0
    return values


def _lift(pairs: Pairs, free: EndComponents, resting: Bools, chosen: Actions) -> Indices:
    """Turn the leaders' choices into one for every state.

    In a free end component, all make for the state whose pair was chosen, or else stay inside.
    """
    choice = pairs.first[:-1].copy()
    inside = np.flatnonzero(free.inside)
    states = pairs.states()
    choice[states[inside]] = inside
    chosen = chosen[chosen != STOP]
    choice[states[chosen]] = chosen
    exits = np.zeros_like(resting)
    exits[states[chosen]] = True
    exits &= resting
    if exits.any():
        towards = attract(pairs, free.inside, exits).choice
        choice = np.where(towards == NONE, choice, towards)
    return choice


def _find_random(
    plan: Plan,
    must_end: bool,
    method: Callable[[StoredOperator, Run], Method],
    initial: Floats | None,
    describe: Callable[[int], str],
    run: Run,
) -> Answer:
    """Make drawing the action a step of its own. With no discount, that changes no total."""
    pairs, rows, size = plan.stage.pairs, plan.stage.pairs.rows, plan.stage.pairs.n_states
    draws = Rows(
        np.append(rows.starts, rows.starts[-1] + pairs.first[1:]),
        np.append(rows.targets, np.arange(size, size + pairs.row.size, dtype=np.uint32)),
        np.append(rows.probabilities, plan.weights),
    )
    row = np.append(np.arange(size, dtype=np.uint32) + np.uint32(rows.starts.size - 1), pairs.row)
    row[:size][pairs.terminal] = TERMINAL_ROW
    layered = Pairs(
        draws, np.arange(row.size + 1, dtype=np.uint32), np.zeros(row.size, np.int32), row
    )
    stage, owners = (
        Stage(layered, np.append(np.zeros(size), plan.stage.rewards)),
        np.append(np.arange(size), pairs.states()),
    )
    guess = None if initial is None else initial[owners]
    answer = find_total(
        Plan(stage), must_end, method, guess, lambda node: describe(owners[node]), run
    )
    return answer._replace(values=answer.values[:size], actions=answer.actions[:size])
