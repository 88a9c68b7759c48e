"""The rounding in the scores of rows that it could put inside the street.

A row may lie far beyond the support and yet score about 1, by cancellation. Its rounding is then
far more than the support's, and a certificate has to allow for it.
"""

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import abs_centred_dot
from qpsvm.svm.fitted.hyperplane import COPY_BLOCK, Hyperplane, dense
from qpsvm.svm.proof.checker import Separator
from qpsvm.threads import blocks
from qpsvm.tolerances import NEGLIGIBLE_DOUBT, ROUNDING


def score_doubt(
    plane: Separator, X: Matrix, rows: Indices | slice, scores: Floats, radius: float
) -> float:
    """The doubt in the signed `scores` of X[rows], which are within `radius` of the centre.

    It covers the lowest score, and those that may be on either side of 1. A kernel's rounding is
    judged from its working rows, which take in those that score about 1.
    """
    if not isinstance(plane, Hyperplane):
        return 0.0
    bound = ROUNDING * (radius * plane.norm + abs(plane.offset))
    if bound <= NEGLIGIBLE_DOUBT:
        return bound
    near = np.flatnonzero(scores < 1 + bound)
    low = scores[near]
    near = near[(low > 1 - bound) | (low < low.min(initial=1.0) + bound)]
    names = near + rows.start if isinstance(rows, slice) else rows[near]
    if sparse.issparse(X):
        return _sparse_doubt(plane, X[names], scores[near])
    parts = blocks(len(near), COPY_BLOCK // X.shape[1])
    doubts = (dense_doubt(dense(X[names[p]]), scores[near[p]], *plane, bound) for p in parts)
    return max(doubts, default=0.0)


def _sparse_doubt(plane: Hyperplane, X: Matrix, scores: Floats) -> float:
    centre, w, offset = plane
    sizes = abs(X) @ np.where(centre == 0, np.abs(w), 0.0) + abs(offset)
    if len(centred := np.flatnonzero((centre != 0) & (w != 0))):
        columns = X[:, centred]
        for part in blocks(len(sizes), COPY_BLOCK // len(centred)):
            sizes[part] += np.abs(dense(columns[part]) - centre[centred]) @ np.abs(w[centred])
    return float(ROUNDING * sizes.max(where=scores - ROUNDING * sizes < 1, initial=0.0))


@compiled
def dense_doubt(
    X: Floats, scores: Floats, centre: Floats, w: Floats, offset: float, bound: float
) -> float:
    """The largest doubt, known to be at most `bound`, that could put one of these rows under 1."""
    largest = 0.0
    for i in range(len(X)):
        if scores[i] - bound < 1:
            doubt = ROUNDING * (abs_centred_dot(X[i], centre, w) + abs(offset))
            largest = max(largest, doubt if scores[i] - doubt < 1 else 0.0)
    return largest
