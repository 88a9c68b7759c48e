"""The dual active-set loop. docs/solver.md derives its steps."""

import math

import numpy as np

from qpsvm.activeset.factor import add_picked_rows, add_rows, append, delete, solve_transposed
from qpsvm.activeset.pricing import price, score, score_noise, set_range, set_ranges
from qpsvm.activeset.state import (
    ACTIVE,
    CURSOR,
    PIVOTS,
    RESTING,
    SIZE,
    WAITING,
    Dual,
    State,
    has_intercept,
)
from qpsvm.arrays import Floats
from qpsvm.compiled.jit import inlined
from qpsvm.compiled.products import solve_triangle, times
from qpsvm.compiled.simd import abs_sum, add, assign, dot, fill
from qpsvm.tolerances import NEGLIGIBLE_COEFFICIENT, ROUNDING

OPTIMAL, INFEASIBLE, PAUSED = range(3)

_MAX_CORRECTIONS = 3
# Steps only update the active rows' shortfalls. Measuring them keeps rounding from building up.
_MEASURE_EVERY = 32


@inlined
def pivot(dual: Dual[Floats], state: State, budget: int) -> int:
    """Pivot until OPTIMAL, INFEASIBLE (see `state.ray`), or PAUSED after `budget` pivots.

    Between calls the targets may change, rows may be appended and resting rows with a zero
    multiplier may change: the loop resumes from the factor that it has.
    """
    counters = state.counters
    stop = counters[PIVOTS] + budget
    refresh_below = math.inf
    corrections, measured = _MAX_CORRECTIONS, counters[PIVOTS]
    off_face = _measure_face(dual, state) != 0
    set_ranges(dual, state)
    while True:
        row = _next_waiting(dual, state)
        if row < 0:
            if off_face and not _step_on_face(dual, state):
                if counters[PIVOTS] >= stop:
                    return PAUSED
                continue
            row, refresh_below = price(dual, state, refresh_below)
        off_face = True
        if row < 0:
            corrections -= 1
            if corrections >= 0 and _measure_face(dual, state) > score_noise(state):
                continue
            return OPTIMAL
        if counters[PIVOTS] >= stop:
            return PAUSED
        if counters[PIVOTS] >= measured + _MEASURE_EVERY:
            measured = counters[PIVOTS]
            _measure_face(dual, state)
        if not _admit(dual, state, row):
            return INFEASIBLE
        set_range(dual, state, row)


@inlined
def _next_waiting(dual: Dual[Floats], state: State) -> int:
    """The next row of a warm start that has yet to join the factor, or -1."""
    for row in range(state.counters[CURSOR], len(dual.rows)):
        if state.places[row] == WAITING:
            state.counters[CURSOR] = row
            return row
    state.counters[CURSOR] = len(dual.rows)
    return -1


@inlined
def _measure_face(dual: Dual[Floats], state: State) -> float:
    """Put the active rows' shortfalls in `state.shortfalls`, and return the largest."""
    largest, shortfalls = 0.0, state.shortfalls[: state.counters[SIZE]]
    score(shortfalls, dual.rows, state.point, state.active)
    for i in range(len(shortfalls)):
        shortfalls[i] = dual.targets[state.active[i]] - shortfalls[i]
        largest = max(largest, abs(shortfalls[i]))
    return largest


@inlined
def _step_on_face(dual: Dual[Floats], state: State) -> bool:
    """Move towards making every active row tight. False if a row hit its bound and left."""
    size, basis = state.counters[SIZE], state.factor.basis
    move, direction = state.factor.spare[:size], state.direction[:size]
    assign(move, 1.0, state.shortfalls)
    solve_transposed(state.factor.triangle, move)
    shift = _split_off_intercept(basis, move) if size > 0 and has_intercept(dual) else 0.0
    assign(direction, 1.0, move)
    solve_triangle(state.factor.triangle, direction)
    length, blocker = _advance(dual, state, 1.0)
    first = 0  # After a full step, only the rows that have entered since fall short.
    while first < size and move[first] == 0:
        first += 1
    add_rows(state.point, length, move[first:], basis[first:])
    assign(state.shortfalls[:size], 1.0 - length, state.shortfalls)
    if shift != 0:
        state.point[-1] += length * shift
    if blocker >= 0:
        set_range(dual, state, release(state, blocker))
    return blocker < 0


@inlined
def _split_off_intercept(basis: Floats, move: Floats) -> float:
    """Take out of `move` the part that the free intercept supplies, and return its change."""
    along = squared = 0.0
    for i in range(len(move)):
        along += basis[i, -1] * move[i]
        squared += basis[i, -1] * basis[i, -1]
    shift = along / squared
    for i in range(len(move)):
        # The equality fixes a lone row's multiplier, and rounding must not push it off a bound.
        move[i] = move[i] - shift * basis[i, -1] if len(move) > 1 else 0.0
    return shift


@inlined
def _advance(dual: Dual[Floats], state: State, limit: float) -> tuple[float, int]:
    """Move the active multipliers along `state.direction`, by `limit` or to the first bound.

    Returns the length and the position that blocked, or -1. An endless move is not made.
    """
    length, blocker, bound = limit, -1, 0.0
    for i in range(state.counters[SIZE]):
        row, rate = np.uint64(state.active[i]), state.direction[i]
        move, now = length * rate, state.multipliers[row]
        if (move > dual.upper[row] - now) | (move < dual.lower[row] - now):
            bound = dual.upper[row] if rate > 0 else dual.lower[row]
            length, blocker = abs((bound - now) / rate), i
    if length < math.inf:
        for i in range(state.counters[SIZE]):
            row = np.uint64(state.active[i])
            moved = state.multipliers[row] + length * state.direction[i]
            state.multipliers[row] = min(max(moved, dual.lower[row]), dual.upper[row])
        if blocker >= 0:
            state.multipliers[state.active[blocker]] = bound
    return length, blocker


@inlined
def release(state: State, position: int) -> int:
    """Take the active row at `position` out of the factor, and return it. Its multiplier stays."""
    size, row = state.counters[SIZE], state.active[position]
    delete(state.factor, size, position)
    state.places[row] = RESTING
    for i in range(position, size - 1):
        state.active[i] = state.active[i + 1]
        state.shortfalls[i] = state.shortfalls[i + 1]
    state.counters[SIZE] -= 1
    state.counters[PIVOTS] += 1
    return int(row)


@inlined
def _admit(dual: Dual[Floats], state: State, row: int) -> bool:
    """Bring a row into the factor or onto a bound. False if it proves the rows infeasible.

    While the row is a combination of the active ones, multiplier passes between them and the
    point stays still, until one of them reaches a bound.
    """
    state.places[row] = RESTING
    state.entries[row] += 1
    state.counters[PIVOTS] += 1
    while not append(state.factor, state.counters[SIZE], dual.rows[row], state.direction):
        goal, improves = _aim_exchange(dual, state, row)
        distance = goal - state.multipliers[row]
        length, blocker = _advance(dual, state, abs(distance))
        if blocker >= 0:
            state.multipliers[row] += math.copysign(length, distance)
            set_range(dual, state, release(state, blocker))
        elif length < math.inf:
            state.multipliers[row] = goal
            return True
        else:
            fill(state.ray, 0.0)
            state.ray[row] = math.copysign(1.0, distance)
            for i in range(state.counters[SIZE]):
                state.ray[state.active[i]] = state.direction[i]
            return not improves
    state.active[state.counters[SIZE]] = row
    state.shortfalls[state.counters[SIZE]] = dual.targets[row] - dot(dual.rows[row], state.point)
    state.places[row] = ACTIVE
    state.counters[SIZE] += 1
    return True


@inlined
def _aim_exchange(dual: Dual[Floats], state: State, row: int) -> tuple[float, bool]:
    """Turn a dependent row's coefficients, in `state.direction`, into the active rows' move.

    Returns where the row's own multiplier heads, and whether that gains more than rounding.
    """
    coefficients = state.direction[: state.counters[SIZE]]
    growth = 1.0 + abs_sum(coefficients)
    shortfall = dual.targets[row] - dot(dual.rows[row], state.point)
    gain = shortfall - dot(coefficients, state.shortfalls)
    improves = abs(gain) > growth * (score_noise(state) + ROUNDING * abs(dual.targets[row]))
    current = state.multipliers[row]
    if improves or current == 0:
        goal = dual.upper[row] if (gain if improves else shortfall) > 0 else dual.lower[row]
    else:
        goal = 0.0  # A tie goes to the smaller support.
    sense = -1.0 if goal > current else 1.0
    for i in range(len(coefficients)):
        matters = abs(coefficients[i]) > NEGLIGIBLE_COEFFICIENT * growth
        coefficients[i] = sense * coefficients[i] if matters else 0.0
    return goal, improves


@inlined
def refine(dual: Dual[Floats], state: State, outcome: int) -> None:
    """Correct the multipliers so that they sum the rows to the point, or a ray's to zero."""
    if outcome == PAUSED:
        return
    weights, share = (state.multipliers, 1.0) if outcome == OPTIMAL else (state.ray, 0.0)
    size, error = state.counters[SIZE], state.factor.remainder
    assign(error, share, state.point)
    if has_intercept(dual):
        error[-1] = 0.0
    for row in range(len(dual.rows)):
        if weights[row] * (state.places[row] != ACTIVE) != 0:  # Two tests would be mispredicted.
            add(error, -weights[row], dual.rows[row])
    correction = state.direction[:size]
    for i in range(size):
        correction[i] = -weights[state.active[i]]
    add_picked_rows(error, correction, dual.rows, state.active)
    times(correction, state.factor.basis, error)
    solve_triangle(state.factor.triangle, correction)
    for i in range(size):
        row = state.active[i]
        weights[row] = min(max(weights[row] + correction[i], dual.lower[row]), dual.upper[row])
