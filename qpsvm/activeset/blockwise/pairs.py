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
        move(rows, row, 0.0)
    for _ in range(budget):
        i = leader(rows, balanced, goal)
        if i < 0:
            return True
        j, length = partner(rows, i, matrix[i], balanced)
        if not abs(length) > 0:
            return True
        first, second = move(rows, i, length), move(rows, j, -length * balanced)
        update_slopes(rows.slopes, rows.signs, first, matrix[i], second, matrix[j])
    return False


@inlined
def leader(rows: Pairs, balanced: bool, goal: float) -> int:
    """The row to move next, or -1 if no violation exceeds `goal`."""
    rising = _steepest(rows.slopes, 1.0, rows.rise_blocks)
    falling = _steepest(rows.slopes, -1.0, rows.fall_blocks)
    lead, i = untag(rising if balanced else max(rising, falling))
    return i if goal < lead + falling * balanced < -LOWEST else -1


@inlined
def partner(rows: Pairs, i: int, line: Floats, balanced: bool) -> tuple[int, float]:
    """The row to fall as row i rises, and by how much. `line` is row i of Q."""
    own, twice = rows.diagonal[i], 2 * rows.signs[i]
    if not balanced:
        return i, rows.slopes[i] / own if own > 0 else 0.0
    least = MIN_PROXIMAL_WEIGHT * own + 1 / -LOWEST
    others = rows.slopes, rows.fall_blocks, rows.diagonal, rows.signs, line
    j = untag(_best_partner(*others, rows.slopes[i], own, twice, least, 0.0))[1]
    curvature = max(own + rows.diagonal[j] - twice * rows.signs[j] * line[j], least)
    length = (rows.slopes[i] - rows.slopes[j]) / curvature
    return j, min(max(length, 0.0), room(rows, i, 1.0), room(rows, j, -1.0))


@inlined
def room(rows: Pairs, row: int, sense: float) -> float:
    """How far a row can rise, or with a negative `sense` fall."""
    rising = sense * rows.signs[row] > 0
    return float(rows.upper[row] - rows.multipliers[row] if rising else rows.multipliers[row])


@inlined
def move(rows: Pairs, row: int, rise: float) -> float:
    """Move a row, no further than its bounds. Returns the change in its multiplier."""
    before, upper, change = rows.multipliers[row], rows.upper[row], rise * rows.signs[row]
    rows.multipliers[row] = upper if change >= upper - before else max(before + change, 0.0)
    rows.rise_blocks[row] = 0.0 if room(rows, row, 1.0) > 0 else LOWEST
    rows.fall_blocks[row] = 0.0 if room(rows, row, -1.0) > 0 else LOWEST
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
def update_slopes(slope: Any, sign: Any, p: Any, a: Any, q: Any, b: Any) -> Any:
    """After changes p and q in the multipliers whose lines of Q are a and b."""
    return (slope - sign * (p * a + q * b),)
