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
from qpsvm.activeset.loop import OPTIMAL, PAUSED, pivot, refine, release
from qpsvm.activeset.pricing import score
from qpsvm.activeset.reduction.accuracy import Factored, is_sure
from qpsvm.activeset.reduction.narrow import Nearby, gather, measure_gaps, renumber, view_nearby
from qpsvm.activeset.state import ACTIVE, LISTED, PIVOTS, RESTING, SIZE, Dual, State, unpack
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import abs_dot, abs_max, abs_sum, add, add_with_terms, assign, dot, fill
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
from qpsvm.tolerances import (
    CANCELLATION,
    HEADROOM,
    REFINED,
    ROUNDING,
    RUNAWAY,
    STATIONARY,
    VANISHED,
)

# The lines that follow the checker's in the table by row. SCALE brought the row to unit length.
SCALE, NOISE, TARGETS, LOWER, UPPER, ROW_LINES = range(2, 8)
# And in the table by variable. OFFSET is Wr until the step is taken.
OFFSET, STEP, REACHES, VARIABLE_LINES = range(4, 8)

# What a call does: start a round, narrow if it can be; start a full one; do so from an iterate that
# has been moved; continue a paused round; or take the step found so far.
BEGIN_NARROW, BEGIN, MEASURE_AND_BEGIN, RESUME, CUT_SHORT = range(5)
# Outcomes besides the loop's own: a narrow round was not enough; the step was so long that its
# multipliers may be a Farkas vector; the iterate needs no more rounds; nor, in an exact metric, the
# exact finish.
TOO_NARROW, RAN_AWAY, CONVERGED, SURE = range(3, 7)
# Where few rows will enter, a shortlist of one row in this many has nearly all of them.
SHORTLISTED = 9


class _Round(NamedTuple):
    P: Floats
    matrix: Floats
    rows: Floats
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
    directory: Indices,
    by_row: Floats,
    by_variable: Floats,
    point: Floats,
    floats: Floats,
    integers: Indices,
    whitened: int,
    m: int,
    tol: float,
    atol: float,
    slack: float,
    phase: int,
    budget: int,
) -> tuple[int, int]:
    """Pivot and, unless that pauses, move and judge `point`. Returns the outcome and the pivots.

    The first `m` rows are in use, and those from `whitened` on are new. `rows` ends with room for
    the copies that `directory` lists. `diagonal` is true of both P and `whitener`, or neither.
    """
    n, state = len(q), unpack(floats, integers)
    case = Evidence(q, rhs[:m], norms, first_ub, stiffness, point, by_row, by_variable, tol, atol)
    x, multipliers = point[X : X + n], point[X + n : X + n + m]
    nearby = view_nearby(rows[by_row.shape[1] :], directory)
    this = _Round(
        P, matrix[:m], rows[:m], whitener, diagonal, first_lb, first_G, case, x, multipliers
    )
    for i in range(whitened, m):
        _square_times(rows[i], whitener, matrix[i], diagonal)
        _enrol(rows[i], matrix[i], x, by_row, i)
    before, listed = integers[PIVOTS], 0
    if phase < RESUME:
        listed = _begin(this, nearby, state, phase)
    outcome = _pivot_and_move(this, nearby, listed, state, slack, phase, budget)
    return TOO_NARROW if listed and outcome < CONVERGED else outcome, integers[PIVOTS] - before


@subkernel
def _begin(this: _Round, nearby: Nearby, state: State, phase: int) -> int:
    """Set a round up. Returns how many rows a narrow one has, or 0 for a full one."""
    case, gaps, offset = this.case, this.case.by_row[TARGETS], this.case.by_variable[OFFSET]
    if _retire(case.rhs, this.multipliers, state) or phase == MEASURE_AND_BEGIN:
        _multiply(this)
    may_narrow, listed = phase == BEGIN_NARROW and len(nearby.copies) > 0, 0
    _whiten_residual(this, STATIONARY if may_narrow else 0.0)
    if may_narrow:
        count = measure_gaps(gaps, case, case.by_row[SCALE], math.sqrt(dot(offset, offset)), state)
        if count <= min(len(nearby.copies), len(this.rows)):
            gather(nearby, this.rows, gaps)
            listed = count
    _aim(this, nearby.copies[:listed] if listed else this.rows, nearby.origins[:listed], state)
    return listed


@subkernel
def _pivot_and_move(
    this: _Round, nearby: Nearby, listed: int, state: State, slack: float, phase: int, budget: int
) -> int:
    """A narrow round moves only if it went well."""
    rows = nearby.copies[:listed] if listed else this.rows
    table, point, count = this.case.by_row, this.case.point, len(rows)
    slack += _rounding_slack(this.case, state)
    targets, lower, upper = table[TARGETS][:count], table[LOWER][:count], table[UPPER][:count]
    dual = Dual(rows, targets, lower, upper, False, slack)
    if listed:
        renumber(state, nearby.slots)
        state.counters[LISTED] = listed // SHORTLISTED if listed >= SHORTLISTED**2 else 0
    outcome = PAUSED if phase == CUT_SHORT else pivot(dual, state, budget, not listed)
    state.counters[LISTED] = 0
    if listed:
        renumber(state, nearby.origins)
    else:
        refine(dual, state, outcome)
    if outcome == OPTIMAL and _ran_away(dual, state):
        outcome = RAN_AWAY
    if (listed and outcome != OPTIMAL) or (outcome == PAUSED and phase != CUT_SHORT):
        return outcome
    _move(this, state)
    _move_multipliers(this, dual, nearby.origins[:listed], state)
    _multiply(this)
    judge(this.case, CANCELLATION)
    refined = point[EXCESS] <= HEADROOM and point[RELATIVE_ERROR] <= REFINED
    if not (refined and outcome in (OPTIMAL, PAUSED)):
        return outcome
    active, triangle = state.active[: state.counters[SIZE]], state.factor.triangle
    factored = Factored(active, triangle, table[SCALE], this.case.by_variable[REACHES])
    sure = outcome == OPTIMAL and is_sure(this.case, factored, state.direction)
    return SURE if sure else CONVERGED


@subkernel
def _whiten_residual(this: _Round, negligible: float) -> None:
    """Put Wr in the table, or zeros if every entry of r is `negligible` beside its terms."""
    table, q, matters = this.case.by_variable, this.case.q, False
    for j in range(len(q)):
        table[STEP, j] = residual = table[CURVATURE, j] + q[j] + table[REACTION, j]
        terms = table[CURVATURE_TERMS, j] + abs(q[j]) + table[REACTION_TERMS, j]
        matters |= not abs(residual) <= negligible * terms
    if matters:
        _square_times(table[OFFSET], this.whitener, table[STEP], this.diagonal)
    else:
        fill(table[OFFSET], 0.0)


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
    narrow = len(chosen) > 0
    rounding = STATIONARY if narrow else ROUNDING
    score(table[TARGETS][: len(rows)], rows, case.by_variable[OFFSET], None)
    for k in range(len(rows)):
        i = chosen[k] if narrow else k
        scale, equality = table[SCALE, i], i < case.n_equalities
        violation = table[VALUES, i] - case.rhs[i]
        terms = table[VALUE_TERMS, i] if case.norms[i] > 0 else blank
        table[NOISE, i] = noise = rounding * (abs(case.rhs[i]) + terms)
        if abs(violation) < noise and not equality and state.places[i] == RESTING:
            violation = -noise if this.multipliers[i] == 0 else 0.0  # Rounding must not pivot.
        elif abs(violation) < noise and narrow and state.places[i] == ACTIVE:
            violation = 0.0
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


@kernel
def retire(rhs: Floats, multipliers: Floats, floats: Floats, integers: Indices) -> bool:
    """`_retire`, outside a round."""
    return _retire(rhs, multipliers, unpack(floats, integers))


@subkernel
def _ran_away(dual: Dual, state: State) -> bool:
    """Whether the step dwarfs its cause, as when rounding hides that rows in conflict depend."""
    cause = 0.0
    for k in range(len(dual.rows)):
        target = abs(dual.targets[k]) * (state.multipliers[k] != 0)
        cause = target if target > cause else cause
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
    extent = abs_max(x)
    for j in range(len(x)):
        size = abs(table[CURVATURE, j]) if this.diagonal else abs_dot(x, this.P[j])
        table[CURVATURE_TERMS, j] = size
    fill(table[REACTION], 0.0)
    fill(table[REACTION_TERMS], 0.0)
    assign(terms[: len(values)], extent, case.norms)
    for i in range(len(values)):
        multiplier, row = this.multipliers[i], this.matrix[i]
        tight = case.rhs[i] - values[i] <= REFINED * terms[i]
        if tight | (multiplier != 0) | (i < case.n_equalities):
            terms[i] = abs_dot(x, row)
            add_with_terms(table[REACTION], table[REACTION_TERMS], multiplier, row)


@subkernel
def _enrol(row: Floats, original: Floats, x: Floats, by_row: Floats, i: int) -> None:
    """Bring whitened row i to unit length, and measure it at the iterate."""
    squared = dot(row, row)
    by_row[SCALE, i] = 1 / math.sqrt(squared) if squared > 0 else 1.0
    assign(row, by_row[SCALE, i], row)
    by_row[VALUES, i], by_row[VALUE_TERMS, i] = dot(x, original), abs_dot(x, original)


@kernel
def enrol(rows: Floats, matrix: Floats, x: Floats, by_row: Floats, first: int, last: int) -> None:
    """`_enrol` some rows that were whitened outside a round."""
    for i in range(first, last):
        _enrol(rows[i], matrix[i], x, by_row, i)
