"""The inverse of a Cholesky factor, built from the top down without forming the factor.

If W is that inverse for the rows so far, the next row a of the matrix has the factor row l = Wa
and the pivot d² = aᵢ − lᵀl, and it adds the row (−Wᵀl, 1) / d to W.
"""

import math

import numpy as np

from qpsvm.activeset.factor import add_rows
from qpsvm.arrays import Floats
from qpsvm.blocked.panels import UNINTERRUPTED, check_deadline, times_triangle
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import assign, dot
from qpsvm.qp.rows import zero_rows
from qpsvm.threads import blocks
from qpsvm.tuning import INVERTED_BY_ROWS

_PANEL = 96
# This many rows of W stay in the first-level cache between their two products.
GROUP = 16


def inverse_factor(matrix: Floats, least: Floats, deadline: float) -> Floats | None:
    """L⁻¹, or None unless each pivot d² exceeds its entry of `least`.

    May raise OutOfTime.
    """
    if len(matrix) <= INVERTED_BY_ROWS:
        return _by_rows(matrix, least)
    inverse = zero_rows(len(matrix), len(matrix))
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


def _by_rows(matrix: Floats, least: Floats) -> Floats | None:
    inverse = zero_rows(len(matrix), len(matrix))
    return inverse if invert_by_rows(inverse, matrix, least, np.empty(GROUP)) else None


@compiled
def invert_by_rows(inverse: Floats, matrix: Floats, least: Floats, spare: Floats) -> bool:
    """`inverse_factor`, into zeros. `spare` holds GROUP numbers, or one for each row."""
    for i in range(len(matrix)):
        pivot = matrix[i, i] - _take_solution(inverse[i], inverse, matrix[i][:i], spare)
        if not pivot > least[i]:
            return False
        inverse[i, i] = 1.0
        assign(inverse[i][: i + 1], 1 / math.sqrt(pivot), inverse[i])
    return True


@inlined
def _take_solution(out: Floats, inverse: Floats, b: Floats, spare: Floats) -> float:
    """out −= WᵀWb, for the corner of W that is as long as b. Returns ‖Wb‖²."""
    squared = 0.0
    for start in range(0, len(b), GROUP):
        stop = min(start + GROUP, len(b))
        part = spare[: stop - start]
        times(part, inverse[start:], b[:stop])
        add_rows(out[:stop], -1.0, part, inverse[start:])
        squared += dot(part, part)
    return squared
