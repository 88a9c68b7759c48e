"""Rows far beyond the support whose scores cancel to about 1, checked in rational arithmetic."""

from fractions import Fraction

import dask.array
import numpy as np
import pytest
from scipy import sparse

import qpsvm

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
@pytest.mark.parametrize("max_iter", [None, 10_000])
def test_the_certificate_allows_for_their_rounding(hold, max_iter):
    for seed in range(12):
        X, y = far_rows(seed)
        model = qpsvm.solve(hold(X), y, max_iter=max_iter)
        w, bounds = exact(model.w), model.certificate
        lowest = (y * ((exact(X) - exact(model.centre)) @ w + Fraction(model.centre_score))).min()
        assert Fraction(bounds.margin_lower) ** 2 * (w @ w) <= lowest**2
        assert 1 - lowest <= bounds.violation + bounds.rounding


def test_rows_far_from_the_street_cost_no_accuracy():
    X, y = far_rows(0)
    X[2:] += 1e3 * X[0]
    assert qpsvm.solve(X, y, fit_intercept=False).certificate.rounding < 1e-12
