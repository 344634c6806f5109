"""What is to be optimised. It is never guessed."""

from __future__ import annotations

from dataclasses import dataclass

from valuefn.core.arrays import as_count, as_number
from valuefn.core.errors import ModelError


@dataclass(frozen=True)
class Criterion:
    """A total, perhaps discounted, over ``horizon`` decisions or all; or the average per step.

    Attributes:
        must_end: For an undiscounted total, whether never ending is infinitely bad.
    """

    discount: float
    horizon: int | None
    average: bool = False
    must_end: bool = False

    @classmethod
    def checked(
        cls,
        discount: float | None,
        horizon: int | None,
        average: bool = False,
        must_end: bool = False,
    ) -> Criterion:
        if discount is None and horizon is None and not average:
            raise ModelError(
                "The model has no criterion. Give a discount (such as discount=0.95, or "
                "discount=1 for the total until it ends), a number of decisions (such as "
                "horizon=20), or average=True."
            )
        factor = 1.0 if discount is None else as_number(discount, name="discount")
        if not 0 <= factor <= 1:
            raise ModelError(f"discount must be between 0 and 1, not {discount!r}.")
        if average and (factor != 1 or horizon is not None):
            raise ModelError("The average per step has no discount and no horizon. Give only one.")
        steps = None if horizon is None else as_count(horizon, name="horizon", least=0)
        criterion = cls(factor, steps, bool(average), bool(must_end))
        if must_end and not criterion.is_total:
            raise ModelError("must_end applies only with discount=1 and no horizon.")
        return criterion

    @property
    def is_total(self) -> bool:
        """Whether this is the plain sum until the process ends."""
        return self.discount == 1 and self.horizon is None and not self.average

    def __str__(self) -> str:
        if self.average:
            return "average per step"
        if self.is_total:
            return "total until the end" + ", which must come" * self.must_end
        if self.horizon is None:
            return f"discount {self.discount:.12g}"
        discount = "" if self.discount == 1 else f", discount {self.discount:.12g}"
        return f"horizon {self.horizon:,}{discount}"
