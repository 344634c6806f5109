"""Models unlike the gallery's, with other structures to be quick on."""

import numpy as np

import valuefn as vf
from benchmarks.mdp_cases import Arrays
from valuefn.gallery.assembly import assemble


def _arrays(targets, chances, rewards):
    return Arrays.of(assemble(targets, chances, rewards, 0.5, None))


def tandem(side=30):
    """Three queues in series, of which one at a time can be hurried."""
    jobs = np.indices((side,) * 3).reshape(3, -1).T
    after = jobs[:, None] + [[1, 0, 0], [-1, 1, 0], [0, -1, 1], [0, 0, -1], [0, 0, 0]]
    after = np.where(((after >= 0) & (after < side)).all(axis=2)[..., None], after, jobs[:, None])
    chances = np.tile([0.19, 0.15, 0.15, 0.15, 0.36], (4, 1))
    chances[1:, 1:4] += 0.2 * np.eye(3)
    chances[1:, 4] -= 0.2
    rewards = -(jobs @ [1, 1.5, 2])[:, None] / side - [0, 0.1, 0.1, 0.1]
    return _arrays((after @ [side * side, side, 1])[:, None], chances, rewards)


def battery(levels=50, prices=40):
    """Storage traded against a price with a daily cycle: a periodic chain."""
    hour, charge, price = np.indices((24, levels, prices)).reshape(3, -1, 1)
    bought = np.arange(-3, 4)
    paid = (
        (1 + price / prices) * (1 + 0.4 * np.sin(hour * np.pi / 12)) * (bought + abs(bought) / 10)
    )
    rewards = np.where((charge + bought >= 0) & (charge + bought < levels), -paid, -np.inf)
    block = ((hour + 1) % 24 * levels + charge + bought) * prices
    targets = block[..., None] + np.clip(price + np.arange(-2, 3), 0, prices - 1)[:, None]
    return _arrays(targets, np.array([0.1, 0.2, 0.4, 0.2, 0.1]), rewards)


def birth_death(size=50_000):
    """A walk on a line, which can be nudged either way at a price."""
    place = np.arange(size)[:, None]
    chances = np.array([[0.5, 0.5], [0.6, 0.4], [0.4, 0.6]])
    targets = np.clip(place + np.array([-1, 1]), 0, size - 1)[:, None]
    return _arrays(targets, chances, np.sin(40 * place / size) - [0, 0.05, 0.05])


def deterministic(size=100_000):
    """A random graph with no chance in it, so that every policy ends in cycles."""
    return Arrays.of(vf.gallery.garnet(size, 0.5, n_actions=4, branching=1))


FAMILIES = tandem, battery, birth_death, deterministic
