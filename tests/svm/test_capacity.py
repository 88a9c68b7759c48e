from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import qpsvm
from qpsvm import examples


@pytest.mark.parametrize(
    ("X", "centre", "radius"),
    [
        ([[3, 4]], [3, 4], 0),
        ([[3, 4]] * 5, [3, 4], 0),
        ([[1], [7], [2]], [4], 3),
        ([[0, 0], [10, 0], [5, 1]], [5, 0], 5),
        ([[0, 0], [6, 0], [0, 8], [6, 8]], [3, 4], 5),
        (np.eye(100, dtype=bool), np.full(100, 0.01), 0.99**0.5),
    ],
)
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_closed_forms(X, centre, radius, hold, offset):
    found, size = qpsvm.enclosing_ball(hold(np.add(X, offset)))
    rounding = 1e-12 + np.spacing(offset)
    assert_allclose(found - offset, centre, atol=rounding)
    assert size == pytest.approx(radius, abs=rounding)


@pytest.mark.parametrize("seed", range(10))
def test_it_matches_a_search_over_every_circle(seed):
    X = np.random.default_rng(seed).normal(size=(12, 2))
    centres = [(a + b) / 2 for a, b in combinations(X, 2)]
    for a, *others in combinations(X, 3):
        sides = others - a
        centres.append(a + np.linalg.solve(2 * sides, (sides**2).sum(axis=1)))
    best = min(np.linalg.norm(X - centre, axis=1).max() for centre in centres)
    for scale in (1, 1e-100, 1e100):
        assert qpsvm.enclosing_ball(X * scale)[1] / scale == pytest.approx(best, rel=1e-10)


@pytest.mark.parametrize("shape", [(50_000, 3), (5000, 40), (60, 3000)])
@pytest.mark.parametrize("depth", [0, 1e-6, 1])
def test_a_diameter_fixes_the_ball_whatever_lies_inside(shape, depth):
    random = np.random.default_rng(0)
    X = random.normal(size=shape)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[:-1] *= 1 - depth * random.random((len(X) - 1, 1))
    X[7] = -X[-1]
    X.flags.writeable = False
    centre, radius = qpsvm.enclosing_ball(X)
    assert radius == pytest.approx(1, abs=1e-9)
    assert np.linalg.norm(centre) < 1e-4


def test_the_ball_holds_the_rows_about_its_rounded_centre():
    X = np.random.default_rng(0).normal(size=(500, 5)) + 1e12
    centre, radius = qpsvm.enclosing_ball(X)
    assert np.linalg.norm(X - centre, axis=1).max() == pytest.approx(radius, rel=1e-13)
    assert radius == pytest.approx(qpsvm.enclosing_ball(X - 1e12)[1], abs=2e-4)


def test_capacity_ignores_position_and_scale_and_how_the_kernel_is_given():
    X, y = examples.blobs()
    expected = (qpsvm.enclosing_ball(X)[1] / qpsvm.solve(X, y).margin) ** 2
    for data, kernel in [(7 * X + 100, None), (X, qpsvm.Polynomial(1)), (X @ X.T, "precomputed")]:
        assert qpsvm.capacity(data, qpsvm.solve(data, y, kernel=kernel)) == pytest.approx(expected)


def test_orthogonal_points_have_capacity_one_less_than_their_number():
    X, y = 100.0 * np.arange(6)[:, None], [0, 1] * 3
    assert qpsvm.capacity(X, qpsvm.solve(X, y, kernel=qpsvm.RBF(1.0))) == pytest.approx(5)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((0, 2)), "empty"),
        ([1, 2], "2-D"),
        ([[0], [np.nan]], "row 1"),
        ([[0], [1e200]], "rescale"),
        ([[0], [1e-200]], "rescale"),
    ],
)
def test_bad_rows_are_refused(X, message):
    with pytest.raises(qpsvm.InputError, match=message):
        qpsvm.enclosing_ball(X)


def test_capacity_needs_a_model_of_these_features():
    X, y = examples.eight_points()
    with pytest.raises(qpsvm.InputError, match="features"):
        qpsvm.capacity(X[:, :1], qpsvm.solve(X, y))
    with pytest.raises(qpsvm.InputError, match="Model"):
        qpsvm.capacity(X, y)
