"""Answers that are known exactly, on every backend."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import qpsvm
from tests.svm.checks import assert_close, assert_witness, dense, every_backend

HARD_CASES = json.loads((Path(__file__).parents[1] / "hard_cases.json").read_text())
EIGHT = [[3, 1], [3, -1], [6, 1], [6, -1], [1, 0], [0, 1], [0, -1], [-1, 0]], [1] * 4 + [-1] * 4


@every_backend
def test_two_points(backend):
    model = qpsvm.solve([[2, 2], [0, 0]], [1, -1], backend)
    assert_allclose([*model.w, model.b, model.objective], [0.5, 0.5, -1, 0.25], rtol=1e-12)
    assert_allclose([model.width, model.margin], [2 * 2**0.5, 2**0.5], rtol=1e-12)
    assert_allclose(model.alpha, [0.25, 0.25], rtol=1e-12)


@every_backend
def test_eight_points(backend):
    model = qpsvm.solve(*EIGHT, backend)
    assert_allclose([*model.w, model.b, model.margin], [1, 0, -2, 1], atol=1e-12)
    assert_allclose(model.alpha, [0.25, 0.25, 0, 0, 0.5, 0, 0, 0], rtol=1e-12)
    assert model.support.tolist() == model.on_margin.tolist() == [0, 1, 4]


@every_backend
def test_through_the_origin(backend):
    model = qpsvm.solve([[2, 0], [0, 4], [5, 1]], [1, -1, 1], backend, fit_intercept=False)
    assert_allclose([*model.w, model.b], [0.5, -0.25, 0], rtol=1e-12)


@every_backend
@pytest.mark.parametrize("name", [name for name in HARD_CASES if name.startswith("svm_")])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_hard_cases(name, hold, backend):
    case = HARD_CASES[name]
    X, y = hold(np.array(case["input"]["X"])), np.array(case["input"]["y"])
    if sparse.issparse(X):
        X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    if case["status"] == "infeasible":
        with pytest.raises(qpsvm.NotSeparableError) as caught:
            qpsvm.solve(X, y, backend)
        assert_witness(caught.value, X, y)
        return
    model = qpsvm.solve(X, y, backend)
    assert_close(model.w, case["w"], 1e-9)
    assert model.b == pytest.approx(case["b"], rel=1e-9, abs=1e-8)


@every_backend
def test_a_row_on_the_margin_may_have_no_multiplier(backend):
    model = qpsvm.solve(**HARD_CASES["svm_plain"]["input"], backend=backend)
    assert (model.support.tolist(), model.on_margin.tolist()) == ([0, 4], [0, 4, 5])


def test_the_geometry_of_a_model():
    model, points = qpsvm.solve([[2, 2], [0, 0]], ["yes", "no"]), [[4, 2], [0, -2]]
    assert model.classes.tolist() == ["no", "yes"]
    assert model.predict(points).tolist() == ["yes", "no"]
    assert_allclose(model.decision_function(points), [2, -2])
    assert_allclose(model.distance(points), [8**0.5, -(8**0.5)])
    assert_allclose(model.project(points), [[2, 0], [2, 0]], atol=1e-14)
    assert model.centre_score == pytest.approx(model.w @ model.centre + model.b)
    assert all(part in repr(model) for part in ("hard margin", "1.41421", "2 support vectors"))


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_compile_qp_is_the_textbook_problem(hold):
    X, y = map(np.array, EIGHT)
    qp = qpsvm.compile_qp(hold(X), y)
    assert_array_equal(dense(qp.P), np.diag([1, 1, 0]))
    assert_array_equal(dense(qp.G), -np.column_stack([y[:, None] * X, y]))
    assert (qp.q.tolist(), qp.h.tolist()) == ([0] * 3, [-1] * 8)
    assert sparse.issparse(qp.G) == sparse.issparse(hold(X))
    assert_allclose(qpsvm.solve_qp(qp.P, qp.q, qp.G, qp.h).x, [1, 0, -2], atol=1e-9)


def test_compile_qp_gives_the_slack_form():
    options = {"C": 2, "fit_intercept": False, "sample_weight": [3, 0, 1]}
    qp = qpsvm.compile_qp([[5], [6], [7]], [0, 0, 1], **options)
    assert_array_equal(qp.P, np.diag([1, 0, 0]))
    assert_array_equal(qp.G, [[5, -1, 0], [-7, 0, -1]])
    assert (qp.q.tolist(), qp.lb.tolist()) == ([0, 6, 2], [-np.inf, 0, 0])
