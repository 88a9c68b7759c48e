"""The pivot loop, its starts and the routes around it agree with each other."""

import numpy as np
import pytest
from scipy import sparse

import qpsvm
from benchmarks import workloads
from qpsvm.activeset import bulk
from qpsvm.activeset.balance import balanced
from qpsvm.activeset.driver import run
from qpsvm.activeset.dual import pivot_from
from qpsvm.activeset.starts.interior import interior_guess
from qpsvm.activeset.state import SIZE, Dual, allocate, start_from, view_state
from qpsvm.blocked import panels, span
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.hyperplane import Hyperplane
from tests.svm.checks import assert_optimal, assert_witness


def dual_of(X, y, cost=np.inf):
    rows, ones = y[:, None] * np.column_stack([X - X.mean(axis=0), np.ones(len(y))]), abs(y)
    return Dual(rows, ones, 0 * ones, cost * ones, True, 1e-11)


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
    dual = dual._replace(rows=scale * dual.rows)
    cold = pivot_from(dual, Settings(), None)
    warm = pivot_from(dual, Settings(), interior_guess(dual, Settings())[0])
    assert np.allclose(scale * warm.point, scale * cold.point, rtol=0, atol=1e-9)
    assert warm.iterations <= width + 10 < cold.iterations


def test_balancing_leaves_multipliers_on_their_bounds_while_it_can():
    signs, upper = np.array([1.0, 1, -1, -1, -1]), np.ones(5)
    assert np.allclose(balanced(np.array([1, 1, 1, 0.8, 0]), signs, upper), [1, 1, 1, 1, 0])
    assert np.allclose(balanced(np.array([1, 0.5, 1, 0, 0]), signs, upper), [1, 0, 1, 0, 0])
    assert balanced(np.array([1, 1, 0.25, 0, 0]), signs, upper) @ signs == 0


@pytest.mark.parametrize("C", [None, 1e-3, 10.0])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(90, 7), (40, 500)])
def test_one_kernel_and_the_working_set_loop_give_one_model(shape, intercept, C):
    X, y = workloads.separable(*shape)
    X -= workloads.SHIFT
    direct = qpsvm.solve(X, y, C=C, fit_intercept=intercept)
    looped = qpsvm.solve(X, y, C=C, fit_intercept=intercept, progress=lambda _: None)
    assert looped.info.route == "working set"
    assert np.allclose(direct.decision_function(X), looped.decision_function(X), rtol=0, atol=1e-9)
    assert np.array_equal(direct.support, looped.support)
    assert np.array_equal(direct.on_margin, looped.on_margin)
    assert np.allclose(direct.slack, looped.slack, rtol=0, atol=1e-9)
    assert vars(direct).keys() == vars(looped).keys()
    assert direct.objective == pytest.approx(looped.objective, rel=1e-9)


@pytest.mark.parametrize("relabelled", [0, 5, 300, 1500])
@pytest.mark.parametrize("C", [1e-6, 1e-4, 1e-2, 1.0])
def test_sparse_text_needs_few_block_steps_at_any_cost_and_balance(C, relabelled):
    X, y = workloads.text_like(2000, 20_000)
    y[:relabelled] = 1
    model = qpsvm.solve(X, y, C=C, max_iter=20)
    pull = X.T @ (model.alpha * y)
    assert model.objective == pytest.approx(model.alpha.sum() - pull @ pull / 2, rel=1e-9)


def test_long_products_go_in_panels_and_stop_at_the_deadline(monkeypatch):
    monkeypatch.setattr(panels, "UNINTERRUPTED", 5000)
    monkeypatch.setattr("qpsvm.blocked.cholesky.UNINTERRUPTED", 5000)
    rows = np.random.default_rng(0).standard_normal((70, 80))
    for layout in rows, np.asfortranarray(rows):
        assert np.allclose(panels.inner_products(layout, np.inf), rows @ rows.T)
    assert np.allclose(np.tril(Cholesky(rows @ rows.T).lower), np.linalg.cholesky(rows @ rows.T))
    for step in panels.inner_products, Cholesky:
        with pytest.raises(panels.OutOfTime):
            step(rows @ rows.T, 0.0)


@pytest.mark.parametrize("rank", [1, 30, 70])
def test_rows_are_narrowed_in_panels_that_stop_at_the_deadline(rank, monkeypatch):
    for name, value in ("UNINTERRUPTED", 5000), ("_PANEL", 16), ("_REFLECTIONS", 16):
        monkeypatch.setattr(span, name, value)
    random = np.random.default_rng(0)
    rows = random.standard_normal((70, rank)) @ random.standard_normal((rank, 90))
    rows[:20] = rows[0]
    narrow, back = span.rows_in_span(rows.copy(), np.inf)
    assert np.allclose([back(row) for row in narrow], rows)
    factor = span.rows_of_gram(rows @ rows.T, np.inf)
    assert factor.shape == (70, min(rank, 51))
    for found in narrow, factor:
        assert np.allclose(found @ found.T, rows @ rows.T)
    for step, matrix in (span.rows_in_span, rows), (span.rows_of_gram, rows @ rows.T):
        with pytest.raises(panels.OutOfTime):
            step(matrix.copy(), 0.0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("turn", [0.0, 1e-3, 1e-2, 1.0])
def test_a_spared_pass_finds_what_a_full_one_does(turn, order):
    X, y = workloads.separable(40_000, 8)
    X = np.asarray(X, order=order)
    X[-1] *= 3
    plane = qpsvm.solve(X[:-1], y[:-1]).separator
    later = Hyperplane(plane.centre + 1, 2 * plane.w + turn * plane.norm, 0.0)
    later = later._replace(offset=2 * plane.offset + later.w.sum())
    source = ArraySource(X, np.array([-1, 1]), y.astype(np.int8))
    source.nearest(plane, 1, 100, 1e-8)
    found = source.nearest(later, 1, 100, 1e-8)
    assert set(found.rows) == set(np.argsort(y * later.scores(X))[:100])
    assert (source.meter.scanned < 2 * len(X)) == (turn < 5e-3)


@pytest.mark.parametrize("count", [300, 3000])
@pytest.mark.parametrize("sources", [1, 2])
@pytest.mark.parametrize("as_sparse", [True, False])
def test_a_conflict_among_wide_rows_is_found_in_few_steps(as_sparse, sources, count):
    X, y = workloads.text_like(count if as_sparse else count // 5, 20_000 if as_sparse else 2000)
    rows = np.flatnonzero(y > 0)[:sources]
    X = sparse.vstack([X, sparse.csr_array(X[rows].mean(axis=0)[None])], format="csr")
    with pytest.raises(qpsvm.NotSeparableError) as verdict:
        qpsvm.solve(X if as_sparse else X.toarray(), np.append(y, -1), max_iter=1000)
    assert verdict.value.indices.tolist() == [*rows, len(y)]


@pytest.mark.parametrize("work", [0, 10**9], ids=["panels", "whole"])
@pytest.mark.parametrize("seed", range(4))
def test_a_bulk_start_on_dependent_rows_does_not_cycle(seed, work, monkeypatch):
    random = np.random.default_rng(seed)
    levels = random.choice(5, (800, 16), p=[0.6, 0.3, 0.09, 0.009, 0.001])
    X = np.eye(5)[levels].reshape(800, -1)
    dual = dual_of(X, np.where((levels[:, :4] == 1).sum(axis=1) > 1, 1.0, -1.0))
    dual.rows[:, :-1] = dual.rows[:, -1:] * X
    cold = pivot_from(dual, Settings(), None)
    start = (dual.rows @ cold.point < 1 + 1e-6) * random.random(800) * (random.random(800) < 0.3)
    monkeypatch.setattr(bulk, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(bulk, "UNINTERRUPTED", work)
    monkeypatch.setattr(bulk, "_THINNEST_PANEL", 7)
    warm = pivot_from(dual, Settings(), start)
    assert np.allclose(warm.point, cold.point, rtol=0, atol=1e-8)
    assert warm.iterations < 2 * (cold.iterations + np.count_nonzero(start))


def test_a_bulk_factor_in_panels_is_true_and_stops_at_the_deadline(monkeypatch):
    monkeypatch.setattr(bulk, "UNINTERRUPTED", 0)
    dual = dual_of(*workloads.variant("badly_scaled", 220, 250))
    for deadline, size in [(0.0, 0), (np.inf, 220)]:
        state = view_state(*allocate(*dual.rows.shape))
        start_from(dual, state, np.arange(1.0, 221))
        bulk.factor_in_bulk(dual, state, deadline)
        assert state.counters[SIZE] == size
    basis, triangle = state.factor.basis, np.triu(state.factor.triangle)
    assert np.allclose(basis @ basis.T, np.eye(220), rtol=0, atol=1e-13)
    errors = triangle.T @ basis - dual.rows[::-1]
    assert (abs(errors) <= 1e-12 * abs(dual.rows).max(axis=0)).all()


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
