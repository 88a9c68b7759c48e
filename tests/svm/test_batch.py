"""Many problems at once."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import qpsvm
from benchmarks.workloads import batch
from tests.svm.checks import assert_close


@pytest.mark.parametrize("shape", [(40, 30, 4), (3, 20, 200)], ids=["narrow", "wide"])
@pytest.mark.parametrize("intercept", [True, False])
def test_each_answer_is_that_of_solve(shape, intercept):
    X, y = batch(*shape)
    X -= 1 - intercept
    result = qpsvm.solve_batch(X, y, fit_intercept=intercept)
    expected = [
        qpsvm.is_separable(*pair, fit_intercept=intercept) for pair in zip(X, y, strict=True)
    ]
    assert_array_equal(result.separable, expected)
    assert_array_equal(result.status, np.where(expected, "optimal", "infeasible"))
    assert np.isnan(result.w[~result.separable]).all()
    for i in np.flatnonzero(expected):
        model = qpsvm.solve(X[i], y[i], "clarabel", fit_intercept=intercept)
        assert_close([*result.w[i], result.b[i]], [*model.w, model.b])
        assert result.margin[i] == pytest.approx(model.margin, rel=1e-9)
        assert result.gap[i] <= 1e-8


def test_lists_and_any_labels():
    result = qpsvm.solve_batch([[[0], [2]], [[1], [1]]], [["a", "b"], ["b", "a"]])
    assert (result.classes.tolist(), result.separable.tolist()) == (["a", "b"], [True, False])
    assert_close([*result.w[0], result.b[0]], [1, -1])


def test_enough_problems_for_several_threads():
    X, y = (np.concatenate([part] * 100) for part in batch(20, 30, 10))
    w = qpsvm.solve_batch(np.asfortranarray(X), y).w
    assert_close(
        np.nan_to_num(w), np.nan_to_num(np.tile(qpsvm.solve_batch(X[:20], y[:20]).w, (100, 1)))
    )


def test_the_time_limit_is_a_status():
    result = qpsvm.solve_batch(*batch(4, 10, 2), time_limit=0)
    assert result.status.tolist() == ["time_limit"] * 4
    assert not result.separable.any()


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0], [1]], [0, 1], r"\(B, n, d\)"),
        (np.ones((0, 2, 1)), np.ones((0, 2)), "empty"),
        ([[[0], [1]], [[0], [np.nan]]], [[0, 1], [0, 1]], "problem 1.*NaN.*row 1"),
        ([[[0], [1]], [[0], [1]]], [[0, 1], [1, 1]], "problem 1.*one class"),
    ],
)
def test_bad_input_names_the_problem(X, y, message):
    with pytest.raises(qpsvm.InputError, match=message):
        qpsvm.solve_batch(X, y)


AWKWARD = {
    "plain": lambda X: X,
    "offset": lambda X: X + 1e9,
    "huge": lambda X: X * 1e100,
    "tiny": lambda X: X * 1e-100,
    "edge of float32": lambda X: X * np.logspace(-24, 24, len(X))[:, None, None],
    "mixed units": lambda X: X * np.logspace(-4, 4, X.shape[2]),
    "lattice": np.round,
    "constant and repeated columns": lambda X: np.dstack([X, X[..., :2], 0 * X[..., :1] + 3]),
    "one point": np.ones_like,
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("intercept", [True, False])
def test_neighbours_never_change_an_answer(kind, intercept):
    X, y = batch(69, 24, 6)
    X = AWKWARD[kind](X - 1)
    together = qpsvm.solve_batch(X, y, fit_intercept=intercept)
    for i in range(len(X)):
        alone = qpsvm.solve_batch(X[[i]], y[[i]], fit_intercept=intercept)
        assert together.status[i] == alone.status[0]
        if alone.separable[0]:
            assert together.margin[i] == pytest.approx(alone.margin[0], rel=1e-8, abs=0)


def test_bad_input_is_found_late_in_a_batch():
    X, y = batch(35, 12, 3)
    X[33, 5, 2] = np.inf
    with pytest.raises(qpsvm.InputError, match=r"problem 33.*row 5"):
        qpsvm.solve_batch(X, y)
