"""Ordinary data whose inner products are singular: more free rows than the data has dimensions."""

import numpy as np
import pytest
from scipy import sparse

import qpsvm


def noisy(count, rank):
    random = np.random.default_rng(0)
    Z = random.standard_normal((count, rank))
    return Z, np.sign(Z[:, 0] + random.standard_normal(count))


@pytest.mark.parametrize(("count", "rank", "width"), [(1600, 130, 420), (400, 20, 1500)])
def test_rows_in_a_subspace_give_the_model_of_their_coordinates(count, rank, width):
    Z, y = noisy(count, rank)
    basis = np.linalg.qr(np.random.default_rng(1).standard_normal((width, rank)))[0]
    model = qpsvm.solve(Z @ basis.T, y, C=1, max_iter=3000)
    assert np.allclose(model.w, basis @ qpsvm.solve(Z, y, C=1).w, rtol=0, atol=1e-7)


@pytest.mark.usefixtures("every_kernel_route")
def test_a_polynomial_kernel_with_a_large_cost_gives_the_model_of_its_features():
    Z, y = noisy(1500, 2)
    features = np.column_stack([Z**2, 2**0.5 * Z[:, 0] * Z[:, 1], 2**0.5 * Z])
    model = qpsvm.solve(Z, y, C=1e3, kernel=qpsvm.Polynomial(2, 1.0, 1.0))
    assert model.objective == pytest.approx(qpsvm.solve(features, y, C=1e3).objective, rel=1e-7)


def test_one_hot_rows_are_solved_without_a_factor_of_their_size(monkeypatch):
    random, count = np.random.default_rng(0), 2500
    levels = [random.integers(size, size=count) for size in (2, 5, 40, 1100)]
    columns = np.column_stack(levels) + np.array([0, 2, 7, 47])
    X = sparse.csr_array((np.ones(4 * count), columns.ravel(), 4 * np.arange(count + 1)))
    y = np.sign(X @ random.standard_normal(X.shape[1]) + random.standard_normal(count))
    monkeypatch.setattr("qpsvm.memory._available", lambda: 0)
    model = qpsvm.solve(X, y, C=1)
    pull = X.T @ (model.alpha * y)
    assert model.objective == pytest.approx(model.alpha.sum() - pull @ pull / 2, rel=1e-8)


@pytest.mark.parametrize("kernel", [qpsvm.Polynomial(2), lambda A, B: A @ B.T])
@pytest.mark.usefixtures("every_kernel_route")
def test_a_kernel_with_no_constant_feature_proves_overlap(kernel):
    assert not qpsvm.is_separable(*noisy(100, 2), kernel=kernel)


@pytest.mark.usefixtures("every_route")
@pytest.mark.parametrize("C", [0.1, 0.3, 7.0])
def test_w_is_exactly_zero_when_no_direction_helps(C):
    model = qpsvm.solve(np.array([[1.0], [0], [2]]), [1, 0, 0], C=C)
    assert (model.w[0], model.margin) == (0, np.inf)
    assert model.b == pytest.approx(-1)
