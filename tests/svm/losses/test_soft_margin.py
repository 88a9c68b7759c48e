"""The hinge loss with a cost C."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import qpsvm
from benchmarks.svm.gaps import gap
from tests.svm.checks import (
    XOR,
    assert_close,
    assert_optimal,
    every_backend,
    every_external,
    every_shape,
    problem,
)

pytestmark = pytest.mark.usefixtures("every_route")


@every_backend
@pytest.mark.parametrize("C", [0.01, 0.25, 0.5, 100])
def test_two_points(C, backend):
    # Below C = ½ both have slack and b is free in an interval, whose middle is at x = 4.
    model, w = qpsvm.solve([[3], [5]], [-1, 1], backend, C=C), min(2 * C, 1)
    assert_allclose([*model.w, model.b, *model.alpha], [w, -4 * w, w / 2, w / 2], rtol=1e-9)
    assert_allclose(model.slack, 1 - w, atol=1e-9)
    assert model.objective == pytest.approx(w**2 / 2 + 2 * C * (1 - w), rel=1e-9)


@every_backend
@pytest.mark.parametrize("C", [1e-3, 1, 1e3])
@pytest.mark.parametrize("shift", [0, 0.1])
def test_no_line_helps_with_xor(C, shift, backend):
    model = qpsvm.solve(XOR[0] + shift, XOR[1], backend, C=C)
    assert (model.w.tolist(), model.margin) == ([0, 0], np.inf)
    assert model.b == pytest.approx(0, abs=1e-9)
    assert_allclose([model.objective, *model.alpha], [4 * C, C, C, C, C])
    assert not np.isnan(model.distance(XOR[0])).any()
    with pytest.raises(qpsvm.InputError, match="w is 0"):
        model.project(XOR[0])


@every_backend
def test_identical_rows_go_to_the_heavier_class(backend):
    model = qpsvm.solve(np.full((5, 2), 3.0), [0, 1, 1, 0, 1], backend, C=2)
    assert_allclose([*model.w, model.b, model.objective], [0, 0, 1, 8], atol=1e-9)


@every_backend
@pytest.mark.parametrize("C", [1e-6, 1, 1e6])
@pytest.mark.parametrize("intercept", [True, False])
def test_overlapping_classes(C, intercept, backend):
    X, y = problem("overlap")
    model = qpsvm.solve(X, y, backend, C=C, fit_intercept=intercept)
    assert_optimal(model, X, y, C, intercept, tol=1e-6)
    assert model.certificate.gap <= 1e-8
    assert f"C={C:g}" in repr(model)


@pytest.mark.parametrize("backend", ["active_set", "clarabel"])
@pytest.mark.parametrize("shape", ["tall_overlap", "square", "wide", "sparse", "text"])
def test_weights_on_every_route(shape, backend):
    X, y = problem(shape)
    weights = np.random.default_rng(0).integers(4, size=len(y))
    y = np.where(np.arange(len(y)) % 11, y, -y)
    assert_optimal(qpsvm.solve(X, y, backend, C=0.5, sample_weight=weights), X, y, 0.5 * weights)


@every_backend
def test_a_weight_repeats_a_row(backend):
    X, y = problem("overlap")
    counts = np.arange(len(y)) % 3
    weighted = qpsvm.solve(X, y, backend, C=1, sample_weight=counts)
    repeated = qpsvm.solve(X.repeat(counts, axis=0), y.repeat(counts), backend, C=1)
    assert_close(weighted.decision_function(X), repeated.decision_function(X))
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-9)


@every_backend
def test_a_row_of_no_weight_is_left_out_of_the_hard_margin(backend):
    model = qpsvm.solve(*XOR, backend, sample_weight=[5, 0, 1, 2])
    assert_allclose([*model.w, model.b], [-2, -2, 1], rtol=1e-9)
    assert model.on_margin.tolist() == [0, 2, 3]


@every_shape
def test_a_large_cost_gives_the_hard_margin(shape):
    X, y = problem(shape)
    hard = qpsvm.solve(X, y)
    for C in (1.01 * hard.alpha.max(), 1e9 * hard.alpha.max(), np.inf):
        assert_close(qpsvm.solve(X, y, C=C).w, hard.w)


@every_external
def test_an_unpolished_answer_meets_its_tolerance(backend):
    X, y = problem("overlap")
    model = qpsvm.solve(X, y, backend, C=1, polish=False, tol=1e-6)
    assert model.info.polish_pivots == 0
    assert model.objective == pytest.approx(qpsvm.solve(X, y, C=1).objective, rel=1e-6)


def test_it_agrees_with_the_compiled_problem_on_another_solver():
    X, y = problem("overlap")
    qp, model = qpsvm.compile_qp(X, y, C=2), qpsvm.solve(X, y, C=2)
    other = qpsvm.solve_qp(qp.P, qp.q, qp.G, qp.h, lb=qp.lb, backend="clarabel", polish=False)
    assert_close(other.x, [*model.w, model.b, *model.slack], 1e-6)


@pytest.mark.parametrize("share", [0.03, 0.45])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_labels_with_no_signal_take_no_pivots(share, container):
    """With w = 0 and b = −1, each positive row has a slack of 2."""
    random = np.random.default_rng(0)
    X = np.hstack([random.normal(50, 1, (8000, 2)), np.eye(3)[random.integers(3, size=8000)]])
    y, weights = np.where(random.random(8000) < share, 1.0, -1.0), random.choice([0, 1, 2], 8000)
    model = qpsvm.solve(container(X), y, C=3, sample_weight=weights)
    assert (model.w.any(), model.b, model.info.iterations) == (
        False,
        pytest.approx(-1, abs=1e-13),
        0,
    )
    assert model.objective == pytest.approx(6 * weights[y > 0].sum(), rel=1e-12)
    assert gap(model, X, y, weights) < 1e-12
