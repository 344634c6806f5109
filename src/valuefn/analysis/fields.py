"""The fields of labels as arrays, for splitting on and for drawing."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.labels import Labels, label_text

if TYPE_CHECKING:
    from valuefn.mdp.model import MDP


class Field(NamedTuple):
    """One number for each label; or, where there are ``categories``, an index into them."""

    name: str
    numbers: Floats
    categories: Sequence[Any] | None = None

    @classmethod
    def of(cls, name: str, column: Any) -> Field:
        kinds = {column.dtype.type} if isinstance(column, np.ndarray) else set(map(type, column))
        if all(issubclass(kind, numbers.Real) and kind is not bool for kind in kinds):
            array = np.asarray(column, np.float64)
            if np.abs(array).max() < 2**53:  # beyond that, distinct labels could merge
                return cls(name, array)
        found: dict[Any, int] = {}
        cells = column.tolist() if isinstance(column, np.ndarray) else column
        codes = [found.setdefault(cell, len(found)) for cell in cells]
        return cls(name, np.array(codes, np.float64), list(found))

    def levels(self) -> tuple[Floats, Ints]:
        """Return the distinct numbers in rising order, and each label's place among them."""
        low, high = self.numbers.min(), self.numbers.max()
        if high - low < 4 * self.numbers.size:  # whole numbers need no sorting
            steps = (self.numbers - low).astype(np.intp)
            if np.array_equal(steps + low, self.numbers):
                present = np.bincount(steps) > 0
                return np.flatnonzero(present) + low, (np.cumsum(present) - 1)[steps]
        return np.unique(self.numbers, return_inverse=True)

    def text(self, number: float) -> str:
        if self.categories is not None:
            return shown(self.categories[int(number)])
        return number_text(number)


def fields_of(labels: Labels) -> list[Field]:
    return [Field.of(name, column) for name, column in labels.columns().items()]


def at_rest(model: MDP) -> Bools:
    """Return the states in which there is nothing to decide at any step."""
    resting: Bools = np.all([each.at_rest[: model.n_states] for each in model._problem.stages], 0)
    return resting


def without_ends(states: Labels, ended: Bools) -> tuple[Labels, list[Field]]:
    """Return labels and their fields, with a stand-in for the ends if that frees any numbers.

    One end called ``"done"`` would otherwise turn all the numbers and tuples into mere names.
    """
    fields, usual = fields_of(states), states[int(ended.argmin())]
    if not ended.any() or isinstance(usual, str) or all(f.categories is None for f in fields):
        return states, fields
    labels = (usual if is_end else own for own, is_end in zip(states, ended.tolist(), strict=True))
    others = Labels(tuple(labels), states.kind)
    freed = fields_of(others)
    before, after = ([field.categories is None for field in each] for each in (fields, freed))
    return (states, fields) if before == after else (others, freed)


def number_text(number: float) -> str:
    return str(int(number)) if float(number).is_integer() else f"{number:.12g}"


def shown(label: Any) -> str:
    """Return a label as text, with any control characters escaped."""
    text = label_text(label)
    return text if text.isprintable() else repr(text)
