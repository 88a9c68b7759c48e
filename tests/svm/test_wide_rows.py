"""Nearly orthogonal dense rows, which are solved without their Gram matrix."""

import numpy as np
import pytest

import qpsvm
from benchmarks.workloads import separable
from qpsvm.activeset.strips import Strips
from qpsvm.activeset.wide_rows import suits_products
from qpsvm.svm.linear_space import LinearSpace
from tests.svm.checks import assert_close, assert_optimal, round_to_grid

X, Y = separable(600, 5000)
X = round_to_grid(X - 1)


@pytest.fixture
def no_gram(monkeypatch):
    monkeypatch.setattr(LinearSpace, "_gram_form", lambda *_: pytest.fail("it formed the matrix"))


@pytest.mark.usefixtures("no_gram")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("C", [None, 2e-4, 1e-7])
def test_the_answer_is_optimal(C, intercept):
    model = qpsvm.solve(X, Y, C=C, fit_intercept=intercept)
    assert_optimal(model, X, Y, C or np.inf, intercept)


@pytest.mark.usefixtures("no_gram")
@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 20), (1, 1e9)])
def test_float32_products_cost_no_range_or_accuracy(scale, offset):
    moved = scale * X + offset
    assert_close(
        qpsvm.solve(moved, Y).decision_function(moved), qpsvm.solve(X, Y).decision_function(X)
    )


@pytest.mark.parametrize("width", [1, 127, 128, 129, 5000])
def test_strips_give_the_gram_product_to_float32_accuracy(width):
    rows, centre, picks = X[:, :width].copy(), X[0, :width], np.arange(1, len(X), 3)
    strips, signed = Strips(rows, Y, centre), Y[:, None] * (rows - centre)
    exact = signed[picks] @ (np.cos(picks) @ signed[picks])
    assert abs(strips.gram_times(picks, np.cos(picks)) - exact).max() <= 2e-6 * abs(exact).max()
    assert_close(strips.squares, (signed**2).sum(axis=1))


def test_conflicting_rows_fall_back_on_the_matrix():
    twice = X.copy()
    twice[7], labels = X[1], np.where(np.arange(len(Y)) == 7, -Y[1], Y)
    assert suits_products(twice, True)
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


def test_rows_with_a_common_direction_are_not_taken_for_orthogonal():
    assert not suits_products(X + X[:, :1], True)
    assert not suits_products(X + 1, False)
