import numpy as np
import pytest
from belief_trees import graph_value, random_model
from numpy.testing import assert_allclose

import valuefn as vf


@pytest.fixture(scope="module")
def tiger():
    return vf.solve(vf.gallery.tiger())


def test_a_controller_keeps_the_belief_and_survives_a_bad_observation(tiger):
    agent = tiger.controller()
    assert isinstance(agent, vf.Controller)
    assert agent.step() == agent.step("hear-left") == "listen"
    with pytest.raises(vf.ModelError, match="no observation 'roar'"):
        agent.step("roar")
    assert_allclose(agent.belief, [0.85, 0.15])
    assert agent.step("hear-left") == "open-right"
    assert agent.step("hear-left", action="listen") == "open-right"
    assert agent.reset() == "listen"
    assert_allclose(agent.belief, 0.5)


def test_a_controller_stops_at_the_horizon():
    agent = vf.solve(vf.gallery.tiger(horizon=2)).controller()
    assert [agent.step("hear-left"), agent.step("hear-right")] == ["listen", None]
    with pytest.raises(vf.ModelError, match="horizon is 2"):
        agent.step("hear-left")


@pytest.mark.parametrize(
    "model",
    [
        vf.gallery.tiger(),
        vf.gallery.tiger(discount=1, horizon=6),
        vf.gallery.maintenance(),
        vf.gallery.rock_sample(4, 4),
        random_model(1, discount=0.9),
    ],
    ids=repr,
)
def test_simulated_returns_agree_with_the_bounds(model):
    solution = vf.solve(model, max_iter=500)
    for policy in filter(None, (solution, solution.policy_graph)):
        data = vf.simulate(model, policy, 2000)
        doubt = data.interval[1] - data.interval[0]
        assert solution.lower - doubt <= data.mean <= solution.upper + doubt


def test_a_function_is_followed_like_the_solution_that_it_asks(tiger):
    model = tiger.model
    compiled = vf.simulate(model, tiger, 20, steps=30, threads=2)
    asked = vf.simulate(model, lambda belief: tiger.act(belief), 20, steps=30)
    for name in "returns", "actions", "states", "observations", "truncated":
        assert_allclose(getattr(asked, name), getattr(compiled, name))
    assert_allclose(asked.rewards.reshape(20, 30) @ 0.95 ** np.arange(30), asked.returns)
    assert asked.interval[0] < tiger.value < asked.interval[1]


def test_rules_of_thumb_are_evaluated_exactly(tiger):
    model = tiger.model
    assert vf.evaluate(model, "listen").value == pytest.approx(-20)
    hasty = vf.PolicyGraph([0, 2, 1], [[1, 2], [0, 0], [0, 0]])
    expected = (-1 + 0.95 * (8.5 - 15)) / (1 - 0.95**2)
    assert graph_value(model, hasty) == pytest.approx(expected)

    def rule(belief):
        return "listen" if belief.max() < 0.8 else ("open-right", "open-left")[belief.argmax()]

    for policy in hasty, rule:
        scored = vf.evaluate(model, policy, tol=1e-6)
        assert scored.converged
        assert scored.lower <= expected <= scored.upper


def test_a_policy_that_does_not_fit_is_refused(tiger):
    with pytest.raises(vf.ModelError, match="has the states"):
        vf.simulate(vf.gallery.maintenance(), tiger)
    with pytest.raises(vf.ModelError, match="Did you mean 'listen'"):
        vf.evaluate(tiger.model, "lissen")
    with pytest.raises(vf.ModelError, match="other actions or observations"):
        vf.simulate(tiger.model, vf.PolicyGraph([7], [[0, 0]]))
