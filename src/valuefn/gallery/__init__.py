"""Classic models, for trying the library, testing it and timing it.

Each function takes the model's size, then a ``discount`` or a ``horizon``, and returns an `MDP`.
"""

from valuefn.gallery.operations import forest, inventory, queues, replacement, savings
from valuefn.gallery.synthetic import dense, garnet, maze
from valuefn.gallery.textbook import car_rental, gambler, gridworld

__all__ = [
    "car_rental",
    "dense",
    "forest",
    "gambler",
    "garnet",
    "gridworld",
    "inventory",
    "maze",
    "queues",
    "replacement",
    "savings",
]
