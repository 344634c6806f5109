"""Discounted models of about 50 states, where the cost of a call is what counts."""

import valuefn as vf
from benchmarks.discounted import SIZES, table
from benchmarks.mdp_cases import Arrays

_SIDES = {"queues": 6, "maze": 8, "savings": 7}


def run():
    table(
        (name, Arrays.of(getattr(vf.gallery, name)(_SIDES.get(name, 50), discount)), discount)
        for name in SIZES
        for discount in (0.95, 0.999)
    )
