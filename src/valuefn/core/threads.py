"""Run a kernel over ranges on a pool of threads.

Numba's own thread layers either kill forked children or abort under concurrent calls, so
kernels release the GIL and ordinary threads share out the ranges.
"""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from valuefn.core.arrays import Ints, as_count

_Result = TypeVar("_Result")
Block = tuple[int, int]

# Work is counted in transitions read. Waking a thread costs about as much as the least block,
# and the largest takes well under a second, so that Ctrl-C is heard between blocks.
_LEAST_BLOCK = 120_000
LARGEST_BLOCK = 8_000_000


def thread_count(threads: int | None) -> int:
    """Check ``threads=``; the default is the cores that this process may use."""
    if threads is not None:
        return as_count(threads, name="threads")
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def split(
    size: int, work: int, threads: int, starts: Ints | None = None, least: int = _LEAST_BLOCK
) -> list[Block]:
    """Cut ``range(size)`` into blocks that share ``work`` about evenly.

    ``starts`` holds the running total of the items' weights, where they differ. The cuts
    depend on ``threads``, so a kernel may reduce over blocks by min or max, never by a sum.
    """
    count = max(min(threads, work // least), 1)
    count = min(count * (1 + work // (count * LARGEST_BLOCK)), size)
    if count <= 1:
        return [(0, size)]
    if starts is None:
        cuts = [size * block // count for block in range(count)]
    else:
        shares = np.arange(count) * int(starts[size]) // count
        cuts = np.searchsorted(starts, shares.astype(starts.dtype)).tolist()
    return [(low, high) for low, high in pairwise([*cuts, size]) if low < high]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 4), thread_name_prefix="valuefn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits no threads


def run_blocks(
    kernel: Callable[..., _Result], blocks: Sequence[Block], threads: int, *arguments: Any
) -> list[_Result]:
    """Return ``kernel(low, high, *arguments)`` for every block, in no fixed order."""
    if len(blocks) == 1 or threads == 1:
        return [kernel(low, high, *arguments) for low, high in blocks]
    waiting = deque(blocks)
    results: list[_Result] = []

    def work() -> None:
        while True:
            try:
                low, high = waiting.popleft()
            except IndexError:
                return
            results.append(kernel(low, high, *arguments))

    helpers = [_pool().submit(work) for _ in range(min(threads, len(blocks)) - 1)]
    try:
        work()
    finally:
        waiting.clear()
        for future in helpers:
            if not future.cancel():
                future.result()
    return results
