"""Seeded generators of benchmark data. Labels are −1.0 and +1.0."""

import numpy as np
from numpy.typing import DTypeLike

from qpsvm.arrays import Array, Floats
from qpsvm.compiled.threads import blocks

PUSH = 0.05
SHIFT = 1.0
_BLOCK_VALUES = 1 << 17


def separable(n: int, d: int, seed: int = 0, dtype: DTypeLike = np.float64) -> tuple[Array, Floats]:
    """Standard normal rows, labelled by a random hyperplane, pushed off it, then shifted.

    X is filled a block at a time, and every dtype holds the same points, rounded.
    """
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal(d)
    normal /= np.linalg.norm(normal)
    X, y = np.empty((n, d), dtype), np.empty(n)
    for block in blocks(n, _BLOCK_VALUES // d):
        rows = rng.standard_normal(X[block].shape)
        y[block] = np.where(rows @ normal > 0, 1.0, -1.0)
        X[block] = rows + np.outer(PUSH * y[block], normal) + SHIFT
    return X, y
