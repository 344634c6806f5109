"""``solve(model, comm=...)``: the usual drivers, over an operator that spans the ranks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.labels import GridLabels, IntegerTuples, Labels, sort_labels
from valuefn.core.run import Run
from valuefn.distributed.blocks import MDPBlock, block_of
from valuefn.distributed.methods import policy_sweeps
from valuefn.distributed.operator import GridLocal, Local, StoredLocal, TeamOperator, TeamProver
from valuefn.distributed.team import Team, TeamRun
from valuefn.implicit.enumeration import compiled_if_possible
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.solution import ImplicitSolution
from valuefn.implicit.sweeping import METHODS, as_rewards, start_terms, tabulated
from valuefn.implicit.sweeps import GridOperator
from valuefn.mdp.backward_induction import induct_backward, require_table
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.driver import Answer, iterate
from valuefn.mdp.methods.policy_sweeps import no_improvement
from valuefn.mdp.model import MDP
from valuefn.mdp.solution import MDPSolution
from valuefn.mdp.solve import checked, fields


class _Share(NamedTuple):
    """This rank's part of the job.

    Attributes:
        locals: One for each step, or one for all.
        actions: Returns the labels that this rank's choices index, once they are made.
        weigh: Returns the block's values, each times the chance of starting there.
    """

    criterion: Criterion
    states: Labels
    minimize: bool
    cuts: list[int]
    locals: list[Local]
    final: Floats | None
    actions: Callable[[], list[Any] | Labels]
    weigh: Callable[[Floats], Floats]


def solve(
    model: MDP | ImplicitMDP | MDPBlock,
    method: str,
    initial: object,
    run: Run,
    *,
    comm: Any = None,
    gather: bool = True,
) -> MDPSolution | ImplicitSolution:
    team = Team(model.comm if comm is None and isinstance(model, MDPBlock) else comm)
    run = TeamRun(run, team)
    with team.together():
        share = _share_of(model, team, run.threads)
        _check(share, method, initial, run)
        span, guess = slice(*share.cuts[team.rank :][:2]), None
        if initial is not None:
            guess = as_rewards(initial, share.states, share.minimize, "initial", span)
            guess[share.locals[0].terminal_states()] = 0.0
    limits = f"tol={run.tol}, max_iter={run.max_iter}, gather={gather}, initial={guess is not None}"
    team.require_same(f"{len(share.states)} states, {share.criterion}, {method}, {limits}")
    answer = _iterate(share, method, guess, team, run)
    # The bounds of a horizon that is cut short include each rank's own rounding.
    error, loss = team.greatest(answer.error, answer.loss)
    answer = answer._replace(error=error, loss=loss)
    if gather and isinstance(model, MDP):
        values, actions = (team.gathered(part, share.cuts) for part in answer[:2])
        answer = answer._replace(values=values, actions=actions)
        return checked(MDPSolution(**fields(model, answer, method, run)), answer, run)
    return checked(_tabulated(share, answer, method, gather, team, run), answer, run)


def _share_of(model: object, team: Team, threads: int) -> _Share:
    if isinstance(model, ImplicitMDP):
        return _share_of_grid(model, team, threads)
    block = block_of(model, team) if isinstance(model, MDP) else model
    if not isinstance(block, MDPBlock):
        raise TypeError(f"comm= applies to an MDP or an ImplicitMDP, not a {type(model).__name__}.")
    if block.comm != team.comm:
        raise ModelError("This block was loaded with another comm=.")
    (states, actions, minimize), start = block.names, block.start
    distinct = {id(part): part for part in block.stages}
    made = {
        key: StoredLocal(part, block.criterion.discount, threads) for key, part in distinct.items()
    }
    return _Share(
        *(block.criterion, states, minimize, block.cuts),
        [made[id(part)] for part in block.stages],
        block.final,
        lambda: actions,
        lambda values: values / len(states) if start is None else values * start,
    )


def _share_of_grid(model: ImplicitMDP, team: Team, threads: int) -> _Share:
    cuts = team.cuts(len(model._box))
    span, final = slice(*cuts[team.rank :][:2]), model._final_values

    def build(compiled: bool) -> tuple[GridOperator, GridLocal]:
        operator = GridOperator(model, compiled, threads, span=span)
        return operator, GridLocal(operator)

    operator, local = compiled_if_possible(model._rules, build)
    return _Share(
        *(model._criterion, model.states, model.minimize, cuts),
        [local],
        None
        if final is None
        else as_rewards(final, model.states, model.minimize, "final_values", span),
        lambda: list(operator.action_numbers),
        lambda values: start_terms(model, values, span),
    )


def _check(share: _Share, method: str, initial: object, run: Run) -> None:
    criterion = share.criterion
    if criterion.is_total or criterion.average:
        raise ModelError(f"With comm=, a model needs a discount or a horizon, not the {criterion}.")
    if method not in METHODS:
        raise ModelError(
            f"With comm= there is no method {method!r}. Choose from {', '.join(METHODS)}."
        )
    if criterion.horizon is not None and initial is not None:
        raise TypeError("initial does not apply to a model with a horizon.")
    if len(share.locals) > 1 and min(run.time_limit, run.max_iter) < math.inf:
        raise TypeError("With comm=, time_limit and max_iter do not apply to stages that vary.")


def _iterate(share: _Share, method: str, guess: Floats | None, team: Team, run: TeamRun) -> Answer:
    discount, horizon = share.criterion.discount, share.criterion.horizon
    made = {
        local: TeamOperator(local, team, share.cuts, discount, run)
        for local in dict.fromkeys(share.locals)
    }
    operator, varies = made[share.locals[0]], len(share.locals) > 1
    if horizon is None:
        improve = no_improvement if method == "value_iteration" else policy_sweeps(operator, run)
        return iterate(operator, TeamProver(discount, team, share.cuts[-1]), improve, guess, run)
    with team.together():
        require_table(horizon, operator.n_states)
        final = np.zeros(operator.n_states)
        if share.final is not None:
            final = np.where(share.locals[-1].terminal_states(), 0.0, share.final)
    return induct_backward(lambda t: made[share.locals[t * varies]], horizon, final, varies, run)


def _tabulated(
    share: _Share, answer: Answer, method: str, gather: bool, team: Team, run: Run
) -> ImplicitSolution:
    values, policy, actions = answer.values, answer.actions, share.actions()
    terms = share.weigh(values if values.ndim == 1 else values[0])
    sums = np.array(team.comm.allgather((terms.sum(), abs(terms).sum())))
    if isinstance(actions, Labels):
        policy = np.where(
            share.locals[0].terminal_states() & (len(share.locals) == 1), np.int32(-1), policy
        )
    else:  # each rank has numbered the actions as it met them
        met, everyone = actions, team.comm.allgather(actions)
        actions = sort_labels(list(dict.fromkeys(a for own in everyone for a in own)), "action")[0]
        policy = np.array([*map(actions.index, met), -1], np.int32)[policy]
    states = share.states
    if gather:
        values, policy = (team.gathered(part, share.cuts) for part in (values, policy))
    else:
        states = _part_of(states, slice(*share.cuts[team.rank :][:2]))
    answer = answer._replace(values=values, actions=policy)
    return tabulated(states, actions, share.minimize, answer, (sums[:, 0], sums[:, 1]), method, run)


def _part_of(states: Labels, span: slice) -> Labels:
    items = states.backing
    if isinstance(items, IntegerTuples):
        return GridLabels(IntegerTuples(items.rows(span), items.example), "state")
    return type(states)(items[span], "state")
