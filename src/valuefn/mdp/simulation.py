"""Sample episodes of a policy on a finite MDP."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import NO_FLOATS, Actions, Bools, Floats, Indices
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.core.run import Run
from valuefn.core.sampling import Seed, generator, pick, stream_keys, uniform
from valuefn.core.threads import LARGEST_BLOCK, run_blocks, split
from valuefn.core.transitions import Simulation, Steps
from valuefn.mdp.distributions import reachable
from valuefn.mdp.graph.components import closed_components
from valuefn.mdp.policies import PolicyTable
from valuefn.mdp.solve import find_values
from valuefn.mdp.storage import NONE, OutcomeRewards, Stage

#: With no ``steps``, a discounted episode is cut where the discount has fallen to this.
NEGLIGIBLE = 1e-8
#: The most steps that can be laid out as arrays, at 22 bytes each.
MOST_RECORDED = 1_000_000_000
#: With no ``steps``, an average is taken over this many.
AVERAGED_STEPS = 10_000
_FOR_EVER = 2**60
_STEP_COST = 12  # in transitions read by a sweep

Longs = NDArray[np.int64]


def simulate_mdp(
    policy: PolicyTable, episodes: int, steps: int | None, seed: Seed, run: Run
) -> Simulation:
    problem, random = policy.problem, generator(seed)
    criterion = problem.criterion
    steps = min(
        steps or _default_steps(policy),
        _FOR_EVER if criterion.horizon is None else criterion.horizon,
    )
    first_states = random.choice(problem.n_states, episodes, p=problem.start).astype(np.uint32)
    script = _Script(policy, first_states, stream_keys(random, episodes), steps, run.threads)
    states, returns, lengths, over = script.play(run, _blank_record(0), np.zeros(0, np.int64))

    least = most = 0.0
    if steps == criterion.horizon:
        returns[~over] += criterion.discount**steps * problem.final_rewards()[states[~over]]
    elif criterion.average:
        returns /= steps
        bias = _values_or_none(policy, run)
        most = math.inf if bias is None else float(np.ptp(bias)) / steps
        least = -most
    elif not over.all():
        least, most = _tail_range(policy, steps, states[~over], run)
        weight = criterion.discount**steps * np.count_nonzero(~over) / episodes
        least, most = weight * least, weight * most
    tail = (-most, -least) if problem.names.minimize else (least, most)
    replay = _Replay(script, lengths, over | (steps == criterion.horizon))
    data = Simulation(problem.names.signed(returns), lengths, tail, replay, problem.n_states)
    data.state_labels, data.action_labels, data.minimize = problem.names
    return data


def _default_steps(policy: PolicyTable) -> int:
    criterion = policy.problem.criterion
    if criterion.average:
        return AVERAGED_STEPS
    if criterion.is_total:
        endless = _endless(policy)[1]
        if endless.any() and (endless := endless & reachable(policy)).any():
            raise ModelError(
                f"Under this policy an episode can go on for ever, as from "
                f"{policy.problem.names.state(int(endless.argmax()))}. Pass steps= to cut it."
            )
    if criterion.discount == 1 or criterion.horizon is not None:
        return _FOR_EVER
    return (
        math.ceil(math.log(NEGLIGIBLE) / math.log(criterion.discount)) if criterion.discount else 1
    )


def _earning(stage: Stage) -> Bools:
    """Return the states in which some outcome earns something, if only by chance."""
    spread, pays = stage.outcome_rewards, stage.rewards != 0
    return stage.pairs.any_per_state(pays if spread is None else pays | (spread.starts != NONE))


def _idle(policy: PolicyTable) -> Bools:
    """Return the states in which an episode with no horizon is as good as over."""
    if policy.problem.criterion.is_total:
        return _endless(policy)[0]
    return idle_states(policy.problem.only_stage)


def idle_states(stage: Stage) -> Bools:
    """Return the states that no action leaves or earns anything in."""
    return stage.at_rest & ~_earning(stage)


def _endless(policy: PolicyTable) -> tuple[Bools, Bools]:
    """Return the states of a policy's closed classes: those that are harmless, and the rest."""
    stage = policy.plan_at(0).stage
    components, closed = closed_components(stage.pairs, np.ones(stage.rewards.size, np.bool_))
    counts = ~stage.pairs.terminal if policy.problem.criterion.must_end else _earning(stage)
    matters = np.zeros_like(closed)
    matters[components.of_state[counts]] = True
    return (closed & ~matters)[components.of_state], (closed & matters)[components.of_state]


def _values_or_none(policy: PolicyTable, run: Run) -> Floats | None:
    """With no discount, only a policy's own values say what a cut episode has yet to earn."""
    try:
        answer = find_values(policy.problem, policy.plan_at, False, "auto", None, run.side_job())
    except ModelError:
        return None
    return answer.values if answer.converged else None


def _tail_range(policy: PolicyTable, steps: int, states: Indices, run: Run) -> tuple[float, float]:
    """The least and most that an episode can expect from step ``steps`` on, in ``states``."""
    problem = policy.problem
    if problem.criterion.is_total:
        values = _values_or_none(policy, run)
        if values is None:
            return -math.inf, math.inf
        return values[states].min(initial=0), values[states].max(initial=0)
    discount, horizon = problem.criterion.discount, problem.criterion.horizon
    stages = set(problem.stages) if policy.varies else {policy.plan_at(0).stage}
    left = math.inf if horizon is None else horizon - steps
    duration = left if discount == 1 else (1 - discount**left) / (1 - discount)
    final = discount**left * problem.final_rewards()
    return (
        duration * min(stage.rewards.min(initial=0) for stage in stages) + final.min(initial=0),
        duration * max(stage.rewards.max(initial=0) for stage in stages) + final.max(initial=0),
    )


def _blank_record(size: int) -> Steps:
    states, actions, next_states = np.empty((3, size), np.int32)
    return Steps(states, actions, np.empty(size), next_states, *np.zeros((2, size), np.bool_))


@dataclass(frozen=True)
class _Script:
    """Everything that decides the episodes, so that they can be played again."""

    policy: PolicyTable
    first_states: Indices
    keys: NDArray[np.uint64]
    steps: int
    threads: int

    def play(self, run: Run, record: Steps, places: Longs) -> tuple[Indices, Floats, Longs, Bools]:
        """Return each episode's last state, return and length, and whether it ended."""
        problem, episodes = self.policy.problem, self.keys.size
        states, returns = self.first_states.copy(), np.zeros(episodes)
        lengths, over = np.zeros(episodes, np.int64), np.zeros(episodes, np.bool_)
        step, discount = 0, problem.criterion.discount
        idle = _idle(self.policy) if problem.criterion.horizon is None else None
        while step < self.steps and not over.all():
            stage, weights = self.policy.plan_at(step)
            pairs, spread = stage.pairs, stage.outcome_rewards
            ended = ended_next = idle
            if idle is None:  # an absorbing state may still have its final value to collect
                ended, ended_next = (
                    np.append(problem.stage_at(t).pairs.terminal, True) for t in (step, step + 1)
                )
            cost = _STEP_COST + pairs.n_transitions // pairs.row.size // 2
            stride = 1 if self.policy.varies else max(LARGEST_BLOCK // (cost * 64), 1)
            stride = min(stride, self.steps - step)
            blocks = split(episodes, cost * stride * episodes, self.threads)
            run_blocks(
                _play,
                blocks,
                self.threads,
                *(step, step + stride, discount, self.keys, states, returns, lengths, over),
                *(ended, ended_next, pairs.first, weights, pairs.actions, pairs.row, *pairs.rows),
                *(stage.rewards, *(spread or OutcomeRewards(pairs.row[:0], NO_FLOATS))),
                *(places, *record[:4]),
            )
            step += stride
            run.iterations = step
            run.report(math.inf, max(step / self.steps, float(over.mean())))
        return states, returns, lengths, over


@dataclass(frozen=True)
class _Replay:
    script: _Script
    lengths: Longs
    terminated: Bools

    def __call__(self) -> Steps:
        ends = np.cumsum(self.lengths)
        if ends[-1] > MOST_RECORDED:
            raise ModelError(
                f"The episodes have {ends[-1]:,} steps, and at most {MOST_RECORDED:,} can be laid "
                "out as arrays. Simulate fewer episodes, or pass steps=."
            )
        problem, record = self.script.policy.problem, _blank_record(ends[-1])
        self.script.play(Run(), record, ends - self.lengths)
        record.next_states[record.next_states == problem.n_states] = -1
        record.terminated[ends[self.terminated & (self.lengths > 0)] - 1] = True
        record.truncated[ends[~self.terminated] - 1] = True
        return record._replace(rewards=problem.names.signed(record.rewards))


@kernel
def _play(
    low: int,
    high: int,
    first_step: int,
    last_step: int,
    discount: float,
    keys: NDArray[np.uint64],
    states: Indices,
    returns: Floats,
    lengths: Longs,
    over: Bools,
    ended: Bools,
    ended_next: Bools,
    first: Indices,
    weights: Floats,
    pair_actions: Actions,
    pair_rows: Indices,
    starts: Indices,
    targets: Indices,
    probabilities: Floats,
    rewards: Floats,
    outcome_starts: Indices,
    outcome_rewards: Floats,
    places: Longs,
    state_log: Actions,
    action_log: Actions,
    reward_log: Floats,
    next_state_log: Actions,
) -> None:
    one = np.uint64(1)
    # Episodes take turns in small groups, so that their waits on memory overlap.
    for group in range(low, high, 16):
        weight = discount ** float(first_step)
        for step in range(first_step, last_step):
            playing = False
            for episode in range(np.uint64(group), np.uint64(min(group + 16, high))):
                state = states[episode]
                if over[episode] or ended[state]:
                    over[episode] = True
                    continue
                playing, pair = True, np.uint64(state)
                if weights.size:
                    level = uniform(keys[episode], 2 * step + 1)
                    pair = pick(weights, first[state], first[state + one], level)
                row, level = pair_rows[pair], uniform(keys[episode], 2 * step)
                entry = pick(probabilities, starts[row], starts[row + one], level)
                reward = rewards[pair]
                if outcome_starts.size and outcome_starts[pair] != NONE:
                    reward = outcome_rewards[outcome_starts[pair] + entry - starts[row]]
                returns[episode] += weight * reward
                states[episode], over[episode] = targets[entry], ended_next[targets[entry]]
                lengths[episode] = step + 1
                if places.size:
                    place = places[episode] + step
                    state_log[place], action_log[place] = state, pair_actions[pair]
                    reward_log[place], next_state_log[place] = reward, targets[entry]
            if not playing:
                break
            weight *= discount
