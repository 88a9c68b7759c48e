"""Dense data with many more features than rows."""

import numpy as np
import pytest

import qpsvm
from benchmarks.workloads import separable
from tests.svm.checks import assert_close, assert_optimal, round_to_grid

X, Y = separable(600, 5000)
X = round_to_grid(X - 1)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("C", [None, 2e-4, 1e-7])
def test_the_answer_is_optimal(C, intercept):
    model = qpsvm.solve(X, Y, C=C, fit_intercept=intercept)
    assert_optimal(model, X, Y, C or np.inf, intercept)


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 20), (1, 1e9)])
def test_scale_and_offset_cost_no_accuracy(scale, offset):
    moved = scale * X + offset
    assert_close(
        qpsvm.solve(moved, Y).decision_function(moved), qpsvm.solve(X, Y).decision_function(X)
    )


def test_conflicting_rows_are_named():
    twice = X.copy()
    twice[7], labels = X[1], np.where(np.arange(len(Y)) == 7, -Y[1], Y)
    with pytest.raises(qpsvm.NotSeparableError) as caught:
        qpsvm.solve(twice, labels)
    assert caught.value.indices.tolist() == [1, 7]
    assert_optimal(qpsvm.solve(twice, labels, C=1), twice, labels, 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 19, 7])
def test_a_bad_value_is_named(bad, row):
    spoiled = X.copy()
    spoiled[row, 3] = bad
    with pytest.raises(qpsvm.InputError, match=f"row {row}"):
        qpsvm.solve(spoiled, Y)
