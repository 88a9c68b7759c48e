"""CVXPY, and through it any solver that it has installed."""

import math
from contextlib import nullcontext
from typing import Any

import cvxpy
import numpy as np
from scipy import sparse

from qpsvm.backends import clarabel, osqp
from qpsvm.backends.adapting import Stack, accuracy, unfinished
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
        stack = Stack(qp)
        problem = _model(qp, stack)
        try:
            with isolated(settings) if solver in ("OSQP", "SCS") else nullcontext():
                answer = _run(problem, solver, settings)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            if _blames_options(error, options):
                raise InputError(f"{solver} refused the options {options}: {error}") from None
            return RawSolution(unfinished(settings, 0), native_status=repr(error))
        return _read(answer, problem, stack, settings)


def _installed(solver: object) -> str:
    names = cvxpy.reductions.solvers.defines.INSTALLED_SOLVERS
    if not isinstance(solver, str) or solver.upper() not in names:
        raise InputError(f"unknown CVXPY solver {solver!r}; installed: {', '.join(names)}")
    return solver.upper()


def _model(qp: QP, stack: Stack) -> Any:
    x, split = cvxpy.Variable(len(qp.q)), stack.n_equalities
    # QP has checked P, and CVXPY's own check refuses singular matrices.
    objective = cvxpy.quad_form(x, sparse.csc_array(qp.P), assume_PSD=True) / 2 + qp.q @ x
    constraints = []
    if split > 0:
        constraints.append(stack.matrix[:split] @ x == stack.rhs[:split])
    if split < len(stack.rhs):
        constraints.append(stack.matrix[split:] @ x <= stack.rhs[split:])
    # SCS refuses a problem without rows.
    return cvxpy.Problem(cvxpy.Minimize(objective), constraints or [0 * x[0] <= 1])


def _run(problem: Any, solver: str, settings: Settings) -> Any:
    """The steps of `Problem.solve`, which itself warns and turns Ctrl-C into SolverError."""
    data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
    options = {**_native_options(solver, settings), **settings.options}
    verbose = options.pop("verbose", False)
    raw = chain.solve_via_data(problem, data, False, verbose, options)
    if (solver == "OSQP" and raw.info.status_val == osqp.INTERRUPTED) or (
        solver == "SCS" and raw["info"]["status_val"] == _SCS_INTERRUPTED
    ):
        resend_interrupt()
    return chain.invert(raw, inverse)


def _native_options(solver: str, settings: Settings) -> dict[str, Any]:
    """Accuracy and limits for the solvers that come with CVXPY. Others keep their defaults."""
    if solver in ("CLARABEL", "OSQP"):
        return (clarabel if solver == "CLARABEL" else osqp).native_options(settings)
    aim = accuracy(settings)
    steps = None if settings.max_iter is None else min(max(settings.max_iter, 1), 2**31 - 1)
    seconds = None if settings.deadline == math.inf else max(settings.seconds_left, 1e-9)
    options = {
        "SCS": {"eps_abs": aim, "eps_rel": aim, "max_iters": steps, "time_limit_secs": seconds},
        "HIGHS": {"qp_iteration_limit": steps, "time_limit": seconds},
    }.get(solver, {})
    return {name: value for name, value in options.items() if value is not None}


def _blames_options(error: BaseException, options: dict[str, Any]) -> bool:
    """Each solver has its own exception for a bad option, but all of them name it."""
    return any(str(name) in str(error) for name in options)


def _read(answer: Any, problem: Any, stack: Stack, settings: Settings) -> RawSolution:
    iterations = int(answer.attr.get("num_iters") or 0)
    status = _VERDICTS.get(answer.status) or unfinished(settings, iterations)
    x = answer.primal_vars.get(problem.variables()[0].id)
    parts = [answer.dual_vars.get(constraint.id) for constraint in problem.constraints]
    x = None if x is None else np.array(x, float).reshape(-1)
    if status is Status.unbounded or any(part is None for part in parts):
        return RawSolution(status, x, native_status=answer.status, iterations=iterations)
    duals = stack.split(np.hstack(parts)[: len(stack.rhs)])
    return RawSolution(status, x, *duals, answer.status, iterations)
