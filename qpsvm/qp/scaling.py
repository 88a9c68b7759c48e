"""Units in which a QP's numbers are all near 1. They are powers of two, so scaling is exact."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix
from qpsvm.qp.stack import Stack

_SWEEPS = 6
# Wide enough for any data whose squares are finite, and narrow enough that products stay so.
_MAX_EXPONENT = 500


class Scaling(NamedTuple):
    """x = units × scaled x. Rows are multiplied by `rows`, and the objective by `objective`."""

    units: Floats
    rows: Floats
    objective: float

    def apply(self, stack: Stack) -> Stack:
        """The scaled problem. Its multipliers are the original's × objective / rows."""
        P = scaled(stack.P, self.objective * self.units, self.units)
        matrix = scaled(stack.matrix, self.rows, self.units)
        rhs = self.rows * stack.rhs
        return Stack(P, self.objective * self.units * stack.q, matrix, rhs, stack.layout)


def equilibrate(stack: Stack, x: Floats | None = None, quantile: float = 0.25) -> Scaling:
    """Balance the rows and columns, then bring x and the objective's gradient near 1.

    The size of x is guessed from a `quantile` of the distances to the rows, a low one since
    stand-ins for infinity are often the majority. An iterate `x` raises that guess.
    """
    _, ub, lb, G = stack.layout
    general = np.ones(stack.count, bool)
    general[ub:G] = False
    curvatures, magnitudes = stack.P.diagonal(), abs(stack.matrix)
    units = _balance(magnitudes[general], np.sqrt(curvatures), abs(stack.q))
    rows = 1 / _divisor(magnitudes @ units)
    slope, curvature = abs(stack.q * units).max(), (curvatures * units * units).max()
    distances = np.where(stack.norms > 0, rows * stack.rhs, 0.0)
    distances[:ub] = -abs(distances[:ub])
    unconstrained = slope / curvature if slope and curvature else np.inf
    extent = _extent((distances[general], distances[ub:G]), unconstrained, quantile)
    extent = extent if x is None else max(extent, abs(x / units).max())
    units, rows = _power_of_two(units * extent), _power_of_two(rows / extent)
    rows[ub:lb], rows[lb:G] = 1 / units[: lb - ub], 1 / units[: G - lb]
    gradient = max(slope, curvature * extent) * extent
    return Scaling(units, rows, float(_power_of_two(1 / gradient)) if gradient else 1.0)


def scaled(matrix: Matrix, rows: Floats, columns: Floats) -> Matrix:
    """diag(rows)·matrix·diag(columns), dense or CSR as `matrix` is."""
    product = matrix * rows[:, None] * columns
    return product.tocsr() if sparse.issparse(product) else product


def _balance(magnitudes: Matrix, roots: Floats, slopes: Floats) -> Floats:
    """Column scales that bring the mean non-zero of each row and column near 1.

    The square roots of P's diagonal count as one more row. Only a variable that appears nowhere
    else is scaled by its slope.
    """
    present = magnitudes != 0
    per_row = present.sum(axis=1)
    per_row[per_row == 1] = 0  # Such a row is a bound, and would only slow the sweeps down.
    per_column = np.sign(per_row) @ present + (roots > 0)
    units, n_curved, shares = np.ones(len(roots)), np.count_nonzero(roots), per_column.clip(1)
    for _ in range(_SWEEPS):
        rows = per_row / _divisor(magnitudes @ units)
        units = shares / _divisor(rows @ magnitudes + n_curved / (roots @ units or 1.0) * roots)
    lone = (per_column == 0) & (slopes > 0)
    units[lone] = ((slopes * units)[~lone].max(initial=0.0) or 1.0) / slopes[lone]
    return units


def _extent(groups: tuple[Floats, ...], unconstrained: float, quantile: float) -> float:
    """A low guess at the size of x, from signed distances to rows and the unconstrained minimum."""
    needed, likely = 0.0, unconstrained
    for distances in groups:
        needed = max(needed, -distances.min(initial=0.0))
        sizes = abs(distances[(distances != 0) & (distances < np.inf)])
        if len(sizes):
            rank = int(quantile * len(sizes))
            likely = min(likely, np.partition(sizes, rank)[rank])
    return float(max(needed, likely)) if likely < np.inf else 1.0


def _divisor(sums: Floats) -> Floats:
    """Overwrite with 1 those that are zero, or whose reciprocals would overflow."""
    sums[sums <= 2.0 ** (-2 * _MAX_EXPONENT)] = 1.0
    return sums


def _power_of_two(values: Any) -> Any:
    exponents = np.frexp(values)[1] - 1
    return np.ldexp(1.0, np.minimum(np.maximum(exponents, -_MAX_EXPONENT), _MAX_EXPONENT))
