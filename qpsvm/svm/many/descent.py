"""One small SVM from its lines of Q: descent on pairs finds the free rows, and Newton solves them.

These are the steps of block pivoting, in compiled code because each NumPy call would cost as much
as a whole small problem.
"""

import math
from typing import NamedTuple

import numpy as np

from qpsvm.activeset.blockwise.pairs import Pairs, leader, move, partner, room, update_slopes
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import inlined
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import add, assign, dot, fill
from qpsvm.svm.many.lines import Lines, place_of
from qpsvm.tolerances import MIN_PROXIMAL_WEIGHT, ROUNDING

# The violation that the first descent may leave, and how that falls with each try.
_FIRST_GOAL, _FALL, _MAX_TRIES = 0.01, 0.1, 24
# A step costs as much for each row as this many of a factor's multiply-adds.
_STEP_WORK = 4
_BAND = 8


class Descent(NamedTuple):
    """`ridges` are the squared hinge's additions to Q's diagonal, which `rows` has in its own."""

    lines: Lines
    rows: Pairs
    ridges: Floats
    intercept: bool
    free: Indices
    vectors: Floats
    factor: Floats


@inlined
def descend(task: Descent, leeway: float, budget: int) -> int:
    """Solve from the multipliers at hand. Returns the steps, or -1 if the budget was too small."""
    rows, goal, steps = task.rows, _FIRST_GOAL, 0
    if not measure(task):
        return -1
    for _ in range(_MAX_TRIES):
        for _ in range(budget - steps):
            i = leader(rows, task.intercept, goal)
            if i < 0 or not _step(task, i):
                break
            steps += 1
        size = _list_free(task)
        if steps >= budget or (task.lines.places[-1] == len(task.lines.store) < len(rows.slopes)):
            return -1
        # While steps gain digits for less than a factor costs, they go on alone.
        affordable = _STEP_WORK * len(rows.slopes) * (steps + 2 * size) + 20_000
        for _ in range(min(6 * affordable // (size**3 + 1), size) * (size**2 <= len(task.factor))):
            steps += 1
            if _newton(task, _list_free(task)):
                break
        shift, violation = balance_point(task)
        add(rows.slopes, -shift, task.vectors[3])
        if violation <= leeway + _noise(task):
            return steps
        goal = _FALL * min(goal, violation)
    return -1


@inlined
def measure(task: Descent) -> bool:
    """Compute the slopes afresh. False if the store has no room for the support."""
    rows, lines = task.rows, task.lines
    assign(rows.slopes, 1.0, rows.signs)
    fill(task.vectors[3], 1.0)
    for i in range(len(rows.slopes)):
        move(rows, i, 0.0)
        if rows.multipliers[i] > 0:
            if place_of(lines, i) < 0:
                return False
            _apply(task, i, rows.multipliers[i], i, 0.0)
    return True


@inlined
def balance_point(task: Descent) -> tuple[float, float]:
    """The change in b that is midway between what the rows want, and the violation then left."""
    rows, rising, falling = task.rows, -math.inf, math.inf
    for i in range(len(rows.slopes)):
        rising = max(rising, rows.slopes[i] + rows.rise_blocks[i])
        falling = min(falling, rows.slopes[i] - rows.fall_blocks[i])
    shift = (rising + falling) / 2 * task.intercept
    return shift, max(rising - shift, shift - falling)


@inlined
def reach(task: Descent) -> float:
    """By Cauchy–Schwarz, a bound on the terms of any score that is near the margin or inside."""
    rows, weighted, longest = task.rows, 0.0, 0.0
    for i in range(len(rows.slopes)):
        if rows.multipliers[i] > 0:
            root = math.sqrt(task.lines.diagonal[i])
            weighted, longest = weighted + rows.multipliers[i] * root, max(longest, root)
    return weighted * longest


@inlined
def _noise(task: Descent) -> float:
    return ROUNDING / 4 * reach(task)


@inlined
def _step(task: Descent, i: int) -> bool:
    place = place_of(task.lines, i)
    if place < 0:
        return False
    j, length = partner(task.rows, i, task.lines.store[place], task.intercept)
    if not abs(length) > 0 or place_of(task.lines, j) < 0:
        return False
    _apply(task, i, move(task.rows, i, length), j, move(task.rows, j, -length * task.intercept))
    return True


@inlined
def _apply(task: Descent, i: int, first: float, j: int, second: float) -> None:
    """Update the slopes for changes in two multipliers."""
    rows, store, places = task.rows, task.lines.store, task.lines.places
    update_slopes(rows.slopes, rows.signs, first, store[places[i]], second, store[places[j]])
    rows.slopes[i] -= rows.signs[i] * task.ridges[i] * first
    rows.slopes[j] -= rows.signs[j] * task.ridges[j] * second


@inlined
def _list_free(task: Descent) -> int:
    size = 0
    for i in range(len(task.ridges)):
        task.free[size] = i
        size += 0 < task.rows.multipliers[i] < task.rows.upper[i]
    return size


@inlined
def _newton(task: Descent, size: int) -> bool:
    """Step towards making the free rows tight. False if one reached a bound first."""
    rows, free = task.rows, task.free[:size]
    lower, normal = task.factor[: size * size].reshape((size, size)), task.vectors[0][:size]
    direction = task.vectors[1][:size]
    _factorise(task, free, lower)
    for a in range(size):
        normal[a] = rows.signs[free[a]] * task.intercept
    _forward(lower, normal, task.vectors[2])
    for _ in range(2):  # The second step takes out what the ridge and rounding left.
        level = rows.slopes[free[0]] * task.intercept if size else 0.0
        for a in range(size):
            direction[a] = rows.signs[free[a]] * (rows.slopes[free[a]] - level)
        _forward(lower, direction, task.vectors[2])
        if task.intercept and size:
            along = dot(normal, direction) + dot(rows.multipliers, rows.signs)
            add(direction, -along / dot(normal, normal), normal)
        length, blocker = 1.0, -1
        for a in range(size - 1, -1, -1):
            direction[a] /= lower[a, a]
            add(direction[:a], -direction[a], lower[a])
            space = room(rows, free[a], direction[a] * rows.signs[free[a]])
            if length * abs(direction[a]) > space:
                length, blocker = space / abs(direction[a]), a
        for a in range(size):
            rise = direction[a] * rows.signs[free[a]] * (2.0 if a == blocker else length)
            direction[a] = move(rows, free[a], rise)
        for a in range(0, size, 2):
            b = min(a + 1, size - 1)
            _apply(task, free[a], direction[a], free[b], direction[b] * (b > a))
        if blocker >= 0:
            return False
    return True


@inlined
def _factorise(task: Descent, free: Indices, lower: Floats) -> None:
    """Cholesky's factor of the free rows' Q, lifted so that the equality makes it definite."""
    rows, lift = task.rows, math.inf
    for i in free:
        lift = min(lift, rows.diagonal[i] * task.intercept)
    for a in range(len(free)):
        row, line = lower[a], task.lines.store[task.lines.places[free[a]]]
        own = lift * rows.signs[free[a]]
        for b in range(a):
            row[b] = line[np.uint64(free[b])] + own * rows.signs[np.uint64(free[b])]
        _forward(lower, row[:a], task.vectors[2])
        diagonal = rows.diagonal[free[a]] + lift
        least = MIN_PROXIMAL_WEIGHT / 100 * diagonal
        row[a] = math.sqrt(max(diagonal - dot(row[:a], row), 0.0) + least)


@inlined
def _forward(lower: Floats, vector: Floats, spare: Floats) -> None:
    for start in range(0, len(vector), _BAND):
        known = spare[: min(_BAND, len(vector) - start)]
        times(known, lower[start:], vector[:start])
        for k in range(len(known)):
            row, total = lower[start + k][start:], known[k]
            for j in range(k):
                total += row[j] * vector[start + j]
            vector[start + k] = (vector[start + k] - total) * (1 / row[k])
