"""Dense products and factors, a panel at a time.

That skips the zeros of triangles, wakes only NumPy's thread pool, and leaves room for Ctrl-C. Work
that is long enough to matter raises TimeoutError at the deadline.
"""

from collections.abc import Iterator
from time import perf_counter

import numpy as np
from scipy.linalg import lapack

from qpsvm.arrays import Array
from qpsvm.compiled.threads import blocks

# Multiply-adds of BLAS between looks at the clock: about a tenth of a second.
WORK_PER_LOOK = 1 << 31
# LAPACK does a block this small on one thread.
_LEAF = 63
# Narrower panels would skip more zeros, but BLAS is slow on them.
_NARROWEST, _MOST_PANELS = 128, 8


def is_diagonal(matrix: Array) -> bool:
    """Whether a symmetric matrix is. Its last row nearly always tells."""
    if np.count_nonzero(matrix[-1, :-1]):
        return False
    return bool(np.count_nonzero(matrix != 0) == np.count_nonzero(matrix.diagonal()))


def times_triangle(rows: Array, lower: Array, out: Array) -> None:
    """out = rows·lowerᵀ."""
    if len(lower) <= _NARROWEST:
        np.matmul(rows, lower.T, out=out)
        return
    for panel in blocks(len(lower), max(_NARROWEST, len(lower) // _MOST_PANELS + 1)):
        np.matmul(rows[:, : panel.stop], lower[panel, : panel.stop].T, out=out[:, panel])


def lower_gram(rows: Array, deadline: float) -> Array:
    """A matrix with the lower triangle of rows·rowsᵀ."""
    gram = np.zeros((len(rows), len(rows)), rows.dtype)
    for panel in _panels(len(rows), max(_LEAF, WORK_PER_LOOK // rows.size), rows.size, deadline):
        np.matmul(rows[panel], rows[: panel.stop].T, out=gram[panel, : panel.stop])
    return gram


def inverse_factor(matrix: Array, deadline: float) -> Array | None:
    """L⁻¹ from the lower triangle of LLᵀ, or None if that is not positive definite."""
    if len(matrix) <= _LEAF:
        return _leaf_inverse(matrix)
    inverse = np.zeros_like(matrix)
    for panel in _panels(len(matrix), _LEAF, matrix.size, deadline):
        done, below = inverse[: panel.start, : panel.start], inverse[panel, : panel.start]
        times_triangle(matrix[panel, : panel.start], done, below)
        corner = _leaf_inverse(matrix[panel, panel] - below @ below.T)
        if corner is None:
            return None
        inverse[panel, panel] = corner
        np.matmul(-corner @ below, done, out=below)
    return inverse


def _leaf_inverse(matrix: Array) -> Array | None:
    double = matrix.dtype == np.float64
    factor, failed = (lapack.dpotrf if double else lapack.spotrf)(matrix.T)
    inverse: Array = (lapack.dtrtri if double else lapack.strtri)(factor, overwrite_c=True)[0].T
    return None if failed else inverse


def _panels(count: int, size: int, work_per_row: int, deadline: float) -> Iterator[slice]:
    for panel in blocks(count, size):
        if panel.start * work_per_row > WORK_PER_LOOK and perf_counter() >= deadline:
            raise TimeoutError
        yield panel
