"""Steps per second of the learners, against the same algorithms in JAX and MushroomRL."""

import time
import tracemalloc

import gymnasium
import numpy as np

import valuefn as vf
from benchmarks import learning_peers as peers
from benchmarks.timing import Entry, header, row, take_turns
from valuefn.gallery.learning import MOUNTAIN_CAR_BOX, mountain_car

_REALS = np.float64, np.float32
_MUSHROOM_STEPS = 3000


def compare(name, steps, ours, scans, mushroom=None):
    """The peer's figure is for the quicker of its two precisions."""
    calls = [lambda _: ours(), *scans, *filter(None, [mushroom])]
    times = take_turns([Entry("", lambda: None, call) for call in calls], budget=10)
    own, scan = steps / times[0], steps / min(times[1 : 1 + len(scans)])
    slow = mushroom and _MUSHROOM_STEPS / times[-1]
    rest = (f"{slow / 1e6:.3g}", f"{own / slow:,.0f}") if slow else ("", "")
    row(name, f"{steps:,}", f"{own / 1e6:.3g}", f"{scan / 1e6:.3g}", f"{own / scan:.2g}", *rest)


def q_learning(name, steps, with_mushroom=False):
    env = gymnasium.make(name)
    model = vf.MDP.from_gymnasium(env, discount=0.99)
    compare(
        f"Q-learning, {name}",
        steps,
        lambda: vf.learn.q_learning(model, steps=steps, step_size=0.1, epsilon=0.1, seed=0),
        [peers.q_learning(env, steps, 0.99, 0.1, 0.1, real) for real in _REALS],
        with_mushroom and peers.mushroom_q_learning(model, _MUSHROOM_STEPS, 0.1, 0.1),
    )


def random_log(n_states, steps):
    rng = np.random.default_rng(0)
    path, ended = rng.integers(n_states, size=steps + 1), rng.random(steps) < 0.01
    return vf.Transitions(path[:-1], None, rng.random(steps), path[1:], ended, n_states=n_states)


def td(n_states, steps):
    data = random_log(n_states, steps)
    scans = [peers.td(data, 0.99, 0.1, real) for real in _REALS]

    def ours():
        return vf.learn.td(data, discount=0.99, step_size=0.1)

    assert np.allclose(np.nan_to_num(ours().values), scans[0]())
    compare(f"TD(0) on a log, {n_states:,} states", steps, ours, scans)


def car(lam, steps, tilings=8, tiles=8, with_mushroom=False):
    world, features = mountain_car(), vf.features.Tiles(*MOUNTAIN_CAR_BOX, tiles, tilings)
    settings = lam, 0.5 / tilings, tilings, tiles
    scans = [peers.mountain_car(steps, *settings, real) for real in _REALS]

    def ours():
        return vf.learn.sarsa(
            world, steps=steps, features=features, lam=lam, step_size=settings[1], epsilon=0, seed=0
        )

    assert 0.8 < ours().lengths.size / scans[0]() < 1.25
    mushroom = with_mushroom and peers.mushroom_mountain_car(_MUSHROOM_STEPS, *settings)
    compare(f"SARSA({lam:g}), mountain car, {tilings} tilings", steps, ours, scans, mushroom)


def network(dimensions, hidden, steps):
    rng = np.random.default_rng(0)
    path, ended = rng.uniform(-1, 1, (steps + 1, dimensions)), rng.random(steps) < 0.01
    data = vf.Transitions(path[:-1], None, path[:-1].sum(axis=1), path[1:], ended)
    net = vf.features.Network(hidden, low=[-1] * dimensions, high=1, scale=1)
    net = net.prepared(path, data.rewards)
    scans = [peers.network(data, net.weights, 0.9, 1e-3, real) for real in _REALS]

    def ours():
        return vf.learn.td(data, discount=0.9, features=net, step_size=1e-3)

    assert np.allclose(ours().weights[-2], scans[0]()[2], atol=1e-6)
    compare(f"TD(0), {dimensions}-{hidden}-1 network", steps, ours, scans)


def run():
    header("Job", "Steps", "Ours, M/s", "JAX, M/s", "Ratio", "MushroomRL, M/s", "Ratio")
    q_learning("FrozenLake8x8-v1", 2_000_000, with_mushroom=True)
    q_learning("Taxi-v4", 2_000_000)
    q_learning("CliffWalking-v1", 20_000)
    td(100, 10_000_000)
    td(1_000_000, 10_000_000)
    td(100, 20_000)
    car(0.9, 200_000, with_mushroom=True)
    car(0.9, 100_000, tilings=16, tiles=12)
    car(0.0, 200_000)
    network(4, 32, 300_000)
    network(10, 128, 100_000)
    print()
    scaling()


def scaling():
    header("States in the table", "TD(0.9), ns a step")
    data = random_log(100, 2_000_000)
    for n_states in 100, 10_000, 1_000_000:
        columns = data.states, None, data.rewards, data.next_states, data.terminated
        wide = vf.Transitions(*columns, n_states=n_states)
        entry = Entry("", lambda wide=wide: wide, lambda x: vf.learn.td(x, discount=0.99, lam=0.9))
        row(f"{n_states:,}", f"{take_turns([entry], 0.2)[0] / len(data) * 1e9:.3g}")
    print()
    header("Rows streamed", "Seconds", "Peak MB")
    for pieces in 10, 50:
        tracemalloc.start()
        began, estimate = time.perf_counter(), vf.learn.td(data, discount=0.99, lam=0.9)
        for _ in range(pieces - 1):
            estimate = estimate.update(data)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        row(f"{estimate.steps:,}", f"{time.perf_counter() - began:.2g}", f"{peak:.2g}")
