"""One round: the pivot loop finds the step from the current iterate to the optimum.

With H = P + a proximal term, H⁻¹ = WᵀW and r the dual residual, the step in x is
−Wᵀ(Wr + rowsᵀμ), where `rows` are the constraints times Wᵀ at unit length, and μ is the step in
their multipliers. That makes μ the solution of a `Dual`, whose lower bounds keep the multipliers
from turning negative. Since r and the violations are measured on the caller's data, one round
serves as a cold solve, a warm solve, a proximal step and a step of iterative refinement.

A narrow round gives the loop only the rows near the iterate. The checker still sees them all.
"""

import math
from typing import NamedTuple

from qpsvm.activeset.factor import add_rows
from qpsvm.activeset.loop import OPTIMAL, PAUSED, pivot, release
from qpsvm.activeset.reduction.narrow import choose, gather, renumber_as_chosen, renumber_as_stacked
from qpsvm.activeset.state import ACTIVE, PIVOTS, RESTING, SIZE, Dual, State, unpack
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import abs_dot, abs_sum, add, add_abs, assign, dot, fill
from qpsvm.qp.certificate import (
    CURVATURE,
    CURVATURE_TERMS,
    EXCESS,
    REACTION,
    REACTION_TERMS,
    RELATIVE_ERROR,
    VALUE_TERMS,
    VALUES,
    Evidence,
    X,
    blank_row_size,
    judge,
)
from qpsvm.tolerances import HEADROOM, REFINED, ROUNDING, RUNAWAY, VANISHED

# The lines that follow the checker's in the table by row. SCALE brought the row to unit length.
SCALE, NOISE, TARGETS, LOWER, UPPER, ROW_LINES = range(2, 8)
# And in the table by variable. OFFSET is Wr until the step is taken.
OFFSET, STEP, VARIABLE_LINES = range(4, 7)

# What a call does: start a round, narrow if it can be; start a full one; do so from an iterate that
# has been moved; continue a paused round; or take the step found so far.
BEGIN_NARROW, BEGIN, MEASURE_AND_BEGIN, RESUME, CUT_SHORT = range(5)
# Outcomes besides the loop's own: the iterate needs no more rounds; a narrow round was not enough;
# the step was so long that its multipliers may be a Farkas vector.
CONVERGED, TOO_NARROW, RAN_AWAY = range(3, 6)


class _Round(NamedTuple):
    P: Floats
    matrix: Floats
    whitener: Floats
    diagonal: bool
    first_lb: int
    first_G: int
    case: Evidence
    x: Floats
    multipliers: Floats


@kernel
def advance(
    P: Floats,
    q: Floats,
    matrix: Floats,
    rhs: Floats,
    norms: Floats,
    first_ub: int,
    first_lb: int,
    first_G: int,
    stiffness: float,
    whitener: Floats,
    diagonal: bool,
    rows: Floats,
    chosen: Indices,
    by_row: Floats,
    by_variable: Floats,
    point: Floats,
    floats: Floats,
    integers: Indices,
    tol: float,
    atol: float,
    slack: float,
    phase: int,
    budget: int,
) -> tuple[int, int]:
    """Pivot and, unless that pauses, move and judge `point`. Returns the outcome and the pivots.

    `diagonal` is true of both P and `whitener`, or neither. `rows` ends with room for copies of
    as many rows as `chosen` can list.
    """
    n, m, state = len(q), len(rhs), unpack(floats, integers)
    case = Evidence(q, rhs, norms, first_ub, stiffness, point, by_row, by_variable, tol, atol)
    x, multipliers = point[X : X + n], point[X + n :]
    this = _Round(P, matrix, whitener, diagonal, first_lb, first_G, case, x, multipliers)
    before, listed = integers[PIVOTS], 0
    if phase < RESUME:
        if _retire(rhs, multipliers, state) or phase == MEASURE_AND_BEGIN:
            _multiply(this)
        drift = _whiten_residual(this)
        listed = choose(case, by_row[SCALE], drift, state, chosen) if phase == BEGIN_NARROW else 0
    gather(rows[m:], rows, chosen[:listed])
    rows = rows[m : m + listed] if listed else rows[:m]
    outcome = _pivot_and_move(this, rows, chosen[:listed], state, slack, phase, budget)
    return TOO_NARROW if listed and outcome != CONVERGED else outcome, integers[PIVOTS] - before


@subkernel
def _pivot_and_move(
    this: _Round, rows: Floats, chosen: Indices, state: State, slack: float, phase: int, budget: int
) -> int:
    """A narrow round moves only if it went well."""
    table, point, count = this.case.by_row, this.case.point, len(rows)
    if phase < RESUME:
        _aim(this, rows, chosen, state)
    slack += _rounding_slack(this.case, state)
    targets, lower, upper = table[TARGETS][:count], table[LOWER][:count], table[UPPER][:count]
    dual = Dual(rows, targets, lower, upper, False, slack)
    renumber_as_chosen(state, chosen)
    outcome = PAUSED if phase == CUT_SHORT else pivot(dual, state, budget)
    renumber_as_stacked(state, chosen)
    if outcome == OPTIMAL and _ran_away(dual, state):
        outcome = RAN_AWAY
    if (len(chosen) and outcome != OPTIMAL) or (outcome == PAUSED and phase != CUT_SHORT):
        return outcome
    _move(this, state)
    _move_multipliers(this, dual, chosen, state)
    _multiply(this)
    judge(this.case)
    refined = point[EXCESS] <= HEADROOM and point[RELATIVE_ERROR] <= REFINED
    return CONVERGED if refined and outcome != RAN_AWAY else outcome


@subkernel
def _whiten_residual(this: _Round) -> float:
    """Put Wr in the table, and return its length."""
    table = this.case.by_variable
    for j in range(len(this.x)):
        table[STEP, j] = table[CURVATURE, j] + this.case.q[j] + table[REACTION, j]
    _square_times(table[OFFSET], this.whitener, table[STEP], this.diagonal)
    return math.sqrt(dot(table[OFFSET], table[OFFSET]))


@subkernel
def _square_times(out: Floats, matrix: Floats, vector: Floats, diagonal: bool) -> None:
    if diagonal:
        for j in range(len(out)):
            out[j] = matrix[j, j] * vector[j]
    else:
        times(out, matrix, vector)


@subkernel
def _aim(this: _Round, rows: Floats, chosen: Indices, state: State) -> None:
    """Set the dual up for a step from the current iterate."""
    case, table, blank = this.case, this.case.by_row, blank_row_size(this.case.rhs)
    times(table[TARGETS][: len(rows)], rows, case.by_variable[OFFSET])
    for k in range(len(rows)):
        i = chosen[k] if len(chosen) else k
        scale, equality = table[SCALE, i], i < case.n_equalities
        violation = table[VALUES, i] - case.rhs[i]
        terms = table[VALUE_TERMS, i] if case.norms[i] > 0 else blank
        table[NOISE, i] = noise = ROUNDING * (abs(case.rhs[i]) + terms)
        if abs(violation) < noise and not equality and state.places[i] == RESTING:
            violation = -noise if this.multipliers[i] == 0 else 0.0  # Rounding must not pivot.
        table[TARGETS, k] = scale * violation - table[TARGETS, k]
        table[LOWER, k] = -math.inf if equality else -this.multipliers[i] / scale
        table[UPPER, k] = math.inf
        state.entries[k] = 0
    fill(state.multipliers[: len(rows)], 0.0)
    fill(state.point, 0.0)


@subkernel
def _rounding_slack(case: Evidence, state: State) -> float:
    """The rounding in the targets, and in equalities that repeat those in the factor."""
    offset = case.by_variable[OFFSET]
    slack = ROUNDING * math.sqrt(dot(offset, offset))
    for i in range(case.n_equalities):
        if state.places[i] != ACTIVE and case.norms[i] > 0:
            slack = max(slack, case.by_row[SCALE, i] * case.by_row[NOISE, i])
    return slack


@subkernel
def _retire(rhs: Floats, multipliers: Floats, state: State) -> bool:
    """Let go of the rows whose bound has become infinite. True if that changed a multiplier."""
    for position in range(state.counters[SIZE] - 1, -1, -1):
        if rhs[state.active[position]] == math.inf:
            release(state, position)
    changed = False
    for i in range(len(rhs)):
        if rhs[i] == math.inf:
            changed |= multipliers[i] != 0
            state.places[i], multipliers[i] = RESTING, 0.0
    return changed


@kernel
def retire(rhs: Floats, multipliers: Floats, floats: Floats, integers: Indices) -> bool:
    """`_retire`, outside a round."""
    return _retire(rhs, multipliers, unpack(floats, integers))


@subkernel
def _ran_away(dual: Dual, state: State) -> bool:
    """Whether the step dwarfs its cause, as when rounding hides that rows in conflict depend."""
    cause = 0.0
    for k in range(len(dual.rows)):
        cause = max(cause, abs(dual.targets[k]) if state.multipliers[k] != 0 else 0.0)
    return 0 < RUNAWAY * cause < math.sqrt(dot(state.point, state.point))


@subkernel
def _move(this: _Round, state: State) -> None:
    """Take the step in x, which ends exactly on or in its bounds."""
    case, x = this.case, this.x
    step, offset = case.by_variable[STEP], case.by_variable[OFFSET]
    add(offset, 1.0, state.point)
    assign(offset, -1.0, offset)
    if this.diagonal:
        _square_times(step, this.whitener, offset, this.diagonal)
    else:
        fill(step, 0.0)
        add_rows(step, 1.0, offset, this.whitener)
    for j in range(len(x)):
        moved = x[j] + step[j]
        x[j] = 0.0 if abs(moved) <= VANISHED * abs(step[j]) else moved
    if abs_sum(x) <= VANISHED * abs_sum(step):
        fill(x, 0.0)
    for i in range(case.n_equalities, this.first_G):
        j, sign = (i - case.n_equalities, 1.0) if i < this.first_lb else (i - this.first_lb, -1.0)
        if state.places[i] != RESTING or sign * x[j] > case.rhs[i]:
            x[j] = sign * case.rhs[i] + 0.0  # Adding 0 turns −0 into 0.


@subkernel
def _move_multipliers(this: _Round, dual: Dual, chosen: Indices, state: State) -> None:
    """Take the step in the multipliers. Those that were released end exactly on 0."""
    case, multipliers = this.case, this.multipliers
    for k in range(len(dual.rows)):
        i = chosen[k] if len(chosen) else k
        if i < case.n_equalities:
            multipliers[i] += state.multipliers[k] * case.by_row[SCALE, i]
        else:
            multipliers[i] = (state.multipliers[k] - dual.lower[k]) * case.by_row[SCALE, i]
    if case.stiffness == 0 and abs_sum(case.q) == 0:  # Only the proximal term was pushing.
        fill(multipliers, 0.0)


@subkernel
def _multiply(this: _Round) -> None:
    """`certificate.products`, but with only a bound on the terms of a row that has room."""
    case, table, x = this.case, this.case.by_variable, this.x
    values, terms = case.by_row[VALUES][: len(this.matrix)], case.by_row[VALUE_TERMS]
    _square_times(table[CURVATURE], this.P, x, this.diagonal)
    times(values, this.matrix, x)
    extent = 0.0
    for j in range(len(x)):
        size = abs(table[CURVATURE, j]) if this.diagonal else abs_dot(x, this.P[j])
        table[CURVATURE_TERMS, j], extent = size, max(extent, abs(x[j]))
    fill(table[REACTION], 0.0)
    fill(table[REACTION_TERMS], 0.0)
    for i in range(len(values)):
        terms[i] = case.norms[i] * extent
        if i < case.n_equalities or case.rhs[i] - values[i] <= REFINED * terms[i]:
            terms[i] = abs_dot(x, this.matrix[i])
        if this.multipliers[i] != 0:
            add(table[REACTION], this.multipliers[i], this.matrix[i])
            add_abs(table[REACTION_TERMS], this.multipliers[i], this.matrix[i])


@kernel
def enrol(
    matrix: Floats,
    whitener: Floats,
    diagonal: bool,
    rows: Floats,
    by_row: Floats,
    point: Floats,
    first: int,
    last: int,
    whiten: bool,
) -> None:
    """Bring some whitened rows to unit length, and measure them at the iterate."""
    x = point[X : X + len(whitener)]
    for i in range(first, last):
        if whiten:
            _square_times(rows[i], whitener, matrix[i], diagonal)
        squared = dot(rows[i], rows[i])
        by_row[SCALE, i] = 1 / math.sqrt(squared) if squared > 0 else 1.0
        assign(rows[i], by_row[SCALE, i], rows[i])
        by_row[VALUES, i], by_row[VALUE_TERMS, i] = dot(x, matrix[i]), abs_dot(x, matrix[i])
