"""The first pass over chunks, which measures, checks and samples them.

Bad input comes back as rows and not as an exception, so that it can be named by its global number.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import NO_ROWS, Array, Floats, Indices, Matrix
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import check_finite, read_rows, real_array
from qpsvm.svm.data.labels import encode_many, is_missing, label_array, refuse_labels
from qpsvm.svm.fitted.hyperplane import Hyperplane

# A pass brings back about this many numbers, and one row in `THINNING`,
HELD_NUMBERS, THINNING = 1 << 22, 64
# but small data may send this many rows, which saves it passes.
FEWEST_ROWS = 1024
MOST_CLASSES = 1000


class Chunk(NamedTuple):
    """Some consecutive rows. Without `weights`, each has 1."""

    X: Matrix
    labels: Array
    weights: Floats | None


class Census(NamedTuple):
    """Some chunks' lengths in X, y and the weights, and a sample of their rows.

    The sample holds each chunk's first faulty row, and a row of each label. Each row `stands_for`
    some weight, so that every class has its whole.
    """

    lengths: Indices  # (chunks, arrays)
    chunks: Indices
    rows: Indices  # numbered within their chunks
    X: Matrix
    labels: Array
    weights: Floats
    stands_for: Floats

    @property
    def scanned(self) -> int:
        """The rows behind this finding."""
        return int(self.lengths[:, 0].sum())


class Layout(NamedTuple):
    """What a whole census shows. `starts` are each chunk's first row, then the number of rows."""

    starts: Indices
    spelled: Array  # the classes as the chunks hold them
    classes: Array
    sample: Census
    numbers: Indices
    codes: Indices


def read_chunk(X: Any, y: Any, weights: Any = None) -> Chunk:
    """A chunk of each array, as it was computed."""
    rows = read_rows(X.tocsr())[0] if hasattr(X, "tocsr") else real_array("X", X)
    if weights is not None:
        weights = real_array("sample_weight", weights).astype(float, copy=False).reshape(-1)
    return Chunk(rows, label_array(y).reshape(-1), weights)


def stacked(parts: Any) -> Matrix:
    """Dense or sparse arrays, one below the other."""
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


def row_size(X: Matrix) -> int:
    """The numbers that a row takes, in the mean."""
    return int(1 + 2 * X.nnz // max(X.shape[0], 1) if sparse.issparse(X) else X.shape[1])


def changed_error() -> InputError:
    """The refusal of an array that gives other rows each time it is computed."""
    return InputError("X or y changed between passes; seed whatever is random in them, or persist")


def census_of_chunk(shares: Floats, most_classes: int, number: int, *arrays: Any) -> Census:
    """Measure a chunk, and take its share of the sample."""
    X, labels, weights = chunk = read_chunk(*arrays)
    lengths = np.array([[part.shape[0] for part in chunk if part is not None]])
    weights = np.ones(len(labels)) if weights is None else weights
    stands_for, rows = np.zeros(len(labels)), NO_ROWS
    if lengths.min() == lengths.max() > 0:
        size = min(shares[number] * HELD_NUMBERS / row_size(X), len(labels) / THINNING)
        zeros = np.zeros(X.shape[1])
        faulty = ~np.isfinite(Hyperplane(zeros, zeros, 0.0).scores(X)) | missing_labels(labels)
        rows = np.flatnonzero(faulty | ~((weights >= 0) & (weights < np.inf)))[:1]
        if not len(rows):
            size, random = max(size, shares[number] * FEWEST_ROWS), np.random.default_rng(number)
            rows = _sample(labels, weights, size, most_classes, random, stands_for)
    own = np.full(len(rows), number), rows, X[rows], labels[rows], weights[rows], stands_for[rows]
    return Census(lengths, *own)


def measure_chunk(number: int, array: Any) -> Census:
    """The length of a chunk, with no sample."""
    none: Array = NO_ROWS
    return Census(np.array([array.shape[:1]]), none, none, none, none, none, none)


def combined_census(*parts: Census) -> Census:
    """The census of consecutive chunks."""
    return Census(*map(stacked, zip(*parts, strict=True)))


def missing_labels(labels: Array) -> Array:
    """`is_missing` for each label."""
    if labels.dtype.kind == "O":
        return np.fromiter(map(is_missing, labels), bool, len(labels))
    return np.asarray(~np.isfinite(labels) if labels.dtype.kind == "f" else labels != labels)


def _sample(
    labels: Array,
    weights: Floats,
    size: float,
    most_classes: int,
    random: np.random.Generator,
    stands_for: Floats,
) -> Indices:
    """About `size` rows, in which a rare class is not lost."""
    left, picks = np.arange(len(labels)), list[Indices]()
    while len(left) and len(picks) <= most_classes:
        is_same = labels[left] == labels[left[:1]]
        members, left = left[is_same], left[~is_same]
        counted = members[weights[members] > 0]
        wanted = int(size * max(len(counted) / len(labels), 1 / 8 / (1 + len(picks) // 2))) + 1
        picks.append(random.choice(counted, min(wanted, len(counted)), replace=False))
        if len(counted):
            own = weights[picks[-1]]
            stands_for[picks[-1]] = own * (weights[counted].sum() / own.sum())
        else:
            picks[-1] = members[:1]
    return np.sort(np.concatenate(picks))


def checked_layout(census: Census, most_classes: int, named: Array | None) -> Layout:
    """Refuse what the sample shows to be wrong with the whole. `named` replaces the classes."""
    starts = np.append(0, census.lengths[:, 0].cumsum())
    numbers, weights = starts[census.chunks] + census.rows, census.weights
    for at in np.flatnonzero(missing_labels(census.labels))[:1]:
        refuse_labels(census.labels[at : at + 1], numbers[at])
    distinct = list(dict.fromkeys(census.labels.tolist()))
    if len(distinct) > most_classes:  # A sample cannot say how many.
        most = "two" if most_classes == 2 else most_classes
        raise InputError(f"y has more than {most} classes, among them {str(distinct[:3])[1:-1]}")
    for at in np.flatnonzero(~np.isfinite(census.X @ np.zeros(census.X.shape[1])))[:1]:
        check_finite(census.X[at : at + 1], numbers[at])
    for at in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
        fault = f"row {numbers[at]} has {weights[at]}"
        raise InputError(f"sample_weight must be finite and not negative, but {fault}")
    classes, codes = encode_many(census.labels)
    spelled = census.labels[np.unique(codes, return_index=True)[1]]
    return Layout(starts, spelled, classes if named is None else named, census, numbers, codes)
