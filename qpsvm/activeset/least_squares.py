"""Least squares under bounds, by the pivot loop on R's own columns.

With those as its rows, the loop's multipliers are a step in x, and its factor is a QR factor of the
free columns. Each round starts from the gradient summed in two floats, so rounds gain as many
digits as R's condition number leaves, not its square.
"""

import math
from typing import NamedTuple

import numpy as np

from qpsvm.activeset.loop import INFEASIBLE, OPTIMAL, PAUSED, pivot, refine
from qpsvm.activeset.state import PIVOTS, WAITING, Dual, State, unpack
from qpsvm.arrays import NO_ROWS, Floats, Indices
from qpsvm.compiled.jit import MachineCode, compiled, inlined
from qpsvm.compiled.simd import abs_dot, abs_max, add, add_with_terms, assign, dot, fill
from qpsvm.compiled.twofold import add_step, add_twofold, two_sum, twofold_dot
from qpsvm.qp.certificate import (
    CURVATURE,
    CURVATURE_TERMS,
    EXCESS,
    HEADER,
    OBJECTIVE,
    OBJECTIVE_ERROR,
    REACTION,
    REACTION_TERMS,
    VALUE_TERMS,
    VALUES,
    X_ERROR,
    Evidence,
    judge,
)
from qpsvm.tolerances import CANCELLATION, EPS, ROUNDING, SURE

# The lines that follow the checker's in the table by variable. x is kept as x + TAILS.
SLOPES, GRADIENT, TAILS, SCALES, STEPS, TARGETS, LOWER, UPPER, VARIABLE_LINES = range(4, 13)
# In the table by row, which has a row for each ub and then each lb.
SIDES, NORMS, ROW_LINES = range(2, 5)
# And in the table by row of R.
RESIDUAL, RESIDUAL_TAILS, RESIDUAL_TERMS, RESIDUAL_LINES = range(4)

# What a call does: start, continue after a pause, or judge the step found so far.
BEGIN, RESUME, CUT_SHORT = range(3)
# An outcome besides the loop's OPTIMAL and PAUSED.
UNSETTLED = 3

_MAX_ROUNDS = 16


class Fit(NamedTuple):
    """Minimise ½‖columnsᵀx − s‖² within `lb` and `ub`, from the x in `point`.

    `rows` has the same inner products as `columns`, and is scaled in place.
    """

    columns: Floats
    s: Floats
    lb: Floats
    ub: Floats
    rows: Floats
    by_variable: Floats
    by_row: Floats
    by_residual: Floats
    point: Floats
    floats: Floats
    integers: Indices


def _descend(fit: Fit, tol: float, atol: float, phase: int, budget: int) -> int:
    """Take rounds until x settles or `budget` pivots are spent. Unless that pauses, judge x."""
    state, lines, x = unpack(fit.floats, fit.integers), fit.by_variable, _x_of(fit)[0]
    stop, boost, outcome = state.counters[PIVOTS] + budget, 1.0, UNSETTLED
    if phase == BEGIN:
        _begin(fit, state)
    for _ in range(_MAX_ROUNDS):
        if phase == BEGIN:
            _measure(fit)
            _aim(fit, state)
        # A gradient under this is within the rounding of a column, which may depend on others.
        length = _length(fit.by_residual[RESIDUAL])
        bounds = lines[LOWER], lines[UPPER], lines[UPPER][:0]
        dual = Dual(fit.rows, lines[TARGETS], *bounds, boost * ROUNDING * length)
        ended = PAUSED if phase == CUT_SHORT else pivot(dual, state, stop - state.counters[PIVOTS])
        if ended == PAUSED and phase != CUT_SHORT:
            return PAUSED
        refine(dual, state, ended)
        boost *= 8 if ended == INFEASIBLE else 1
        phase, floor = BEGIN, EPS * _length(fit.s)
        moved, extent = _move(fit, state)
        # A long step's own rounding can hide a column that should be free.
        is_short = moved <= SURE * (extent + floor) and _length(state.point) <= max(length, floor)
        if ended == PAUSED or (ended == OPTIMAL and is_short) or boost > CANCELLATION:
            outcome = ended if ended != INFEASIBLE else UNSETTLED
            break
    _judge(fit, tol, atol)
    if outcome == OPTIMAL:
        fit.point[X_ERROR] = abs_max(lines[STEPS]) + EPS * abs_max(x)
    return UNSETTLED if outcome == OPTIMAL and not fit.point[EXCESS] <= 1 else outcome


_M, _V = np.zeros((0, 0)), np.zeros(0)
_EXAMPLE = Fit(_M, _V, _V, _V, _M, _M, _M, _M, _V, _V, NO_ROWS)
DESCEND = MachineCode(compiled(_descend), _EXAMPLE, 0.0, 0.0, BEGIN, 0)


@inlined
def _x_of(fit: Fit) -> tuple[Floats, Floats]:
    """x, and the multipliers."""
    return fit.point[HEADER : HEADER + len(fit.lb)], fit.point[HEADER + len(fit.lb) :]


@inlined
def _length(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))


@inlined
def _begin(fit: Fit, state: State) -> None:
    x, scales = _x_of(fit)[0], fit.by_variable[SCALES]
    for j in range(len(x)):
        row, largest = fit.rows[j], abs_max(fit.rows[j])
        scales[j] = 1.0
        if largest > 0:  # In two steps, lest the squares leave float64's range.
            assign(row, 1 / largest, row)
            scales[j] = 1 / (largest * _length(row))
            assign(row, largest * scales[j], row)
        state.places[j] = WAITING * (x[j] != 0 and fit.lb[j] < x[j] < fit.ub[j])
        x[j] = min(max(x[j], fit.lb[j]), fit.ub[j])


@inlined
def _measure(fit: Fit) -> None:
    """The residual and the gradient at x + TAILS."""
    x, lines, table = _x_of(fit)[0], fit.by_variable, fit.by_residual
    values, tails, anchors = table[RESIDUAL], table[RESIDUAL_TAILS], table[RESIDUAL_TERMS]
    fill(anchors, 0.0)
    add_with_terms(values, anchors, 3.0, fit.s)
    for j in range(len(x)):
        if x[j] != 0:
            add_with_terms(values, anchors, 3 * x[j], fit.columns[j])
    fill(values, 0.0)
    fill(tails, 0.0)
    add_twofold(values, tails, anchors, -1.0, fit.s)
    for j in range(len(x)):
        if x[j] != 0:
            add_twofold(values, tails, anchors, x[j], fit.columns[j])
        if lines[TAILS, j] != 0:
            add(tails, lines[TAILS, j], fit.columns[j])
    for i in range(len(values)):
        values[i], tails[i] = two_sum(values[i], tails[i])
    for j in range(len(x)):
        lines[GRADIENT, j] = twofold_dot(fit.columns[j], values, tails, 0.0)[0]


@inlined
def _aim(fit: Fit, state: State) -> None:
    x, lines = _x_of(fit)[0], fit.by_variable
    for j in range(len(x)):
        scale, tail = lines[SCALES, j], lines[TAILS, j]
        lines[TARGETS, j] = -scale * lines[GRADIENT, j]
        lines[LOWER, j] = min((fit.lb[j] - x[j] - tail) / scale, 0.0)
        lines[UPPER, j] = max((fit.ub[j] - x[j] - tail) / scale, 0.0)
        state.entries[j] = 0
    fill(state.multipliers, 0.0)
    fill(state.point, 0.0)


@inlined
def _move(fit: Fit, state: State) -> tuple[float, float]:
    """Take the step. Returns its size and that of x, in units where the columns have length 1."""
    x, lines, extent = _x_of(fit)[0], fit.by_variable, 0.0
    for j in range(len(x)):
        lines[STEPS, j] = state.multipliers[j] * lines[SCALES, j]
    add_step(x, lines[TAILS], lines[STEPS])
    for j in range(len(x)):
        if state.multipliers[j] <= lines[LOWER, j] or x[j] < fit.lb[j]:
            x[j], lines[TAILS, j] = fit.lb[j], 0.0
        elif state.multipliers[j] >= lines[UPPER, j] or x[j] > fit.ub[j]:
            x[j], lines[TAILS, j] = fit.ub[j], 0.0
        extent = max(extent, abs(x[j]) / lines[SCALES, j] * (abs_max(fit.rows[j]) > 0))
    return abs_max(state.multipliers), extent


@inlined
def _judge(fit: Fit, tol: float, atol: float) -> None:
    """The checker's verdict on x as it is rounded, with each product of RᵀR taken through R."""
    (x, multipliers), lines, table, n = _x_of(fit), fit.by_variable, fit.by_row, len(fit.lb)
    fill(lines[TAILS], 0.0)
    _measure(fit)
    residual, terms = fit.by_residual[RESIDUAL], fit.by_residual[RESIDUAL_TERMS]
    stiffness = 0.0
    for j in range(n):
        gradient, stiffness = lines[GRADIENT, j], max(stiffness, lines[SCALES, j] ** -2)
        multipliers[j] = max(-gradient, 0.0) * (x[j] == fit.ub[j])
        multipliers[n + j] = max(gradient, 0.0) * (x[j] == fit.lb[j])
        lines[SLOPES, j] = -dot(fit.columns[j], fit.s)
        lines[CURVATURE, j] = gradient - lines[SLOPES, j]
        lines[CURVATURE_TERMS, j] = abs_dot(fit.columns[j], terms) / 3
        lines[REACTION, j] = multipliers[j] - multipliers[n + j]
        lines[REACTION_TERMS, j] = abs(lines[REACTION, j])
        for i, sign, side in (j, 1.0, fit.ub[j]), (n + j, -1.0, fit.lb[j]):
            table[VALUES, i], table[VALUE_TERMS, i] = sign * x[j], abs(x[j])
            table[SIDES, i], table[NORMS, i] = sign * side, 1.0
    problem = lines[SLOPES], table[SIDES], table[NORMS], 0, stiffness
    judge(Evidence(*problem, fit.point, table, lines, tol, atol), 1 / EPS**2)
    fit.point[OBJECTIVE] = objective = dot(residual, residual) / 2
    fit.point[OBJECTIVE_ERROR] = ROUNDING * objective + (EPS * _length(terms)) ** 2
