"""Compare the machine code with the user's own functions on floats."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.nonlinear.functions import Functions, HeldRows, UserFunction, culprit
from valuefn.nonlinear.stages import Addresses, call_once, context_of

_AGREEMENT = 1e-9
_SPREADS = 0.0, 0.01, 0.3, 1.0, 1.0, 3.0, 10.0, 100.0
_MOST_EXTREMES = 8
_ITERATIONS_PER_CHECK = 32  # a step in Python takes about as long as a compiled iteration


class Verifier:
    """Checks one compiled model. Its count of plans only decides where it looks next."""

    def __init__(self, functions: Functions) -> None:
        self._functions, self._layout = functions, functions.layout
        self._plans = self._credit = self._next = 0

    def around(
        self, addresses: Addresses, point: Floats, horizon: int, parameters: Floats, bounds: Floats
    ) -> None:
        """Check at the start, and at points scattered about it."""
        layout, random, context = self._layout, np.random.default_rng(0), context_of(parameters)
        out, rows = np.zeros(1 + layout.r + layout.n), parameters.view(HeldRows)
        for k, spread in enumerate(_SPREADS):
            probe = point + spread * (1 + abs(point)) * random.standard_normal(point.size)
            probe[layout.n :] = probe[layout.n :].clip(*bounds)
            steps = k * (horizon - 1) // (len(_SPREADS) - 1), horizon
            for final, (address, t) in enumerate(zip(addresses[::3], steps, strict=True)):
                call_once(address, probe, context, t, out)
                self._compare(bool(final), probe, t, rows, out, reached=False)

    def along(self, plan: Floats, first_step: int, parameters: Floats, iterations: int) -> None:
        """Check the first plan at its extremes, and later ones in step with the work they took."""
        last, size = len(plan) - 1, self._layout.n + self._layout.m
        self._credit += iterations + 1
        count, self._credit = divmod(self._credit, _ITERATIONS_PER_CHECK)
        steps: Iterable[int]
        if not self._plans:
            extremes = np.stack([plan[:-1, :size].argmin(0), plan[:-1, :size].argmax(0)], 1)
            steps = [last, *list(dict.fromkeys(extremes.ravel().tolist()))[:_MOST_EXTREMES]]
        elif count:
            # Multiples of the golden ratio spread evenly over the plan.
            steps = [int(last * (0.618034 * (self._next + k) % 1)) for k in range(count)] + [last]
            self._next += count
        else:
            return
        flat, rows, width = plan.ravel(), parameters.view(HeldRows), self._layout.width
        for t in steps:
            results = flat[t * width + size :][: width - size + self._layout.n]
            self._compare(t == last, plan[t, :size], first_step + t, rows, results, reached=True)
        self._plans += 1

    def at(self, points: Floats, results: Floats, first_step: int, parameters: Floats) -> None:
        """Check a few of the running stage's results, spread evenly."""
        rows = parameters.view(HeldRows)
        for k in range(0, len(points), 1 + len(points) // _MOST_EXTREMES):
            self._compare(False, points[k], first_step + k, rows, results[k], reached=True)

    def owe_a_check(self) -> None:
        self._credit = max(self._credit, _ITERATIONS_PER_CHECK - 1)

    def _compare(
        self, final: bool, point: Floats, t: int, rows: HeldRows, results: Floats, *, reached: bool
    ) -> None:
        """Away from a plan, a function may rightly fail or give NaN."""
        for user, place in zip(self._functions.stages[final], self._layout.results(), strict=True):
            if user is None:
                continue
            with np.errstate(all="ignore"):
                try:
                    own = user(point, self._layout.n, t, rows)
                except Exception as error:
                    if not reached and not isinstance(error, ModelError):
                        continue
                    raise ModelError(
                        f"{user.name} fails{culprit(error, user)} at step {t}: {error}"
                    ) from error
                compiled = results[place][: user.size]
                if own.tobytes() != compiled.tobytes():
                    self._look_closer(user, point, t, rows, own, compiled, reached)

    def _look_closer(
        self,
        user: UserFunction,
        point: Floats,
        t: int,
        rows: HeldRows,
        own: Floats,
        compiled: Floats,
        reached: bool,
    ) -> None:
        errors, n = abs(own - compiled), self._layout.n
        allowed = max(_AGREEMENT, 100 * user.precision) * abs(own)
        if (errors <= allowed).all():
            return
        # Where terms cancel, the function itself shows how much rounding can do.
        nudges = 1e-10 * np.random.default_rng(0).standard_normal((4, point.size))
        for nudge in (*nudges, *-nudges):
            allowed += abs(user(point + nudge * (abs(point) + 1e-6), n, t, rows) - own)
        wrong = ~(errors <= allowed + 1e-14 * abs(own).max()) if reached else errors > allowed
        for i in np.flatnonzero(wrong)[:1]:
            where = f"x = {point[:n].tolist()}" + f", u = {point[n:].tolist()}" * user.takes_action
            raise ModelError(
                f"{user.name} gives {own[i]:.12g}{f' in entry {i}' * (user.size > 1)} at step {t}, "
                f"{where}, but its traced form gives {compiled[i]:.12g}. Either a value that it "
                "reads has changed since the problem was built (give that as parameters=), or it "
                'looks at the type of its arguments (pass derivatives="finite_difference").'
            )
