"""What every solver is told and tells back while it runs: limits, threads and progress."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Self, TypeVar, cast

from valuefn.core.arrays import as_count, as_number
from valuefn.core.errors import ModelError
from valuefn.core.interrupts import InterruptKeeper
from valuefn.core.threads import LARGEST_BLOCK, thread_count

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Progress:
    """What a ``progress=`` callback receives after each iteration.

    Attributes:
        iterations: Iterations done so far.
        seconds: Time since the call began.
        error_bound: The proved error so far; infinite while there is none.
        fraction: An estimate of the share of the work that is done, from 0 to 1.
        lower: With ``upper``, the bounds on the value so far, where the solver closes in on it.
    """

    iterations: int
    seconds: float
    error_bound: float
    fraction: float
    lower: float = -math.inf
    upper: float = math.inf


ProgressOption = bool | Callable[[Progress], object]


class Run:
    """One call of a solver: its checked options, its clock and its count of iterations."""

    def __init__(
        self,
        tol: float | None = None,
        time_limit: float | None = None,
        max_iter: int | None = None,
        threads: int | None = None,
        progress: ProgressOption = False,
    ) -> None:
        self._began = time.perf_counter()
        self.tol = None if tol is None else _not_negative(tol, "tol")
        self.time_limit = (
            math.inf if time_limit is None else _not_negative(time_limit, "time_limit")
        )
        self._has_time_limit = time_limit is not None
        self.max_iter = math.inf if max_iter is None else as_count(max_iter, name="max_iter")
        self.threads = thread_count(threads)
        self.iterations = 0
        self._bar = None
        self._callback = progress if callable(progress) else None
        if progress is True:
            from valuefn.core.progress_bar import ProgressBar

            self._callback = self._bar = ProgressBar()
        elif progress and self._callback is None:
            raise ModelError(f"progress must be True, False or a function, not {progress!r}.")

    def __enter__(self) -> Self:
        self._interrupts = InterruptKeeper()
        return self

    def __exit__(self, *exception: object) -> None:
        self._interrupts.close()
        if self._bar is not None:
            self._bar.close()

    def restart(self) -> None:
        """Begin another call with the same options."""
        self._began, self.iterations = time.perf_counter(), 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def out_of_time(self) -> bool:
        return time.perf_counter() - self._began >= self.time_limit

    def at_limit(self) -> bool:
        return self.iterations >= self.max_iter or self.out_of_time()

    def limit_by_default(self, seconds: float) -> None:
        """Set the time limit, unless the caller has chosen one."""
        if not self._has_time_limit:
            self.time_limit = seconds

    def report(
        self, error_bound: float, fraction: float, lower: float = -math.inf, upper: float = math.inf
    ) -> None:
        if self._callback is not None:
            state = self.iterations, self.seconds, error_bound, fraction, lower, upper
            self._callback(Progress(*state))

    def side_job(self, max_iter: int | None = None) -> Run:
        """Return a run with its own count and no progress, which ends when this one must."""
        left = max(self.time_limit - self.seconds, 0.0)
        return Run(time_limit=left, max_iter=max_iter, threads=self.threads)

    def wait_for(
        self, call: Callable[[], _Result], cancel: Callable[[], object] | None = None
    ) -> _Result | None:
        """Make a long call into native code, and still answer Ctrl-C and the time limit.

        Returns None if time runs out. The call is then asked to ``cancel``, and is given a
        moment to do so. If it does not, it finishes unheard in the background.
        """
        outcome: Future[_Result] = Future()

        def work() -> None:
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        try:
            while not wait([outcome], timeout=0.02).done:
                if self.out_of_time():
                    return None
        finally:
            if cancel is not None and not outcome.done():
                cancel()
                # A thread that returns from C++ while Python is exiting aborts the process.
                wait([outcome], timeout=0.5)
        return outcome.result()


def interruptibly(work: int, kernel: Callable[..., _Result], *arguments: object) -> _Result:
    """Call a kernel that cannot be cut into blocks, and still answer Ctrl-C if it is long."""
    if work <= LARGEST_BLOCK:
        return kernel(*arguments)
    return cast(_Result, Run().wait_for(lambda: kernel(*arguments)))


def _not_negative(value: float, name: str) -> float:
    number = as_number(value, name=name)
    if number < 0:
        raise ModelError(f"{name} cannot be negative, but is {value!r}.")
    return number
