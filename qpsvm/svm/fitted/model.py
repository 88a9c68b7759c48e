"""The fitted classifier."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.errors import InputError
from qpsvm.memory import require_memory
from qpsvm.svm.data.inputs import FeatureNames, read_rows
from qpsvm.svm.data.large import is_dask_array, refuse_out_of_memory
from qpsvm.svm.data.source import finite_scores, map_in_waves, rows_of
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.fitted.record import HINGE, Record
from qpsvm.svm.fitted.storage import write
from qpsvm.svm.proof.checker import Separator


class Model(Record):
    """A maximum-margin classifier with its certificate. `Record` describes its fields."""

    @property
    def w(self) -> Floats:
        """The normal of the hyperplane."""
        return self._hyperplane("w").w

    @property
    def b(self) -> float:
        """The intercept. Far from the origin, `centre_score` holds more digits."""
        if isinstance(self.separator, Hyperplane):
            return float(self.centre_score - self.w @ self.centre)
        return self.separator.offset

    @property
    def centre(self) -> Floats:
        """A point near the data, from which scores are measured."""
        return self._hyperplane("centre").centre

    @property
    def centre_score(self) -> float:
        """w·centre + b."""
        return self._hyperplane("centre_score").offset

    @property
    def kernel(self) -> Any:
        """The kernel, or None for a linear model."""
        return None if isinstance(self.separator, Hyperplane) else self.separator.kernel

    @property
    def margin(self) -> float:
        """1/‖w‖: the distance from the boundary to an edge of the street."""
        return 1 / self.separator.norm if self.separator.norm else np.inf

    @property
    def width(self) -> float:
        """2/‖w‖: the width of the street."""
        return 2 * self.margin

    @property
    def support_size(self) -> int:
        """The number of support vectors."""
        return len(self.support)

    def without_rows(self) -> "Model":
        """This model, less any lists of rows that it would take a pass over the data to find."""
        return self

    @cached_property
    def alpha(self) -> Floats:
        """The multipliers, one per training row, exactly 0 off the support."""
        return self._per_row(self.support, self.support_alpha)

    @cached_property
    def slack(self) -> Floats:
        """The hinge slack max(0, 1 − y·f(x)) of each training row that has any weight."""
        return self._per_row(self.inside, self.inside_slack)

    def decision_function(self, X: Any) -> Floats:
        """w·x + b for each row. It is positive on the side of `classes[1]`.

        Like `predict` and `distance`, it gives a lazy Dask array for a Dask X.
        """
        return self._each_row(X, np.asarray, np.dtype(float))

    def predict(self, X: Any) -> Array:
        """The label of each row."""
        return self._each_row(X, partial(_labels, self.classes), self.classes.dtype)

    def distance(self, X: Any) -> Floats:
        """Each row's signed distance from the boundary, in feature space for a kernel model."""
        return self._each_row(X, partial(_distances, self.margin), np.dtype(float))

    def project(self, X: Any) -> Floats:
        """The nearest point on the hyperplane to each row."""
        refuse_out_of_memory(X, project=True)
        w, rows = self._hyperplane("project").w, self._read(X)
        if not w.any():
            raise InputError("w is 0, so there is no hyperplane to project onto; use a larger C")
        require_memory(16 * rows.shape[0] * len(w), "the dense projection", "project fewer rows")
        points = np.outer(self.distance(rows), -self.margin * w)
        points += rows.toarray() if sparse.issparse(rows) else rows
        return points

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a versioned `.npz` file, for `qpsvm.load`."""
        write(replace(self, on_margin=np.asarray(self.on_margin)), path)

    def _read(self, X: Any) -> Matrix:
        rows, names = read_rows(X)
        check_features(self, rows.shape[1], names)
        return rows

    def _each_row(self, X: Any, finish: Callable[[Floats], Array], dtype: np.dtype[Any]) -> Array:
        """`finish` of the scores, a block at a time, so that only the result is as long as X."""
        separator = self.separator
        if is_dask_array(X):
            from qpsvm.svm.large.dask_graphs import map_rows, whole_rows

            chunks = whole_rows(X)
            check_features(self, chunks.shape[1], None)
            lazy: Array = map_rows(
                partial(_of_chunk, separator, finish), chunks, np.empty((), dtype)
            )
            return lazy
        rows = self._read(X)
        results = np.empty(rows.shape[0], dtype)

        def fill(block: slice) -> None:
            results[block] = finish(finite_scores(separator, rows_of(rows, block), block.start)[0])

        list(map_in_waves(rows, None, fill, separator))
        return results

    def _hyperplane(self, name: str) -> Hyperplane:
        if not isinstance(self.separator, Hyperplane):
            raise AttributeError(f"a kernel model has no `{name}`: its w lies in feature space")
        return self.separator

    def _per_row(self, rows: Indices, values: Floats) -> Floats:
        spread = np.zeros(self.shape[0])
        spread[rows] = values
        return spread

    def __repr__(self) -> str:
        kind = "hard margin" if self.C is None else f"soft margin with C={self.C:g}"
        kind += " on the squared hinge" * (self.loss != HINGE and self.C is not None)
        kernel = "" if self.kernel is None else f", kernel={self.kernel!r}"
        return (
            f"<qpsvm.Model: {kind}{kernel}, margin={self.margin:.6g}, "
            f"{self.support_size} support vectors of {self.shape[0]} rows × {self.shape[1]} "
            f"features, gap={self.certificate.gap:.1e}, backend={self.info.backend!r}>"
        )


def check_features(model: Any, width: int, names: FeatureNames, what: str = "X") -> None:
    """Raise InputError unless these are the features that the model was fitted on."""
    if width != model.shape[1]:
        raise InputError(f"{what} has {width} features, but the model has {model.shape[1]}")
    fitted = model.feature_names
    if names is not None and fitted is not None and names != fitted:
        at = next(i for i in range(width) if names[i] != fitted[i])
        fault = "are in another order" if sorted(names) == sorted(fitted) else "have other names"
        raise InputError(
            f"{what}'s columns {fault} than the model's: "
            f"column {at} is {names[at]!r}, not {fitted[at]!r}"
        )


def _labels(classes: Array, scores: Floats) -> Array:
    return classes.take(scores > 0)


def _distances(margin: float, scores: Floats) -> Floats:
    """Where w is 0 the margin is infinite, and a score of 0 is still on the boundary."""
    return np.multiply(scores, margin, out=np.zeros_like(scores), where=scores != 0)


def _of_chunk(separator: Separator, finish: Callable[[Floats], Array], chunk: Any) -> Array:
    return finish(finite_scores(separator, read_rows(chunk)[0])[0])
