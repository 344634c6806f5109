"""The average per step at an error of 1e-6, against mdpsolver."""

import numpy as np

import valuefn as vf
from benchmarks import mdp_cases as cases
from benchmarks import timing

SIZES = {
    "garnet": 50_000,
    "queues": 100,
    "inventory": 1500,
    "savings": 200,
    "replacement": 20_000,
    "dense": 300,
}


def compare(name, arrays):
    best = vf.solve(vf.MDP(*arrays, average=True))

    def is_accurate(result):
        """mdpsolver reports no gain, so its policy is what is checked."""
        choices = np.array(result.getPolicy())
        actions = np.argmax(np.isfinite(arrays.rewards).cumsum(axis=1) > choices[:, None], axis=1)
        return vf.evaluate(best.model, actions).value >= best.value - cases.ERROR

    peer = timing.fastest_accurate(
        cases.mdpsolver_settings(arrays, 0.99, "average"), is_accurate, 10.0
    )
    if peer is None:
        return timing.row(
            name,
            f"{len(arrays.rewards):,}",
            timing.milliseconds(best.seconds),
            "none in 10 s",
            "",
            "",
        )
    ours, theirs = timing.take_turns([cases.ours(arrays, average=True), peer])
    times = map(timing.milliseconds, (ours, theirs))
    return timing.row(name, f"{len(arrays.rewards):,}", *times, peer.name, f"{theirs / ours:.1f}")


def run():
    timing.header("Model", "States", "ms", "Peer ms", "Best setting", "Ratio")
    for name, size in SIZES.items():
        arrays = cases.Arrays.of(getattr(vf.gallery, name)(size, 0.96))
        timing.in_child(lambda _, name=name, arrays=arrays: compare(name, arrays))
