"""A linear separator, and the two products with the data that it needs, taken about a centre."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse

from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.products import centred_times
from qpsvm.compiled.simd import add, add_four_with_terms, fill, vectorised
from qpsvm.threads import blocks

# Rows that cannot be read in place are copied this many numbers at a time, to stay in cache.
COPY_BLOCK = 1 << 17
# Sums are built this many at a time, to stay in the nearest cache.
_STRIP = 1024
_CENTRING_ROWS = 33


class Hyperplane(NamedTuple):
    """The function w·(x − centre) + offset. Far from the origin, w·x + b would lose digits."""

    centre: Floats
    w: Floats
    offset: float

    @property
    def norm(self) -> float:
        """‖w‖."""
        return math.sqrt(self.w.dot(self.w))

    def scaled(self, factor: float) -> "Hyperplane":
        """This function times `factor`."""
        return Hyperplane(self.centre, factor * self.w, factor * self.offset)

    def scores(self, X: Matrix) -> Floats:
        """Its value at each row, which is not finite wherever the row is not."""
        return self.scores_and_radius(X)[0]

    def scores_and_radius(self, X: Matrix) -> tuple[Floats, float]:
        """Also a bound on the rows' distance from the centre, in the features that w uses."""
        if sparse.issparse(X):
            return self._sparse_scores(X)
        scores = np.empty(X.shape[0])
        if is_readable(X) and X.flags.c_contiguous:
            return scores, score_rows(X, *self, scores)
        if is_readable(X) and _has_contiguous_columns(X):
            # Some rows of a Fortran array are contiguous in neither order, so pass what they span.
            step = X.strides[1] // X.itemsize
            span = as_strided(
                X, (step * (X.shape[1] - 1) + len(X),), (X.itemsize,), writeable=False
            )
            return scores, _score_columns(span, step, *self, scores, np.empty(_STRIP))
        parts = blocks(len(X), COPY_BLOCK // X.shape[1])
        return scores, max((score_rows(dense(X[p]), *self, scores[p]) for p in parts), default=0.0)

    def _sparse_scores(self, X: Matrix) -> tuple[Floats, float]:
        centred = np.flatnonzero((self.centre != 0) & (self.w != 0))
        largest = max(float(X.data.max(initial=0)), -float(X.data.min(initial=0)))
        radius = largest * math.sqrt(np.diff(X.indptr).max(initial=0))
        if not len(centred):
            return np.asarray(X @ self.w + self.offset), radius
        scores = np.asarray(X @ np.where(self.centre == 0, self.w, 0.0))
        part, columns = (
            Hyperplane(self.centre[centred], self.w[centred], self.offset),
            X[:, centred],
        )
        for block in blocks(len(scores), COPY_BLOCK // len(centred)):
            scores[block] += part.scores(dense(columns[block]))
        return scores, radius + math.sqrt(part.centre @ part.centre)


def dense(X: Matrix) -> Floats:
    """Rows as a C-ordered float64 array, copied only if need be."""
    return np.ascontiguousarray(X if isinstance(X, np.ndarray) else X.toarray(), np.float64)


def middle_of(X: Matrix) -> Floats:
    """A point amid the rows: the median of a few."""
    some = np.sort(dense(X[:: 1 + X.shape[0] // _CENTRING_ROWS]), axis=0)
    return np.asarray(some[len(some) // 2])


def is_readable(X: Array) -> bool:
    """Whether compiled code can read its numbers as they are."""
    return X.dtype in (np.float64, np.float32) and X.flags.aligned


def _has_contiguous_columns(X: Array) -> bool:
    return X.strides[0] == X.itemsize and X.strides[1] > 0


def weighted_sum(
    X: Matrix, rows: Indices, weights: Floats, centre: Floats
) -> tuple[Floats, Floats]:
    """Σ weightsᵢ(X[rowsᵢ] − centre), and the same sum in magnitudes."""
    total, terms = np.zeros((2, X.shape[1]))
    if sparse.issparse(X) and len(rows) * X.shape[1] > COPY_BLOCK:
        X = X.tocsr()
        _accumulate_sparse(X.indptr, X.indices, X.data, rows, weights, total, terms)
        if len(centred := np.flatnonzero(centre != 0)):
            part = dense(X[rows][:, centred])
            everyone = np.arange(len(rows))
            total[centred], terms[centred] = weighted_sum(part, everyone, weights, centre[centred])
    elif isinstance(X, np.ndarray) and is_readable(X) and X.flags.c_contiguous:
        accumulate(X, rows, weights, centre, total, terms)
    else:
        for block in blocks(len(rows), COPY_BLOCK // X.shape[1]):
            part = dense(X[rows[block]])
            accumulate(part, np.arange(len(part)), weights[block], centre, total, terms)
    return total, terms


@compiled
def _accumulate_sparse(
    starts: Array,
    columns: Array,
    entries: Floats,
    rows: Indices,
    weights: Floats,
    total: Floats,
    terms: Floats,
) -> None:
    for i in range(len(rows)):
        for k in range(np.uint64(starts[rows[i]]), np.uint64(starts[rows[i] + 1])):
            column, term = np.uint64(columns[k]), weights[i] * entries[k]
            total[column] += term
            terms[column] += abs(term)


@compiled
def accumulate(
    X: Array, rows: Indices, weights: Floats, centre: Floats, total: Floats, terms: Floats
) -> None:
    """Add to the two results of `weighted_sum`."""
    last = len(rows) - 1
    for i in range(0, len(rows), 4):
        # A short last group repeats its last row, with no weight.
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        p, q, r, s = weights[i], weights[j] * (j > i), weights[k] * (k > j), weights[m] * (m > k)
        a, b, c, d = X[rows[i]], X[rows[j]], X[rows[k]], X[rows[m]]
        add_four_with_terms(total, terms, centre, p, a, q, b, r, c, s, d)


@compiled
def score_rows(X: Array, centre: Floats, w: Floats, offset: float, scores: Floats) -> float:
    """Evaluate a hyperplane on C-ordered rows, and return their radius about its centre."""
    squared = centred_times(scores, X, centre, w, None)
    add(scores, 1.0, offset)
    return math.sqrt(squared)


@compiled
def _score_columns(
    span: Array, step: int, centre: Floats, w: Floats, offset: float, scores: Floats, spare: Floats
) -> float:
    largest, last = 0.0, len(w) - 1
    for start in range(0, len(scores), _STRIP):
        strip, squares = scores[start : start + _STRIP], spare[: len(scores) - start]
        fill(strip, offset)
        fill(squares, 0.0)
        for i in range(0, len(w), 4):
            # A short last group repeats its last column, with no weight.
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            p, q, r, s = w[i], w[j] * (j > i), w[k] * (k > j), w[m] * (m > k)
            a, b = span[i * step + start :], span[j * step + start :]
            c, d = span[k * step + start :], span[m * step + start :]
            _add_columns(
                strip, squares, p, a, centre[i], q, b, centre[j], r, c, centre[k], s, d, centre[m]
            )
        for square in squares:
            largest = max(largest, square)
    return math.sqrt(largest)


@vectorised
def _add_columns(score: Any, square: Any, *terms: Any) -> Any:
    for weight, x, centre in zip(terms[::3], terms[1::3], terms[2::3], strict=True):
        score, square = score + weight * (x - centre), square + (x - centre) * (x - centre)
    return score, square
