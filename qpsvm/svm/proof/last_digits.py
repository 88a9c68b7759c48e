"""Choosing the last digits of w and α, where a margin is so thin that their rounding matters."""

import numpy as np

from qpsvm.arrays import Array, Floats, Signs
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.tolerances import EPS

# A search tries this many moves at a time, of up to this many units in the last place.
_TRIES, _REACH, _SEARCHES = 2048, 3, 4
# Past this many numbers in the support, too many roundings add up for a search to cancel them.
_MOST_SEARCHED = 1 << 10


def tightened(plane: Hyperplane, support: Floats, signs: Signs, intercept: bool) -> Hyperplane:
    """Put the support's rows back on the margin, from their residuals in extended precision."""
    rows = support.astype(np.longdouble) - plane.centre
    # With an intercept, w answers only for the differences between rows.
    spans, wanted = rows - intercept * rows[0], signs - intercept * float(signs[0])
    effects = spans.astype(float)
    w = plane.w + np.linalg.lstsq(effects, (wanted - spans @ plane.w).astype(float), rcond=EPS)[0]
    w = _nudged(w, effects.T, spans @ w - wanted)
    left = signs - rows @ w
    return Hyperplane(plane.centre, w, float(left.max() + left.min()) / 2 if intercept else 0.0)


def matched(alpha: Floats, w: Floats, support: Floats, signs: Signs, intercept: bool) -> Floats:
    """Multipliers within rounding of `alpha` whose Σαyx, with the classes balanced, is nearer w."""
    rows, weights = support.astype(np.longdouble), alpha.astype(np.longdouble)
    if not intercept:
        return _nudged(alpha, support * signs[:, None], (weights * signs) @ rows - w)
    rows -= rows[0]
    shares = np.array([weights * (signs == sign) for sign in (-1, 1)])
    totals = shares.sum(axis=1)
    means = shares @ rows / totals[:, None]
    effects = (rows - means[(signs > 0).astype(int)]) * signs[:, None]
    return _nudged(alpha, effects.astype(float), totals.min() * (means[1] - means[0]) - w)


def _nudged(values: Floats, effects: Floats, errors: Array) -> Floats:
    """Floats next to `values` that shrink `errors`, on which each has a row of `effects`."""
    if effects.size > _MOST_SEARCHED:
        return values
    moves = np.random.default_rng(0).integers(-_REACH, _REACH + 1, (_TRIES, len(values)))
    moves[0] = 0
    errors = errors.astype(float)
    for _ in range(_SEARCHES):
        tried = values + moves * np.spacing(values)
        left = errors + (tried - values) @ effects
        best = np.square(left).sum(axis=1).argmin()
        values, errors = tried[best].copy(), left[best]
    return values
