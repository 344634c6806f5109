"""Redraw figure 7.2 of Sutton and Barto (2018): n-step TD on the 19-state random walk.

Usage: python examples/random_walk.py [random_walk.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import valuefn as vf
from valuefn.gallery.learning import random_walk

RUNS, EPISODES = 100, 10
STEP_SIZES = 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0

model, policy = random_walk(19), {}
exact = vf.evaluate(model, policy).values
data = vf.simulate(model, policy, RUNS * EPISODES)
ends = np.cumsum(data.lengths)
episodes = [data[start:end] for start, end in zip(ends - data.lengths, ends, strict=True)]


def errors(run, n_steps, step_size):
    """Yield the root mean square error after each episode. The book starts every value at 0."""
    estimate = None
    for episode in episodes[run * EPISODES : (run + 1) * EPISODES]:
        if estimate is None:
            estimate = vf.learn.td(episode, discount=1, n_steps=n_steps, step_size=step_size)
        else:
            estimate = estimate.update(episode)
        yield np.sqrt(np.mean((np.nan_to_num(estimate.values) - exact)[1:-1] ** 2))


figure = Figure(layout="constrained")
axes = figure.subplots()
for n_steps in 1, 2, 4, 8, 16, 32, 64:
    means = [np.mean([list(errors(run, n_steps, s)) for run in range(RUNS)]) for s in STEP_SIZES]
    axes.plot(STEP_SIZES, means, label=f"n = {n_steps}")
    print(f"n = {n_steps}: {min(means):.3f} at step size {STEP_SIZES[np.argmin(means)]}")
axes.set(xlabel="Step size", ylabel="RMS error over the first 10 episodes", ylim=(0.25, 0.55))
axes.legend()
figure.savefig(sys.argv[1] if sys.argv[1:] else "random_walk.png")
