"""A Dask array as a source of rows.

Any sample of a lazy array costs a whole pass, so each pass brings back many more rows than the loop
asks for. They are held here, and the rounds between passes are served from them.
"""

from functools import cached_property, partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from qpsvm.arrays import Array, Indices
from qpsvm.errors import InputError
from qpsvm.svm.data.dask_chunks import (
    Candidates,
    Census,
    Search,
    census_of_chunk,
    changed_error,
    combined_census,
    measure_chunk,
    missing_labels,
)
from qpsvm.svm.data.dask_graphs import DaskArray, map_pairs, reduce_in_tree, whole_rows
from qpsvm.svm.data.inputs import check_finite
from qpsvm.svm.data.labels import (
    check_label_count,
    encode,
    label_array,
    label_vector,
    refuse_labels,
)
from qpsvm.svm.data.large import is_dask_array, refuse_unloaded
from qpsvm.svm.data.meter import Meter
from qpsvm.svm.data.nearest import Nearest
from qpsvm.svm.data.source import ArraySource, Rows
from qpsvm.svm.proof.checker import Separator
from qpsvm.tolerances import REPEATED_VALUE

# A pass brings back about this many numbers at most, and one row in `_THINNING`,
_HELD_NUMBERS, _THINNING = 1 << 22, 64
# but small data may send this many rows, which saves it passes.
_FEWEST_ROWS = 1024
# With more rows than this on the margin, their numbers stay a lazy array.
_MOST_ON_MARGIN = 1 << 16
# A stride above 1 stands for all the held rows. The loop skips its repeats once it misses none.
_BETWEEN_PASSES = [2] * 20
_PLANNED_PASSES = 7


class _Layout(NamedTuple):
    """What the first pass learnt."""

    y: DaskArray  # a column, chunked like X
    positive: Array  # the positive class as `y` spells it
    classes: Array
    starts: Indices
    sample: ArraySource


class DaskSource:
    """A Dask array, with labels that are lazy or in memory. Nothing is computed until needed."""

    def __init__(self, X: DaskArray, y: Any) -> None:
        self.meter = Meter()
        self._X = whole_rows(X)
        self._given_classes = None
        if not is_dask_array(y):
            refuse_unloaded("y", y)
            labels = label_vector(label_array(y))
            check_label_count(len(labels), len(labels) if np.isnan(X.shape[0]) else X.shape[0])
            self._given_classes, signs = encode(labels)
            y = da.from_array(signs, chunks=-1, name=False)
        self._y = label_vector(y).map_blocks(_column, new_axis=1, meta=np.empty((0, 0), y.dtype))
        if not np.isnan(X.shape[0] + y.shape[0]):
            check_label_count(y.shape[0], X.shape[0])
        self._most_rows = max(_HELD_NUMBERS // X.shape[1], _FEWEST_ROWS)
        # The held rows and their sorted global numbers, once `_layout` has been read.
        self._held: ArraySource
        self._numbers: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return int(self._layout.starts[-1]), self._X.shape[1]

    @property
    def classes(self) -> Array:
        return self._layout.classes

    def strides(self, size: int) -> list[int]:
        return [max(self.shape[0] // size, 2), *(*_BETWEEN_PASSES, 1) * _PLANNED_PASSES]

    def first_rows(self, stride: int) -> Indices:
        wanted = max(self.shape[0] // stride, 1)
        return self._numbers[self._held.first_rows(max(len(self._numbers) // wanted, 1))]

    def nearest(self, separator: Separator, stride: int, count: int, band: float) -> Nearest:
        if stride > 1:
            return self._nearest_held(separator, count, band)
        search = self._search(separator, count, band)
        chunks = map_pairs(search.in_chunk, self._X, self._layout.y)
        candidates = reduce_in_tree(chunks, search.combined, self.meter)
        self._hold(candidates)
        on_margin = candidates.nearest.on_margin
        if len(on_margin) < candidates.n_on_margin:
            parts = map_pairs(search.on_margin, self._X, self._layout.y)
            on_margin = da.concatenate([da.from_delayed(p, (np.nan,), np.int64) for p in parts])
        found = self._nearest_held(separator, count, band)
        return found._replace(on_margin=on_margin, doubt=candidates.nearest.doubt)

    def fetch(self, rows: Indices) -> Rows:
        return self._held.fetch(np.searchsorted(self._numbers, rows))

    def check_finite(self) -> None:
        _ = self._layout  # The first pass checks every row.

    def _nearest_held(self, separator: Separator, count: int, band: float) -> Nearest:
        at, scores, on_margin, doubt = self._held.nearest(separator, 1, count, band)
        return Nearest(self._numbers[at], scores, self._numbers[on_margin], doubt)

    def _search(self, separator: Separator, count: int, band: float) -> Search:
        """Ask for the rows that beat the lowest of the sample, so most chunks send few rows."""
        layout, total = self._layout, self.shape[0]
        most = max(min(self._most_rows, total // _THINNING), _FEWEST_ROWS, count)
        scores = layout.sample.signed_scores(separator, None)[0]
        # Aim at `most` rows, and past the first ranks, which the support may take.
        rank = min(count // 8 + most * len(scores) // total, len(scores) - 1)
        # Rows that tie with the cut stay where they are, or ties could send all of X.
        cut = float(np.partition(scores, rank)[rank]) - band
        fewest = count // self._X.numblocks[0] + 1
        return Search(
            separator, layout.positive, layout.starts, cut, band, fewest, most, _MOST_ON_MARGIN
        )

    def _hold(self, found: Candidates) -> None:
        held, rows = self._held, found.nearest.rows
        signs = np.where(found.labels == self._layout.positive, 1, -1).astype(np.int8)
        again = np.isin(rows, self._numbers)
        X, at, earlier_signs = self.fetch(rows[again])
        drift = np.abs(np.subtract(X[at], found.X[again], dtype=float))
        reach = np.abs(found.X, dtype=float).max(axis=0)
        if (earlier_signs != signs[again]).any() or (drift > REPEATED_VALUE * reach).any():
            raise changed_error()
        self._numbers, order = np.unique(np.append(self._numbers, rows), return_index=True)
        X = np.concatenate([held.X, found.X])[order]
        self._held = ArraySource(X, held.classes, np.append(held.signs, signs)[order])

    @cached_property
    def _layout(self) -> _Layout:
        """Make the first pass, which measures, validates and samples."""
        y, census = self._aligned_census()
        starts = np.append(0, census.lengths[:, 0].cumsum())
        self._numbers = starts[census.chunks] + census.rows
        classes, signs = _checked_classes(census, self._numbers)
        self._held = ArraySource(census.X, classes, signs)
        named = classes if self._given_classes is None else self._given_classes
        return _Layout(y, classes[1:], named, starts, self._held)

    def _aligned_census(self) -> tuple[DaskArray, Census]:
        X, y = self._X, self._y
        lengths, y_lengths = X.chunks[0], y.chunks[0]
        if np.isnan(X.shape[0] + y.shape[0]) and len(lengths) == len(y_lengths):
            # Chunks of unknown size mostly come from one filter or one file, and so match.
            census = self._census(y, lengths)
            lengths, y_lengths = map(tuple, census.lengths.T.tolist())
            if lengths == y_lengths:
                check_label_count(census.scanned, census.scanned)
                return y, census
        lengths, y_lengths = self._measured(X, lengths), self._measured(y, y_lengths)
        check_label_count(sum(y_lengths), sum(lengths))
        y = y.map_blocks(_column, chunks=(y_lengths, (1,)), meta=y._meta)
        y = y.rechunk((lengths, (1,)), method="tasks")
        census = self._census(y, lengths)
        if (census.lengths != np.array(lengths)[:, None]).any():
            raise InputError("the chunks of X or y do not have the sizes that their array declares")
        return y, census

    def _census(self, y: DaskArray, lengths: tuple[float, ...]) -> Census:
        shares = np.ones(len(lengths)) if np.isnan(sum(lengths)) else np.maximum(lengths, 1)
        quotas = self._most_rows * shares / shares.sum()
        work = partial(census_of_chunk, quotas, _FEWEST_ROWS // len(lengths), _THINNING)
        census: Census = reduce_in_tree(map_pairs(work, self._X, y), combined_census, self.meter)
        return census

    def _measured(self, array: DaskArray, lengths: tuple[Any, ...]) -> tuple[int, ...]:
        if not np.isnan(sum(lengths)):
            return lengths
        census = reduce_in_tree(map_pairs(measure_chunk, array, array), combined_census, self.meter)
        return tuple(census.lengths[:, 0].tolist())


def _column(labels: Array) -> Array:
    return labels.reshape(-1, 1)


def _checked_classes(census: Census, numbers: Indices) -> tuple[Array, Array]:
    """`encode` for the sample, refusing what it shows to be wrong with the whole data."""
    for at in np.flatnonzero(missing_labels(census.labels))[:1]:
        refuse_labels(census.labels[at : at + 1], numbers[at])
    distinct = list(dict.fromkeys(census.labels.tolist()))
    if len(distinct) > 2:  # A sample cannot say how many.
        raise InputError(f"y has more than two classes, among them {str(distinct[:3])[1:-1]}")
    for at in np.flatnonzero(~np.isfinite(census.X).all(axis=1))[:1]:
        check_finite(census.X[at : at + 1], numbers[at])
    return encode(census.labels)
