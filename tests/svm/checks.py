"""Problems that take each route through the solver, and checks that do not use its certificate."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from benchmarks.workloads import overlapping, separable, text_like

EXTERNAL = ["piqp", "osqp", "clarabel", "cvxpy"]
BACKENDS = ["active_set", *EXTERNAL]
every_backend = pytest.mark.parametrize("backend", BACKENDS)
every_external = pytest.mark.parametrize("backend", EXTERNAL)

XOR = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]]), np.array([1, 1, -1, -1])


def _mostly_zero():
    X, _ = separable(1500, 40)
    X[X < 2] = 0
    heights = X @ np.cos(np.arange(40))
    clear = np.abs(heights - 0.5) > 0.1
    return sparse.csr_array(X[clear]), np.sign(heights - 0.5)[clear]


_MAKERS = {
    "tiny": lambda: separable(30, 3),
    "tall": lambda: separable(12_000, 8),
    "square": lambda: separable(500, 140),
    "wide": lambda: separable(150, 400),
    "sparse": _mostly_zero,
    "text": lambda: text_like(300, 3000, 20),
    "overlap": lambda: overlapping(200, 4),
    "tall_overlap": lambda: overlapping(40_000, 4),
}
SEPARABLE = ["tiny", "tall", "square", "wide", "sparse", "text"]
every_shape = pytest.mark.parametrize("shape", SEPARABLE)


@cache
def problem(name):
    """X and labels of ±1. They are read-only, so a solve that wrote to them would fail."""
    X, y = _MAKERS[name]()
    for array in (X.data, X.indices, X.indptr, y) if sparse.issparse(X) else (X, y):
        array.flags.writeable = False
    return X, y


def rings(count=120):
    """One noisy ring inside another."""
    random = np.random.default_rng(0)
    y, angles = np.resize([-1.0, 1.0], count), random.uniform(0, 2 * np.pi, count)
    radii = 2 + y + 0.25 * random.standard_normal(count)
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), y


def round_to_grid(X):
    """Values whose midpoints and shifts are exact."""
    return np.rint(X * 2**16) / 2**16


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X, float)


def assert_close(actual, expected, rtol=1e-8):
    """Equal to within a share of the largest entry."""
    assert_allclose(actual, expected, rtol=0, atol=rtol * np.abs(expected).max())


def assert_optimal(model, X, y, costs=np.inf, intercept=True, gram=None, tol=1e-7):
    """The KKT conditions, which only the optimum meets. `gram` is a kernel model's matrix."""
    alpha, costs = model.alpha, np.broadcast_to(costs, y.shape)
    if gram is None:
        assert_close(X.T @ (alpha * y), model.w, tol)
        scores, squared = y * (X @ model.w + model.b), model.w @ model.w
    else:
        scores, squared = y * (gram @ (alpha * y) + model.b), (alpha * y) @ gram @ (alpha * y)
    assert_close(y * model.decision_function(X), scores, tol)
    assert np.all((alpha >= 0) & (alpha <= costs))
    assert abs(alpha @ y) <= tol * alpha.sum() if intercept else model.b == 0
    assert scores[alpha < costs * (1 - 1e-9)].min(initial=1) >= 1 - tol
    assert scores[alpha > 0].max() <= 1 + tol
    assert_array_equal(model.support, np.flatnonzero(alpha))
    assert model.margin == pytest.approx(squared**-0.5, rel=tol)
    hinge = 0 if model.C is None else costs @ model.slack
    assert_allclose(model.slack, np.maximum(1 - scores, 0) * (costs > 0), atol=tol)
    assert model.objective == pytest.approx(squared / 2 + hinge, rel=tol)


def assert_witness(error, X, y, intercept=True):
    """Few rows, whose weighted means meet."""
    weights, reach = error.weights, abs(X).max()
    assert_array_equal(error.indices, np.flatnonzero(weights))
    assert len(error.indices) <= X.shape[1] + 2
    assert weights.min() >= 0
    assert 0 <= error.margin_upper <= 1e-12 * reach
    if not intercept:
        assert (weights.sum(), error.point) == (pytest.approx(1), None)
        assert_allclose(X.T @ (weights * y), 0, atol=1e-12 * reach)
        return
    for sign in (-1, 1):
        assert weights[y == sign].sum() == pytest.approx(1)
        assert_allclose(X.T @ (weights * (y == sign)), error.point, rtol=0, atol=1e-12 * reach)
