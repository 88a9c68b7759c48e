"""Clarabel, an interior-point solver for sparse conic programs."""

from typing import Any

import clarabel
import numpy as np

from qpsvm.backends.adapting import (
    Rows,
    accuracy,
    check_options,
    iteration_limit,
    unfinished,
)
from qpsvm.backends.isolation import deferred_interrupt
from qpsvm.backends.protocol import RawSolution
from qpsvm.errors import InputError
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.sparsity.building import upper_triangle
from qpsvm.qp.status import Status
from qpsvm.tolerances import BACKEND_INFEASIBLE

_DEFAULT_ITERATIONS = 200


class ClarabelBackend:
    """Options are Clarabel's own settings. It has no warm start."""

    def solve(self, qp: QP, settings: Settings, start: RawSolution | None) -> RawSolution:
        """Solve from Clarabel's own starting point."""
        rows = Rows(qp)
        P = upper_triangle(qp.P)
        cones = [
            clarabel.ZeroConeT(rows.n_equalities),
            clarabel.NonnegativeConeT(len(rows.rhs) - rows.n_equalities),
        ]
        native = native_settings(settings)
        try:
            solver = clarabel.DefaultSolver(P, qp.q, rows.matrix, rows.rhs, cones, native)
            # Clarabel would print and ignore a KeyboardInterrupt in its callback.
            with deferred_interrupt() as interrupts:
                if interrupts is not None:
                    solver.set_termination_callback(lambda _: bool(interrupts))
                result = solver.solve()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            if "settings" in str(error).lower():
                raise InputError(f"clarabel refused the options: {error}") from None
            return RawSolution(Status.inaccurate, native_status=repr(error))
        return _read(result, rows, settings)


def native_options(settings: Settings) -> dict[str, Any]:
    """`settings` in Clarabel's terms."""
    return {
        **dict.fromkeys(("tol_feas", "tol_gap_abs", "tol_gap_rel"), accuracy(settings)),
        **dict.fromkeys(("tol_infeas_abs", "tol_infeas_rel"), BACKEND_INFEASIBLE),
        "max_iter": iteration_limit(settings, _DEFAULT_ITERATIONS, least=0),
        "time_limit": settings.seconds_left,
        "max_threads": 1,  # Its pool would leave a forked child hanging.
    }


def native_settings(settings: Settings) -> Any:
    """Clarabel's settings object, with the caller's options checked and applied."""
    native = clarabel.DefaultSettings()
    check_options("clarabel", settings.options, dir(native))
    for name, value in {"verbose": False, **native_options(settings), **settings.options}.items():
        try:
            setattr(native, name, value)
        except (TypeError, ValueError, OverflowError, AttributeError) as error:
            raise InputError(f"clarabel refused the option {name}={value!r}: {error}") from None
    return native


def _read(result: Any, rows: Rows, settings: Settings) -> RawSolution:
    words, iterations = str(result.status), result.iterations
    x, duals = np.array(result.x), rows.split(np.array(result.z))
    if words.endswith("PrimalInfeasible"):
        return RawSolution(Status.infeasible, None, *duals, words, iterations)
    if words.endswith("DualInfeasible"):
        return RawSolution(Status.unbounded, x, native_status=words, iterations=iterations)
    status = Status.optimal if words == "Solved" else unfinished(settings, iterations)
    if words in ("NumericalError", "Unsolved") or not np.isfinite(x).all():
        return RawSolution(status, native_status=words, iterations=iterations)
    return RawSolution(status, x, *duals, words, iterations)
