"""The small-matrix routines agree with NumPy at every size around a register and a tile."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from valuefn.core.jit import kernel
from valuefn.linear.matrices.entries import transpose
from valuefn.linear.matrices.factors import (
    cholesky,
    factor_covariance,
    invert_triangle,
    solve_in_place,
    triangularise,
)
from valuefn.linear.matrices.products import (
    add_exact_product,
    multiply,
    multiply_add,
    symmetric_product,
)
from valuefn.linear.matrices.views import block, transposed, view

SIZES = [1, 2, 3, 4, 7, 8, 9, 15, 17, 24, 25, 50]


@kernel
def products(framed, total, gram, flipped, base, left, right):
    multiply(block(view(framed), 1, 1, len(left), right.shape[1]), view(left), view(right))
    transpose(view(flipped), view(left))
    multiply_add(view(total), view(base), -1.0, transposed(view(flipped)), view(right))
    symmetric_product(view(gram), transposed(view(right)), view(right))


@kernel
def factorise(definite, inverse, tall, general, root, singular, spare):
    n = len(definite)
    cholesky(view(definite))
    invert_triangle(view(inverse), view(definite))
    triangularise(view(tall), n)
    solve_in_place(view(general), view(spare))
    return factor_covariance(view(root), view(singular), block(view(spare), 0, 0, n, n))


@kernel
def exact_product(high, low, left, right):
    add_exact_product(view(high), view(low), 1.0, view(left), view(right), False)


@pytest.mark.parametrize("rows", [*SIZES, 400])
def test_products_are_right_and_write_nothing_outside(rows):
    rng = np.random.default_rng(rows)
    for columns, depth in (
        [(330, 340)] if rows == 400 else zip(SIZES, rng.permutation(SIZES), strict=True)
    ):
        left, right = rng.normal(size=(rows, depth)), rng.normal(size=(depth, columns))
        base, framed = rng.normal(size=(rows, columns)), np.full((rows + 2, columns + 2), np.nan)
        total, gram, flipped = np.empty_like(base), np.empty((columns, columns)), left.T.copy() * 0
        products(framed, total, gram, flipped, base, left, right)
        assert_allclose(framed[1:-1, 1:-1], left @ right, atol=1e-11)
        assert np.isfinite(framed).sum() == rows * columns
        assert_allclose(total, base - left @ right, atol=1e-11)
        assert_allclose(gram, right.T @ right, atol=1e-11)
        assert_array_equal(gram, gram.T)
        assert_array_equal(flipped, left.T)


@pytest.mark.parametrize("n", SIZES)
def test_factorisations_reproduce_their_matrices(n):
    rng = np.random.default_rng(n)
    data, general = rng.normal(size=(2 * n + 3, n + 3)), rng.normal(size=(n, n + 5))
    gram, few = data.T @ data, data[: n // 2, :n] * 10.0 ** rng.integers(-9, 9, n)
    definite, tall, solved, singular = gram[:n].copy(), data.copy(), general.copy(), few.T @ few
    inverse, root = np.empty((2, n, n))
    rank = factorise(definite, inverse, tall, solved, root, singular, np.empty((n + 8, n + 5)))
    upper = np.linalg.cholesky(gram).T[:n]
    assert_allclose(np.triu(definite), upper, atol=1e-11)
    assert_allclose(inverse, np.linalg.inv(upper[:, :n]), atol=1e-11)
    assert_allclose(tall[:n], upper, atol=1e-11)
    assert_allclose(tall.T @ tall, gram, atol=1e-11)
    assert_allclose(general[:, :n] @ solved[:, n:], general[:, n:], atol=1e-9)
    assert rank == n // 2
    assert_allclose(root.T @ root, singular, rtol=1e-9)


def test_the_exact_product_keeps_thirty_digits():
    left, right = np.random.default_rng(0).normal(size=(2, 9, 9))
    high, low = np.zeros((2, 9, 9))
    exact_product(high, low, left, right)
    exact = np.vectorize(Fraction, otypes=[object])
    assert abs(exact(high) + exact(low) - exact(left) @ exact(right)).max() < 1e-29
