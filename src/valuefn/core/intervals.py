"""Print a proved interval so that it still holds."""

from __future__ import annotations

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context


def format_interval(lower: float, upper: float) -> str:
    """Round outwards, to two digits more than the ends share, and between 4 and 10 in all."""
    size, gap = max(abs(lower), abs(upper)), upper - lower
    digits = min(max(int(math.log10(size / gap)) + 3, 4), 10) if 0 < gap < math.inf else 10
    low = Context(digits, ROUND_FLOOR).create_decimal(lower)
    high = Context(digits, ROUND_CEILING).create_decimal(upper)
    return f"{float(low):.{digits}g} to {float(high):.{digits}g}"
