"""Classic models, for trying the library, testing it and timing it.

Each function takes the model's size, then a ``discount`` or a ``horizon``, and returns an `MDP`,
or for `tiger`, `maintenance` and `rock_sample` a `POMDP`.
"""

from valuefn.gallery.hidden import maintenance, rock_sample, tiger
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
    "maintenance",
    "maze",
    "queues",
    "replacement",
    "rock_sample",
    "savings",
    "tiger",
]
