"""Backward induction over 100 steps, against QuantEcon. mdpsolver has no finite horizon."""

import numpy as np
from quantecon.markov import backward_induction

import valuefn as vf
from benchmarks import mdp_cases as cases
from benchmarks import timing
from benchmarks.discounted import SIZES

STEPS, DISCOUNT = 100, 0.999


def run():
    timing.header("Model", "States", "ms", "QuantEcon ms", "Ratio")
    for name, size in [*((name, sizes[1]) for name, sizes in SIZES.items()), ("garnet", 50)]:
        arrays = cases.Arrays.of(getattr(vf.gallery, name)(size, DISCOUNT))
        entries = [cases.ours(arrays, discount=DISCOUNT, horizon=STEPS)] + [
            timing.Entry(form, lambda m=model: m, lambda m: backward_induction(m, STEPS)[0])
            for form, model in cases.quantecon_models(arrays, DISCOUNT)
        ]
        results = [entry.once()[1] for entry in entries]
        assert all(np.abs(result - results[0]).max() < cases.ERROR for result in results)
        ours, *theirs = timing.take_turns(entries)
        times = map(timing.milliseconds, (ours, min(theirs)))
        timing.row(name, f"{len(arrays.rewards):,}", *times, f"{min(theirs) / ours:.1f}")
