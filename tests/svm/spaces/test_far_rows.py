"""Rows far beyond the support whose scores cancel to about 1, checked in rational arithmetic."""

import contextlib
from fractions import Fraction

import dask.array
import numpy as np
import pytest
from scipy import sparse

import qpsvm
from benchmarks.svm import stress

exact = np.vectorize(Fraction, [object])


def far_rows(seed):
    """Two close rows, and two 1e8 times as far away on the edge of their street."""
    random = np.random.default_rng(seed)
    normal, *along = np.linalg.qr(random.standard_normal((4, 4)))[0]
    far = 1e8 * random.standard_normal((2, 3)) @ along + normal
    return np.vstack([normal, -normal, far]), np.array([1, -1, 1, 1])


@pytest.mark.parametrize(
    "hold", [np.asarray, np.asfortranarray, sparse.csr_array, dask.array.from_array]
)
@pytest.mark.usefixtures("every_route")
def test_the_certificate_allows_for_their_rounding(hold):
    for seed in range(12):
        X, y = far_rows(seed)
        model = qpsvm.solve(hold(X), y)
        w, bounds = exact(model.w), model.certificate
        lowest = (y * ((exact(X) - exact(model.centre)) @ w + Fraction(model.centre_score))).min()
        assert Fraction(bounds.margin_lower) ** 2 * (w @ w) <= lowest**2
        assert 1 - lowest <= bounds.violation + bounds.rounding


@pytest.mark.parametrize("C", [None, 100.0])
def test_an_outlying_row_does_not_hide_the_offset_of_sparse_rows(C):
    X = np.array([[3, 1], [0, 1], [4, 2], [-1, 0], [1e20, 1e19]]) + 1e8
    model = qpsvm.solve(sparse.csr_array(X), [1, 0, 1, 0, 1], C=C)
    assert np.allclose(model.decision_function(X[:2]), [1, -1], rtol=0, atol=1e-11)
    assert model.certificate.rounding < 1e-11


def test_a_light_far_row_is_doubted_on_a_margin_too_thin_for_float64():
    _, case, X, options = stress.draw(1631, 2764)
    model = qpsvm.solve(X, case.y, **options)
    w, offset = exact(model.w), Fraction(model.centre_score)
    lowest = (exact(case.y) * ((exact(X) - exact(model.centre)) @ w + offset)).min()
    assert Fraction(model.certificate.margin_lower) ** 2 * (w @ w) <= lowest**2


def test_the_upper_bound_allows_for_a_long_sum_of_equal_squares():
    _, case, X, options = stress.draw(1694, 55)
    bound = qpsvm.solve(X, case.y, **options).certificate.margin_upper
    difference = exact(X[1]) - exact(X[3])
    assert (2 * Fraction(bound)) ** 2 >= difference @ difference


def test_rows_far_from_the_street_cost_no_accuracy():
    X, y = far_rows(0)
    X[2:] += 1e3 * X[0]
    assert qpsvm.solve(X, y, fit_intercept=False).certificate.rounding < 1e-12


@pytest.mark.parametrize("backend", ["auto", "osqp"])
@pytest.mark.parametrize("fill", [1e12, -1e20, 9.96921e36])
def test_a_row_of_fill_values_only_tilts_the_street(fill, backend):
    """Without it w = (1, 0). It lies along (1, 2), and forbids w·(1, 2) > 0."""
    X, y = np.array([[1, 0], [-1, 0], [3, -1], [-2, 1], [fill, 2 * fill]]), [1, -1, 1, -1, 0]
    y[-1] = -np.sign(fill)
    for order in slice(None), slice(None, None, -1):
        model = qpsvm.solve(X[order], y[order], backend)
        assert np.allclose([*model.w, model.b], [1, -0.5, 0], atol=1e-9)
        assert model.predict(X).tolist() == y
    assert np.allclose(qpsvm.solve_batch(X[None], [y]).w, [1, -0.5], atol=1e-9)


def test_a_far_row_hides_no_conflict():
    X = [[1e20, 1e20], [0, 0], [1, 1], [0, 1], [1, 0]]
    with pytest.raises(qpsvm.NotSeparableError) as verdict:
        qpsvm.solve(X, [0, 0, 0, 1, 1])
    assert verdict.value.margin_upper < 1e-14


@pytest.mark.parametrize("kernel", [qpsvm.RBF(1e-17), qpsvm.Polynomial(2, 1e-17, 1.0)])
@pytest.mark.parametrize("width", [3, 40])
def test_one_large_feature_proves_no_kernel_inseparable(kernel, width):
    X = np.random.default_rng(1).standard_normal((40, width))
    X[:, -1] = 1e8 * (np.arange(40) % 3)
    with contextlib.suppress(qpsvm.ConvergenceError):
        assert qpsvm.is_separable(X, X[:, 0] > 0, kernel=kernel)
    with pytest.raises(qpsvm.NotSeparableError) as verdict:
        qpsvm.solve(X[[*range(40), 7]], [*(X[:, 0] > 0), X[7, 0] <= 0], kernel=kernel)
    assert verdict.value.indices.tolist() == [7, 40]
