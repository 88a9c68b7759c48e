"""The conjugate-gradient guess saves pivots, and never changes the answer."""

import numpy as np
import pytest

import qpsvm
from benchmarks import workloads
from qpsvm.activeset.dual import pivot_from
from qpsvm.activeset.starts import descent
from qpsvm.activeset.starts.descent import descent_guess
from qpsvm.qp.settings import Settings
from tests.activeset.test_routes import dual_of
from tests.svm.checks import assert_close, assert_witness


@pytest.mark.parametrize("scale", [1.0, 1e-100, 1e100])
@pytest.mark.parametrize("kind", ["by_class", "correlated", "badly_scaled"])
def test_the_guess_is_feasible_and_halves_the_pivots(kind, scale):
    dual = dual_of(*workloads.variant(kind, 1500, 40))
    dual = dual._replace(rows=scale * dual.rows)
    guess = descent_guess(dual.rows, True, None, Settings())
    assert guess.min() == 0
    assert np.count_nonzero(guess) <= 41
    assert abs(guess @ np.sign(dual.rows[:, -1])) <= 1e-12 * guess.sum()
    cold, warm = (pivot_from(dual, Settings(), start) for start in (None, guess))
    assert np.allclose(scale * warm.point, scale * cold.point, rtol=1e-7, atol=1e-9)
    assert 2 * warm.iterations < cold.iterations


def test_pauses_do_not_change_the_guess(monkeypatch):
    rows = dual_of(*workloads.separable(600, 30)).rows
    whole = descent_guess(rows, True, None, Settings())
    monkeypatch.setattr(descent, "WORK_PER_SLICE", 0)
    assert whole.any()
    assert np.array_equal(descent_guess(rows, True, None, Settings()), whole)
    assert descent_guess(rows, True, None, Settings(deadline=0.0)) is None


def test_it_stands_aside_where_it_cannot_help():
    X, y = workloads.separable(600, 30)
    dual = dual_of(X, y)
    optimum = pivot_from(dual, Settings(), None).multipliers
    assert descent_guess(dual.rows, True, optimum, Settings()) is None
    for hopeless in ((np.hstack([X, X]), y), (X * np.nan, y)):
        assert descent_guess(dual_of(*hopeless).rows, True, None, Settings()) is None


def test_overlap_is_left_to_pivots_from_nothing():
    rows = dual_of(*workloads.overlapping(600, 30)).rows
    assert np.array_equal(descent_guess(rows, True, None, Settings()), np.zeros(600))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.usefixtures("every_route")
def test_solve_agrees_with_pivots_alone(intercept):
    X, y = workloads.separable(900, 25)
    X -= workloads.SHIFT * (not intercept)
    dual = dual_of(X, y)
    if not intercept:
        dual = dual._replace(rows=y[:, None] * X, intercept=False)
    cold = pivot_from(dual, Settings(), None)
    model = qpsvm.solve(X, y, fit_intercept=intercept)
    assert np.allclose(model.w, cold.point[:25], rtol=0, atol=1e-9)
    assert 2 * model.info.iterations < cold.iterations


def test_new_rows_after_a_warm_start_move_the_model_or_prove_overlap():
    X, y = workloads.separable(1200, 170)
    earlier = qpsvm.solve(X[:-20], y[:-20])
    warm = qpsvm.solve(X, y, warm_start=earlier)
    assert warm.margin < earlier.margin
    assert_close(warm.w, qpsvm.solve(X, y, "clarabel").w)
    X[-1], y[-1] = X[y > 0].mean(axis=0), -1
    with pytest.raises(qpsvm.NotSeparableError) as caught:
        qpsvm.solve(X, y, warm_start=earlier)
    assert_witness(caught.value, X, y)
