"""Holding a start's heavy rows tight gives the pivot loop's answer, or leaves it a start."""

import math

import numpy as np
import pytest

import qpsvm
from benchmarks import workloads
from qpsvm.activeset import held
from qpsvm.activeset.dual import pivot_from, solve_dual
from qpsvm.activeset.held import finish_held
from qpsvm.blocked import panels
from qpsvm.qp.settings import Settings
from tests.activeset.test_routes import dual_of
from tests.svm.checks import assert_close, assert_witness

COUNT, WIDTH = 1200, 170


def problem(intercept=True, scale=1.0, missing=3):
    """A dual, its solution, and the solution without its lightest few support rows."""
    X, y = workloads.separable(COUNT, WIDTH)
    dual = dual_of(X, y)
    rows = dual.rows if intercept else y[:, None] * (X - workloads.SHIFT)
    dual = dual._replace(rows=scale * rows, intercept=intercept)
    exact = pivot_from(dual, Settings(), None)
    support = np.flatnonzero(exact.multipliers)
    targets = dual.targets.copy()
    targets[support[np.argsort(exact.multipliers[support])[40 : 40 + missing]]] = -1e3
    return dual, exact, pivot_from(dual._replace(targets=targets), Settings(), None).multipliers


def assert_same_answer(multipliers, point, exact):
    assert np.array_equal(multipliers > 0, exact.multipliers > 0)
    assert abs(point - exact.point).max() <= 1e-12 * abs(exact.point).max()
    assert abs(multipliers - exact.multipliers).max() <= 1e-10 * exact.multipliers.max()


@pytest.mark.parametrize("scale", [1.0, 1e-100, 1e100])
@pytest.mark.parametrize("intercept", [True, False])
def test_it_ends_where_the_pivot_loop_does(intercept, scale):
    dual, exact, start = problem(intercept, scale)
    before = start.copy()
    multipliers, point, pivots = finish_held(dual, Settings(), start, math.inf)
    assert_same_answer(multipliers, point, exact)
    assert 0 < pivots < exact.iterations / 4
    assert np.array_equal(start, before)


@pytest.mark.parametrize(
    ("name", "value"), [("_HELD_SHARES", (0.75, 0.3)), ("_NEAR", 0.04)], ids=["pulls", "unseen"]
)
def test_a_wrong_bet_is_mended(name, value, monkeypatch):
    dual, exact, start = problem(missing=8)
    monkeypatch.setattr(held, name, value)
    assert_same_answer(*finish_held(dual, Settings(), start, math.inf)[:2], exact)


def test_after_its_last_attempt_the_pivot_loop_finishes(monkeypatch):
    dual, exact, start = problem(missing=8)
    monkeypatch.setattr(held, "_HELD_SHARES", (0.9,))
    left, point, pivots = finish_held(dual, Settings(), start, math.inf)
    assert point is None
    assert left.min() == 0
    assert abs(left @ dual.rows[:, -1]) <= 1e-13 * left.sum()
    result = solve_dual(dual, Settings(), start)
    assert_same_answer(result.multipliers, result.point, exact)
    assert result.iterations > pivots > 0


def test_a_start_that_does_not_suit_is_left_alone():
    dual, exact, start = problem()
    twins = dual._replace(rows=dual.rows[:, [1, *range(1, WIDTH + 1)]].copy())
    for case in (dual, exact.multipliers, math.inf), (dual, start, 1), (twins, start, math.inf):
        left, point, pivots = finish_held(case[0], Settings(), *case[1:])
        assert (left is case[1], point, pivots) == (True, None, 0)


def test_limits_hold(monkeypatch):
    dual, _, start = problem(missing=8)
    result = solve_dual(dual, Settings(max_iter=5), start)
    assert (result.status, result.iterations) == ("iteration_limit", 5)
    monkeypatch.setattr(panels, "UNINTERRUPTED", 1 << 16)
    with pytest.raises(panels.OutOfTime):
        finish_held(dual, Settings(deadline=0.0), start, math.inf)


def test_a_product_in_panels_is_whole_and_stops_at_the_deadline(monkeypatch):
    monkeypatch.setattr(panels, "UNINTERRUPTED", 100)
    (left, right), out = np.random.default_rng(0).standard_normal((2, 7, 7)), np.empty((7, 7))
    panels.product(left, right, out, math.inf)
    assert np.allclose(out, left @ right)
    with pytest.raises(panels.OutOfTime):
        panels.product(left, right, out, 0.0)


def test_new_rows_after_a_warm_start_move_the_model_or_prove_overlap():
    X, y = workloads.separable(COUNT, WIDTH)
    earlier = qpsvm.solve(X[:-20], y[:-20])
    warm = qpsvm.solve(X, y, warm_start=earlier)
    assert warm.margin < earlier.margin
    assert_close(warm.w, qpsvm.solve(X, y, "clarabel").w)
    X[-1], y[-1] = X[y > 0].mean(axis=0), -1
    with pytest.raises(qpsvm.NotSeparableError) as caught:
        qpsvm.solve(X, y, warm_start=earlier)
    assert_witness(caught.value, X, y)
