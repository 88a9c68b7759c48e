"""What one pass over a precomputed kernel matrix can show to be wrong with it."""

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.errors import InputError
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.hyperplane import dense
from qpsvm.threads import blocks, map_in_threads
from qpsvm.tolerances import ASYMMETRY, INDEFINITE, ROUNDING_OF_P

# A tile and its mirror image stay in cache.
_TILE = 256


def check_precomputed(source: ArraySource) -> None:
    """Refuse a matrix that is not square, finite and symmetric, or breaks Cauchy–Schwarz."""
    K, count = source.X, source.shape[0]
    if source.shape != (count, count):
        raise InputError(f"a precomputed kernel matrix must be square, not {source.shape}")
    diagonal = np.asarray(K.diagonal(), float)
    noise = ROUNDING_OF_P * abs(diagonal).max()
    roots, tiles = np.sqrt(np.maximum(diagonal, 0.0)), blocks(count, _TILE)

    def faults_in(rows: slice) -> tuple[int, int] | None:
        source.meter.check_time()
        if sparse.issparse(K):
            return _sparse_fault(K, rows, roots, noise)
        for columns in tiles[: tiles.index(rows) + 1]:
            halves = dense(K[rows, columns]), dense(K[columns, rows].T)
            if (at := _first_fault(*halves, roots[rows], roots[columns], noise)) >= 0:
                i, j = divmod(at, halves[0].shape[1])
                return rows.start + i, columns.start + j
        return None

    source.meter.begin_pass()
    for i, j in filter(None, map_in_threads(faults_in, tiles)):
        source.check_finite()
        raise InputError(f"the kernel matrix is {_fault(K, i, j, roots, noise)}")


def _sparse_fault(K: Matrix, rows: slice, roots: Floats, noise: float) -> tuple[int, int] | None:
    entries = K[rows].tocoo()
    i, j = rows.start + entries.row, entries.col
    if not len(i):
        return None
    at = _first_fault(entries.data[None], K[j, i][None], np.ones(1), roots[i] * roots[j], noise)
    return None if at < 0 else (int(i[at]), int(j[at]))


def _fault(K: Matrix, i: int, j: int, roots: Floats, noise: float) -> str:
    entry = f"entry [{i}, {j}] is {K[i, j]:g}"
    if abs(float(K[i, j]) - float(K[j, i])) > ASYMMETRY * roots[i] * roots[j] + noise:
        return f"not symmetric: {entry} but [{j}, {i}] is {K[j, i]:g}"
    for k in (k for k in (i, j) if K[k, k] < 0):
        return f"not positive semidefinite: entry [{k}, {k}] is {K[k, k]:g}"
    limit = f"[{i}, {i}] and [{j}, {j}] allow at most {roots[i] * roots[j]:g}"
    return f"not positive semidefinite: {entry}, and {limit}"


@compiled
def _first_fault(values: Array, mirrored: Array, left: Floats, right: Floats, noise: float) -> int:
    """The flat position of an entry that is asymmetric, too large or not finite, or -1."""
    for i in range(len(values)):
        row, mirror, faults = values[i], mirrored[i], 0
        for j in range(len(row)):  # With no early exit, this loop is vectorised.
            faults += not _is_valid(row[j], mirror[j], left[i] * right[j], noise)
        for j in range(len(row) if faults else 0):
            if not _is_valid(row[j], mirror[j], left[i] * right[j], noise):
                return i * len(row) + j
    return -1


@inlined
def _is_valid(value: float, mirrored: float, limit: float, noise: float) -> bool:
    symmetric = abs(value - mirrored) <= ASYMMETRY * limit + noise
    return symmetric & (abs(value) <= (1 + INDEFINITE) * limit + noise)
