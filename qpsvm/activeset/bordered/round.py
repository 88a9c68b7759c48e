"""Rounds on a sparse stack. Each is a proximal step from residuals that are summed in two floats.

Within a round, the rows that the step misplaces join the border, and the step is found again.
"""

import math

import numpy as np

from qpsvm.activeset.bordered.base import Base, Sparse, backward, forward
from qpsvm.activeset.bordered.border import (
    CHANGE,
    FORCE,
    MULTIPLIER,
    SIZE,
    VIOLATION,
    Border,
    admit,
    settle,
)
from qpsvm.activeset.bordered.vectors import (
    BEFORE,
    HALF,
    HALF_STEP,
    RIDGES,
    SPARE,
    STEP,
    UNITS,
    Work,
    largest_in_units,
    typical_in_units,
)
from qpsvm.activeset.bordered.verdict import measure_step, passes, proved_objective
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import abs_max, assign, dot, fill, multiply
from qpsvm.qp.certificate import HEADER, RESIDUAL, VIOLATIONS, multiply_sparse
from qpsvm.tolerances import EXACT_RESIDUAL, ROUNDING, STEADY, STEP_NOISE, TIE

# The iterate is proved; the base should hold the rows now in `held`; or rounds lead no further.
SURE, REBASE, STALLED = range(3)

_MAX_ROUNDS, _MAX_IDLE_ROUNDS = 40, 2
# A drift is followed for at most this many steps at once.
_LONGEST_JUMP = 1e7
# Rows join the border this many at a time, since the first few usually put the others right.
_JOINING = 8


@compiled
def descend(
    problem: Sparse, base: Base, border: Border, work: Work, tol: float, atol: float
) -> int:
    """Take rounds from the iterate in `work.point`."""
    iterate, table, n = work.point[HEADER:], work.by_entry, len(problem.q)
    least, idle, first_size = math.inf, 0, 0.0
    fill(table[BEFORE], 0.0)
    for _ in range(_MAX_ROUNDS):
        multiply_sparse(*problem[:4], iterate, work.by_row, work.by_variable)
        members = border.counts[SIZE]
        outcome = _find_step(problem, base, border, work)
        if outcome != SURE:
            return outcome
        size, change = measure_step(work)
        objective = proved_objective(problem, work, size, change)
        if objective[1] < math.inf:
            _move(problem, work)
            multiply_sparse(*problem[:4], iterate, work.by_row, work.by_variable)
            return SURE if passes(problem, work, objective, tol, atol) else STALLED
        jumped = change <= STEADY * size and _jump(problem, work)
        gained = jumped or min(size, change) < least / 2 or members != border.counts[SIZE]
        least, idle = min(size, change, least), 0 if gained else idle + 1
        if idle > _MAX_IDLE_ROUNDS or not size < math.inf:
            break
        _move(problem, work)
        first_size = first_size or size
        if largest_in_units(iterate[:n], table[UNITS]) + size < EXACT_RESIDUAL * first_size:
            fill(iterate, 0.0)  # It is all heading for 0.
    return STALLED


@inlined
def _find_step(problem: Sparse, base: Base, border: Border, work: Work) -> int:
    """Fill in a STEP that misplaces no row, which is SURE."""
    n, table, lines, places = len(problem.q), work.by_entry, border.by_member, base.places
    size, violations = len(base.inverse_pivots), work.by_row[VIOLATIONS]
    half, half_step, spare = table[HALF][:size], table[HALF_STEP][:size], table[SPARE][:size]
    for j in range(n):
        half[np.uint64(places[j])] = -work.by_variable[RESIDUAL, j]
    for i in range(len(violations)):
        if places[n + i] >= 0:
            half[np.uint64(places[n + i])] = -violations[i] * (1 - work.is_member[i])
    forward(base.lower, half, 0)
    multiply(spare, half, base.inverse_pivots)
    times(lines[FORCE][: border.counts[SIZE]], border.halves, spare)
    for k in range(border.counts[SIZE]):
        i = border.members[k]
        lines[MULTIPLIER, k], lines[VIOLATION, k] = work.point[HEADER + n + i], violations[i]
        lines[CHANGE, k] = 0.0
    while True:  # Each pass adds a member.
        assign(half_step, 1.0, half)
        if border.counts[SIZE] and not settle(border, half_step, 20 * len(border.members)):
            return STALLED
        multiply(half_step, half_step, base.inverse_pivots)
        backward(base.lower, half_step)
        for entry in range(len(places)):
            table[STEP, entry] = half_step[np.uint64(places[entry])] if places[entry] >= 0 else 0.0
        for k in range(border.counts[SIZE]):
            table[STEP, n + border.members[k]] = lines[CHANGE, k]
        count = _list_misplaced(problem, base, work)
        if count == 0:
            return SURE
        # A long step runs along a flat direction, past many rows that a few will keep it from.
        is_bold = count > 2 * len(border.members) and _is_short(work)
        if is_bold or border.counts[SIZE] == len(border.members):
            _choose_base(border, work, count * is_bold)
            return REBASE
        for _ in range(min(count, _JOINING, len(border.members) - border.counts[SIZE])):
            i = _take_worst(work, count)
            k = admit(problem, base, border, i, table[RIDGES, n + i], spare)
            lines[FORCE, k], lines[CHANGE, k], work.is_member[i] = dot(spare, half), 0.0, True
            # The step so far has made up a held row's violation.
            lines[VIOLATION, k] = violations[i] * (places[n + i] < 0)
            lines[MULTIPLIER, k] = work.point[HEADER + n + i]


@inlined
def _list_misplaced(problem: Sparse, base: Base, work: Work) -> int:
    """List the rows that the step violates or gives a negative multiplier, beyond its own noise.

    Those that it would meet soonest have the highest urgency.
    """
    n, table, matrix, count = len(problem.q), work.by_entry, problem.matrix, 0
    iterate, step, units = work.point[HEADER:], table[STEP], table[UNITS]
    noise, longest = STEP_NOISE * largest_in_units(step, units), abs_max(step[:n])
    extent, force = typical_in_units(iterate[:n], units), typical_in_units(iterate[n:], units[n:])
    largest = abs_max(iterate[:n])
    # Ties that rounding in the data has broken may stay so, as far as the verdict allows.
    for i in range(problem.equalities, len(problem.rhs)):
        unit, violation = units[n + i], work.by_row[VIOLATIONS, i]
        if base.places[n + i] >= 0:
            room, rate = iterate[n + i] / unit, -step[n + i] / unit
            allowed = noise + min(ROUNDING * force, TIE / (unit * problem.norms[i]))
        elif violation + problem.norms[i] * longest > 0 and problem.norms[i] > 0:
            room, rate = -violation * unit, 0.0
            for k in range(matrix.starts[i], matrix.starts[i + 1]):
                rate += matrix.entries[k] * step[matrix.indices[k]] * unit
            tie = min(ROUNDING * largest * problem.norms[i], TIE * max(problem.norms[i], 1.0))
            allowed = noise + min(ROUNDING * extent, tie * unit) / 2
        else:
            continue
        if rate - room > allowed and not work.is_member[i]:
            work.misplaced[count] = i
            work.urgencies[count] = (rate - room) / (max(room, 0.0) + noise)
            count += 1
    return count


@inlined
def _is_short(work: Work) -> bool:
    table, n = work.by_entry, work.by_variable.shape[1]
    x, step = work.point[HEADER:], table[STEP]
    return bool(
        largest_in_units(step[:n], table[UNITS]) <= largest_in_units(x[:n], table[UNITS])
        and largest_in_units(step, table[UNITS]) <= 10 * largest_in_units(x, table[UNITS])
    )


@inlined
def _take_worst(work: Work, count: int) -> int:
    worst = 0
    for k in range(count):
        worst = k if work.urgencies[k] > work.urgencies[worst] else worst
    work.urgencies[worst] = -1.0
    return int(work.misplaced[worst])


@inlined
def _choose_base(border: Border, work: Work, count: int) -> None:
    """Hold the members that bind, and move `count` misplaced rows."""
    lines = border.by_member
    for k in range(border.counts[SIZE]):
        work.held[border.members[k]] = lines[MULTIPLIER, k] + lines[CHANGE, k] > 0
    for i in work.misplaced[:count]:
        work.held[i] = not work.held[i]


@inlined
def _jump(problem: Sparse, work: Work) -> bool:
    """Lengthen a drift in x as far as the first row in its way, if there is one."""
    n, matrix, table, length = len(problem.q), problem.matrix, work.by_entry, _LONGEST_JUMP
    step, units = table[STEP][:n], table[UNITS]
    noise = STEADY * largest_in_units(table[STEP], units)
    for i in range(problem.equalities, len(problem.rhs)):
        rate = 0.0
        for k in range(matrix.starts[i], matrix.starts[i + 1]):
            rate += matrix.entries[k] * step[matrix.indices[k]]
        if rate * units[n + i] > noise:
            length = min(length, -work.by_row[VIOLATIONS, i] / rate)
    if 2 < length < _LONGEST_JUMP:
        assign(step, length, step)
    return bool(2 < length < _LONGEST_JUMP)


@inlined
def _move(problem: Sparse, work: Work) -> None:
    """Take the step, which ends on or in the bounds and with no negative multiplier."""
    n, iterate, step = len(problem.q), work.point[HEADER:], work.by_entry[STEP]
    for entry in range(len(iterate)):
        iterate[entry] += step[entry]
    assign(work.by_entry[BEFORE], 1.0, step)
    for i in range(problem.equalities, len(problem.rhs)):
        iterate[n + i] = max(iterate[n + i], 0.0)
    for i in range(problem.equalities, problem.first_G):
        at = problem.matrix.starts[i]
        j, sign = problem.matrix.indices[at], problem.matrix.entries[at]
        if iterate[n + i] > 0 or sign * iterate[j] > problem.rhs[i]:
            iterate[j] = sign * problem.rhs[i] + 0.0  # Adding 0 turns −0 into 0.
