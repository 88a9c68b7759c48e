"""Sizing and conditioning working sets in a kernel's features."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Indices
from qpsvm.memory import Recycled, require_memory
from qpsvm.qp.curvature import check_semidefinite
from qpsvm.qp.settings import Settings
from qpsvm.qp.validation import as_symmetric
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.kernels import (
    Kernel,
    anchors_of,
    fill_gram,
    filler,
    is_known_semidefinite,
    operand,
)
from qpsvm.svm.solving.subproblem import Effort, WorkingSet, rows_for_gram
from qpsvm.svm.spaces.forms import Form, GramForm
from qpsvm.threads import blocks

# Bytes for each entry of the working set's kernel matrix, factors and copies included.
_OWN_BYTES, _EXTERNAL_BYTES = 32, 160
# The working set's matrix is computed this many rows at a time.
_STRIP = 128
# Compiled code computes this many values in about a tenth of a second.
_UNINTERRUPTED = 1 << 27


class KernelSpace(NamedTuple):
    """The features of a kernel, reached through inner products."""

    source: ArraySource
    intercept: bool
    kernel: Kernel
    external: bool
    memory: Recycled

    @property
    def has_one_form(self) -> bool:
        """Whether `form` is the same for every effort."""
        return True

    def first_size(self) -> int:
        """How many rows to begin with."""
        return 256 if self.external else 512

    def rows_to_keep(self, free: int, before: int, count: int) -> float:
        """How many of `count` rows to work on, when `before` rows had `free` on the margin."""
        total = self.source.shape[0]
        if self.external and before < total:
            # Each larger sample would take it seconds, so do not wait for the one that cannot fit.
            _require_external(min(round(rows_for_gram(free, before, total)), total))
        return rows_for_gram(free, before, count)

    def spare_rows(self, free: int, missed: int) -> float:
        """How many rows besides the support to keep, after a full pass has `missed` some."""
        return 128 + 0.75 * free + 2 * missed

    def form(self, working: WorkingSet, effort: Effort, settings: Settings) -> Form:
        """Compute the working set's kernel matrix."""
        count = len(working.signs)
        if self.external:
            _require_external(count)
        what = f"the whole kernel matrix of {count:,} working rows"
        require_memory(
            _OWN_BYTES * count**2, what, "use fewer rows, a smaller gamma or a smaller C"
        )
        X = self.source.fetch(working.rows).X
        gram = self.matrix(working.rows)
        roots = np.sqrt(np.maximum(gram.diagonal(), 0.0))

        def expand(multipliers: Floats, offset: float, at_mean: float, norm: float) -> Expansion:
            rows, alpha = working.spread(multipliers)
            coefficients = alpha * self.source.fetch(rows).signs
            anchors = anchors_of(self.kernel, X, rows)
            largest = float(roots.max() * (roots @ multipliers) / (multipliers.sum() or 1.0))
            return Expansion(self.kernel, anchors, coefficients, offset - at_mean, norm, largest)

        return GramForm(gram, working, self.intercept, expand, settings)

    def matrix(self, rows: Indices, border: int = 0) -> Floats:
        """The kernel among `rows`, refused unless it is symmetric and positive semidefinite.

        It has `border` more rows and columns, left for the caller to fill. Earlier ones lapse.
        """
        self.source.check_finite()
        fetched = self.source.fetch(rows)
        X, count = fetched.X, len(rows)
        whole, trusted = self.memory.square(count + border), is_known_semidefinite(self.kernel)
        points = operand(fetched.gathered()) if trusted else None
        is_filled = trusted and count**2 <= _UNINTERRUPTED and fill_gram(self.kernel, points, whole)
        if is_filled and np.isfinite(whole.diagonal()[:count]).all():
            return whole
        fill = filler(self.kernel, anchors_of(self.kernel, X, rows) if points is None else points)
        gram, spare = whole[:count, :count], np.empty(_STRIP * count)
        self.source.meter.begin_pass()
        for strip in blocks(count, _STRIP):
            self.source.meter.check_time()
            # Any other kernel's symmetry has to be seen.
            known, end = (strip.start, strip.stop) if trusted else (0, count)
            values = spare[: (strip.stop - strip.start) * end].reshape(-1, end)
            fill(X[rows[strip]] if points is None else points[strip], values)
            gram[strip, :end], gram[:known, strip] = values, values[:, :known].T
        if not (trusted and np.isfinite(gram.diagonal()).all()):
            gram[:] = as_symmetric(gram, "the kernel matrix")
            check_semidefinite(gram, "the kernel matrix", self.source.meter.deadline)
        return whole


def _require_external(count: int) -> None:
    what = f"an external backend, on the whole kernel matrix of about {count:,} working rows,"
    require_memory(_EXTERNAL_BYTES * count**2, what, 'use backend="active_set", or fewer rows')
