"""Passes find the lowest rows."""

import numpy as np
import pytest

import qpsvm
from benchmarks import workloads
from qpsvm.arrays import NO_ROWS
from qpsvm.svm.data.nearest import Nearest, lowest
from qpsvm.svm.data.source import ArraySource, sample
from qpsvm.svm.fitted.hyperplane import Hyperplane


@pytest.mark.parametrize("count", [0, 1, 7, 99, 100, 150])
@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_lowest_keeps_the_first_of_tied_rows_in_order(count, levels):
    scores = np.random.default_rng(levels).integers(levels, size=100) - 1.0
    rows = 3 * np.arange(100)
    kept = lowest(Nearest(rows, scores, NO_ROWS), count)
    expected = np.sort(np.argsort(scores, kind="stable")[:count])
    assert kept.rows.tolist() == rows[expected].tolist()
    assert kept.scores.tolist() == scores[expected].tolist()


@pytest.mark.parametrize(("count", "stride"), [(1, 2), (5, 9), (1000, 7), (3_000_001, 13)])
def test_a_sample_is_sorted_and_spread_over_the_rows(count, stride):
    rows = sample(count, stride)
    assert (np.diff(rows, prepend=-1, append=count) > 0).all()
    assert len(rows) == pytest.approx(max(count // stride, 1), rel=0.01)
    assert abs(np.count_nonzero(rows < count / 2) - len(rows) / 2) <= 1 + len(rows) / 100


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
