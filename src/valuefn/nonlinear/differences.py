"""A problem's stages in Python, with derivatives by central differences."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.nonlinear.functions import Functions, HeldRows, Stage, UserFunction
from valuefn.nonlinear.stages import CALLBACK, Addresses, Call, Entries, Layout

_Sampled = Callable[[Floats], Floats]


class DifferencedStages:
    """Implements `stages.Stages`."""

    may_have_kinks, smooth = True, None

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self.steered = [True] * functions.layout.n_constraints

    def fits(self, parameters: Floats) -> bool:
        return True

    def entries(self, parameters: Floats, bounds: Floats) -> Entries:
        failures: list[BaseException] = []
        callbacks = []
        for stage in self._functions.stages:
            own = _DifferencedStage(stage, self._functions.layout, parameters, bounds)
            for job in (own.values, own.first, own.second):
                server = _serve(job, failures)
                next(server)
                callbacks.append(CALLBACK(server.send))
        addresses = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in callbacks)
        return Entries(Addresses(*addresses), failures, callbacks)


def _serve(job: Callable[[Call], None], failures: list[BaseException]) -> Generator[None, int]:
    """Answer a kernel's calls, and keep any exception for the driver, as C cannot pass it on.

    A generator resumes inside its ``try``, so even a Ctrl-C that came meanwhile is kept.
    """
    while True:
        try:
            while True:
                call = Call.from_address((yield))
                if failures:
                    _at(call.out, 1)[0] = np.nan
                else:
                    with np.errstate(all="ignore"):
                        job(call)
        except GeneratorExit:
            raise
        except BaseException as error:
            failures.append(error)


def _at(address: int, size: int) -> Floats:
    return np.frombuffer(memoryview((ctypes.c_double * size).from_address(address)))


class _DifferencedStage:
    def __init__(self, stage: Stage, layout: Layout, parameters: Floats, bounds: Floats) -> None:
        self._stage, self._layout, self._parameters = stage, layout, parameters.view(HeldRows)
        free = np.full(layout.n, np.inf)
        self._size = layout.n + layout.m * (stage.dynamics is not None)
        self._lower = np.concatenate([-free, bounds[0]])[: self._size]
        self._upper = np.concatenate([free, bounds[1]])[: self._size]

    def _bound(self, user: UserFunction, call: Call) -> _Sampled:
        return functools.partial(
            user, n_states=self._layout.n, t=call.step, parameters=self._parameters
        )

    def values(self, call: Call) -> None:
        layout, point = self._layout, _at(call.point, self._size).copy()
        out = _at(call.out, 1 + layout.r + layout.n * (self._stage.dynamics is not None))
        out[:] = 0.0
        for user, place in zip(self._stage, layout.results(), strict=True):
            if user is not None:
                try:
                    out[place][: user.size] = self._bound(user, call)(point)
                except ArithmeticError:  # as `math` raises where NumPy gives infinity
                    out[place] = np.nan

    def first(self, call: Call, *, second_order: bool = False) -> None:
        layout, size, point = self._layout, self._size, _at(call.point, self._size)
        n, r, columns = layout.n, layout.r, np.array(layout.columns[:size])
        out = _at(call.out, math.prod(layout.expansion_shape)).reshape(layout.expansion_shape)
        rows_of_hessian, hessian = n + 1 + r + columns, np.zeros((size, size))
        weights = (call.slope, None, call.prices) if second_order else (None,) * 3
        for user, first_row, address in zip(self._stage, (0, 0, n + 1), weights, strict=True):
            if user is None:
                continue
            sample = self._bound(user, call)
            slopes = _slopes(sample, *self._stencil(point, user.precision ** (1 / 3)))
            if user is self._stage.cost:
                out[rows_of_hessian, n], factors = slopes[0], np.ones(1)
            else:
                out[first_row : first_row + user.size, columns] = slopes
                factors = _at(address, user.size) if address else np.zeros(1)
            if factors.any():
                hessian += _curvature(sample, factors, *self._stencil(point, user.precision**0.25))
        out[rows_of_hessian[:, None], columns] = hessian

    def second(self, call: Call) -> None:
        self.first(call, second_order=True)

    def _stencil(self, point: Floats, spacing: float) -> tuple[Floats, Floats]:
        """A centre and steps that stay within the bounds, past which a simulator may clip."""
        room = (self._upper - self._lower) / 2
        steps = np.minimum(spacing * np.maximum(abs(point), 1.0), np.where(room > 0, room, np.inf))
        centre = np.where(room > 0, np.clip(point, self._lower + steps, self._upper - steps), point)
        return centre, (centre + steps) - centre


def _slopes(sample: _Sampled, centre: Floats, steps: Floats) -> Any:
    rises = [sample(centre + move) - sample(centre - move) for move in np.diag(steps)]
    return np.array(rises).T / (2 * steps)


def _curvature(sample: _Sampled, factors: Floats, centre: Floats, steps: Floats) -> Any:
    """The Hessian of ``factors @ sample``."""
    middle, moves = 2 * sample(centre), np.diag(steps)

    def bend(move: Floats) -> Any:
        return factors @ (sample(centre + move) + sample(centre - move) - middle)

    bends = np.diag([bend(move) for move in moves])
    for i, j in zip(*np.triu_indices(steps.size, 1), strict=True):
        bends[i, j] = bends[j, i] = (bend(moves[i] + moves[j]) - bends[i, i] - bends[j, j]) / 2
    return bends / np.outer(steps, steps)
