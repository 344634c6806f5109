"""`load` and `save`: the way between files and models or solutions."""

from __future__ import annotations

from os import PathLike

from valuefn.core.errors import ModelError
from valuefn.mdp.model import MDP


def load(
    path: str | PathLike[str], *, discount: float | None = None, horizon: int | None = None
) -> MDP:
    """Read a model from a table."""
    return MDP.from_table(path, discount=discount, horizon=horizon)


def save(item: object, path: str | PathLike[str]) -> None:
    """Refuse: no format can be written yet."""
    raise ModelError(f"Cannot write {type(item).__name__} to {path}: no format is writable.")
