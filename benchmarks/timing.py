"""Fair timing: find each peer's best accurate setting, then take turns with it."""

import math
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """``call(prepare())`` is a contestant. Only the call is timed, on a fresh input each time."""

    name: str
    prepare: Callable[[], Any]
    call: Callable[[Any], Any]

    def once(self):
        given = self.prepare()
        began = time.perf_counter()
        result = self.call(given)
        return time.perf_counter() - began, result


def in_child(job, limit=None):
    """Run ``job(started)`` in a forked process; None if it lasts ``limit`` after ``started()``."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(job(lambda: sender.send(None))))
    child.start()
    sender.close()
    try:
        result = receiver.recv()
        while result is None and receiver.poll(limit):
            result = receiver.recv()
    except EOFError:
        result = None
    child.kill()
    child.join()
    return result


def fastest_accurate(entries, is_accurate, limit=30.0):
    """Return the quickest entry whose result is accurate, or None. Slow ones are cut short."""
    best, least = None, math.inf
    for entry in entries:

        def trial(started, entry=entry):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some peers print from C++
            times = []
            # Quick ones run again, because the first run after a fork pays for copying pages.
            while len(times) < 5 and sum(times) < 0.3:
                given = entry.prepare()
                started()
                began = time.perf_counter()
                result = entry.call(given)
                times.append(time.perf_counter() - began)
            return min(times) if is_accurate(result) else math.inf

        seconds = in_child(trial, min(limit, 1.5 * least + 1))
        if seconds is not None and seconds < least:
            best, least = entry, seconds
    return best


def take_turns(entries, budget=2.0):
    """Return each entry's least time over at least three interleaved rounds."""
    times, began = [[] for _ in entries], time.perf_counter()
    while len(times[0]) < 3 or (time.perf_counter() - began < budget and len(times[0]) < 300):
        for own, entry in zip(times, entries, strict=True):
            own.append(entry.once()[0])
    return [min(own) for own in times]


def milliseconds(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def geometric_mean(ratios):
    return math.exp(sum(map(math.log, ratios)) / len(ratios))
