"""The inverse of a Cholesky factor, built from the top down without forming the factor.

If W is that inverse for the rows so far, the next row a of the matrix has the factor row l = Wa
and the pivot d² = aᵢ − lᵀl, and it adds the row (−Wᵀl, 1) / d to W.
"""

import math

import numpy as np

from qpsvm.activeset.factor import add_rows
from qpsvm.arrays import Array, Floats
from qpsvm.blocked.panels import UNINTERRUPTED, check_deadline, times_triangle
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import assign, dot
from qpsvm.compiled.threads import blocks
from qpsvm.qp.storage import zero_rows

# Up to this size W stays in cache, and single rows are quicker than BLAS calls on panels of them.
_IN_CACHE, _PANEL = 240, 96
# This many rows of W stay in the first-level cache between their two products.
GROUP = 16


def inverse_factor(matrix: Array, least: Floats, deadline: float) -> Array | None:
    """L⁻¹ in the precision of `matrix`, or None unless each pivot d² exceeds its entry of `least`.

    May raise OutOfTime.
    """
    if len(matrix) <= _IN_CACHE:
        return _by_rows(matrix, least)
    inverse = zero_rows(len(matrix), len(matrix), matrix.dtype.type)
    for panel in blocks(len(matrix), _PANEL):
        if panel.start**3 > UNINTERRUPTED / 4:
            check_deadline(deadline)
        done, below = inverse[: panel.start, : panel.start], inverse[panel, : panel.start]
        with np.errstate(all="ignore"):
            times_triangle(matrix[panel, : panel.start], done, below)
            corner = _by_rows(matrix[panel, panel] - below @ below.T, least[panel])
            if corner is None:
                return None
            inverse[panel, panel] = corner
            np.matmul(-corner @ below, done, out=below)
    return inverse


def _by_rows(matrix: Array, least: Floats) -> Array | None:
    inverse = zero_rows(len(matrix), len(matrix))
    passed = _add_each_row(inverse, np.asarray(matrix, float), least, np.empty(GROUP))
    return np.asarray(inverse, matrix.dtype) if passed else None


@kernel
def _add_each_row(inverse: Floats, matrix: Floats, least: Floats, spare: Floats) -> bool:
    for i in range(len(matrix)):
        pivot = matrix[i, i] - add_solution(inverse[i], -1.0, inverse, matrix[i][:i], spare)
        if not pivot > least[i]:
            return False
        inverse[i, i] = 1.0
        assign(inverse[i][: i + 1], 1 / math.sqrt(pivot), inverse[i])
    return True


@subkernel
def add_solution(out: Floats, factor: float, inverse: Floats, b: Floats, spare: Floats) -> float:
    """out += factor · WᵀWb, for the corner of W that is as long as b. Returns ‖Wb‖²."""
    squared = 0.0
    for start in range(0, len(b), GROUP):
        stop = min(start + GROUP, len(b))
        part = spare[: stop - start]
        times(part, inverse[start:], b[:stop])
        add_rows(out[:stop], factor, part, inverse[start:])
        squared += dot(part, part)
    return squared
