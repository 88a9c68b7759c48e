"""Choosing the last digits of w and α, where a margin is so thin that their rounding matters."""

import numpy as np

from qpsvm.arrays import Floats, Signs
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.proof.precise import PreciseRows
from qpsvm.tolerances import EPS

# A search tries this many moves at a time, of up to this many units in the last place.
_TRIES, _REACH, _SEARCHES = 2048, 3, 4
# Past this many numbers in the support, too many roundings add up for a search to cancel them.
_MOST_SEARCHED = 1 << 10


def tightened(plane: Hyperplane, support: Floats, signs: Signs, intercept: bool) -> Hyperplane:
    """Put the support's rows back on the margin, from their residuals in twofold sums."""
    # With an intercept, w answers only for the differences between rows.
    spans = PreciseRows(support, support[0] if intercept else plane.centre)
    sides = signs.astype(np.float64)
    wanted: Floats = sides - intercept * sides[0]
    w = plane.w - np.linalg.lstsq(spans.high, spans.times(plane.w, -wanted).values, rcond=EPS)[0]
    w = _nudged(w, spans.high.T, spans.times(w, -wanted).values)
    over, tails, _ = PreciseRows(support, plane.centre).times(w, -sides)
    apart = over - over[0] + tails
    offset = -float(over[0] + (apart.max() + apart.min()) / 2)
    return Hyperplane(plane.centre, w, offset if intercept else 0.0)


def matched(alpha: Floats, w: Floats, support: Floats, signs: Signs, intercept: bool) -> Floats:
    """Multipliers within rounding of `alpha` whose Σαyx, with the classes balanced, is nearer w."""
    rows = PreciseRows(support, intercept * support[0])
    v, effects = rows.pull(alpha, signs, intercept)[0], rows.high
    if intercept:
        shares = np.array([alpha * (signs == sign) for sign in (-1, 1)])
        means = shares @ effects / shares.sum(axis=1)[:, None]
        effects = effects - means[(signs > 0).astype(int)]
    return _nudged(alpha, effects * signs[:, None], v.values - w + v.tails)


def _nudged(values: Floats, effects: Floats, errors: Floats) -> Floats:
    """Floats next to `values` that shrink `errors`, on which each has a row of `effects`."""
    if effects.size > _MOST_SEARCHED:
        return values
    moves = np.random.default_rng(0).integers(-_REACH, _REACH + 1, (_TRIES, len(values)))
    moves[0] = 0
    for _ in range(_SEARCHES):
        tried = values + moves * np.spacing(values)
        left = errors + (tried - values) @ effects
        best = np.square(left).sum(axis=1).argmin()
        values, errors = tried[best].copy(), left[best]
    return values
