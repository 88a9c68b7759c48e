"""The linear KKT system of a QP whose binding rows are held as equalities."""

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats
from qpsvm.qp.scaling import equilibrate, scaled
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import NULL_VALUE

_REFINEMENTS = 8


def solve_face(stack: Stack, binding: Array, force: Floats) -> tuple[Floats, Floats]:
    """Solve Pu + Cᵀw = force and Cu = 0 by least squares, where C is the rows in the mask.

    Returns u, and w with a zero for every other row.
    """
    from scipy.sparse.linalg import splu

    units, rows, _ = equilibrate(stack)
    P = sparse.csr_array(scaled(stack.P, units, units))
    C = sparse.csr_array(scaled(stack.matrix[binding], rows[binding], units))
    stiffness, n = P.diagonal().max() or 1.0, len(force)
    kkt = sparse.block_array([[P / stiffness, C.T], [C, None]], format="csc")
    ridge = NULL_VALUE * np.r_[np.ones(n), -np.ones(C.shape[0])]
    factor = splu(kkt + sparse.diags_array(ridge))
    target = np.r_[units * force, np.zeros(C.shape[0])]
    for _ in range(2):  # The first pass finds the part of the target that can be met.
        found = np.zeros(len(target))
        for _ in range(_REFINEMENTS):
            correction = factor.solve(target - kkt @ found)
            found += correction
        target = target - ridge * correction
    w = np.zeros(len(rows))
    w[binding] = rows[binding] * found[n:]
    return units * found[:n] / stiffness, w
