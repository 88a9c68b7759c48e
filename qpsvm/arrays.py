"""Array type aliases shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Signs: TypeAlias = NDArray[np.int8]
Array: TypeAlias = NDArray[Any]
# A dense or SciPy sparse matrix. SciPy ships no types.
Matrix: TypeAlias = Any

NO_ROWS: Indices = np.zeros(0, np.int64)
