"""Turning a suspicion that the classes overlap into a proof."""

import numpy as np
from scipy import sparse

from qpsvm.activeset.dual import pivot_from
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Floats, Indices, Signs
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.errors import NotSeparableError
from qpsvm.memory import fits_in_memory
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.certificate import DualEvidence, balance_classes, means_coincide, weigh
from qpsvm.svm.hyperplane import dense, weighted_sum
from qpsvm.svm.kernel_space import KernelSpace
from qpsvm.svm.linear_space import LinearSpace
from qpsvm.svm.source import Rows
from qpsvm.tolerances import COINCIDENT, NEGLIGIBLE_COEFFICIENT, RESOLVED_EIGENVALUE, SCORE_SLACK

Space = LinearSpace | KernelSpace

_ROWS_NAMED = 12


def find_witness(
    space: Space, rows: Indices, weights: Floats, settings: Settings
) -> NotSeparableError | None:
    """The verdict that some of `rows` prove, if any do. `weights` is a ray, or is near one."""
    suspects = weights > NEGLIGIBLE_COEFFICIENT * weights.sum()
    if isinstance(space, KernelSpace):
        return _kernel_witness(space, rows, np.where(suspects, weights, 0.0))
    found = _verified(space, rows[suspects], weights[suspects])
    # Multipliers that have run away span so many orders that even the least of them count.
    found = found or _verified(space, rows[weights > 0], weights[weights > 0])
    # Separability, unlike the margin, survives scaling each feature, which may be all it needs.
    for group in (rows[suspects], rows):
        if found is None and len(group):
            ray = _equilibrated_ray(space.source.fetch(group), space.intercept, settings)
            found = _verified(space, group[ray > 0], ray[ray > 0])
    return found


def _verified(space: LinearSpace, rows: Indices, weights: Floats) -> NotSeparableError | None:
    width = space.source.shape[1]
    if not 0 < len(rows) <= width + 1 + space.intercept:
        return None
    X, at, signs = space.source.fetch(rows)
    origin = dense(X[at[:1]])[0] if space.intercept else np.zeros(width)
    coefficients = np.empty(len(rows))
    total = balance_classes(weights, signs, space.intercept, coefficients)
    v, reach = weighted_sum(X, at, coefficients, origin)
    if not means_coincide(total, v, reach):
        return None
    shares = np.abs(coefficients) / total
    point = origin + weighted_sum(X, at, shares, origin)[0] if space.intercept else None
    margin_upper = DualEvidence(*weigh(total, v, reach, v, 0.0)).longest / total
    return _verdict(space, rows, shares, point, margin_upper)


def _equilibrated_ray(fetched: Rows, intercept: bool, settings: Settings) -> Floats:
    """A ray for these rows with each feature scaled to a range of 1, or zeros if there is none."""
    block, count = fetched.gathered(), len(fetched.at)
    if sparse.issparse(block):
        block = block[:, np.union1d(block.indices, [0])]
    if not fits_in_memory(48 * count * block.shape[1]):
        return np.zeros(count)
    block = dense(block)
    block = block - block[0] if intercept else block
    reach = np.abs(block).max(axis=0)
    block = np.column_stack(
        [block / np.where(reach > 0, reach, 1.0), np.ones((count, int(intercept)))]
    )
    rows = dense(block * fetched.signs[:, None])
    dual = Dual(
        rows, np.ones(count), np.zeros(count), np.full(count, np.inf), intercept, SCORE_SLACK
    )
    result = pivot_from(dual, settings._replace(max_iter=None), None)
    return result.multipliers if result.status == Status.infeasible else np.zeros(count)


def _kernel_witness(space: KernelSpace, rows: Indices, ray: Floats) -> NotSeparableError | None:
    """Try the ray, then the closest pair of rows with opposite labels."""
    signs, gram = space.source.fetch(rows).signs, space.matrix(rows)
    for weights in (ray, _closest_pair(gram, signs)):
        chosen = np.flatnonzero(weights)
        coefficients = np.empty(len(chosen))
        total = balance_classes(weights[chosen], signs[chosen], space.intercept, coefficients)
        # The working rows' kernel values serve as the features that the means must agree in.
        features = gram[chosen]
        largest = np.abs(features).max(axis=0, initial=0.0)
        reach = np.sqrt(gram.diagonal() * gram.diagonal()[chosen].max(initial=0.0)) + largest
        if means_coincide(total, coefficients @ features, reach) and _is_resolved(
            space, features[:, chosen], coefficients / total
        ):
            margin_upper = float(np.sqrt(2 * COINCIDENT * reach[chosen].max()))
            return _verdict(space, rows[chosen], np.abs(coefficients) / total, None, margin_upper)
    return None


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


def _verdict(
    space: Space, rows: Indices, shares: Floats, point: Floats | None, margin_upper: float
) -> NotSeparableError:
    space.source.check_finite()  # Bad input comes before any verdict.
    named = ", ".join(map(str, rows[:_ROWS_NAMED]))
    named += f" and {len(rows) - _ROWS_NAMED} more" * (len(rows) > _ROWS_NAMED)
    linear = isinstance(space, LinearSpace)
    finding = (
        f"the classes' convex hulls meet, as rows {named} show"
        if space.intercept
        else f"no separator passes through the origin, as rows {named} show"
    )
    message = (
        f"the data is not separable{'' if linear else ' with this kernel'}: {finding} "
        f"(any margin is below {margin_upper:.1e}). Check those rows' labels, "
        f"or pass C for a soft margin{', or a kernel' * linear}."
    )
    weights = shares * (1 + space.intercept)
    return NotSeparableError(message, rows, weights, space.source.shape[0], point, margin_upper)
