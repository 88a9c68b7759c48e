"""Cleaning a vector that a matrix should send to zero, until each sum vanishes to its rounding."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix
from qpsvm.compiled.twofold import affine
from qpsvm.qp.exact.face import Face
from qpsvm.qp.scaling import scaled
from qpsvm.tolerances import CANCELLED_ENTRY, RAY_NOISE, ROUNDING
from qpsvm.tuning import SPARSE_FACE_OVERHEAD


def cleaned(
    vector: Floats, units: Floats, equations: Callable[[Floats, float], Matrix], deadline: float
) -> Iterator[Floats]:
    """`vector` without its noise, then projected onto its equations, for ever coarser noise.

    Noise is judged in `units`. Each result has a largest magnitude of 1. May raise OutOfTime.
    """
    if not (np.isfinite(vector).all() and vector.any()):
        return
    sizes, tried = _normalised(abs(vector / units)), set()
    for noise in RAY_NOISE:
        guess = np.where(sizes > noise, vector, 0.0)
        yield _normalised(guess)
        for _ in range(2):  # The first projection can uncover more entries that should be zero.
            support = np.flatnonzero(guess)
            if not len(support) or (matrix := equations(guess, noise)[:, support]).shape in tried:
                break
            tried.add(matrix.shape)
            guess[support] *= _factors_to_null(matrix, guess[support], deadline)
            yield _normalised(guess)


def _factors_to_null(matrix: Matrix, vector: Floats, deadline: float) -> Floats:
    """The factors nearest to 1 on the entries of `vector` with which `matrix` sends it to zero."""
    if sparse.issparse(matrix) and sum(matrix.shape) ** 2 < SPARSE_FACE_OVERHEAD:
        matrix = matrix.toarray()
    count, powers = len(vector), np.ldexp(1.0, np.frexp(vector)[1])
    used = abs(matrix) @ np.ones(count) > 0
    rows = scaled(matrix[used], np.ones(np.count_nonzero(used)), powers)
    face = Face(sparse.eye_array(count) if sparse.issparse(rows) else np.eye(count), rows)
    start, factors = np.append(vector / powers, np.zeros(rows.shape[0])), np.ones(count)
    for inverse in face.inverses(np.ones(count), deadline):
        if not inverse.ridge:  # It would take rows that rounding alone tells apart at their word.
            break
        factors = face.refine(inverse, -start, start).values[:count] / start[:count]
        factors[abs(factors) <= CANCELLED_ENTRY] = 0.0
        sums = affine(matrix, factors * vector)
        if (abs(sums.values) <= ROUNDING * sums.terms).all():
            break
    return factors


def _normalised(vector: Floats) -> Floats:
    return vector / (float(abs(vector).max(initial=0.0)) or 1.0)
