import numpy as np
import pytest
from brute_force import random_model, random_system
from numpy.testing import assert_array_equal

import valuefn as vf


def round_trip(item, folder, **changes):
    vf.save(item, folder / "item.npz")
    return vf.load(folder / "item.npz", **changes)


@pytest.mark.parametrize("steps", [None, 3])
def test_a_system_comes_back_bit_for_bit(steps, tmp_path):
    system = random_system(np.random.default_rng(0), 3, 1, 2, steps).replace(B=None)
    twin = round_trip(system, tmp_path)
    assert twin.B is None
    for name in (
        "A",
        "C",
        "offset",
        "process_noise",
        "observation_noise",
        "initial_mean",
        "initial_cov",
    ):
        assert_array_equal(getattr(twin, name), getattr(system, name), strict=True)


@pytest.mark.parametrize("kind", [vf.LQR, vf.LQG])
@pytest.mark.parametrize(("horizon", "varying"), [(None, False), (1, False), (4, True)])
def test_solutions_come_back_with_their_models(kind, horizon, varying, tmp_path):
    model = random_model(np.random.default_rng(1), 3, 2, horizon, varying, kind, discount=0.9)
    best = vf.solve(model)
    assert_array_equal(vf.solve(round_trip(model, tmp_path)).feedforward, best.feedforward)
    for solution in (best, vf.evaluate(model, 0.9 * best.gain)):
        twin = round_trip(solution, tmp_path)
        assert (type(twin), repr(twin)) == (type(solution), repr(solution))
        assert_array_equal(twin.act([1, 2, 3]), solution.act([1, 2, 3]))
        if kind is vf.LQG:
            assert_array_equal(twin.controller().step([1, 2]), solution.controller().step([1, 2]))


def test_a_loaded_model_takes_another_criterion_and_nothing_else(tmp_path):
    model = vf.LQR(vf.LinearSystem(1, 1), state_cost=1, action_cost=1, discount=0.5, target=2)
    changed = round_trip(model, tmp_path, horizon=5)
    assert (changed.horizon, changed.discount, changed.target) == (5, 1.0, 2)
    with pytest.raises(vf.ModelError, match="LQR, to which average does not apply"):
        round_trip(model, tmp_path, average=True)


@pytest.mark.parametrize(
    ("member", "replacement"),
    [
        ("gain", np.zeros((2, 2))),
        ("model.system.B", np.zeros((1, 5, 1))),
        ("model.system.initial_cov", -np.ones((1, 2, 2))),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(member, replacement, tmp_path):
    vf.save(vf.solve(random_model(np.random.default_rng(2), 2, 1)), tmp_path / "item.npz")
    with np.load(tmp_path / "item.npz") as file:
        members = dict(file)
    assert member in members
    np.savez(tmp_path / "item.npz", **members | {member: replacement})
    with pytest.raises(vf.ModelError, match="damaged"):
        vf.load(tmp_path / "item.npz")
