"""A kernel's soft margin on thousands of rows."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import qpsvm
from benchmarks.svm.gaps import gap, kernel_times
from benchmarks.wide import tables
from qpsvm.svm.fitted.kernels import kernel_product
from tests.svm.checks import assert_close

KERNELS = [qpsvm.RBF(0.3), qpsvm.Polynomial(4, 0.1, 1.0)]


def data(make=tables.flipped, n=2500, d=5):
    return make(np.random.default_rng(3), n, d)


@pytest.mark.parametrize("make", [tables.curved, tables.flipped, tables.unrelated])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("C", [0.02, 20])
def test_the_answer_is_optimal(make, intercept, loss, C):
    (X, y), weights = data(make), np.resize([1, 2, 0, 0.3], 2500)
    options = {"fit_intercept": intercept, "loss": loss, "sample_weight": weights}
    model = qpsvm.solve(X, y, C=C, kernel=KERNELS[0], **options)
    assert model.info.route == "decomposition"
    assert gap(model, X, y, weights, intercept) < 1e-8


def test_every_form_of_the_kernel_and_every_start_agree():
    (X, y), kernel = data(), KERNELS[0]
    model = qpsvm.solve(X, y, C=3, kernel=kernel)
    others = [
        qpsvm.solve(kernel(X, X), y, C=3, kernel="precomputed"),
        qpsvm.solve(X, y, C=3, kernel=lambda A, B: kernel(A, B)),
        qpsvm.solve(sparse.csr_array(X), y, C=3, kernel=kernel, cache_size=0.01),
    ]
    for start in (
        model,
        qpsvm.solve(X, y, C=0.1, kernel=kernel),
        qpsvm.solve(X, -y, C=900, kernel=kernel),
    ):
        others.append(qpsvm.solve(X, y, C=3, kernel=kernel, warm_start=start))
    for other in others:
        assert_close(other.alpha, model.alpha, 1e-6)


def test_memory_follows_the_budget_and_not_the_support():
    X, y = data(n=9000, d=3)
    qpsvm.solve(X[:3000], y[:3000], C=1, kernel="rbf")
    tracemalloc.start()
    model = qpsvm.solve(X, y, C=1, kernel="rbf", cache_size=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6 < 8 * len(model.support) ** 2 / 2


def test_a_free_set_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("qpsvm.memory._available", lambda: 2e7)
    with pytest.raises(qpsvm.InputError, match=r"1,\d+ free support vectors needs 0.0\d GB"):
        qpsvm.solve(*data(n=20_000), C=10, kernel=qpsvm.RBF(50.0))


def test_a_limit_leaves_an_honest_partial_model():
    (X, y), reports = data(), []
    with pytest.raises(qpsvm.ConvergenceError, match="max_iter") as caught:
        qpsvm.solve(X, y, C=1, kernel="rbf", max_iter=2, progress=reports.append)
    partial = caught.value.partial
    assert partial.certificate.gap == pytest.approx(gap(partial, X, y), rel=1e-6)
    assert reports[-1].support_size == len(partial.support)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("count", "width"), [(33, 1), (64, 7), (1000, 40)])
def test_compiled_products_are_those_of_scikit_learn(kernel, count, width):
    random = np.random.default_rng(0)
    X = random.normal(size=(count, width)) * (random.random((count, width)) < 0.4)
    anchors, weights = X[::3], random.normal(size=len(X[::3]))
    expected = kernel_times(kernel, X, anchors, weights)
    assert_close(kernel_product(kernel, X, anchors, weights), expected, 1e-13)
