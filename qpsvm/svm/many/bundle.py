"""Many models of the same rows, packed so that none need be an object until it is asked for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.svm.data.inputs import FeatureNames, check_finite
from qpsvm.svm.data.source import finite_scores, rows_of
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense
from qpsvm.svm.fitted.kernels import Kernel, filler
from qpsvm.svm.fitted.lazy import LazyModel
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.monomials import Lifted
from qpsvm.svm.fitted.record import Info
from qpsvm.svm.many.groups import (
    COMPILE_TIME,
    FACTOR,
    GAP,
    LARGEST,
    LOWER,
    NORM,
    OBJECTIVE,
    OFFSET,
    POLISH_PIVOTS,
    ROUNDING,
    STEPS,
    UPPER,
    VIOLATION,
)
from qpsvm.svm.proof.checker import Certificate, Separator
from qpsvm.threads import blocks

_BY_ENTRY = "rows", "signed_alpha", "slack", "on_margin"
_BY_MODEL = "numbers", "Cs", "words", "centre_of"
# Scores and kernel values are held this many at a time, for at least a few rows.
_BLOCK, _FEWEST_ROWS = 1 << 18, 32


@dataclass(frozen=True, eq=False)
class Bundle:
    """T models. Model t has the entries from `starts[t]` to `starts[t + 1]` of the four after it.

    Attributes
    ----------
    rows, signed_alpha, slack, on_margin : arrays
        Each row that is a support vector, on the margin or inside it.
    numbers : (T, NUMBERS) array
    Cs : (T,) array
        Infinite for the hard margin.
    words : (T, 3) strings
        The backend, its status and the route.
    vectors : matrix
        Each linear model's w. With a kernel, the anchors for the sorted `support`.
    centres, centre_of : arrays
        Points that linear models score about, and each model's number among them.
    lifted : dict
        The models that are also known in a polynomial kernel's own features.
    support_sizes, lazy
        For data beyond memory, which leaves no entries: each model's, and those that can still
        read that data.
    """

    kernel: Kernel | None
    loss: str
    shape: tuple[int, int]
    feature_names: FeatureNames
    starts: Indices
    rows: Indices
    signed_alpha: Floats
    slack: Floats
    on_margin: Array
    numbers: Floats
    Cs: Floats
    words: Array
    vectors: Matrix
    centres: Floats
    centre_of: Indices
    lifted: dict[int, Lifted] = field(default_factory=dict)
    support_sizes: Indices | None = None
    lazy: dict[int, LazyModel] = field(default_factory=dict)
    first_feature: int | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def support(self) -> Indices:
        """The sorted rows that any model leans on."""
        return support_of(self.rows, self.signed_alpha)

    @cached_property
    def owners(self) -> Indices:
        """The model of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def intercepts(self) -> Floats:
        """Each model's b."""
        return self._offsets_at(np.zeros(self.shape[1]))

    def model(self, t: int, classes: Array) -> Model:
        """Model t, whose labels are these two."""
        begin, end = self.starts[t : t + 2].tolist()
        order, numbers = begin + self.rows[begin:end].argsort(), self.numbers[t].tolist()
        rows, signed, slack = self.rows[order], self.signed_alpha[order], self.slack[order]
        support, coefficients = rows[signed != 0], signed[signed != 0]
        is_hard = math.isinf(C := float(self.Cs[t]))
        lower, upper = (numbers[LOWER], numbers[UPPER]) if is_hard else (None, None)
        backend, status, route = self.words[t].tolist()
        counts = int(numbers[STEPS]), int(numbers[POLISH_PIVOTS]), *numbers[COMPILE_TIME:]
        model = Model(
            self._separator(t, support, numbers[FACTOR] * coefficients),
            classes,
            self.feature_names,
            self.shape,
            None if is_hard else C,
            support,
            abs(coefficients),
            rows[self.on_margin[order]],
            rows[slack > 0],
            slack[slack > 0],
            numbers[OBJECTIVE],
            Certificate(numbers[GAP], numbers[VIOLATION], lower, upper, numbers[ROUNDING]),
            Info._make((backend, status, *counts, route)),
            self.loss,
        )
        if self.support_sizes is None:
            return model
        return self.lazy.get(t) or LazyModel(vars(model), int(self.support_sizes[t]))

    def chosen(self, models: Indices) -> "Bundle":
        """A bundle of some of the models, whose numbers ascend."""
        kept = np.isin(self.owners, models)
        changes: dict[str, Any] = {name: getattr(self, name)[kept] for name in _BY_ENTRY}
        changes |= {name: getattr(self, name)[models] for name in _BY_MODEL}
        support = support_of(changes["rows"], changes["signed_alpha"])
        return replace(
            self,
            starts=np.append(0, np.cumsum(np.diff(self.starts)[models])),
            vectors=self.vectors[self.support.searchsorted(support) if self.kernel else models],
            lifted={k: self.lifted[t] for k, t in enumerate(models.tolist()) if t in self.lifted},
            **changes,
        )

    def _separator(self, t: int, support: Indices, coefficients: Floats) -> Separator:
        offset, norm, largest = self.numbers[t, [OFFSET, NORM, LARGEST]].tolist()
        if self.kernel is None:
            return Hyperplane(self.centres[self.centre_of[t]], self.vectors[t], offset)
        anchors = self.vectors[self.support.searchsorted(support)]
        return Expansion(
            self.kernel, anchors, coefficients, offset, norm, largest, self.lifted.get(t)
        )

    def scores(self, X: Matrix) -> Iterator[tuple[slice, Floats]]:
        """Blocks of X's rows, each with a line of scores for every model."""
        width = max(len(self), 0 if sparse.issparse(X) else X.shape[1])
        score = self._linear_scores if self.kernel is None else self._kernel_scorer()
        size = _BLOCK // (width if self.kernel is None else max(width, len(self.support)))
        for block in blocks(X.shape[0], max(size, _FEWEST_ROWS)):
            part = rows_of(X, block)
            check_finite(part, block.start)
            with np.errstate(all="ignore"):
                scores = score(part)
            for t in np.flatnonzero(~np.isfinite(scores).all(axis=1))[:1]:
                finite_scores(self.model(t, np.zeros(2)).separator, part, block.start)
            yield block, scores

    def _offsets_at(self, centre: Floats) -> Floats:
        if self.kernel is not None:
            return self.numbers[:, OFFSET]
        shifts = np.einsum("ij,ij->i", self.vectors, (centre - self.centres)[self.centre_of])
        return np.asarray(self.numbers[:, OFFSET] + shifts)

    @cached_property
    def _linear(self) -> tuple[Floats, Floats, Floats]:
        centre = self.centres[self.centre_of[0]]
        return centre, self._offsets_at(centre), np.ascontiguousarray(self.vectors.T)

    def _linear_scores(self, X: Matrix) -> Floats:
        centre, offsets, columns = self._linear
        if not sparse.issparse(X):
            return np.asarray(self.vectors @ (X - centre).T + offsets[:, None])
        if len(moved := np.flatnonzero(centre)):
            shifted = sparse.csr_array(dense(X[:, moved]) - centre[moved])
            return np.asarray((X * (centre == 0)) @ columns + shifted @ columns[moved] + offsets).T
        return np.asarray(X @ columns + offsets).T

    @cached_property
    def _coefficients(self) -> Matrix:
        """A line for each model, over the support."""
        used, shape = self.signed_alpha != 0, (len(self), len(self.support))
        entries = (self.signed_alpha * self.numbers[self.owners, FACTOR])[used]
        starts = np.append(0, np.cumsum(used))[self.starts]
        matrix = sparse.csr_array(
            (entries, self.support.searchsorted(self.rows[used]), starts), shape
        )
        return matrix.toarray() if 8 * matrix.nnz > math.prod(shape) else matrix

    def _kernel_scorer(self) -> Any:
        assert self.kernel is not None
        fill, offsets = filler(self.kernel, self.vectors), self.numbers[:, OFFSET, None]

        def score(X: Matrix) -> Floats:
            values = np.zeros((X.shape[0], len(self.support)))
            if len(self.lifted) < len(self) and values.size:
                fill(X, values)
            scores = np.asarray(self._coefficients @ values.T + offsets)
            for t, lifted in self.lifted.items():
                scores[t] = lifted.scores(X)
            return scores

        return score


def support_of(rows: Indices, signed_alpha: Floats) -> Indices:
    """The sorted rows that have a multiplier in any entry."""
    return np.flatnonzero(np.bincount(rows[signed_alpha != 0]))
