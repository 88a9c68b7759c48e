"""vjp against finite differences and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from qpsvm import QP, InputError, solve_qp, vjp
from tests.qp.problems import random_qp


def gradients(data, dx, **options):
    return vjp(QP(**data), solve_qp(**data, **options), dx)


@pytest.mark.parametrize("options", [{}, {"backend": "clarabel", "polish": False}])
@pytest.mark.parametrize("rank", [None, 7])
def test_finite_differences(rank, options):
    data, rng = random_qp(2, n=10, m=8, rank=rank), np.random.default_rng(0)
    dx = rng.standard_normal(10)
    found = gradients(data, dx, **options)
    for name, array in data.items():
        change = rng.standard_normal(array.shape)
        change = change @ array + array @ change.T if name == "P" else change
        ahead, behind = (solve_qp(**data | {name: array + t * change}).x for t in (1e-6, -1e-6))
        expected = dx @ (ahead - behind) / 2e-6
        assert abs(expected) > 1e-3
        assert np.vdot(getattr(found, name), change) == pytest.approx(expected, rel=1e-4)


def test_sparse_gradients_cover_the_stored_entries():
    data = random_qp(0, bounds=False)
    data["G"] *= np.random.default_rng(0).random((10, 6)) < 0.5
    dense = gradients(data, np.ones(6))
    found = gradients(data | {"G": sparse.csr_array(data["G"])}, np.ones(6))
    assert dense.G.any()
    assert_allclose(found.G.toarray(), dense.G * (data["G"] != 0), atol=1e-12)
    assert (found.lb, found.ub) == (None, None)


def test_a_tight_row_without_a_multiplier_is_inactive():
    found = gradients({"P": [[1]], "q": [-1], "G": [[1]], "h": [1]}, [1])
    assert_allclose([found.q, found.h], [[-1], [0]])


def test_dependent_rows_share_the_gradient():
    found = gradients({"P": np.eye(2), "q": [0, 0], "A": np.ones((2, 2)), "b": [1, 1]}, [2, 0])
    assert_allclose(found.b, [0.5, 0.5], atol=1e-4)
    assert_allclose(found.q, [-1, 1])


def test_x_does_not_move_along_a_set_of_optima():
    assert_allclose(gradients({"P": np.diag([2, 0]), "q": [1, 0]}, [1, 1]).q, [-0.5, 0], atol=1e-4)


def test_a_fixed_variable_stays_fixed():
    found = gradients({"P": [[1]], "q": [-1], "lb": 1, "ub": 1}, [1])
    assert_allclose([found.q, found.lb + found.ub], [[0], [1]], atol=1e-12)


def test_refusals():
    qp = QP([[1]], [1])
    with pytest.raises(InputError, match="unbounded"):
        vjp(qp, solve_qp([[0]], [1]), [1])
    with pytest.raises(InputError, match="sizes"):
        vjp(qp, solve_qp(np.eye(2), [1, 1]), [1])
    with pytest.raises(InputError, match="dx"):
        vjp(qp, solve_qp([[1]], [1]), [1, 2])
