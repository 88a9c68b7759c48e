"""Whether a sparse round's step proves the iterate that it was taken from.

The rules are the exact finish's. What the ridges leave of the residuals is the step times them. It
must be next to nothing. Or else the same step keeps coming, which shows a flat face, and the
rounding in the data must explain it.
"""

import math
from typing import Any

from qpsvm.activeset.bordered.base import Sparse
from qpsvm.activeset.bordered.vectors import (
    BEFORE,
    RIDGES,
    STEP,
    UNITS,
    Work,
    largest_in_units,
    typical_in_units,
)
from qpsvm.compiled.jit import inlined
from qpsvm.compiled.simd import abs_dot, abs_max, abs_sum, greatest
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
    is_steady = change <= flat * size + ROUNDING * largest_in_units(
        work.point[HEADER:], table[UNITS]
    )
    noise = flat * largest_in_units(table[STEP][:n], table[UNITS])
    if (_has_settled(work, n, 0.0, 0.0) and _is_exact(problem, work)) or (
        is_steady and _has_settled(work, n, 1.0, noise) and _is_rounding(problem, work)
    ):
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
        allowed += noise * units[j]
        if not abs(step[j] - drift * work.by_entry[BEFORE, j]) <= allowed:
            return False
    return True


@inlined
def tie_allowance(problem: Sparse, i: int, unit: float, extent: float) -> float:
    """How far rounding in the data may misplace row i, in its `unit`. An offset cannot widen it."""
    return float(min(ROUNDING * extent, TIE * max(problem.norms[i], 1.0) * unit))


@inlined
def _terms(problem: Sparse, work: Work, entry: int) -> float:
    """The magnitudes in one residual's sum."""
    lines, n = work.by_variable, len(problem.q)
    if entry >= n:
        return float(work.by_row[VALUE_TERMS, entry - n])
    return float(
        lines[CURVATURE_TERMS, entry] + abs(problem.q[entry]) + lines[REACTION_TERMS, entry]
    )


@inlined
def _is_exact(problem: Sparse, work: Work) -> bool:
    table = work.by_entry
    noise = EXACT_RESIDUAL * SETTLED_FLOOR * typical_in_units(work.point[HEADER:], table[UNITS])
    for entry in range(table.shape[1]):
        allowed = EXACT_RESIDUAL * _terms(problem, work, entry) + noise / table[UNITS, entry]
        if abs(table[RIDGES, entry] * table[STEP, entry]) > allowed:
            return False
    return True


@inlined
def _is_rounding(problem: Sparse, work: Work) -> bool:
    """Whether the leftover is no more than the rounding of its terms, in x and in the rows.

    An offset in x must not excuse rows whose own right-hand sides contradict each other.
    """
    table, n = work.by_entry, len(problem.q)
    iterate, units = work.point[HEADER:], table[UNITS]
    extent, force = typical_in_units(iterate[:n], units), typical_in_units(iterate[n:], units[n:])
    for first, last in (0, n), (n, len(units)):
        squared = explained = 0.0
        for entry in range(first, last):
            unit, terms = units[entry], _terms(problem, work, entry)
            floor = min(ROUNDING * force, TIE * unit)
            if entry >= n:
                terms = min(terms, CANCELLATION * abs(problem.rhs[entry - n]))
                floor = tie_allowance(problem, entry - n, unit, extent)
            leftover = abs(table[RIDGES, entry] * table[STEP, entry]) * unit
            squared += leftover**2
            explained += leftover * (ROUNDING * terms * unit + floor)
        if squared > explained:
            return False
    return True


@inlined
def _lagrangian(problem: Sparse, work: Work) -> tuple[float, float]:
    """It feels only the square of the iterate's error. Also what the leftover can do to it."""
    iterate, table, n = work.point[HEADER:], work.by_entry, len(problem.q)
    twice = tail = loss = 0.0
    for entry in range(len(iterate)):
        step, value = table[STEP, entry], iterate[entry]
        if value != 0 or step != 0:
            residual = (
                work.by_variable[RESIDUAL, entry]
                if entry < n
                else work.by_row[VIOLATIONS, entry - n]
            )
            constant = problem.q[entry] if entry < n else -problem.rhs[entry - n]
            twice, tail = add_product(twice, tail + value * residual, value, constant)
            loss += abs(step) * (abs(residual) + abs(table[RIDGES, entry] * value))
    terms = abs_dot(iterate[:n], work.by_variable[CURVATURE_TERMS]) + abs_dot(
        iterate[:n], problem.q
    )
    return (twice + tail) / 2, loss + TWOFOLD_NOISE * terms


@greatest
def _largest_change(value: Any, before: Any, unit: Any) -> Any:
    return abs(value - before) / unit
