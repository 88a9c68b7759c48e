"""Choosing the form of each subproblem, in the data's own space or in a kernel's."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.errors import InputError
from qpsvm.memory import require_memory
from qpsvm.qp.settings import Settings
from qpsvm.qp.validation import as_hessian
from qpsvm.svm.hyperplane import Hyperplane, dense, weighted_sum
from qpsvm.svm.inputs import check_finite
from qpsvm.svm.kernels import (
    Expansion,
    Kernel,
    anchors_of,
    evaluate,
    is_known_semidefinite,
    kernel_product,
)
from qpsvm.svm.source import Source
from qpsvm.svm.subproblem import (
    DenseForm,
    Form,
    Frame,
    GramForm,
    SparseForm,
    WorkingSet,
    check_spread,
    condition,
)
from qpsvm.tolerances import LARGE_OFFSET

# Up to this many features, rows are cheap enough to pivot on however few they are.
NARROW = 128
# Sparse data with more features than this goes matrix-free.
_SPARSE_WIDE = 1000
# Sparse solvers are quicker on uncentred rows than on dense ones, up to this share of non-zeros.
_MOSTLY_ZERO = 0.3
_INSTEAD = "use fewer rows or features, or a smaller C"


class Effort(IntEnum):
    """Each step trades speed for accuracy, and is taken when the last one's answer fails."""

    QUICK = 0  # inner products, where they are faster
    CAREFUL = 1  # orthogonal factors of the rows, centred on the support
    AGAIN = 2  # the same, from that better answer
    COLD = 3  # single pivots from zero, on unrotated rows


class LinearSpace(NamedTuple):
    """The features as they are."""

    source: Source
    intercept: bool
    is_sparse: bool
    external: bool

    def first_size(self) -> int:
        """How many rows to begin with."""
        count, width = self.source.shape
        if self.is_sparse and width > _SPARSE_WIDE and not self.external:
            return count
        if width <= NARROW:
            return 24 * (min(width, 40) + 8)
        # With more features than rows, most rows are likely to be support vectors.
        return min(count, 2048) if count <= width and not self.external else 256

    def form(self, working: WorkingSet, effort: Effort, settings: Settings) -> Form:
        """Condition the working set."""
        fetched = self.source.fetch(working.rows)
        block = fetched.gathered()
        if not self.is_sparse:
            block = dense(block)
        count, width = block.shape
        if (
            width > max(count, NARROW)
            and effort == Effort.QUICK
            and not self.is_sparse
            and not self.external
            and not working.pools
        ):
            return self._gram_form(block, working)
        if (
            self.external
            and not self.is_sparse
            and np.count_nonzero(block) < _MOSTLY_ZERO * block.size
        ):
            block = sparse.csr_array(block)
        centre = self._centre(block, working)
        means = [
            weighted_sum(fetched.X, pool.rows, pool.shares, centre)[0] for pool in working.pools
        ]
        if sparse.issparse(block):
            return self._from_sparse(block, means, centre, working, effort, settings)
        if means:
            return self._dense_form(
                np.vstack([block - centre, *means]), None, Frame(centre), working, effort
            )
        return self._dense_form(block, centre, Frame(centre), working, effort)

    def _centre(self, block: Matrix, working: WorkingSet) -> Floats:
        """The mean of the support if it is known, and of all rows if not.

        Sparse rows are centred only in columns that sit far from zero, and so have no zeros.
        """
        count, width = block.shape
        if not self.intercept:
            return np.zeros(width)
        weights = np.ones(count) if working.start is None else working.start[:count]
        weights = (
            weights / weights.sum() if 0 < weights.sum() < np.inf else np.full(count, 1 / count)
        )
        if not sparse.issparse(block):
            # Measuring from a row keeps a constant column exactly constant.
            origin = block[weights.argmax()]
            return np.asarray(origin + weighted_sum(block, np.arange(count), weights, origin)[0])
        centre = np.zeros(width)
        full = np.flatnonzero(np.bincount(block.indices, minlength=width) == count)
        if len(full):
            part = dense(block[:, full])
            far = np.abs(part[0]) > LARGE_OFFSET * np.ptp(part, axis=0)
            centre[full[far]] = self._centre(part, working)[far]
        return centre

    def _from_sparse(
        self,
        block: Matrix,
        means: list[Floats],
        centre: Floats,
        working: WorkingSet,
        effort: Effort,
        settings: Settings,
    ) -> Form:
        block = sparse.vstack(
            [
                sparse.csr_array(
                    (block.data - centre[block.indices], block.indices, block.indptr), block.shape
                ),
                *(sparse.csr_array(mean[None]) for mean in means),
            ],
            format="csr",
        )
        used = np.bincount(block.indices, minlength=block.shape[1]) > 0
        used[0] = True
        columns = np.flatnonzero(used)
        renumbered = (np.cumsum(used) - 1).astype(block.indices.dtype)[block.indices]
        block = sparse.csr_array(
            (block.data, renumbered, block.indptr), (block.shape[0], len(columns))
        )
        frame = Frame(centre, columns)
        wide = self.source.shape[1] > _SPARSE_WIDE and effort == Effort.QUICK
        if (
            self.external
            and effort < Effort.COLD
            and len(columns) > _SPARSE_WIDE
            or wide
            and not self.external
        ):
            self._check(block.data)
            return SparseForm(block, working.signs, self.intercept, frame, settings)
        _require_dense(*block.shape)
        return self._dense_form(dense(block), None, frame, working, effort)

    def _dense_form(
        self, block: Floats, shift: Floats | None, frame: Frame, working: WorkingSet, effort: Effort
    ) -> DenseForm:
        count, width = block.shape
        _require_dense(count, width)
        shift = np.zeros(width) if shift is None else shift
        if width > max(count, NARROW) and effort < Effort.COLD:
            self._check(block)
            basis, triangle = np.linalg.qr((block - shift).T)
            block, shift, width = dense(triangle.T), np.zeros(count), count
            frame = frame._replace(basis=basis)
        rows = np.empty((count, width + self.intercept))
        spread = condition(block, working.signs, shift, rows)
        self._check(np.array(spread))
        check_spread(spread, rows[:, :width])
        return DenseForm(rows, abs(rows[0, -1]) if self.intercept else 0.0, frame)

    def _gram_form(self, block: Floats, working: WorkingSet) -> Form:
        count = len(block)
        _require_dense(count, count)
        shifted = block
        gram = block @ block.T
        if self.intercept and not gram.mean() * (1 + LARGE_OFFSET**-2) < gram.diagonal().mean():
            shifted = block - block[0]
            gram = shifted @ shifted.T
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

        return GramForm(gram, working.signs, self.intercept, expand)

    def _check(self, summary: Floats) -> None:
        if not np.isfinite(summary).all():
            self.source.check_finite()


class KernelSpace(NamedTuple):
    """The features of a kernel, reached through inner products."""

    source: Source
    intercept: bool
    kernel: Kernel
    external: bool

    def first_size(self) -> int:
        """How many rows to begin with."""
        return 256 if self.external else 512

    def form(self, working: WorkingSet, effort: Effort, settings: Settings) -> Form:
        """Compute the working set's kernel matrix."""
        count = len(working.signs)
        what = f"the kernel matrix of {count:,} working rows"
        if self.external:
            require_memory(160 * count**2, f"an external backend on {what}", 'use backend="auto"')
        require_memory(32 * count**2, what, _INSTEAD)
        X = self.source.fetch(working.rows).X
        gram = self.matrix(X, working.rows)
        largest = float(gram.diagonal().max())
        if working.pools:
            gram = self._with_pools(X, gram, working)

        def expand(multipliers: Floats, offset: float, at_mean: float, norm: float) -> Expansion:
            rows, alpha = working.spread(multipliers)
            coefficients = alpha * self.source.fetch(rows).signs
            anchors = anchors_of(self.kernel, X, rows)
            return Expansion(self.kernel, anchors, coefficients, offset - at_mean, norm, largest)

        return GramForm(gram, working.signs, self.intercept, expand)

    def matrix(self, X: Matrix, rows: Indices) -> Floats:
        """The kernel among `rows`, refused unless it is symmetric and positive semidefinite."""
        self.source.check_finite()
        gram = evaluate(self.kernel, X[rows], anchors_of(self.kernel, X, rows))
        if is_known_semidefinite(self.kernel) and np.isfinite(gram.diagonal()).all():
            return gram
        try:
            return np.asarray(as_hessian(gram))
        except InputError as error:
            raise InputError(
                f"the kernel matrix K of {len(rows)} of the rows is refused: {error}"
            ) from None

    def _with_pools(self, X: Matrix, gram: Floats, working: WorkingSet) -> Floats:
        count = len(gram)
        whole = np.empty((len(working.signs),) * 2)
        whole[:count, :count] = gram
        for i, pool in enumerate(working.pools):
            anchors = anchors_of(self.kernel, X, pool.rows)

            def against(
                rows: Indices, anchors: Matrix = anchors, shares: Floats = pool.shares
            ) -> Floats:
                return kernel_product(self.kernel, X[rows], anchors, shares)

            earlier = [other.shares @ against(other.rows) for other in working.pools[: i + 1]]
            line = np.concatenate([against(working.rows), earlier])
            whole[count + i, : len(line)] = whole[: len(line), count + i] = line
        return whole


Space = LinearSpace | KernelSpace


def _require_dense(count: int, width: int) -> None:
    what = f"factoring {count:,} working rows of {width:,} features"
    require_memory(32 * count * width, what, _INSTEAD)
