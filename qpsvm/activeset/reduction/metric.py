"""The matrix W that whitens a QP: WᵀW is the inverse of P plus a proximal term."""

import numpy as np
from scipy.linalg import lapack

from qpsvm.arrays import Array, Floats
from qpsvm.qp.scaling import Scaling
from qpsvm.tolerances import DEFINITE_PIVOT

# LAPACK does a block this small on one thread.
_LEAF = 63


def exact_whitener(P: Floats) -> Floats | None:
    """W with no proximal term, or None if P is singular or nearly so."""
    diagonal = P.diagonal()
    return _with_pivots_over(P, DEFINITE_PIVOT * diagonal) if diagonal.all() else None


def proximal_whitener(P: Floats, scaling: Scaling, weight: float) -> Floats:
    """W with a proximal term of `weight` in balanced units, or more if P is slightly indefinite."""
    balanced = np.clip(1 / scaling.objective / scaling.units**2, 1e-280, 1e280)
    unit = np.maximum(P.diagonal(), balanced)
    while weight < 1:
        whitener = _with_pivots_over(P + np.diag(weight * unit), weight * unit / 2)
        if whitener is not None:
            return whitener
        weight *= 4
    return np.diag(1 / np.sqrt(unit))  # Only overflow leads here.


def inverse_factor(matrix: Array) -> Array | None:
    """The inverse of the lower Cholesky factor, or None if `matrix` is not positive definite."""
    inverse = np.zeros_like(matrix)
    return inverse if _fill_inverse_factor(matrix, inverse) else None


def _with_pivots_over(matrix: Floats, least: Floats) -> Floats | None:
    whitener = inverse_factor(matrix)
    passed = whitener is not None and (whitener.diagonal() * np.sqrt(least) < 1).all()
    return whitener if passed else None


def _fill_inverse_factor(matrix: Array, inverse: Array) -> bool:
    """By halves, which wakes only NumPy's thread pool and leaves room for Ctrl-C."""
    if len(matrix) <= _LEAF:
        factorise, invert = lapack.get_lapack_funcs(("potrf", "trtri"), (matrix,))
        factor, failed = factorise(matrix, lower=True)
        inverse[:] = invert(factor, lower=True)[0]
        return not failed
    half = len(matrix) // 2
    first, second = inverse[:half, :half], inverse[half:, half:]
    if not _fill_inverse_factor(matrix[:half, :half], first):
        return False
    below = matrix[half:, :half] @ first.T
    if not _fill_inverse_factor(matrix[half:, half:] - below @ below.T, second):
        return False
    np.matmul(second, -(below @ first), out=inverse[half:, :half])
    return True
