"""Sample episodes of a linear model: all at once for a linear policy, else step by step."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.jit import kernel
from valuefn.core.protocols import Controller, Policy
from valuefn.core.run import Run
from valuefn.core.sampling import Seed, generator
from valuefn.core.transitions import Simulation, Steps
from valuefn.linear.control.loop import Loop, stage_costs
from valuefn.linear.control.model import QuadraticModel
from valuefn.linear.control.solution import LinearSolution
from valuefn.linear.control.solve import LinearPolicy, closed_loop
from valuefn.linear.matrices.products import multiply_add
from valuefn.linear.matrices.views import at
from valuefn.linear.stacks import as_vector, factors_of, independence, require_room, window

AnyPolicy: TypeAlias = LinearPolicy | Policy | Controller | Callable[..., ArrayLike]
#: With no ``steps``, an episode is cut where what is left has shrunk to this share.
NEGLIGIBLE = 1e-8
_CHUNK = 200_000  # numbers in the states of one stretch


def simulate(
    model: QuadraticModel, policy: AnyPolicy, episodes: int, steps: int | None, seed: Seed, run: Run
) -> Simulation:
    key = int(generator(seed).integers(2**63))
    is_code = callable(policy) or isinstance(policy, Policy | Controller)
    if is_code and not isinstance(policy, LinearSolution):
        return _simulate_code(model, policy, episodes, _length(model, None, steps), key, run)
    loop = closed_loop(model, policy)  # type: ignore[arg-type]
    steps, returns = _length(model, loop, steps), np.zeros(episodes)
    with np.errstate(over="ignore", invalid="ignore"):
        for first, _, costs, states in _play(loop, episodes, steps, key):  # noqa: B007
            returns += model._discount ** np.arange(first, first + len(costs)) @ costs
            run.report(math.inf, (first + len(costs)) / steps)
        total = loop.total_from(steps)
        left = model._discount**steps * ((states[-1] @ total.form) * states[-1]).sum(axis=1)
    tail = 0.0
    if steps == model._horizon:
        returns += left
    else:
        tail = float(left.mean()) + total.endless
    replay = functools.partial(_replay, loop, episodes, steps, key)
    return _simulation(returns, steps, (min(tail, 0.0), max(tail, 0.0)), replay)


def _simulation(
    returns: Floats, steps: int, tail: tuple[float, float], replay: Callable[[], Steps]
) -> Simulation:
    if not np.all(abs(returns) < 1e150):
        raise ModelError(
            f"The cost grows beyond floating point within {steps:,} steps: "
            "the policy does not stabilise the system."
        )
    return Simulation(returns, np.full(returns.size, steps), tail, replay, None)


def _length(model: QuadraticModel, loop: Loop | None, steps: int | None) -> int:
    if model._horizon is not None:
        return min(steps or model._horizon, model._horizon)
    if steps is not None:
        return steps
    fading = model._discount
    if loop is not None and fading < 1:
        fading *= max(abs(loop.poles()).max() ** 2, 1.0)
    elif loop is not None and not loop.stationary(1.0).endless:
        return loop.size + loop.settled_from + 2 * _steps_to_fade(abs(loop.poles()).max())
    if fading >= 1:
        raise ModelError(
            "With no horizon, these episodes need not end and their cost need not fade. "
            "Give steps=, and compare mean / steps with average_cost."
        )
    return _steps_to_fade(fading)


def _steps_to_fade(rate: float) -> int:
    return math.ceil(math.log(NEGLIGIBLE) / math.log(rate)) if rate else 1


@kernel
def _roll(dynamics_t: Floats, states: Floats) -> None:
    """Turn the noise in ``states[1:]`` into the states that it leads to."""
    for t in range(len(states) - 1):
        multiply_add(at(states, t + 1), at(states, t + 1), 1.0, at(states, t), at(dynamics_t, t))


def draw(random: np.random.Generator, covariances: Floats, steps: int, count: int) -> Floats:
    """Return ``(steps, count, n)`` normal vectors, for a stack of one or ``steps`` covariances."""
    roots = factors_of(np.ascontiguousarray(covariances))
    roots = roots[:, : roots.any(axis=(0, 2)).sum()]
    normals = random.standard_normal((steps, count, roots.shape[1]))
    return normals @ roots


def _weigh(deviations: Floats, weights: Floats) -> Floats:
    costs: Floats = np.einsum("tei,tei->te", deviations @ weights, deviations)
    return costs


def _play(
    loop: Loop, episodes: int, steps: int, key: int
) -> Iterator[tuple[int, Floats, Floats, Floats]]:
    """Yield each stretch's start; and by step and episode ``(z, v)``, the cost, and ``s``."""
    random, (mean, cov) = generator(key), loop.start()
    latest = mean + draw(random, cov[None], 1, episodes)
    stride = 1 + _CHUNK // (max(episodes, loop.size) * loop.size)
    stretch = None
    for first in range(0, steps, stride):
        last = min(first + stride, steps)
        if stretch is None or loop.model._horizon or first - stride < loop.settled_from:
            settled = loop.model._horizon is None and first >= loop.settled_from
            stretch = loop.stretch(first, first + 1 if settled else last)
        states = np.concatenate([latest, draw(random, stretch.noise, last - first, episodes)])
        _roll(stretch.dynamics.mT.copy(), states)
        deviations, latest = states[:-1] @ stretch.outputs.mT, states[-1:]
        yield first, deviations, _weigh(deviations, stretch.cost), states


def _room_for_rows(
    model: QuadraticModel, episodes: int, steps: int
) -> tuple[Floats, Floats, Floats]:
    n, m = model._system.n_states, model._system.n_actions
    require_room(episodes * steps * (3 * n + m), "The steps of these episodes", "Simulate fewer.")
    return (
        np.empty((episodes, steps + 1, n)),
        np.empty((episodes, steps, m)),
        np.empty((episodes, steps)),
    )


def _replay(loop: Loop, episodes: int, steps: int, key: int) -> Steps:
    model, n = loop.model, loop.model._system.n_states
    states, actions, costs = _room_for_rows(model, episodes, steps)
    for first, deviations, paid, visited in _play(loop, episodes, steps, key):
        last = first + len(paid)
        visited = visited[:, :, :n] + window(model._costs.target, first, last + 1)
        taken = deviations[:, :, n:] + window(model._costs.target_action, first, last)
        states[:, first : last + 1] = visited.swapaxes(0, 1)
        actions[:, first:last], costs[:, first:last] = taken.swapaxes(0, 1), paid.T
    return episode_rows(model._horizon, states, actions, costs)


def episode_rows(horizon: int | None, states: Floats, actions: Floats, costs: Floats) -> Steps:
    ends, over = np.zeros(costs.shape, bool), costs.shape[1] == horizon
    ends[:, -1] = True
    before, taken, after = (
        part.reshape(costs.size, -1) for part in (states[:, :-1], actions, states[:, 1:])
    )
    return Steps(
        before, taken, costs.ravel(), after, ends.ravel() & over, ends.ravel() & (not over)
    )


def chooser(policy: Any) -> Callable[[Floats, int], Any]:
    if isinstance(policy, Controller):
        return lambda seen, t: policy.step(seen)
    if isinstance(policy, Policy):
        return policy.act
    try:
        takes_step = "t" in inspect.signature(policy).parameters
    except ValueError:  # a built-in function
        takes_step = False
    return lambda seen, t: policy(seen, t=t) if takes_step else policy(seen)


def _simulate_code(
    model: QuadraticModel, policy: Any, episodes: int, steps: int, key: int, run: Run
) -> Simulation:
    """Run the caller's code, which sees the state of an `LQR` and the sensors of an `LQG`."""
    stacks, random, choose = model._system._stacks, generator(key), chooser(policy)
    states, actions, costs = _room_for_rows(model, episodes, steps)
    A, B, C, offset, W, V = (window(stack, 0, steps) for stack in stacks[:6])
    A, B, C = (np.broadcast_to(stack, (steps, *stack.shape[1:])) for stack in (A, B, C))
    goal, held = (window(stack, 0, steps) for stack in model._costs[4:])
    weights = stage_costs(model, 0, steps)
    for episode, (x, u) in enumerate(zip(states, actions, strict=True)):
        if isinstance(policy, Controller):
            policy.reset()
        x[0] = stacks.initial_mean + draw(random, stacks.initial_cov, 1, 1)
        pushes, errors = (
            (offset + draw(random, W, steps, 1))[:, 0],
            draw(random, V, steps, 1)[:, 0],
        )
        for t in range(steps):
            seen = C[t] @ x[t] + errors[t] if model._observed else x[t].copy()
            u[t] = as_vector(choose(seen, t), f"The action at step {t}", u.shape[1])
            x[t + 1] = A[t] @ x[t] + B[t] @ u[t] + pushes[t]
        deviations = np.concatenate([x[:-1, None] - goal, u[:, None] - held], axis=2)
        costs[episode] = _weigh(deviations, weights)[:, 0]
        run.report(math.inf, (episode + 1) / episodes)
    returns, tail = costs @ model._discount ** np.arange(steps), (0.0, 0.0)
    if steps == model._horizon:
        final = states[None, :, -1] - window(model._costs.target, steps, steps + 1)
        returns += model._discount**steps * _weigh(final, model._costs.final_cost)[0]
    elif model._discount**steps > NEGLIGIBLE:  # nothing limits what unknown code may yet cost
        tail = (0.0 if independence(weights) >= 0 else -math.inf), math.inf
    return _simulation(
        returns,
        steps,
        tail,
        functools.partial(episode_rows, model._horizon, states, actions, costs),
    )
