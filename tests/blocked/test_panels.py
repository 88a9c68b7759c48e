"""Long products and factors are right, and stop at the deadline."""

import numpy as np
import pytest

from qpsvm.blocked import panels, span
from qpsvm.blocked.cholesky import Cholesky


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
