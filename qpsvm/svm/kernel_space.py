"""Sizing and conditioning working sets in a kernel's features."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.memory import require_memory
from qpsvm.qp.settings import Settings
from qpsvm.qp.validation import as_hessian
from qpsvm.svm.forms import Form, GramForm
from qpsvm.svm.kernels import (
    Expansion,
    Kernel,
    anchors_of,
    evaluate,
    is_known_semidefinite,
    kernel_product,
)
from qpsvm.svm.source import Source
from qpsvm.svm.subproblem import Effort, WorkingSet, rows_for_gram

# Bytes for each entry of the working set's kernel matrix, factors and copies included.
_OWN_BYTES, _EXTERNAL_BYTES = 32, 160
# Up to this many support vectors all stay in the working set, with or without slack.
UNPOOLED = 4000


class KernelSpace(NamedTuple):
    """The features of a kernel, reached through inner products."""

    source: Source
    intercept: bool
    kernel: Kernel
    external: bool

    def first_size(self) -> int:
        """How many rows to begin with."""
        return 256 if self.external else 512

    def rows_to_keep(self, free: int, before: int, count: int) -> float:
        """How many of `count` rows to work on, when `before` rows had `free` on the margin."""
        return rows_for_gram(free, before, count)

    def form(self, working: WorkingSet, effort: Effort, settings: Settings) -> Form:
        """Compute the working set's kernel matrix."""
        count = len(working.signs)
        what = f"the whole kernel matrix of {count:,} working rows"
        if self.external:
            instead = 'use backend="active_set", or fewer rows'
            require_memory(_EXTERNAL_BYTES * count**2, f"an external backend, on {what},", instead)
        require_memory(
            _OWN_BYTES * count**2, what, "use fewer rows, a smaller gamma or a smaller C"
        )
        X = self.source.fetch(working.rows).X
        gram = self.matrix(working.rows)
        largest = float(gram.diagonal().max())

        def expand(multipliers: Floats, offset: float, at_mean: float, norm: float) -> Expansion:
            rows, alpha = working.spread(multipliers)
            coefficients = alpha * self.source.fetch(rows).signs
            anchors = anchors_of(self.kernel, X, rows)
            return Expansion(self.kernel, anchors, coefficients, offset - at_mean, norm, largest)

        gram = self._with_pools(X, gram, working) if working.pools else gram
        return GramForm(gram, working, self.intercept, expand, settings)

    def matrix(self, rows: Indices) -> Floats:
        """The kernel among `rows`, refused unless it is symmetric and positive semidefinite."""
        self.source.check_finite()
        X = self.source.fetch(rows).X
        gram = evaluate(self.kernel, X[rows], anchors_of(self.kernel, X, rows))
        if is_known_semidefinite(self.kernel) and np.isfinite(gram.diagonal()).all():
            return gram
        return np.asarray(as_hessian(gram, "the kernel matrix"))

    def _with_pools(self, X: Matrix, gram: Floats, working: WorkingSet) -> Floats:
        whole = np.empty((len(working.signs),) * 2)
        whole[: len(gram), : len(gram)] = gram
        for i, pool in enumerate(working.pools):
            earlier = working.pools[: i + 1]
            groups = [working.rows, *(other.rows for other in earlier)]
            anchors = anchors_of(self.kernel, X, pool.rows)
            first, *rest = (kernel_product(self.kernel, X[g], anchors, pool.shares) for g in groups)
            line = np.append(
                first, [p.shares @ part for p, part in zip(earlier, rest, strict=True)]
            )
            whole[len(line) - 1, : len(line)] = whole[: len(line), len(line) - 1] = line
        return whole
