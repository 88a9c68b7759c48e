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
        self.inverse_corners: list[Floats] = []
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
            self.inverse_corners.append(lapack.dtrtri(corner, lower=True)[0])
            below = panel[_PANEL:]
            if stable and len(below):
                matrix[stop:, start:stop] = np.linalg.solve(corner, below.T).T
            else:
                matrix[stop:, start:stop] = below @ self.inverse_corners[-1].T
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

    def forward_rows(self, rows: Floats, deadline: float) -> None:
        """Apply `forward` to each row, in place and in either memory order. May raise OutOfTime."""
        for start, inverse in zip(
            range(0, len(self.lower), _PANEL), self.inverse_corners, strict=True
        ):
            if rows.size * start > 2 * UNINTERRUPTED:
                check_deadline(deadline)
            part = rows[:, start : start + _PANEL]
            known, left = self.lower[start : start + _PANEL, :start], np.empty_like(part)
            np.subtract(part, np.matmul(rows[:, :start], known.T, out=left), out=left)
            np.matmul(left, inverse.T, out=part)
