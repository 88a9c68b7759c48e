"""Array types shared by every layer."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Signs: TypeAlias = NDArray[np.int8]
Array: TypeAlias = NDArray[Any]
# A dense or SciPy sparse matrix. SciPy ships no types.
Matrix: TypeAlias = Any

NO_ROWS: Indices = np.zeros(0, np.int64)


class Compressed(NamedTuple):
    """The lines of a CSR or CSC matrix. Unsigned indices spare compiled code a test of each."""

    starts: NDArray[np.uint32]
    indices: NDArray[np.uint32]
    entries: Floats


def compressed(matrix: Matrix) -> Compressed:
    """A matrix of fewer than 2³¹ entries, which it shares."""
    starts, indices = np.asarray(matrix.indptr, np.int32), np.asarray(matrix.indices, np.int32)
    return Compressed(starts.view(np.uint32), indices.view(np.uint32), matrix.data)
