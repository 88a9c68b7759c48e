"""CVXPY, and through it any solver that it has installed."""

import math
from contextlib import nullcontext
from typing import Any

import cvxpy
import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats
from qpsvm.backends import clarabel, osqp
from qpsvm.backends.adapting import Rows, accuracy, iteration_limit, unfinished
from qpsvm.backends.isolation import isolated, resend_interrupt
from qpsvm.backends.protocol import RawSolution
from qpsvm.errors import InputError
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status

_SCS_INTERRUPTED = -5
_VERDICTS = {
    "optimal": Status.optimal,
    "infeasible": Status.infeasible,
    "infeasible_inaccurate": Status.infeasible,
    "unbounded": Status.unbounded,
    "unbounded_inaccurate": Status.unbounded,
}


class CVXPYBackend:
    """The option "solver" names a CVXPY solver, Clarabel by default. The rest go to that solver."""

    def solve(self, qp: QP, settings: Settings, start: RawSolution | None) -> RawSolution:
        """Build a fresh model, because CVXPY's caches can return an earlier answer."""
        options = dict(settings.options)
        solver = _installed(options.pop("solver", "CLARABEL"))
        settings = settings._replace(options=options)
        if solver == "CLARABEL":
            clarabel.native_settings(settings)
        rows = Rows(qp)
        problem = _model(qp, rows)
        try:
            with isolated(settings) if solver in ("OSQP", "SCS") else nullcontext():
                answer = _run(problem, solver, settings)
                unbounded = _VERDICTS.get(answer.status) is Status.unbounded
                ray = _ray(qp, rows, solver, settings) if unbounded else None
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            # A solver that ran reports a status, so an exception means that it never started.
            if isinstance(error, Exception) and not isinstance(error, TimeoutError | MemoryError):
                what = f"the problem or the options {options}" if options else "the problem"
                raise InputError(f"CVXPY's solver {solver} refused {what}: {error!r}") from None
            return RawSolution(unfinished(settings, 0), native_status=repr(error))
        claim = _read(answer, problem, rows, settings)
        return claim._replace(x=ray) if unbounded else claim


def _installed(solver: object) -> str:
    names = cvxpy.reductions.solvers.defines.INSTALLED_SOLVERS
    if not isinstance(solver, str) or solver.upper() not in names:
        raise InputError(f"unknown CVXPY solver {solver!r}; installed: {', '.join(names)}")
    return solver.upper()


def _model(qp: QP, rows: Rows) -> Any:
    x = cvxpy.Variable(len(qp.q))
    objective, P = qp.q @ x, sparse.csc_array(qp.P)
    if P.count_nonzero():  # QP has checked P, and CVXPY's own check refuses singular matrices.
        objective += cvxpy.quad_form(x, P, assume_PSD=True) / 2
    return cvxpy.Problem(cvxpy.Minimize(objective), _constraints(x, rows, rows.rhs))


def _constraints(x: Any, rows: Rows, rhs: Floats) -> list[Any]:
    split, constraints = rows.n_equalities, []
    if split > 0:
        constraints.append(rows.matrix[:split] @ x == rhs[:split])
    if split < len(rhs):
        constraints.append(rows.matrix[split:] @ x <= rhs[split:])
    return constraints or [0 * x[0] <= 1]  # SCS refuses a problem without rows.


def _ray(qp: QP, rows: Rows, solver: str, settings: Settings) -> Any:
    """CVXPY drops the solver's ray, so ask for the steepest direction that stays feasible."""
    ray = cvxpy.Variable(len(qp.q))
    constraints = [sparse.csc_array(qp.P) @ ray == 0, *_constraints(ray, rows, 0 * rows.rhs)]
    objective = cvxpy.Minimize(cvxpy.sum_squares(ray) / 2 + qp.q @ ray)
    answer = _run(cvxpy.Problem(objective, constraints), solver, settings)
    return answer.primal_vars.get(ray.id)


def _run(problem: Any, solver: str, settings: Settings) -> Any:
    """The steps of `Problem.solve`, which itself warns and turns Ctrl-C into SolverError."""
    data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
    options = {**_native_options(solver, settings), **settings.options}
    verbose = options.pop("verbose", False)
    raw = chain.solve_via_data(problem, data, False, verbose, options)
    if (solver == "OSQP" and osqp.was_interrupted(raw)) or (
        solver == "SCS" and raw["info"]["status_val"] == _SCS_INTERRUPTED
    ):
        resend_interrupt()
    return chain.invert(raw, inverse)


def _native_options(solver: str, settings: Settings) -> dict[str, Any]:
    """Accuracy and limits for the solvers that come with CVXPY. Others keep their defaults."""
    if solver == "CLARABEL":
        return clarabel.native_options(settings)
    if solver == "OSQP":
        return osqp.native_options(settings)
    aim = accuracy(settings)
    steps = None if settings.max_iter is None else iteration_limit(settings, 0, least=1)
    seconds = None if settings.deadline == math.inf else max(settings.seconds_left, 1e-9)
    options = {
        "SCS": {"eps_abs": aim, "eps_rel": aim, "max_iters": steps, "time_limit_secs": seconds},
        "HIGHS": {"qp_iteration_limit": steps, "time_limit": seconds},
    }.get(solver, {})
    return {name: value for name, value in options.items() if value is not None}


def _read(answer: Any, problem: Any, rows: Rows, settings: Settings) -> RawSolution:
    iterations = int(answer.attr.get("num_iters") or 0)
    status = _VERDICTS.get(answer.status) or unfinished(settings, iterations)
    x = answer.primal_vars.get(problem.variables()[0].id)
    parts = [answer.dual_vars.get(constraint.id) for constraint in problem.constraints]
    x = None if x is None else np.array(x, float).reshape(-1)
    if status is Status.unbounded or any(part is None for part in parts):
        return RawSolution(status, x, native_status=answer.status, iterations=iterations)
    duals = rows.split(np.hstack(parts)[: len(rows.rhs)])
    return RawSolution(status, x, *duals, answer.status, iterations)
