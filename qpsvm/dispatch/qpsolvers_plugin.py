"""qpsvm as a solver of qpsolvers, and of the libraries that are built on it."""

from typing import Any

from qpsvm.dispatch.solve import solve_qp
from qpsvm.extras import require_extra
from qpsvm.qp.status import Status

_NAME = "qpsvm"


def register_with_qpsolvers() -> None:
    """Let qpsolvers take `solver="qpsvm"`. Its further keywords are then those of `solve_qp`."""
    solvers = require_extra("qpsolvers.solvers", "qpsolvers")
    solution_type = require_extra("qpsolvers", "qpsolvers").Solution

    def solve(problem: Any, initvals: Any = None, verbose: bool = False, **options: Any) -> Any:
        found = solve_qp(*problem.unpack(), **{"warm_start": initvals, **options})
        solution = solution_type(problem, extras={"solution": found})
        solution.found = found.status is Status.optimal
        if solution.found:
            solution.obj, solution.x = found.objective, found.x
            solution.y, solution.z, solution.z_box = found.y, found.z, found.z_box
        if verbose:
            print(found)
        return solution

    solvers.solve_function[_NAME] = solve
    for names in solvers.available_solvers, solvers.dense_solvers, solvers.sparse_solvers:
        if _NAME not in names:
            names.append(_NAME)
