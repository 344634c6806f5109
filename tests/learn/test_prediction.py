import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import valuefn as vf
from valuefn.gallery.learning import baird, boyan_chain, random_walk
from valuefn.learn import gradient_td, lstd, monte_carlo, td

TRACES = "true_online", "accumulating", "replacing"
METHODS = {
    "first visit": monte_carlo,
    "every visit": partial(monte_carlo, first_visit=False),
    "td": td,
    "4 steps": partial(td, n_steps=4),
    **{kind: partial(td, lam=0.8, traces=kind) for kind in TRACES},
    "lstd": lstd,
    "lstd(0.6)": partial(lstd, lam=0.6),
    "gradient": gradient_td,
}
each_method = pytest.mark.parametrize("name", METHODS)
HATS = np.maximum(1 - np.abs(np.arange(13)[:, None] - [12, 8, 4, 0]) / 4, 0)


def sample(model, episodes, seed=0, **options):
    return vf.simulate(model, np.zeros(model.n_states), episodes, seed=seed, **options)


def episodes_of(data):
    ends = np.flatnonzero(data.terminated | data.truncated) + 1
    return [data[a:b] for a, b in zip([0, *ends[:-1]], ends, strict=True)]


@each_method
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_defaults_approach_the_exact_values_in_any_units(name, scale):
    for model, episodes in (vf.gallery.gridworld(), 3000), (random_walk(5), 40_000):
        policy = np.full((model.n_states, model.n_actions), 1 / model.n_actions)
        exact, data = vf.evaluate(model, policy).values, vf.simulate(model, policy, episodes)
        columns = data.states, None, scale * data.rewards, data.next_states
        data = vf.Transitions(*columns, data.terminated, data.truncated)
        found = METHODS[name](data, discount=model.discount).values / scale
        assert_allclose(found, exact, atol=(0.15 if name == "gradient" else 0.04) * exact.max())


@pytest.mark.parametrize("name", [name for name in METHODS if name != "replacing"])
def test_boyan_chain_weights(name):
    estimate = METHODS[name](sample(boyan_chain(), 20_000), discount=1, features=HATS)
    assert_allclose(estimate.weights, [-24, -16, -8, 0], atol=0.8 if name == "gradient" else 0.25)


def test_default_steps_ignore_the_units_and_correlation_of_features():
    def powers(state):
        return 1e3, state, 1e-3 * state**2

    estimate = td(sample(boyan_chain(), 5000), discount=1, features=powers)
    assert_allclose(estimate.predict([3, 12]), [-6, -24], atol=0.3)


@pytest.mark.parametrize("method", [td, partial(td, lam=0.7), lstd, monte_carlo])
def test_tiles_learn_a_continuous_walk(method):
    rng = np.random.default_rng(0)
    path = rng.random((60_001, 1))
    data = vf.Transitions(path[:-1], None, path[:-1, 0], path[1:], rng.random(60_000) < 0.5)
    estimate = method(data, discount=1, features=vf.features.Tiles(0, 1, 3, 4))
    assert_allclose(estimate.predict([0.2, 0.8]), [0.7, 1.3], atol=0.12)


@each_method
def test_pieces_give_the_result_of_one_call(name):
    data, method = sample(random_walk(5), 300), METHODS[name]
    whole, estimate = method(data, discount=0.9), method(data[:101], discount=0.9)
    first, before = estimate, estimate.values.copy()
    for start in range(101, len(data), 37):
        estimate = estimate.update(data[start : start + 37])
    assert_allclose(estimate.values, whole.values, atol=1e-11)
    assert_array_equal(first.values, before)
    assert_array_equal(estimate.curve.steps, whole.curve.steps)
    assert_array_equal(pickle.loads(pickle.dumps(first)).update(data[101:101]).values, before)


@pytest.mark.parametrize("kind", TRACES)
@pytest.mark.parametrize("lam", [0.0, 0.3, 0.95])
@pytest.mark.parametrize("off_policy", [False, True])
def test_traces_equal_the_textbook_loop(kind, lam, off_policy):
    data = sample(random_walk(19), 8, steps=150)
    rng = np.random.default_rng(1)
    ratios = rng.choice([0, 1.0, 2], len(data), p=[0.03, 0.89, 0.08]) ** off_policy
    values, trace, old = np.zeros(21), np.zeros(21), 0.0
    for t, (state, reached) in enumerate(zip(data.states, data.next_states, strict=True)):
        x, rho, value = np.eye(21)[state], ratios[t], values[state]
        following = 0 if data.terminated[t] else values[reached]
        trace *= 0.99 * lam * rho
        share = {"accumulating": 1, "true_online": 1 - trace[state]}.get(kind)
        trace[state] = 0.01 * rho if share is None else trace[state] + 0.01 * rho * share
        values += (data.rewards[t] + 0.99 * following - value) * trace
        if kind == "true_online":
            values += (trace - 0.01 * rho * x) * (value - old)
        old, trace = following, trace * (not (data.terminated[t] or data.truncated[t]))
    found = td(data, discount=0.99, lam=lam, traces=kind, step_size=0.01, ratios=ratios)
    assert_allclose(np.nan_to_num(found.values), values, atol=1e-11)


def test_true_online_equals_the_online_forward_view():
    data, weights = sample(boyan_chain(), 5), np.zeros(4)
    for episode in episodes_of(data):
        start, bootstraps = weights.copy(), []
        for horizon in range(1, len(episode) + 1):
            bootstraps.append(HATS[episode.next_states[horizon - 1]] @ weights)
            seen = episode[:horizon]
            targets = vf.learn.lambda_returns(
                seen.rewards.copy(), bootstraps, seen.terminated.copy(), discount=0.9, lam=0.7
            )
            weights = start.copy()
            for x, target in zip(HATS[seen.states], targets, strict=True):
                weights += 0.3 * (target - x @ weights) * x
    found = td(data, discount=0.9, lam=0.7, features=HATS, step_size=0.3)
    assert_allclose(found.weights, weights, rtol=1e-11)


def test_lam_1_is_monte_carlo():
    data = sample(random_walk(7), 50)
    every = partial(monte_carlo, data, discount=0.95, first_visit=False)
    stepped = every(step_size=0.1).values
    assert_allclose(td(data, discount=0.95, lam=1, step_size=0.1).values, stepped, atol=1e-11)
    assert_allclose(td(data, discount=0.95, n_steps=999, step_size=0.1).values, stepped, atol=1e-12)
    assert_allclose(lstd(data, discount=0.95, lam=1).values, every().values, atol=1e-11)


@pytest.mark.parametrize("ending", [([1, 1], None), ([0, 1], [1, 0])])
@pytest.mark.parametrize("kind", TRACES)
def test_no_trace_crosses_the_end_of_an_episode(ending, kind):
    data = vf.Transitions([0, 1], None, [0, 1], [2, 3], *ending, n_states=5)
    values = td(data, discount=1, lam=1, traces=kind).values
    assert values[0] == 0 < values[1]
    assert_array_equal(values[2:], [0 if ending[1] is None else np.nan, 0, np.nan])


@pytest.mark.parametrize(("n_steps", "step", "published"), [(4, 0.4, 0.263), (1, 0.8, 0.345)])
def test_the_19_state_walk_gives_the_published_errors(n_steps, step, published):
    exact, errors = np.linspace(-0.9, 0.9, 19), []
    episodes = episodes_of(sample(random_walk(), 2000))
    for number, episode in enumerate(episodes):
        fresh = partial(td, discount=1, n_steps=n_steps, step_size=step)
        estimate = fresh(episode) if number % 10 == 0 else estimate.update(episode)  # noqa: F821
        errors.append(np.sqrt(np.mean((np.nan_to_num(estimate.values[1:20]) - exact) ** 2)))
    assert np.mean(errors) == pytest.approx(published, abs=0.012)


@each_method
def test_ratios_value_another_policy(name):
    model = vf.gallery.forest(3, discount=0.6)
    target, behaviour = np.array([0.7, 0.3]), np.array([0.6, 0.4])
    data = vf.simulate(model, np.tile(behaviour, (3, 1)), 30_000)
    found = METHODS[name](data, discount=0.6, ratios=(target / behaviour)[data.actions])
    assert_allclose(found.values, vf.evaluate(model, np.tile(target, (3, 1))).values, rtol=0.04)


def test_on_bairds_counterexample_only_gradient_td_converges():
    model, features = baird()
    data = vf.simulate(model, np.tile([6 / 7, 1 / 7], (7, 1)), 1, steps=300_000)
    options = {"features": features, "ratios": 7.0 * data.actions, "initial": [1] * 6 + [10, 1]}
    for step_size in 0.01, 3e-4:
        with pytest.raises(vf.ConvergenceError, match="diverged"):
            td(data, discount=0.99, step_size=step_size, **options)
    assert np.abs(gradient_td(data, discount=0.99, **options).values).max() < 1e-3  # from 12
    plain = gradient_td(data, discount=0.5, step_size=0.002, **options)
    assert np.abs(plain.values).max() < 0.05


@pytest.mark.parametrize("first_visit", [True, False])
def test_intervals_cover_the_truth_as_often_as_they_say(first_visit):
    model, hits = random_walk(5), []
    exact = np.linspace(-1, 1, 7)[1:-1]
    for seed in range(150):
        estimate = monte_carlo(sample(model, 200, seed), discount=1, first_visit=first_visit)
        low, high = estimate.intervals[1:-1].T
        hits.append((low < exact) & (exact < high))
    assert 0.91 < np.mean(hits) < 0.98


def test_monte_carlo_refuses_truncated_returns():
    for model, steps in (vf.gallery.forest(3, discount=0.9), 10), (random_walk(), 100):
        with pytest.raises(vf.ModelError, match="truncated"):
            monte_carlo(sample(model, 200, steps=steps), discount=model.discount)


def test_sparse_equations_give_the_values_of_the_counted_model():
    data = sample(vf.gallery.garnet(1500, 0.9), 800)
    counted = vf.solve(vf.MDP.from_transitions(data, discount=0.9))
    found = lstd(data, discount=0.9).values
    assert_allclose(found[list(counted.model.states)], counted.values, rtol=1e-6)


def test_a_loop_that_never_ends_has_no_undiscounted_values():
    with pytest.raises(vf.ConvergenceError, match="no solution"):
        lstd(vf.Transitions([0, 1], None, [1, 1], [1, 0], [0, 0]), discount=1)


def test_labels_carry_over_between_pieces():
    first = vf.Transitions(["b"], None, [1], ["end"], [True])
    estimate = monte_carlo(first, discount=1)
    later = estimate.update(vf.Transitions(["a", "b"], None, [5, 3], ["b", None], [0, 1]))
    assert later.predict(["a", "b", "end"]).tolist() == [8, 2, 0]
    assert later.to_frame().set_index("state").visits.to_dict() == {"b": 2, "end": 0, "a": 1}


class Line:
    """A user's own value function."""

    def __init__(self):
        self.weights = np.zeros(2)

    def predict(self, states):
        return self.weights[0] + self.weights[1] * (states / 6 - 1)

    def partial_fit(self, states, targets):
        errors = targets - self.predict(states)
        self.weights += 0.2 * np.array([errors.mean(), (errors * (states / 6 - 1)).mean()])


@pytest.mark.parametrize("function", [vf.features.Network(), Line()])
@pytest.mark.parametrize("name", ["every visit", "td", "4 steps", "true_online"])
def test_nonlinear_functions_learn_the_chain(function, name):
    estimate = METHODS[name](sample(boyan_chain(), 20_000), discount=1, features=function)
    assert_allclose(estimate.values[1:], -2 * np.arange(1, 13), atol=1.2)
    assert not function.weights.any()


@pytest.mark.parametrize(("size", "hidden", "steps"), [(1, 1, 1), (4, 32, 300), (11, 37, 150)])
def test_the_network_takes_the_steps_of_backpropagation(size, hidden, steps):
    rng = np.random.default_rng(size)
    states, reached = rng.uniform(0, 4, (2, steps, size))
    rewards, ratios, ended = (
        rng.normal(size=steps),
        rng.uniform(0, 2, steps),
        rng.random(steps) < 0.2,
    )
    reached[ended] = np.nan
    first = vf.features.Network(hidden, low=[0] * size, high=4, scale=3).prepared(states, rewards)
    inner, outer, level = first.weights[:-2].copy(), first.weights[-2].copy(), 0.0

    def forward(state):
        inputs = np.append(state / 2 - 1, 1)
        units = np.maximum(inputs @ inner, 0)
        return inputs, units, units @ outer + level

    for row in range(steps):
        inputs, units, value = forward(states[row])
        following = 0 if ended[row] else forward(reached[row])[2]
        push = 0.02 * ratios[row] * (rewards[row] / 3 + 0.9 * following - value)
        inner += push * np.outer(inputs, outer * (units > 0))
        outer, level = outer + push * units, level + push
    data = vf.Transitions(states, None, rewards, reached, ended)
    found = td(data, discount=0.9, features=first, step_size=0.02, ratios=ratios)
    assert_allclose(found.weights[:-1], np.vstack([inner, outer]), atol=1e-12)
    assert_allclose(found.predict(states), [3 * forward(x)[2] for x in states], atol=1e-12)


def test_a_diverging_network_raises():
    with pytest.raises(vf.ConvergenceError):
        td(sample(boyan_chain(), 500), discount=1, features=vf.features.Network(), step_size=50)


def test_faults_name_the_row():
    broken = vf.Transitions([0, 1, 3], None, [0, 0, 0], [1, 2, 0], [0, 0, 1])
    assert td(broken, discount=1).steps == 3
    for name in "first visit", "4 steps", "true_online", "lstd(0.6)":
        with pytest.raises(vf.ModelError, match="row 1 leads to state 2, but row 2 starts in 3"):
            METHODS[name](broken, discount=1)
    with pytest.raises(vf.ModelError, match="state in row 2 is 3"):
        td(broken, discount=1, features=np.eye(3))
    with pytest.raises(vf.ModelError, match="ratio in row 1"):
        td(broken, discount=1, ratios=[1, -1, 1])
    with pytest.raises(vf.ModelError, match=r"state in row 0 is 0\.5.*features="):
        td(vf.Transitions([0.5], None, [0], [1.0], [0]), discount=1)
