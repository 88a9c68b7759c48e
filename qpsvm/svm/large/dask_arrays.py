"""A Dask array as chunks, with labels and weights that are lazy or in memory."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np

from qpsvm.arrays import Array, Floats
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import real_array
from qpsvm.svm.data.labels import check_label_count, encode, encode_many, label_array, label_vector
from qpsvm.svm.data.large import is_dask_array, refuse_unloaded
from qpsvm.svm.data.meter import Meter
from qpsvm.svm.large.census import (
    Census,
    Layout,
    census_of_chunk,
    checked_layout,
    combined_census,
    measure_chunk,
)
from qpsvm.svm.large.chunks import Work, weight_vector
from qpsvm.svm.large.dask_graphs import DaskArray, map_chunks, reduce_in_tree, whole_rows


class DaskChunks:
    """Nothing is computed until it is needed."""

    def __init__(self, X: DaskArray, y: Any, weights: Any, most_classes: int) -> None:
        self.meter, self.X, self._most_classes = Meter(), whole_rows(X), most_classes
        self._named = None
        if not is_dask_array(y):
            refuse_unloaded("y", y)
            labels = label_vector(label_array(y))
            check_label_count(len(labels), len(labels) if np.isnan(X.shape[0]) else X.shape[0])
            self._named, codes = (encode if most_classes == 2 else encode_many)(labels)
            y = da.from_array(codes.astype(np.min_scalar_type(-len(self._named))), -1, name=False)
        if not np.isnan(X.shape[0] + label_vector(y).shape[0]):
            check_label_count(y.shape[0], X.shape[0])
        vectors = [label_vector(y)]
        if weights is not None:
            if not is_dask_array(weights):
                refuse_unloaded("sample_weight", weights)
                weights = da.from_array(real_array("sample_weight", weights), -1, name=False)
            vectors.append(weight_vector(weights, X.shape[0]))
        # These become chunked like X, with the first pass.
        self._columns = [
            vector.map_blocks(_column, new_axis=1, meta=np.empty((0, 0), vector.dtype))
            for vector in vectors
        ]

    @cached_property
    def layout(self) -> Layout:
        return checked_layout(self._aligned_census(), self._most_classes, self._named)

    def reduce(self, work: Work, combine: Callable[..., Any]) -> Any:
        return reduce_in_tree(self.delayed(work), combine, self.meter)

    def delayed(self, work: Work) -> list[Any]:
        """The result of `work` on each chunk."""
        return map_chunks(work, self.X, *self._columns)

    def per_row(self, work: Work) -> Floats:
        parts = zip(self.delayed(work), np.diff(self.layout.starts).tolist(), strict=True)
        lazy: Floats = da.concatenate([da.from_delayed(part, (n,), float) for part, n in parts])
        return lazy

    def _aligned_census(self) -> Census:
        sizes = [array.chunks[0] for array in (self.X, *self._columns)]
        if np.isnan(sum(map(sum, sizes))) and len(set(map(len, sizes))) == 1:
            # Chunks of unknown size mostly come from one filter or one file, and so match.
            census = self._census(sizes[0])
            sizes = list(map(tuple, census.lengths.T.tolist()))
            if len(set(sizes)) == 1:
                check_label_count(census.scanned, census.scanned)
                return census
        lengths, *others = map(self._measured, (self.X, *self._columns), sizes)
        check_label_count(sum(others[0]), sum(lengths))
        for own in others[1:]:
            weight_vector(np.broadcast_to(0, sum(own)), sum(lengths))
        self._columns = [
            column.map_blocks(_column, chunks=(own, (1,)), meta=column._meta).rechunk(
                (lengths, (1,)), method="tasks"
            )
            for column, own in zip(self._columns, others, strict=True)
        ]
        census = self._census(lengths)
        if (census.lengths != np.array(lengths)[:, None]).any():
            raise InputError("the chunks of X or y do not have the sizes that their array declares")
        return census

    def _census(self, lengths: tuple[float, ...]) -> Census:
        shares = np.ones(len(lengths)) if np.isnan(sum(lengths)) else np.maximum(lengths, 1)
        work = partial(census_of_chunk, shares / shares.sum(), self._most_classes)
        census: Census = self.reduce(work, combined_census)
        return census

    def _measured(self, array: DaskArray, lengths: tuple[Any, ...]) -> tuple[int, ...]:
        if not np.isnan(sum(lengths)):
            return lengths
        census = reduce_in_tree(map_chunks(measure_chunk, array), combined_census, self.meter)
        return tuple(census.lengths[:, 0].tolist())


def _column(vector: Array) -> Array:
    return vector.reshape(-1, 1)
