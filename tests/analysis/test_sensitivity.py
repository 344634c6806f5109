"""Sweeps, against closed forms and against cold solves."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf


def sell_or_keep(price, discount=0.9, rents=(1.0, 2.0, 2.001)):
    """Selling beats a rent for ever where the price passes ``rent / (1 - discount)``."""
    size = len(rents) + 1
    sold = np.eye(size)[[-1] * size]
    rewards = [*([rent, price] for rent in rents), [0, 0]]
    return vf.MDP([np.eye(size), sold], rewards, discount=discount, actions=["keep", "sell"])


def assert_found(sweep, truth):
    assert_allclose(sweep.breakpoints, truth, rtol=1e-6)
    assert (sweep.brackets[:, 0] <= truth).all()
    assert (sweep.brackets[:, 1] >= truth).all()
    assert len(sweep.policies) == len(truth) + 1


# The grid falls on breakpoints, the workers' stretches meet at one, and the range ends on one.
@pytest.mark.parametrize(
    ("low", "high", "points"), [(0.3, 31, 25), (0, 40, 25), (0, 40, 2), (5, 35, 7)]
)
def test_breakpoints_in_a_price_are_the_closed_form(low, high, points):
    sweep = vf.sensitivity(sell_or_keep, low, high, points=points)
    assert_found(sweep, [10, 20, 20.01])
    assert [int(policy[:3].sum()) for policy in sweep.policies] == [0, 1, 2, 3]
    assert sweep.resolution < 1e-5
    assert "in 0, keep -> sell" in str(sweep)


def test_breakpoints_in_the_discount_are_the_closed_form():
    sweep = vf.sensitivity(lambda discount: sell_or_keep(8, discount), 0.1, 0.99)
    assert_found(sweep, [1 - 2.001 / 8, 1 - 2 / 8, 1 - 1 / 8])


def test_a_tie_at_the_edge_or_throughout_is_no_change():
    assert vf.sensitivity(sell_or_keep, 10, 20).breakpoints.size == 0
    assert vf.sensitivity(vf.gallery.gridworld, 0.86, 0.99, points=60).breakpoints.size == 0


def test_an_action_that_becomes_allowed_is_a_change():
    def build(size):
        return vf.MDP([np.eye(1)] * 2, [[0, 1 if size > 0.37 else -np.inf]], discount=0.5)

    assert_found(vf.sensitivity(build, 0, 1), [0.37])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "criterion", [{"discount": 0.9}, {"horizon": 4}, {"average": True}], ids=str
)
def test_each_stretch_has_the_policy_of_a_cold_solve(seed, criterion):
    rng = np.random.default_rng(seed)
    moves, (base, slope) = rng.dirichlet(np.ones(8), (8, 3)), rng.normal(size=(2, 8, 3))

    def build(size):
        return vf.MDP(moves, base + size * slope, **criterion)

    sweep = vf.sensitivity(build, -1, 1)
    assert sweep.breakpoints.size
    assert sweep.resolution < 1e-5
    for (left, right), policy in zip(
        pairwise([-1, *sweep.breakpoints, 1]), sweep.policies, strict=True
    ):
        for at in left + 0.05 * (right - left), right - 0.05 * (right - left):
            assert_array_equal(vf.solve(build(at)).policy, policy)
            assert sweep.policy_at(at) is policy


@pytest.mark.parametrize("gallery_model", [vf.gallery.garnet, vf.gallery.replacement])
def test_warm_solves_of_a_larger_model_agree_with_cold_ones(gallery_model):
    model = gallery_model(400, 0.9)
    sweep = vf.sensitivity(lambda discount: model.replace(discount=discount), 0.9, 0.99, points=9)
    for at, value in zip(sweep.parameters[::5], sweep.values[::5], strict=True):
        assert value == pytest.approx(vf.solve(model.replace(discount=at)).value, abs=1e-6)
    assert_array_equal(sweep.policies[-1], vf.solve(model.replace(discount=0.99)).policy)


def assert_same_with(executor):
    alone, shared = (
        vf.sensitivity(lambda price: sell_or_keep(price), 0.3, 31, points=50, executor=each)
        for each in (None, executor)
    )
    assert_array_equal(shared.breakpoints, alone.breakpoints)
    assert_array_equal(shared.policies, alone.policies)


def test_threads_give_the_same_sweep():
    with ThreadPoolExecutor(2) as pool:
        assert_same_with(pool)


def test_processes_take_a_lambda():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        sweep = vf.sensitivity(
            lambda pay: vf.gallery.forest(2, 0.5, pay, 2, 0), 0, 3, executor=pool
        )
    assert_found(sweep, [4 / 3])


def test_dask_gives_the_same_sweep():
    distributed = pytest.importorskip("distributed")
    options = {
        "processes": False,
        "dashboard_address": "127.0.0.1:0",
        "host": "127.0.0.1",
        "protocol": "tcp",
    }
    with distributed.Client(n_workers=1, **options) as client:
        assert_same_with(client.get_executor())


def test_bad_input_is_refused():
    with pytest.raises(vf.ModelError, match="low must be below high"):
        vf.sensitivity(sell_or_keep, 1, 1)
    with pytest.raises(vf.ModelError, match=r"At 1\.5: discount must be"):
        vf.sensitivity(lambda discount: sell_or_keep(1, discount), 0.5, 2.5)
    with pytest.raises(vf.ModelError, match="only if these stay the same"):
        vf.sensitivity(lambda size: vf.gallery.forest(int(size), 0.9), 3, 9)
    with pytest.raises(TypeError, match="must return an MDP"):
        vf.sensitivity(lambda size: None, 0, 1)


def test_a_huge_penalty_elsewhere_widens_the_brackets_of_slow_changes():
    def build(price):
        rewards = [[0, price - 0.5], [0, 1e-3 * (price - 0.49)], [-1e9, -1e9]]
        return vf.MDP([np.eye(3)] * 2, rewards, discount=0.5)

    sweep = vf.sensitivity(build, 0, 1)
    for state, truth in enumerate([0.5, 0.49]):
        change = [policy[state] for policy in sweep.policies].index(1) - 1
        assert sweep.brackets[change, 0] <= truth <= sweep.brackets[change, 1]


def test_the_discount_may_run_up_to_1_where_some_total_is_infinite():
    moves = [np.eye(3), np.eye(3)[[0, 2, 2]]]
    model = vf.MDP(moves, costs=[[1, 1], [1, 25], [0, 0]], discount=1, start=1)
    assert_found(vf.sensitivity(lambda discount: model.replace(discount=discount), 0.1, 1), [0.96])


def test_warm_solves_on_shared_rows_agree_with_cold_ones():
    model = vf.gallery.garnet(400, 0.9)

    def build(fee):
        return model.replace(rewards=model.rewards - fee * (np.arange(model.n_actions) == 0))

    sweep = vf.sensitivity(build, 0, 1, points=9, resolution=1)
    assert_allclose(sweep.values, [vf.solve(build(at)).value for at in sweep.parameters], rtol=1e-7)
