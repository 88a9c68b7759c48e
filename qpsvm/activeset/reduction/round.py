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
from qpsvm.activeset.loop import OPTIMAL, PAUSED, pivot, refine, release
from qpsvm.activeset.pricing import score
from qpsvm.activeset.reduction.accuracy import Factored, is_sure
from qpsvm.activeset.state import ACTIVE, PIVOTS, RESTING, SIZE, Dual, State, unpack
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import abs_dot, abs_max, abs_sum, add, add_with_terms, assign, dot, fill
from qpsvm.qp.certificate import (
    CURVATURE,
    CURVATURE_TERMS,
    EXCESS,
    HEADER,
    REACTION,
    REACTION_TERMS,
    RELATIVE_ERROR,
    VALUE_TERMS,
    VALUES,
    Evidence,
    blank_row_size,
    judge,
)
from qpsvm.qp.stack import Layout
from qpsvm.tolerances import (
    CANCELLATION,
    HEADROOM,
    REFINED,
    ROUNDING,
    RUNAWAY,
    VANISHED,
)

# The lines that follow the checker's in the table by row. SCALE brought the row to unit length.
SCALE, NOISE, TARGETS, LOWER, UPPER, ROW_LINES = range(2, 8)
# And in the table by variable. OFFSET is Wr until the step is taken.
OFFSET, STEP, REACHES, VARIABLE_LINES = range(4, 8)

# What a call does: start a round; do so from an iterate that has been moved; continue a paused
# round; or take the step found so far.
BEGIN, MEASURE_AND_BEGIN, RESUME, CUT_SHORT = range(4)
# Outcomes besides the loop's own: the step was so long that its multipliers may be a Farkas vector;
# the iterate needs no more rounds; nor, in an exact metric, the exact finish.
RAN_AWAY, CONVERGED, SURE = range(3, 6)


class Tables(NamedTuple):
    """A dense stack, its whitened `rows`, the iterate, and the pivot loop's two buffers.

    There may be room for more rows than are in use. `diagonal` is true of both P and `whitener`,
    or neither.
    """

    P: Floats
    q: Floats
    matrix: Floats
    rhs: Floats
    norms: Floats
    layout: Layout
    stiffness: float
    whitener: Floats
    diagonal: bool
    rows: Floats
    by_row: Floats
    by_variable: Floats
    point: Floats
    floats: Floats
    integers: Indices


class _Round(NamedTuple):
    tables: Tables
    case: Evidence
    x: Floats
    multipliers: Floats


@compiled
def advance(
    tables: Tables,
    new: tuple[int, int],
    tolerances: tuple[float, float],
    leeway: float,
    phase: int,
    budget: int,
) -> tuple[int, int]:
    """Pivot and, unless that pauses, move and judge the point. Returns the outcome and the pivots.

    The rows in the range `new` have yet to be whitened, and are the last that are in use.
    """
    (n, p, _, _), m, point = tables.layout, new[1], tables.point
    products = tables.by_row, tables.by_variable
    problem = tables.q, tables.rhs[:m], tables.norms, p, tables.stiffness
    case = Evidence(*problem, point, *products, *tolerances)
    this = _Round(tables, case, point[HEADER : HEADER + n], point[HEADER + n : HEADER + n + m])
    state = unpack(tables.floats, tables.integers)
    for i in range(*new):
        _square_times(tables.rows[i], tables.whitener, tables.matrix[i], tables.diagonal)
        _enrol(tables.rows[i], tables.matrix[i], this.x, tables.by_row, i)
    before = state.counters[PIVOTS]
    if phase < RESUME:
        if _retire(case.rhs, this.multipliers, state) or phase == MEASURE_AND_BEGIN:
            _multiply(this)
        _aim(this, state)
    return _pivot_and_move(this, state, leeway, phase, budget), state.counters[PIVOTS] - before


@inlined
def _pivot_and_move(this: _Round, state: State, leeway: float, phase: int, budget: int) -> int:
    table, point, count = this.case.by_row, this.case.point, len(this.multipliers)
    leeway += _rounding_leeway(this.case, state)
    targets, lower, upper = table[TARGETS][:count], table[LOWER][:count], table[UPPER][:count]
    dual = Dual(this.tables.rows[:count], targets, lower, upper, upper[:0], leeway)
    outcome = PAUSED if phase == CUT_SHORT else pivot(dual, state, budget)
    refine(dual, state, outcome)
    if outcome == OPTIMAL and _ran_away(dual, state):
        outcome = RAN_AWAY
    if outcome == PAUSED and phase != CUT_SHORT:
        return outcome
    _move(this, state)
    _move_multipliers(this, dual, state)
    _multiply(this)
    judge(this.case, CANCELLATION)
    refined = point[EXCESS] <= HEADROOM and point[RELATIVE_ERROR] <= REFINED
    if not (refined and outcome in (OPTIMAL, PAUSED)):
        return outcome
    active, triangle = state.active[: state.counters[SIZE]], state.factor.triangle
    factored = Factored(active, triangle, table[SCALE], this.case.by_variable[REACHES])
    sure = outcome == OPTIMAL and is_sure(this.case, factored, state.direction)
    return SURE if sure else CONVERGED


@inlined
def _square_times(out: Floats, matrix: Floats, vector: Floats, diagonal: bool) -> None:
    if diagonal:
        for j in range(len(out)):
            out[j] = matrix[j, j] * vector[j]
    else:
        times(out, matrix, vector)


@inlined
def _aim(this: _Round, state: State) -> None:
    """Set the dual up for a step from the current iterate."""
    case, tables, count = this.case, this.tables, len(this.multipliers)
    table, lines, blank = case.by_row, case.by_variable, blank_row_size(case.rhs)
    for j in range(len(case.q)):
        lines[STEP, j] = lines[CURVATURE, j] + case.q[j] + lines[REACTION, j]
    _square_times(lines[OFFSET], tables.whitener, lines[STEP], tables.diagonal)
    score(table[TARGETS][:count], tables.rows, lines[OFFSET], None)
    for i in range(count):
        scale, equality = table[SCALE, i], i < case.n_equalities
        violation = table[VALUES, i] - case.rhs[i]
        terms = table[VALUE_TERMS, i] if case.norms[i] > 0 else blank
        table[NOISE, i] = noise = ROUNDING * (abs(case.rhs[i]) + terms)
        if abs(violation) < noise and not equality and state.places[i] == RESTING:
            violation = -noise if this.multipliers[i] == 0 else 0.0  # Rounding must not pivot.
        table[TARGETS, i] = scale * violation - table[TARGETS, i]
        table[LOWER, i] = -math.inf if equality else -this.multipliers[i] / scale
        table[UPPER, i] = math.inf
        state.entries[i] = 0
    fill(state.multipliers[:count], 0.0)
    fill(state.point, 0.0)


@inlined
def _rounding_leeway(case: Evidence, state: State) -> float:
    """The rounding in the targets, and in equalities that repeat those in the factor."""
    offset = case.by_variable[OFFSET]
    leeway = ROUNDING * math.sqrt(dot(offset, offset))
    for i in range(case.n_equalities):
        if state.places[i] != ACTIVE and case.norms[i] > 0:
            leeway = max(leeway, case.by_row[SCALE, i] * case.by_row[NOISE, i])
    return leeway


@inlined
def _retire(rhs: Floats, multipliers: Floats, state: State) -> bool:
    """Let go of the rows whose bound has become infinite. True if that changed a multiplier."""
    if abs_sum(rhs) < math.inf:
        return False
    for position in range(state.counters[SIZE] - 1, -1, -1):
        if rhs[state.active[position]] == math.inf:
            release(state, position)
    changed = False
    for i in range(len(rhs)):
        if rhs[i] == math.inf:
            changed |= multipliers[i] != 0
            state.places[i], multipliers[i] = RESTING, 0.0
    return changed


@compiled
def retire(rhs: Floats, multipliers: Floats, floats: Floats, integers: Indices) -> bool:
    """`_retire`, outside a round."""
    return _retire(rhs, multipliers, unpack(floats, integers))


@inlined
def _ran_away(dual: Dual[Floats], state: State) -> bool:
    """Whether the step dwarfs its cause, as when rounding hides that rows in conflict depend."""
    cause = 0.0
    for k in range(len(dual.rows)):
        target = abs(dual.targets[k]) * (state.multipliers[k] != 0)
        cause = target if target > cause else cause
    return 0 < RUNAWAY * cause < math.sqrt(dot(state.point, state.point))


@inlined
def _move(this: _Round, state: State) -> None:
    """Take the step in x, which ends exactly on or in its bounds."""
    tables, case, x, first_lb = this.tables, this.case, this.x, this.tables.layout.lb
    step, offset = case.by_variable[STEP], case.by_variable[OFFSET]
    add(offset, 1.0, state.point)
    assign(offset, -1.0, offset)
    if tables.diagonal:
        _square_times(step, tables.whitener, offset, tables.diagonal)
    else:
        fill(step, 0.0)
        add_rows(step, 1.0, offset, tables.whitener)
    for j in range(len(x)):
        moved = x[j] + step[j]
        x[j] = 0.0 if abs(moved) <= VANISHED * abs(step[j]) else moved
    if abs_sum(x) <= VANISHED * abs_sum(step):
        fill(x, 0.0)
    for i in range(case.n_equalities, tables.layout.G):
        j, sign = (i - case.n_equalities, 1.0) if i < first_lb else (i - first_lb, -1.0)
        if state.places[i] != RESTING or sign * x[j] > case.rhs[i]:
            x[j] = sign * case.rhs[i] + 0.0  # Adding 0 turns −0 into 0.


@inlined
def _move_multipliers(this: _Round, dual: Dual[Floats], state: State) -> None:
    """Take the step in the multipliers. Those that were released end exactly on 0."""
    case, multipliers = this.case, this.multipliers
    for i in range(len(dual.rows)):
        if i < case.n_equalities:
            multipliers[i] += state.multipliers[i] * case.by_row[SCALE, i]
        else:
            multipliers[i] = (state.multipliers[i] - dual.lower[i]) * case.by_row[SCALE, i]
    if case.stiffness == 0 and abs_sum(case.q) == 0:  # Only the proximal term was pushing.
        fill(multipliers, 0.0)


@inlined
def _multiply(this: _Round) -> None:
    """`certificate.products`, but with only a bound on the terms of a row that has room."""
    tables, case, table, x = this.tables, this.case, this.case.by_variable, this.x
    values, terms = case.by_row[VALUES][: len(case.rhs)], case.by_row[VALUE_TERMS]
    _square_times(table[CURVATURE], tables.P, x, tables.diagonal)
    times(values, tables.matrix, x)
    extent = abs_max(x)
    for j in range(len(x)):
        size = abs(table[CURVATURE, j]) if tables.diagonal else abs_dot(x, tables.P[j])
        table[CURVATURE_TERMS, j] = size
    fill(table[REACTION], 0.0)
    fill(table[REACTION_TERMS], 0.0)
    assign(terms[: len(values)], extent, case.norms)
    for i in range(len(values)):
        multiplier, row = this.multipliers[i], tables.matrix[i]
        tight = case.rhs[i] - values[i] <= REFINED * terms[i]
        if tight | (multiplier != 0) | (i < case.n_equalities):
            terms[i] = abs_dot(x, row)
            add_with_terms(table[REACTION], table[REACTION_TERMS], multiplier, row)


@inlined
def _enrol(row: Floats, original: Floats, x: Floats, by_row: Floats, i: int) -> None:
    """Bring whitened row i to unit length, and measure it at the iterate."""
    squared = dot(row, row)
    by_row[SCALE, i] = 1 / math.sqrt(squared) if squared > 0 else 1.0
    assign(row, by_row[SCALE, i], row)
    by_row[VALUES, i], by_row[VALUE_TERMS, i] = dot(x, original), abs_dot(x, original)


@compiled
def enrol(rows: Floats, matrix: Floats, x: Floats, by_row: Floats, first: int, last: int) -> None:
    """`_enrol` some rows that were whitened outside a round."""
    for i in range(first, last):
        _enrol(rows[i], matrix[i], x, by_row, i)
