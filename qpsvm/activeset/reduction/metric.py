"""The matrix W that whitens a QP: WᵀW is the inverse of P plus a proximal term."""

from typing import NamedTuple

import numpy as np

from qpsvm.activeset.cholesky import inverse_factor
from qpsvm.arrays import Floats
from qpsvm.qp.certificate import quietly
from qpsvm.qp.scaling import Scaling, equilibrate
from qpsvm.qp.stack import Stack
from qpsvm.qp.validation import check_semidefinite
from qpsvm.tolerances import DEFINITE_PIVOT, PROXIMAL_WEIGHTS


class Metric(NamedTuple):
    """A lower triangular W, and whether it has no proximal term."""

    whitener: Floats
    exact: bool


@quietly
def first_metric(stack: Stack, deadline: float, check_P: bool = False) -> Metric:
    """The exact metric, unless P is singular or nearly so. May raise OutOfTime.

    With `check_P`, an indefinite P raises InputError. An exact metric makes that check free.
    """
    diagonal = stack.P.diagonal()
    if np.count_nonzero(diagonal) == len(diagonal):
        whitener = _with_pivots_over(stack.P, DEFINITE_PIVOT * diagonal, deadline)
        if whitener is not None:
            return Metric(whitener, True)
    if check_P:
        check_semidefinite(stack.P)
    whitener = proximal_whitener(stack.P, equilibrate(stack), PROXIMAL_WEIGHTS[0], deadline)
    return Metric(whitener, False)


def proximal_whitener(P: Floats, scaling: Scaling, weight: float, deadline: float) -> Floats:
    """W with a proximal term of `weight` in balanced units, or more if P is slightly indefinite."""
    balanced = np.clip(1 / scaling.objective / scaling.units**2, 1e-280, 1e280)
    unit = np.maximum(P.diagonal(), balanced)
    while weight < 1:
        whitener = _with_pivots_over(P + np.diag(weight * unit), weight * unit / 2, deadline)
        if whitener is not None:
            return whitener
        weight *= 4
    return np.diag(1 / np.sqrt(unit))  # Only overflow leads here.


def is_diagonal(P: Floats) -> bool:
    """Whether a symmetric matrix is. Its last row nearly always tells."""
    if np.count_nonzero(P[-1, :-1]):
        return False
    return bool(np.count_nonzero(P != 0) == np.count_nonzero(P.diagonal()))


def _with_pivots_over(matrix: Floats, least: Floats, deadline: float) -> Floats | None:
    if is_diagonal(matrix):
        return np.diag(1 / np.sqrt(matrix.diagonal()))
    whitener = inverse_factor(matrix, deadline)
    passed = whitener is not None and (whitener.diagonal() * np.sqrt(least)).max() < 1
    return whitener if passed else None
