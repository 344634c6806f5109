"""What is to be optimised. It is never guessed."""

from __future__ import annotations

from dataclasses import dataclass

from valuefn.core.arrays import as_count, as_number
from valuefn.core.errors import ModelError


@dataclass(frozen=True)
class Criterion:
    """A discounted total, over ``horizon`` decisions or for ever."""

    discount: float
    horizon: int | None

    @classmethod
    def checked(cls, discount: float | None, horizon: int | None) -> Criterion:
        if discount is None and horizon is None:
            raise ModelError(
                "The model has no criterion. Give a discount (such as discount=0.95), "
                "or a number of decisions (such as horizon=20)."
            )
        factor = 1.0 if discount is None else as_number(discount, name="discount")
        if not 0 <= factor <= 1:
            raise ModelError(f"discount must be between 0 and 1, not {discount!r}.")
        if factor == 1 and horizon is None:
            raise ModelError("discount=1 needs a horizon.")
        return cls(factor, None if horizon is None else as_count(horizon, name="horizon", least=0))

    def __str__(self) -> str:
        if self.horizon is None:
            return f"discount {self.discount:.12g}"
        discount = "" if self.discount == 1 else f", discount {self.discount:.12g}"
        return f"horizon {self.horizon:,}{discount}"
