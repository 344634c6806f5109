"""Ways to describe a state by numbers, so that a value can be a function of them.

Wherever ``features=`` is taken, an ``(S, k)`` matrix or a function of the state will do too.
"""

from valuefn.features.base import Active, Features
from valuefn.features.boxes import Fourier, Polynomial, RadialBasis, Tiles
from valuefn.features.given import as_features
from valuefn.features.network import Approximator, Network

__all__ = [
    "Active",
    "Approximator",
    "Features",
    "Fourier",
    "Network",
    "Polynomial",
    "RadialBasis",
    "Tiles",
    "as_features",
]
