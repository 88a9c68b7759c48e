"""Picking the rows nearest the street out of a pass's scores."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import NO_ROWS, Floats, Indices
from qpsvm.svm.hyperplane import Hyperplane
from qpsvm.tolerances import RESERVE_DOUBT

# A full pass sets aside one row in this many.
RESERVED = 16
# The cut for a block's lowest scores is estimated from one score in this many.
_THINNING = 8
_LARGEST = np.finfo(float).max


class Nearest(NamedTuple):
    """The lowest-scoring rows of a pass, in any order, and all its rows that are on the margin."""

    rows: Indices
    scores: Floats
    on_margin: Indices


def nearest_in_block(scores: Floats, count: int, band: float, ceiling: float = np.inf) -> Nearest:
    """The `count` lowest signed scores, and the rows within `band` of 1, by their positions.

    Rows above `ceiling` are not wanted, because other blocks have enough that are lower.
    """
    cut = ceiling
    if cut == np.inf and len(scores) > 4 * _THINNING * count:
        cut = _ranked(scores[::_THINNING], 3 * count // (2 * _THINNING) + 4)
    near = _under(scores, cut, band) if cut < np.inf else NO_ROWS
    if len(near) < count and ceiling == np.inf:
        near = _under(scores, _ranked(scores, count), band)
    low = scores[near]
    return lowest(Nearest(near, low, near[np.abs(low - 1) <= band]), count)


def _ranked(scores: Floats, rank: int) -> float:
    return float(np.partition(scores, rank)[rank]) if len(scores) > rank else np.inf


def _under(scores: Floats, cut: float, band: float) -> Indices:
    return np.flatnonzero(scores <= min(max(cut, 1 + band), _LARGEST))


def merged(parts: list[Nearest], count: int) -> Nearest:
    """Combine the findings of consecutive blocks."""
    return lowest(Nearest(*map(np.concatenate, zip(*parts, strict=True))), count)


def lowest(found: Nearest, count: int) -> Nearest:
    """Keep only the `count` lowest rows."""
    if len(found.rows) <= count:
        return found
    kept = np.argpartition(found.scores, count)[:count]
    return Nearest(found.rows[kept], found.scores[kept], found.on_margin)


class Reserve(NamedTuple):
    """Sorted rows, outside which `plane` gave signed scores above `ceiling`.

    No row is further than `radius` from the plane's centre. A small turn of the plane therefore
    cannot bring another row into the street, which spares a second pass.
    """

    plane: Hyperplane
    rows: Indices
    ceiling: float
    radius: float

    def floor(self, later: Hyperplane) -> float:
        """A bound under the other rows' signed scores for a later plane, by Cauchy–Schwarz."""
        centre, w, offset = self.plane
        factor = abs(later.w @ w) / (w @ w)
        moved = centre - later.centre
        turned = np.linalg.norm(later.w - factor * w) * self.radius
        shifted = abs(later.w @ moved + later.offset - factor * offset)
        size = later.norm * (self.radius + np.linalg.norm(moved)) + abs(later.offset)
        return float(factor * self.ceiling - turned - shifted - RESERVE_DOUBT * size)


def reserve_of(
    plane: Hyperplane, scores: Floats, first_row: int, band: float, radius: float
) -> Reserve | None:
    """Set aside a block's lowest rows, unless ties make them too many."""
    thinned = scores[::RESERVED]
    ceiling = max(_ranked(thinned, len(thinned) // RESERVED), 1 + band)
    rows = _under(scores, ceiling, band)
    few = len(rows) * RESERVED <= 4 * len(scores)
    return Reserve(plane, rows + first_row, ceiling, radius) if few else None


def joined(parts: list[Reserve]) -> Reserve:
    """Combine the reserves of consecutive blocks."""
    planes, rows, ceilings, radii = zip(*parts, strict=True)
    return Reserve(planes[0], np.concatenate(rows), min(ceilings), max(radii))
