"""Plots against time: trajectories, gains, filtered series, returns and learning curves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.arrays import Floats, as_floats
from valuefn.core.errors import ModelError
from valuefn.display import style
from valuefn.display.style import Choices, colour, finish, literal
from valuefn.verbs import simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NORMAL_95 = 1.959964


def trajectory(result: Any, ax: Axes, choices: Choices) -> None:
    count = _lines(ax, result.states, "x", choices)
    _actions(result, ax, Choices(), first_colour=count)
    _close(ax, "Trajectory", "")


def states(result: Any, ax: Axes, choices: Choices) -> None:
    _lines(ax, result.states, "x", choices)
    _close(ax, "States", "state")


def actions(result: Any, ax: Axes, choices: Choices) -> None:
    _actions(result, ax, choices, first_colour=0)
    _close(ax, "Actions", "action")


def descent(result: Any, ax: Axes, choices: Choices) -> None:
    costs = result.cost_history
    ax.plot(costs, color=colour(0), marker="o" * (costs.size <= 40), markersize=4)
    if costs.max() > 100 * costs.min() > 0:
        ax.set_yscale("log")
    style.whole_ticks(ax.xaxis)
    finish(ax, "Cost by iteration", "iteration", "cost")


def gain(result: Any, ax: Axes, choices: Choices) -> None:
    gains = result.gain
    if gains.ndim == 2:
        reach = float(np.abs(gains).max()) or 1.0
        image = ax.imshow(gains, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
        ax.figure.colorbar(image, ax=ax, label="gain")
        for (row, column), entry in np.ndenumerate(gains) if gains.size <= 40 else ():
            ink = "white" if abs(entry) > 0.6 * reach else style.INK
            ax.text(column, row, f"{entry:.3g}", ha="center", va="center", color=ink)
        style.whole_ticks(ax.xaxis)
        style.whole_ticks(ax.yaxis)
        finish(ax, "Feedback gain", "state", "action")
        return
    entries = [(u, x) for u in range(gains.shape[1]) for x in choices.series(gains.shape[2])]
    for number, (u, x) in enumerate(entries[: len(style.COLOURS)]):
        _line(ax, gains[:, u, x], color=colour(number), label=f"u{u} from x{x}")
    _close(ax, "Feedback gain", "gain")


def poles(result: Any, ax: Axes, choices: Choices) -> None:
    if result.model.horizon is not None:
        raise ModelError("With a horizon the feedback varies, so it has no poles.")
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 361))
    ax.plot(circle.real, circle.imag, color=style.FAINT, label="edge of stability")
    ax.plot(result.poles.real, result.poles.imag, "x", color=colour(1), mew=2, label="poles")
    ax.set_aspect("equal", adjustable="datalim")
    style.legend(ax)
    finish(ax, "Poles of the closed loop", "real part", "imaginary part")


def response(result: Any, ax: Axes, choices: Choices) -> None:
    steps = result.model.horizon
    if steps is None:  # long enough for the slowest mode to fall to a hundredth
        slowest = float(np.clip(np.abs(result.poles).max(), 0.7, 0.995))
        steps = int(np.log(0.01) / np.log(slowest))
    paths(simulate(result.model, result, 200, steps=steps), ax, choices)


def paths(result: Any, ax: Axes, choices: Choices) -> None:
    """Draw the median state by step, over the episodes that last so long."""
    if result.states.dtype.kind != "f":
        raise ModelError("Paths need states that are vectors. These are labels.")
    lengths = result.lengths[:1000]
    visited = result.states[: lengths.sum()].reshape(lengths.sum(), -1)
    going, has_band = np.arange(lengths.max()) < lengths[:, None], False
    for number, entry in enumerate(choices.series(visited.shape[1])):
        table = np.full(going.shape, np.nan)
        table[going] = visited[:, entry]
        steps = style.spaced(going.shape[1], 1000)
        low, middle, high = np.nanquantile(table[:, steps], [0.05, 0.5, 0.95], axis=0)
        ax.plot(steps, middle, color=colour(number), label=f"x{entry}")
        ax.fill_between(steps, low, high, color=colour(number), alpha=0.2, linewidth=0)
        has_band |= bool((low < high).any())
    _close(ax, "Simulated states" + ": the median, and nine in ten" * has_band, "state")


def estimates(result: Any, ax: Axes, choices: Choices) -> None:
    means, covariances, title = result.means, result.covariances, "Estimated states"
    if means.ndim == 3:
        means, title = means[0], f"{title} of the first series"
        covariances = None if covariances is None else covariances[0]
    if choices.observations is not None:
        seen = as_floats(choices.observations, name="observations")
        seen = seen[0] if seen.ndim == 3 else seen
        if seen.ndim == 0 or len(seen) != len(means):
            raise ModelError(f"observations has shape {seen.shape}, for {len(means)} steps.")
        steps = style.spaced(len(seen), 4000)
        dots = ax.plot(steps, seen[steps], ".", color="#888888", markersize=4)
        dots[0].set_label("observed")
    for number, entry in enumerate(choices.series(means.shape[1])):
        steps = _line(ax, means[:, entry], color=colour(number), label=f"x{entry}")
        if covariances is not None:
            mean, reach = means[steps, entry], _NORMAL_95 * covariances[steps, entry, entry] ** 0.5
            ax.fill_between(
                steps, mean - reach, mean + reach, color=colour(number), alpha=0.2, lw=0
            )
    _close(ax, title + ", with 95% bands" * (covariances is not None), "state")


def returns(result: Any, ax: Axes, choices: Choices) -> None:
    found = result.returns[np.isfinite(result.returns)]
    size = float(np.abs(found).max(initial=0)) or 1.0
    is_flat = not found.size or np.ptp(found) < 1e-9 * size
    span = (found.sum() / max(found.size, 1) + np.array([-0.05, 0.05]) * size) if is_flat else None
    ax.hist(found, 41, range=None if span is None else tuple(span), color=colour(0), alpha=0.8)
    if np.isfinite(result.interval).all():
        ax.axvspan(*result.interval, color=colour(1), alpha=0.3, lw=0, label="its 95% interval")
    ax.axvline(result.mean, color=colour(1), label=f"mean {result.mean:.4g}")
    ax.legend(frameon=False, reverse=True)
    noun = "cost" if result.minimize else "return"
    finish(ax, f"{noun.capitalize()}s of {result.returns.size:,} episodes", noun, "episodes")


def curve(result: Any, ax: Axes, choices: Choices) -> None:
    own = getattr(result, "curve", result)
    look = {"color": colour(len(ax.lines)), "marker": "o" * (own.steps.size <= 30), "ms": 4}
    ax.plot(own.steps, own.values, label=literal(getattr(result, "method", "curve")), **look)
    if own.steps.size and own.steps[-1] > 100 * own.steps[0] > 0:
        ax.set_xscale("log")
    if len(ax.lines) > 1:
        ax.legend(frameon=False)
    finish(ax, "Learning curve", "steps", literal(own.measure, 60))


def _line(ax: Axes, numbers: Floats, **look: Any) -> Any:
    steps = style.outline(numbers)
    ax.plot(steps, numbers[steps], **look)
    return steps


def _lines(ax: Axes, table: Floats, letter: str, choices: Choices) -> int:
    entries = choices.series(table.shape[1])
    for number, entry in enumerate(entries):
        _line(ax, table[:, entry], color=colour(number), label=f"{letter}{entry}")
    return len(entries)


def _actions(result: Any, ax: Axes, choices: Choices, first_colour: int) -> None:
    for number, entry in enumerate(choices.series(result.actions.shape[1]), first_colour):
        held = np.append(result.actions[:, entry], result.actions[-1:, entry])
        _line(ax, held, color=colour(number), label=f"u{entry}", drawstyle="steps-post")
        limits = result.action_bounds[:, entry]
        for place, limit in enumerate(limits[np.isfinite(limits)]):
            name = f"limit of u{entry}" if place == 0 else None
            ax.axhline(limit, color=colour(number), ls="--", lw=0.9, label=name)


def _close(ax: Axes, title: str, y: str) -> None:
    style.whole_ticks(ax.xaxis)
    style.legend(ax)
    finish(ax, title, "step", y)
