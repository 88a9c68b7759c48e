"""A cheap guess from a stored Q: descent on the most promising pair of multipliers at a time."""

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.compiled.simd import add
from qpsvm.tolerances import MIN_PROXIMAL_WEIGHT

_ROW_BITS = (1 << 24) - 1


@kernel
def descend_on_pairs(
    matrix: Floats,
    diagonal: Floats,
    upper: Floats,
    signs: Floats,
    multipliers: Floats,
    shortfalls: Floats,
    goal: float,
    budget: int,
) -> bool:
    """Take up to `budget` steps that keep signs·multipliers. True once no violation exceeds `goal`.

    With no equality the signs are 0, and the multipliers move one at a time.
    """
    for _ in range(budget):
        i = _steepest(upper, signs, multipliers, shortfalls)
        if signs[i] == 0:
            if abs(shortfalls[i]) <= goal or not diagonal[i] > 0:
                return True
            _move(matrix, upper, multipliers, shortfalls, i, shortfalls[i] / diagonal[i])
            continue
        j = _best_partner(matrix[i], diagonal, upper, signs, multipliers, shortfalls, i, goal)
        if j < 0:
            return True
        slope = signs[i] * shortfalls[i] - signs[j] * shortfalls[j]
        rooms = (
            _room(upper[i], multipliers[i], signs[i]),
            _room(upper[j], multipliers[j], -signs[j]),
        )
        length = min(slope / _curvature(matrix[i], diagonal, signs, i, j), rooms[0], rooms[1])
        if not length > 0:
            return True
        _move(matrix, upper, multipliers, shortfalls, i, signs[i] * length)
        _move(matrix, upper, multipliers, shortfalls, j, -signs[j] * length)
    return False


@subkernel
def _steepest(upper: Floats, signs: Floats, multipliers: Floats, shortfalls: Floats) -> int:
    """The row that gains most from moving the way of its sign, or either way if it has none."""
    best = -(1 << 63)
    for row in range(len(signs)):
        shortfall = shortfalls[row]
        sense = signs[row] if signs[row] != 0 else 1.0 if shortfall > 0 else -1.0
        may_move = _room(upper[row], multipliers[row], sense) > 0
        best = max(best, _ranked(sense * shortfall if may_move else -np.inf, row))
    return best & _ROW_BITS


@subkernel
def _best_partner(
    line: Floats,
    diagonal: Floats,
    upper: Floats,
    signs: Floats,
    multipliers: Floats,
    shortfalls: Floats,
    i: int,
    goal: float,
) -> int:
    """The row whose opposite move lowers the objective most, among slopes above `goal`; or -1."""
    best, lead = -1, signs[i] * shortfalls[i]
    for row in range(len(signs)):
        slope = lead - signs[row] * shortfalls[row]
        gain = slope * slope / _curvature(line, diagonal, signs, i, row)
        may_move = _room(upper[row], multipliers[row], -signs[row]) > 0
        best = max(best, _ranked(gain if may_move & (slope > goal) else -1.0, row))
    return best & _ROW_BITS if best >= 0 else -1


@subkernel
def _ranked(value: float, row: int) -> int:
    """An integer that sorts as `value` does, with `row` in its last bits.

    A search for the largest integer compiles to vector instructions, unlike an argmax of floats.
    """
    bits = np.float64(value).view(np.int64)
    return int(((bits if bits >= 0 else bits ^ ((1 << 63) - 1)) & ~_ROW_BITS) | row)


@subkernel
def _room(upper: float, multiplier: float, sense: float) -> float:
    return upper - multiplier if sense > 0 else multiplier


@subkernel
def _curvature(line: Floats, diagonal: Floats, signs: Floats, i: int, j: int) -> float:
    both = diagonal[i] + diagonal[j]
    return float(max(both - 2 * signs[i] * signs[j] * line[j], MIN_PROXIMAL_WEIGHT * both))


@subkernel
def _move(
    matrix: Floats, upper: Floats, multipliers: Floats, shortfalls: Floats, row: int, change: float
) -> None:
    before = multipliers[row]
    multipliers[row] = upper[row] if change >= upper[row] - before else max(before + change, 0.0)
    add(shortfalls, before - multipliers[row], matrix[row])
