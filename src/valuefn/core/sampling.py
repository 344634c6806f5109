"""Seeds, random numbers inside kernels, and confidence intervals."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from valuefn.core.arrays import Floats
from valuefn.core.errors import ModelError
from valuefn.core.jit import helper

Seed = int | np.random.Generator | None


def generator(seed: Seed) -> np.random.Generator:
    """Check ``seed=``. A generator is used as it is, and so moves on."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(
            f"seed must be a non-negative integer or a numpy.random.Generator, not {seed!r}."
        ) from None


def stream_keys(seed: Seed, count: int) -> NDArray[np.uint64]:
    """Return the keys of ``count`` independent streams for `uniform`."""
    return generator(seed).integers(2**64, size=count, dtype=np.uint64)


@helper
def uniform(key: np.uint64, draw: int) -> float:
    """Return number ``draw`` of a stream, in [0, 1): SplitMix64 (Steele, Lea and Flood, 2014).

    With no state to share, a stream can be resumed or replayed by any thread.
    """
    bits = key + np.uint64(draw) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@helper
def pick(chances: Floats, start: int, stop: int, level: float) -> np.uint64:
    """Return the index in ``start:stop`` at which the running total passes ``level``."""
    index, last = np.uint64(start), np.uint64(stop) - np.uint64(1)
    if last - index <= np.uint64(8):  # counting is quicker than a branch that cannot be predicted
        for entry in range(index, last):
            level -= chances[entry]
            index += np.uint64(level >= 0.0)
        return index
    while index < last and level >= chances[index]:
        level -= chances[index]
        index += np.uint64(1)
    return index


def mean_interval(samples: Floats) -> tuple[float, float]:
    """Return Student's 95% confidence interval for the mean."""
    from scipy.special import stdtrit

    if samples.size < 2:
        return -math.inf, math.inf
    mean = float(samples.mean())
    spread = float(samples.std(ddof=1) * stdtrit(samples.size - 1, 0.975))
    half_width = spread / math.sqrt(samples.size)
    return mean - half_width, mean + half_width
