"""Classic models of every family, for trying the library, testing it and timing it."""

from typing import TYPE_CHECKING

from valuefn.core.lazy import lazy_names

if TYPE_CHECKING:
    from valuefn.gallery.control import (
        acrobot,
        car_parking,
        cartpole,
        pendulum,
        quadrotor,
        spring_chain,
        unicycle,
    )
    from valuefn.gallery.hidden import maintenance, rock_sample, tiger
    from valuefn.gallery.large import perishable_inventory, racetrack
    from valuefn.gallery.learning import (
        MOUNTAIN_CAR_BOX,
        baird,
        boyan_chain,
        mountain_car,
        random_walk,
    )
    from valuefn.gallery.operations import forest, inventory, queues, replacement, savings
    from valuefn.gallery.service import controlled_queue
    from valuefn.gallery.synthetic import dense, garnet, maze
    from valuefn.gallery.textbook import car_rental, gambler, gridworld

_HOMES = {
    "control": [
        "acrobot",
        "car_parking",
        "cartpole",
        "pendulum",
        "quadrotor",
        "spring_chain",
        "unicycle",
    ],
    "hidden": ["maintenance", "rock_sample", "tiger"],
    "large": ["perishable_inventory", "racetrack"],
    "learning": ["MOUNTAIN_CAR_BOX", "baird", "boyan_chain", "mountain_car", "random_walk"],
    "operations": ["forest", "inventory", "queues", "replacement", "savings"],
    "service": ["controlled_queue"],
    "synthetic": ["dense", "garnet", "maze"],
    "textbook": ["car_rental", "gambler", "gridworld"],
}

__all__ = [
    "MOUNTAIN_CAR_BOX",
    "acrobot",
    "baird",
    "boyan_chain",
    "car_parking",
    "car_rental",
    "cartpole",
    "controlled_queue",
    "dense",
    "forest",
    "gambler",
    "garnet",
    "gridworld",
    "inventory",
    "maintenance",
    "maze",
    "mountain_car",
    "pendulum",
    "perishable_inventory",
    "quadrotor",
    "queues",
    "racetrack",
    "random_walk",
    "replacement",
    "rock_sample",
    "savings",
    "spring_chain",
    "tiger",
    "unicycle",
]

if not TYPE_CHECKING:  # hidden, so that a type checker still catches a misspelt name
    __getattr__, __dir__ = lazy_names(globals(), _HOMES)
