"""Sample episodes of a policy on an `ImplicitMDP`. They all move together, step by step."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels, sort_labels
from valuefn.core.run import Run
from valuefn.core.sampling import Seed, generator
from valuefn.core.transitions import Simulation, Steps
from valuefn.implicit.enumeration import compiled_if_possible
from valuefn.implicit.model import ImplicitMDP
from valuefn.implicit.parts import ends_among, final_values_of
from valuefn.implicit.sampling import ENDS, STAYS
from valuefn.implicit.walkers import Batch, CompiledWalker, Move, Walker, numbered
from valuefn.mdp.simulation import NEGLIGIBLE

# With no limit, episodes are taken for endless if none ends in this much work, counted in steps
# of one episode. A step of the whole batch costs some more.
_PATIENCE, _BATCH_COST = 10_000_000, 100
_FOR_EVER = 2**60
_AT_ONCE = 2**14  # episodes, between two chances for Ctrl-C


class _Record(NamedTuple):
    episodes: Ints
    states: Batch
    move: Move


class _Played(NamedTuple):
    """``rewards`` has the least and the greatest that were seen, and 0."""

    returns: Floats
    lengths: Any
    is_over: Bools
    rewards: tuple[float, float]
    records: list[_Record]


def simulate(
    model: ImplicitMDP, policy: Any, episodes: int, steps: int | None, seed: Seed, run: Run
) -> Simulation:
    discount, horizon, key = model.discount, model.horizon, int(generator(seed).integers(2**63))
    if steps is None and horizon is None and discount < 1:
        steps = math.ceil(math.log(NEGLIGIBLE, discount)) if discount else 1
    limit = min(steps or _FOR_EVER, _FOR_EVER if horizon is None else horizon)

    def job(compiled: bool) -> tuple[Walker, _Played]:
        walker = (CompiledWalker if compiled else Walker)(model, policy)
        # Only a grid has labels for its states before the episodes are laid out.
        can_replay = walker.repeats and (model.n_states or 2**31) < 2**31
        return walker, _play(walker, episodes, limit, key, not can_replay, run)

    walker, played = compiled_if_possible(model._rules, job)
    offer = list(walker.used) if callable(model.actions) else model.actions
    actions = sort_labels(offer, "action")[0]
    replay: Any = _Replay(model, policy, episodes, limit, key, actions)
    states = model.states if model.shape else None
    if played.records or not played.lengths.any():
        columns, states = _lay_out(walker, played, actions)
        replay = partial(Steps, *columns)
    tail = _tail(model, limit, played)
    data = Simulation(played.returns, played.lengths, tail, replay, len(states or ()) or None)
    data.state_labels, data.action_labels, data.minimize = states, actions, model.minimize
    return data


def _play(walker: Walker, episodes: int, limit: int, key: int, keep: bool, run: Run) -> _Played:
    model, rng = walker.model, np.random.default_rng(key)
    starts = list(model.start)
    first = rng.choice(len(starts), episodes, p=list(model.start.values()))
    returns, lengths = np.zeros(episodes), np.zeros(episodes, np.int64)
    is_over, least, most, records = ends_among(model, starts)[first], 0.0, 0.0, []
    for low in range(0, episodes, _AT_ONCE):
        live = low + np.flatnonzero(~is_over[low : low + _AT_ONCE])
        states, step, waited = walker.batch(starts)[first[live]], 0, 0
        while live.size and step < limit:
            move = walker.move(states, walker.choose(states, step, rng), rng.random(live.size))
            returns[live] += model.discount**step * move.rewards
            least, most = min(least, move.rewards.min()), max(most, move.rewards.max())
            if keep:
                records.append(_Record(live, states, move))
            ended = move.is_terminal | (move.statuses == ENDS)
            if model.horizon is None:  # with one, a state at rest has its final value to collect
                still = np.flatnonzero(move.statuses == STAYS)
                if still.size:
                    ended[still] |= list(map(walker.draws.rests, walker.labels(states[still])))
            step, states, waited = step + 1, move.reached, waited + live.size + _BATCH_COST
            if ended.any():
                is_over[live[ended]], lengths[live[ended]] = True, step
                live, states, waited = live[~ended], states[~ended], 0
            elif limit == _FOR_EVER and waited > _PATIENCE:
                raise ModelError(
                    f"An episode goes on after {step:,} steps, in state "
                    f"{walker.labels(states[:1])[0]!r}. Pass steps= to cut it."
                )
            run.iterations += 1
            size = min(_AT_ONCE, episodes - low)
            run.report(math.inf, (low + max(size * step / limit, size - live.size)) / episodes)
        lengths[live] = step
        if live.size and step == model.horizon:
            final = final_values_of(model, Labels(walker.labels(states), "state"))
            returns[live] += model.discount**step * final
            is_over[live] = True
    return _Played(returns, lengths, is_over, (float(least), float(most)), records)


def _tail(model: ImplicitMDP, limit: int, played: _Played) -> tuple[float, float]:
    """What the cut episodes could still have earned, if no reward exceeds those seen."""
    share, discount = float(np.mean(~played.is_over)), model.discount
    if not share:
        return 0.0, 0.0
    left = math.inf if model.horizon is None else model.horizon - limit
    duration = left if discount == 1 else (1 - discount**left) / (1 - discount)
    if duration == math.inf or model._final_values is not None:
        return -math.inf, math.inf
    weight = share * discount**limit * duration
    return weight * played.rewards[0], weight * played.rewards[1]


def _lay_out(walker: Walker, played: _Played, actions: Labels) -> tuple[Steps, Labels]:
    """Put the steps in order, episode after episode."""
    nothing = walker.batch(walker.model._rules.starts)[:0], np.zeros(0, np.int64)
    records = played.records or [
        _Record(nothing[1], nothing[0], walker.move(*nothing, np.zeros(0)))
    ]
    episodes, states, moves = zip(*records, strict=True)
    move = Move(*map(np.concatenate, zip(*moves, strict=True)))
    numbers, labels = numbered(walker.model, np.concatenate([*states, move.reached]))
    before, after = np.split(numbers.astype(np.int32), 2)
    after[move.statuses == ENDS] = -1
    taken = np.array(list(map(actions.index, walker.used)), np.int32)[move.actions]
    order, last = np.argsort(np.concatenate(episodes), kind="stable"), played.lengths.cumsum() - 1
    terminated, truncated = np.zeros((2, order.size), np.bool_)
    terminated[last[played.is_over & (played.lengths > 0)]] = True
    truncated[last[~played.is_over]] = True
    columns = before[order], taken[order], move.rewards[order], after[order]
    return Steps(*columns, terminated, truncated), labels


@dataclass(frozen=True)
class _Replay:
    model: ImplicitMDP
    policy: Any
    episodes: int
    limit: int
    key: int
    actions: Labels

    def __call__(self) -> Steps:
        walker = CompiledWalker(self.model, self.policy)
        played = _play(walker, self.episodes, self.limit, self.key, True, Run())
        return _lay_out(walker, played, self.actions)[0]
