"""Plots of budgets, rules and sweeps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.analysis.fields import Field
from valuefn.display import style
from valuefn.display.state_plots import Axis, draw_actions
from valuefn.display.style import Choices, colour, finish, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_STATES = 400


def budgets(result: Any, ax: Axes, choices: Choices) -> None:
    own = result.budgets
    shares = [100 * _share(each.used, each.limit) for each in own]
    colours = [colour(1 if each.shadow_price else 0) for each in own]
    bars = ax.barh(range(len(own)), shares, 0.5, color=colours)
    notes = [f"{b.used:.4g} of {b.limit:.4g}; shadow price {b.shadow_price:.4g}" for b in own]
    for bar, note in zip(bars, notes, strict=True):
        ax.annotate(note, (0, bar.get_y()), (4, 4), textcoords="offset points")
    ax.axvline(100, color=style.INK, ls="--", lw=0.9)
    ax.set_yticks(range(len(own)), [literal(each.name) for each in own])
    ax.set_ylim(len(own) - 0.25, -0.9)
    finish(ax, "Budgets", "share of the limit that is used (%)")


def _share(used: float, limit: float) -> float:
    """A full bar means no room to spare, also for a limit of 0 or less."""
    return used / limit if limit > 0 else limit / used if used < limit else 1.0


def sweep_value(result: Any, ax: Axes, choices: Choices) -> None:
    edges = [result.low, *result.breakpoints, result.high]
    for start in range(1, len(edges) - 1, 2) if len(edges) <= 200 else ():
        ax.axvspan(edges[start], edges[start + 1], color="#e8e8e8", lw=0)
    ax.plot(result.parameters, result.values, color=colour(0))
    heights = np.interp(result.breakpoints, result.parameters, result.values)
    ax.plot(result.breakpoints, heights, "o", color=colour(1), ms=4, label="the policy changes")
    ax.set_xlim(result.low, result.high)
    if result.breakpoints.size:
        ax.legend(frameon=False)
    noun = "cost" if result.minimize else "value"
    finish(ax, f"Best {noun}, and where the policy changes", "parameter", noun)


def sweep_policy(result: Any, ax: Axes, choices: Choices) -> None:
    """Draw the states whose action changes, or all of them if they are few."""
    tables = [np.atleast_2d(policy) for policy in result.policies]
    step = Choices(components=[choices.t or 0]).series(len(tables[0]))[0]
    policies = [table[step] for table in tables]
    states, title = np.arange(len(result.states)), "Best policy"
    changing = np.zeros(states.size, np.bool_)
    for policy in policies[1:]:
        changing |= policy != policies[0]
    if states.size > 30 and changing.any():
        states, title = states[changing], "Best policy, in the states where it changes"
    states = states[style.spaced(states.size, _MOST_STATES)]
    along = np.linspace(result.low, result.high, 600)
    taken = np.array([policy[states] for policy in policies])
    taken = taken[np.searchsorted(result.breakpoints, along)]
    labels = [result.states[state] for state in states.tolist()]
    rows = Field("state", np.tile(np.arange(float(states.size)), along.size), labels)
    axes = [Axis.of(Field("parameter", np.repeat(along, states.size))), Axis.of(rows)]
    when = f" at step {step}" * (result.policies[0].ndim == 2)
    draw_actions(ax, axes, taken.ravel(), result.actions, title + when)
