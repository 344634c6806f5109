import pickle
import signal
import subprocess
import sys
import threading

import control
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf

EYE = np.eye(2)


def test_a_system_keeps_its_own_copies_and_a_variant_shares_them():
    A = np.ones((3, 2, 2))
    system = vf.LinearSystem(A, [0, 1], [1, 0], offset=[1, 2], process_noise=[1, 4])
    A[:] = 0
    variant = system.replace(offset=None, observation_noise=2)
    assert variant.A.all()
    assert np.shares_memory(variant.A, system.A)
    assert (variant.B.shape, variant.C.shape, variant.offset.tolist()) == ((2, 1), (1, 2), [0, 0])
    assert_array_equal(pickle.loads(pickle.dumps(variant)).process_noise, np.diag([1, 4]))
    with pytest.raises(ValueError, match="read-only"):
        system.A[0] = 0
    with pytest.raises(vf.ModelError, match="B has shape"):
        system.replace(A=np.eye(3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"A": np.ones((2, 3))}, r"A has shape \(2, 3\), but \(n, n\)"),
        ({"A": [1, 2]}, r"A has shape \(2,\)"),
        ({"B": np.ones((3, 1))}, r"B has shape \(3, 1\), but \(2, m\).*A has 2 rows"),
        ({"C": np.ones((1, 3))}, r"C has shape \(1, 3\), but \(p, 2\)"),
        (
            {"C": [1, 0], "observation_noise": EYE},
            r"observation_noise has shape \(2, 2\), but \(1, 1\)",
        ),
        ({"observation_noise": 1}, "without C"),
        ({"offset": [1, 2, 3]}, r"offset has shape \(3,\), but \(2,\)"),
        ({"initial_mean": EYE}, "initial_mean has a time axis"),
        ({"A": [[1, np.nan], [0, 1]]}, r"A\[0, 1\] is nan"),
        ({"B": [1j, 0]}, "B must be.*real"),
        ({"process_noise": [[1, 2], [2, 1]]}, "process_noise is not positive semidefinite.*-1"),
        ({"process_noise": [[1e18, 2], [2, 1e-18]]}, "not positive semidefinite"),
        ({"process_noise": [[0, 1e-9], [1e-9, 1]]}, "not positive semidefinite"),
        ({"process_noise": [EYE, -1e-18 * EYE]}, "process_noise at step 1 is not positive"),
        ({"initial_cov": [[1e-18, 1e-19], [0, 1e-18]]}, "initial_cov is not symmetric"),
    ],
)
def test_a_bad_matrix_is_named(arguments, message):
    with pytest.raises(vf.ModelError, match=message):
        vf.LinearSystem(**{"A": EYE, **arguments})


def test_sampling_a_double_integrator_gives_its_closed_form():
    dt = 0.3
    system = vf.LinearSystem.from_continuous(
        [[0, 1], [0, 0]], [0, 1], dt=dt, offset=[0, -9.81], process_noise=[0, 2]
    )
    assert_allclose(system.A, [[1, dt], [0, 1]])
    assert_allclose([system.B[:, 0], system.offset / -9.81], [[dt**2 / 2, dt]] * 2)
    assert_allclose(system.process_noise / 2, [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])


def test_a_stiff_system_is_sampled_accurately_in_any_units():
    A, x = np.array([[-1e4, 1], [2, -0.5]]), np.array([1e-9, 1e9])
    system = vf.LinearSystem.from_continuous(A * np.outer(x, 1 / x), x, dt=1, process_noise=x**2)
    power, settled = scipy.linalg.expm(A), scipy.linalg.solve_continuous_lyapunov(A, -EYE)
    assert_allclose(system.A * np.outer(1 / x, x), power, rtol=1e-9)
    assert_allclose(system.B[:, 0] / x, np.linalg.solve(A, (power - EYE).sum(axis=1)), rtol=1e-9)
    assert_allclose(
        system.process_noise / np.outer(x, x), settled - power @ settled @ power.T, rtol=1e-9
    )


def test_a_varying_system_is_sampled_step_by_step():
    system = vf.LinearSystem.from_continuous([[[-1]], [[-2]]], 1, dt=1)
    assert_allclose(system.B.ravel(), [1 - np.exp(-1), (1 - np.exp(-2)) / 2])


@pytest.mark.parametrize(
    ("make", "back"), [(control.ss, "to_control"), (scipy.signal.StateSpace, "to_scipy")]
)
def test_state_space_objects_convert_both_ways(make, back):
    matrices = np.array([[0, 1], [-2, -0.3]]), np.array([[0], [1.0]]), EYE[:1], np.zeros((1, 1))
    system = vf.LinearSystem.from_state_space(make(*matrices), dt=0.1)
    A, B, *_ = scipy.signal.cont2discrete(matrices, 0.1)
    assert_allclose(np.hstack([system.A, system.B]), np.hstack([A, B]))
    theirs = getattr(system, back)(0.1)
    assert theirs.dt == 0.1
    assert_array_equal(vf.LinearSystem.from_state_space(theirs).A, system.A)
    with pytest.raises(vf.ModelError, match="continuous"):
        vf.LinearSystem.from_state_space(make(*matrices))
    with pytest.raises(vf.ModelError, match="already sampled"):
        vf.LinearSystem.from_state_space(theirs, dt=0.2)
    with pytest.raises(vf.ModelError, match="D is not zero"):
        vf.LinearSystem.from_state_space(make(*matrices[:3], [[1.0]]), dt=0.1)
    with pytest.raises(vf.ModelError, match="no offset"):
        getattr(system.replace(offset=1), back)()


def test_gains_follow_the_conventions_of_python_control():
    system = vf.LinearSystem(
        [[1, 0.2], [0.1, 1]], [0, 1], [1, 0], process_noise=1, observation_noise=2
    )
    cross = np.array([[0.3], [0.1]])
    solution = vf.solve(vf.LQR(system, state_cost=1, action_cost=2, cross_cost=cross))
    gain, cost_to_go, _ = control.dlqr(system.to_control(), EYE, 2, cross)
    assert_allclose(solution.gain, gain)
    assert_allclose(solution.cost_to_go, cost_to_go)
    predictor, *_ = control.dlqe(system.A, EYE, system.C, EYE, 2)
    assert_allclose(vf.steady_state_filter(system).predictor_gain, predictor)


@pytest.mark.parametrize(
    ("use", "other"),
    [
        ("vf.solve(vf.LQR(vf.LinearSystem(1, 1), state_cost=1, action_cost=1))", "mdp"),
        ("vf.solve(vf.MDP([[[1.0]]], [1.0], discount=0.5))", "linear"),
    ],
)
def test_using_one_family_imports_no_other(use, other):
    code = f"import sys, valuefn as vf; {use}; print('valuefn.{other}' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("series", [1, 4])
def test_ctrl_c_stops_a_filter_that_would_take_minutes(series):
    system = vf.LinearSystem(
        0.5 * np.eye(300), C=np.ones(300), process_noise=1, observation_noise=1
    )
    observations = np.zeros((series, 200_000, 1))
    vf.kalman_filter(system, observations[:, :2])
    observations[np.random.default_rng(0).random(observations.shape) < 0.5] = np.nan
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        vf.kalman_filter(system, observations, covariances=False)


def test_the_example_goes_from_trials_to_a_working_loop(root):
    printed = subprocess.check_output(
        [sys.executable, root / "examples" / "trials_to_controller.py"], text=True
    )
    assert "the residuals look like noise" in printed
    costs = [float(line.split()[-1]) for line in printed.splitlines() if line.startswith("cost")]
    assert len(costs) == 4
    assert_allclose(costs, costs[0], rtol=0.1)
