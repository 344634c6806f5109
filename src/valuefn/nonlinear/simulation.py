"""Run a policy on a `ControlProblem`: once without noise, or many times with it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, read_only
from valuefn.core.protocols import Controller, Policy
from valuefn.core.run import Run
from valuefn.core.sampling import Seed, generator
from valuefn.core.transitions import Simulation, Steps
from valuefn.linear.control.simulation import chooser, draw, episode_rows
from valuefn.linear.stacks import as_covariances, as_vector, require_room, require_steps
from valuefn.nonlinear.arguments import as_actions
from valuefn.nonlinear.functions import Function
from valuefn.nonlinear.problem import ControlProblem
from valuefn.nonlinear.solution import Trajectory
from valuefn.nonlinear.solver.plan import NO_ROWS, Plan
from valuefn.nonlinear.solver.planner import follow
from valuefn.nonlinear.stages import call_once

ControlPolicy: TypeAlias = Trajectory | Policy | Controller | Function | ArrayLike
_CHUNK = 200_000  # random numbers drawn at once


def _is_code(policy: object) -> bool:
    is_code = callable(policy) or isinstance(policy, Policy | Controller)
    return is_code and not isinstance(policy, Trajectory)


class _Player:
    """Plays episodes into its plan's ``trial``."""

    def __init__(self, problem: ControlProblem, policy: Any) -> None:
        self.plan, self._code = Plan(problem), policy if _is_code(policy) else None
        self.plan.trial[0, : problem.n_states] = problem._start
        if isinstance(policy, Trajectory):
            follow(self.plan, policy)
        elif self._code is None:
            self.plan.actions[:] = as_actions(policy, "policy", problem.horizon, problem._bounds)

    def play(self, pushes: Floats, steps: int) -> float:
        """Return the cost of the first ``steps``, with the final cost if those are all."""
        plan, whole = self.plan, steps == len(self.plan.law)
        total = plan.attempt(0.0, pushes) if self._code is None else self._play_code(pushes, steps)
        if not whole and np.isfinite(plan.trial[: steps + 1, : plan.layout.n]).all():
            total = float(plan.trial[:steps, plan.layout.n + plan.layout.m].sum())
        if not math.isfinite(total):
            raise plan.blow_up("Under this policy", "It does not keep the system under control.")
        return total

    def _play_code(self, pushes: Floats, steps: int) -> float:
        plan, problem = self.plan, self.plan.problem
        (n, m), path, addresses = plan.layout[:2], plan.trial, plan.entries.addresses
        choose = chooser(self._code)
        if isinstance(self._code, Controller):
            self._code.reset()
        for t in range(steps):
            action = as_vector(choose(path[t, :n].copy(), t), f"The action at step {t}", m)
            path[t, n : n + m] = action.clip(*problem._bounds)
            call_once(addresses.values, path[t], problem._context, t, path[t, n + m :])
            plan.entries.check()
            path[t + 1, :n] += pushes[t] if pushes.size else 0.0
            if not np.isfinite(path[t + 1, :n]).all():
                return math.nan
        last = path[steps]
        call_once(addresses.final_values, last, problem._context, steps, last[n + m :])
        plan.entries.check()
        return float(path[:, n + m].sum())


def evaluate(
    problem: ControlProblem, policy: ControlPolicy, method: str, initial: object, run: Run
) -> Trajectory:
    if method != "auto" or initial is not None or run.tol is not None:
        raise TypeError("A ControlProblem's policy is evaluated by one rollout, with no options.")
    player = _Player(problem, policy)
    plan, cost = player.plan, player.play(NO_ROWS, problem.horizon)
    plan.accept(cost)
    if (verifier := problem._model.verifier) is not None:
        verifier.owe_a_check()
        verifier.along(plan.path, 0, problem._parameters, 0)
    return Trajectory(
        states=read_only(plan.states.copy()),
        actions=read_only(plan.actions.copy()),
        costs=read_only(plan.costs.copy()),
        value=cost,
        constraint_violation=float(plan.constraints.max(initial=0.0)),
        action_bounds=read_only(problem._bounds),
        method="rollout",
        converged=True,
        iterations=1,
        seconds=run.seconds,
    )


def simulate(
    problem: ControlProblem,
    policy: ControlPolicy,
    episodes: int,
    steps: int | None,
    seed: Seed,
    run: Run,
    *,
    process_noise: ArrayLike | None = None,
) -> Simulation:
    n, horizon = problem.n_states, problem.horizon
    reason = f"there are {n} states and {horizon} steps"
    given = 0.0 if process_noise is None else process_noise
    noise, _ = as_covariances(given, "process_noise", n, reason)
    require_steps(noise, "process_noise", horizon, horizon, reason)
    steps, key = min(steps or horizon, horizon), int(generator(seed).integers(2**63))
    player, returns = _Player(problem, policy), np.empty(episodes)
    # The caller's code may not repeat itself, so its steps are kept rather than replayed.
    kept = _room(problem, episodes, steps) if _is_code(policy) else None
    for episode, pushes in enumerate(_pushes(noise, horizon, episodes, key)):
        returns[episode] = player.play(pushes, steps)
        if kept is not None:
            kept[episode] = player.plan.trial[: steps + 1]
        run.report(math.inf, (episode + 1) / episodes)
    if kept is None:
        law = policy if isinstance(policy, Trajectory) else player.plan.actions.copy()
        replay = functools.partial(_replay, problem, law, noise, episodes, steps, key)
    else:
        replay = functools.partial(_rows, problem, kept)
    tail = (0.0, 0.0) if steps == horizon else (-math.inf, math.inf)
    return Simulation(returns, np.full(episodes, steps), tail, replay, None)


def _pushes(noise: Floats, horizon: int, episodes: int, key: int) -> Iterator[Floats]:
    random, batch = generator(key), 1 + _CHUNK // (horizon * noise.shape[1])
    for first in range(0, episodes, batch):
        yield from draw(random, noise, horizon, min(batch, episodes - first)).swapaxes(0, 1).copy()


def _room(problem: ControlProblem, episodes: int, steps: int) -> Floats:
    shape = episodes, steps + 1, problem._model.layout.width
    require_room(3 * math.prod(shape), "The steps of these episodes", "Simulate fewer.")
    return np.empty(shape)


def _replay(
    problem: ControlProblem, policy: Any, noise: Floats, episodes: int, steps: int, key: int
) -> Steps:
    player, paths = _Player(problem, policy), _room(problem, episodes, steps)
    for path, pushes in zip(paths, _pushes(noise, problem.horizon, episodes, key), strict=True):
        player.play(pushes, steps)
        path[:] = player.plan.trial[: steps + 1]
    return _rows(problem, paths)


def _rows(problem: ControlProblem, paths: Floats) -> Steps:
    n, m = problem.n_states, problem.n_actions
    actions, costs = paths[:, :-1, n : n + m], paths[:, :-1, n + m]
    return episode_rows(problem.horizon, paths[:, :, :n], actions, costs)
