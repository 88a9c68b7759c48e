"""LU factors with row exchanges, a panel at a time. Every call keeps to SciPy's BLAS threads."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from qpsvm.arrays import Floats
from qpsvm.blocked.panels import UNINTERRUPTED, check_deadline
from qpsvm.threads import blocks

_THINNEST_PANEL = 32


def lu_solver(matrix: Floats, deadline: float) -> Callable[[Floats], Floats]:
    """Factor a Fortran-ordered matrix in place, and give a solver. May raise OutOfTime."""
    size = len(matrix)
    pivots = np.zeros(size, np.int32)
    for panel in blocks(size, max(UNINTERRUPTED // size**2, _THINNEST_PANEL)):
        start, stop = panel.start, panel.stop
        factored, exchanges, _ = lapack.dgetrf(matrix[start:, panel])
        pivots[panel] = start + exchanges
        lapack.dlaswp(matrix, pivots, k1=start, k2=stop - 1, overwrite_a=True)
        matrix[start:, panel] = factored
        if stop < size:
            check_deadline(deadline)
            upper = blas.dtrsm(1.0, matrix[panel, panel], matrix[panel, stop:], lower=1, diag=1)
            matrix[panel, stop:] = upper
            matrix[stop:, stop:] -= blas.dgemm(1.0, matrix[stop:, panel], upper)
    return lambda target: lapack.dgetrs(matrix, pivots, target)[0]
