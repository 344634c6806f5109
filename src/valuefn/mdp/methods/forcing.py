"""How accurately to evaluate a policy that may yet change (Eisenstat and Walker, 1996)."""

from __future__ import annotations

import math

_LOOSEST = 0.2
_PATIENCE = 4  # iterations without a new best residual, before looseness gets the blame


class Forcing:
    """Evaluating beyond what the next improvement will disturb is wasted work.

    Attributes:
        left: The caller sets it to the residual that its evaluation left.
        policy_is_stable: Whether that explains all of the latest backup's residual.
    """

    def __init__(self) -> None:
        self.left = 0.0
        self.policy_is_stable = False
        self._share, self._earlier, self._least, self._stalls = _LOOSEST, 0.0, math.inf, 0

    def share(self, residual: float) -> float:
        """Given a backup's residual, return the share of it that evaluation should leave."""
        self.policy_is_stable = residual <= 2 * self.left
        self._stalls = 0 if residual < self._least else self._stalls + 1
        self._least = min(self._least, residual)
        if self.policy_is_stable:
            self._share = min(self._share, residual / self._earlier) ** 1.6
        elif residual < self._earlier:
            self._share = min((residual / self._earlier) ** 2, _LOOSEST)
        else:
            self._share = _LOOSEST
        self._earlier = residual or math.inf
        # Exact policy iteration cannot cycle, so tightening without end ensures progress.
        return self._share * 0.5 ** max(self._stalls - _PATIENCE, 0)
