"""Changes to the data whose effect on the answer is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qpsvm
from tests.svm.checks import EXTERNAL, SEPARABLE, assert_close, dense, problem, round_to_grid

CASES = [(shape, "active_set", None) for shape in SEPARABLE]
CASES += [("tiny", backend, None) for backend in EXTERNAL]
CASES += [("overlap", backend, 0.3) for backend in ("active_set", *EXTERNAL)]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def case(request):
    """X, y, their model, and a function that solves other data in the same way."""
    shape, backend, C = request.param

    def solve(X, y, unit=1.0):
        return qpsvm.solve(X, y, backend, C=C and C / unit**2)

    return *problem(shape), solve(*problem(shape)), solve


def test_row_order(case):
    X, y, model, solve = case
    for order in (np.random.default_rng(0).permutation(len(y)), np.argsort(y)):
        moved = solve(X[order], y[order])
        assert_close(moved.w, model.w)
        assert_array_equal(np.sort(order[moved.support]), model.support)


@pytest.mark.parametrize("offset", [1e3, 1e9])
def test_shifts(case, offset):
    X, y, _, solve = case
    near = round_to_grid(dense(X))
    far = near + offset * np.resize([1, -1], X.shape[1])
    expected, shifted = solve(near, y), solve(far, y)
    assert_close(shifted.w, expected.w)
    assert_close(shifted.decision_function(far), expected.decision_function(near))


def test_rotations(case):
    X, y, model, solve = case
    first, second = np.random.default_rng(0).standard_normal((2, X.shape[1]))

    def rotate(points):
        for mirror in (first, second):
            points = points - 2 * np.multiply.outer(points @ mirror, mirror) / (mirror @ mirror)
        return points

    assert_close(solve(rotate(dense(X)), y).w, rotate(model.w))


@pytest.mark.parametrize("unit", [1e-100, 1e-8, 1e8, 1e100])
def test_scaling(case, unit):
    X, y, model, solve = case
    scaled = solve(X * unit, y, unit)
    assert_close(scaled.w * unit, model.w)
    assert_allclose(scaled.b, model.b, atol=1e-7)
    assert_array_equal(scaled.support, model.support)


def test_swapped_labels(case):
    X, y, model, solve = case
    assert_close(solve(X, -y).decision_function(X), -model.decision_function(X))


def test_duplicated_rows(case):
    X, y, model, solve = case
    twice = np.tile(np.arange(len(y)), 2)
    doubled = solve(X[twice], y[twice], unit=2**0.5)  # Twice the rows at half the cost.
    assert_close(doubled.w, model.w)
    assert_close(np.bincount(twice, doubled.alpha), model.alpha, 1e-6)
    assert_array_equal(doubled.on_margin, np.flatnonzero(np.isin(twice, model.on_margin)))


def test_only_the_support_matters(case):
    X, y, model, solve = case
    assert_close(solve(X[model.support], y[model.support]).w, model.w)


def test_constant_and_repeated_columns(case):
    X, y, model, solve = case
    padded = np.column_stack([dense(X), dense(X), np.full(len(y), 7.3)])
    assert_close(solve(padded, y, unit=2**0.5).w, [*model.w / 2, *model.w / 2, 0])
