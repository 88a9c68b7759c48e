"""Sizing and conditioning working sets in the data's own features."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.blocked.panels import check_deadline, inner_products
from qpsvm.blocked.span import rows_in_span
from qpsvm.memory import require_memory
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.source import Source
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense, weighted_sum
from qpsvm.svm.solving.subproblem import Effort, WorkingSet, rows_for_gram
from qpsvm.svm.spaces.forms import (
    DenseForm,
    Form,
    Frame,
    GramForm,
    SparseForm,
    check_spread,
    condition,
    has_far_rows,
)
from qpsvm.threads import blocks
from qpsvm.tolerances import LARGE_OFFSET
from qpsvm.tuning import (
    HARD_GRAM_ROWS,
    MATRIX_FREE_WIDTH,
    MOSTLY_ZERO,
    PIVOTED_SIZE,
    SOFT_GRAM_ROWS,
)

# Sparse inner products to take between looks at the clock: about a tenth of a second.
_SPARSE_PRODUCTS = 1 << 21
# A soft margin begins on this many numbers. Fewer would misplace too many rows to be worth it.
_SOFT_SAMPLE = 1 << 20
_MOST_SCREENED = 1 << 24


class LinearSpace(NamedTuple):
    """The features as they are. `external` says that a backend other than ours will solve."""

    source: Source
    intercept: bool
    is_sparse: bool
    soft: bool
    external: bool

    @property
    def has_one_form(self) -> bool:
        """Whether `form` is the same for every effort."""
        return False

    def first_size(self) -> int:
        """How many rows to begin with."""
        count, width = self.source.shape
        if self.external:
            return 2048 if self.soft else 256 + 8 * min(width, 32)
        if self._is_matrix_free():
            return count
        if self.soft:
            return max(_SOFT_SAMPLE // (width + 32), 2048)
        if width <= PIVOTED_SIZE:
            return 24 * (min(width, 40) + 8)
        if count <= width:  # Most rows are likely to be support vectors.
            return min(count, 2048)
        return PIVOTED_SIZE if self._needs_thrift() else 2 * PIVOTED_SIZE

    def rows_to_keep(self, free: int, before: int, count: int) -> float:
        """How many of `count` rows to work on, when `before` rows had `free` on the margin."""
        width = self.source.shape[1]
        expected = min(free * (count / before) ** min(free / before, 1.0), width + 1)
        if self.soft:
            # About √(free / before) of the rows change sides when the rest are brought in.
            return 4 * count * math.sqrt(expected / before)
        multiple = min(max(math.sqrt(count / expected), 3.0), 24.0 if self.external else 32.0)
        if width <= PIVOTED_SIZE:  # Rows are cheap to keep, and passes dear.
            return expected * multiple
        if expected > width / 2 and not self.external:  # The guesses soon shed spare rows.
            return expected * max(multiple, 12 * (count > before))
        return rows_for_gram(free, before, count)

    def spare_rows(self, free: int, missed: int) -> float:
        """How many rows besides the support to keep, after a full pass has `missed` some."""
        return 16 + free / 8 + missed if self._needs_thrift() and not self.soft else math.inf

    def form(self, working: WorkingSet, effort: Effort, settings: Settings) -> Form:
        """Condition the working set."""
        fetched = self.source.fetch(working.rows)
        if self._reads_in_place(fetched.X, working, effort):
            centre = self._dense_centre(fetched.X, fetched.at, working, effort)
            return self._conditioned(fetched.X, fetched.at, centre, Frame(centre), working)
        block = fetched.gathered() if self.is_sparse else dense(fetched.gathered())
        if not self.is_sparse:
            if self.external and np.count_nonzero(block) < MOSTLY_ZERO * block.size:
                block = sparse.csr_array(block)
            elif self._suits_gram(working, effort):
                return self._gram_form(block, working, settings)
        centre = self._centre(block, working, effort)
        means = [weighted_sum(fetched.X, p.rows, p.shares, centre)[0] for p in working.pools]
        if not sparse.issparse(block):
            shift = np.zeros_like(centre) if means else centre
            block = np.vstack([block - centre, *means]) if means else block
            return self._dense_form(block, shift, Frame(centre), working, effort)
        block, frame = _used_columns(block, centre, means)
        if self._stays_sparse(block.shape[1], effort):
            self._check(block.data)
            return SparseForm(block, working, self.intercept, frame, settings)
        wide = block.shape[1] > max(block.shape[0], MATRIX_FREE_WIDTH)
        if effort == Effort.CAREFUL and wide and not self.external:
            return self._sparse_gram_form(block, frame, working, settings)
        _require_dense(*block.shape)
        return self._dense_form(dense(block), np.zeros(block.shape[1]), frame, working, effort)

    def has_far_rows(self, working: WorkingSet) -> bool:
        """Whether some of these rows lie far beyond the others, and they are few enough to look."""
        few = len(working.rows) * self.source.shape[1] <= _MOST_SCREENED
        return few and has_far_rows(dense(self.source.fetch(working.rows).gathered()))

    def _reads_in_place(self, X: Matrix, working: WorkingSet, effort: Effort) -> bool:
        """Whether the rows need only conditioning, which can gather them as it goes."""
        plain = type(X) is np.ndarray and X.dtype == np.float64 and X.flags.carray
        tall = X.shape[1] <= len(working.rows) and not self._suits_gram(working, effort)
        return plain and tall and not (self.external or working.pools)

    def _needs_thrift(self) -> bool:
        """Whether a working row costs so much more than scoring one that spare rows do not pay."""
        count, width = self.source.shape
        return width > PIVOTED_SIZE and count <= 4 * width

    def _is_matrix_free(self) -> bool:
        return self.is_sparse and self.source.shape[1] > MATRIX_FREE_WIDTH

    def _stays_sparse(self, width: int, effort: Effort) -> bool:
        if self.external:
            return effort <= Effort.QUICK or (width > MATRIX_FREE_WIDTH and effort < Effort.AGAIN)
        return effort <= Effort.QUICK and self._is_matrix_free()

    def _suits_gram(self, working: WorkingSet, effort: Effort) -> bool:
        width = self.source.shape[1]
        quick = effort <= Effort.QUICK and not self.external and not working.pools
        rows_per_feature = SOFT_GRAM_ROWS if self.soft else HARD_GRAM_ROWS
        return quick and width > max(len(working.rows) / rows_per_feature, PIVOTED_SIZE)

    def _centre(self, block: Matrix, working: WorkingSet, effort: Effort) -> Floats:
        """Sparse rows are centred only in columns that have no zeros, and sit away from them."""
        count, width = block.shape
        if not sparse.issparse(block):
            return self._dense_centre(block, np.arange(count), working, effort)
        centre = np.zeros(width)
        if not self.intercept:
            return centre
        full = np.flatnonzero(np.bincount(block.indices, minlength=width) == count)
        if len(full):
            part = dense(block[:, full])
            middle = np.median(part, axis=0)  # One outlying row must not hide an offset.
            far = np.abs(middle) > LARGE_OFFSET * np.median(np.abs(part - middle), axis=0)
            far |= np.abs(part[0]) > np.ptp(part, axis=0)
            centre[full[far]] = self._centre(part, working, effort)[far]
        return centre

    def _dense_centre(self, X: Floats, at: Indices, working: WorkingSet, effort: Effort) -> Floats:
        """The mean of the support if it is known, and of all X[at] if not. In haste, one row."""
        if not self.intercept:
            return np.zeros(X.shape[1])
        if effort == Effort.COLD and has_far_rows(X[at]):
            return np.asarray(np.median(X[at], axis=0))
        weights = np.ones(len(at))
        if working.start is not None and 0 < working.start[: len(at)].sum() < np.inf:
            weights = working.start[: len(at)]
        # Measuring from a row keeps a constant column exactly constant.
        origin = X[at[weights.argmax()]]
        if (
            effort <= Effort.QUICK
            and X.shape[1] <= PIVOTED_SIZE
            and not (self.soft or self.external)
        ):
            return np.array(origin)
        used = np.flatnonzero(weights)
        shares = weights[used] / weights.sum()
        return np.asarray(origin + weighted_sum(X, at[used], shares, origin)[0])

    def _dense_form(
        self, block: Floats, shift: Floats, frame: Frame, working: WorkingSet, effort: Effort
    ) -> DenseForm:
        count, width = block.shape
        if width > max(count, PIVOTED_SIZE) and effort < Effort.COLD:
            _require_dense(count, width)
            self._check(block)
            block, unrotate = rows_in_span(block - shift, self.source.meter.deadline)
            shift, frame = np.zeros(count), frame._replace(unrotate=unrotate)
        return self._conditioned(block, None, shift, frame, working)

    def _conditioned(
        self, X: Floats, at: Indices | None, shift: Floats, frame: Frame, working: WorkingSet
    ) -> DenseForm:
        count, width = len(working.signs), X.shape[1]
        _require_dense(count, width)
        rows = np.empty((count, width + self.intercept))
        spread = condition(X, at, working.signs, shift, rows)
        if not math.isfinite(spread):
            self.source.check_finite()
        check_spread(spread, rows[:, :width])
        return DenseForm(rows, abs(rows[0, -1]) if self.intercept else 0.0, frame)

    def _gram_form(self, block: Floats, working: WorkingSet, settings: Settings) -> GramForm:
        _require_gram(len(block))
        shifted, gram = block, inner_products(block, settings.deadline)
        if self.intercept and not gram.mean() * (1 + LARGE_OFFSET**-2) < gram.diagonal().mean():
            shifted = block - block[0]
            gram = inner_products(shifted, settings.deadline)
        self._check(gram.diagonal())
        check_spread(math.sqrt(gram.diagonal().mean()), shifted)
        # One of the rows serves as the centre, which saves a pass over them.
        centre = block[0].copy() if self.intercept else np.zeros(block.shape[1])
        at_centre = gram[0] * working.signs

        def expand(multipliers: Floats, offset: float, at_mean: float, norm: float) -> Hyperplane:
            support = np.flatnonzero(multipliers)
            w = weighted_sum(block, support, (multipliers * working.signs)[support], centre)[0]
            moved = float(at_centre @ multipliers) - at_mean if self.intercept else 0.0
            return Hyperplane(centre, w, offset + moved)

        return GramForm(gram, working, self.intercept, expand, settings, block.shape[1])

    def _sparse_gram_form(
        self, block: Matrix, frame: Frame, working: WorkingSet, settings: Settings
    ) -> Form:
        _require_gram(count := block.shape[0])
        gram, columns = np.empty((count, count)), block.T.tocsr()
        for panel in blocks(count, _SPARSE_PRODUCTS // count):
            if panel.start:
                check_deadline(settings.deadline)
            gram[panel] = dense(block[panel] @ columns)

        def expand(multipliers: Floats, offset: float, at_mean: float, norm: float) -> Hyperplane:
            return frame.hyperplane(block.T @ (multipliers * working.signs), offset - at_mean)

        return GramForm(gram, working, self.intercept, expand, settings)

    def _check(self, summary: Floats) -> None:
        if not np.isfinite(summary).all():
            self.source.check_finite()


def _used_columns(block: Matrix, centre: Floats, means: list[Floats]) -> tuple[Matrix, Frame]:
    """Sparse rows less their centre, with `means` below them and without empty columns."""
    values = block.data - centre[block.indices] if centre.any() else block.data
    block = sparse.csr_array((values, block.indices, block.indptr), block.shape)
    if means:
        block = sparse.vstack([block, sparse.csr_array(np.array(means))], format="csr")
    used = np.zeros(block.shape[1], bool)
    used[block.indices] = used[0] = True
    columns = np.flatnonzero(used)
    if not used.all():
        renumbered = (np.cumsum(used, dtype=block.indices.dtype) - 1)[block.indices]
        shape = (block.shape[0], len(columns))
        block = sparse.csr_array((block.data, renumbered, block.indptr), shape)
    return block, Frame(centre, columns)


def _require_gram(count: int) -> None:
    what = f"factoring the inner products of {count:,} working rows"
    require_memory(32 * count**2, what, "use fewer rows, or a smaller C")


def _require_dense(count: int, width: int) -> None:
    what = f"factoring {count:,} working rows of {width:,} features"
    require_memory(32 * count * width, what, "use fewer rows or features, or a smaller C")
