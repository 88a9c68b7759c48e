"""What the solver's own factors say of an iterate's error, and their use in the exact finish."""

import math
from typing import Any, NamedTuple

from qpsvm.activeset.factor import add_picked_rows, add_rows, solve_transposed
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.products import solve_triangle, times
from qpsvm.compiled.simd import abs_max, add, assign, fill, greatest, vectorised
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
from qpsvm.tolerances import EPS, LONGEST_PUSH, REFINED, ROUNDING, SURE, SURE_OF_STEP


class Factored(NamedTuple):
    """The whitened rows `active` are `scales` × their originals, with the Gram matrix RᵀR.

    `reaches` says how far each entry of x can move in a whitened step of unit length.
    """

    active: Indices
    triangle: Floats
    scales: Floats
    reaches: Floats


@inlined
def is_sure(case: Evidence, factored: Factored, scratch: Floats) -> bool:
    """Whether a judged iterate needs no exact finish. If so, its errors are filled in.

    Each residual, with its own rounding, is carried through the factors of an exact metric.
    """
    point, table, n = case.point, case.by_variable, len(case.q)
    x, values, terms = point[HEADER : HEADER + n], case.by_row[VALUES], case.by_row[VALUE_TERMS]
    gradient = table[CURVATURE], table[REACTION], table[CURVATURE_TERMS], table[REACTION_TERMS]
    if _untidy_gradient(case.q, *gradient, REFINED) > 0:
        return False
    if _untidy_row(case.rhs, values, terms, case.norms, REFINED) > 0:
        return False
    length, loss, forced = _carry_rows(case, factored, scratch)
    length += _weighed_doubt(factored.reaches, case.q, *gradient, EPS)
    violation = _worst_violation(case.rhs, values, factored.scales, case.norms)
    length += violation
    loss += _weighed_doubt(x, case.q, *gradient, EPS) + point[GAP]
    reach, extent = abs_max(factored.reaches), abs_max(x)
    # No offset changes how far the rows pushed x or, if none did, how near the nearest is.
    nearness = 0.0 if forced else _nearness(case.rhs, values, factored.scales, case.norms, 1.0)
    push, error = 1 / nearness if nearness else forced, length * reach
    step = max(forced / _inverse(factored.reaches, 1.0), min(push * reach, LONGEST_PUSH))
    last_digits = 2 * ROUNDING * extent * (forced + violation == 0)
    allowed = min(SURE * extent, max(SURE_OF_STEP * step, last_digits))
    if not (error <= allowed and loss <= SURE * abs(point[OBJECTIVE])):
        return False
    point[X_ERROR], point[OBJECTIVE_ERROR] = error, loss
    return True


@inlined
def _carry_rows(case: Evidence, factored: Factored, carried: Floats) -> tuple[float, float, float]:
    """The whitened error from the held rows, that in the objective, and their largest push.

    Each row's doubt takes the sign that does the most harm, as in LINPACK's condition estimate.
    """
    active, triangle, scales = factored.active, factored.triangle, factored.scales
    multipliers, size = case.point[HEADER + len(case.q) :], len(active)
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
def _inverse(x: Any, one: Any) -> Any:
    return one / x


@greatest
def _nearness(rhs: Any, value: Any, scale: Any, norm: Any, one: Any) -> Any:
    return (one / abs(scale * (rhs - value))).where_positive(norm)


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
