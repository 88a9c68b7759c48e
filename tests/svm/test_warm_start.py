"""A warm start changes the work, never the answer."""

import numpy as np
import pytest

import qpsvm
from tests.svm.checks import (
    assert_optimal,
    assert_witness,
    every_backend,
    every_shape,
    problem,
    rings,
)

pytestmark = pytest.mark.usefixtures("every_route")

KERNEL = qpsvm.RBF(0.5)


@every_shape
def test_a_models_own_data_takes_no_wrong_turn(shape):
    X, y = problem(shape)
    cold = qpsvm.solve(X, y)
    warm = qpsvm.solve(X, y, warm_start=cold)
    assert_optimal(warm, X, y)
    assert warm.info.iterations <= min(cold.info.iterations, len(cold.support))


@every_shape
@pytest.mark.parametrize("change", ["appended", "removed", "shuffled", "swapped", "rescaled"])
def test_any_earlier_model_leads_to_the_optimum(shape, change):
    X, y = problem(shape)
    most, order = slice(len(y) * 9 // 10), np.random.default_rng(0).permutation(len(y))
    before, after = {
        "appended": ((X[most], y[most]), (X, y)),
        "removed": ((X, y), (X[most], y[most])),
        "shuffled": ((X[order], y[order]), (X, y)),
        "swapped": ((X, -y), (X, y)),
        "rescaled": ((X * 1e-30, y), (X, y)),
    }[change]
    assert_optimal(qpsvm.solve(*after, warm_start=qpsvm.solve(*before)), *after)


@every_backend
@pytest.mark.parametrize("kernel", [None, KERNEL])
def test_a_sweep_over_the_cost(kernel, backend):
    (X, y), model = problem("overlap"), None
    for C in (1e-3, 0.1, 10, 1):
        model = qpsvm.solve(X, y, backend, C=C, kernel=kernel, warm_start=model)
        assert_optimal(model, X, y, C, gram=kernel and kernel(X, X))


@every_backend
@pytest.mark.parametrize("C", [None, 1.0])
@pytest.mark.parametrize("kernel", [None, KERNEL])
def test_the_earlier_support_may_lose_its_weight(kernel, C, backend):
    X, y = rings() if kernel else problem("tall")
    earlier, weights = qpsvm.solve(X, y, C=C, kernel=kernel), np.ones(len(y))
    weights[earlier.support] = 0
    model = qpsvm.solve(
        X, y, backend, C=C, kernel=kernel, sample_weight=weights, warm_start=earlier
    )
    costs = np.where(weights, C or np.inf, 0)
    assert_optimal(model, X, y, costs, gram=kernel and kernel(X, X))


@every_backend
def test_between_hard_and_soft_and_with_or_without_an_intercept(backend):
    X, y = problem("wide")
    model = None
    for C, intercept in ((None, True), (1e-3, True), (None, False), (1e-3, False), (None, True)):
        model = qpsvm.solve(X, y, backend, C=C, fit_intercept=intercept, warm_start=model)
        assert_optimal(model, X, y, C or np.inf, intercept)


@every_backend
def test_a_warm_start_still_finds_a_witness(backend):
    X, y = problem("overlap")
    with pytest.raises(qpsvm.NotSeparableError) as caught:
        qpsvm.solve(X, y, backend, warm_start=qpsvm.solve(X, y, C=1))
    assert_witness(caught.value, X, y)


def test_a_precomputed_matrix_may_grow():
    X, y = rings()
    gram = KERNEL(X, X)
    earlier = qpsvm.solve(gram[:100, :100], y[:100], kernel="precomputed")
    model = qpsvm.solve(gram, y, kernel="precomputed", warm_start=earlier)
    assert_optimal(model, gram, y, gram=gram)


def test_a_model_of_another_kind_is_refused():
    X, y = problem("tiny")
    with pytest.raises(qpsvm.InputError, match=r"warm_start.* 2 features"):
        qpsvm.solve(X[:, :2], y, warm_start=qpsvm.solve(X, y))
    with pytest.raises(qpsvm.InputError, match="warm_start is linear"):
        qpsvm.solve(X, y, kernel=KERNEL, warm_start=qpsvm.solve(X, y))
