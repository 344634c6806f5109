"""A budget as the caller states it, and as the solver reads it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from valuefn.core.arrays import Floats, as_floats, as_number, read_only
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.criterion import Criterion
from valuefn.mdp.problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class Limit:
    """The most of something that a policy may use, in expectation from the model's start.

    Args:
        usage: What each state and action uses, ``(S, A)``; or the name of an extra column of the
            model's table. A model that varies by step also takes ``(N, S, A)``.
        total: A bound on the discounted sum.
        per_step: A bound on that sum divided by the sum of the discounts: with no horizon, times
            ``1 - discount``. With ``average=True`` it bounds the long-run mean.
        name: What to call the budget. Default: the column's name, or its place in the list.

    Examples:
        >>> import valuefn as vf
        >>> forest = vf.gallery.forest(3, discount=0.9).replace(start=0)
        >>> waiting = [[1, 0], [1, 0], [1, 0]]
        >>> solution = vf.solve(forest, limits=[vf.Limit(waiting, per_step=0.9)])
        >>> solution.usage.round(6)
        array([0.9])
    """

    usage: ArrayLike | str
    _: KW_ONLY
    total: float | None = None
    per_step: float | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if (self.total is None) == (self.per_step is None):
            raise ModelError("A limit needs either total= or per_step=, and not both.")
        if not math.isfinite(self.amount):
            raise ModelError(f"A limit must be finite, not {self.amount}.")
        if not isinstance(self.usage, str):
            vars(self)["usage"] = read_only(as_floats(self.usage, name="usage").copy())

    @property
    def amount(self) -> float:
        """``total`` or ``per_step``, whichever was given."""
        return as_number(self.per_step if self.total is None else self.total, name="A limit")

    def __repr__(self) -> str:
        usage = repr(self.usage) if isinstance(self.usage, str) else f"{np.shape(self.usage)} array"
        return f"Limit({usage}, {'per_step' if self.total is None else 'total'}={self.amount:g})"


class Constraint(NamedTuple):
    """A `Limit` that fits its model.

    Attributes:
        usage: For each stage, what each pair uses.
        steps: What turns the caller's amount into a bound on the criterion's own sum.
    """

    name: str
    usage: list[Floats]
    amount: float
    per_step: bool
    steps: float

    @property
    def bound(self) -> float:
        return self.amount * self.steps


def read_limits(problem: Problem, limits: Limit | Iterable[Limit]) -> list[Constraint]:
    listed = list(limits) if isinstance(limits, Iterable) else [limits]
    if not all(isinstance(limit, Limit) for limit in listed):
        raise TypeError("limits must be a list of valuefn.Limit.")
    if listed and problem.start is None:
        raise ModelError("A limit holds from the start, so the model needs one. Give start.")
    constraints = []
    for number, limit in enumerate(listed, 1):
        if isinstance(limit.usage, str):
            name, usage = _column(problem, limit.usage)
        else:
            name = f"limit {number}"
            usage = _array(problem, np.asarray(limit.usage), limit.name or name)
        steps = _steps(problem.criterion, limit)
        per_step = limit.total is None
        constraints.append(Constraint(limit.name or name, usage, limit.amount, per_step, steps))
    return constraints


def _steps(criterion: Criterion, limit: Limit) -> float:
    if criterion.average and limit.total is not None:
        raise ModelError("An average has no total to limit. Give the limit per step.")
    if criterion.average or limit.total is not None:
        return 1.0
    if criterion.is_total:
        raise ModelError("With discount=1 the number of steps is not fixed. Limit the total.")
    if criterion.horizon is None:
        return 1 / (1 - criterion.discount)
    return float(np.sum(criterion.discount ** np.arange(criterion.horizon))) or 1.0


def _column(problem: Problem, asked: str) -> tuple[str, list[Floats]]:
    extras = problem.extras
    alike = [name for name in extras if _bare(name) == _bare(asked)]
    if asked not in extras and len(alike) != 1:
        hint = Labels(tuple(extras), "extra column").hint(asked) if extras else "It has none."
        raise ModelError(f"The model has no extra column {asked!r} to limit. {hint}")
    name = asked if asked in extras else alike[0]
    extra, shape = extras[name], problem.names.shape
    if extra.fault is not None:
        raise ModelError(extra.fault)
    return name, [extra.of_pairs(each.pairs, t, shape) for t, each in enumerate(problem.stages)]


def _bare(heading: str) -> str:
    """As with any heading, case, punctuation and a unit in brackets do not matter."""
    return "".join(filter(str.isalnum, heading.replace("[", "(").partition("(")[0].casefold()))


def _array(problem: Problem, table: Floats, name: str) -> list[Floats]:
    names, n_stages = problem.names, len(problem.stages)
    if table.shape not in (names.shape, (n_stages, *names.shape)):
        raise ModelError(
            f"The usage of {name} has shape {table.shape}, but the model has {names.shape[0]} "
            f"states and {names.shape[1]} actions."
        )
    usage = []
    tables = np.broadcast_to(table, (n_stages, *names.shape))
    for stage, own in zip(problem.stages, tables, strict=True):
        pairs, states = stage.pairs, stage.pairs.states()
        usage.append(np.where(pairs.terminal[states], 0.0, pairs.entries(own)))
        for pair in np.flatnonzero(~np.isfinite(usage[-1]))[:1]:
            where = names.pair(states[pair], pairs.actions[pair])
            raise ModelError(
                f"The usage of {name} for {where} is {usage[-1][pair]}; it must be finite."
            )
    return usage
