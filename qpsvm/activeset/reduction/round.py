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
from qpsvm.activeset.reduction.accuracy import exact_residuals, is_settled, is_sure
from qpsvm.activeset.reduction.tables import (
    DIAGONAL,
    EXAMPLE,
    LOWER,
    NOISE,
    OFFSET,
    REACHES,
    SCALE,
    STEP,
    STIFFNESS,
    TARGETS,
    UPPER,
    Tables,
)
from qpsvm.activeset.reduction.whitening import bounded_variable, enrol, whiten, whiten_row
from qpsvm.activeset.state import ACTIVE, PIVOTS, RESTING, SIZE, Dual, State, unpack
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import MachineCode, compiled, inlined
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import (
    abs_dot,
    abs_max,
    abs_sum,
    add,
    add_with_terms,
    assign,
    dot,
    fill,
    multiply,
)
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
from qpsvm.tolerances import (
    CANCELLATION,
    EXACT_RESIDUAL,
    HEADROOM,
    LARGEST_SPREAD,
    REFINED,
    ROUNDING,
    RUNAWAY,
    VANISHED,
)

# What a call does: start a round; do so from an iterate that has been moved; continue a paused
# round; or take the step found so far.
BEGIN, MEASURE_AND_BEGIN, RESUME, CUT_SHORT = range(4)
# Outcomes besides the loop's own: the step was so long that its multipliers may be a Farkas vector;
# the iterate needs no more rounds; nor the exact finish, if P is convex.
RAN_AWAY, CONVERGED, SURE = range(3, 6)

# One call goes on with more rounds, while each cuts the error to this share.
_MAX_ROUNDS, _QUICK_GAIN = 8, 0.01


class _Round(NamedTuple):
    tables: Tables
    case: Evidence
    x: Floats
    multipliers: Floats
    diagonal: bool


def _advance(
    tables: Tables,
    new: tuple[int, int],
    tolerances: tuple[float, float],
    leeway: float,
    phase: int,
    budget: int,
) -> tuple[int, int]:
    """Take rounds, and judge the point unless one pauses. Returns the outcome and the pivots.

    The rows in the range `new` have yet to be whitened, and are the last that are in use.
    """
    (n, p, _, _), m, point = tables.layout, new[1], tables.point
    problem = tables.q, tables.rhs[:m], tables.norms, p, tables.traits[STIFFNESS]
    case = Evidence(*problem, point, tables.by_row, tables.by_variable, *tolerances)
    x, multipliers = point[HEADER : HEADER + n], point[HEADER + n : HEADER + n + m]
    this = _Round(tables, case, x, multipliers, tables.traits[DIAGONAL] != 0)
    state = unpack(tables.floats, tables.integers)
    for i in range(*new):
        whiten_row(tables, i)
    enrol(tables.rows, tables.matrix, x, tables.by_row, *new)
    before = state.counters[PIVOTS]
    if phase < RESUME and (_retire(case.rhs, multipliers, state) or phase == MEASURE_AND_BEGIN):
        _multiply(this)
    return _rounds(this, state, leeway, phase, before + budget), state.counters[PIVOTS] - before


advance = inlined(_advance)
ADVANCE = MachineCode(compiled(_advance), EXAMPLE, (0, 0), (0.0, 0.0), 0.0, BEGIN, 0)


@inlined
def _rounds(this: _Round, state: State, leeway: float, phase: int, stop: int) -> int:
    """Plain rounds until one converges. Unless that is sure, `precise` ones until x settles."""
    case, count, ridge = this.case, len(this.multipliers), this.tables.ridge
    table, precise, objective, last = case.by_row, False, (0.0, 0.0), math.inf
    targets, lower, upper = table[TARGETS][:count], table[LOWER][:count], table[UPPER][:count]
    for _ in range(_MAX_ROUNDS):
        if phase < RESUME:
            objective = _aim(this, state, precise)
        allowed = (0.0 if precise else leeway) + _rounding_leeway(case, state)
        dual = Dual(this.tables.rows[:count], targets, lower, upper, upper[:0], allowed)
        outcome = (
            PAUSED if phase == CUT_SHORT else pivot(dual, state, stop - state.counters[PIVOTS])
        )
        refine(dual, state, outcome)
        if outcome == OPTIMAL and _ran_away(dual, state):
            outcome = RAN_AWAY
        if precise and outcome != OPTIMAL:
            return CONVERGED
        if outcome == PAUSED and phase != CUT_SHORT:
            return outcome
        refined = _move_and_judge(this, dual, state, allowed * precise)
        if outcome != OPTIMAL or (precise and not refined):
            return CONVERGED if refined and outcome == PAUSED else outcome
        value, loss = objective[0], objective[1] + dot(state.point, state.point)
        if precise and is_settled(case, ridge, allowed, (value, loss)):
            return SURE
        if refined and not precise:
            factored = state.active[: state.counters[SIZE]], state.factor.triangle
            if ridge[0] == 0 and is_sure(case, *factored, state.direction):
                return SURE
            if not abs_sum(case.by_variable[CURVATURE_TERMS]) < LARGEST_SPREAD**2:
                return CONVERGED
        error = abs_max(case.by_variable[STEP]) if refined else case.point[RELATIVE_ERROR]
        if refined == precise and not error <= min(_QUICK_GAIN * last, math.inf if precise else 1):
            break
        precise, last, phase = refined, error if refined == precise else math.inf, BEGIN
    return CONVERGED if precise else OPTIMAL


@inlined
def _move_and_judge(this: _Round, dual: Dual[Floats], state: State, noise: float) -> bool:
    """Take the step. True if the residuals are then as small as plain rounds make them."""
    _move(this, state, noise)
    _move_multipliers(this, dual, state)
    _multiply(this)
    judge(this.case, CANCELLATION)
    return bool(this.case.point[EXCESS] <= HEADROOM and this.case.point[RELATIVE_ERROR] <= REFINED)


@inlined
def _aim(this: _Round, state: State, precise: bool) -> tuple[float, float]:
    """Set the dual up for a step from the iterate. If `precise`, returns `exact_residuals`."""
    case, tables, count = this.case, this.tables, len(this.multipliers)
    table, lines, objective = case.by_row, case.by_variable, (0.0, 0.0)
    fill(state.multipliers[:count], 0.0)
    fill(state.point, 0.0)
    _measure_violations(this, state)
    if precise:
        objective = exact_residuals(case, tables.P, tables.matrix, state.point)
    else:
        for j in range(len(case.q)):
            lines[STEP, j] = lines[CURVATURE, j] + case.q[j] + lines[REACTION, j]
    whiten(lines[OFFSET], tables, lines[STEP])
    score(table[LOWER][:count], tables.rows, lines[OFFSET], None)
    for i in range(count):
        scale, equality = table[SCALE, i], i < case.n_equalities
        table[TARGETS, i] = scale * table[TARGETS, i] - table[LOWER, i]
        table[LOWER, i] = -math.inf if equality else -this.multipliers[i] / scale
        table[UPPER, i] = math.inf
        state.entries[i] = 0
    return objective


@inlined
def _measure_violations(this: _Round, state: State) -> None:
    """Put each row's violation in TARGETS, and its rounding in NOISE. Rounding must not pivot."""
    case, table, blank = this.case, this.case.by_row, blank_row_size(this.case.rhs)
    for i in range(len(case.rhs)):
        violation = table[VALUES, i] - case.rhs[i]
        terms = table[VALUE_TERMS, i] if case.norms[i] > 0 else blank
        table[NOISE, i] = noise = ROUNDING * (abs(case.rhs[i]) + terms)
        if abs(violation) < noise and i >= case.n_equalities and state.places[i] == RESTING:
            violation = -noise if this.multipliers[i] == 0 else 0.0
        table[TARGETS, i] = violation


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
def _move(this: _Round, state: State, noise: float) -> None:
    """Take the step in x, which ends exactly on or in its bounds. `noise` is its whitened error."""
    tables, case, x, first_lb = this.tables, this.case, this.x, this.tables.layout.lb
    step, offset = case.by_variable[STEP], case.by_variable[OFFSET]
    add(offset, 1.0, state.point)
    assign(offset, -1.0, offset)
    if this.diagonal:
        multiply(step, case.by_variable[REACHES], offset)
    else:
        fill(step, 0.0)
        add_rows(step, 1.0, offset, tables.whitener)
    tiny = EXACT_RESIDUAL * abs_max(x) if noise else 0.0
    for j in range(len(x)):
        moved = x[j] + step[j]
        negligible = VANISHED * abs(step[j]) + min(noise * case.by_variable[REACHES, j], tiny)
        x[j] = 0.0 if abs(moved) <= negligible else moved
    if abs_sum(x) <= VANISHED * abs_sum(step):
        fill(x, 0.0)
    for i in state.active[: state.counters[SIZE]]:
        j = bounded_variable(tables, i) if i >= tables.layout.G else -1
        if j >= 0:
            x[j] = case.rhs[i] / tables.matrix[i, j] + 0.0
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
    if this.diagonal:
        for j in range(len(x)):
            table[CURVATURE, j] = tables.P[j, j] * x[j]
    else:
        times(table[CURVATURE], tables.P, x)
    times(values, tables.matrix, x)
    extent = abs_max(x)
    for j in range(len(x)):
        size = abs(table[CURVATURE, j]) if this.diagonal else abs_dot(x, tables.P[j])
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
