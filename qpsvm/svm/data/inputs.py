"""Reading X and the sample weights as people hold them, without copying what need not be."""

import math
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.errors import InputError
from qpsvm.memory import require_memory
from qpsvm.svm.data.large import refuse_unloaded
from qpsvm.threads import blocks

FeatureNames = tuple[str, ...] | None

# A solve holds several dense vectors, however sparse the rows.
_BYTES_PER_FEATURE = 128
# Converting these to float would succeed, and the loss would go unnoticed.
_LOSSY = (str, bytes, np.complexfloating, np.datetime64, np.timedelta64)


def read_rows(X: Any) -> tuple[Matrix, FeatureNames]:
    """X as a real 2-D array or a float64 CSR matrix, with a frame's column names.

    Finiteness is left to the first pass that reads the values.
    """
    names = None
    if type(X) is np.ndarray and X.dtype.kind in "fiub":
        matrix = X
    elif sparse.issparse(X):
        matrix = _read_sparse(X)
    else:
        refuse_unloaded("X", X)
        # An Arrow table's `columns` are its values.
        if (columns := getattr(X, "column_names", None)) is None:
            columns = getattr(X, "columns", None)
        names = None if columns is None else tuple(map(str, columns))
        matrix = real_array("X", X) if names is None else _read_frame(X, names)
    check_shape(matrix.shape)
    return matrix, names


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise InputError unless X has rows and features."""
    if len(shape) != 2:
        hint = "; X.reshape(-1, 1) is one feature, X.reshape(1, -1) one row" * (len(shape) == 1)
        if shape == (0,):
            raise InputError("X is empty")
        raise InputError(f"X must be 2-D, with a row for each point, not {shape}{hint}")
    if shape[1] == 0:
        raise InputError(f"X is empty: it has no features (shape {shape})")


def real_array(name: str, value: Any, columns: FeatureNames = None) -> Array:
    """An array of real numbers, in which masked entries and None are NaN."""
    if name == "X":  # A vector is small beside an X that is in memory.
        refuse_unloaded(name, value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "O":
        array = _read_objects(name, array, columns)
    if array.dtype.kind not in "fiub":
        kind = "complex" if array.dtype.kind == "c" else "non-numeric"
        raise InputError(f"{name} holds {kind} data ({array.dtype}); it must hold real numbers")
    return np.where(np.ma.getmask(value), np.nan, array) if np.ma.is_masked(value) else array


def _read_objects(name: str, array: Array, columns: FeatureNames) -> Floats:
    if not any(issubclass(kind, _LOSSY) for kind in set(map(type, array.flat))):
        with suppress(TypeError, ValueError, OverflowError):  # The loop finds where.
            return array.astype(np.float64)
    numbers = np.empty(array.shape)
    for where, value in np.ndenumerate(array):
        try:
            if isinstance(value, _LOSSY):
                raise TypeError
            numbers[where] = math.nan if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            column = f" (column {columns[where[-1]]!r})" if columns else ""
            problem = f"is non-numeric or missing: {value!r:.40}"
            raise InputError(f"{name}{list(where) or ''}{column} {problem}") from None
    return numbers


def _read_sparse(X: Matrix) -> Matrix:
    if X.ndim != 2:
        return X
    what = f"a model of {X.shape[1]:,} features"
    require_memory(_BYTES_PER_FEATURE * X.shape[1], what, "number the features that occur from 0")
    matrix = sparse.csr_array(X)
    matrix.data = real_array("X", matrix.data).astype(np.float64, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _read_frame(frame: Any, names: tuple[str, ...]) -> Matrix:
    dtypes = list(getattr(frame, "dtypes", ()))
    for name, dtype in zip(names, dtypes, strict=False):
        # polars turns dates into numbers without a word.
        if getattr(dtype, "is_temporal", bool)():
            raise InputError(f"X's column {name!r} is non-numeric ({dtype})")
    if dtypes and hasattr(frame, "sparse") and all(dtype.fill_value == 0 for dtype in dtypes):
        return _read_sparse(frame.sparse.to_coo())
    real = all(getattr(dtype, "kind", "O") in "fiub" for dtype in dtypes)
    if dtypes and real and not (len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype)):
        # pandas would otherwise box mixed and nullable columns as Python objects.
        return frame.to_numpy(np.float64, na_value=np.nan)
    return real_array("X", frame, names)


def check_finite(X: Matrix, first_row: int = 0) -> None:
    """Raise InputError at the first NaN or infinity. X's rows are numbered from `first_row`."""
    if sparse.issparse(X):
        for at in np.flatnonzero(~np.isfinite(X.data))[:1]:
            row = np.searchsorted(X.indptr, at, side="right") - 1
            _refuse(first_row + row, X.indices[at], X.data[at])
        return
    for block in blocks(len(X), (1 << 20) // X.shape[1]):
        finite = np.isfinite(X[block])
        if not finite.all():
            row, column = np.argwhere(~finite)[0]
            _refuse(first_row + block.start + row, column, X[block][row, column])


def _refuse(row: Any, column: Any, value: float) -> NoReturn:
    what = "NaN (or a missing value)" if math.isnan(value) else "an infinity"
    raise InputError(f"X holds {what} at row {row}, column {column}")


def read_weights(sample_weight: Any, count: int) -> Floats:
    """One finite, non-negative weight for each row."""
    weights = real_array("sample_weight", sample_weight).astype(np.float64, copy=False)
    if weights.shape not in ((count,), (count, 1)):
        raise InputError(f"sample_weight must have shape ({count},), not {weights.shape}")
    weights = weights.reshape(count)
    for row in weights.argmin(), weights.argmax():  # Either finds a NaN.
        if not 0 <= weights[row] < np.inf:
            raise InputError(
                f"sample_weight must be finite and not negative, but row {row} has {weights[row]}"
            )
    return weights


def read_flag(name: str, value: Any) -> bool:
    """True or False, and nothing that merely tests as one."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)
