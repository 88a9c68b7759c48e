"""Whether a sparse round's step proves the iterate that it was taken from.

The step must be within x's rounding, or else keep coming, which shows a flat face. What it leaves
of the true residuals must be far under their rounding, or else no more than the rounding in the
data explains. An offset in x or a huge weight excuses neither.
"""

import math
from typing import Any

from qpsvm.activeset.bordered.base import Sparse
from qpsvm.activeset.bordered.vectors import (
    BEFORE,
    RIDGES,
    SPARE,
    STEP,
    UNITS,
    Work,
    largest_in_units,
    typical_in_units,
)
from qpsvm.compiled.jit import inlined
from qpsvm.compiled.simd import abs_dot, abs_max, abs_sum, assign, greatest
from qpsvm.compiled.twofold import add_product
from qpsvm.qp.certificate import (
    CURVATURE_TERMS,
    EXCESS,
    HEADER,
    OBJECTIVE,
    OBJECTIVE_ERROR,
    REACTION_TERMS,
    RELATIVE_ERROR,
    RESIDUAL,
    VALUE_TERMS,
    VIOLATIONS,
    X_ERROR,
    Evidence,
    judge,
)
from qpsvm.tolerances import (
    CANCELLATION,
    EPS,
    EXACT_RESIDUAL,
    FLAT,
    HEADROOM,
    OBJECTIVE_ACCURACY,
    REFINED,
    ROUNDING,
    SETTLED_FLOOR,
    STEADY,
    TIE,
    TWOFOLD_NOISE,
)


@inlined
def measure_step(work: Work) -> tuple[float, float]:
    """Its size, and how far it is from the one before."""
    step, units = work.by_entry[STEP], work.by_entry[UNITS]
    if not abs_sum(step) < math.inf:
        return math.inf, math.inf
    return largest_in_units(step, units), _largest_change(step, work.by_entry[BEFORE], units)


@inlined
def proved_objective(
    problem: Sparse, work: Work, size: float, change: float
) -> tuple[float, float]:
    """The optimal objective and its error, which is infinite unless the step proves the iterate."""
    table, n = work.by_entry, len(problem.q)
    flat = min(FLAT / (table[RIDGES, 0] * table[UNITS, 0] ** 2), STEADY)
    noise = ROUNDING * largest_in_units(work.point[HEADER:], table[UNITS])
    is_steady, drift = (
        change <= flat * size + noise,
        largest_in_units(table[STEP][:n], table[UNITS]),
    )
    if _has_settled(work, n, 0.0, 0.0) or (is_steady and _has_settled(work, n, 1.0, flat * drift)):
        _find_leftover(problem, work)
        if _is_explained(problem, work, ROUNDING * is_steady):
            value, loss = _lagrangian(problem, work)
            if loss <= OBJECTIVE_ACCURACY / 10 * abs(value):
                return value, loss + EPS * abs(value)
    return 0.0, math.inf


@inlined
def passes(
    problem: Sparse, work: Work, objective: tuple[float, float], tol: float, atol: float
) -> bool:
    """Fill in the certificate of a measured iterate with a `proved_objective`."""
    point, n = work.point, len(problem.q)
    vectors = problem.q, problem.rhs, problem.norms, problem.equalities, problem.stiffness
    judge(Evidence(*vectors, point, work.by_row, work.by_variable, tol, atol), CANCELLATION)
    point[OBJECTIVE], point[OBJECTIVE_ERROR] = objective
    point[X_ERROR] = abs_max(work.by_entry[STEP][:n]) + EPS * abs_max(point[HEADER : HEADER + n])
    return bool(point[EXCESS] <= HEADROOM and point[RELATIVE_ERROR] <= REFINED)


@inlined
def _has_settled(work: Work, n: int, drift: float, noise: float) -> bool:
    """Whether the step in x, less `drift` times the last one, is within x's rounding."""
    x, step, units = work.point[HEADER : HEADER + n], work.by_entry[STEP], work.by_entry[UNITS]
    largest, extent = abs_max(x), typical_in_units(x, units)
    for j in range(n):
        floor = ROUNDING * min(largest, extent * units[j])
        allowed = ROUNDING * abs(x[j]) + max(SETTLED_FLOOR * floor, min(floor, TIE))
        if not abs(step[j] - drift * work.by_entry[BEFORE, j]) <= allowed + noise * units[j]:
            return False
    return True


@inlined
def _find_leftover(problem: Sparse, work: Work) -> None:
    """Put the residuals after the step in SPARE. Room in a row with no multiplier is none."""
    P, matrix, n = problem.P, problem.matrix, len(problem.q)
    step, leftover = work.by_entry[STEP], work.by_entry[SPARE]
    assign(leftover[:n], 1.0, work.by_variable[RESIDUAL])
    for j in range(n):
        for k in range(P.starts[j], P.starts[j + 1]):
            leftover[j] += P.entries[k] * step[P.indices[k]]
    for i in range(len(problem.rhs)):
        multiplier, violation = work.point[HEADER + n + i], work.by_row[VIOLATIONS, i]
        binds = i < problem.equalities or multiplier + step[n + i] > 0
        change = step[n + i] if binds else -multiplier
        for k in range(matrix.starts[i], matrix.starts[i + 1]):
            violation += matrix.entries[k] * step[matrix.indices[k]]
            leftover[matrix.indices[k]] += matrix.entries[k] * change
        leftover[n + i] = (violation if binds else max(violation, 0.0)) if problem.norms[i] else 0.0


@inlined
def _is_explained(problem: Sparse, work: Work, rounding: float) -> bool:
    """Whether the leftover is next to nothing, or within `rounding` of terms with no offset."""
    n, lines, leftover = len(problem.q), work.by_variable, work.by_entry[SPARE]
    iterate, units, share = work.point[HEADER:], work.by_entry[UNITS], rounding + EXACT_RESIDUAL
    extent, force = typical_in_units(iterate[:n], units), typical_in_units(iterate[n:], units[n:])
    longest, strongest = abs_max(iterate[:n]), abs_max(lines[REACTION_TERMS])
    for j in range(n):
        terms = lines[CURVATURE_TERMS, j] + abs(problem.q[j]) + lines[REACTION_TERMS, j]
        floor = (
            min(share * min(force / units[j], strongest), TIE) + TWOFOLD_NOISE * extent / units[j]
        )
        if (
            abs(leftover[j])
            > EXACT_RESIDUAL * terms + 2 * rounding * lines[REACTION_TERMS, j] + floor
        ):
            return False
    for i in range(len(problem.rhs)):
        terms, norm = work.by_row[VALUE_TERMS, i], problem.norms[i]
        floor = min(share * min(extent / units[n + i], longest * norm), TIE * max(norm, 1.0))
        sides = min(terms, CANCELLATION * abs(problem.rhs[i]))
        if abs(leftover[n + i]) > EXACT_RESIDUAL * terms + rounding * sides + floor:
            return False
    return True


@inlined
def _lagrangian(problem: Sparse, work: Work) -> tuple[float, float]:
    """It feels only the square of the iterate's error. Also what the leftover can do to it."""
    iterate, table, n = work.point[HEADER:], work.by_entry, len(problem.q)
    twice = tail = loss = 0.0
    for entry in range(len(iterate)):
        step, value, i = table[STEP, entry], iterate[entry], entry - n
        if value != 0 or step != 0:
            residual = work.by_variable[RESIDUAL, entry] if i < 0 else work.by_row[VIOLATIONS, i]
            constant = problem.q[entry] if i < 0 else -problem.rhs[i]
            twice, tail = add_product(twice, tail + value * residual, value, constant)
            loss += abs(step * residual) + abs(table[SPARE, entry] * value)
    terms = abs_dot(iterate[:n], work.by_variable[CURVATURE_TERMS]) + abs_dot(
        iterate[:n], problem.q
    )
    terms += abs_dot(iterate[n:], work.by_row[VALUE_TERMS])
    return (twice + tail) / 2, loss + TWOFOLD_NOISE * terms


@greatest
def _largest_change(value: Any, before: Any, unit: Any) -> Any:
    return abs(value - before) / unit
