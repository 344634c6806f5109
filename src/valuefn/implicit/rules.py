"""The user's functions, and what a search through them finds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from valuefn.core.arrays import Bools
from valuefn.core.errors import ModelError
from valuefn.core.labels import Labels
from valuefn.mdp.build.listed import Listing


@dataclass(frozen=True)
class Rules:
    """A model as functions.

    Attributes:
        actions: A function of the state, or the same ones for all states.
        terminal: A predicate, or the terminal states.
        forbidding: The reward or cost that forbids a pair.
    """

    outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float]]]
    actions: Callable[[Any], Iterable[Any]] | tuple[Any, ...]
    starts: tuple[Any, ...]
    terminal: Callable[[Any], bool] | frozenset[Any]
    forbidding: float

    def uncompiled(self) -> Rules:
        """Python cannot receive all that compiled functions return, such as a ``range``."""
        functions = {name: getattr(self, name) for name in ("outcomes", "actions", "terminal")}
        return replace(self, **{name: getattr(f, "py_func", f) for name, f in functions.items()})


class Limits(NamedTuple):
    """Where a search gives up."""

    states: int
    transitions: int

    def exceeded(self, name: str, state: Any) -> ModelError:
        return ModelError(
            f"The model has more than {getattr(self, name):,} {name}; the search had got to state "
            f"{state!r}. If some part of the state grows without end, cap it. If the model "
            f"really is this large, raise max_{name}."
        )


class Found(NamedTuple):
    """The reachable part of a model, numbered as its labels are."""

    states: Labels
    actions: Labels
    listing: Listing
    terminal: Bools
