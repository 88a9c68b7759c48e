import numpy as np
import pytest
from numpy.testing import assert_allclose

from qpsvm.blocked import lu
from qpsvm.blocked.panels import OutOfTime


@pytest.fixture(autouse=True)
def thin_panels(monkeypatch):
    monkeypatch.setattr(lu, "UNINTERRUPTED", 0)


@pytest.mark.parametrize("size", [1, 32, 33, 150])
def test_panels_solve_a_system_that_needs_row_exchanges(size):
    rng = np.random.default_rng(size)
    matrix, x = rng.standard_normal((size, size)), rng.standard_normal(size)
    matrix[: size // 2, : size // 2] = 0
    assert_allclose(lu.lu_solver(matrix.copy("F"), np.inf)(matrix @ x), x, atol=1e-9)


def test_the_deadline_acts_between_panels():
    with pytest.raises(OutOfTime):
        lu.lu_solver(np.eye(100, order="F"), 0.0)
