"""The matrix W that whitens a QP: WᵀW is the inverse of P plus a proximal term."""

import numpy as np
from scipy.linalg import lapack

from qpsvm.arrays import Floats
from qpsvm.qp.scaling import Scaling
from qpsvm.tolerances import DEFINITE_PIVOT

# LAPACK inverts a triangle this small on one thread.
_LEAF = 64


def exact_whitener(P: Floats) -> Floats | None:
    """W with no proximal term, or None if P is singular or nearly so."""
    diagonal = P.diagonal()
    factor = _cholesky(P) if diagonal.all() else None
    if factor is None or (factor.diagonal() ** 2 < DEFINITE_PIVOT * diagonal).any():
        return None
    return _invert(factor)


def proximal_whitener(P: Floats, scaling: Scaling, weight: float) -> Floats:
    """W with a proximal term of `weight` in balanced units, or more if P is slightly indefinite."""
    unit = np.maximum(P.diagonal(), 1 / (scaling.objective * scaling.units) / scaling.units)
    # This ends, because the matrix is diagonally dominant once the weight passes its order.
    while (factor := _cholesky(P + np.diag(weight * unit))) is None or (
        factor.diagonal() ** 2 < weight * unit / 2
    ).any():
        weight *= 4
    return _invert(factor)


def _cholesky(matrix: Floats) -> Floats | None:
    try:
        return np.linalg.cholesky(matrix.T)
    except np.linalg.LinAlgError:
        return None


def _invert(lower: Floats) -> Floats:
    """Invert a triangle in place, by halves, so that only NumPy's thread pool is woken."""
    half = len(lower) // 2
    if len(lower) <= _LEAF:
        lower[:] = lapack.dtrtri(lower, lower=True)[0]
    else:
        first, second = _invert(lower[:half, :half]), _invert(lower[half:, half:])
        lower[half:, :half] = -(second @ lower[half:, :half]) @ first
    return lower
