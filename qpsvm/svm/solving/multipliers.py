"""A kernel's multipliers on every row, with the slopes that say which to move next."""

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Indices
from qpsvm.blocked.panels import check_deadline
from qpsvm.errors import InputError
from qpsvm.svm.data.source import rows_of
from qpsvm.svm.fitted.kernels import anchors_of, is_known_semidefinite, kernel_product, operand
from qpsvm.svm.spaces.kernel import KernelSpace
from qpsvm.threads import blocks

# The clock is read after this many multiply-adds: about a tenth of a second.
_WORK_PER_CHECK = 1 << 32
# A row counts as near the margin within this share of the worst violation.
_NEAR = 0.3


class Multipliers:
    """`alpha` lies in [0, `upper`]. `ridges` are the squared hinge's additions to the diagonal.

    A row's slope is the b that would put it on the margin. Its `urgency` is how far it is on the
    side of the margin that its multiplier rules out, with b at `offset`.
    """

    def __init__(self, space: KernelSpace, upper: Floats, ridges: Floats, budget: float) -> None:
        self.space, self.upper, self.ridges = space, upper, ridges
        self.signs, X = space.source.signs.astype(float), space.source.X
        fits = 32 * X.shape[0] * X.shape[1] <= budget and is_known_semidefinite(space.kernel)
        self._points = operand(X) if fits else X
        self._random = np.random.default_rng(0)
        self.clear()

    def clear(self) -> None:
        """Return to 0."""
        self.alpha, self.slopes = np.zeros(len(self.upper)), self.signs.copy()
        self._rank()

    def move(self, rows: Indices, alpha: Floats, deadline: float) -> None:
        """Set some multipliers. If it raises OutOfTime, nothing has changed."""
        changed = alpha != self.alpha[rows]
        rows, alpha = rows[changed], alpha[changed]
        changes, X = (alpha - self.alpha[rows]) * self.signs[rows], self._points
        anchors, falls = anchors_of(self.space.kernel, X, rows), np.empty(X.shape[0])
        each = 64 + (8 * X.nnz // X.shape[0] if sparse.issparse(X) else X.shape[1])
        for block in blocks(X.shape[0], _WORK_PER_CHECK // (each * len(rows) + 1)):
            check_deadline(deadline)
            falls[block] = kernel_product(self.space.kernel, rows_of(X, block), anchors, changes)
            self.space.source.meter.advance(block.stop - block.start)
        if not np.isfinite(falls).all():
            raise InputError("the scores are not finite in float64; check the kernel's values")
        self.slopes -= falls
        self.slopes[rows] -= self.ridges[rows] * changes
        self.alpha[rows] = alpha
        self._rank()

    def scores(self) -> Floats:
        """Each row's signed score, as the moves have left it. Rows with no weight score ∞."""
        scores = 1 - self.signs * (self.slopes - self.offset) - self.ridges * self.alpha
        return np.where(self.upper > 0, scores, np.inf)

    def refresh(self, scores: Floats) -> None:
        """The reverse, from scores that are free of the moves' rounding."""
        shortfalls = np.where(self.upper > 0, 1 - scores - self.ridges * self.alpha, 0.0)
        self.slopes = self.offset + self.signs * shortfalls
        self._rank()

    @property
    def objective(self) -> float:
        """The dual's."""
        return float(self.alpha @ (1 + self.signs * self.slopes)) / 2

    def choose(self, kept: Array, wanted: int, random_share: float) -> Indices:
        """The rows `kept`, and `wanted` more: the most urgent each way, and some at random.

        The most urgent rows tend to be neighbours, and a few of them would mend them all.
        """
        chosen = kept.copy()
        if random_share:
            near = np.flatnonzero((self.urgency > -_NEAR * self.urgency.max()) & (self.alpha == 0))
            drawn = int(
                random_share * min(wanted, np.count_nonzero(self.urgency > 0) / 2, len(near))
            )
            chosen[self._random.choice(near, drawn)] = True
            wanted -= drawn
        for gains in self._rising, self._falling:
            gains, half = np.where(chosen, -np.inf, gains), min(wanted // 2 + 1, len(gains))
            top = np.argpartition(gains, -half)[-half:]
            chosen[top[gains[top] > -np.inf]] = True
        return np.flatnonzero(chosen)

    def _rank(self) -> None:
        below, above, positive = self.alpha < self.upper, self.alpha > 0, self.signs > 0
        self._rising = np.where(positive & below | ~positive & above, self.slopes, -np.inf)
        self._falling = np.where(positive & above | ~positive & below, -self.slopes, -np.inf)
        self.is_free, self.offset = below & above, 0.0
        self.free = int(np.count_nonzero(self.is_free))
        if self.space.intercept and self.free:
            middle = self.free // 2
            self.offset = float(np.partition(self.slopes[self.is_free], middle)[middle])
        elif self.space.intercept:
            self.offset = float(self._rising.max() - self._falling.max()) / 2
        self.urgency: Floats = np.maximum(self._rising - self.offset, self._falling + self.offset)
