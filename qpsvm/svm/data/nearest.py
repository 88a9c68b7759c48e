"""Picking the rows nearest the street out of a pass's scores."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import compiled
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.tolerances import RESERVE_DOUBT

# A full pass sets aside one row in this many.
RESERVED = 16
# A cut is estimated from scores thinned until it has about this rank among them.
_RANK = 80
_LARGEST = np.finfo(float).max


class Nearest(NamedTuple):
    """The lowest-scoring rows of a pass, and all its rows that are on the margin.

    `doubt` is the pass's `score_doubt`.
    """

    rows: Indices
    scores: Floats
    on_margin: Indices
    doubt: float = 0.0


def nearest_in_block(scores: Floats, count: int, band: float) -> Nearest:
    """The `count` lowest signed scores, and the rows within `band` of 1, by their positions."""
    return lowest(under_cut(scores, 0, count, band, cut_for(scores, count, count))[0], count)


def cut_for(scores: Floats, count: int, aim: int) -> float:
    """A score that about `aim` rows are under, and very likely `count`."""
    aim = max(aim, 3 * count // 2)
    thinning = 1 + aim // _RANK
    return _ranked(scores[::thinning], aim // thinning)


def under_cut(
    scores: Floats, first_row: int, count: int, band: float, cut: float
) -> tuple[Nearest, float]:
    """The rows at or under a cut, in order, and that cut.

    It is `cut`, raised if need be to take in `count` rows and those within `band` of 1.
    """
    cut = min(max(cut, 1 + band), _LARGEST)
    size = _count_under(scores, cut)
    if size < count:
        return under_cut(scores, first_row, 0, band, _ranked(scores, count))
    (rows, on_margin), low = np.empty((2, size + 1), np.int64), np.empty(size + 1)
    n_on_margin = _list_under(scores, first_row, cut, band, rows, low, on_margin)
    return Nearest(rows[:size], low[:size], on_margin[:n_on_margin].copy()), cut


def _ranked(scores: Floats, rank: int) -> float:
    if len(scores) <= rank:
        return np.inf
    scores = scores.copy()
    scores.partition(rank)
    return float(scores[rank])


@compiled
def _count_under(scores: Floats, cut: float) -> int:
    size = 0
    for i in range(len(scores)):
        size += scores[i] <= cut
    return size


@compiled
def _list_under(
    scores: Floats,
    first_row: int,
    cut: float,
    band: float,
    rows: Indices,
    low: Floats,
    on_margin: Indices,
) -> int:
    """Fill the lists, which have one spare place, and return the length of the last."""
    size = n_on_margin = np.uint64(0)
    for i in range(len(scores)):
        rows[size] = i
        size += np.uint64(scores[i] <= cut)
    for k in range(size):
        low[k] = scores[np.uint64(rows[k])]
        on_margin[n_on_margin] = rows[k] = rows[k] + first_row
        n_on_margin += np.uint64(abs(low[k] - 1) <= band)
    return int(n_on_margin)


def merged(parts: list[Nearest], count: int) -> Nearest:
    """Combine the findings of consecutive blocks."""
    *lists, doubts = zip(*parts, strict=True)
    rows, scores, on_margin = map(np.concatenate, lists)
    return lowest(Nearest(rows, scores, on_margin, max(doubts)), count)


def lowest(found: Nearest, count: int) -> Nearest:
    """Keep only the `count` lowest rows, in their order."""
    if len(found.rows) <= count:
        return found
    rows, scores = np.empty(count + 1, np.int64), np.empty(count + 1)
    _list_lowest(found.rows, found.scores, _ranked(found.scores, count), rows, scores)
    return Nearest(rows[:count], scores[:count], found.on_margin, found.doubt)


@compiled
def _list_lowest(rows: Indices, scores: Floats, cut: float, kept: Indices, low: Floats) -> None:
    """Fill the lists, which have one spare place, with the rows under `cut` and the first at it."""
    ties, size = len(kept) - 1 - _count_under(scores, np.nextafter(cut, -np.inf)), np.uint64(0)
    for i in range(len(scores)):
        kept[size], low[size] = rows[i], scores[i]
        tied = (scores[i] == cut) & (ties > 0)
        size += np.uint64((scores[i] < cut) | tied)
        ties -= tied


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


def joined(parts: list[Reserve]) -> Reserve:
    """Combine the reserves of consecutive blocks."""
    planes, rows, ceilings, radii = zip(*parts, strict=True)
    return Reserve(planes[0], np.concatenate(rows), min(ceilings), max(radii))
