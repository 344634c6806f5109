"""A model from a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.core.errors import ModelError
from valuefn.formats.extra_columns import read_extras
from valuefn.formats.grouping import are_distinct, grouping_order, pair_keys, run_starts
from valuefn.formats.options import NoCriterion, Options
from valuefn.formats.outcomes import MODEL, Outcomes, holds_transitions, read_outcomes
from valuefn.formats.reward_table import (
    look_up_payoffs,
    payoff_role,
    read_payoffs,
    read_reward_table,
)
from valuefn.formats.steps import Steps, read_steps
from valuefn.formats.table_faults import (
    note_bad_pairs,
    note_dead_ends,
    note_misspelt_actions,
    note_misspelt_states,
)
from valuefn.formats.tables.reading import read_table
from valuefn.formats.tables.table import Table
from valuefn.mdp.build.listed import Listing, stage_from_listing
from valuefn.mdp.build.names import SUM_TOLERANCE, Names, terminal_mask
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.extras import Extra
from valuefn.mdp.model import MDP
from valuefn.mdp.problem import Problem
from valuefn.mdp.storage import Stage

__all__ = ["Options", "read_model", "read_problem"]


def read_model(source: Any, options: Options) -> MDP:
    return MDP._of(read_problem(source, options))


def read_problem(source: Any, options: Options) -> Problem:
    table = read_table(source, MODEL, "The table", sheet=options.sheet, suits=holds_transitions)
    outcomes, states, actions = read_outcomes(table, options.terminal)
    priced = table if options.rewards is None else read_reward_table(options.rewards)
    names = Names(states, actions, minimize=_payoff(table, priced) == "cost")
    if priced is table:
        outcomes = outcomes._replace(rewards=outcomes.by_entry(read_payoffs(table, names)))
    table.check()

    steps = _find_steps(table, outcomes, names)
    criterion = _criterion(table, steps, options)
    ended = terminal_mask(options.terminal, states)
    if (marked := _by_state(table, "state_is_terminal", outcomes, names)) is not None:
        ended |= marked != 0
    has_rows = np.arange(len(states)) <= outcomes.states.max()  # such states come first
    note_dead_ends(table, outcomes, has_rows, ended, states)
    note_misspelt_states(table, outcomes, states)
    note_misspelt_actions(table, outcomes, actions)
    if priced is not table:
        table.check()
        payoffs, rows = look_up_payoffs(priced, outcomes, steps, ended, names)
        outcomes = outcomes._replace(rewards=payoffs)
    stages = [_stage(table, part, ended, names, when) for part, when in _by_step(outcomes, steps)]
    table.check()

    start, final_values = options.start, options.final_values
    if start is None:
        start = _by_state(table, "start_probability", outcomes, names)
    if final_values is None:
        final_values = _by_state(table, "final_value", outcomes, names)
    built = tuple(stage for stage in stages if stage is not None)
    of_entry = None if steps is None else outcomes.by_entry(steps.of_row)
    extras = read_extras(table, outcomes.by_entry, outcomes, of_entry, names)
    if priced is not table:
        more = read_extras(priced, lambda own: np.append(own, 0.0)[rows], outcomes, of_entry, names)
        twice = "Both tables have a column {!r}. Keep one."
        extras |= more | {name: Extra.faulty(twice.format(name)) for name in more if name in extras}
    return Problem.checked(built, names, criterion, start, final_values, extras)


def _payoff(table: Table, priced: Table) -> str:
    role = payoff_role(priced)
    if role is None:
        raise priced.headings.lacking("'reward' or 'cost'")
    if priced is not table and (own := payoff_role(table)):
        raise ModelError(
            f"{table.source} has a column of {own}s too. Keep it, or the second table."
        )
    return role


def _find_steps(table: Table, outcomes: Outcomes, names: Names) -> Steps | None:
    """A column such as "year" or "stage" is the step only if the pairs repeat without it."""
    if "step" in table:
        return read_steps(table, "step")
    if "period" not in table:
        return None
    keys = pair_keys(outcomes.states, outcomes.actions, len(names.actions))
    pairs = np.unique(keys, return_inverse=True)[1]
    if np.bincount(pairs, outcomes.chances).max() < 2 * (1 - SUM_TOLERANCE):
        return None
    periods = outcomes.by_entry(table.parsed(table.headings.column("period"))[0])
    if np.isnan(periods).all():
        return None
    return read_steps(table, "period")


def _criterion(table: Table, steps: Steps | None, options: Options) -> Criterion:
    horizon = options.horizon
    if steps is not None:
        if horizon not in (None, len(steps.names)) or options.average:
            raise ModelError(f"{table.source} has {len(steps.names)} steps, which fix its horizon.")
        horizon = len(steps.names)
    elif not options.has_criterion:
        if not options.any_criterion:
            raise NoCriterion(
                "The model has no criterion. Give a discount (such as discount=0.95), a number "
                "of decisions (such as horizon=20), or average=True."
            )
        horizon = 1
    criterion = Criterion.checked(options.discount, horizon, options.average)
    if criterion.is_total and "must_end" in table and table.numbers("must_end", empty=0.0).any():
        return Criterion.checked(1, None, must_end=True)
    return criterion


def _by_state(table: Table, role: str, outcomes: Outcomes, names: Names) -> Floats | None:
    """Read a column that describes the row's state. One of the state's rows is enough."""
    if role not in table:
        return None
    column, values = outcomes.by_entry(table.numbers(role, empty=np.nan)), np.zeros(names.shape[0])
    given = np.flatnonzero(~np.isnan(column))
    values[outcomes.states[given][::-1]] = column[given][::-1]
    differing = given[values[outcomes.states[given]] != column[given]]
    fault = "an earlier row of this state has another number"
    table.note(np.unique(outcomes.table_rows()[differing]), role, fault)
    table.check()
    return values if given.size else None


def _by_step(outcomes: Outcomes, steps: Steps | None) -> Iterator[tuple[Outcomes, str]]:
    if steps is None:
        yield outcomes, ""
        return
    of_entry = outcomes.by_entry(steps.of_row)
    parts = np.split(grouping_order(of_entry), np.cumsum(np.bincount(of_entry))[:-1])
    for name, entries in zip(steps.names, parts, strict=True):
        yield outcomes.take(entries), f" at step {name}"


def _stage(table: Table, outcomes: Outcomes, ended: Bools, names: Names, when: str) -> Stage | None:
    """Return the stage, or note why there is none."""
    n_actions = len(names.actions)
    starts = run_starts(outcomes.states, outcomes.actions)
    pairs = outcomes.states[starts[:-1]], outcomes.actions[starts[:-1]]
    if not are_distinct(pair_keys(*pairs, n_actions)):
        outcomes = outcomes.take(grouping_order(pair_keys(*outcomes[:2], n_actions)))
        starts = run_starts(outcomes.states, outcomes.actions)
        pairs = outcomes.states[starts[:-1]], outcomes.actions[starts[:-1]]
    listing = Listing(*pairs, starts, outcomes.targets, outcomes.chances, outcomes.rewards)
    try:
        return stage_from_listing(listing, ended, names)
    except ModelError as error:
        note_bad_pairs(table, outcomes, starts, ended, names, when)
        if not table.has_faults:
            raise ModelError(f"{table.source}{when}: {error}") from None
        return None
