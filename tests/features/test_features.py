import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import valuefn as vf
from valuefn.features import Fourier, Polynomial, RadialBasis, Tiles, as_features


def test_each_tiling_has_one_tile_even_on_the_edge():
    tiles = Tiles(0, 20, tiles=5, tilings=4)
    assert_array_equal(tiles([20]), tiles([20.0]))
    assert_array_equal(tiles([25, -3]), tiles([20, 0]))
    assert (tiles(np.linspace(0, 20, 101)).reshape(101, 4, -1).sum(axis=2) == 1).all()


def test_near_states_share_more_tiles():
    rows = Tiles([0, 0], [1, 1])([(0.5, 0.5), (0.52, 0.5), (0.58, 0.5), (0.9, 0.1)])
    shared = rows @ rows[0]
    assert shared[0] == 8 > shared[1] > shared[2] > shared[3] == 0


def test_bases_follow_their_formulas():
    x, y = np.random.default_rng(0).uniform(0, 2, (2, 9))
    points = np.column_stack([x, y])
    waves = np.cos(np.pi / 2 * np.column_stack([0 * x, y, x, x + y]))
    assert_allclose(Fourier([0, 0], 2, order=1)(points), waves, atol=1e-14)
    bump = np.exp(-((x - 1) ** 2 + (y - 2) ** 2) / (2 * 0.3**2))
    assert_allclose(RadialBasis([0, 0], 2, [[1, 2]], width=0.3)(points)[:, 0], bump)
    assert_allclose(Polynomial(0, 2, degree=3)(x), np.vander(x - 1, 4, increasing=True))


def test_a_matrix_in_any_form_and_a_function_agree():
    matrix = np.diag(np.arange(1.0, 9))
    matrix[0, 3], matrix[5] = 7, 0
    for given in matrix, csr_array(matrix), lambda state: matrix[state]:
        assert_array_equal(as_features(given)(np.array([5, 0, 3])), matrix[[5, 0, 3]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tiles([0, 1], [1, 1]), "Dimension 1"),
        (lambda: Tiles([0] * 12, 1), "features; there can be"),
        (lambda: Tiles(0, 1)([0.5, np.nan]), "row 1"),
        (lambda: Fourier([0, 0], 1)([[1, 2, 3]]), "has 3 numbers"),
        (lambda: as_features(np.eye(2))([0, 2]), "row 1 is 2"),
        (lambda: as_features(lambda s: [1 / s])([1, 0]), "failed in state 0"),
    ],
)
def test_faults_are_located(call, message):
    with pytest.raises(vf.ModelError, match=message):
        call()
