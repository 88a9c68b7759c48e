"""One round: the pivot loop finds the step from the current iterate to the optimum.

With H = P + a proximal term, H⁻¹ = WᵀW and r the dual residual, the step in x is
−Wᵀ(Wr + rowsᵀμ), where `rows` are the constraints times Wᵀ at unit length, and μ is the step in
their multipliers. That makes μ the solution of a `Dual`, whose lower bounds keep the multipliers
from turning negative. Since r and the violations are measured on the caller's data, one round
serves as a cold solve, a warm solve, a proximal step and a step of iterative refinement.
"""

import math
from typing import NamedTuple

from qpsvm.activeset.factor import add_rows
from qpsvm.activeset.loop import PAUSED, pivot, release
from qpsvm.activeset.state import ACTIVE, PIVOTS, RESTING, SIZE, Dual, State, unpack
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import kernel, subkernel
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
from qpsvm.tolerances import HEADROOM, REFINED, ROUNDING, VANISHED

# The lines that follow the checker's in the table by row. SCALE brought the row to unit length.
SCALE, NOISE, TARGETS, LOWER, UPPER, ROW_LINES = range(2, 8)
# And in the table by variable. OFFSET is Wr until the step is taken.
OFFSET, STEP, VARIABLE_LINES = range(4, 7)

# What a call does: start a round, do so from an iterate that has been moved, continue a paused
# round, or take the step found so far.
BEGIN, MEASURE_AND_BEGIN, RESUME, CUT_SHORT = range(4)
# An outcome besides the loop's own: the iterate needs no more rounds.
CONVERGED = 3


class _Round(NamedTuple):
    P: Floats
    matrix: Floats
    whitener: Floats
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
    rows: Floats,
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
    """Pivot and, unless that pauses, move and judge `point`. Returns the outcome and the pivots."""
    n, m, state = len(q), len(rhs), unpack(floats, integers)
    case = Evidence(q, rhs, norms, first_ub, stiffness, point, by_row, by_variable, tol, atol)
    this = _Round(P, matrix, whitener, first_lb, first_G, case, point[X : X + n], point[X + n :])
    before = integers[PIVOTS]
    if phase in (BEGIN, MEASURE_AND_BEGIN):
        if _retire(rhs, this.multipliers, state) or phase == MEASURE_AND_BEGIN:
            _multiply(this)
        _aim(this, rows, state)
    slack += _rounding_slack(case, state)
    dual = Dual(rows, by_row[TARGETS][:m], by_row[LOWER][:m], by_row[UPPER][:m], False, slack)
    outcome = PAUSED if phase == CUT_SHORT else pivot(dual, state, budget)
    if outcome != PAUSED or phase == CUT_SHORT:
        _move(this, state)
        _multiply(this)
        judge(case)
        if point[EXCESS] <= HEADROOM and point[RELATIVE_ERROR] <= REFINED:
            outcome = CONVERGED
    return outcome, integers[PIVOTS] - before


@subkernel
def _aim(this: _Round, rows: Floats, state: State) -> None:
    """Set the dual up for a step from the current iterate."""
    case, table = this.case, this.case.by_variable
    residual, offset = table[STEP], table[OFFSET]
    for j in range(len(residual)):
        residual[j] = table[CURVATURE, j] + case.q[j] + table[REACTION, j]
    for j in range(len(residual)):
        offset[j] = dot(residual, this.whitener[j])
    blank = blank_row_size(case.rhs)
    for i in range(len(rows)):
        scale, equality = case.by_row[SCALE, i], i < case.n_equalities
        violation = case.by_row[VALUES, i] - case.rhs[i]
        terms = case.by_row[VALUE_TERMS, i] if case.norms[i] > 0 else blank
        noise = ROUNDING * (abs(case.rhs[i]) + terms)
        if abs(violation) < noise and not equality and state.places[i] == RESTING:
            violation = -noise if this.multipliers[i] == 0 else 0.0  # Rounding must not pivot.
        case.by_row[NOISE, i] = noise
        case.by_row[TARGETS, i] = scale * violation - dot(rows[i], offset)
        case.by_row[LOWER, i] = -math.inf if equality else -this.multipliers[i] / scale
        case.by_row[UPPER, i] = math.inf
        state.entries[i] = 0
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
def _move(this: _Round, state: State) -> None:
    """Take the step. Released multipliers end exactly on 0, and x exactly on or in its bounds."""
    case, x, multipliers = this.case, this.x, this.multipliers
    step, offset = case.by_variable[STEP], case.by_variable[OFFSET]
    fill(step, 0.0)
    add(offset, 1.0, state.point)
    add_rows(step, -1.0, offset, this.whitener)
    for j in range(len(x)):
        moved = x[j] + step[j]
        x[j] = 0.0 if abs(moved) <= VANISHED * abs(step[j]) else moved
    for i in range(len(multipliers)):
        change, lower = state.multipliers[i], case.by_row[LOWER, i]
        if i < case.n_equalities:
            multipliers[i] += change * case.by_row[SCALE, i]
        else:
            multipliers[i] = (change - lower) * case.by_row[SCALE, i]
    if case.stiffness == 0 and abs_sum(case.q) == 0:  # Only the proximal term was pushing.
        fill(multipliers, 0.0)
    for i in range(case.n_equalities, this.first_G):
        j, sign = (i - case.n_equalities, 1.0) if i < this.first_lb else (i - this.first_lb, -1.0)
        if state.places[i] != RESTING or sign * x[j] > case.rhs[i]:
            x[j] = sign * case.rhs[i] + 0.0  # Adding 0 turns −0 into 0.


@subkernel
def _multiply(this: _Round) -> None:
    """`certificate.products`, without the cost of calling NumPy."""
    by_row, table, x = this.case.by_row, this.case.by_variable, this.x
    for j in range(len(x)):
        table[CURVATURE, j] = dot(x, this.P[j])
        table[CURVATURE_TERMS, j] = abs_dot(x, this.P[j])
    fill(table[REACTION], 0.0)
    fill(table[REACTION_TERMS], 0.0)
    for i in range(len(this.matrix)):
        row = this.matrix[i]
        value, terms = dot(x, row), abs_dot(x, row)
        by_row[VALUES, i], by_row[VALUE_TERMS, i] = value, terms
        if this.multipliers[i] != 0:
            add(table[REACTION], this.multipliers[i], row)
            add_abs(table[REACTION_TERMS], this.multipliers[i], row)


@kernel
def enrol(matrix: Floats, rows: Floats, by_row: Floats, point: Floats, first: int) -> None:
    """Bring the whitened rows from `first` on to unit length, and measure them at the iterate."""
    x = point[X : X + matrix.shape[1]]
    for i in range(first, len(rows)):
        squared = dot(rows[i], rows[i])
        by_row[SCALE, i] = 1 / math.sqrt(squared) if squared > 0 else 1.0
        assign(rows[i], by_row[SCALE, i], rows[i])
        by_row[VALUES, i], by_row[VALUE_TERMS, i] = dot(x, matrix[i]), abs_dot(x, matrix[i])
