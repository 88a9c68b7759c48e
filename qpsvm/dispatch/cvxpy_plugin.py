"""qpsvm as a solver of CVXPY models."""

from typing import Any

import numpy as np
from cvxpy import settings as names
from cvxpy.reductions.solution import Solution as ModelSolution
from cvxpy.reductions.solution import failure_solution
from cvxpy.reductions.solvers import utilities
from cvxpy.reductions.solvers.qp_solvers.qp_solver import QpSolver

from qpsvm.backends.adapting import check_options
from qpsvm.dispatch.workspace import Workspace
from qpsvm.qp.problem import QP
from qpsvm.qp.solution import Solution
from qpsvm.qp.status import Status

_OPTIONS = "backend", "tol", "atol", "polish", "max_iter", "time_limit", "backend_options"
# CVXPY writes the inequalities as Fx ≤ G.
_ARRAYS = {"P": names.P, "q": names.Q, "G": names.F, "h": names.G, "A": names.A, "b": names.B}
_ARRAYS |= {"lb": names.LOWER_BOUNDS, "ub": names.UPPER_BOUNDS}
# CVXPY reads this one itself, and passes it on all the same.
_CVXPY_OPTION = "use_quad_obj"
_STATUSES = {
    Status.optimal: names.OPTIMAL,
    Status.infeasible: names.INFEASIBLE,
    Status.unbounded: names.UNBOUNDED,
    Status.inaccurate: names.OPTIMAL_INACCURATE,
    Status.iteration_limit: names.USER_LIMIT,
    Status.time_limit: names.USER_LIMIT,
}


def cvxpy_solver() -> Any:
    """qpsvm, for `problem.solve(solver=qpsvm.cvxpy_solver())`.

    Other keywords of that call are those of `solve_qp`. Each model keeps a `Workspace` between
    solves. `problem.solver_stats.extra_stats` is the `Solution` of the QP that CVXPY built.
    """
    return _Plugin()


class _Plugin(QpSolver):  # type: ignore[misc]
    BOUNDED_VARIABLES = True

    def name(self) -> str:
        return "QPSVM"

    def import_solver(self) -> None:
        """It is already imported."""

    def cite(self, data: Any) -> str:
        return "@misc{qpsvm, title = {qpsvm}}"

    def __eq__(self, other: object) -> bool:
        # CVXPY compiles a parametrised model again whenever the solver differs from the last.
        return isinstance(other, _Plugin)

    def __hash__(self) -> int:
        return hash(self.name())

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> Solution:
        options = {name: value for name, value in solver_opts.items() if name != _CVXPY_OPTION}
        check_options("qpsvm", options, _OPTIONS)
        cache = {} if solver_cache is None else solver_cache
        arrays: dict[str, Any] = {
            name: None if data.get(key) is None else data[key].copy()
            for name, key in _ARRAYS.items()
        }
        workspace, old, old_options = cache.pop(self.name(), (None, {}, None))
        if warm_start and options == old_options and arrays["P"].shape == old["P"].shape:
            workspace.update(**{k: new for k, new in arrays.items() if not _same(new, old[k])})
        else:
            workspace = Workspace(QP(**arrays), **options)
        cache[self.name()] = workspace, arrays, options
        solution: Solution = workspace.solve()
        return solution

    def invert(self, solution: Solution, inverse_data: Any) -> Any:
        info, status = solution.info, _STATUSES[solution.status]
        facts = {
            names.SOLVE_TIME: info.solve_time + info.polish_time,
            names.NUM_ITERS: info.iterations,
            names.EXTRA_STATS: solution,
        }
        duals: dict[int, Any] = {}
        for values, kind in ((solution.y, self.EQ_CONSTR), (solution.z, self.NEQ_CONSTR)):
            if values is not None:
                extract, constraints = utilities.extract_dual_value, inverse_data[kind]
                duals |= utilities.get_dual_values(np.array(values), extract, constraints)
        if status in names.INF_OR_UNB:
            return failure_solution(status, facts, duals)
        if solution.x is None:
            return failure_solution(names.SOLVER_ERROR, facts)
        value = solution.objective + inverse_data[names.OFFSET]
        primal = {inverse_data[self.VAR_ID]: np.array(solution.x)}
        return ModelSolution(status, value, primal, duals, facts)


def _same(new: Any, old: Any) -> bool:
    """Whether two vectors, or two compressed sparse matrices, are stored alike."""
    if new is None or old is None or isinstance(new, np.ndarray):
        return np.array_equal(new, old)
    parts = "shape", "indptr", "indices", "data"
    return all(np.array_equal(getattr(new, part), getattr(old, part)) for part in parts)
