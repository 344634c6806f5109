"""Plots of a POMDP's solution: its bounds, its vectors and its graph."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.analysis.fields import Field
from valuefn.core.errors import ModelError
from valuefn.display import style
from valuefn.display.state_plots import Axis
from valuefn.display.style import Choices, colour, finish, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_VECTORS, _MOST_NODES, _MOST_COLUMNS, _MOST_LABELLED = 200, 16, 5, 12
_FEW_STATES = 30


def bounds(result: Any, ax: Axes, choices: Choices) -> None:
    history = np.reshape(result.history, (-1, 3))
    history = np.vstack([history, [result.seconds, result.lower, result.upper]])
    seconds, lower, upper = np.where(np.isinf(history), np.nan, history).T
    ax.fill_between(seconds, lower, upper, step="post", color=colour(0), alpha=0.15, linewidth=0)
    for ends, name, own in (upper, "upper bound", colour(1)), (lower, "lower bound", colour(0)):
        ax.step(seconds, ends, where="post", color=own, label=name, marker="o", markevery=[-1])
    if seconds[-1] > 30 * seconds[0] > 0:
        ax.set_xscale("log")
    else:  # or a single instant would be stretched until its ticks run together
        ax.set_xlim(0, 1.05 * seconds[-1] or 1)
        ax.locator_params(axis="x", nbins=5)
    style.legend(ax)
    finish(ax, "Bounds closing", "seconds", "cost" if result.model.minimize else "value")


def vectors(result: Any, ax: Axes, choices: Choices) -> None:
    """Draw each vector along the beliefs between two states, or else over all states."""
    model = result.model
    if model.horizon == 0:
        raise ModelError("With horizon=0 there is no decision to show.")
    alphas, actions = result.vectors_at(choices.t or 0)
    noun, sign = ("cost", -1) if model.minimize else ("value", 1)
    if model.n_states == 2 or choices.components is not None:
        ends = choices.series(model.n_states)
        if len(ends) != 2:
            raise ModelError("components must be the two states between which the belief runs.")
        belief = np.linspace(0, 1, 801)
        worths = np.outer(alphas[:, ends[0]], 1 - belief) + np.outer(alphas[:, ends[1]], belief)
        best = (sign * worths).argmax(axis=0)
        drawn = np.unique(best) if len(alphas) > _MOST_VECTORS else np.arange(len(alphas))
        for vector in drawn.tolist():
            ax.plot([0, 1], alphas[vector, ends], color=colour(actions[vector]), lw=0.7, alpha=0.5)
        surface = worths[best, np.arange(belief.size)]
        for action in np.unique(actions[best]).tolist():
            ax.plot(
                belief, np.where(actions[best] == action, surface, np.nan), c=colour(action), lw=3
            )
        room = float(np.ptp(surface)) or 1.0
        below, above = (0.15, 1.2)[::-sign]
        ax.set(xlim=(0, 1), ylim=(surface.min() - below * room, surface.max() + above * room))
        first, second = (literal(model.states[end]) for end in ends)
        along = f"chance of {second}, rather than {first}"
    else:
        drawn = np.argsort(-sign * (alphas @ model.start), kind="stable")[:24]
        states = np.flatnonzero(model.start)
        if model.n_states <= _FEW_STATES or states.size < 2:
            states = np.arange(model.n_states)
        # A vector for other states has only the worst value here, and would flatten the rest.
        applies = (sign * alphas[np.ix_(drawn, states)]).max(axis=1) > (sign * alphas[drawn]).min()
        drawn = drawn[applies] if applies[0] else drawn
        for rank, vector in enumerate(drawn.tolist()):
            kept = style.outline(alphas[vector, states])
            look: dict[str, Any] = {"lw": 0.8, "alpha": 0.6} if rank else {"lw": 2.5, "zorder": 3}
            ax.plot(kept, alphas[vector, states[kept]], color=colour(actions[vector]), **look)
        labels = [model.states[state] for state in states.tolist()]
        Axis.of(Field("state", np.arange(float(states.size)), labels)).label(ax.xaxis)
        which = "state" if states.size == model.n_states else "possible first state"
        along = f"{which} (the thick vector is best at the start)"
    used = np.unique(actions[drawn]).tolist()
    style.swatches(ax, [(literal(model.actions[action]), colour(action)) for action in used])
    share = f": {drawn.size} of {len(alphas):,}" * (drawn.size < len(alphas))
    finish(ax, "Alpha vectors" + share, along, noun)


def graph(result: Any, ax: Axes, choices: Choices) -> None:
    """Draw the nodes nearest the start in columns, by the steps that it takes to reach them."""
    model, plan = getattr(result, "model", None), getattr(result, "policy_graph", result)
    if plan is None:
        raise ModelError("This solution's vectors do not close into a policy graph.")
    depths = dict.fromkeys(np.ravel(plan.start).tolist()[:_MOST_NODES], 0)
    waiting = list(depths)
    for node in waiting:
        for later in plan.successors[node].tolist():
            if later >= 0 and later not in depths:
                depths[later] = depths[node] + 1
                waiting.append(later)
    nodes = [node for node in waiting[:_MOST_NODES] if depths[node] < _MOST_COLUMNS]
    heights, placed = Counter(depths[node] for node in nodes), Counter[int]()
    spots, boxes = {}, {}
    for node in nodes:
        depth, action = depths[node], int(plan.actions[node])
        placed[depth] += 1
        # The columns fan out, so that an arrow back to the start runs through no other node.
        height = (0.5 - (placed[depth] - 0.5) / heights[depth]) * (1.5 if depth % 2 else 0.75)
        spots[node] = (
            depth,
            0.5 + np.clip(height, -0.45, 0.45) + 0.15 * (heights[depth] == 1) * (depth % 2),
        )
        name = f"action {action}" if model is None else literal(model.actions[action], 16)
        name += "\n(start)" * (depth == 0)
        # An arrow needs its boxes drawn first, to know their size; a second copy covers it.
        for order in 4, 1:
            frame = {"boxstyle": "round,pad=0.45", "fc": "#f4f4f4", "ec": style.INK}
            boxes[node] = ax.text(
                *spots[node], name, ha="center", va="center", size="small", bbox=frame, zorder=order
            )
    edges: dict[tuple[int, int], list[int]] = {}
    for node in nodes:
        for signal, later in enumerate(plan.successors[node].tolist()):
            if later in spots:
                edges.setdefault((node, later), []).append(signal)
    n_signals = plan.successors.shape[1]
    for (node, later), seen in edges.items():
        own = colour(seen[0]) if len(seen) == 1 < n_signals else style.FAINT
        _arrow(ax, spots[node], spots[later], boxes[node], boxes[later], own)
    singles = sorted({seen[0] for seen in edges.values() if len(seen) == 1 < n_signals})
    names = [
        (
            f"observation {seen}" if model is None else literal(model.observations[seen]),
            colour(seen),
        )
        for seen in singles[:_MOST_LABELLED]
    ]
    if any(len(seen) > 1 or n_signals == 1 for seen in edges.values()):
        is_any = all(len(seen) in (1, n_signals) for seen in edges.values())
        names.append(("any observation" if is_any else "several observations", style.FAINT))
    _arrow_legend(ax, names)
    ax.set(xlim=(-0.5, max(heights) + 0.5), ylim=(0, 1.05))
    ax.set_axis_off()
    finish(ax, "Policy graph" + f": {len(nodes)} of {len(waiting):,} nodes" * (nodes != waiting))


def _arrow(ax: Axes, start: Any, end: Any, source: Any, target: Any, own: str) -> None:
    look = {"arrowstyle": "-|>", "color": own, "lw": 1.3, "shrinkA": 1, "shrinkB": 1}
    if source is target:
        loop = look | {"connectionstyle": "arc3,rad=-1.4"}
        ax.annotate(
            "", (0.8, 1.25), (0.2, 1.25), xycoords=source, textcoords=source, arrowprops=loop
        )
        return
    ends = {"patchA": source.get_bbox_patch(), "patchB": target.get_bbox_patch()}
    ax.annotate("", end, start, arrowprops=look | ends | {"connectionstyle": "arc3,rad=0.18"})


def _arrow_legend(ax: Axes, names: list[tuple[str, str]]) -> None:
    from matplotlib.lines import Line2D

    if names:
        style.legend(ax, [Line2D([], [], color=own, label=name) for name, own in names])
