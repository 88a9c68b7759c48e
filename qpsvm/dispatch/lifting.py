"""Least squares as a QP in x and the residual r: minimise ½‖r‖² subject to Rx − r = s."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from qpsvm.arrays import Floats, Matrix
from qpsvm.compiled.twofold import affine
from qpsvm.dispatch.workspace import Workspace
from qpsvm.qp.certificate import (
    EXCESS,
    HEADER,
    OBJECTIVE,
    OBJECTIVE_ERROR,
    X_ERROR,
    certify,
    quietly,
)
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer, Cause, Solution, binding_duals
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import DEPENDENCE, EPS, SURE

_MAX_CORRECTIONS = 8


class _Normal:
    """RᵀR, as far as the checker needs it."""

    def __init__(self, R: Matrix) -> None:
        self.R = R

    def __matmul__(self, x: Floats) -> Floats:
        return np.asarray(self.R.T @ (self.R @ x))

    def __abs__(self) -> "_Normal":
        return _Normal(abs(self.R))

    def diagonal(self) -> Floats:
        return np.asarray((self.R * self.R).sum(axis=0))


class _Reduced:
    """A dense R as the `rows` T, as many as its rank, with TᵀT = RᵀR to rounding."""

    def __init__(self, R: Floats, s: Floats) -> None:
        self.R, self.s, self._columns = R, s, R.T.copy()
        self._units = np.ldexp(1.0, np.frexp(abs(R).max(axis=0))[1])
        self.sides, triangle, order = linalg.qr_multiply(R / self._units, s, pivoting=True)
        pivots = abs(triangle.diagonal())
        rank = np.count_nonzero(pivots > DEPENDENCE * np.sqrt(len(order)) * pivots[0])
        self._corner, self._leading = triangle[:rank, :rank], order[:rank]
        self.rows, self.sides = triangle[:rank, np.argsort(order)] * self._units, self.sides[:rank]

    def sides_at(self, x: Floats) -> Floats:
        """The right-hand side that gives T the gradient that R has at x."""
        residual = affine(self.R, x, -self.s)
        gradient = affine(self._columns, residual.values, None, residual.tails).values
        known = (gradient / self._units)[self._leading]
        return affine(self.rows, x, -linalg.solve_triangular(self._corner, known, "T")).values


@quietly
def solve_lifted(
    R: Matrix, s: Floats, constraints: QP, x: Floats | None, settings: Settings, **choices: Any
) -> Solution:
    """Solve under the constraints of a QP. `choices` are the backend and whether to polish."""
    reduced = None if sparse.issparse(R) else _Reduced(R, s)
    rows, sides = (R, s) if reduced is None else (reduced.rows, reduced.sides)
    n, b = R.shape[1], np.zeros(0) if constraints.b is None else constraints.b
    workspace = Workspace(
        _lifted(rows, np.append(b, sides), constraints),
        **choices,
        tol=settings.tol,
        atol=settings.atol,
        backend_options=settings.options,
        warm_start=None if x is None else np.append(x, rows @ x - sides),
    )
    before, change, spent = None, np.inf, np.zeros(4)
    for _ in range(_MAX_CORRECTIONS):
        left = settings.after(int(spent[0]))
        seconds = left.seconds_left if left.deadline < np.inf else None
        found = workspace.solve(max_iter=left.max_iter, time_limit=seconds)
        spent += found.info[2:6]
        if found.x is None or found.status != Status.optimal or not (reduced and choices["polish"]):
            change = 0.0
            break
        x = found.x[:n].copy()
        change = np.inf if before is None else float(abs(x - before).max())
        if change <= SURE * abs(x).max():
            break
        before = x
        workspace.update(b=np.append(b, reduced.sides_at(x)))
    answer = _lowered(found, R, s, stack := Stack.of(constraints, dense=False), settings, change)
    totals = int(spent[0]), int(spent[1]), float(spent[2]), float(spent[3])
    return Solution(answer, stack.layout, (*found.info[:2], *totals, found.info.route))


def _lifted(rows: Matrix, b: Floats, constraints: QP) -> QP:
    (k, n), form = rows.shape, sparse.csc_array

    def widened(matrix: Matrix | None) -> Matrix | None:
        return None if matrix is None else sparse.hstack([form(matrix), form((matrix.shape[0], k))])

    parts = widened(constraints.A), sparse.hstack([form(rows), -sparse.eye_array(k)])
    lb, ub = (
        None if bound is None else np.append(bound, np.full(k, free))
        for bound, free in ((constraints.lb, -np.inf), (constraints.ub, np.inf))
    )
    P = sparse.diags_array(np.repeat([0.0, 1.0], [n, k]))
    A = sparse.vstack([part for part in parts if part is not None])
    return QP(P, np.zeros(n + k), widened(constraints.G), constraints.h, A, b, lb, ub)


def _lowered(
    found: Solution, R: Matrix, s: Floats, stack: Stack, settings: Settings, change: float
) -> Answer:
    """The answer in x alone, judged on the caller's data. `change` was its last correction."""
    (n, p, _, _), lifted, (y, z, z_box) = stack.layout, found._answer, binding_duals(found)
    if y is None or z_box is None:
        return Answer(Status.inaccurate if lifted.decided else lifted.status, cause=lifted.cause)
    multipliers = stack.join(y[:p], z, z_box[:n])
    if lifted.proof is not None:
        return Answer(lifted.status, proof=lifted.proof._replace(vector=multipliers))
    assert lifted.point is not None
    x, status = lifted.point[HEADER : HEADER + n], lifted.status
    stack.P, stack.q = _Normal(R), -(R.T @ s)
    if lifted.binding is not None:  # Unpolished, so that small multipliers count.
        multipliers = stack.join(np.asarray(found.y)[:p], found.z, np.asarray(found.z_box)[:n])
    point = certify(stack, x, multipliers, settings, exact=status is Status.optimal)
    residual = affine(R, x, -s)
    point[OBJECTIVE] = residual.values @ residual.values / 2
    point[X_ERROR] = lifted.point[X_ERROR] + change
    noise = EPS * np.linalg.norm(residual.terms)
    rounding = noise * (noise + np.linalg.norm(residual.values))
    point[OBJECTIVE_ERROR] = lifted.point[OBJECTIVE_ERROR] + rounding
    if status is Status.optimal and not (point[EXCESS] <= 1 and change <= SURE * abs(x).max()):
        return Answer(Status.inaccurate, point, cause=Cause.singular)
    return Answer(status, point, cause=lifted.cause)
