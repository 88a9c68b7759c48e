"""Which feature each index of a LIBSVM file means. It does not say where they start or end."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Matrix
from qpsvm.cli.datafiles import Data
from qpsvm.cli.reports import tell
from qpsvm.errors import InputError
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.hyperplane import dense
from qpsvm.svm.fitted.kernels import RBF, Precomputed, squared_lengths
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.many.multiclass import MulticlassModel

Classifier = Model | MulticlassModel

# This many rows show whether a file holds a symmetric matrix.
_CORNER = 50


def for_training(
    data: Data, is_precomputed: bool, first: int | None
) -> tuple[Matrix, Array, int | None]:
    """X, y, and the index of X's first column in a LIBSVM file."""
    X, y, is_libsvm = data
    if not is_libsvm:
        return X, y, None
    serials = _serials(X)
    if is_precomputed:
        if serials is None or X.shape[1] != len(y) + 1:
            raise InputError(
                "--precomputed needs lines like '+1 0:i 1:K(i,1) ... n:K(i,n)', one for each i "
                "from 1 to n"
            )
        order = np.argsort(serials)
        return dense(X[order][:, 1:]), y[order], 1
    if first is None and serials is not None and _is_symmetric(X[:_CORNER][:, serials[:_CORNER]]):
        raise InputError(
            "this looks like a precomputed kernel, with each row's number at index 0; "
            "pass --precomputed, or --first-feature 0 if those are features"
        )
    first = int(not _uses_zero(X)) if first is None else first
    return _from(X, first), y, first


def for_model(model: Classifier, data: Data, first: int | None) -> tuple[Classifier, Matrix]:
    """A test file's rows in the columns of the model, which gains one if it needs it."""
    facts: Any = model if isinstance(model, Model) else model.bundle
    X, width = data.X, facts.shape[1]
    if not data.is_libsvm:
        return model, X
    if isinstance(facts.kernel, Precomputed):
        if not _uses_zero(X) or X.shape[1] > width + 1:
            lines = f"'+1 0:i 1:K(i,1) ... {width}:K(i,{width})'"
            raise InputError(f"the model's kernel is precomputed, so it needs lines like {lines}")
        return model, _resized(X[:, 1:], width)
    X = _from(X, _first_index(X, width, facts.first_feature) if first is None else first)
    if X.shape[1] > width:
        tell(f"the file has {X.shape[1]} features; those after {width} were 0 throughout training")
        if isinstance(facts.kernel, RBF):  # They add to every distance.
            lengths = sparse.csr_array(np.sqrt(squared_lengths(X[:, width:]))[:, None])
            return _widened(model), sparse.hstack([X[:, :width], lengths], format="csr")
    return model, _resized(X, width)


def _first_index(X: Matrix, width: int, remembered: int | None) -> int:
    """The model's own, unless that is unknown or the file seems to count otherwise."""
    evident = 0 if _uses_zero(X) else 1 if X.shape[1] == width + 1 else None
    if remembered is None and evident is None:
        fault = "the model was not fitted on a LIBSVM file, and this one could count from 0 or 1"
    elif None not in (remembered, evident) and remembered != evident:
        fault = (
            f"the model's features count from {remembered}, but this file's seem to from {evident}"
        )
    else:
        return int(remembered or evident or 0)
    raise InputError(f"{fault}; say which with --first-feature")


def _uses_zero(X: Matrix) -> bool:
    return bool((X.indices == 0).any())


def _from(X: Matrix, first: int) -> Matrix:
    if first and _uses_zero(X):
        raise InputError("the file uses index 0, so its first feature is not 1")
    return sparse.csr_array(
        (X.data, X.indices - first, X.indptr), (X.shape[0], max(X.shape[1] - first, 1))
    )


def _resized(X: Matrix, width: int) -> Matrix:
    X = sparse.csr_array(X, copy=True)
    X.resize(X.shape[0], width)
    return X


def _serials(X: Matrix) -> Array | None:
    """Index 0 of each row, if those are distinct numbers of columns."""
    serials = (
        X[:, [0]].toarray().ravel()
        if np.count_nonzero(X.indices == 0) == X.shape[0]
        else np.zeros(1)
    )
    is_valid = ((serials >= 1) & (serials < X.shape[1]) & (serials == np.floor(serials))).all()
    return serials.astype(int) if is_valid and len(np.unique(serials)) == len(serials) else None


def _is_symmetric(corner: Matrix) -> bool:
    return bool(abs(corner - corner.T).max() <= 1e-3 * abs(corner).max())


def _widened(model: Classifier) -> Classifier:
    """A kernel's model with a last feature that is 0 in its support."""
    if isinstance(model, MulticlassModel):
        (count, width), vectors = model.bundle.shape, model.bundle.vectors
        changes: Any = {"vectors": _resized(vectors, width + 1), "shape": (count, width + 1)}
        return replace(model, bundle=replace(model.bundle, **changes))
    (count, width), separator = model.shape, model.separator
    assert isinstance(separator, Expansion)
    separator = separator._replace(anchors=_resized(separator.anchors, width + 1))
    return replace(model, separator=separator, shape=(count, width + 1))
