"""Every route that larger models take, against a dense solution by LAPACK."""

import numpy as np
import pytest
import scipy.sparse as sp
from exact import METHODS
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.mdp.chains import solver


def walk(size, discount):
    states = np.arange(size)
    moves = [
        sp.coo_array(
            (
                np.repeat([p, 1 - p], size),
                (np.tile(states, 2), np.r_[states - 1, states + 1].clip(0, size - 1)),
            )
        )
        for p in (0.5, 0.6, 0.4)
    ]
    return vf.MDP(moves, np.sin(states / 20)[:, None] - [0, 0.05, 0.05], discount=discount)


def deterministic(size, discount):
    return vf.gallery.garnet(size, discount, branching=1)


def ring(size, discount):
    """One long cycle: every eigenvalue is as large as it can be."""
    onward = sp.eye_array(size, k=1) + sp.eye_array(size, k=1 - size)
    return vf.MDP([onward], np.random.default_rng(0).random(size), discount=discount)


FAMILIES = {
    vf.gallery.garnet: 300,
    vf.gallery.dense: 140,
    vf.gallery.maze: 20,
    vf.gallery.forest: 300,
    vf.gallery.inventory: 200,
    vf.gallery.replacement: 400,
    vf.gallery.queues: 18,
    vf.gallery.savings: 30,
    walk: 300,
    deterministic: 300,
    ring: 301,
}


def shuffled(model):
    order = np.random.default_rng(1).permutation(model.n_states)
    rows = (order[:, None] * model.n_actions + np.arange(model.n_actions)).ravel()
    return vf.MDP(model.transitions[rows][:, order], model.rewards[order], discount=model.discount)


def assert_optimal(solution):
    model, states = solution.model, np.arange(solution.model.n_states)
    moves = model.transitions[states * model.n_actions + solution.policy].toarray()
    system = np.eye(model.n_states) - model.discount * moves
    values = np.linalg.solve(system, model.rewards[states, solution.policy])
    noise = 1e-14 * np.abs(values).max() / (1 - model.discount)
    assert solution.converged
    assert_allclose(solution.values, values, rtol=0, atol=3 * solution.error_bound + noise)
    worths = model.rewards + model.discount * (model.transitions @ values).reshape(states.size, -1)
    assert (worths.max(axis=1) - values).max() <= solution.policy_loss_bound + noise


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_optimal_on_every_family(family, method):
    assert_optimal(vf.solve(family(FAMILIES[family], 0.98), method=method))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("discount", [0.9, 0.999, 0.999999])
@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_patient_models_are_solved_however_states_are_numbered(family, discount, method):
    model = family(FAMILIES[family], discount)
    for numbered in model, shuffled(model):
        assert_optimal(vf.solve(numbered, method=method, max_iter=500))


@pytest.mark.parametrize("setting", solver._SETTINGS)
def test_each_preconditioner_works_by_itself(setting, monkeypatch):
    monkeypatch.setattr(solver.ChainSolver, "_choose", lambda self, chain: setting)
    monkeypatch.setattr(solver, "solve_sparse", None)
    assert_optimal(vf.solve(vf.gallery.queues(18, 0.999), method="policy_iteration"))


def test_sparse_elimination_takes_over_from_a_hopeless_iteration(monkeypatch):
    monkeypatch.setattr(solver, "_HOPELESS", 0)
    assert_optimal(vf.solve(vf.gallery.queues(18, 0.999), method="policy_iteration"))


def test_a_distant_goal_takes_few_iterations():
    size = 5000
    onward = sp.eye_array(size, k=1).tolil()
    onward[-1, -1] = 1
    rewards = np.tile([0, -1e-3], (size, 1))
    rewards[-1] = 1
    solution = vf.solve(vf.MDP([sp.eye_array(size), onward], rewards, discount=0.9999))
    arrival = 0.9999 ** (size - 1)
    assert solution.values[0] == pytest.approx((arrival - 1e-3 * (1 - arrival)) / 1e-4)
    assert solution.iterations < 10


def test_states_at_rest_are_worth_exactly_zero():
    solution = vf.solve(vf.gallery.maze(30, 0.99))
    assert solution.value_at((14, 14)) == 0


@pytest.mark.parametrize(("family", "size"), [("garnet", 30_000), ("maze", 250), ("savings", 250)])
def test_results_do_not_depend_on_the_number_of_threads(family, size):
    model = getattr(vf.gallery, family)(size, 0.99)
    one, three = (vf.solve(model, threads=threads) for threads in (1, 3))
    assert_array_equal(one.values, three.values)
    assert_array_equal(one.policy, three.policy)
    assert (one.error_bound, one.iterations) == (three.error_bound, three.iterations)
