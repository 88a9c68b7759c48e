"""The linear KKT system of a QP whose binding rows are held as equalities."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.blocked.lu import lu_solver
from qpsvm.memory import require_memory
from qpsvm.qp.scaling import equilibrate, scaled
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import NULL_VALUE, REFINED

_MAX_REFINEMENTS = 8


def solve_face(
    stack: Stack, binding: Array, force: Floats, deadline: float = np.inf
) -> tuple[Floats, Floats]:
    """Solve Pu + Cᵀw = force and Cu = 0 by least squares, where C is the rows in the mask.

    Returns u, and w with a zero for every other row. May raise OutOfTime.
    """
    kept = binding | (np.arange(len(binding)) < stack.layout.G)
    units, rows, _ = equilibrate(stack.select(kept))
    rows, n = rows[binding[kept]], len(force)
    P, C = scaled(stack.P, units, units), scaled(stack.matrix[binding], rows, units)
    stiffness = P.diagonal().max() or 1.0
    ridge = np.repeat([NULL_VALUE, -NULL_VALUE], [n, len(rows)])
    kkt, solve = _factored(P / stiffness, C, ridge, deadline)
    target = np.concatenate([units * force, np.zeros(len(rows))])
    found, unmet = _refined(kkt, solve, target)
    if unmet.any():  # What is left of the target can be met.
        found, _ = _refined(kkt, solve, target - ridge * unmet)
    w = np.zeros(len(binding))
    w[binding] = rows * found[n:]
    return units * found[:n] / stiffness, w


def _factored(
    P: Matrix, C: Matrix, ridge: Floats, deadline: float
) -> tuple[Matrix, Callable[[Floats], Floats]]:
    """The KKT matrix, and a solver for it with `ridge` on its diagonal."""
    if sparse.issparse(P):
        from scipy.sparse.linalg import splu

        kkt = sparse.block_array([[P, C.T], [C, None]], format="csc")
        return kkt, splu(kkt + sparse.diags_array(ridge)).solve
    n, size = len(P), len(ridge)
    require_memory(24 * size**2, f"a dense KKT system of {size:,} rows", "pass sparse matrices")
    kkt = np.zeros((size, size))
    kkt[:n, :n], kkt[n:, :n], kkt[:n, n:] = P, C, C.T
    return kkt, lu_solver((kkt + np.diag(ridge)).T, deadline)


def _refined(
    kkt: Matrix, solve: Callable[[Floats], Floats], target: Floats
) -> tuple[Floats, Floats]:
    """The solution without the ridge, and the correction that keeps recurring if there is none."""
    found = solve(target)
    for _ in range(_MAX_REFINEMENTS):
        correction = solve(target - kkt @ found)
        found += correction
        if abs(correction).max() <= REFINED * abs(found).max():
            return found, 0 * correction
    return found, correction
