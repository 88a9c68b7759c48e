"""What a solve asks of chunked rows, and memory maps as such."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from qpsvm.arrays import Array, Floats
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import read_rows, real_array
from qpsvm.svm.data.labels import read_labels
from qpsvm.svm.data.meter import Meter
from qpsvm.svm.large.census import Layout, census_of_chunk, checked_layout, combined_census
from qpsvm.threads import blocks, map_in_threads

# Takes a chunk's number, and then its part of X, y and any weights.
Work = Callable[..., Any]

# A chunk of a map has this many numbers, and findings are merged after this many chunks.
_CHUNK, _MOST_ROWS, _WAVE = 1 << 21, 1 << 17, 16


class Chunks(Protocol):
    """Labelled rows that may have weights. Nothing is read until it is needed."""

    meter: Meter

    @property
    def layout(self) -> Layout:
        """The result of the first pass."""

    def reduce(self, work: Work, combine: Callable[..., Any]) -> Any:
        """A pass. `combine` merges the findings of consecutive chunks, which have `scanned`."""

    def per_row(self, work: Work) -> Floats:
        """The numbers that `work` gives for each row, as a lazy array if X is one."""


class MapChunks:
    """A memory map, with labels and weights that may be maps too."""

    def __init__(self, X: Any, y: Any, weights: Any, most_classes: int) -> None:
        self.meter, self._most_classes, rows = Meter(), most_classes, read_rows(X)[0]
        self._arrays = [rows, read_labels(y, len(rows))]
        if weights is not None:
            self._arrays.append(weight_vector(real_array("sample_weight", weights), len(rows)))
        self._parts = blocks(len(rows), min(_CHUNK // rows.shape[1], _MOST_ROWS))

    @cached_property
    def layout(self) -> Layout:
        shares = np.full(len(self._parts), 1 / len(self._parts))
        census = self.reduce(partial(census_of_chunk, shares, self._most_classes), combined_census)
        return checked_layout(census, self._most_classes, None)

    def reduce(self, work: Work, combine: Callable[..., Any]) -> Any:
        self.meter.begin_pass()
        found: list[Any] = []
        for wave in blocks(len(self._parts), _WAVE):
            self.meter.check_time()
            found = [
                combine(
                    *found, *map_in_threads(partial(self._on, work), range(wave.start, wave.stop))
                )
            ]
            self.meter.advance(self._parts[wave.stop - 1].stop - self._parts[wave.start].start)
        return found[0]

    def per_row(self, work: Work) -> Floats:
        results = np.empty(self._parts[-1].stop)

        def fill(number: int) -> None:
            results[self._parts[number]] = self._on(work, number)

        map_in_threads(fill, range(len(self._parts)))
        return results

    def _on(self, work: Work, number: int) -> Any:
        return work(number, *(array[self._parts[number]] for array in self._arrays))


def weight_vector(weights: Any, count: float) -> Array:
    """NumPy or Dask weights as a vector. Either length may be unknown, as NaN."""
    is_misfit = weights.shape[1:] not in ((), (1,)) or not weights.ndim
    if is_misfit or abs(weights.shape[0] - count) > 0:
        raise InputError(f"sample_weight must have shape ({count},), not {weights.shape}")
    vector: Array = weights[:, 0] if weights.ndim == 2 else weights
    return vector
