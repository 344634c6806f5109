"""Values and policies over one or two fields of the state, or over time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from valuefn.analysis.fields import Field
from valuefn.core.arrays import Floats, Ints, as_count
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.display import style
from valuefn.display.style import Choices, finish, literal
from valuefn.display.tabular import Tabular

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CELLS, _MOST_TICKS, _MOST_BARS = 600, 16, 60


class Axis(NamedTuple):
    """A field's distinct ``levels``, and the place among them of each entry that is drawn."""

    field: Field
    levels: Floats
    places: Ints

    @classmethod
    def of(cls, field: Field) -> Axis:
        return cls(field, *field.levels())

    @property
    def name(self) -> str:
        return literal(self.field.name)

    def label(self, axis: Any) -> None:
        if self.field.categories is None:
            if (self.levels % 1 == 0).all():
                style.whole_ticks(axis)
            return
        ticks = self.levels[style.spaced(self.levels.size, _MOST_TICKS)]
        texts = [literal(self.field.text(tick), 18) for tick in ticks]
        is_crowded = axis.axis_name == "x" and len(texts) * max(map(len, texts)) > 60
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        axis.set_ticks(ticks, texts, **slant)


class Cut(NamedTuple):
    """The entries of the flattened ``(steps, S)`` arrays that are drawn, and against what."""

    rows: Ints
    axes: list[Axis]
    note: str


def policy(result: Any, ax: Axes, choices: Choices) -> None:
    table = Tabular.of(result)
    if table.policy is None:
        raise ModelError(f"This {type(result).__name__} has values, but no policy.")
    cut = _cut(table, choices)
    taken, title = table.policy.ravel()[cut.rows], "Policy" + cut.note
    chances = None if table.chances is None else table.chances.reshape(-1, len(table.actions))
    if chances is not None and len(cut.axes) == 1 and cut.rows.size <= _MOST_BARS:
        _stack(ax, cut.axes[0], chances[cut.rows] * (taken >= 0)[:, None], table.actions)
        finish(ax, title, cut.axes[0].name, "probability")
        return
    draw_actions(ax, cut.axes, taken, table.actions, title)
    if chances is not None:
        mixed = np.flatnonzero((chances[cut.rows].max(axis=1) < 1) & (taken >= 0))
        if len(cut.axes) == 2 and 0 < mixed.size <= _MOST_BARS:
            spots = (axis.field.numbers[mixed] for axis in cut.axes)
            ax.plot(*spots, "o", color="white", markeredgecolor=style.INK, markersize=5)
            title += " (dots: random)"
        elif mixed.size:
            title += " (the likeliest action)"
        finish(ax, title, ax.get_xlabel(), ax.get_ylabel())


def value(result: Any, ax: Axes, choices: Choices) -> None:
    table = Tabular.of(result)
    cut = _cut(table, choices)
    values = table.values.ravel()[cut.rows]
    values, title = np.where(np.isinf(values), np.nan, values), table.noun.capitalize() + cut.note
    if len(cut.axes) == 2:
        ax.figure.colorbar(_mesh(ax, cut.axes, values, cmap="viridis"), ax=ax, label=table.noun)
        finish(ax, title, *(axis.name for axis in cut.axes))
        return
    (axis,) = cut.axes
    if axis.field.categories is not None and values.size <= _MOST_BARS:
        ax.bar(axis.field.numbers, values, color=style.colour(0), width=0.6)
    else:
        _line(ax, axis, values, marker="o" * (values.size <= 30))
    axis.label(ax.xaxis)
    finish(ax, title, axis.name, table.noun)


def draw_actions(ax: Axes, axes: list[Axis], taken: Ints, actions: Labels, title: str) -> None:
    """Draw each entry's action, given as an index into ``actions`` or -1."""
    from matplotlib.colors import ListedColormap

    used = np.flatnonzero(np.bincount(taken + 1, minlength=len(actions) + 1)[1:])
    kinds = Field.of("action", list(actions))
    heights = np.append(kinds.numbers, np.nan)[taken]
    if len(axes) == 1:
        if kinds.categories is not None:  # one row for each action that is used
            heights = np.where(taken < 0, np.nan, np.searchsorted(used, taken))
            kinds = Field(
                "action", np.arange(float(used.size)), [actions[a] for a in used.tolist()]
            )
        is_few = taken.size <= _MOST_BARS
        joined = {"drawstyle": "steps-mid"} if axes[0].field.categories is None else {"ls": ""}
        _line(
            ax,
            axes[0],
            heights,
            marker="o" if is_few else "." * ("ls" in joined),
            ms=9 if taken.size <= 12 else 4,
            **joined,
        )
        axes[0].label(ax.xaxis)
        if used.size:
            Axis.of(kinds).label(ax.yaxis)
        ax.grid(axis="y", color="#e5e5e5")
        ax.margins(y=0.12)
        finish(ax, title, axes[0].name, "action")
        return
    if used.size > len(style.COLOURS) or (kinds.categories is None and used.size > 4):
        bar = ax.figure.colorbar(_mesh(ax, axes, heights, cmap="viridis"), ax=ax, label="action")
        Axis.of(kinds).label(bar.ax.yaxis)
    elif used.size:
        # An action keeps its colour from plot to plot, if there are enough colours.
        numbers = used if len(actions) <= len(style.COLOURS) else np.arange(used.size)
        colours = list(map(style.colour, numbers.tolist()))
        places = np.where(taken < 0, np.nan, np.searchsorted(used, taken))
        _mesh(ax, axes, places, cmap=ListedColormap(colours), vmin=-0.5, vmax=used.size - 0.5)
        names = [literal(actions[action]) for action in used.tolist()]
        style.swatches(ax, list(zip(names, colours, strict=True)))
    finish(ax, title, *(axis.name for axis in axes))


def _line(ax: Axes, axis: Axis, heights: Floats, **look: Any) -> None:
    order = np.argsort(axis.places, kind="stable")
    order = order[style.outline(heights[order])]
    ax.plot(axis.field.numbers[order], heights[order], color=style.colour(0), **look)


def _stack(ax: Axes, axis: Axis, chances: Floats, actions: Labels) -> None:
    below, width = np.zeros(len(chances)), 0.8 * np.diff(axis.levels).min(initial=np.inf)
    used = np.flatnonzero(chances.any(axis=0)).tolist()
    for number, action in enumerate(used):
        colour = style.colour(action if len(actions) <= len(style.COLOURS) else number)
        look: dict[str, Any] = {"color": colour, "label": literal(actions[action])}
        ax.bar(axis.field.numbers, chances[:, action], min(width, 1e300), bottom=below, **look)
        below = below + chances[:, action]
    axis.label(ax.xaxis)
    if used:
        style.legend(ax)


def _mesh(ax: Axes, axes: list[Axis], numbers: Floats, **look: Any) -> Any:
    """Draw a cell for each pair of levels. Of more levels than pixels, only some are drawn."""
    edges, places = [], []
    for axis in map(_with_gaps, axes):
        kept = style.spaced(axis.levels.size, _MOST_CELLS)
        levels, place_of_level = axis.levels[kept], np.full(axis.levels.size, -1)
        place_of_level[kept] = np.arange(kept.size)
        places.append(place_of_level[axis.places])
        gaps = np.diff(levels) if kept.size > 1 else np.ones(1)
        edges.append(
            np.r_[levels[0] - gaps[0] / 2, levels + np.append(gaps, gaps[-1])[: kept.size] / 2]
        )
    grid = np.full((edges[1].size, edges[0].size), np.nan)  # the last of each is for the rest
    grid[places[1], places[0]] = numbers
    mesh = ax.pcolormesh(*edges, grid[:-1, :-1], rasterized=True, **look)
    axes[0].label(ax.xaxis)
    axes[1].label(ax.yaxis)
    if axes[1].field.name == "row" or axes[1].field.categories is not None:
        ax.yaxis.set_inverted(True)  # these are read from the top
    return mesh


def _with_gaps(axis: Axis) -> Axis:
    """Give missing whole numbers their empty cells, or their neighbours would spread over them."""
    offsets = axis.levels - axis.levels[0]
    if offsets.size < 2 or (offsets % 1).any():
        return axis
    stride = np.gcd.reduce(offsets.astype(np.int64))
    if offsets[-1] / stride > min(_MOST_CELLS - 1, 5 * offsets.size):
        return axis
    levels = np.arange(axis.levels[0], axis.levels[-1] + 1, stride)
    return Axis(axis.field, levels, np.searchsorted(levels, axis.levels)[axis.places])


def _cut(table: Tabular, choices: Choices) -> Cut:
    listed, inside = table.drawable()
    fields = {field.name: field for field in listed}
    step = "step" + "_" * ("step" in fields)
    names, at = [*fields, *[step] * table.has_steps], dict(choices.at or {})
    if choices.t is not None:
        if not table.has_steps:
            raise ModelError("t applies only to a result with a horizon.")
        at[step] = choices.t
    drawn = [name for name in (choices.x, choices.y) if name is not None]
    for name in *drawn, *at:
        if name not in names:
            raise ModelError(f"There is no field {name!r}. The fields are {', '.join(names)}.")
    if len({*drawn, *at}) < len(drawn) + len(at):
        raise ModelError("A field can be on one axis or held fixed, but only one of these.")
    if choices.x is None:
        free = [name for name in names if name not in at and name not in drawn]
        free = [name for name in free if name == step or np.ptp(fields[name].numbers)] or free
        if not free:
            raise ModelError("Every field is held fixed, so there is nothing to draw against.")
        drawn = [*free[: 2 - len(drawn)], *drawn]
        if choices.y is None and (drawn[-1] == step or drawn[0] == "row"):
            drawn.reverse()
    held = []
    for name, field in fields.items():
        if name not in drawn and (name in at or np.ptp(field.numbers)):
            level = _level(field, at[name]) if name in at else _usual(field, inside, table.focus)
            inside &= field.numbers == level
            held.append(f"{literal(name)} = {literal(field.text(level))}")
    if not inside.any():
        raise ModelError(f"No state has {', '.join(held)}.")
    steps, states = np.arange(len(table.values)), np.flatnonzero(inside)
    if table.has_steps and step not in drawn:
        chosen = as_count(at.get(step, 0), name="t", least=0)
        if chosen >= steps.size:
            raise ModelError(f"t is {chosen}, but it must be below {steps.size} with this horizon.")
        steps, held = steps[chosen : chosen + 1], [*held, f"step {chosen}"]
    elif len(drawn) == 2:
        steps = steps[style.spaced(steps.size, _MOST_CELLS)]
        states = states[style.spaced(states.size, 4 * _MOST_CELLS)] if step in drawn else states
    axes = [
        Field(step, np.repeat(steps, states.size).astype(np.float64))
        if name == step
        else fields[name]._replace(numbers=np.tile(fields[name].numbers[states], steps.size))
        for name in drawn
    ]
    rows = (steps[:, None] * inside.size + states).ravel()
    return Cut(rows, list(map(Axis.of, axes)), f" at {', '.join(held)}" * bool(held))


def _usual(field: Field, inside: Any, focus: int) -> float:
    return float(field.numbers[focus if inside[focus] else np.argmax(inside)])


def _level(field: Field, label: Any) -> float:
    if field.categories is not None and label in field.categories:
        return float(field.categories.index(label))
    if field.categories is None and isinstance(label, int | float | np.number):
        return float(label)
    raise ModelError(f"No state has {field.name} = {label!r}.")
