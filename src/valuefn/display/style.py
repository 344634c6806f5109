"""What all plots share: colours, labels that stay text, and the caller's choices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.analysis.fields import shown
from valuefn.core.arrays import Ints, as_count
from valuefn.core.errors import ModelError

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# Paul Tol's "bright" and "light" colours, which readers with colour blindness can tell apart.
COLOURS = (
    *("#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377"),
    *("#ee8866", "#44bb99", "#ffaabb", "#aaaa00", "#99ddff", "#555555"),
)
INK, FAINT = "#333333", "#bbbbbb"
_LONGEST_LABEL, _MOST_SERIES, _MOST_POINTS = 32, 8, 4000


@dataclass(frozen=True)
class Choices:
    """The options of `plot`."""

    x: str | None = None
    y: str | None = None
    at: Mapping[str, Any] | None = None
    t: int | None = None
    components: Sequence[int] | None = None
    observations: Any = None

    def series(self, count: int) -> list[int]:
        """Return the entries of a vector that are to be drawn."""
        if self.components is None:
            return list(range(min(count, _MOST_SERIES)))
        chosen = [as_count(each, name="A component", least=0) for each in self.components]
        if not chosen or max(chosen) >= count:
            raise ModelError(f"components must be from 0 to {count - 1}, not {chosen}.")
        return chosen


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def literal(label: Any, longest: int = _LONGEST_LABEL) -> str:
    """Return a label that matplotlib draws as it is, and does not take for a formula."""
    text = shown(label)
    text = text if len(text) <= longest else text[: longest - 1] + "\u2026"
    return (" " * text.startswith("_") + text).replace("$", r"\$")  # a legend skips "_name"


def finish(ax: Axes, title: str, x: str = "", y: str = "") -> None:
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)


def legend(ax: Axes, handles: Sequence[Artist] | None = None) -> None:
    """Put the legend beside the axes, where it hides nothing."""
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)


def swatches(ax: Axes, colours: Sequence[tuple[str, Any]]) -> None:
    from matplotlib.patches import Patch

    legend(ax, [Patch(color=own, label=label) for label, own in colours])


def whole_ticks(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def spaced(count: int, most: int) -> Ints:
    """Return at most ``most`` evenly spaced indices, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def outline(numbers: Any) -> Ints:
    """Return the indices that keep a long line's look: the extremes of each short stretch."""
    if len(numbers) <= _MOST_POINTS:
        return np.arange(len(numbers))
    width = -(-2 * len(numbers) // _MOST_POINTS)
    blocks = np.pad(numbers, (0, -len(numbers) % width), "edge").reshape(-1, width)
    gaps, starts = np.isnan(blocks), width * np.arange(len(blocks))
    lows, highs = (
        np.where(gaps, np.inf, blocks).argmin(1),
        np.where(gaps, -np.inf, blocks).argmax(1),
    )
    return np.unique(
        np.r_[0, starts + lows, starts + highs, len(numbers) - 1].clip(0, len(numbers) - 1)
    )
