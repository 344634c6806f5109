"""Plots show the result's own numbers, on the caller's axes."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from shown_results import MAKERS, result

import valuefn as vf
from valuefn.display.plotting import pictures_of


def drawn(item, kind=None, **options):
    ax = Figure().subplots()
    assert vf.plot(item, kind, ax=ax, **options) is ax
    return ax


@pytest.mark.parametrize("name", MAKERS)
def test_every_picture_of_every_result_draws(name):
    for kind, picture in pictures_of(result(name)).items():
        if picture.suits(result(name)):
            ax = drawn(result(name), kind)
            ax.figure.draw_without_rendering()
            assert ax.get_title("left")
            assert ax.has_data() or ax.texts


def test_a_map_has_the_first_field_across():
    solution = result("queues")
    grid = solution.values.reshape(21, 21)
    assert_array_equal(drawn(solution, "value").collections[0].get_array(), grid.T)
    assert_array_equal(
        drawn(solution, "value", x="second", y="first").collections[0].get_array(), grid
    )
    ax = drawn(solution, "value", at={"first": 3})
    assert_array_equal(ax.lines[0].get_ydata(), grid[3])
    assert (ax.get_title("left"), ax.get_xlabel()) == ("Value at first = 3", "second")


def test_a_policy_over_time_and_at_one_step():
    solution = result("horizon")
    assert_array_equal(drawn(solution).collections[0].get_array(), solution.policy.T)
    assert_array_equal(drawn(solution, t=9).lines[0].get_ydata(), solution.policy[9])


def test_limits_and_bands_are_where_they_belong():
    dashed = [line for line in drawn(result("pendulum")).lines if line.get_linestyle() == "--"]
    assert [line.get_ydata()[0] for line in dashed] == [-4, 4]
    estimates = result("filter")
    band = drawn(estimates, components=[1], observations=np.ones(80)).collections[0].get_paths()[0]
    top = estimates.means[:, 1] + 1.96 * estimates.covariances[:, 1, 1] ** 0.5
    assert_allclose(band.vertices[:, 1].max(), top.max(), rtol=1e-4)


def test_a_long_line_keeps_its_spikes():
    means = np.zeros((100_001, 1))
    means[54_321] = 7
    heights = drawn(vf.StateEstimates(means, None, 0.0)).lines[0].get_ydata()
    assert heights.max() == 7
    assert heights.size < 5000


def test_labels_are_not_taken_for_formulas():
    model = vf.MDP(
        [np.eye(2)] * 2,
        [[0, 1], [1, 0]],
        horizon=2,
        states=[r"$\bad{$", "b"],
        actions=["_a", "$1-$2"],
    )
    ax, file = drawn(vf.solve(model)), io.StringIO()
    ax.figure.savefig(file, format="svg")  # it would fail to parse the first state
    assert [text.get_text() for text in ax.get_legend().texts] == [" _a", r"\$1-\$2"]


def test_bad_choices_are_refused():
    solution = result("queues")
    with pytest.raises(vf.ModelError, match="Choose from policy, value"):
        drawn(solution, "graph")
    with pytest.raises(vf.ModelError, match="The fields are first, second"):
        drawn(solution, x="third")
    with pytest.raises(vf.ModelError, match="No state has first = 99"):
        drawn(solution, at={"first": 99})
    with pytest.raises(TypeError, match="components= does not apply"):
        drawn(solution, components=[0])
    with pytest.raises(TypeError, match="not a MDP"):
        drawn(solution.model)


def test_an_end_with_a_name_is_left_off_the_map():
    states = [(0, 0), (0, 1), (1, 0), (1, 1), "done"]
    model = vf.MDP([np.eye(5)[[4] * 5]], [1, 2, 3, 4, 0], discount=1, states=states)
    assert_allclose(drawn(vf.solve(model), "value").collections[0].get_array(), [[1, 3], [2, 4]])


def test_a_bar_is_full_only_where_a_limit_leaves_no_room():
    model = vf.MDP([np.eye(1)], [1], discount=0.5, start=0)
    limits = [vf.Limit([[use]], per_step=most) for use, most in [(1, 4), (-4, -2), (-1, 0), (0, 0)]]
    bars = drawn(vf.solve(model, limits=limits), "budgets").patches
    assert_allclose([bar.get_width() for bar in bars], [25, 50, 0, 100])
