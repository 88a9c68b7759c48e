"""The squared hinge, against a closed form, its plain QP and LinearSVC."""

import numpy as np
import pytest
from sklearn.svm import LinearSVC

import qpsvm
from benchmarks.svm.gaps import gap
from benchmarks.workloads import overlapping
from tests.svm.checks import assert_close, every_backend, problem, rings

SQUARED = {"loss": "squared_hinge"}


@every_backend
@pytest.mark.parametrize("C", [1e-3, 1, 1e4])
def test_two_points(backend, C):
    """½w² + 2C(1 − w)² is least at 4C / (1 + 4C)."""
    model, w = qpsvm.solve([[4], [6]], [0, 1], backend, C=C, **SQUARED), 4 * C / (1 + 4 * C)
    assert (model.w[0], model.b, model.objective) == pytest.approx((w, -5 * w, w / 2), rel=1e-9)


@every_backend
@pytest.mark.parametrize("kernel", [None, qpsvm.RBF(0.5), qpsvm.Polynomial(2, 1.0, 1.0)])
@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_rows_on_every_backend(backend, kernel, intercept):
    (X, y), weights = rings(80), np.resize([1, 0, 2.5], 80)
    options = {"kernel": kernel, "fit_intercept": intercept, "sample_weight": weights}
    model = qpsvm.solve(X, y, backend, C=2, **options, **SQUARED)
    assert gap(model, X, y, weights, intercept) < 1e-9
    assert_close(model.alpha, 4 * weights * model.slack, 1e-6)


@pytest.mark.parametrize("shape", ["tall", "square", "wide", "sparse", "text", "tall_overlap"])
@pytest.mark.parametrize("C", [0.01, 1e4])
def test_every_shape(shape, C):
    X, y = problem(shape)
    assert gap(qpsvm.solve(X, y, C=C, **SQUARED), X, y) < 1e-8


def test_it_is_the_plain_qp_and_what_linear_svc_solves():
    X, y = overlapping(200, 4)
    model = qpsvm.solve(X, y, C=0.5, fit_intercept=False, **SQUARED)
    peer = LinearSVC(C=0.5, fit_intercept=False, tol=1e-12).fit(X, y)
    assert_close(model.w, peer.coef_[0], 1e-6)
    qp, model = qpsvm.compile_qp(X, y, C=0.5, **SQUARED), qpsvm.solve(X, y, C=0.5, **SQUARED)
    solution = qpsvm.solve_qp(qp.P, qp.q, qp.G, qp.h, backend="clarabel")
    assert_close(solution.x[:5], np.append(model.w, model.b))
    assert solution.objective == pytest.approx(model.objective, rel=1e-9)


@pytest.mark.parametrize("kernel", [qpsvm.RBF(0.05), qpsvm.Polynomial(5, 1.0)])
def test_a_kernel_of_nearly_low_rank_at_a_large_cost(kernel):
    X, y = overlapping(1800, 2)
    model = qpsvm.solve(X - 1, y, C=1e3, kernel=kernel, max_iter=50, **SQUARED)
    assert gap(model, X - 1, y) < 1e-6
