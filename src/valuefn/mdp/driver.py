"""The loop that every infinite-horizon method runs in: back up, certify, stop or improve."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from valuefn.core.arrays import Actions, Floats
from valuefn.core.errors import ModelError
from valuefn.core.rounding import UNIT
from valuefn.core.run import Run
from valuefn.mdp.certificate import RELATIVE_TOLERANCE, Certificate, Prover
from valuefn.mdp.operator import BellmanOperator, Position

# The default tolerance is never finer than this share of the largest value. It is far below that
# value's own last digit, so that a huge penalty in one state does not blur the others.
_FINEST = 2.0**-20 * UNIT
_MOST_REBASES, _MOST_STALLS = 6, 1000


class Method(Protocol):
    def __call__(self, position: Position) -> None:
        """Bring ``position.backed_up`` closer to the fixed point, in place."""


class Answer(NamedTuple):
    """Values and actions for all states, the unnamed end included, as rewards.

    Attributes:
        settled: Whether the iteration ended by itself, and not at the caller's limit.
        converged: Whether the tolerance was met.
        gain: The average per step, where that is the criterion.
    """

    values: Floats
    actions: Actions
    error: float
    loss: float
    settled: bool
    converged: bool
    gain: float = 0.0


def iterate(
    operator: BellmanOperator, prover: Prover, method: Method, initial: Floats | None, run: Run
) -> Answer:
    """Improve the values until the proved error meets the tolerance, or cannot."""
    values, backed_up = np.zeros(operator.n_states), np.empty(operator.n_states)
    change = operator.backup(None, backed_up)
    reward_scale, reward_slack = max(-change.low, change.high), change.slack
    if initial is not None and reward_scale:
        # No value lies outside this range, so clipping only disarms an absurd guess.
        reach = 2 * reward_scale * prover.reach
        np.clip(initial, -reach, reach, out=values)
        change = operator.backup(values, backed_up)
    base: Floats | None = None
    base_size, rebases, stalls, least_spread, first_error = 0.0, 0, 0, math.inf, 0.0

    while True:
        run.iterations += 1
        size = base_size + change.size + max(-change.low, change.high)
        proof = prover.estimate(change, size)
        size += abs(proof.shift)
        if not proof.error + size < 1e300:
            raise ModelError("The values are too large for floating point. Scale the rewards down.")
        target = RELATIVE_TOLERANCE * size if run.tol is None else run.tol
        stalls = 0 if proof.spread < least_spread else stalls + 1
        least_spread = min(least_spread, proof.spread)
        if stalls > _MOST_STALLS + 2 * prover.count(values):  # news can take a step per state
            proof = proof._replace(is_final=True)
        limited, is_noise = run.at_limit(), _is_noise(proof, stalls)
        if proof.error <= target or limited or is_noise or proof.is_final:
            estimate = backed_up + proof.shift if base is None else backed_up + proof.shift + base
            # Writing the values down as floats is an error that no iteration can remove.
            fixed = 3 * UNIT * size
            if run.tol is None:
                target = RELATIVE_TOLERANCE * prover.scale(estimate, proof)
                target = max(target, _FINEST * max(size, reward_scale))
            else:
                target = run.tol - fixed if run.tol > 1.01 * fixed else fixed / 100
            exhausted = rebases == _MOST_REBASES and is_noise
            if not proof.is_proof and (
                proof.error <= target or limited or exhausted or proof.is_final
            ):
                proof = prover.confirm(proof, Position(values, backed_up, change, target, base))
                least_spread = math.inf
            settled = proof.error <= target or exhausted or proof.is_final
            if settled or limited:
                error, actions = float(proof.error + fixed), np.empty(estimate.size, np.int32)
                operator.chosen_actions(actions)
                run.report(error, 1.0)
                bar = run.tol
                if bar is None:  # where all rewards cancel, only their own rounding sets a scale
                    bar = max(
                        prover.coarsest(size, reward_scale), 8 * reward_slack * proof.duration
                    )
                met = bool(settled and error <= bar and error < math.inf)
                return Answer(
                    estimate, actions, error, float(proof.loss), settled, met, float(proof.gain)
                )
            if is_noise and (stalls or proof.rounding > target / 4 or proof.error == math.inf):
                base, base_size = estimate, prover.largest(estimate)
                rebases, stalls, least_spread = rebases + 1, 0, math.inf
                operator.rebase(base)
                values.fill(0.0)
                change = operator.backup(None, backed_up)
                continue
        elif run.tol is None:
            target /= 8  # the median is not worth finding yet, and is below the largest value

        first_error = max(first_error, proof.error if proof.error < math.inf else 0.0)
        done = _share_done(first_error, proof.error, target)
        run.report(proof.error if proof.is_proof else math.inf, done)
        enough = max(target - proof.rounding, proof.rounding) / proof.duration / 2
        method(Position(values, backed_up, change, enough, base))
        values, backed_up = backed_up, values
        change = operator.backup(values, backed_up)


def _is_noise(proof: Certificate, stalls: int) -> bool:
    """Whether rounding is all that is left. A periodic chain can trap it, magnified again."""
    magnified = stalls >= 4 and proof.spread <= min(proof.duration, 1e9) * proof.rounding
    return proof.spread <= 2 * proof.rounding or magnified


def _share_done(first: float, now: float, target: float) -> float:
    """Errors shrink geometrically, so progress is counted in digits."""
    if not 0 < target < now < first:
        return 0.0
    return math.log(first / now) / math.log(first / target)
