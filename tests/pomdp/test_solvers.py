import _thread
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from belief_trees import graph_value, random_arrays, random_model, tree_value
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf

TIGER = 19.37136837


def holds(solution, value, error=1e-8):
    return solution.lower - error <= value <= solution.upper + error


@pytest.mark.parametrize("method", ["auto", "exact", "qmdp", "fib"])
def test_every_method_brackets_the_tiger(method):
    solution = vf.solve(vf.gallery.tiger(), method)
    assert holds(solution, TIGER)
    assert solution.value == solution.lower == pytest.approx(TIGER, rel=1e-4)
    assert solution.converged == (method in ("auto", "exact"))
    assert [solution.act(belief) for belief in ([0.5, 0.5], "tiger-left")] == [
        "listen",
        "open-right",
    ]


def test_the_exact_tiger_has_the_published_nine_vectors_and_closes():
    model = vf.gallery.tiger()
    solution = vf.solve(model, "exact")
    assert solution.alpha_vectors.shape == (9, 2)
    assert graph_value(model, solution.policy_graph) == pytest.approx(TIGER, abs=1e-7)
    assert vf.solve(model.replace(discount=1, horizon=7)).value == pytest.approx(6.246349875)


@pytest.mark.parametrize("seed", range(25))
def test_a_horizon_agrees_with_brute_force(seed):
    arrays, discount = random_arrays(seed), (1.0, 0.8)[seed % 2]
    model, best = random_model(seed, discount=discount, horizon=4), tree_value(arrays, discount, 4)
    assert vf.solve(model).value == pytest.approx(best, abs=1e-9)
    for method in "exact", "point_based", "qmdp", "fib":
        solution = vf.solve(model, method, max_iter=(None, 2)[seed % 3 == 0])
        achieved = tree_value(arrays, discount, 4, solution.act)
        assert solution.lower <= achieved <= best + 1e-12 <= solution.upper + 1e-12
        assert holds(vf.evaluate(model, solution), achieved, 1e-12)


@pytest.mark.parametrize("known", [None, [0, 1]])
@pytest.mark.parametrize(("discount", "horizon"), [(1, 2), (1, 40), (0.5, 12)])
def test_point_based_closes_its_bounds_over_a_horizon(discount, horizon, known):
    tiger = vf.gallery.tiger()
    model = tiger.replace(costs=tiger.costs, discount=discount, horizon=horizon, known=known)
    solution = vf.solve(model, "point_based")
    assert solution.converged
    assert holds(solution, vf.solve(model, "exact").value)


def test_a_horizon_says_when_rounding_bars_the_tolerance():
    with pytest.raises(vf.ConvergenceError, match="below what floating point can prove"):
        vf.solve(vf.gallery.tiger(horizon=8), "point_based", tol=1e-14)


def test_the_search_over_a_horizon_gives_a_policy_that_earns_its_bound(monkeypatch):
    monkeypatch.setattr("valuefn.pomdp.sampled._MOST_BELIEFS", 0)
    for seed in range(8):
        arrays, solution = (
            random_arrays(seed),
            vf.solve(random_model(seed, horizon=4), "point_based"),
        )
        assert solution.converged
        assert solution.lower <= tree_value(arrays, 1, 4, solution.act)
        assert tree_value(arrays, 1, 4) <= solution.upper


@pytest.mark.parametrize("seed", range(40))
def test_the_returned_policy_earns_its_lower_bound_wherever_the_search_stops(seed):
    model = random_model(seed, discount=0.7)
    exact = vf.solve(model, "exact", tol=1e-3, max_iter=12)
    for trials in 1, 4, 300:
        found = vf.solve(model, max_iter=trials, tol=1e-7)
        assert found.iterations <= trials
        assert found.lower <= exact.upper
        assert exact.lower <= found.upper
        followed = vf.evaluate(model, lambda b, found=found: found.act(b), max_iter=100)
        assert found.lower <= followed.upper
        if found.n_vectors < 100:
            assert found.lower <= graph_value(model, found.policy_graph) <= found.upper


@pytest.mark.parametrize("seed", range(10))
def test_a_strong_discount_agrees_with_brute_force(seed):
    arrays, model = random_arrays(seed), random_model(seed, discount=0.05)
    best, tail = tree_value(arrays, 0.05, 4), 0.05**4 * 4
    for method in "point_based", "exact":
        solution = vf.solve(model, method, tol=1e-7)
        assert solution.converged
        assert solution.value == pytest.approx(best, abs=tail)


def test_qmdp_has_the_action_values_of_the_visible_model_and_fib_is_tighter():
    model = random_model(3, discount=0.9)
    qmdp, fib = (vf.solve(model, method, max_iter=20) for method in ("qmdp", "fib"))
    assert_allclose(qmdp.alpha_vectors.T, vf.solve(model.mdp).q_values(), rtol=1e-6)
    assert vf.solve(model).lower <= fib.upper < qmdp.upper


def test_blocks_of_states_change_no_answer():
    model = vf.gallery.rock_sample(3, 3)
    split = vf.solve(model)
    assert split._vectors.n_blocks > 2
    whole = vf.solve(
        model.replace(start=model.start * (1 - 1e-9) + 1e-9 / model.n_states), tol=0.01
    )
    assert whole._vectors.n_blocks == 2
    assert max(split.lower, whole.lower) <= min(split.upper, whole.upper) + 1e-6
    assert (split.alpha_vectors @ model.start).max() == pytest.approx(split.value, rel=1e-6)
    assert split.act(np.full(model.n_states, 1 / model.n_states)) in model.actions
    assert holds(vf.evaluate(model, split.policy_graph), split.value, 2e-3)


@pytest.mark.parametrize("method", ["point_based", "exact"])
def test_units_and_sense_do_not_matter(method):
    tiger = vf.gallery.tiger()
    for scale in 1e-9, 1e9:
        assert holds(
            vf.solve(tiger.replace(rewards=tiger.rewards * scale), method),
            TIGER * scale,
            1e-8 * scale,
        )
    costly = vf.solve(tiger.replace(costs=tiger.costs), method)
    assert costly.value == costly.upper == pytest.approx(-TIGER, rel=1e-4)
    assert (costly.alpha_vectors @ tiger.start).min() == pytest.approx(costly.value, rel=1e-6)
    for dull in (
        tiger.replace(rewards=np.zeros((2, 3))),
        tiger.replace(discount=0, rewards=tiger.rewards + 1),
    ):
        solution = vf.solve(dull, method)
        assert solution.converged
        assert solution.value == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("method", ["point_based", "exact", "fib"])
def test_a_state_seen_at_the_start_is_worth_the_average_of_its_values(method):
    seen = vf.gallery.tiger().replace(known=[0, 1])
    solution = vf.solve(seen, method)
    assert holds(solution, 10 + 0.95 * TIGER)
    low, high = vf.simulate(seen, solution, 3000).interval
    assert low - 1 < 10 + 0.95 * TIGER < high + 1


def test_runs_repeat_and_the_history_closes_in():
    model, heard = vf.gallery.rock_sample(4, 5), []
    first = vf.solve(model, max_iter=150, threads=1, progress=heard.append)
    second = pickle.loads(pickle.dumps(vf.solve(model, max_iter=150, threads=2)))
    assert_array_equal(first.alpha_vectors, second.alpha_vectors)
    assert (np.diff(first.history * [1, 1, -1], axis=0) >= -1e-12).all()
    assert (
        tuple(first.history[-1, 1:])
        == (first.lower, first.upper)
        == (heard[-1].lower, heard[-1].upper)
    )


def test_an_earlier_solution_is_a_head_start_even_for_a_changed_model():
    model = vf.gallery.maintenance()
    earlier = vf.solve(model)
    assert vf.solve(model, initial=earlier, max_iter=1).value <= earlier.value * 1.001
    dearer = model.replace(costs=model.costs + 1)
    assert vf.solve(dearer, initial=earlier, max_iter=1).value == pytest.approx(
        earlier.value + 20, rel=1e-3
    )


@pytest.mark.parametrize("method", ["point_based", "exact", "qmdp"])
@pytest.mark.parametrize("horizon", [None, 30])
def test_no_time_at_all_still_gives_true_bounds(method, horizon):
    model = vf.gallery.tiger(horizon=horizon)
    solution = vf.solve(model, method, time_limit=0)
    assert not solution.converged
    assert holds(solution, vf.solve(model, "exact").value)


def test_a_long_search_stays_within_its_memory():
    moves, sensor, rewards, _ = random_arrays(5, n_states=300)
    for model in (
        vf.gallery.rock_sample(6, 7),
        vf.POMDP(list(moves), sensor, rewards, discount=0.99),
    ):
        vf.solve(model, max_iter=5)
        tracemalloc.start()
        solution = vf.solve(model, tol=1e-6, max_memory=12e6, max_iter=2000, time_limit=2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert solution.iterations
        assert peak < 12e6


def test_forgetting_vectors_keeps_the_policy_whole(monkeypatch):
    monkeypatch.setattr("valuefn.pomdp.search.state._FEWEST_COLLECTED", 0)
    for model in vf.gallery.rock_sample(3, 4), vf.gallery.maintenance(8):
        solution = vf.solve(model, max_iter=400, tol=1e-6)
        followed = vf.evaluate(model, solution.policy_graph, tol=1e-6)
        assert solution.lower - 1e-6 <= followed.value <= solution.upper + 1e-6


@pytest.mark.parametrize("method", ["point_based", "exact"])
def test_ctrl_c_ends_a_long_solve(method):
    model = vf.gallery.rock_sample(5, 7)
    vf.solve(vf.gallery.rock_sample(3, 3), method, max_iter=2)
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            vf.solve(model, method, tol=1e-7)
    finally:
        timer.cancel()


def test_what_cannot_be_done_is_said():
    tiger = vf.gallery.tiger()
    with pytest.raises(vf.ModelError, match="needs a horizon"):
        vf.solve(tiger.replace(discount=1))
    with pytest.raises(vf.ModelError, match="point_based, exact"):
        vf.solve(tiger, "value_iteration")
    with pytest.raises(vf.ConvergenceError, match="floating point") as caught:
        vf.solve(tiger, tol=1e-15)
    assert holds(caught.value.solution, TIGER)
