"""Semi-gradient learning of the built-in network, or of the user's own value function."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np

from valuefn.core.arrays import NO_FLOATS, Floats, as_floats
from valuefn.core.columns import Column
from valuefn.core.errors import ModelError
from valuefn.features import Approximator, Network
from valuefn.learn.averaging import FromReturns
from valuefn.learn.basis import Basis, Rows
from valuefn.learn.episodes import Sifter
from valuefn.learn.learner import Learner, diverged, open_length
from valuefn.learn.returns import discounted_returns, lambda_returns
from valuefn.learn.targets import windows

#: The rows that share one set of targets, and one step of the user's function.
BATCH = 64
_SAMPLE = 2**14


class NonlinearTD(Learner):
    """The network takes n-step targets row by row. All other targets are made in batches."""

    def __init__(
        self,
        basis: Basis,
        discount: float,
        step: float,
        function: Approximator,
        n_steps: int = 1,
        lam: float = 0.0,
    ) -> None:
        super().__init__(basis, discount)
        self.is_network = isinstance(function, Network)
        if step and not self.is_network:
            raise ModelError("step_size does not apply: your value function sets its own.")
        self.step, self.n_steps, self.lam = step, n_steps, lam
        self.function: Any = copy.deepcopy(function)
        self.is_multi_step = n_steps > 1 or lam > 0
        self.method = f"{n_steps}-step TD" if n_steps > 1 else f"TD({lam:g})"
        self.block_length = BATCH
        if isinstance(function, Network) and not lam:  # short enough for Ctrl-C
            self.block_length = max(min(2**15, 2**22 // function.hidden), 1)
        # A lambda-return looks ahead until its weight is 1%, or for a few batches.
        fade = discount * lam
        self._ahead = int(min(4.6 / max(1 - fade, 1e-9), 8 * BATCH)) if fade else n_steps - 1

    def copy(self) -> Self:
        twin = super().copy()
        twin.function = copy.deepcopy(self.function)
        return twin

    def _prepare(self, rows: Rows) -> None:
        if self.steps:
            return
        sample = rows.part(slice(_SAMPLE))
        if self.is_network:
            returns = discounted_returns(sample.rewards, sample.stops, discount=self.discount)
            self.function = self.function.prepared(self.basis.inputs(sample.states), returns)
        self._first_size = float(np.abs(self.predict(sample.states[:BATCH])).max())

    def _waiting(self, rows: Rows) -> int:
        return min(open_length(rows), self._ahead) if self._ahead else 0

    def _learn(self, rows: Rows, block: slice) -> float:
        inputs = self.basis.inputs
        if self.lam:
            part, carries = rows.part(block), NO_FLOATS
            targets = self._lambda_targets(rows.part(slice(block.start, block.stop + self._ahead)))
            targets = targets[: part.size]
        else:
            part, carries = windows(rows, block, self.discount, self.n_steps)
            targets, carries = part.rewards, carries if carries.any() else NO_FLOATS
        states = inputs(part.states)
        if self.is_network:
            reached = part.next_states if self.basis.labels is None else part.reached()
            following = inputs(reached) if carries.size else None
            arguments = states, targets, self.step, part.ratios, carries, following, self._span()
            return float(self.function.descend(*arguments))
        if carries.size:
            targets = targets + carries * self.predict(part.reached())
        values = self.predict(part.states)
        errors = targets - values
        self.function.partial_fit(
            states, values + part.ratios * errors if part.ratios.size else targets
        )
        with np.errstate(over="ignore"):
            return float(errors @ errors)

    def _span(self) -> float:
        return min(self.n_steps / max(1 - self.discount * self.lam, 1e-9), self.horizon.value)

    def _lambda_targets(self, rows: Rows) -> Floats:
        following, rewards = self.predict(rows.reached()), rows.rewards
        if rows.ratios.size:
            raise ModelError("A nonlinear value function takes ratios with n_steps, not with lam.")
        flags = rows.terminated, rows.truncated
        targets = lambda_returns(rewards, following, *flags, discount=self.discount, lam=self.lam)
        return np.asarray(targets)

    def _conclude(self) -> None:
        super()._conclude()
        if self.is_network and not np.isfinite(self.function.weights).all():
            raise diverged(self.method, self.steps)

    def predict(self, states: Column) -> Floats:
        given = self.function.predict(self.basis.inputs(states))
        values = as_floats(given, name="The result of predict").ravel()
        if values.size != len(states):
            raise ModelError(f"predict gave {values.size} values for {len(states)} states.")
        if not np.isfinite(values).all():
            raise diverged(self.method, self.tally.done)
        return values


class NonlinearMonteCarlo(FromReturns, NonlinearTD):
    def __init__(
        self, basis: Basis, discount: float, step: float, function: Approximator, first_visit: bool
    ) -> None:
        super().__init__(basis, discount, step, function)
        self.method, self.is_multi_step = "Monte Carlo", True
        self.sifter = Sifter(discount, first_visit)

    def _span(self) -> float:
        return self.horizon.value
