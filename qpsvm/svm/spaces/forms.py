"""The SVM on a working set, conditioned for a solver.

Only shifts, rotations and one common scale leave the answer as it is. Each form signs its rows and
appends the constant `lift` for the intercept; they differ in how they hold them.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.activeset.blockwise.gram import Gram
from qpsvm.activeset.blockwise.sparse_rows import SparseRows
from qpsvm.arrays import Array, Floats, Indices, Matrix, Signs
from qpsvm.blocked.span import rows_of_gram
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import assign_centred, squared_distance
from qpsvm.errors import InputError
from qpsvm.qp.settings import Settings
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.proof.checker import Separator
from qpsvm.svm.solving.subproblem import WorkingSet
from qpsvm.tolerances import FAR_ROW, LARGEST_SPREAD, SMALLEST_SPREAD

# The mean of this many rows places the centre well enough.
_CENTRING_ROWS = 128


class Frame(NamedTuple):
    """How a subproblem's coordinates sit in the data's: centred, some columns, then rotated."""

    centre: Floats
    columns: Indices | None = None
    unrotate: Callable[[Floats], Floats] = np.copy

    def hyperplane(self, w: Floats, offset: float) -> Hyperplane:
        """The data's hyperplane for one in these coordinates."""
        w = self.unrotate(w)
        if self.columns is not None:
            w, part = np.zeros(len(self.centre)), w
            w[self.columns] = part
        return Hyperplane(self.centre, w, offset)


class DenseForm:
    """Dense rows, for the pivot loop."""

    def __init__(self, rows: Floats, lift: float, frame: Frame) -> None:
        self.rows, self.lift, self.frame = rows, lift, frame

    def separator(self, multipliers: Floats, w: Floats | None, offset: float) -> Separator:
        """The data's separator for a solution here. `w` is better than its multipliers' sum."""
        assert w is not None
        return self.frame.hyperplane(w, offset)


class SparseForm:
    """Sparse rows, for the matrix-free route and for sparse backends."""

    def __init__(
        self, block: Matrix, working: WorkingSet, intercept: bool, frame: Frame, settings: Settings
    ) -> None:
        spread = math.sqrt(block.data @ block.data / block.shape[0])
        check_spread(spread, block.data)
        # A lift that is small beside the rows keeps coordinate descent quick.
        self.lift = (spread / 2 or 1.0) if intercept else 0.0
        values, columns, starts = block.data, block.indices, block.indptr
        if intercept:  # Several times quicker than hstack.
            values = np.insert(values, starts[1:], self.lift)
            columns = np.insert(columns, starts[1:], block.shape[1])
            starts = starts + np.arange(len(starts))
            starts = starts.astype(columns.dtype) if starts[-1] < 2**31 else starts
        values = values * np.repeat(working.signs, np.diff(starts))
        shape = (block.shape[0], block.shape[1] + intercept)
        self.rows = sparse.csr_array((values, columns, starts), shape)
        self.frame, self.width = frame, block.shape[1]
        self.geometry = SparseRows(self.rows, settings)

    def separator(self, multipliers: Floats, w: Floats | None, offset: float) -> Separator:
        """The data's separator for a solution here."""
        w = self.geometry.image(multipliers)[: self.width] if w is None else w
        return self.frame.hyperplane(w, offset)


class GramForm:
    """Inner products alone, for a kernel or for wide data. It overwrites `gram`.

    `expand` builds the data's separator from the multipliers, the score at the rows' centre, that
    centre's inner product with w, and ‖w‖. `rank` bounds the matrix's rank. `suits_blocks`
    turns False once block pivoting has given up on it.
    """

    def __init__(
        self,
        gram: Floats,
        working: WorkingSet,
        intercept: bool,
        expand: Callable[[Floats, float, float, float], Separator | None],
        settings: Settings,
        rank: float = math.inf,
    ) -> None:
        self.signs, self.expand, self.rank = working.signs, expand, rank
        some = slice(None, None, 1 + len(gram) // _CENTRING_ROWS)
        self.means = gram[some].mean(axis=0) if intercept else np.zeros(len(gram))
        at_centre = float(self.means[some].mean())
        variance = max(float(gram.diagonal().mean() - 2 * self.means.mean()) + at_centre, 0.0)
        self.lift = (math.sqrt(variance) / 2 or 1.0) if intercept else 0.0
        sign_gram(gram, self.means, at_centre + self.lift**2, working.signs)
        self.matrix, self.suits_blocks = gram, True
        self.geometry = Gram(gram, settings)

    @cached_property
    def rows(self) -> Floats:
        """Rows with these inner products, to rounding."""
        rows = rows_of_gram(self.matrix, self.geometry.settings.deadline)
        return np.column_stack([rows, self.lift * self.signs]) if self.lift else rows

    def separator(self, multipliers: Floats, w: Floats | None, offset: float) -> Separator | None:
        """The data's separator for balanced multipliers. A `w` here has no meaning there."""
        norm = math.sqrt(max(float(multipliers @ self.geometry.times(multipliers)), 0.0))
        at_mean = float((multipliers * self.signs) @ self.means)
        return self.expand(multipliers, offset, at_mean, norm)


Form = DenseForm | SparseForm | GramForm


def has_far_rows(X: Floats) -> bool:
    """Whether some rows lie far beyond the others."""
    return far_row_shrinks(X - np.median(X, axis=0)) is not None


def far_row_shrinks(rows: Floats) -> Floats | None:
    """Factors that bring rows far beyond the others in to a typical size, if there are any."""
    sizes = np.abs(rows).max(axis=1, initial=0.0)
    typical = np.quantile(sizes[sizes > 0], 0.5, method="lower") if sizes.any() else 0.0
    far = sizes > FAR_ROW * typical
    return typical / np.where(far, sizes, typical) if far.any() else None


def check_spread(spread: float, values: Array) -> None:
    """Refuse finite, varying `values` whose squares leave the range of float64."""
    if spread > LARGEST_SPREAD or (spread < SMALLEST_SPREAD and values.any()):
        raise InputError(
            f"X's values spread over {np.abs(values).max():.1e}, outside the range from "
            f"{SMALLEST_SPREAD:g} to {LARGEST_SPREAD:g} that can be squared; rescale X"
        )


@compiled
def condition(X: Floats, at: Indices | None, signs: Signs, centre: Floats, rows: Floats) -> float:
    """Centre and sign X[at], or else all of X, and return those rows' RMS length.

    A spare column gets that constant. It adds a multiple of yyᵀ to Q, which is 0 on the equality
    yᵀλ = 0 and makes Q definite there.
    """
    count, width = len(rows), X.shape[1]
    squares = 0.0
    for i in range(count):
        point = X[i] if at is None else X[at[i]]
        assign_centred(rows[i][:width], 1.0 * signs[i], point, centre)
        squares += squared_distance(point, centre)
    spread = math.sqrt(squares / count)
    if rows.shape[1] > width:
        for i in range(count):
            rows[i, width] = signs[i] * (spread if spread > 0 else 1.0)
    return spread


@compiled
def sign_gram(gram: Floats, means: Floats, constant: float, signs: Signs) -> None:
    """Centre inner products by their `means`, add a constant, and sign them."""
    for i in range(len(gram)):
        row, shift, sign = gram[i], constant - means[i], 1.0 * signs[i]
        for j in range(len(row)):
            row[j] = (row[j] - means[j] + shift) * (sign * signs[j])
