"""Let threads share the blocks of many short rounds without returning to Python between them.

Waking a thread takes about as long as a sweep over 100,000 transitions. Here each thread takes
numbered tickets instead, and a round's tickets are handed out once the round before is done.
No thread waits while it holds a ticket, so any number of them, even one, finishes the work.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from valuefn.core.arrays import Ints
from valuefn.core.jit import helper
from valuefn.core.threads import run_blocks, split

Tickets = NDArray[np.int64]

_TAKEN, _DONE, _TOTAL, _PER_ROUND = 0, 8, 16, 17  # the two that change have a cache line each
_MOST_SPINS = 1_000_000  # a fraction of a millisecond; then the wait is left to the system


def cut_rounds(size: int, work: int, threads: int, starts: Ints) -> Tickets:
    """Return the edges of blocks as `split` does, but smaller ones, which are cheap here."""
    blocks = split(size, work, threads, starts, least=15_000)
    return np.array([*(low for low, _ in blocks), size], np.int64)


def run_rounds(
    kernel: Callable[..., None], rounds: int, blocks: int, threads: int, *arguments: Any
) -> None:
    """Call ``kernel(tickets, *arguments)`` on some threads until every ticket is done.

    The kernel loops on `next_ticket`, whose ``divmod`` by ``blocks`` is the round and the block.
    """
    tickets = np.zeros(18, np.int64)
    tickets[_TOTAL], tickets[_PER_ROUND] = rounds * blocks, blocks
    crew = [(0, 0)] * min(threads, blocks)
    while tickets[_DONE] < rounds * blocks:
        run_blocks(lambda *_: kernel(tickets, *arguments), crew, threads)


@helper
def next_ticket(tickets: Tickets, finished: bool) -> int:
    """Hand in a ticket if one is ``finished``. Return the next one, or -1 to leave."""
    if finished:
        done = _load(tickets, _DONE)
        while not _exchange(tickets, _DONE, done, done + 1):
            done = _load(tickets, _DONE)
    for _ in range(_MOST_SPINS):
        ticket: int = _load(tickets, _TAKEN)
        if ticket == tickets[_TOTAL]:
            break
        is_open = _load(tickets, _DONE) >= ticket - ticket % tickets[_PER_ROUND]
        if is_open and _exchange(tickets, _TAKEN, ticket, ticket + 1):
            return ticket
    return -1


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic  # type: ignore[untyped-decorator]
def _load(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments), "acquire", 8)

    return numba.int64(array, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _exchange(context: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    """Atomically replace ``old`` by ``new``; False if another thread came first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        outcome = builder.cmpxchg(address, arguments[2], arguments[3], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return numba.boolean(array, numba.intp, numba.int64, numba.int64), generate
