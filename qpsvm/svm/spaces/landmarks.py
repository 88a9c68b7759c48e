"""A kernel's features as seen from a few landmark rows, which is Nyström's method.

A smooth kernel on data of few dimensions has nearly low rank. Its soft margin then has thousands of
rows with slack and a few dozen on the margin, and working sets are slow to sort them out. The
linear problem on these features sorts them at once.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from qpsvm.arrays import Floats, Matrix
from qpsvm.memory import fits_in_memory
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.fitted.kernels import (
    Kernel,
    anchors_of,
    evaluate,
    kernel_product,
)
from qpsvm.tolerances import LANDMARK_RESIDUAL

# Landmarks are drawn from a sample of the rows, and serve if at most half of it is needed.
_THINNING, _LARGEST_SAMPLE = 14, 1400


class Landmarks(NamedTuple):
    """The features K(x, anchors)·whitening."""

    kernel: Kernel
    anchors: Matrix
    whitening: Floats

    def of(self, X: Matrix) -> Floats:
        """Each row's features."""
        return kernel_product(self.kernel, X, self.anchors, self.whitening)

    def expansion(self, plane: Hyperplane) -> Expansion:
        """A hyperplane among the features, as a function of the rows. It is only fit to score."""
        centre, w, offset = plane
        b = float(offset - w @ centre)
        return Expansion(self.kernel, self.anchors, self.whitening @ w, b, plane.norm, np.inf)


def find_landmarks(source: ArraySource, kernel: Kernel) -> Landmarks | None:
    """Rows whose features nearly span a sample's, or None if there are too many to pay."""
    count = source.shape[0]
    rows = source.first_rows(max(_THINNING, count // _LARGEST_SAMPLE))
    gram = evaluate(kernel, source.X[rows], source.X[rows])
    if not np.isfinite(gram).all():
        return None
    factor, order, rank, _ = lapack.dpstrf(gram.T, LANDMARK_RESIDUAL * gram.diagonal().mean())
    if not (0 < rank <= len(rows) // 2 and fits_in_memory(32 * count * rank)):
        return None
    whitening = lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]
    return Landmarks(kernel, anchors_of(kernel, source.X, rows[order[:rank] - 1]), whitening)
