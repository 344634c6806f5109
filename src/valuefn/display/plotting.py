"""`plot`: which pictures each kind of result has."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from valuefn.core.errors import ModelError
from valuefn.display import belief_plots as beliefs
from valuefn.display import decision_plots as decisions
from valuefn.display import series_plots as series
from valuefn.display import state_plots
from valuefn.display.style import Choices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

FIGURE = {"figsize": (6.8, 3.8), "layout": "constrained"}


class Picture(NamedTuple):
    """A drawing function, the options that it takes, and whether a result has it to show."""

    draw: Callable[[Any, Any, Choices], None]
    options: tuple[str, ...] = ()
    suits: Callable[[Any], Any] = lambda result: True


def _is_listed(result: Any) -> bool:
    result = getattr(result, "evaluation", result)
    return getattr(result, "values", None) is not None


_SLICES, _PARTS = ("x", "y", "at", "t"), ("components",)
_VALUE = Picture(state_plots.value, _SLICES, _is_listed)
_TABLE = {"policy": Picture(state_plots.policy, _SLICES, _is_listed), "value": _VALUE}
_CURVE, _GAIN = {"curve": Picture(series.curve)}, {"gain": Picture(series.gain, _PARTS)}
_PATH = {
    "trajectory": Picture(series.trajectory, _PARTS),
    "states": Picture(series.states, _PARTS),
    "actions": Picture(series.actions, _PARTS),
}
# Classes are known by name, so that plotting one family imports no other. The first is the default.
_PICTURES: dict[str, dict[str, Picture]] = {
    "MDPSolution": _TABLE,
    "BudgetSolution": _TABLE | {"budgets": Picture(decisions.budgets)},
    "Tabulated": _TABLE,
    "Sensitivity": {
        "value": Picture(decisions.sweep_value),
        "policy": Picture(decisions.sweep_policy, ("t",)),
    },
    "POMDPEvaluation": {"bounds": Picture(beliefs.bounds)},
    "POMDPSolution": {
        "vectors": Picture(beliefs.vectors, ("t", *_PARTS)),
        "bounds": Picture(beliefs.bounds),
        "graph": Picture(beliefs.graph, suits=lambda result: result.policy_graph is not None),
    },
    "PolicyGraph": {"graph": Picture(beliefs.graph)},
    "Trajectory": _PATH,
    "ControlSolution": _PATH | _GAIN | {"cost": Picture(series.descent)},
    "LinearSolution": _GAIN
    | {
        "response": Picture(series.response, _PARTS),
        "poles": Picture(series.poles, suits=lambda result: result.model.horizon is None),
    },
    "StateEstimates": {"states": Picture(series.estimates, ("observations", *_PARTS))},
    "Simulation": {
        "returns": Picture(series.returns),
        "paths": Picture(series.paths, _PARTS, lambda result: False),  # it replays every step
    },
    "Curve": _CURVE,
    "Estimate": _CURVE | {"value": _VALUE},
    "LearnedPolicy": _CURVE | _TABLE,
}


def class_names(result: object) -> list[str]:
    """Return the names of the library's classes that a result belongs to, the nearest first."""
    return [
        kind.__name__ for kind in type(result).__mro__ if kind.__module__.startswith("valuefn.")
    ]


def pictures_of(result: object) -> dict[str, Picture]:
    return next((_PICTURES[name] for name in class_names(result) if name in _PICTURES), {})


def plot(
    result: object,
    kind: str | None = None,
    *,
    ax: Axes | None = None,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, Any] | None = None,
    t: int | None = None,
    components: Sequence[int] | None = None,
    observations: ArrayLike | None = None,
) -> Axes:
    """Draw a result on matplotlib's axes, and return them.

    Args:
        kind: Which picture. The default is the first of these. A finite solution or a rule has
            ``policy`` and ``value``, and under limits ``budgets``; a sweep, ``value`` and
            ``policy``; a POMDP's solution, ``vectors``, ``bounds`` and ``graph``; a trajectory,
            ``trajectory``, ``states``, ``actions``, ``gain`` and ``cost``; a linear feedback,
            ``gain``, ``response`` and ``poles``; a simulation, ``returns`` and ``paths``; a
            learner's result, ``curve``, ``policy`` and ``value``.
        ax: Where to draw. Default: a new figure.
        x: The field of the state to put across, or ``"step"``. Alone, it gives a line.
        y: The field to put upwards.
        at: Values for the other fields. Default: those of the likeliest first state.
        t: The step of a horizon.
        components: Which entries of a vector to draw, by default the first eight. For
            ``vectors``, the indices of two states, between which the belief runs.
        observations: To draw as dots beside a filter's estimates.

    Examples:
        >>> import valuefn as vf
        >>> from matplotlib.figure import Figure
        >>> plot(vf.solve(vf.gallery.queues(9, 0.9)), "value", ax=Figure().subplots()).get_xlabel()
        'first'
    """
    pictures, name = pictures_of(result), type(result).__name__
    if not pictures:
        raise TypeError(f"plot takes a result, such as what solve returns, not a {name}.")
    kind = next(iter(pictures)) if kind is None else kind
    if not isinstance(kind, str) or kind not in pictures:
        raise ModelError(f"A {name} has no plot {kind!r}. Choose from {', '.join(pictures)}.")
    choices = Choices(x, y, at, t, components, observations)
    for option, given in vars(choices).items():
        if given is not None and option not in pictures[kind].options:
            raise TypeError(f"{option}= does not apply to the plot {kind!r} of a {name}.")
    if ax is not None:
        pictures[kind].draw(result, ax, choices)
        return ax
    from matplotlib import pyplot

    figure = pyplot.figure(**FIGURE)  # type: ignore[arg-type]
    try:
        pictures[kind].draw(result, figure.subplots(), choices)
    except BaseException:
        pyplot.close(figure)  # or a notebook would show it empty
        raise
    return figure.axes[0]
