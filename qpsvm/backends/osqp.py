"""OSQP, an operator-splitting solver for sparse QPs."""

import ctypes
from typing import Any

import numpy as np
import osqp
import osqp.ext_builtin

from qpsvm.backends.adapting import Rows, accuracy, iteration_limit, unfinished
from qpsvm.backends.isolation import isolated, resend_interrupt
from qpsvm.backends.protocol import RawSolution
from qpsvm.errors import InputError
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.sparsity.building import upper_triangle
from qpsvm.qp.status import Status
from qpsvm.tolerances import BACKEND_INFEASIBLE

_DEFAULT_ITERATIONS = 20_000
# Values of `info.status_val`. After any other, x and y hold filler that looks like numbers.
_SOLVED, _ITERATE, _INFEASIBLE, _UNBOUNDED, _INTERRUPTED = 1, (2, 7, 8), (3, 4), (5, 6), 10
_INVALID_SETTINGS = 2
# Not every platform's build exports the flag.
_interrupt_flag = getattr(ctypes.CDLL(osqp.ext_builtin.__file__), "osqp_is_interrupted", bool)


class OSQPBackend:
    """Options are OSQP's own settings."""

    def solve(self, qp: QP, settings: Settings, start: RawSolution | None) -> RawSolution:
        """Solve with a fresh solver, because a reused one can report a stale status."""
        rows = Rows(qp)
        try:
            with isolated(settings):
                solver = _set_up(qp, rows, settings)
                if settings.max_iter == 0:
                    return RawSolution(Status.iteration_limit, native_status="not started")
                if start is not None and start.x is not None:
                    solver.warm_start(np.array(start.x), rows.join(start))
                result = solver.solve(raise_error=False)
                if was_interrupted(result):
                    resend_interrupt()
        except (osqp.OSQPException, TimeoutError) as error:
            return RawSolution(unfinished(settings, 0), native_status=repr(error))
        return _read(result, rows, settings)


def native_options(settings: Settings) -> dict[str, Any]:
    """`settings` in OSQP's terms. It refuses limits of zero."""
    return {
        "eps_abs": accuracy(settings),
        "eps_rel": accuracy(settings),
        "eps_prim_inf": BACKEND_INFEASIBLE,
        "eps_dual_inf": BACKEND_INFEASIBLE,
        "max_iter": iteration_limit(settings, _DEFAULT_ITERATIONS, least=1),
        "time_limit": min(max(settings.seconds_left, 1e-9), 1e10),
        "polishing": True,
    }


def was_interrupted(result: Any) -> bool:
    """Whether OSQP swallowed a Ctrl-C. During its polish, only the library's own flag says so."""
    return bool(result.info.status_val == _INTERRUPTED or _interrupt_flag())


def _set_up(qp: QP, rows: Rows, settings: Settings) -> Any:
    lower = np.full(len(rows.rhs), -np.inf)
    lower[: rows.n_equalities] = rows.rhs[: rows.n_equalities]
    P = upper_triangle(qp.P)
    options = {"verbose": False, **native_options(settings), **settings.options}
    solver = osqp.OSQP()
    try:
        solver.setup(P, qp.q, rows.matrix, lower, rows.rhs, **options)
    except (osqp.OSQPException, ValueError, TypeError, AssertionError) as error:
        if isinstance(error, osqp.OSQPException) and error.args != (_INVALID_SETTINGS,):
            raise
        raise InputError(f"osqp refused the options {dict(settings.options)}: {error!r}") from None
    return solver


def _read(result: Any, rows: Rows, settings: Settings) -> RawSolution:
    code, words, iterations = result.info.status_val, result.info.status, result.info.iter
    if code in _INFEASIBLE:
        farkas = rows.split(result.prim_inf_cert)
        return RawSolution(Status.infeasible, None, *farkas, words, iterations)
    if code in _UNBOUNDED:
        ray = np.array(result.dual_inf_cert)
        return RawSolution(Status.unbounded, ray, native_status=words, iterations=iterations)
    status = Status.optimal if code == _SOLVED else unfinished(settings, iterations)
    if code == _SOLVED or code in _ITERATE:
        return RawSolution(status, np.array(result.x), *rows.split(result.y), words, iterations)
    return RawSolution(status, native_status=words, iterations=iterations)
