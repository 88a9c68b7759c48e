"""The matrix W that whitens a QP: WᵀW is the inverse of P plus a proximal term."""

from typing import NamedTuple

import numpy as np

from qpsvm.activeset.inverse import inverse_factor
from qpsvm.arrays import Floats
from qpsvm.blocked.panels import UNINTERRUPTED, check_deadline
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import abs_sum
from qpsvm.qp.curvature import check_semidefinite
from qpsvm.qp.scaling import Scaling, equilibrate
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import DEFINITE_PIVOT, PROXIMAL_WEIGHTS

# Proximal terms, and their inverses, stay this far inside the range of float64.
_LARGEST = 1e280


class Metric(NamedTuple):
    """A lower triangular W, and the diagonal of its proximal term."""

    whitener: Floats
    ridge: Floats

    @property
    def exact(self) -> bool:
        """Whether it has no proximal term."""
        return not self.ridge[0]


def first_metric(stack: Stack, deadline: float, check_P: bool = False) -> Metric:
    """The exact metric, unless P is singular or nearly so. May raise OutOfTime.

    With `check_P`, an indefinite P raises InputError. An exact metric makes that check free.
    """
    whitener = _with_pivots_over(stack.P, DEFINITE_PIVOT * stack.P.diagonal(), deadline)
    if whitener is not None:
        return Metric(whitener, np.zeros(len(whitener)))
    with np.errstate(all="ignore"):
        if check_P:
            stack.convex = check_semidefinite(stack.P, "P", deadline)
        if len(stack.P) ** 3 > UNINTERRUPTED:
            check_deadline(deadline)
        return proximal_metric(stack.P, equilibrate(stack), PROXIMAL_WEIGHTS[0], deadline)


def proximal_metric(P: Floats, scaling: Scaling, weight: float, deadline: float) -> Metric:
    """A proximal term of `weight` in balanced units, or more if P is slightly indefinite."""
    balanced = np.minimum(1 / scaling.objective / scaling.units**2, _LARGEST)
    unit = np.maximum(P.diagonal(), np.maximum(balanced, 1 / _LARGEST))
    while weight < 1:
        whitener = _with_pivots_over(P + np.diag(weight * unit), weight * unit / 2, deadline)
        if whitener is not None:
            return Metric(whitener, weight * unit)
        weight *= 4
    return Metric(np.diag(1 / np.sqrt(unit)), unit)  # Only overflow leads here.


@compiled
def is_diagonal(P: Floats) -> bool:
    """Whether a symmetric matrix is."""
    i = len(P) - 1  # The last row nearly always tells.
    while i > 0 and abs_sum(P[i][:i]) == 0:
        i -= 1
    return i == 0


def _with_pivots_over(matrix: Floats, least: Floats, deadline: float) -> Floats | None:
    diagonal = matrix.diagonal()
    if np.count_nonzero(diagonal) < len(diagonal):
        return None
    if is_diagonal(matrix):
        return np.diag(1 / np.sqrt(diagonal))
    return inverse_factor(matrix, least, deadline)
