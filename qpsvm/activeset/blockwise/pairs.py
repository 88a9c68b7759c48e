"""A cheap guess from a stored Q: descent on the most promising pair of multipliers at a time."""

from typing import Any, NamedTuple

from qpsvm.arrays import Floats
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.ranking import LOWEST, maximised, untag
from qpsvm.compiled.simd import vectorised
from qpsvm.tolerances import MIN_PROXIMAL_WEIGHT


class Pairs(NamedTuple):
    """The descent's view of each row. A row *rises* when its multiplier moves the way of its sign.

    `slopes` are the gains from rising. The two blocks are 0 where the row has room to move that
    way, and LOWEST where it has none.
    """

    multipliers: Floats
    upper: Floats
    signs: Floats
    diagonal: Floats
    slopes: Floats
    rise_blocks: Floats
    fall_blocks: Floats


@compiled
def descend_on_pairs(matrix: Floats, rows: Pairs, balanced: bool, goal: float, budget: int) -> bool:
    """Take up to `budget` steps. True once no violation exceeds `goal`.

    If `balanced` they keep signs·multipliers, and otherwise the multipliers move one at a time.
    """
    for row in range(len(matrix)):
        _move(rows, row, 0.0)
    for _ in range(budget):
        i, j, length = _best_pair(matrix, rows, goal) if balanced else _best_row(rows, goal)
        if not abs(length) > 0:
            return True
        first, second = _move(rows, i, length), _move(rows, j, -length * balanced)
        _update_slopes(rows.slopes, rows.signs, first, matrix[i], second, matrix[j])
    return False


@inlined
def _best_pair(matrix: Floats, rows: Pairs, goal: float) -> tuple[int, int, float]:
    """The row that gains most from rising, the one to fall with it, and by how much."""
    lead, i = untag(_steepest(rows.slopes, 1.0, rows.rise_blocks))
    if not goal < lead + _steepest(rows.slopes, -1.0, rows.fall_blocks) < -LOWEST:
        return 0, 0, 0.0
    line, own, twice = matrix[i], rows.diagonal[i], 2 * rows.signs[i]
    least = MIN_PROXIMAL_WEIGHT * own + 1 / -LOWEST
    others = rows.slopes, rows.fall_blocks, rows.diagonal, rows.signs, line
    j = untag(_best_partner(*others, rows.slopes[i], own, twice, least, 0.0))[1]
    curvature = max(own + rows.diagonal[j] - twice * rows.signs[j] * line[j], least)
    length = (rows.slopes[i] - rows.slopes[j]) / curvature
    return i, j, min(max(length, 0.0), _room(rows, i, 1.0), _room(rows, j, -1.0))


@inlined
def _best_row(rows: Pairs, goal: float) -> tuple[int, int, float]:
    rising = _steepest(rows.slopes, 1.0, rows.rise_blocks)
    slope, i = untag(max(rising, _steepest(rows.slopes, -1.0, rows.fall_blocks)))
    if not (slope > goal and rows.diagonal[i] > 0):
        return 0, 0, 0.0
    return i, i, rows.slopes[i] / rows.diagonal[i]


@inlined
def _room(rows: Pairs, row: int, sense: float) -> float:
    rising = sense * rows.signs[row] > 0
    return float(rows.upper[row] - rows.multipliers[row] if rising else rows.multipliers[row])


@inlined
def _move(rows: Pairs, row: int, rise: float) -> float:
    """Move a row, no further than its bounds. Returns the change in its multiplier."""
    before, upper, change = rows.multipliers[row], rows.upper[row], rise * rows.signs[row]
    rows.multipliers[row] = upper if change >= upper - before else max(before + change, 0.0)
    rows.rise_blocks[row] = 0.0 if _room(rows, row, 1.0) > 0 else LOWEST
    rows.fall_blocks[row] = 0.0 if _room(rows, row, -1.0) > 0 else LOWEST
    return float(rows.multipliers[row] - before)


@maximised
def _steepest(slope: Any, sense: Any, block: Any) -> Any:
    return sense * slope + block


@maximised
def _best_partner(
    slope: Any, block: Any, diagonal: Any, sign: Any, product: Any, *leader: Any
) -> Any:
    """Twice the fall in the objective, were there no bounds."""
    lead, own, twice_sign, least, zero = leader
    gain = (lead + block - slope).maximum(zero)
    return gain * gain / (own + diagonal - twice_sign * sign * product).maximum(least)


@vectorised
def _update_slopes(slope: Any, sign: Any, p: Any, a: Any, q: Any, b: Any) -> Any:
    return (slope - sign * (p * a + q * b),)
