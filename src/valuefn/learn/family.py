"""`simulate` on a `Simulator` or a Gymnasium environment."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from valuefn.core.columns import as_discount
from valuefn.core.errors import ModelError
from valuefn.core.run import Run
from valuefn.core.sampling import Seed, generator
from valuefn.core.transitions import Simulation, Steps, Transitions
from valuefn.learn.acting import Actor, read_actors
from valuefn.learn.returns import discounted_returns
from valuefn.learn.sources.source import FOR_EVER, negligible_after
from valuefn.learn.sources.streams import SimulatorStream, Stream, open_stream

#: With no ``steps``, an episode that is longer than this is taken to be endless.
LONGEST_EPISODE = 1_000_000
#: State, action, reward, next state, terminated and truncated.
_Row = tuple[Any, Any, float, Any, bool, bool]


def simulate(
    model: Any,
    policy: Any,
    episodes: int,
    steps: int | None,
    seed: Seed,
    run: Run,
    discount: float | None = None,
) -> Simulation:
    own_rng, policy_rng = generator(seed).spawn(2)
    stream = open_stream(model, own_rng)
    discount = stream.discount if discount is None else as_discount(discount)
    discount = 1.0 if discount is None else discount
    # An environment's episodes are for learning too, so a small discount does not cut them short.
    natural = negligible_after(discount) if isinstance(stream, SimulatorStream) else FOR_EVER
    rows: list[_Row] = []
    lengths, cuts = [], 0
    actors = read_actors(policy, stream, policy_rng)
    for episode, was_cut in _episodes(stream, actors, episodes, steps or natural):
        rows += episode
        lengths.append(len(episode))
        cuts += was_cut
        run.iterations = len(lengths)
        run.report(math.inf, len(lengths) / episodes)

    states, actions, rewards, next_states, terminated, truncated = map(
        list, zip(*rows, strict=True)
    )
    for row in np.flatnonzero(terminated).tolist():
        next_states[row] = _as_end(next_states[row], states[row], stream.n_states)
    data = Transitions(
        states, actions, rewards, next_states, terminated, truncated, stream.n_states
    )
    if data.states.ndim == 1 and data.states.dtype.kind == "i":
        reached = data.next_states[~data.terminated | (data.next_states != -1)]
        data = data._labelled() if min(data.states.min(), reached.min(initial=0)) < 0 else data
    counts = np.array(lengths, np.int64)
    totals = discounted_returns(data.rewards, terminated, truncated, discount=discount)
    tail = _tail(data, discount, steps or natural, cuts / episodes)
    returns = np.asarray(totals[np.cumsum(counts) - counts], np.float64)
    result = Simulation(returns, counts, tail, partial(Steps, *data._steps), data.n_states)
    result.state_labels, result.action_labels = data.state_labels, stream.actions
    result.minimize = stream.minimize
    return result


def _episodes(
    stream: Stream, actors: list[Actor], count: int, limit: int
) -> Iterator[tuple[list[_Row], bool]]:
    """Yield each episode, and whether ``limit`` cut it.

    Each lane owes a fixed share. Taking the first to finish would favour short episodes.
    """
    lanes = range(stream.n_lanes)
    owed = [(count + stream.n_lanes - 1 - lane) // stream.n_lanes for lane in lanes]
    playing: dict[int, list[_Row]] = {}
    states: list[Any] = [None] * stream.n_lanes
    actions: list[Any] = [None] * stream.n_lanes
    while any(owed):
        for lane, state, reward, ended, cut in stream.step(actions) if playing else stream.start():
            if reward is None:
                actors[lane].reset()
                if owed[lane]:
                    playing[lane] = []
            elif lane in playing:
                rows = playing[lane]
                is_last = len(rows) + 1 >= limit and not (ended or cut)
                rows.append((states[lane], actions[lane], reward, state, ended, cut or is_last))
                if ended or cut or is_last:
                    owed[lane] -= 1
                    yield playing.pop(lane), is_last
                elif limit == FOR_EVER and len(rows) >= LONGEST_EPISODE:
                    raise ModelError(
                        f"An episode goes on after {len(rows):,} steps. Pass steps= to cut it."
                    )
            if lane in playing or actions[lane] is None:
                states[lane] = state
                actions[lane] = actors[lane].act(state, len(playing.get(lane, ())))


def _as_end(reached: Any, before: Any, n_states: int | None) -> Any:
    """What follows a termination is never used, so a simulator may return anything there."""
    if n_states is not None:
        return reached if reached is not None and 0 <= reached < n_states else -1
    if reached is None and isinstance(before, np.ndarray | float):
        return np.full(np.shape(before), np.nan)
    return reached


def _tail(data: Transitions, discount: float, limit: int, share: float) -> tuple[float, float]:
    """What the cut episodes could still have earned, if no reward exceeds those seen."""
    if not share:
        return 0.0, 0.0
    if discount == 1:
        return -math.inf, math.inf
    weight = share * discount**limit / (1 - discount)
    return weight * data.rewards.min(initial=0), weight * data.rewards.max(initial=0)
