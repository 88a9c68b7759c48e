"""Units in which a QP's numbers are all near 1. They are powers of two, so scaling is exact."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix
from qpsvm.compiled.jit import compiled
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import LEAST_CURVATURE

# Sweeps go on until no unit changes by this factor beside the others.
_MAX_SWEEPS, _SETTLED = 40, 1.2
# Wide enough for any data whose squares are finite, and narrow enough that products stay so.
_MAX_EXPONENT = 500
_SMALLEST_SUM = 2.0 ** (-2 * _MAX_EXPONENT)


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
    units = balance_columns(
        magnitudes[general] if ub < G else magnitudes, np.sqrt(curvatures), abs(stack.q)
    )
    rows = magnitudes @ units
    _divide_into(rows, np.ones(len(rows)))
    slope, curvature = abs(stack.q * units).max(), (curvatures * units * units).max()
    distances = np.where(stack.norms > 0, rows * stack.rhs, 0.0)
    distances[:ub] = -abs(distances[:ub])
    unconstrained = slope / curvature if slope and curvature else np.inf
    extent = _extent((distances[general], distances[ub:G]), unconstrained, quantile)
    extent = extent if x is None else max(extent, abs(x / units).max())
    gradient = max(slope, curvature * extent) * extent
    units, rows, objective = units * extent, rows / extent, np.array([1 / (gradient or 1.0)])
    for scales in (units, rows, objective):
        _round_to_powers_of_two(scales)
    rows[ub:lb], rows[lb:G] = 1 / units[: lb - ub], 1 / units[: G - lb]
    return Scaling(units, rows, float(objective[0]))


def curvature_units(stack: Stack, scaling: Scaling) -> Floats:
    """Units for x in which P's diagonal is 1. Variables with hardly any take a typical unit."""
    units, weight = scaling.units, scaling.objective
    curvatures = weight * units * units * stack.P.diagonal()
    curved = curvatures > 0
    if not curved.any():
        return units * math.sqrt(weight)
    curvatures = np.maximum(curvatures, LEAST_CURVATURE * weight * abs(units * stack.q))
    typical = np.sort(curvatures[curved])[(np.count_nonzero(curved) - 1) // 2]
    curvatures = np.where(curved, np.maximum(curvatures, LEAST_CURVATURE * typical), typical)
    return np.asarray(units * np.sqrt(weight / curvatures))


def scaled(matrix: Matrix, rows: Floats, columns: Floats) -> Matrix:
    """diag(rows)·matrix·diag(columns), dense or CSR as `matrix` is."""
    if not sparse.issparse(matrix):
        return matrix * rows[:, None] * columns
    product = matrix.tocsr(copy=True)
    product.data *= rows.repeat(np.diff(product.indptr))
    product.data *= columns[product.indices]
    return product


def balance_columns(magnitudes: Matrix, roots: Floats, slopes: Floats) -> Floats:
    """Column scales that bring the mean non-zero of each row and column near 1.

    The square roots of P's diagonal count as one more row. Only a variable that appears nowhere
    else is scaled by its slope.
    """
    present = magnitudes != 0
    per_row = present.sum(axis=1).astype(float)
    per_row[per_row == 1] = 0  # Such a row is a bound, and would only slow the sweeps down.
    per_column = present[per_row > 0].sum(axis=0) + (roots > 0)
    units, n_curved = np.ones(len(roots)), np.count_nonzero(roots)
    shares, by_column = np.maximum(per_column, 1), magnitudes.T
    for _ in range(_MAX_SWEEPS):
        rows, before = magnitudes @ units, units
        _divide_into(rows, np.asarray(per_row, float))
        units = by_column @ rows + n_curved / (roots @ units or 1.0) * roots
        _divide_into(units, np.asarray(shares, float))
        if (changes := units / before).max() < _SETTLED * changes.min():
            break
    lone = (per_column == 0) & (slopes > 0)
    units[lone] = ((slopes * units)[~lone].max(initial=0.0) or slopes.max()) / slopes[lone]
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


@compiled
def _divide_into(sums: Floats, counts: Floats) -> None:
    """Overwrite with counts / sums. A sum that is zero, or would overflow that, counts as 1."""
    for i in range(len(sums)):
        sums[i] = counts[i] / (1.0 if sums[i] <= _SMALLEST_SUM else sums[i])


@compiled
def _round_to_powers_of_two(values: Floats) -> None:
    for i in range(len(values)):
        exponent = math.frexp(values[i])[1] - 1
        values[i] = math.ldexp(1.0, min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT))
