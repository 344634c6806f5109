"""Models from operations research and economics."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, ndtr

from valuefn.core.labels import grid_labels
from valuefn.gallery.assembly import assemble
from valuefn.mdp.model import MDP


class Queues(NamedTuple):
    """The number of jobs in each queue."""

    first: int
    second: int


class Household(NamedTuple):
    """Positions on the grids of assets and of income."""

    assets: int
    income: int


def forest(
    n_states: int,
    discount: float | None = None,
    wait_reward: float = 4.0,
    cut_reward: float = 2.0,
    fire: float = 0.1,
    *,
    horizon: int | None = None,
) -> MDP:
    """A stand of trees ages, unless it is cut or burns.

    Cutting earns 1, but nothing at age 0 and ``cut_reward`` at the greatest age, where waiting
    earns ``wait_reward``.
    """
    targets = np.zeros((n_states, 2, 2), np.int32)
    targets[:, 0, 1] = np.minimum(np.arange(n_states) + 1, n_states - 1)
    rewards = np.zeros((n_states, 2))
    rewards[1:, 1], rewards[-1] = 1.0, (wait_reward, cut_reward)
    chances = np.array([[fire, 1 - fire], [1.0, 0.0]])
    return assemble(targets, chances, rewards, discount, horizon, actions=("wait", "cut"))


def inventory(
    capacity: int,
    discount: float | None = None,
    max_order: int = 60,
    mean_demand: float = 10.0,
    max_demand: int = 30,
    price: float = 4.0,
    unit_cost: float = 2.0,
    fixed_cost: float = 20.0,
    holding_cost: float = 0.05,
    *,
    horizon: int | None = None,
) -> MDP:
    """The state is the stock, and the action an order that arrives at once and must fit.

    Demand is Poisson, cut off at ``max_demand``, and is lost where it cannot be met.
    """
    demand, order = np.arange(max_demand + 1, dtype=np.int32), np.arange(max_order + 1)
    chances = np.exp(demand * np.log(mean_demand) - mean_demand - gammaln(demand + 1))
    chances /= chances.sum()
    level = (np.arange(capacity + 1)[:, None] + order).astype(np.int32)
    sales = (np.minimum.outer(demand, demand) @ chances)[np.minimum(level, max_demand)]
    ordering = unit_cost * order + fixed_cost * (order > 0)
    profit = price * sales - holding_cost * (level - sales) - ordering
    targets = np.maximum(level[:, :, None] - demand[::-1], 0)
    rewards = np.where(level <= capacity, profit, -np.inf)
    return assemble(targets, chances[::-1], rewards, discount, horizon)


def replacement(
    n_states: int,
    discount: float | None = None,
    replace_cost: float = 30.0,
    breakdown_cost: float = 60.0,
    *,
    horizon: int | None = None,
) -> MDP:
    """A machine wears by 0, 1 or 2 levels a step, earning less and breaking down more often."""
    level = np.arange(n_states)
    wear = level / max(n_states - 1, 1)
    hazard = 0.02 * wear
    targets, chances = np.zeros((n_states, 2, 4), np.int32), np.zeros((n_states, 2, 4))
    targets[:, 0, 1:] = np.minimum(level[:, None] + [0, 1, 2], n_states - 1)
    chances[:, 0] = np.column_stack([hazard, np.outer(1 - hazard, [0.3, 0.5, 0.2])])
    chances[:, 1, 0] = 1.0
    running = 1 - 2 * wear - breakdown_cost * hazard
    rewards = np.column_stack([running, np.full(n_states, -replace_cost)])
    return assemble(targets, chances, rewards, discount, horizon, actions=("run", "replace"))


def queues(
    buffer: int,
    discount: float | None = None,
    arrival: float = 0.95,
    service: tuple[float, float] = (0.6, 0.4),
    holding_cost: tuple[float, float] = (1.0, 0.8),
    rejection_cost: float = 1.0,
    *,
    horizon: int | None = None,
) -> MDP:
    """The next job is rejected, or sent to whichever of two queues is not full.

    ``arrival`` and ``service`` are rates, and holding costs are per step for a full buffer.
    """
    width = buffer + 1
    state = np.arange(width * width, dtype=np.int32)
    first, second = np.divmod(state, width)
    chances = np.array([*service, arrival]) / (arrival + sum(service))
    targets = np.empty((state.size, 3, 3), np.int32)
    targets[:, :, 0] = (state - width * (first > 0))[:, None]
    targets[:, :, 1] = (state - (second > 0))[:, None]
    targets[:, :, 2] = state[:, None] + [0, width, 1]
    holding = (holding_cost[0] * first + holding_cost[1] * second) / buffer
    rewards = -holding[:, None] - [chances[2] * rejection_cost, 0, 0]
    rewards[first == buffer, 1] = rewards[second == buffer, 2] = -np.inf
    labels, actions = grid_labels(Queues, first, second), ("reject", "first", "second")
    return assemble(targets, chances, rewards, discount, horizon, states=labels, actions=actions)


def savings(
    n_assets: int,
    discount: float,
    n_incomes: int = 7,
    persistence: float = 0.9,
    volatility: float = 0.2,
    risk_aversion: float = 2.0,
    max_assets: float = 20.0,
    impatience: float = 0.01,
    *,
    horizon: int | None = None,
) -> MDP:
    """A household chooses next period's assets, and consumes the rest, which must be positive.

    Utility has constant relative risk aversion. Log income is autoregressive, on Tauchen's grid.
    The gross interest rate is ``(1 - impatience) / discount``.
    """
    reach = 3 * volatility / np.sqrt(1 - persistence**2)
    log_income = np.linspace(-reach, reach, n_incomes)
    edges = np.r_[-np.inf, (log_income[1:] + log_income[:-1]) / 2, np.inf]
    shocks = np.diff(ndtr((edges - persistence * log_income[:, None]) / volatility))
    assets = np.linspace(0, max_assets, n_assets)
    cash = np.add.outer((1 - impatience) / discount * assets, np.exp(log_income)).ravel()
    consumption = cash[:, None] - assets
    feasible, power = consumption > 0, 1 - risk_aversion
    utility = np.full(consumption.shape, -np.inf)
    eaten = consumption[feasible]
    utility[feasible] = eaten**power / power if power else np.log(eaten)
    state = np.arange(cash.size, dtype=np.int32)
    targets, chances = state.reshape(1, n_assets, -1), shocks[state % n_incomes, None]
    labels = grid_labels(Household, *np.divmod(state, n_incomes))
    return assemble(targets, chances, utility, discount, horizon, states=labels)
