"""Weights that prove two classes inseparable in a kernel's features."""

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Indices, Matrix, Signs
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.compiled.twofold import affine
from qpsvm.svm.fitted.hyperplane import dense
from qpsvm.svm.fitted.kernels import RBF, Polynomial, evaluate
from qpsvm.svm.proof.checker import balance_classes
from qpsvm.svm.spaces.kernel import KernelSpace
from qpsvm.tolerances import KERNEL_COINCIDENT, RESOLVED_EIGENVALUE


def kernel_witness(
    space: KernelSpace, rows: Indices, ray: Floats
) -> tuple[Indices, Floats, float] | None:
    """Some of `rows`, their shares and the margin that they leave open. `ray` suggests which."""
    fetched = space.source.fetch(rows)
    if twins := _twins(fetched.gathered(), fetched.signs):
        return rows[twins], np.full(2, 0.5), 0.0
    if isinstance(space.kernel, RBF):  # Its matrix is definite on any distinct rows.
        return None
    gram = space.matrix(rows)
    for weights in (ray, _closest_pair(gram, fetched.signs)):
        chosen = np.flatnonzero(weights)
        shares = np.empty(len(chosen))
        shares /= balance_classes(weights[chosen], fetched.signs[chosen], space.intercept, shares)
        if not _vanishes(gram[chosen], gram.diagonal(), chosen, shares):
            continue
        if _is_resolved(space, gram[np.ix_(chosen, chosen)], shares) and _vanishes_in_any_units(
            space, fetched.gathered(), chosen, shares
        ):
            length = abs(shares) @ np.sqrt(gram.diagonal()[chosen])
            return rows[chosen], abs(shares), float(np.sqrt(2 * KERNEL_COINCIDENT) * length)
    return None


def _twins(X: Matrix, signs: Signs) -> list[int]:
    """Two equal rows with opposite labels, or none."""
    seen: dict[bytes, int] = {}
    for i in range(len(signs)):
        row = dense(X[i : i + 1])[0]
        key = row.nonzero()[0].tobytes() + row[row != 0].tobytes()
        if signs[seen.setdefault(key, i)] != signs[i]:
            return [seen[key], i]
    return []


def _vanishes(lines: Floats, squares: Floats, chosen: Indices, shares: Floats) -> bool:
    """Whether the chosen rows' weighted sum is orthogonal to every row, to its own rounding."""
    terms = np.sqrt(squares) * (abs(shares) @ np.sqrt(squares[chosen]))
    sums = affine(lines.T, shares).values
    return bool(len(chosen) and (abs(sums) <= KERNEL_COINCIDENT * terms).all())


def _vanishes_in_any_units(space: KernelSpace, X: Matrix, chosen: Indices, shares: Floats) -> bool:
    """One large feature drowns the rest in a polynomial, whose span no change of units alters."""
    kernel = space.kernel
    if not isinstance(kernel, Polynomial) or kernel.coef0 < 0:
        return True
    X = dense(X[:, np.union1d(X[chosen].indices, [0])] if sparse.issparse(X) else X)
    if kernel.coef0 > 0:
        X = X - X[chosen[abs(shares).argmax()]]
    reach = abs(X[chosen]).max(axis=0)
    X = X / np.where(reach > 0, reach, np.inf)
    sizes = (abs(shares) @ abs(X[chosen]) ** kernel.degree) ** (1 / kernel.degree)
    X /= np.where(sizes > 0, sizes, 1.0)
    plain = Polynomial(kernel.degree, 1 / X.shape[1], float(kernel.coef0 > 0))
    squares = (np.vecdot(X, X) * plain.gamma + plain.coef0) ** plain.degree
    return _vanishes(evaluate(plain, X[chosen], X), squares, chosen, shares)


def _closest_pair(gram: Floats, signs: Signs) -> Floats:
    negative, positive = np.flatnonzero(signs < 0), np.flatnonzero(signs > 0)
    squares = gram.diagonal()
    distances = squares[negative, None] + squares[positive] - 2 * gram[np.ix_(negative, positive)]
    i, j = np.unravel_index(distances.argmin(), distances.shape)
    weights = np.zeros(len(signs))
    weights[[negative[i], positive[j]]] = 1.0
    return weights


def _is_resolved(space: KernelSpace, gram: Floats, dependence: Floats) -> bool:
    """Whether the rows, with the intercept's constant feature, depend in no other way."""
    gram = gram + space.intercept * gram.diagonal().mean()
    largest = np.abs(gram).sum(axis=1).max() or 1.0
    unit = dependence / np.linalg.norm(dependence)
    gram += np.outer(largest * unit, unit)
    gram.flat[:: len(gram) + 1] -= RESOLVED_EIGENVALUE * largest
    try:
        Cholesky(gram, space.source.meter.deadline)
    except np.linalg.LinAlgError:
        return False
    return True
