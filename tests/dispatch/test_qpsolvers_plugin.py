"""qpsolvers' own example problems, through its interface."""

import numpy as np
import pytest
import qpsolvers
from numpy.testing import assert_allclose
from qpsolvers import problems

import qpsvm

EXAMPLES = [name for name in dir(problems) if name.startswith("get_qp")]


@pytest.fixture(autouse=True)
def _registered():
    qpsvm.register_with_qpsolvers()


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_problems(name):
    problem, known = getattr(problems, name)()
    solution = qpsolvers.solve_problem(problem, solver="qpsvm")
    assert solution.found
    assert solution.is_optimal(1e-9)
    if known is not None and known.x is not None and np.linalg.eigvalsh(problem.P)[0] > 1e-9:
        assert_allclose(solution.x, known.x, atol=1e-6)


def test_its_other_calls_and_our_keywords():
    assert qpsolvers.available_solvers.count("qpsvm") == 1
    x = qpsolvers.solve_ls(np.eye(2), np.array([1.0, -1]), lb=np.zeros(2), solver="qpsvm")
    assert x.tolist() == [1, 0]
    arrays = np.eye(1), np.zeros(1), np.array([[1.0], [-1]]), np.array([-1.0, 2])
    x = qpsolvers.solve_qp(*arrays, solver="qpsvm", initvals=np.zeros(1), backend="clarabel")
    assert x.tolist() == [-1]
    assert qpsolvers.solve_qp(*arrays, lb=np.zeros(1), solver="qpsvm") is None
