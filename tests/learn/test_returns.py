import numpy as np
import pytest
from numpy.testing import assert_allclose

import valuefn as vf
from valuefn.learn import discounted_returns, lambda_returns, n_step_returns

E = [1, 2, 3], [10, 20, 30]


@pytest.mark.parametrize(
    ("terminated", "truncated", "lam", "expected"),
    [
        ([0, 0, 1], None, 0.5, [11.0575, 12.35, 3]),
        ([0, 0, 1], None, 1, [5.23, 4.7, 3]),
        ([0, 0, 0], None, 0, [10, 20, 30]),
        ([0, 0, 0], None, 1, [27.1, 29, 30]),
        ([0, 0, 0], [0, 1, 0], 0.5, [14.5, 20, 30]),
        ([0, 1, 0], None, 0.5, [6.4, 2, 30]),
    ],
)
def test_known_lambda_returns(terminated, truncated, lam, expected):
    assert_allclose(lambda_returns(*E, terminated, truncated, discount=0.9, lam=lam), expected)


def test_known_n_step_returns():
    assert_allclose(n_step_returns(*E, [0, 0, 1], discount=0.9, n_steps=2), [19, 4.7, 3])
    assert_allclose(n_step_returns(*E, [0, 0, 0], discount=0.9, n_steps=2), [19, 29, 30])
    assert_allclose(discounted_returns(E[0], [0, 0, 0], discount=0.9), [5.23, 4.7, 3])


def by_definition(rewards, values, ended, cut, n):
    total, weight, out = np.zeros(rewards.shape), np.ones(rewards.shape), np.zeros(rewards.shape)
    for t in range(len(rewards)):
        for k in range(t, min(t + n, len(rewards))):
            total[t] += weight[t] * rewards[k]
            weight[t] *= 0.9
            closed = total[t] + weight[t] * np.where(ended[k], 0, values[k])
            out[t] = np.where(weight[t] > 0, closed, out[t])
            weight[t] *= ~(ended[k] | cut[k])
    return out


@pytest.mark.parametrize("shape", [(1,), (1100,), (200, 3), (23, 5, 8)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_returns_follow_their_definition_in_every_layout(shape, order, real):
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(2, *shape)).astype(real)
    ended, cut = rng.random((2, *shape)) < 0.08
    values[ended] = np.nan
    columns = [np.array(column, order=order) for column in (rewards, values, ended, cut)]
    close = {"atol": 100 * np.finfo(real).eps}
    for n in 1, 2, 5, 7, 12, 23:
        found = n_step_returns(*columns, discount=0.9, n_steps=n)
        assert found.dtype == real
        assert_allclose(found, by_definition(*columns, n), **close)
    each = [n_step_returns(*columns, discount=0.9, n_steps=n) for n in range(1, 60)]
    mixture = sum(0.5**n * returns.astype(float) for n, returns in enumerate(each, 1))
    assert_allclose(lambda_returns(*columns, discount=0.9, lam=0.5), mixture, **close)


def test_threads_share_a_wide_batch():
    rewards, never = np.ones((700, 600)), np.zeros((700, 600), bool)
    expected = (1 - 0.99 ** np.arange(700, 0, -1))[:, None] / 0.01 * rewards
    for order in "CF":
        given = np.array(rewards, order=order)
        assert_allclose(discounted_returns(given, never, discount=0.99), expected)


def test_bad_input_names_the_row():
    with pytest.raises(vf.ModelError, match="reward in row 1 is nan"):
        lambda_returns([1, np.nan, 3], E[1], [1, 0, 0], discount=0.9, lam=0)
    with pytest.raises(vf.ModelError, match="next value in row 2 is nan"):
        n_step_returns(E[0], [1, 2, np.nan], [0, 0, 0], discount=0.9, n_steps=2)
    with pytest.raises(vf.ModelError, match="terminated has shape"):
        lambda_returns(*E, [0, 0], discount=0.9, lam=0)
    with pytest.raises(vf.ModelError, match=r"terminated in row 1 is 0\.9"):
        lambda_returns(*E, [0, 0.9, 0], discount=0.9, lam=0)
