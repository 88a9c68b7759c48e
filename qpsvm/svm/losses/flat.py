"""The soft margin where no direction helps, and w is 0.

The heavier class then lies wholly on the margin, and pivots would visit each of its rows. All that
needs finding is weights within its costs that give it the lighter class's sum.
"""

import math

import numpy as np

from qpsvm.arrays import Floats, Indices
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.source import ArraySource, rows_of
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense, middle_of, weighted_sum
from qpsvm.svm.losses.squared_hinge import moments_of
from qpsvm.svm.losses.survey import Guess
from qpsvm.tolerances import EPS, IMBALANCE, ROUNDING

_MAX_STEPS = 20
# The first look takes at least this many rows, and allows this many of their standard errors.
_SAMPLE, _DOUBT = 1000, 3.0


def flat_guess(source: ArraySource, costs: Floats, settings: Settings) -> Guess | None:
    """Multipliers that sum the rows to 0, if Newton's method finds any."""
    X, signs, centre = source.X, source.signs, middle_of(source.X)
    sign = 1 if np.einsum("i,i", costs, signs) > 0 else -1
    if not _looks_flat(source, costs, sign):
        return None
    heavy, light = np.flatnonzero(signs == sign), np.flatnonzero(signs == -sign)
    upper, (goal, terms) = costs[heavy], _sums(source, light, costs[light], centre)
    point, alpha = np.append(np.zeros(len(centre)), goal[-1] / upper.sum()), costs.copy()
    for step in range(_MAX_STEPS):
        shares = Hyperplane(centre, point[:-1], point[-1]).scores(X)[heavy]
        alpha[heavy] = upper * np.clip(shares, 0.0, 1.0)
        found, more = _sums(source, heavy, alpha[heavy], centre)
        if (abs(goal - found) <= 4 * ROUNDING * (terms + more)).all():
            support = np.flatnonzero(alpha)
            return Guess(Hyperplane(centre, 0 * centre, 1.0 * sign), support, alpha[support], 0)
        free = heavy[(shares > 0) & (shares < 1)]
        is_beyond = point @ goal > (1 + IMBALANCE) * np.einsum("i,i", upper, shares * (shares > 0))
        if is_beyond or len(free) <= len(point) or settings.limit_reached(step):
            break
        moments = moments_of(X, free, np.ones(len(free), np.int8), costs[free], centre)[:-1, :-1]
        point += _solved(moments, goal - found)
    return None


def _looks_flat(source: ArraySource, costs: Floats, sign: int) -> bool:
    """Whether, in a sample, the heavier class reaches about as far as the lighter one's mean."""
    (count, width), signs = source.shape, source.signs
    rows = source.first_rows(max(count // max(_SAMPLE, 8 * width), 1))
    X, weights, is_heavy = dense(rows_of(source.X, rows)), costs[rows], signs[rows] == sign
    X = X - weights[is_heavy] @ X[is_heavy] / weights[is_heavy].sum()
    gap = weights[~is_heavy] @ X[~is_heavy] / weights[~is_heavy].sum()
    direction = _solved(X[is_heavy].T @ X[is_heavy] / is_heavy.sum(), gap)
    heights, distance = np.sort(X[is_heavy] @ direction), math.sqrt(max(direction @ gap, 0.0))
    share = np.einsum("i,i", costs, signs == -sign) / np.einsum("i,i", costs, signs == sign)
    reach = heights[-1 - int(share * (len(heights) - 1)) :].mean()
    variance = (1 / np.count_nonzero(~is_heavy) + 1 / len(heights)) * (1 - len(rows) / count)
    doubt = 1.5 * width * variance + 2 * _DOUBT * math.sqrt(variance) * distance
    return bool(distance**2 * (distance**2 - doubt) <= reach**2)


def _sums(
    source: ArraySource, rows: Indices, weights: Floats, centre: Floats
) -> tuple[Floats, Floats]:
    """`weighted_sum`, with a last feature of 1."""
    total, terms = weighted_sum(source.X, rows, weights, centre)
    return np.append(total, weights.sum()), np.append(terms, weights.sum())


def _solved(matrix: Floats, vector: Floats) -> Floats:
    """For a positive semidefinite matrix in any units. NaN if it is not finite."""
    ridge = len(matrix) * EPS * matrix.diagonal() + (matrix.diagonal() == 0)
    try:
        return np.asarray(np.linalg.solve(matrix + np.diag(ridge), vector), float)
    except np.linalg.LinAlgError:
        return vector * np.nan
