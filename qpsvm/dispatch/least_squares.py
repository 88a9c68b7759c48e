"""Constrained least squares, which works from R because RᵀR would lose half the digits."""

import math
from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.activeset import least_squares as bounded
from qpsvm.activeset.driver import slice_budget
from qpsvm.activeset.loop import OPTIMAL, PAUSED
from qpsvm.activeset.state import PIVOTS, allocate
from qpsvm.arrays import Floats, Matrix
from qpsvm.backends.protocol import Backend
from qpsvm.dispatch.lifting import solve_lifted
from qpsvm.dispatch.plan import OWN
from qpsvm.dispatch.routing import check_backend
from qpsvm.errors import InputError
from qpsvm.memory import require_memory
from qpsvm.qp.certificate import HEADER
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.qp.solution import Answer, Cause, Solution
from qpsvm.qp.stack import Layout
from qpsvm.qp.status import Status
from qpsvm.qp.validation import as_floats, as_matrix, as_vector, uncrossed
from qpsvm.tuning import DENSIFIED_NUMBERS, DENSIFIED_SHARE, REDUCED_ROWS, REDUCED_WORK


def solve_ls(
    R: Matrix,
    s: Any,
    G: Matrix | None = None,
    h: Any = None,
    A: Matrix | None = None,
    b: Any = None,
    lb: Any = None,
    ub: Any = None,
    *,
    backend: str | Backend = "auto",
    tol: float = 1e-8,
    atol: float = 0.0,
    polish: bool = True,
    warm_start: Any = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    backend_options: Mapping[str, Any] | None = None,
) -> Solution:
    """Minimise ½‖Rx − s‖² subject to Gx ≤ h, Ax = b and lb ≤ x ≤ ub.

    R is dense or sparse, of any shape and rank. Columns that depend on each other to within
    rounding count as dependent. The rest is as for `solve_qp`, with P = RᵀR and q = −Rᵀs, except
    that the objective includes ½‖s‖².
    """
    began = perf_counter()
    settings = checked_settings(tol, atol, max_iter, time_limit, backend_options)
    check_backend(backend, settings)
    R = _as_design(R)
    m, n = R.shape
    s = as_vector("s", s, m)
    x = warm_start.x if isinstance(warm_start, Solution) else warm_start
    x = None if x is None else as_vector("warm_start", x, n)
    only_bounds = G is None and h is None and A is None and b is None
    if only_bounds and type(R) is np.ndarray and (backend == "auto" or backend == OWN):
        return _solve_bounded(R, s, lb, ub, x, settings, began)
    constraints = QP(sparse.csc_array((n, n)), np.zeros(n), G, h, A, b, lb, ub)
    return solve_lifted(R, s, constraints, x, settings, backend=backend, polish=polish)


def _as_design(R: Any) -> Matrix:
    """R, which is dense unless it is large and sparse."""
    if type(R) is not np.ndarray and not sparse.issparse(R):
        R = as_floats("R", R)
    if R.ndim != 2 or 0 in R.shape:
        raise InputError(f"R must be a matrix with some rows and columns, not of shape {R.shape}")
    m, n = R.shape
    if type(R) is np.ndarray or m * n <= DENSIFIED_NUMBERS or DENSIFIED_SHARE * m * n < R.nnz:
        what = f"factorising R, which is {m:,} × {n:,}," if m * n > DENSIFIED_NUMBERS else "R"
        require_memory(40 * m * n, what, "pass a sparse or smaller matrix")
        R = as_floats("R", R)
    return as_matrix("R", R, n)


def _solve_bounded(
    R: Floats, s: Floats, lb: Any, ub: Any, x: Floats | None, settings: Settings, began: float
) -> Solution:
    m, n = R.shape
    ub = as_vector("ub", math.inf if ub is None else ub, n)
    lb = uncrossed(as_vector("lb", -math.inf if lb is None else lb, n), ub)
    assert lb is not None
    columns = R.T.copy()
    is_tall = m > REDUCED_ROWS * n and m * n * n > REDUCED_WORK
    rows = (np.transpose(np.linalg.qr(columns.T, "r")) if is_tall else columns).copy()
    point = np.zeros(HEADER + 3 * n)
    if x is not None:
        point[HEADER : HEADER + n] = x
    tables = (
        np.zeros((bounded.VARIABLE_LINES, n)),
        np.zeros((bounded.ROW_LINES, 2 * n)),
        np.zeros((bounded.RESIDUAL_LINES, m)),
    )
    fit = bounded.Fit(columns, s, lb, ub, rows, *tables, point, *allocate(*rows.shape))
    status, pivots = _run(fit, settings)
    info = OWN, status, pivots, 0, perf_counter() - began, 0.0, "columns"
    return Solution(Answer(status, point, cause=Cause.singular), Layout(n, 0, n, 2 * n), info)


def _run(fit: bounded.Fit, settings: Settings) -> tuple[Status, int]:
    """Descend in slices, to an outcome or a limit."""
    (tol, atol, max_iter, deadline, _), phase, pivots = settings, bounded.BEGIN, 0
    stop = 1000 + 100 * len(fit.rows) if max_iter is None else max_iter
    while True:
        budget = min(slice_budget(*fit.rows.shape), stop - pivots) * (perf_counter() < deadline)
        outcome = bounded.DESCEND.call(fit, tol, atol, phase, budget)
        pivots = int(fit.integers[PIVOTS])
        if outcome != PAUSED:
            return Status.optimal if outcome == OPTIMAL else Status.inaccurate, pivots
        if phase == bounded.CUT_SHORT:
            return settings.limit_reached(pivots) or Status.inaccurate, pivots
        phase = bounded.RESUME if pivots < stop and settings.seconds_left else bounded.CUT_SHORT
