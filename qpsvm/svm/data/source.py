"""All that the working-set loop asks of the data: score these rows, and fetch those."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import sparse

from qpsvm.arrays import NO_ROWS, Array, Floats, Indices, Matrix, Signs
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.products import centred_times
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import check_finite
from qpsvm.svm.data.meter import Meter
from qpsvm.svm.data.nearest import (
    RESERVED,
    Nearest,
    Reserve,
    cut_for,
    joined,
    lowest,
    merged,
    under_cut,
)
from qpsvm.svm.fitted.hyperplane import Hyperplane, is_readable
from qpsvm.svm.proof.checker import Separator
from qpsvm.svm.proof.doubt import score_doubt
from qpsvm.threads import WORTH_A_THREAD, blocks, map_in_threads

Result = TypeVar("Result")

# A pass takes this many numbers at a time: some milliseconds of work for one thread.
_BLOCK = 1 << 22
_MAX_BLOCK_ROWS = 1 << 17
# Sampled rows are slower to reach, and some layouts must copy them.
_SAMPLED_BLOCK = 1 << 20
# Working on one more row costs about as much as scoring this many, so long passes return more
# rows than were asked for, up to a multiple. That makes a further pass unlikely.
_SCORED_PER_KEPT, _MOST_EXTRA = 1000, 4
# Findings are merged, and progress is counted, after each wave of this many blocks.
_WAVE = 32
# Each sample is up to this many times the last.
_GROWTH = 14
_GOLDEN = (5**0.5 - 1) / 2


class Rows(NamedTuple):
    """Fetched rows: `X[at]`, with their signs. X is the whole data if that is in memory."""

    X: Matrix
    at: Indices
    signs: Signs

    def gathered(self) -> Matrix:
        """The rows alone. `at` is sorted, so all of X needs no copy."""
        return self.X if len(self.at) == self.X.shape[0] else rows_of(self.X, self.at)


class Source(Protocol):
    """Labelled rows, wherever they lie. Rows are named by their sorted, global numbers."""

    meter: Meter

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the features."""

    @property
    def classes(self) -> Array:
        """The two sorted labels."""

    def strides(self, size: int) -> list[int]:
        """The sampling strides to work through, from about `size` rows down to 1.

        Repeats of a stride are skipped once it shows no missed row.
        """

    def first_rows(self, stride: int) -> Indices:
        """One row in `stride`, spread over the data, with both classes among them."""

    def nearest(self, separator: Separator, stride: int, count: int, band: float) -> Nearest:
        """Score one row in `stride`, refusing any that is not finite.

        The result is that of `nearest_in_block`, or has more rows.
        """

    def fetch(self, rows: Indices) -> Rows:
        """Rows that `first_rows` or `nearest` has named."""

    def check_finite(self) -> None:
        """Raise InputError unless every row is finite. Free after a full pass."""


def finite_scores(separator: Separator, X: Matrix, first_row: int = 0) -> tuple[Floats, float]:
    """Scores of X's rows, and `scores_and_radius`'s bound, which is infinite for a kernel.

    Any NaN or infinity in a row shows in its score, so this validates.
    """
    linear = isinstance(separator, Hyperplane)
    scores, radius = (
        separator.scores_and_radius(X)
        if isinstance(separator, Hyperplane)
        else (separator.scores(X), np.inf)
    )
    if not np.isfinite(scores).all():
        check_finite(X, first_row)
        cause = "X's values are too large" if linear else "the kernel's values"
        raise InputError(f"the scores are not finite in float64; check {cause}")
    return scores, radius


def sample(count: int, stride: int) -> Indices:
    """About one row in `stride`, evenly spread, and jittered to miss any period in the rows.

    Large samples come in runs, which read whole cache lines and pages.
    """
    run = min(max(count // stride // 1024, 1), 1024)
    runs = np.empty((max(count // (stride * run), 1), run), np.int64)
    _place_runs(runs, count, stride)
    return runs.ravel()


@compiled
def _place_runs(runs: Indices, count: int, stride: int) -> None:
    cells, run = runs.shape
    for cell in range(cells):
        turns = cell * _GOLDEN
        jitter = (turns - int(turns)) * (stride - 1) * run
        start = min(int(cell * (count / cells)) + int(jitter), count - run)
        for i in range(run):
            runs[cell, i] = start + i


def map_in_waves(
    X: Matrix, rows: Indices | None, work: Callable[[slice], Result], separator: Separator
) -> Iterator[tuple[int, list[Result]]]:
    """Run `work` on slices that cover `rows`, or all of X; yield each wave's rows and results."""
    count = X.shape[0] if rows is None else len(rows)
    width = X.nnz // max(X.shape[0], 1) + 1 if sparse.issparse(X) else X.shape[1]
    numbers = _BLOCK if rows is None else _SAMPLED_BLOCK
    if isinstance(separator, Hyperplane) or separator.explicit is not None:
        halves = max(count // 2 + 1, WORTH_A_THREAD // width)
        size, per_wave = min(numbers // width, halves), _WAVE
    else:  # BLAS has the cores, and a callable may not be safe in threads.
        size, per_wave = numbers // (width + len(separator.coefficients) // 8), 1
    pieces = blocks(count, min(size, _MAX_BLOCK_ROWS))
    for wave in blocks(len(pieces), per_wave):
        covered = pieces[wave.stop - 1].stop - pieces[wave.start].start
        yield covered, map_in_threads(work, pieces[wave])


def rows_of(X: Matrix, which: slice | Indices) -> Matrix:
    """X[which], without the copy that SciPy makes of a whole sparse matrix."""
    if isinstance(which, slice):
        return X if which.stop - which.start == X.shape[0] else X[which]
    # `take` is quicker than indexing, but copies the whole of any other array first.
    if sparse.issparse(X) or not (X.flags.forc and is_readable(X)):
        return X[which]
    if X.flags.c_contiguous:
        return X.take(which, axis=0)
    columns = np.empty((X.shape[1], len(which)), X.dtype)
    _gather_columns(X.T, which, columns)
    return columns.T


@compiled
def _gather_columns(columns: Array, rows: Indices, out: Array) -> None:
    for j in range(len(columns)):
        column, line = columns[j], out[j]
        for i in range(len(rows)):
            line[i] = column[np.uint64(rows[i])]


class ArraySource:
    """An array, a memory map or a sparse matrix. A sign of 0 marks a row with no weight."""

    def __init__(self, X: Matrix, classes: Array, signs: Signs) -> None:
        self.X, self.classes, self.signs = X, classes, signs
        self.shape: tuple[int, int] = X.shape
        self.meter = Meter()
        self._known_finite = False
        self._reserve: Reserve | None = None
        self._is_packed = not sparse.issparse(X) and is_readable(X) and X.flags.forc
        self._is_plain = self._is_packed and X.flags.c_contiguous

    def strides(self, size: int) -> list[int]:
        ratio = self.shape[0] / size
        levels = math.ceil(math.log(ratio, _GROWTH)) if ratio >= 2 else 0
        return [round(ratio ** (level / levels)) for level in range(levels, 0, -1)] + [1]

    def first_rows(self, stride: int) -> Indices:
        rows = sample(self.shape[0], stride) if stride > 1 else np.arange(self.shape[0])
        present = self.signs[rows]
        rows = rows[present != 0]
        for sign in (-1, 1):
            if stride > 1 and np.count_nonzero(present == sign) <= len(rows) // 16:
                members = np.flatnonzero(self.signs == sign)
                rows = np.union1d(rows, members[:: len(members) * 16 // (len(present) + 16) + 1])
        return rows

    def nearest(self, separator: Separator, stride: int, count: int, band: float) -> Nearest:
        count = min(max(count, self.shape[0] // stride // _SCORED_PER_KEPT), _MOST_EXTRA * count)
        if stride > 1:
            return self._search(separator, sample(self.shape[0], stride), count, band)
        if self._reserve is not None and isinstance(separator, Hyperplane):
            floor = self._reserve.floor(separator)
            if floor > 1 + band:
                found = self._search(separator, self._reserve.rows, count, band)
                if len(found.rows) == count and found.scores.max() <= floor:
                    return found
        return self._search(separator, None, count, band)

    def _search(
        self, separator: Separator, rows: Indices | None, count: int, band: float
    ) -> Nearest:
        """Score `rows`, or score all and set a reserve aside if that may pay."""
        found, ceiling = Nearest(NO_ROWS, np.zeros(0), NO_ROWS), np.inf
        reserving = rows is None and self._is_packed and self.shape[0] > 4 * RESERVED * count
        reserves: list[Reserve | None] = []

        def search(block: slice) -> tuple[Nearest, Reserve | None]:
            scores, radius, doubt = self._signed_scores(separator, rows, block)
            aim = len(scores) // RESERVED if reserving and radius < np.inf else 0
            needed = count if aim or ceiling == np.inf else 0
            cut = cut_for(scores, count, aim) if needed else ceiling
            low, cut = under_cut(scores, block.start, needed, band, cut)
            at, on_margin = (a if rows is None else rows[a] for a in (low.rows, low.on_margin))
            low = Nearest(at, low.scores, on_margin, doubt)
            if len(low.rows) > 4 * max(aim, count):  # A poor separator, or ties.
                return lowest(low, count), None
            if aim and isinstance(separator, Hyperplane):
                return low, Reserve(separator, low.rows, cut, radius)
            return low, None

        for parts in self._pass(rows, search, separator):
            found = merged([found, *(part for part, _ in parts)], count)
            reserves += (reserve for _, reserve in parts)
            if len(found.rows) == count:
                ceiling = found.scores.max()
        if all(reserves):
            self._reserve = joined(list(filter(None, reserves)))
        return found

    def signed_scores(self, separator: Separator, rows: Indices | None) -> tuple[Floats, float]:
        """yᵢf(xᵢ) for `rows`, or for all, and their doubt. Rows with no weight score infinity."""
        waves = self._pass(rows, partial(self._signed_scores, separator, rows), separator)
        scores, _, doubts = zip(*(part for parts in waves for part in parts), strict=True)
        return np.concatenate(scores), max(doubts)

    def mapped(self, function: Callable[[Matrix], Floats], width: int) -> "ArraySource":
        """A source of `width` features that `function` computes from rows. It shares the meter."""
        self.check_finite()
        features = np.empty((self.shape[0], width))
        self.meter.begin_pass()
        for block in blocks(len(features), _SAMPLED_BLOCK // width):
            self.meter.check_time()
            features[block] = function(rows_of(self.X, block))
            self.meter.advance(block.stop - block.start)
        source = ArraySource(features, self.classes, self.signs)
        source.meter = self.meter
        return source

    def fetch(self, rows: Indices) -> Rows:
        return Rows(self.X, rows, self.signs[rows])

    def check_finite(self) -> None:
        if not self._known_finite:
            zeros = np.zeros(self.shape[1])
            flat = Hyperplane(zeros, zeros, 0.0)
            list(self._pass(None, lambda block: self._signed_scores(flat, None, block)[1], flat))

    def _pass(
        self, rows: Indices | None, work: Callable[[slice], Result], separator: Separator
    ) -> Iterator[list[Result]]:
        self.meter.begin_pass()
        for covered, results in map_in_waves(self.X, rows, work, separator):
            self.meter.advance(covered)
            yield results
        self._known_finite |= rows is None

    def _signed_scores(
        self, separator: Separator, rows: Indices | None, block: slice
    ) -> tuple[Floats, float, float]:
        """The block's scores, its radius as from `finite_scores`, and its `score_doubt`."""
        self.meter.check_time()
        which, radius = block if rows is None else rows[block], math.nan
        if self._is_plain and isinstance(separator, Hyperplane):
            scores = np.empty(block.stop - block.start)
            picked = NO_ROWS if rows is None else rows
            radius = _score_in_place(self.X, self.signs, picked, block.start, *separator, scores)
        if math.isnan(radius):
            try:
                scores, radius = finite_scores(separator, rows_of(self.X, which), block.start)
            except InputError:
                if rows is not None:  # Name the row by its number in X, not in the sample.
                    check_finite(self.X)
                raise
            _sign(scores, self.signs[which])
        return scores, radius, score_doubt(separator, self.X, which, scores, radius)


@compiled
def _score_in_place(
    X: Array,
    signs: Signs,
    rows: Indices,
    start: int,
    centre: Floats,
    w: Floats,
    offset: float,
    scores: Floats,
) -> float:
    """Write the signed scores of rows[start:], or else of X[start:].

    Returns their largest distance from the centre, or NaN unless all scores are finite.
    """
    if len(rows):
        squared = centred_times(scores, X, centre, w, rows[start:])
    else:
        squared = centred_times(scores, X[start:], centre, w, None)
    finite = True
    for i in range(len(scores)):
        at = np.uint64(start + i)
        score, sign = scores[i] + offset, signs[np.uint64(rows[at]) if len(rows) else at]
        finite &= abs(score) < np.inf
        scores[i] = score * sign if sign else np.inf
    return math.sqrt(squared) if finite else np.nan


@compiled
def _sign(scores: Floats, signs: Signs) -> None:
    for i in range(len(scores)):
        scores[i] = scores[i] * signs[i] if signs[i] else np.inf
