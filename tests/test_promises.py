"""What every solver promises, beyond its bounds."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exact import METHODS
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e9, 1e200])
def test_units_do_not_matter(method, scale):
    model = vf.gallery.garnet(200, 0.99, branching=2)
    plain = vf.solve(model, method=method)
    scaled = vf.solve(model.replace(rewards=scale * model.rewards), method=method)
    assert_array_equal(scaled.policy, plain.policy)
    assert_allclose(scaled.values / scale, plain.values, rtol=3e-8)


@pytest.mark.parametrize("horizon", [None, 5])
def test_values_beyond_floating_point_are_refused(horizon):
    with pytest.raises(vf.ModelError, match="too large"):
        vf.solve(vf.MDP([np.eye(2)], [1e308, 0], discount=0.999, horizon=horizon))


@pytest.mark.parametrize("method", METHODS)
def test_with_no_time_the_best_so_far_comes_back_with_bounds(method):
    model = vf.gallery.queues(30, 0.999)
    hurried = vf.solve(model, method=method, time_limit=0)
    assert not hurried.converged
    assert np.abs(hurried.values - vf.solve(model).values).max() <= hurried.error_bound


def test_a_tolerance_out_of_reach_raises_with_the_solution():
    with pytest.raises(vf.ConvergenceError, match="reachable") as caught:
        vf.solve(vf.gallery.forest(3, horizon=50), tol=1e-20)
    assert not caught.value.solution.converged


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"method": "simplex"}, vf.ModelError),
        ({"tol": -1}, vf.ModelError),
        ({"max_iter": 0}, vf.ModelError),
        ({"threads": 0}, vf.ModelError),
        ({"initial": [1, 2]}, vf.ModelError),
        ({"initial": [1, 2, np.nan]}, vf.ModelError),
        ({"epsilon": 1}, TypeError),
    ],
)
def test_bad_options_are_refused(options, error):
    with pytest.raises(error, match=next(iter(options))):
        vf.solve(vf.gallery.forest(3, 0.9), **options)


def test_a_table_of_values_too_large_to_hold_is_refused():
    with pytest.raises(vf.ModelError, match="horizon of 10,000,000,000"):
        vf.solve(vf.gallery.forest(3, horizon=10**10))


def test_progress_is_reported_up_to_the_end():
    reports = []
    solution = vf.solve(vf.gallery.queues(30, 0.99), progress=reports.append)
    assert [report.iterations for report in reports] == list(range(1, solution.iterations + 1))
    assert (reports[-1].fraction, reports[-1].error_bound) == (1, solution.error_bound)


def test_long_work_draws_a_bar_on_standard_error(capsys):
    vf.solve(vf.gallery.maze(60, 1 - 1e-9), "value_iteration", time_limit=1, progress=True)
    printed = capsys.readouterr()
    assert "error at most" in printed.err
    assert not printed.out


def large_value(_=None):
    return vf.solve(vf.gallery.garnet(20_000, 0.9), threads=2).value


def test_calls_from_several_threads_agree():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(large_value, range(8))) == {large_value()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_threads_too():
    value = large_value()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(large_value).get(timeout=120) == value


@pytest.mark.parametrize(
    "method", ["value_iteration", "modified_policy_iteration", "linear_program"]
)
def test_ctrl_c_stops_work_that_would_take_hours(method):
    model = vf.gallery.garnet(40_000, 1 - 1e-9, branching=3 if method == "linear_program" else 1)
    # Python drops an interrupt that lands in one of the compiler's clean-up callbacks.
    vf.solve(vf.gallery.garnet(200, 0.99, branching=1), method=method)
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        vf.solve(model, method=method, time_limit=60)


def test_importing_the_package_or_asking_for_help_loads_nothing_heavy():
    code = "import sys, valuefn.cli; print({'numpy', 'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_public_name_exists():
    assert all(getattr(vf, name) is not None for name in vf.__all__)
