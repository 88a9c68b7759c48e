"""A polynomial kernel's own features, where they are few.

The problem is then a linear one. That resolves twice the digits that inner products do, and its
time grows only as the number of rows.
"""

import math
from collections import Counter
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Indices, Matrix
from qpsvm.compiled.jit import compiled
from qpsvm.svm.fitted.hyperplane import COPY_BLOCK, Hyperplane, dense
from qpsvm.svm.fitted.kernels import Kernel, Polynomial
from qpsvm.threads import blocks

_HIGHEST_DEGREE = 16


class Monomials(NamedTuple):
    """The map φ(x) − φ(origin), where φ(x)·φ(z) is the kernel.

    φ holds the weighted products of `degree` entries of (x, 1). `origin` has that last entry too.
    """

    kernel: Polynomial
    origin: Floats

    def of(self, X: Matrix) -> Floats:
        """Each row's features, found without cancellation however far out the origin is."""
        tree = _tree(self.kernel, X.shape[1])
        features = np.empty((X.shape[0], len(tree.weights)))
        _multiply_out(dense(X), self.origin, *tree, np.empty((2, len(tree.parents))), features)
        return features


class Lifted(NamedTuple):
    """A hyperplane among a polynomial kernel's features."""

    monomials: Monomials
    plane: Hyperplane

    def scores(self, X: Matrix) -> Floats:
        """Its value at each row, which is not finite wherever the row is not."""
        scores = np.empty(X.shape[0])
        for block in blocks(len(scores), COPY_BLOCK // len(self.plane.w)):
            scores[block] = self.plane.scores(self.monomials.of(X[block]))
        return scores


def feature_count(kernel: Kernel | None, width: int) -> int | None:
    """How many features the kernel has on rows of this width, or None if they are never listed."""
    if type(kernel) is not Polynomial or kernel.coef0 < 0 or kernel.degree > _HIGHEST_DEGREE:
        return None
    return math.comb(width - (kernel.coef0 == 0) + kernel.degree, kernel.degree)


class _Tree(NamedTuple):
    """Products of each degree in turn, from the empty one. Each is its parent times an entry."""

    parents: Indices
    entries: Indices
    weights: Floats  # of the last degree's


@lru_cache(maxsize=8)
def _tree(kernel: Polynomial, width: int) -> _Tree:
    used, degrees = range(width + (kernel.coef0 > 0)), range(1, kernel.degree + 1)
    terms = [term for degree in degrees for term in combinations_with_replacement(used, degree)]
    places = {term: place for place, term in enumerate([(), *terms])}
    last = [term for term in terms if len(term) == kernel.degree]
    repeats = [math.prod(map(math.factorial, Counter(term).values())) for term in last]
    roots = np.sqrt([float(kernel.gamma)] * width + [float(kernel.coef0)])
    return _Tree(
        np.array([0, *(places[term[:-1]] for term in terms)]),
        np.array([0, *(term[-1] for term in terms)]),
        np.sqrt(math.factorial(kernel.degree) / np.array(repeats)) * roots[last].prod(axis=1),
    )


@compiled
def _multiply_out(
    X: Floats,
    origin: Floats,
    parents: Indices,
    entries: Indices,
    weights: Floats,
    scratch: Floats,
    features: Floats,
) -> None:
    at_origin, change = scratch[0], scratch[1]
    at_origin[0], change[0] = 1.0, 0.0
    for k in range(1, len(parents)):
        at_origin[k] = at_origin[parents[k]] * origin[entries[k]]
    for i in range(len(X)):
        for k in range(1, len(parents)):
            parent, entry = np.uint64(parents[k]), np.uint64(entries[k])
            value = X[i, entry] if entry < X.shape[1] else 1.0
            change[k] = change[parent] * value + at_origin[parent] * (value - origin[entry])
        out, last = features[i], change[len(parents) - len(weights) :]
        for k in range(len(weights)):
            out[k] = weights[k] * last[k]
