"""What a caller may say about a model that is being read."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from valuefn.core.errors import ModelError

if TYPE_CHECKING:
    from valuefn.mdp.build.names import Start, StateValues, Terminal
    from valuefn.mdp.model import Table

CRITERION = "discount", "horizon", "average"


class NoCriterion(ModelError):
    """Neither the file nor the caller says what is to be optimised."""


@dataclass(frozen=True)
class Options:
    """The arguments of `load`, and ``any_criterion`` for a model that will not be solved."""

    discount: float | None = None
    horizon: int | None = None
    average: bool = False
    start: Start = None
    terminal: Terminal = None
    final_values: StateValues | None = None
    rewards: Table | None = None
    sheet: str | None = None
    reward: str | None = None
    target: str | None = None
    minimize: bool | None = None
    any_criterion: bool = False

    def given(self) -> dict[str, Any]:
        """Return the arguments that the caller has set."""
        own = (field for field in fields(self) if field.name != "any_criterion")
        values = ((field, getattr(self, field.name)) for field in own)
        return {field.name: value for field, value in values if value is not field.default}

    @property
    def has_criterion(self) -> bool:
        return any(name in CRITERION for name in self.given())
