"""Turning a caller's arguments into float64 arrays, or saying what is wrong with them."""

import math
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix, compressed
from qpsvm.compiled.jit import compiled
from qpsvm.errors import InputError
from qpsvm.memory import fits_in_memory, require_memory
from qpsvm.qp.curvature import count_true, is_nearly_semidefinite
from qpsvm.qp.sparsity.building import is_symmetric
from qpsvm.tolerances import ASYMMETRY, INDEFINITE, NEGLIGIBLE_IN_P, ROUNDING, ROUNDING_OF_P

# Looked up once, since a warm step is measured in microseconds.
_ARRAY, _FLOAT = np.ndarray, np.dtype(np.float64)
# So that 32 bits index a whole KKT matrix.
_MOST_NONZEROS = 1 << 29
# The one infinity that each vector may hold: the one that switches its constraint off.
NO_BOUND = {"h": math.inf, "lb": -math.inf, "ub": math.inf}


def is_plain(value: Any) -> bool:
    """Whether a value is a vector, not empty, that compiled code can take as it is."""
    return (
        type(value) is _ARRAY and value.dtype == _FLOAT and value.strides == (8,) and value.size > 0
    )


def as_vector(name: str, value: Any, length: int) -> Floats:
    """A contiguous vector of `length` numbers. A single number serves as lb or ub for all."""
    vector = as_floats(name, value)
    if vector.shape != (length,):
        if vector.ndim == 0 and name in ("lb", "ub"):
            vector = np.full(length, vector)
        if vector.size != length or vector.squeeze().ndim > 1:
            raise InputError(f"{name} must have shape ({length},), not {vector.shape}")
        vector = vector.reshape(length)
    if (i := first_refused(vector, NO_BOUND.get(name, 0.0))) >= 0:
        raise InputError(f"{name}[{i}] is {_describe(vector[i])}")
    return vector


def as_matrix(name: str, value: Any, width: int | None) -> Matrix:
    """A finite C-ordered or CSC matrix, square if `width` is None. A vector is one row."""
    if type(value) is not np.ndarray and sparse.issparse(value):
        if value.nnz >= _MOST_NONZEROS:
            raise InputError(f"{name} has {value.nnz:,} non-zeros, and may have {_MOST_NONZEROS:,}")
        matrix = sparse.csc_array(value.reshape(1, -1) if value.ndim == 1 else value, copy=True)
        matrix.data = as_floats(name, matrix.data)
        matrix.sum_duplicates()
        stored = matrix.data
    else:
        matrix = as_floats(name, value)
        stored = matrix.ravel()
        if matrix.ndim < 2:
            matrix = matrix.reshape(1, -1) if matrix.size else matrix.reshape(0, width or 0)
    if matrix.ndim != 2 or matrix.shape[1] != (width or matrix.shape[0]):
        expected = "be square" if width is None else f"have shape (rows, {width})"
        raise InputError(f"{name} must {expected}, not {matrix.shape}")
    if first_refused(stored, 0.0) >= 0:
        entries = sparse.coo_array(matrix)
        at = first_refused(entries.data, 0.0)
        where = f"{name}[{entries.row[at]}, {entries.col[at]}]"
        raise InputError(f"{where} is {_describe(entries.data[at])}")
    return matrix


@compiled
def first_refused(values: Floats, allowed: float) -> int:
    """The position of the first value that is neither finite nor `allowed`, or -1."""
    suspects = 0
    for i in range(len(values)):  # With no early exit, this loop is vectorised.
        suspects += not abs(values[i]) < math.inf
    for i in range(len(values) if suspects else 0):
        if not abs(values[i]) < math.inf and values[i] != allowed:
            return i
    return -1


def as_symmetric(value: Any, name: str = "P") -> Matrix:
    """An exactly symmetric matrix with no negative diagonal entry."""
    shape: tuple[int, ...] = getattr(value, "shape", ())
    if len(shape) == 2 and not (
        fits_in_memory(needed := 24 * shape[0] * shape[1]) or sparse.issparse(value)
    ):
        what = f"factorising {name}, which is dense and {shape[0]:,} × {shape[1]:,},"
        require_memory(needed, what, "pass a sparse or smaller matrix")
    P = as_matrix(name, value, None)
    if P.shape[0] == 0:
        raise InputError(f"{name} is empty: the problem has no variables")
    diagonal = P.diagonal()
    if diagonal[diagonal.argmin()] < ROUNDING_OF_P * diagonal[diagonal.argmax()] > 0:
        P = _without_rounded_rows(name, P, diagonal)
        diagonal = P.diagonal()
    if diagonal[i := diagonal.argmin()] < 0:
        entry = f"entry [{i}, {i}] is {diagonal[i]:g}"
        raise InputError(f"{name} is not positive semidefinite: {entry}")
    return P if _is_symmetric(P) else _symmetrised(name, P)


def _is_symmetric(P: Matrix) -> bool:
    if isinstance(P, np.ndarray):
        return not np.count_nonzero(P != P.T)
    return is_symmetric(compressed(P), P.indptr[:-1].astype(np.int64))


def uncrossed(lb: Floats | None, ub: Floats | None) -> Floats | None:
    """lb, lowered to ub where only rounding has put it above.

    Other crossed bounds are refused: one multiplier per variable cannot prove them infeasible.
    """
    if lb is None or ub is None or not np.count_nonzero(lb > ub):
        return lb
    for i in np.flatnonzero(lb > ub + ROUNDING * abs(ub))[:1]:
        raise InputError(f"lb[{i}] = {lb[i]} exceeds ub[{i}] = {ub[i]}")
    return np.minimum(lb, ub)


def as_floats(name: str, value: Any) -> Floats:
    """A C-ordered array of any shape."""
    if type(value) is _ARRAY and value.dtype == _FLOAT:
        return np.asarray(value, order="C")
    if isinstance(value, float):
        return np.array(value)
    try:
        if value is None or np.ma.is_masked(value):
            raise ValueError("values are missing")
        array = np.asarray(value.toarray() if sparse.issparse(value) else value)
        if array.dtype.kind not in "biufO":
            raise ValueError(f"its type is {array.dtype}")
        return np.asarray(array, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None


def _describe(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value}, an infinity that is not allowed there"


def _symmetrised(name: str, P: Matrix) -> Matrix:
    scale = 1 / np.sqrt(np.maximum(P.diagonal(), sys.float_info.min))
    with np.errstate(over="ignore"):
        skew = abs(P / 2 - P.T / 2) * scale[:, None] * scale
    if count_true(beyond := skew > ASYMMETRY / 2):
        i, j = (indices[0] for indices in beyond.nonzero())
        raise InputError(
            f"{name} is not symmetric: entry [{i}, {j}] is {P[i, j]:g} but [{j}, {i}] is "
            f"{P[j, i]:g}; pass the whole matrix, not one triangle"
        )
    return as_matrix(name, P / 2 + P.T / 2, None)


def _without_rounded_rows(name: str, P: Matrix, diagonal: Floats) -> Matrix:
    """P with zeros for rows that are all rounding, as far as it takes to make it valid.

    A row that is valid as it stands may be in small units, and so is kept.
    """
    is_small = diagonal <= ROUNDING_OF_P * diagonal.max()
    if sparse.issparse(P) and not (np.diff(P.indptr)[is_small].any() or is_small[P.indices].any()):
        return P
    positive = np.sort(diagonal[diagonal > 0])
    noise = min(ROUNDING_OF_P * positive[-1], NEGLIGIBLE_IN_P * positive[len(positive) // 2])
    small = np.flatnonzero(abs(diagonal) <= noise)
    if not count_true(lines := abs(P[small]) + abs(P[:, small].T)):
        return P
    entries = sparse.coo_array(lines)
    rows, values = small[entries.row], entries.data / 2
    rounded = np.setdiff1d(rows, rows[values > noise])
    if not len(rounded):
        return P
    roots = np.sqrt(np.maximum(diagonal, 0.0))
    too_large = values > (1 + INDEFINITE) * roots[rows] * roots[entries.col]
    for dropped in np.intersect1d(rounded, rows[too_large]), rounded:
        kept = np.ones(len(diagonal))
        kept[dropped] = 0.0
        cleaned = as_matrix(name, P * kept[:, None] * kept, None)
        with suppress(InputError):
            if is_nearly_semidefinite(_symmetrised(name, cleaned)):
                break
    return cleaned
