import signal
import threading

import numpy as np
import pytest

import valuefn as vf
from valuefn.gallery.learning import MOUNTAIN_CAR_BOX, mountain_car

FOREST, TILES = vf.gallery.forest(3, discount=0.9), vf.features.Tiles(*MOUNTAIN_CAR_BOX)
CYCLE = vf.ImplicitMDP(lambda state, move: [(1, 1 - state, 1)], [0], start=0, discount=1)


def predict(size):
    states = np.arange(min(size, 3_000_000) + 1) % 3
    data = vf.Transitions(states[:-1], None, states[1:], states[1:], states[1:] < 0)
    return vf.learn.td(data, discount=0.9, features=np.ones((3, 100_000)))


@pytest.mark.parametrize(
    "work",
    [
        lambda size: vf.learn.q_learning(FOREST, steps=size),
        lambda size: vf.learn.sarsa(mountain_car(), steps=size, features=TILES),
        lambda size: vf.simulate(CYCLE, lambda state: 0, steps=size),
        predict,
    ],
)
def test_ctrl_c_stops_work_that_would_take_hours(work):
    work(5)  # Python drops an interrupt that lands in one of the compiler's callbacks
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        work(10**13)
