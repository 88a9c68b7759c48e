"""The pivot loop and its starts."""

import numpy as np
import pytest

import qpsvm
from benchmarks import workloads
from qpsvm.activeset.driver import run
from qpsvm.activeset.dual import pivot_from
from qpsvm.activeset.interior import interior_guess
from qpsvm.activeset.inverse import inverse_factor
from qpsvm.activeset.start import balanced
from qpsvm.activeset.state import SIZE, Dual, allocate, view_state
from qpsvm.qp.settings import Settings
from tests.qp.problems import random_qp
from tests.svm.checks import assert_optimal, assert_witness


def dual_of(X, y, cost=np.inf):
    rows, ones = y[:, None] * np.column_stack([X - X.mean(axis=0), np.ones(len(y))]), abs(y)
    return Dual(rows, ones, 0 * ones, cost * ones, y, 1e-11)


def test_the_factor_stays_true_through_every_pivot():
    dual = dual_of(*workloads.variant("badly_scaled", 300, 13))
    buffers, sizes = allocate(*dual.rows.shape), []
    state = view_state(*buffers)
    while run(dual, *buffers, Settings(max_iter=1)) != "optimal":
        sizes.append(size := state.counters[SIZE])
        basis, triangle = state.factor.basis[:size], np.triu(state.factor.triangle[:size, :size])
        assert np.allclose(basis @ basis.T, np.eye(size), rtol=0, atol=1e-13)
        assert np.allclose(triangle.T @ basis, dual.rows[state.active[:size]], rtol=0, atol=1e-10)
    assert len(sizes) > 2 * max(sizes)


@pytest.mark.parametrize("scale", [1.0, 1e-60, 1e60])
@pytest.mark.parametrize("width", [10, 100])
@pytest.mark.parametrize("cost", [1.0, np.inf])
def test_the_interior_guess_leaves_few_pivots(cost, width, scale):
    X, y = (workloads.separable if cost == np.inf else workloads.overlapping)(600, width)
    dual = dual_of(X, y, cost / scale**2)
    dual = dual._replace(rows=scale * dual.rows, border=scale * dual.border)
    cold = pivot_from(dual, Settings(), None)
    warm = pivot_from(dual, Settings(), interior_guess(dual, Settings())[0])
    assert np.allclose(scale * warm.point, scale * cold.point, rtol=0, atol=1e-9)
    assert warm.iterations <= width + 10 < cold.iterations


def test_balancing_leaves_multipliers_on_their_bounds_while_it_can():
    signs, upper = np.array([1.0, 1, -1, -1, -1]), np.ones(5)
    assert np.allclose(balanced(np.array([1, 1, 1, 0.8, 0]), signs, upper), [1, 1, 1, 1, 0])
    assert np.allclose(balanced(np.array([1, 0.5, 1, 0, 0]), signs, upper), [1, 0, 1, 0, 0])
    assert balanced(np.array([1, 1, 0.25, 0, 0]), signs, upper) @ signs == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_start_on_dependent_rows_does_not_cycle(seed):
    random = np.random.default_rng(seed)
    levels = random.choice(5, (800, 16), p=[0.6, 0.3, 0.09, 0.009, 0.001])
    X = np.eye(5)[levels].reshape(800, -1)
    dual = dual_of(X, np.where((levels[:, :4] == 1).sum(axis=1) > 1, 1.0, -1.0))
    dual.rows[:, :-1] = dual.rows[:, -1:] * X
    cold = pivot_from(dual, Settings(), None)
    start = (dual.rows @ cold.point < 1 + 1e-6) * random.random(800) * (random.random(800) < 0.3)
    warm = pivot_from(dual, Settings(), start)
    assert np.allclose(warm.point, cold.point, rtol=0, atol=1e-8)
    assert warm.iterations < 2 * (cold.iterations + np.count_nonzero(start))


def test_overlap_is_proved_where_the_point_outgrows_float64_first():
    X, y = workloads.overlapping(14_000, 1400)
    with pytest.raises(qpsvm.NotSeparableError) as verdict:
        qpsvm.solve(X, y, max_iter=2500)
    assert_witness(verdict.value, X, y)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("width", [1, 2, 10, 15, 16, 17])
def test_pricing_across_short_rows_is_right_at_the_edges_of_its_range(width, intercept):
    edge = 5000 // (width + intercept)
    for count in 47, 48, 49, edge, edge + 1:
        X, y = workloads.separable(count, width)
        X -= workloads.SHIFT
        assert_optimal(qpsvm.solve(X, y, fit_intercept=intercept), X, y, np.inf, intercept)


@pytest.mark.parametrize("n", [1, 37, 300])
def test_inverse_factor(n):
    P = random_qp(0, n=n)["P"] + np.eye(n)
    factor = np.linalg.cholesky(P)
    least = 0.99 * factor.diagonal() ** 2
    assert np.allclose(inverse_factor(P, least, np.inf) @ factor, np.eye(n), rtol=0, atol=1e-12)
    least[-1] *= 1.02
    assert inverse_factor(P, least, np.inf) is None
