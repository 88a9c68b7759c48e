"""Turning a caller's arguments into float64 arrays, or saying what is wrong with them."""

import math
import sys
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.compiled.jit import kernel
from qpsvm.errors import InputError
from qpsvm.memory import fits_in_memory, require_memory
from qpsvm.tolerances import ASYMMETRY, INDEFINITE

# Looked up once, since a warm step is measured in microseconds.
_ARRAY, _FLOAT = np.ndarray, np.dtype(np.float64)
# The one infinity that each vector may hold: the one that switches its constraint off.
NO_BOUND = {"h": math.inf, "lb": -math.inf, "ub": math.inf}


def is_plain(value: Any) -> bool:
    """Whether a value is a vector, not empty, that a kernel can take as it is."""
    return (
        type(value) is _ARRAY and value.dtype == _FLOAT and value.strides == (8,) and value.size > 0
    )


def as_vector(name: str, value: Any, length: int) -> Floats:
    """A contiguous vector of `length` numbers. A single number serves as lb or ub for all."""
    vector = _as_floats(name, value)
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
        matrix = sparse.csc_array(value.reshape(1, -1) if value.ndim == 1 else value, copy=True)
        matrix.data = _as_floats(name, matrix.data)
        matrix.sum_duplicates()
        stored = matrix.data
    else:
        matrix = _as_floats(name, value)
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


@kernel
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
    if diagonal[i := diagonal.argmin()] < 0:
        entry = f"entry [{i}, {i}] is {diagonal[i]:g}"
        raise InputError(f"{name} is not positive semidefinite: {entry}")
    return _symmetrised(name, P, diagonal) if _count(P != P.T) else P


def check_semidefinite(P: Matrix, name: str = "P", deadline: float = math.inf) -> None:
    """Refuse a symmetric matrix with a negative eigenvalue that rounding does not explain.

    It may raise OutOfTime past `deadline`.
    """
    diagonal = P.diagonal()
    if _count(P != 0) > np.count_nonzero(diagonal) and not _is_semidefinite(P, diagonal, deadline):
        raise InputError(
            f"{name} is not positive semidefinite: scaled to a unit diagonal, it has a negative "
            f"eigenvalue beyond {INDEFINITE:g} of the largest"
        )


def check_bounds(lb: Floats | None, ub: Floats | None) -> None:
    """Refuse crossed bounds, which one multiplier per variable cannot prove infeasible."""
    if lb is not None and ub is not None and np.count_nonzero(lb > ub):
        i = np.argmax(lb > ub)
        raise InputError(f"lb[{i}] = {lb[i]} exceeds ub[{i}] = {ub[i]}")


def _as_floats(name: str, value: Any) -> Floats:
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


def _count(mask: Matrix) -> int:
    return int(np.count_nonzero(mask if isinstance(mask, np.ndarray) else mask.data))


def _describe(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value}, an infinity that is not allowed there"


def _symmetrised(name: str, P: Matrix, diagonal: Floats) -> Matrix:
    scale = 1 / np.sqrt(np.maximum(diagonal, sys.float_info.min))
    with np.errstate(over="ignore"):
        skew = abs(P / 2 - P.T / 2) * scale[:, None] * scale
    if _count(beyond := skew > ASYMMETRY / 2):
        i, j = (indices[0] for indices in beyond.nonzero())
        raise InputError(
            f"{name} is not symmetric: entry [{i}, {j}] is {P[i, j]:g} but [{j}, {i}] is "
            f"{P[j, i]:g}; pass the whole matrix, not one triangle"
        )
    return as_matrix(name, P / 2 + P.T / 2, None)


def _is_semidefinite(P: Matrix, diagonal: Floats, deadline: float) -> bool:
    flat = diagonal == 0
    if flat.any() and _count(P[:, flat] != 0):
        return False
    # The scaled matrix's largest eigenvalue is at least 1, which settles nearly every case.
    if _is_definite(P, INDEFINITE * diagonal + flat, deadline):
        return True
    from scipy.sparse.linalg import eigsh

    scale = sparse.diags_array(1 / np.sqrt(diagonal + flat))
    start = np.random.default_rng(0).standard_normal(len(diagonal))
    largest = eigsh(scale @ P @ scale, 1, which="LA", v0=start, tol=1e-3)[0][0]
    return _is_definite(P, INDEFINITE * largest * diagonal + flat, deadline)


def _is_definite(P: Matrix, shift: Floats, deadline: float) -> bool:
    """Whether elimination on P + diag(shift) meets only positive pivots."""
    if not sparse.issparse(P):
        shifted = P.copy()
        shifted.reshape(-1)[:: len(P) + 1] += shift
        try:
            Cholesky(shifted, deadline)
        except np.linalg.LinAlgError:
            return False
        return True
    from scipy.sparse.linalg import splu

    shifted = (P + sparse.diags_array(shift)).tocsc()
    if (2 * shifted.diagonal() > abs(shifted).sum(axis=0)).all():  # Diagonally dominant.
        return True
    try:
        factor = splu(shifted, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError:  # A zero pivot.
        return False
    return bool((factor.perm_r == factor.perm_c).all() and (factor.U.diagonal() > 0).all())
