"""Discounted models at an error of 1e-6, against QuantEcon and mdpsolver."""

import numpy as np

import valuefn as vf
from benchmarks import mdp_cases as cases
from benchmarks import other_families, timing

SIZES = {
    "garnet": (150_000, 150_000),
    "queues": (400, 200),
    "maze": (400, 250),
    "inventory": (5000, 3000),
    "savings": (500, 500),
    "replacement": (300_000, 100_000),
    "forest": (300_000, 300_000),
    "dense": (600, 600),
}


def compare(name, arrays, discount):
    """Print one row, and return the ratio."""
    truth = vf.solve(vf.MDP(*arrays, discount=discount), tol=cases.ERROR / 100).values

    def is_accurate(result):
        return np.abs(cases.values_of(result) - truth).max() <= 1.01 * cases.ERROR

    settings = [
        *cases.quantecon_settings(arrays, discount),
        *cases.mdpsolver_settings(arrays, discount),
    ]
    peer = timing.fastest_accurate(settings, is_accurate)
    entries = [cases.ours(given, discount=discount) for given in (arrays, arrays.shuffled())]
    ours, shuffled, theirs = timing.take_turns([*entries, peer])
    timing.row(
        *(name, f"{len(arrays.rewards):,}", discount, timing.milliseconds(ours)),
        *(timing.milliseconds(theirs), peer.name, f"{theirs / ours:.1f}", f"{shuffled / ours:.1f}"),
    )
    return theirs / ours


def table(models):
    timing.header("Model", "States", "Discount", "ms", "Peer ms", "Best peer", "Ratio", "Shuffled")
    # A process for each model, because a peer's OpenMP threads would not survive a later fork.
    ratios = [timing.in_child(lambda _, case=case: compare(*case)) for case in models]
    print(f"\nGeometric mean {timing.geometric_mean(ratios):.1f}, least {min(ratios):.1f}.\n")


def run():
    table(
        (name, cases.Arrays.of(getattr(vf.gallery, name)(size, discount)), discount)
        for name, sizes in SIZES.items()
        for size, discount in zip(sizes, (0.95, 0.999), strict=True)
    )
    table(
        (family.__name__, family(), discount)
        for family in other_families.FAMILIES
        for discount in (0.95, 0.999)
    )
