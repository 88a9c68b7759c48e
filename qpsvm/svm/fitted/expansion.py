"""The separator that a kernel gives."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Matrix
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import check_finite
from qpsvm.svm.fitted.kernels import Kernel, kernel_product, squared_lengths
from qpsvm.svm.fitted.monomials import Lifted, Monomials
from qpsvm.tolerances import SAME_FUNCTION


class Expansion(NamedTuple):
    """The function Σ coefficientsᵢ K(x, anchorᵢ) + offset.

    `norm` is its length in feature space, and `largest` bounds the kernel between a row
    near the margin and the anchors, in their weighted mean.
    `explicit` is the same function in the kernel's own features, which is quicker and holds more
    digits. Only a finished model has it.
    """

    kernel: Kernel
    anchors: Matrix
    coefficients: Floats
    offset: float
    norm: float
    largest: float
    explicit: Lifted | None = None

    def scaled(self, factor: float) -> "Expansion":
        """This function times `factor`."""
        return self._replace(
            coefficients=factor * self.coefficients,
            offset=factor * self.offset,
            norm=factor * self.norm,
            explicit=None,
        )

    def scores(self, X: Matrix) -> Floats:
        """Its value at each row, or NaN throughout if X is not finite."""
        try:
            check_finite(X)  # A kernel may hide an infinity, or never read it.
        except InputError:
            return np.full(X.shape[0], np.nan)
        if self.explicit is not None:
            return self.explicit.scores(X)
        return kernel_product(self.kernel, X, self.anchors, self.coefficients) + self.offset


def expansion_of(lifted: Lifted, anchors: Matrix, coefficients: Floats) -> Expansion:
    """The same function as a sum over its support vectors, which serves if they are few."""
    (kernel, origin), (centre, w, offset) = lifted
    from_zero = Monomials(kernel, np.zeros(len(origin)))
    at_origin = origin[-1] * from_zero.of(origin[None, :-1])[0]
    longest = squared_lengths(anchors).max(initial=0.0)
    largest = float((kernel.gamma * longest + kernel.coef0) ** kernel.degree)
    b = float(offset - w @ (centre + at_origin))
    summed = Expansion(kernel, anchors, coefficients, b, lifted.plane.norm, largest)
    if 0 < 4 * len(coefficients) <= len(w):
        error = np.abs(summed.scores(anchors) - lifted.scores(anchors)).max()
        if error <= SAME_FUNCTION:
            return summed
    return summed._replace(explicit=lifted)
