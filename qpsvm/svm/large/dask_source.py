"""A Dask array as the hard margin's source of rows.

Any sample of a lazy array costs a whole pass, so each pass brings back many more rows than the loop
asks for. They are held here, and the rounds between passes are served from them.
"""

from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np

from qpsvm.arrays import Array, Indices
from qpsvm.svm.data.nearest import Nearest
from qpsvm.svm.data.source import ArraySource, Rows
from qpsvm.svm.large.census import (
    FEWEST_ROWS,
    HELD_NUMBERS,
    THINNING,
    changed_error,
    row_size,
    stacked,
)
from qpsvm.svm.large.dask_arrays import DaskChunks
from qpsvm.svm.large.dask_graphs import DaskArray
from qpsvm.svm.large.search import Candidates, Search
from qpsvm.svm.proof.checker import Separator
from qpsvm.tolerances import REPEATED_VALUE

# With more rows than this on the margin, their numbers stay a lazy array.
_MOST_ON_MARGIN = 1 << 16
# A stride above 1 stands for all the held rows. The loop skips its repeats once it misses none.
_BETWEEN_PASSES = [2] * 20
_PLANNED_PASSES = 7


class DaskSource:
    """Nothing is computed until it is needed."""

    def __init__(self, X: DaskArray, y: Any) -> None:
        self._chunks = DaskChunks(X, y, None, 2)
        self.meter, self.is_sparse = self._chunks.meter, hasattr(X._meta, "tocsr")

    @property
    def shape(self) -> tuple[int, int]:
        return int(self._chunks.layout.starts[-1]), self._chunks.X.shape[1]

    @property
    def classes(self) -> Array:
        return self._chunks.layout.classes

    @cached_property
    def _sample(self) -> ArraySource:
        layout = self._chunks.layout
        return ArraySource(layout.sample.X, layout.classes, (2 * layout.codes - 1).astype(np.int8))

    @cached_property
    def _held(self) -> ArraySource:
        return self._sample

    @cached_property
    def _numbers(self) -> Indices:
        """The held rows' sorted global numbers."""
        return self._chunks.layout.numbers

    def strides(self, size: int) -> list[int]:
        return [max(self.shape[0] // size, 2), *(*_BETWEEN_PASSES, 1) * _PLANNED_PASSES]

    def first_rows(self, stride: int) -> Indices:
        wanted = max(self.shape[0] // stride, 1)
        return self._numbers[self._held.first_rows(max(len(self._numbers) // wanted, 1))]

    def nearest(self, separator: Separator, stride: int, count: int, band: float) -> Nearest:
        if stride > 1:
            return self._nearest_held(separator, count, band)
        search = self._search(separator, count, band)
        candidates = self._chunks.reduce(search.in_chunk, search.combined)
        self._hold(candidates)
        on_margin = candidates.nearest.on_margin
        if len(on_margin) < candidates.n_on_margin:
            parts = self._chunks.delayed(search.on_margin)
            on_margin = da.concatenate([da.from_delayed(p, (np.nan,), np.int64) for p in parts])
        found = self._nearest_held(separator, count, band)
        return found._replace(on_margin=on_margin, doubt=candidates.nearest.doubt)

    def fetch(self, rows: Indices) -> Rows:
        return self._held.fetch(np.searchsorted(self._numbers, rows))

    def check_finite(self) -> None:
        _ = self._chunks.layout  # The first pass checks every row.

    def _nearest_held(self, separator: Separator, count: int, band: float) -> Nearest:
        at, scores, on_margin, doubt = self._held.nearest(separator, 1, count, band)
        return Nearest(self._numbers[at], scores, self._numbers[on_margin], doubt)

    def _search(self, separator: Separator, count: int, band: float) -> Search:
        """Ask for the rows that beat the lowest of the sample, so most chunks send few rows."""
        layout, total = self._chunks.layout, self.shape[0]
        most = max(
            min(HELD_NUMBERS // row_size(self._sample.X), total // THINNING), FEWEST_ROWS, count
        )
        scores = self._sample.signed_scores(separator, None)[0]
        # Aim at `most` rows, and past the first ranks, which the support may take.
        rank = min(count // 8 + most * len(scores) // total, len(scores) - 1)
        # Rows that tie with the cut stay where they are, or ties could send all of X.
        cut = float(np.partition(scores, rank)[rank]) - band
        fewest = count // (len(layout.starts) - 1) + 1
        return Search(
            separator, layout.spelled[1:], layout.starts, cut, band, fewest, most, _MOST_ON_MARGIN
        )

    def _hold(self, found: Candidates) -> None:
        held, rows = self._held, found.nearest.rows
        signs = np.where(found.labels == self._chunks.layout.spelled[1:], 1, -1).astype(np.int8)
        again = np.isin(rows, self._numbers)
        X, at, earlier_signs = self.fetch(rows[again])
        now = found.X[again].astype(float)
        drift, reach = (np.ones(len(at)) @ abs(part) for part in (X[at] - now, now))
        if (earlier_signs != signs[again]).any() or (drift > REPEATED_VALUE * reach).any():
            raise changed_error()
        self._numbers, order = np.unique(np.append(self._numbers, rows), return_index=True)
        X = stacked([held.X, found.X])[order]
        self._held = ArraySource(X, held.classes, np.append(held.signs, signs)[order])
