"""Cholesky factors, which keep to NumPy's BLAS threads.

NumPy and SciPy each own a thread pool, and alternating between them is several times slower than
either. NumPy's own Cholesky copies the matrix twice, so these go panel by panel on NumPy's
products, and leave SciPy only calls that take one thread.
"""

import numpy as np
from scipy.linalg import blas, lapack

from qpsvm.arrays import Floats
from qpsvm.blocked.panels import UNINTERRUPTED, check_deadline

# LAPACK does a block this small on one thread.
_PANEL = 60


class Cholesky:
    """Overwrites the lower triangle of a positive definite matrix with L.

    A `stable` one is slower, but also right for a matrix that is singular but for rounding.
    May raise LinAlgError, or OutOfTime past `deadline`.
    """

    def __init__(self, matrix: Floats, deadline: float = np.inf, stable: bool = False) -> None:
        self.lower = matrix
        for start in range(0, len(matrix), _PANEL):
            if len(matrix) ** 3 > 3 * UNINTERRUPTED:
                check_deadline(deadline)
            stop = start + _PANEL
            panel = matrix[start:, start:stop]
            if start:
                panel = panel - matrix[start:, :start] @ matrix[start:stop, :start].T
            corner, failed = lapack.dpotrf(panel[:_PANEL], lower=True)
            if failed:
                raise np.linalg.LinAlgError("the matrix is not positive definite")
            below = panel[_PANEL:]
            if stable and len(below):
                matrix[stop:, start:stop] = np.linalg.solve(corner, below.T).T
            elif len(below):
                matrix[stop:, start:stop] = below @ lapack.dtrtri(corner, lower=True)[0].T
            matrix[start:stop, start:stop] = corner

    def forward(self, vector: Floats) -> Floats:
        """L⁻¹ vector."""
        return self._solved(vector, True)

    def backward(self, vector: Floats) -> Floats:
        """L⁻ᵀ vector."""
        return self._solved(vector, False)

    def _solved(self, vector: Floats, forward: bool) -> Floats:
        if not len(vector):  # BLAS refuses an empty one.
            return vector.copy()
        return np.asarray(blas.dtrsv(self.lower.T, vector, trans=forward))
