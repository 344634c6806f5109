"""The long-run average per step. With ``d = Tv - v``, every gain is between its extremes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from valuefn.core.arrays import Floats, Ints, offsets
from valuefn.core.errors import ModelError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp.bellman import StoredOperator
from valuefn.mdp.build.names import Names
from valuefn.mdp.build.stage import select
from valuefn.mdp.certificate import RELATIVE_TOLERANCE, Certificate, Prover, typical_size
from valuefn.mdp.driver import Answer, Method, iterate
from valuefn.mdp.graph.components import closed_components
from valuefn.mdp.methods.auto import auto
from valuefn.mdp.operator import Change, Position
from valuefn.mdp.storage import Pairs, Rows, Stage


def _bias_size(values: Floats) -> float:
    return typical_size(values - np.median(values))


class _GainProver(Prover):
    """Aims for an accurate gain, and for a residual that is small beside the bias."""

    def __init__(self, operator: StoredOperator) -> None:
        # With a state at rest the gain can only be 0, so it sets no scale.
        self._has_rest = bool(operator.stage.at_rest.any())

    def estimate(self, change: Change, size: float) -> Certificate:
        spread = (change.high - change.low) / 2
        gain = change.low + spread
        return Certificate(0.0, spread, change.slack, 2 * (spread + change.slack), 1.0, gain)

    def coarsest(self, size: float, reward_scale: float) -> float:
        return 1e-5 * reward_scale  # the bias may be far larger than any gain

    def scale(self, values: Floats, proof: Certificate) -> float:
        bias = _bias_size(values)
        gain = abs(proof.gain) if abs(proof.gain) > proof.error else 0.0
        return min(gain, bias) if gain and bias else gain or (bias if self._has_rest else 0.0)


class _SignProver(_GainProver):
    """Is content once the gain's sign is known."""

    def estimate(self, change: Change, size: float) -> Certificate:
        proof = super().estimate(change, size)
        return proof._replace(is_final=abs(proof.gain) > proof.error + 4 * UNIT * size)


class _Averaging:
    """Adapts a method: keeps values small, and watches for unequal gains."""

    def __init__(
        self,
        operator: StoredOperator,
        method: Method,
        complain: Callable[[int, int, Floats], None] | None,
    ) -> None:
        self._operator, self._method, self._complain = operator, method, complain
        self._least_span, self._stalls, self._compared_size = math.inf, 0, math.inf

    def __call__(self, position: Position) -> None:
        values, image, change = position.values, position.backed_up, position.change
        span = change.high - change.low
        if self._compared_size == math.inf:
            self._compared_size = 1e4 * span
        self._stalls = 0 if span < 0.9 * self._least_span else self._stalls + 1
        self._least_span = min(self._least_span, span)
        # Unequal gains make the values drift apart, and must be seen before rounding hides them.
        drifts = self._stalls > 0 and change.size > 30 * self._compared_size
        if self._complain and (drifts or (self._stalls >= 4 and self._stalls.bit_count() == 1)):
            self._compared_size = max(self._compared_size, change.size)
            self._compare_gains(image - values, change.slack)
        self._method(position)
        if not self._operator.stage.at_rest.any():
            image -= np.median(image[:: 1 + image.size // 100])

    def _compare_gains(self, residual: Floats, slack: float) -> None:
        """A set that no action leaves gains at most its greatest residual. One that the greedy
        policy does not leave gains at least its least."""
        assert self._complain is not None
        pairs = self._operator.pairs
        greedy = np.zeros(pairs.row.size, np.bool_)
        greedy[self._operator.choice] = True
        found = []
        for active, signed in (np.ones_like(greedy), residual), (greedy, -residual):
            components, closed = closed_components(pairs, active)
            greatest = np.maximum.reduceat(signed[components.order], components.starts[:-1])
            best = int(np.where(closed, greatest, math.inf).argmin())
            found.append((int(components.order[components.starts[best]]), greatest[best]))
        (poor, at_most), (rich, less_than) = found
        if -less_than - at_most > 2 * slack:
            self._complain(poor, rich, np.array([at_most, -less_than]))


def find_average(
    operator: StoredOperator,
    method: Callable[[StoredOperator, Run], Method],
    initial: Floats | None,
    names: Names,
    run: Run,
) -> Answer:
    """Return the gain, and the bias as the values. Raise if the gain depends on the state."""

    def complain(poor: int, rich: int, gains: Floats) -> None:
        worse, better = names.signed(gains)
        raise ModelError(
            f"The average per step depends on where the process starts: it is no better than "
            f"{worse:.6g} from {names.state(poor)}, and no worse than {better:.6g} from "
            f"{names.state(rich)}. Keep only the states that can be reached, or give a discount."
        )

    averaging = _Averaging(operator, method(operator, run), complain)
    answer = iterate(operator, _GainProver(operator), averaging, initial, run)
    if answer.converged and not operator.stage.at_rest.any():
        side_job = run.side_job(max_iter=30)
        side_job.tol = run.tol or RELATIVE_TOLERANCE * _bias_size(answer.values)
        answer.values[:] -= _long_run_mean(operator, answer.values, side_job)
    return answer


def _unchecked_average(stage: Stage, prover: type[_GainProver], run: Run) -> Answer:
    """Solve for a helper's gain, where one that differs by state is no fault of the user's."""
    operator = StoredOperator(stage, 1.0, run.threads)
    averaging = _Averaging(operator, auto(operator, run), None)
    return iterate(operator, prover(operator), averaging, None, run)


def _long_run_mean(solved: StoredOperator, values: Floats, run: Run) -> float:
    """The bias is the solution whose mean is 0 in the long run. That mean is itself a gain."""
    chosen = select(solved.stage, solved.choice, np.arange(values.size + 1, dtype=np.uint32))
    return _unchecked_average(Stage(chosen.pairs, values), _GainProver, run).gain


def gain_sign(stage: Stage, own: Ints, owners: Ints, run: Run) -> tuple[int, Ints]:
    """Return the sign of an end component's best gain, or 0 if in doubt, and the best pairs.

    ``own`` are its pairs in order, and ``owners`` their states.
    """
    rows, (members, counts) = stage.pairs.rows, np.unique(owners, return_counts=True)
    entries, lengths = rows.entries(stage.pairs.row[own])
    targets = np.searchsorted(members, rows.targets[entries]).astype(np.uint32)
    copied = Rows(offsets(np.append(0, lengths)), targets, rows.probabilities[entries])
    numbers = np.arange(own.size, dtype=np.uint32)
    pairs = Pairs(copied, offsets(counts), numbers.astype(np.int32), numbers + np.uint32(1))
    run = Run(tol=0.0, max_iter=10_000, threads=run.threads)
    answer = _unchecked_average(Stage(pairs, stage.rewards[own]), _SignProver, run)
    sign = int(np.sign(answer.gain)) if abs(answer.gain) > answer.error else 0
    return sign, own[answer.actions]
