"""A polynomial kernel's own features, where they are few.

The problem is then a linear one. That resolves twice the digits that inner products do, and its
time grows only as the number of rows.
"""

import math
from collections import Counter
from functools import lru_cache
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.compiled.threads import blocks
from qpsvm.memory import fits_in_memory
from qpsvm.svm.hyperplane import Hyperplane, dense
from qpsvm.svm.kernels import Expansion, Kernel, Polynomial, squared_lengths
from qpsvm.svm.source import ArraySource
from qpsvm.tolerances import LARGEST_FEATURE, SMALLEST_FEATURE

# Past about this many features, inner products are the quicker.
_MOST_FEATURES, _HIGHEST_DEGREE = 300, 16
# Features are computed this many at a time, to stay in cache.
_BLOCK = 1 << 15
_CENTRING_ROWS = 128


class Monomials(NamedTuple):
    """The map φ(x) − φ(origin), where φ(x)·φ(z) is the kernel.

    φ holds the weighted products of `degree` entries of (x, 1). `origin` has that last entry too.
    """

    kernel: Polynomial
    origin: Floats

    def of(self, X: Matrix) -> Floats:
        """Each row's features, found without cancellation however far out the origin is."""
        factors, weights = _terms(self.kernel, X.shape[1])
        features = np.empty((X.shape[0], len(weights)))
        for block in blocks(len(features), _BLOCK // len(weights)):
            points = np.vstack([dense(X[block]).T, np.ones(block.stop - block.start)])
            moves = points - self.origin[:, None]
            change, at_origin = weights[:, None] * moves[factors[0]], weights
            for before, entries in pairwise(factors):
                at_origin = at_origin * self.origin[before]
                change = change * points[entries] + at_origin[:, None] * moves[entries]
            features[block] = change.T
        return features


class Lifted(NamedTuple):
    """A hyperplane among a polynomial kernel's features."""

    monomials: Monomials
    plane: Hyperplane

    def scores(self, X: Matrix) -> Floats:
        """Its value at each row, which is not finite wherever the row is not."""
        scores = np.empty(X.shape[0])
        with np.errstate(all="ignore"):
            for block in blocks(len(scores), 8 * _BLOCK // len(self.plane.w)):
                scores[block] = self.plane.scores(self.monomials.of(X[block]))
        return scores

    def expansion(self, anchors: Matrix, coefficients: Floats) -> Expansion:
        """The same function as a sum over its support vectors."""
        (kernel, origin), (centre, w, offset) = self
        factors, weights = _terms(kernel, anchors.shape[1])
        b = float(offset - w @ (centre + weights * origin[factors].prod(axis=0)))
        longest = squared_lengths(anchors).max(initial=0.0)
        largest = float((kernel.gamma * longest + kernel.coef0) ** kernel.degree)
        return Expansion(kernel, anchors, coefficients, b, self.plane.norm, largest, self)


def feature_count(kernel: Kernel | None, width: int) -> int | None:
    """How many features the kernel has on rows of this width, or None if they are never listed."""
    if type(kernel) is not Polynomial or kernel.coef0 < 0 or kernel.degree > _HIGHEST_DEGREE:
        return None
    return math.comb(width - (kernel.coef0 == 0) + kernel.degree, kernel.degree)


def lift(
    source: ArraySource, kernel: Kernel | None, intercept: bool
) -> tuple[Monomials, ArraySource] | None:
    """The map to a kernel's features and their values, or None to use inner products."""
    count = feature_count(kernel, source.shape[1])
    if count is None or count > _MOST_FEATURES or not fits_in_memory(16 * source.shape[0] * count):
        return None
    assert isinstance(kernel, Polynomial)
    some = source.first_rows(1 + source.shape[0] // _CENTRING_ROWS)
    monomials = Monomials(kernel, intercept * np.append(np.median(dense(source.X[some]), 0), 1.0))
    features = source.mapped(monomials.of, count)
    in_range = SMALLEST_FEATURE < max(features.X.max(), -features.X.min()) < LARGEST_FEATURE
    return (monomials, features) if in_range else None


@lru_cache(maxsize=8)
def _terms(kernel: Polynomial, width: int) -> tuple[Indices, Floats]:
    """The entries that each monomial multiplies, a line for each place, and its weight."""
    entries = range(width + (kernel.coef0 > 0))
    terms = list(combinations_with_replacement(entries, kernel.degree))
    orders = [
        math.factorial(kernel.degree) // math.prod(map(math.factorial, Counter(term).values()))
        for term in terms
    ]
    factors, roots = (
        np.array(terms).T,
        np.sqrt([float(kernel.gamma)] * width + [float(kernel.coef0)]),
    )
    return factors, np.sqrt(orders) * roots[factors].prod(axis=0)
