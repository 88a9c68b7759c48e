"""What a hard margin's pass does with one chunk, and how the findings combine."""

from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import NO_ROWS, Array, Floats, Indices, Matrix
from qpsvm.svm.data.nearest import Nearest, merged, nearest_in_block
from qpsvm.svm.data.source import finite_scores
from qpsvm.svm.large.census import changed_error, read_chunk, stacked
from qpsvm.svm.proof.checker import Separator
from qpsvm.svm.proof.doubt import score_doubt


class Candidates(NamedTuple):
    """A scoring pass over some chunks: the nearest rows by global number, with their values.

    `nearest.on_margin` is left empty once `n_on_margin` is too many to send.
    """

    nearest: Nearest
    X: Matrix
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
        X, labels, _ = read_chunk(X, y)
        scores, doubt = self._signed_scores(chunk, X, labels)
        count = min(max(int(np.count_nonzero(scores < self.cut)), self.fewest), self.most)
        at, low, on_margin, _ = nearest_in_block(scores, count, self.band)
        found = self._sendable(
            Nearest(at + self.starts[chunk], low, on_margin + self.starts[chunk], doubt),
            len(on_margin),
        )
        return Candidates(found, X[at], labels[at], len(on_margin), len(labels))

    def combined(self, *parts: Candidates) -> Candidates:
        """The candidates of consecutive chunks."""
        nearest, X, labels, on_margin, scanned = zip(*parts, strict=True)
        found = merged(list(nearest), self.most)
        rows = np.concatenate([part.rows for part in nearest])
        order = np.argsort(rows)
        at = order[np.searchsorted(rows, found.rows, sorter=order)]
        X_kept, labels_kept = stacked(X)[at], np.concatenate(labels)[at]
        found = self._sendable(found, sum(on_margin))
        return Candidates(found, X_kept, labels_kept, sum(on_margin), sum(scanned))

    def on_margin(self, chunk: int, X: Any, y: Any) -> Indices:
        """The rows of one chunk that are on the margin."""
        scores = self._signed_scores(chunk, *read_chunk(X, y)[:2])[0]
        return np.asarray(nearest_in_block(scores, 1, self.band).on_margin + self.starts[chunk])

    def _signed_scores(self, chunk: int, X: Matrix, labels: Array) -> tuple[Floats, float]:
        if not X.shape[0] == len(labels) == self.starts[chunk + 1] - self.starts[chunk]:
            raise changed_error()
        scores, radius = finite_scores(self.separator, X, int(self.starts[chunk]))
        scores *= 2 * (labels == self.positive).view(np.int8) - 1
        return scores, score_doubt(self.separator, X, slice(0, len(labels)), scores, radius)

    def _sendable(self, found: Nearest, n_on_margin: int) -> Nearest:
        if n_on_margin <= self.most_on_margin:
            return found
        return found._replace(on_margin=NO_ROWS)
