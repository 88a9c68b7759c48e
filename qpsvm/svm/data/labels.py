"""Turning any two labels into signs."""

import math
from typing import Any, NoReturn

import numpy as np

from qpsvm.arrays import Array, Indices, Signs
from qpsvm.compiled.jit import compiled
from qpsvm.errors import InputError

# The usual labels take one compiled pass, where NumPy's five would be half of a tiny solve.
_COMPILED_TYPES = frozenset(map(np.dtype, (np.float64, np.int64)))


def read_labels(y: Any, count: int) -> Array:
    """y as a vector of `count` labels."""
    if type(y) is np.ndarray and y.shape == (count,) and count:
        return y
    labels: Array = label_vector(label_array(y))
    check_label_count(len(labels), count)
    return labels


def label_vector(labels: Any) -> Any:
    """A NumPy or Dask vector or column, as a vector."""
    if labels.ndim == 1:
        return labels
    if labels.shape[1:] != (1,):
        raise InputError(f"y must be a vector or a column of labels, not of shape {labels.shape}")
    return labels[:, 0]


def check_label_count(n_labels: int, n_rows: int) -> None:
    """Raise InputError unless there are rows, and a label for each."""
    if n_labels != n_rows:
        raise InputError(f"X has {n_rows} rows but y has {n_labels} labels; the lengths differ")
    if not n_rows:
        raise InputError("X and y are empty")


def label_array(y: Any) -> Array:
    """y as an array of any shape, in which missing labels stay recognisable."""
    try:
        labels = np.asarray(y)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must be a rectangular array of labels: {error}") from None
    if np.ma.is_masked(y):
        return np.where(np.ma.getmask(y), np.array(None), labels)
    # NumPy would spell a NaN among strings as "nan".
    return (
        np.asarray(y, object)
        if labels.dtype.kind in "US" and isinstance(y, list | tuple)
        else labels
    )


def encode(labels: Array) -> tuple[Array, Signs]:
    """The two sorted classes, and −1 or +1 for each label."""
    if labels.dtype in _COMPILED_TYPES:
        classes, signs = np.empty(2, labels.dtype), np.empty(len(labels), np.int8)
        if _encode_numbers(np.ascontiguousarray(labels), classes, signs):
            return classes, signs
        refuse_labels(labels)
    try:
        first = labels == labels[:1]
        other = first.argmin()
        second = labels == labels[other : other + 1]
        complete = np.count_nonzero(first) + np.count_nonzero(second) == len(labels)
        a, b = labels[0], labels[other]
        if complete and other and labels.dtype.kind != "c" and not (is_missing(a) or is_missing(b)):
            negative, positive = (first, second) if a < b else (second, first)
            classes = labels.take((0, other) if a < b else (other, 0))
            signs = positive.view(np.int8)
            signs -= negative.view(np.int8)
            return plain_labels(classes), signs
    except (TypeError, ValueError):
        pass
    refuse_labels(labels)


@compiled
def _encode_numbers(labels: Array, classes: Array, signs: Signs) -> bool:
    first = other = labels[0]
    for i in range(len(labels)):
        if labels[i] != first:
            other = labels[i]
            break
    low, high = (first, other) if first < other else (other, first)
    classes[0], classes[1], known = low, high, 0
    for i in range(len(labels)):
        signs[i] = 1 if labels[i] == high else -1
        known += (labels[i] == high) | (labels[i] == low)
    return bool(known == len(labels) and -math.inf < low < high < math.inf)


def encode_many(labels: Array) -> tuple[Array, Indices]:
    """The sorted classes, of which there are at least two, and each label's place among them."""
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        refuse_labels(labels)
    if len(classes) < 2 or labels.dtype.kind == "c" or any(map(is_missing, classes)):
        refuse_labels(labels)
    return plain_labels(classes), codes


def plain_labels(classes: Array) -> Array:
    """Python strings and numbers as an ordinary array, which saves without pickle."""
    if classes.dtype.kind not in "OT":
        return classes
    plain = np.array(classes.tolist())
    return plain if plain.shape == classes.shape and (plain == classes).all() else classes


def is_missing(label: Any) -> bool:
    """Whether a label is None, NaN, NaT, pandas' NA or an infinity."""
    if isinstance(label, float | np.floating):
        return not math.isfinite(label)
    try:
        return label is None or bool(label != label)
    except (TypeError, ValueError):
        return True


def refuse_labels(labels: Array, first_row: int = 0) -> NoReturn:
    """Raise the InputError that says why `labels` are not two classes."""
    if labels.dtype.kind == "c":
        raise InputError("y holds complex numbers, which cannot be labels")
    # Only objects need a look at each one.
    suspects = labels != labels if labels.dtype.kind != "O" else np.ones(len(labels), bool)
    if labels.dtype.kind == "f":
        suspects |= np.isinf(labels)
    for row in np.flatnonzero(suspects):
        if is_missing(labels[row]):
            raise InputError(f"y has a missing label ({labels[row]}) at row {first_row + row}")
    try:
        classes = np.unique(labels)
    except TypeError:
        kinds = ", ".join(sorted({type(label).__name__ for label in labels}))
        raise InputError(f"y mixes labels that cannot be sorted: {kinds}") from None
    shown = ", ".join(map(repr, classes[:5].tolist())) + ", ..." * (len(classes) > 5)
    if len(classes) == 1:
        raise InputError(f"y has only one class ({shown}); it needs two")
    raise InputError(
        f"y has {len(classes)} classes ({shown}), more than two; "
        "solve_multiclass and MaxMarginClassifier handle several"
    )
