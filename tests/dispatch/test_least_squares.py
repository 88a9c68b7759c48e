"""solve_ls, against exact rational answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

from benchmarks.qp.rational import exact, solve_exactly
from qpsvm import InputError, solve_ls, solve_qp
from tests.qp.problems import BACKENDS, kkt_error, random_qp


def conditioned(rng, m, n, condition):
    left, right = (np.linalg.qr(rng.standard_normal((k, n)))[0] for k in (m, n))
    return left * np.geomspace(1, 1 / condition, n) @ right.T


def exact_nonnegative(R, s, free):
    """The optimum, if `free` is its support."""
    R, s, x = exact(R), exact(s), exact(np.zeros(len(free)))
    x[free] = solve_exactly(R[:, free].T @ R[:, free], R[:, free].T @ s)
    assert (x >= 0).all()
    assert (R.T @ (R @ x - s) >= 0).all()
    return x.astype(float)


@pytest.mark.parametrize("as_rows", [False, True])
@pytest.mark.parametrize("noise", [0, 1e-13, 1e-6, 1])
@pytest.mark.parametrize("condition", [1e1, 1e6, 1e12])
def test_non_negative_answers_are_exact(condition, noise, as_rows):
    rng = np.random.default_rng(1)
    R = conditioned(rng, 20, 9, condition)
    s = R @ (rng.random(9) * (np.arange(9) > 1)) + noise * rng.standard_normal(20)
    solution = solve_ls(R, s, -np.eye(9), np.zeros(9)) if as_rows else solve_ls(R, s, lb=0)
    assert solution.status == "optimal"
    expected = exact_nonnegative(R, s, solution.x > 0)
    assert abs(solution.x - expected).max() <= 1e-9 * expected.max()
    assert solution.objective == pytest.approx(((R @ expected - s) ** 2).sum() / 2, 1e-9, 1e-18)


@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("m", [3, 6, 30])
def test_general_constraints_give_the_normal_equations_answer(m, form, backend):
    rng, constraints = np.random.default_rng(m), random_qp(m)
    R, s = rng.standard_normal((m, 6)), 9 * rng.standard_normal(m)
    normal = constraints | {"P": R.T @ R, "q": -R.T @ s}
    del constraints["P"], constraints["q"]
    solution = solve_ls(form(R), s, **constraints, backend=backend)
    assert solution.status == "optimal"
    assert kkt_error(normal, solution) < 1e-10
    assert solution.objective == pytest.approx(solve_qp(**normal).objective + s @ s / 2)


@pytest.mark.parametrize("constraints", [{}, {"lb": -9, "ub": 9}, {"G": np.ones(8), "h": 99}])
@pytest.mark.parametrize("m", [4, 40])
def test_dependent_columns_stay_modest(m, constraints):
    rng = np.random.default_rng(m)
    R, s = rng.standard_normal((m, 5)), rng.standard_normal(m)
    R = np.c_[R, R[:, 0], R @ rng.standard_normal(5), np.zeros(m)]
    solution = solve_ls(R, s, **constraints)
    assert solution.status == "optimal"
    assert_allclose(R @ solution.x, R @ np.linalg.lstsq(R, s)[0], atol=1e-12)
    assert abs(solution.x).max() < 100


def test_units_change_nothing():
    rng = np.random.default_rng(0)
    R, s, units = (
        rng.standard_normal((12, 7)),
        rng.standard_normal(12),
        np.geomspace(1e-99, 1e99, 7),
    )
    solution = solve_ls(R / units, s, lb=-0.1 * units, ub=0.2 * units)
    assert solution.status == "optimal"
    expected = optimize.lsq_linear(R, s, (-0.1, 0.2), "bvls").x
    assert_allclose(solution.x / units, expected, atol=1e-13)
    assert_allclose(solution.z_box * units, R.T @ (s - R @ expected), atol=1e-12)


def test_a_tall_matrix_is_left_alone():
    rng = np.random.default_rng(0)
    R, s = rng.standard_normal((5000, 120)), rng.standard_normal(5000)
    before = R.copy()
    assert_allclose(solve_ls(R, s, lb=0).x, optimize.nnls(R, s)[0], atol=1e-14)
    assert_array_equal(R, before)


def test_a_large_sparse_matrix_stays_sparse():
    n = 20_000
    s = np.random.default_rng(0).standard_normal(2 * n)
    solution = solve_ls(sparse.vstack([sparse.eye_array(n)] * 2), s, lb=0)
    assert solution.status == "optimal"
    assert_allclose(solution.x, np.maximum(s[:n] + s[n:], 0) / 2, atol=1e-14)


def test_conflicting_constraints_are_proved():
    solution = solve_ls(np.eye(2), [1, 1], G=[1, 1], h=-1, lb=0)
    assert (solution.status, solution.x) == ("infeasible", None)
    assert_allclose(solution.z_box, -solution.z[0] * np.ones(2))


@pytest.mark.parametrize("constraints", [{"lb": 0}, {"G": -np.eye(20), "h": np.zeros(20)}])
def test_limits_and_warm_starts(constraints):
    rng = np.random.default_rng(0)
    problem = {"R": rng.standard_normal((30, 20)), "s": rng.standard_normal(30), **constraints}
    assert solve_ls(**problem, max_iter=2).status == "iteration_limit"
    assert solve_ls(**problem, time_limit=0).status == "time_limit"
    cold = solve_ls(**problem)
    assert_allclose(solve_ls(**problem, warm_start=cold).x, cold.x, atol=1e-14)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"R": [1, 2]}, "R must be a matrix"),
        ({"R": [[1, np.nan], [0, 1]]}, r"R\[0, 1\] is NaN"),
        ({"s": [1]}, "s must have shape"),
        ({"lb": 2, "ub": 1}, "exceeds"),
        ({"G": [[1, 1]]}, "without h"),
        ({"A": [[1, 1, 1]], "b": 1}, "A must have shape"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        solve_ls(**{"R": np.eye(2), "s": [1, 1]} | change)
