"""What the solver's own factors say of an iterate's error, and their use in the exact finish."""

import math
from typing import Any

from qpsvm.activeset.factor import add_picked_rows, add_rows, solve_transposed
from qpsvm.activeset.reduction.tables import NOISE, OFFSET, REACHES, SCALE, SPARE, STEP, TARGETS
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.products import solve_triangle, times
from qpsvm.compiled.simd import abs_dot, abs_max, add, assign, dot, fill, greatest, vectorised
from qpsvm.compiled.twofold import add_twofold, twofold_dot
from qpsvm.qp.certificate import (
    CURVATURE,
    CURVATURE_TERMS,
    GAP,
    HEADER,
    OBJECTIVE,
    OBJECTIVE_ERROR,
    REACTION,
    REACTION_TERMS,
    VALUE_TERMS,
    VALUES,
    X_ERROR,
    Evidence,
)
from qpsvm.qp.exact.far import dwarfs_a_row
from qpsvm.tolerances import (
    CANCELLATION,
    EPS,
    EXACT_RESIDUAL,
    FAR_BOUND,
    LONGEST_PUSH,
    REFINED,
    ROUNDING,
    SETTLED_FLOOR,
    SETTLED_RESIDUAL,
    SURE,
    SURE_OF_STEP,
    TIE,
    TWOFOLD_NOISE,
)


@inlined
def is_sure(case: Evidence, active: Indices, triangle: Floats, scratch: Floats) -> bool:
    """Whether a judged iterate needs no exact finish. If so, its errors are filled in.

    Each residual, with its own rounding, is carried through the factors of an exact metric.
    RᵀR, for the `triangle` R, is the Gram matrix of the whitened rows `active`.
    """
    point, table, n = case.point, case.by_variable, len(case.q)
    x, values, scales = point[HEADER : HEADER + n], case.by_row[VALUES], case.by_row[SCALE]
    gradient = table[CURVATURE], table[REACTION], table[CURVATURE_TERMS], table[REACTION_TERMS]
    if not _is_tidy(case):
        return False
    length, loss, forced = _carry_rows(case, active, triangle, scratch)
    length += _weighed_doubt(table[REACHES], case.q, *gradient, EPS)
    violation = _worst_violation(case.rhs, values, scales, case.norms)
    length += violation
    loss += _weighed_doubt(x, case.q, *gradient, EPS) + point[GAP]
    reach, extent = abs_max(table[REACHES]), abs_max(x)
    # No offset changes how far the rows pushed x.
    error = length * reach
    step = max(forced / _inverse(table[REACHES], 1.0), min(forced * reach, LONGEST_PUSH))
    # A nearly flat P lets rows push a long way, so the spread of x counts too.
    step = min(step, max(2 * _farthest(x, x[0]), LONGEST_PUSH))
    last_digits = 2 * ROUNDING * extent * (forced + violation == 0)
    allowed = min(SURE * extent, max(SURE_OF_STEP * step, last_digits))
    if not (error <= allowed and loss <= SURE * abs(point[OBJECTIVE])):
        return False
    point[X_ERROR], point[OBJECTIVE_ERROR] = error, loss
    return True


@inlined
def exact_residuals(
    case: Evidence, P: Floats, matrix: Floats, zeros: Floats
) -> tuple[float, float]:
    """Sum the dual residual into STEP, and the tight rows' violations into TARGETS, in two floats.

    Returns the Lagrangian, which feels only the square of the iterate's error, and its rounding.
    """
    lines, table, n = case.by_variable, case.by_row, len(case.q)
    x, multipliers = case.point[HEADER : HEADER + n], case.point[HEADER + n :]
    sums = lines[STEP], lines[SPARE], lines[OFFSET]
    for j in range(n):
        lines[STEP, j] = lines[SPARE, j] = 0.0
        terms = lines[CURVATURE_TERMS, j] + abs(case.q[j]) + lines[REACTION_TERMS, j]
        lines[OFFSET, j] = 3 * terms
    add_twofold(*sums, 1.0, case.q)
    for j in range(n):
        add_twofold(*sums, x[j], P[j])
    twice, doubt = dot(x, case.q), abs_dot(x, case.q)
    for i in range(len(case.rhs)):
        rhs, idle = case.rhs[i], multipliers[i] == 0 and i >= case.n_equalities
        if case.norms[i] > 0 and not (idle and table[TARGETS, i] < -TIE * table[VALUE_TERMS, i]):
            violation, _, terms = twofold_dot(matrix[i], x, zeros, -rhs)
            # Terms that cancel, as with an offset, excuse next to nothing.
            table[NOISE, i] = EPS * min(terms, CANCELLATION * abs(rhs)) + EXACT_RESIDUAL * terms
            table[TARGETS, i] = violation - idle * table[NOISE, i]
            add_twofold(*sums, multipliers[i], matrix[i])
            twice += multipliers[i] * (violation - rhs)
            doubt += abs(multipliers[i] * rhs)
    add(lines[STEP], 1.0, lines[SPARE])
    return (twice + dot(x, lines[STEP])) / 2, ROUNDING * doubt + EPS * abs_dot(x, lines[STEP])


@inlined
def is_settled(
    case: Evidence, ridge: Floats, leeway: float, objective: tuple[float, float]
) -> bool:
    """Whether a step from `exact_residuals` shows the iterate exact. If so, fills in its errors.

    The step must be within x's rounding, and what the proximal term left of the gradient far
    under its own. Far along a flat direction, a nearer optimum may serve better.
    """
    point, lines, n = case.point, case.by_variable, len(case.q)
    x, step, reaches = point[HEADER : HEADER + n], lines[STEP], lines[REACHES]
    extent, length, (value, loss) = abs_max(x), _longest(x, reaches), objective
    noise = SETTLED_FLOOR * SETTLED_RESIDUAL * (abs_max(case.q) + abs_max(lines[CURVATURE_TERMS]))
    for j in range(n):
        size = abs(x[j]) + SETTLED_FLOOR * min(extent, length * reaches[j])
        terms = lines[CURVATURE_TERMS, j] + abs(case.q[j]) + lines[REACTION_TERMS, j]
        if not abs(step[j]) + leeway * reaches[j] <= ROUNDING * size:
            return False
        if not abs(ridge[j] * step[j]) <= SETTLED_RESIDUAL * terms + noise:
            return False
    terms = abs_dot(x, lines[CURVATURE_TERMS]) + abs_dot(x, case.q)
    is_swamped = terms > max(FAR_BOUND * abs(value), CANCELLATION)
    if ridge[0] and (is_swamped or dwarfs_a_row(x, case.rhs, case.norms)):
        return False
    loss += ROUNDING**2 * terms + dot(lines[OFFSET], lines[OFFSET])
    is_zero = abs(value) + loss <= TWOFOLD_NOISE * terms
    if not ((is_zero or loss <= SURE * abs(value)) and _is_tidy(case)):
        return False
    value, loss = (0.0, loss + abs(value)) if is_zero else (value, loss)
    point[X_ERROR], point[OBJECTIVE], point[OBJECTIVE_ERROR] = ROUNDING * extent, value, loss
    return True


@inlined
def _is_tidy(case: Evidence) -> bool:
    """Whether each residual is small beside its own terms, with no floor."""
    lines, table = case.by_variable, case.by_row
    gradient = lines[CURVATURE], lines[REACTION], lines[CURVATURE_TERMS], lines[REACTION_TERMS]
    rows = case.rhs, table[VALUES], table[VALUE_TERMS], case.norms
    return not _untidy_gradient(case.q, *gradient, REFINED) + _untidy_row(*rows, REFINED) > 0


@inlined
def _carry_rows(
    case: Evidence, active: Indices, triangle: Floats, carried: Floats
) -> tuple[float, float, float]:
    """The whitened error from the held rows, that in the objective, and their largest push.

    Each row's doubt takes the sign that does the most harm, as in LINPACK's condition estimate.
    """
    multipliers, scales, size = case.point[HEADER + len(case.q) :], case.by_row[SCALE], len(active)
    squared = loss = forced = 0.0
    fill(carried[:size], 0.0)
    for k in range(size):
        i = active[k]
        doubt = abs(case.by_row[VALUES, i] - case.rhs[i]) + EPS * case.by_row[VALUE_TERMS, i]
        entry = (carried[k] + math.copysign(scales[i] * doubt, carried[k])) * (1 / triangle[k, k])
        add(carried[k + 1 : size], -entry, triangle[k][k + 1 :])
        squared, loss = squared + entry * entry, loss + abs(multipliers[i]) * doubt
        forced = max(forced, abs(multipliers[i]) / scales[i])
    for i in range(case.n_equalities):  # Those that repeat others are not in the factor.
        miss = abs(case.by_row[VALUES, i] - case.rhs[i]) * (case.norms[i] > 0)
        squared += math.inf if miss > REFINED * case.by_row[VALUE_TERMS, i] else 0.0
    return math.sqrt(squared), loss, forced


@greatest
def _untidy_gradient(q: Any, bend: Any, push: Any, bends: Any, pushes: Any, share: Any) -> Any:
    return abs(q + bend + push) - share * (abs(q) + bends + pushes)


@greatest
def _longest(x: Any, reach: Any) -> Any:
    return abs(x) / reach


@greatest
def _farthest(x: Any, origin: Any) -> Any:
    return abs(x - origin)


@greatest
def _inverse(x: Any, one: Any) -> Any:
    return one / x


@greatest
def _untidy_row(rhs: Any, value: Any, terms: Any, norm: Any, share: Any) -> Any:
    return (value - rhs - share * terms).where_positive(norm)


@greatest
def _worst_violation(rhs: Any, value: Any, scale: Any, norm: Any) -> Any:
    return (scale * (value - rhs)).where_positive(norm)


@vectorised
def _weighed_doubt(weight: Any, q: Any, bend: Any, push: Any, *rounding: Any) -> Any:
    bends, pushes, eps = rounding
    return abs(weight) * (abs(q + bend + push) + eps * (abs(q) + bends + pushes))


@compiled
def measure_reaches(whitener: Floats, reaches: Floats) -> None:
    """Fill in the length of each column of a lower triangle."""
    for i in range(len(whitener)):
        _add_squares(reaches[: i + 1], whitener[i])
    for j in range(len(reaches)):
        reaches[j] = math.sqrt(reaches[j])


@vectorised
def _add_squares(total: Any, x: Any) -> Any:
    return (total + x * x,)


@compiled
def solve_whitened(
    whitener: Floats,
    rows: Floats,
    active: Indices,
    triangle: Floats,
    scales: Floats,
    target: Floats,
    step: Floats,
) -> None:
    """Solve the metric's KKT system on the `active` rows. Both vectors have x, then those rows."""
    n = len(whitener)
    whitened, change = target[:n], step[n:]
    times(step[:n], whitener, whitened)
    assign(whitened, 1.0, step)
    times(change, rows, whitened, active)
    for k in range(len(active)):
        change[k] = scales[active[k]] * target[n + k] - change[k]
    solve_transposed(triangle, change)
    solve_triangle(triangle, change)
    add_picked_rows(whitened, change, rows, active)
    fill(step[:n], 0.0)
    add_rows(step[:n], 1.0, whitened, whitener)
    for k in range(len(active)):
        change[k] *= -scales[active[k]]
