"""CVXPY models solved by qpsvm."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.tests import solver_test_helpers
from numpy.testing import assert_allclose

from qpsvm import InputError, cvxpy_solver


def test_values_and_duals_match_clarabel():
    rng = np.random.default_rng(0)
    X, target = cp.Variable((3, 2)), cp.Parameter((3, 2))
    constraints = [X >= -0.2, cp.sum(X, axis=0) == [1, 0], X[0, 0] <= 0.1]
    objective = cp.Maximize(3 - cp.sum_squares(X - target) - 0.1 * cp.norm1(X))
    problem = cp.Problem(objective, constraints)

    def outcome(**options):
        value = problem.solve(**options)
        return np.hstack([value, X.value.ravel(), *(np.ravel(c.dual_value) for c in constraints)])

    for _ in range(3):
        target.value = rng.standard_normal((3, 2))
        ours = outcome(solver=cvxpy_solver())
        assert problem.solver_stats.extra_stats.info.backend == "active_set"
        assert_allclose(ours, outcome(solver="CLARABEL"), atol=1e-5)


def test_a_second_solve_is_warm():
    x = cp.Variable(5, nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x + 1)))
    assert problem.solve(solver=cvxpy_solver()) == pytest.approx(5)
    assert problem.solver_stats.num_iters >= 5
    problem.solve(solver=cvxpy_solver())
    assert problem.solver_stats.num_iters == 0


def test_parameters_in_the_matrices_reach_the_kept_workspace():
    x, row, weight = cp.Variable(2), cp.Parameter(2), cp.Parameter(nonneg=True)
    problem = cp.Problem(cp.Minimize(weight * cp.sum_squares(x) - 4 * cp.sum(x)), [row @ x <= 1])
    for *values, expected in (
        (np.array([1, 0]), 1, [1, 2]),
        (np.array([0, 1]), 1, [2, 1]),
        (np.array([0, 1]), 4, [0.5, 0.5]),
    ):
        row.value, weight.value = values
        problem.solve(solver=cvxpy_solver())
        assert_allclose(x.value, expected)


def test_statuses():
    x = cp.Variable(2)
    for constraints, status in (([x >= 1, cp.sum(x) <= 1], "infeasible"), ([x <= 1], "unbounded")):
        problem = cp.Problem(cp.Minimize(cp.sum(x)), constraints)
        problem.solve(solver=cvxpy_solver())
        assert problem.status == status
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1])
    with pytest.warns(UserWarning, match="inaccurate"):
        problem.solve(solver=cvxpy_solver(), max_iter=1)
    assert problem.status == "user_limit"
    with pytest.raises(InputError, match="eps"):
        problem.solve(solver=cvxpy_solver(), eps=1)


SHIPPED = [
    getattr(suite, name)
    for suite in (solver_test_helpers.StandardTestLPs, solver_test_helpers.StandardTestQPs)
    for name in dir(suite)
    if name.startswith(("test_lp", "test_qp")) and name != "test_lp_7"  # That one tests SDPA.
]


@pytest.mark.parametrize("case", SHIPPED, ids=lambda case: case.__name__)
def test_cvxpys_own_cases(case):
    case(solver=cvxpy_solver())
