"""What Dask's workers do with one chunk, and how their findings combine.

Bad input comes back as rows and not as an exception, so that it can be named by its global number.
"""

from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import NO_ROWS, Array, Floats, Indices
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import real_array
from qpsvm.svm.data.labels import is_missing, label_array
from qpsvm.svm.data.nearest import Nearest, merged, nearest_in_block
from qpsvm.svm.data.source import finite_scores
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.proof.checker import Separator
from qpsvm.svm.proof.doubt import score_doubt


class Census(NamedTuple):
    """The first pass over some chunks: their lengths in X and y, and a sample of their rows.

    The sample holds each chunk's first row that is not finite, and its first of each label.
    """

    lengths: Indices  # (chunks, 2)
    chunks: Indices
    rows: Indices  # numbered within their chunks
    X: Array
    labels: Array

    @property
    def scanned(self) -> int:
        """The rows behind this finding."""
        return int(self.lengths[:, 0].sum())


class Candidates(NamedTuple):
    """A scoring pass over some chunks: the nearest rows by global number, with their values.

    `nearest.on_margin` is left empty once `n_on_margin` is too many to send.
    """

    nearest: Nearest
    X: Array
    labels: Array
    n_on_margin: int
    scanned: int


class Search(NamedTuple):
    """What a scoring pass looks for: rows that score under `cut`, and within `band` of 1."""

    separator: Separator
    positive: Array  # the positive label, as an array of one
    starts: Indices  # each chunk's first row, then the number of rows
    cut: float
    band: float
    fewest: int  # rows from each chunk, whatever they score
    most: int  # rows from all chunks
    most_on_margin: int

    def in_chunk(self, chunk: int, X: Any, y: Any) -> Candidates:
        """The candidates of one chunk."""
        X, labels = _read(X, y)
        scores, doubt = self._signed_scores(chunk, X, labels)
        count = min(max(int(np.count_nonzero(scores < self.cut)), self.fewest), self.most)
        at, low, on_margin, _ = nearest_in_block(scores, count, self.band)
        found = self._sendable(
            Nearest(at + self.starts[chunk], low, on_margin + self.starts[chunk], doubt),
            len(on_margin),
        )
        return Candidates(found, X[at], labels[at], len(on_margin), len(X))

    def combined(self, *parts: Candidates) -> Candidates:
        """The candidates of consecutive chunks."""
        nearest, X, labels, on_margin, scanned = zip(*parts, strict=True)
        found = merged(list(nearest), self.most)
        rows = np.concatenate([part.rows for part in nearest])
        order = np.argsort(rows)
        at = order[np.searchsorted(rows, found.rows, sorter=order)]
        X_kept, labels_kept = np.concatenate(X)[at], np.concatenate(labels)[at]
        found = self._sendable(found, sum(on_margin))
        return Candidates(found, X_kept, labels_kept, sum(on_margin), sum(scanned))

    def on_margin(self, chunk: int, X: Any, y: Any) -> Indices:
        """The rows of one chunk that are on the margin."""
        scores = self._signed_scores(chunk, *_read(X, y))[0]
        return np.asarray(nearest_in_block(scores, 1, self.band).on_margin + self.starts[chunk])

    def _signed_scores(self, chunk: int, X: Array, labels: Array) -> tuple[Floats, float]:
        if not len(X) == len(labels) == self.starts[chunk + 1] - self.starts[chunk]:
            raise changed_error()
        scores, radius = finite_scores(self.separator, X, int(self.starts[chunk]))
        scores *= 2 * (labels == self.positive).view(np.int8) - 1
        return scores, score_doubt(self.separator, X, slice(0, len(X)), scores, radius)

    def _sendable(self, found: Nearest, n_on_margin: int) -> Nearest:
        if n_on_margin <= self.most_on_margin:
            return found
        return found._replace(on_margin=NO_ROWS)


def changed_error() -> InputError:
    """The refusal of an array that gives other rows each time it is computed."""
    return InputError("X or y changed between passes; seed whatever is random in them, or persist")


def census_of_chunk(
    quotas: Floats, fewest: int, thinning: int, chunk: int, X: Any, y: Any
) -> Census:
    """Measure a chunk, and sample `quotas[chunk]` rows or one in `thinning`, whichever is fewer."""
    X, labels = _read(X, y)
    rows = NO_ROWS
    if len(X) == len(labels) > 0:
        size = max(min(quotas[chunk], len(X) / thinning), fewest)
        zeros = np.zeros(X.shape[1])
        faulty = np.flatnonzero(~np.isfinite(Hyperplane(zeros, zeros, 0.0).scores(X)))
        rows = np.union1d(faulty[:1], _sample_labels(labels, size, np.random.default_rng(chunk)))
    lengths = np.array([[len(X), len(labels)]])
    return Census(lengths, np.full(len(rows), chunk), rows, X[rows], labels[rows])


def measure_chunk(chunk: int, X: Any, y: Any) -> Census:
    """The census of a chunk, with no sample."""
    none = NO_ROWS
    return Census(np.array([[len(X), len(y)]]), none, none, none, none)


def combined_census(*parts: Census) -> Census:
    """The census of consecutive chunks."""
    return Census(*map(np.concatenate, zip(*parts, strict=True)))


def missing_labels(labels: Array) -> Array:
    """`is_missing` for each label."""
    if labels.dtype.kind == "O":
        return np.fromiter(map(is_missing, labels), bool, len(labels))
    return np.asarray(~np.isfinite(labels) if labels.dtype.kind == "f" else labels != labels)


def _sample_labels(labels: Array, size: float, rng: np.random.Generator) -> Indices:
    """About `size` rows, in which a rare class is not lost; or rows that show what is wrong."""
    missing = missing_labels(labels)
    if missing.any():
        return np.flatnonzero(missing)[:1]
    first = labels == labels[:1]
    second = ~first & (labels == labels[first.argmin(), None])
    picks = [np.flatnonzero(~(first | second))[:1]]
    for members in map(np.flatnonzero, (first, second)):
        wanted = int(size * max(len(members) / len(labels), 1 / 8)) + 1
        picks.append(rng.choice(members, min(wanted, len(members)), replace=False))
    return np.concatenate(picks)


def _read(X: Any, y: Any) -> tuple[Array, Array]:
    return real_array("X", X), label_array(y).reshape(-1)
