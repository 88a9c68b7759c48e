"""Arrays with room for more rows, and the compiled code that writes a stack's.

NumPy's calls to check and copy a row would take as long as a small warm solve.
"""

import math
from typing import Any

import numpy as np

from qpsvm.arrays import Array, Floats
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import abs_sum, assign
from qpsvm.memory import aligned

_WORTH_ALIGNING = 4096


def resized(array: Array, length: int) -> Array:
    """A copy of `array`, padded with zeros to `length` along its first axis."""
    copy = np.zeros((length, *array.shape[1:]), array.dtype)
    copy[: len(array)] = array
    return copy


def empty_rows(count: int, n: int, allocate: Any = np.empty) -> Array:
    """An empty matrix. A large one starts on a cache line, and is read a sixth faster for it."""
    size = count * n
    buffer: Array = aligned(size, allocate) if size >= _WORTH_ALIGNING else allocate(size)
    return buffer.reshape(count, n)


def zero_rows(count: int, n: int) -> Array:
    """`empty_rows` of zeros. A huge one gets its pages as they are used, not in one long wait."""
    return empty_rows(count, n, np.zeros)


@compiled
def measure_rows(matrix: Floats, norms: Floats, first: int, last: int) -> None:
    """Fill in some rows' sums of magnitudes."""
    for i in range(first, last):
        norms[i] = abs_sum(matrix[i])


@compiled
def write_row(
    matrix: Floats, rhs: Floats, norms: Floats, i: int, row: Floats, limit: float
) -> bool:
    """Write row i, unless it does not fit or may not be finite."""
    norm = abs_sum(row)
    if i == len(rhs) or len(row) != matrix.shape[1] or not norm + abs(limit) < math.inf:
        return False
    assign(matrix[i], 1.0, row)
    rhs[i], norms[i] = limit, norm
    return True
