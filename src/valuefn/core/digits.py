"""Print numbers with no more digits than their error allows."""

from __future__ import annotations

import math


def format_within(number: float, error: float) -> str:
    """Print the digits that an error of this size leaves meaningful, between 4 and 10."""
    if not error < abs(number) < math.inf:
        return f"{number:.4g}"
    known = math.log10(abs(number)) - math.log10(error) if error else 10
    return f"{number:.{min(max(int(known), 4), 10)}g}"


def format_bound(bound: float) -> str:
    """Print two digits, rounded up so that the bound still holds."""
    if not 0 < bound < math.inf:
        return f"{bound:g}"
    unit = 10.0 ** (math.floor(math.log10(bound)) - 1)
    return f"{math.ceil(bound / unit) * unit:.2g}"
