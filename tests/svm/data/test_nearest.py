import numpy as np
import pytest

from qpsvm.arrays import NO_ROWS
from qpsvm.svm.data.nearest import Nearest, lowest
from qpsvm.svm.data.source import sample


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
