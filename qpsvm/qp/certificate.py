"""The one checker of optimality. It judges every backend's answer on the caller's data."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Compressed, Floats, compressed
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.simd import abs_dot, abs_max, dot, greatest, vectorised
from qpsvm.compiled.twofold import add_product
from qpsvm.qp.settings import Settings
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import CANCELLATION, EPS, MIXED_UNITS, SIZE_FLOOR


class Certificate(NamedTuple):
    """How far a point and its multipliers are from the KKT conditions.

    Attributes
    ----------
    primal_residual : float
        The largest violation of a constraint.
    dual_residual : float
        The largest entry of |Px + q + Gᵀz + Aᵀy + z_box|.
    gap : float
        The distance between the primal and dual objectives.
    relative_error : float
        The largest ratio of one residual, or the gap, to the size of its terms.
    excess : float
        The largest ratio of one residual, or the gap, to `atol + tol ×` that size. The solution is
        optimal only if this is at most 1.
    x_error, objective_error : float
        Estimates of the largest error in an entry of x, and of the error in the objective. They
        are infinite without the exact finish.
    """

    primal_residual: float
    dual_residual: float
    gap: float
    relative_error: float
    excess: float
    x_error: float
    objective_error: float


# A point is one array: a header of the fields of Certificate and the objective, then x, and then a
# multiplier for each row.
DUAL_RESIDUAL, GAP, RELATIVE_ERROR, EXCESS = range(1, 5)
X_ERROR, OBJECTIVE_ERROR, OBJECTIVE, HEADER = range(5, 9)

# The lines of the two tables of products. Each TERMS line is the line before it, summed in
# magnitudes: matrix·x by row; Px and matrixᵀ·multipliers by variable.
VALUES, VALUE_TERMS = range(2)
CURVATURE, CURVATURE_TERMS, REACTION, REACTION_TERMS = range(4)
# Those of a sparse stack go on with the residuals.
VIOLATIONS, RESIDUAL, RESIDUAL_TAILS = 2, 4, 5


# For code that steers towards an answer. The checker fails whatever is not finite, so an overflow
# on the way needs no warning.
quietly = np.errstate(all="ignore")


def certify(
    stack: Stack, x: Floats, multipliers: Floats, settings: Settings, exact: bool = False
) -> Floats:
    """The point that holds x, the multipliers and their certificate.

    Terms that cancel count in full only if these are known to be the `exact` solution, rounded.
    """
    point = np.concatenate([np.zeros(HEADER), x, multipliers])
    problem = stack.q, stack.rhs, stack.norms, stack.layout.ub, stack.stiffness
    tables, cancellation = products(stack, x, multipliers), 1 / EPS**2 if exact else CANCELLATION
    _judge(*problem, point, *tables, settings.tol, settings.atol, cancellation)
    return point


def products(stack: Stack, x: Floats, multipliers: Floats) -> tuple[Floats, Floats]:
    """The tables of products, by row and by variable. A row with room gets a bound on its terms."""
    P, matrix = stack.P, stack.matrix
    if sparse.issparse(P):
        tables = np.empty((VIOLATIONS + 1, stack.count)), np.empty((RESIDUAL_TAILS + 1, len(x)))
        point = np.concatenate([x, multipliers])
        multiply_sparse(compressed(P), stack.q, compressed(matrix), stack.rhs, point, *tables)
        return tables
    values, terms = matrix @ x, stack.norms * abs(x).max()
    used = ~(values < stack.rhs) | (multipliers != 0)
    used[: stack.layout.ub] = True
    rows, weights = matrix[used], multipliers[used]
    terms[used] = (magnitudes := abs(rows)) @ abs(x)
    by_variable = P @ x, abs(P) @ abs(x), weights @ rows, abs(weights) @ magnitudes
    return np.array([values, terms]), np.array(by_variable)


@compiled
def multiply_sparse(
    P: Compressed,
    q: Floats,
    matrix: Compressed,
    rhs: Floats,
    iterate: Floats,
    by_row: Floats,
    by_variable: Floats,
) -> None:
    """`products` at x and its multipliers, and the residuals, which are summed in two floats."""
    residuals, tails, pushes = (
        by_variable[RESIDUAL],
        by_variable[RESIDUAL_TAILS],
        by_variable[REACTION_TERMS],
    )
    for j in range(len(q)):
        value, tail, terms = _line_times(P, j, iterate)
        by_variable[CURVATURE, j], by_variable[CURVATURE_TERMS, j], pushes[j] = value, terms, 0.0
        residuals[j], tails[j] = add_product(value, tail, q[j], 1.0)
    for i in range(len(rhs)):
        value, tail, by_row[VALUE_TERMS, i] = _line_times(matrix, i, iterate)
        by_row[VALUES, i], by_row[VIOLATIONS, i] = value + tail, (value - rhs[i]) + tail
        multiplier = iterate[len(q) + i]
        if multiplier != 0:
            for k in range(matrix.starts[i], matrix.starts[i + 1]):
                entry, j = matrix.entries[k], matrix.indices[k]
                residuals[j], tails[j] = add_product(residuals[j], tails[j], entry, multiplier)
                pushes[j] += abs(entry * multiplier)
    for j in range(len(q)):
        residuals[j] += tails[j]
        by_variable[REACTION, j] = residuals[j] - (by_variable[CURVATURE, j] + q[j])


@inlined
def _line_times(matrix: Compressed, i: int, x: Floats) -> tuple[float, float, float]:
    value = tail = terms = 0.0
    for k in range(matrix.starts[i], matrix.starts[i + 1]):
        entry, factor = matrix.entries[k], x[matrix.indices[k]]
        value, tail = add_product(value, tail, entry, factor)
        terms += abs(entry * factor)
    return value, tail, terms


class Evidence(NamedTuple):
    """What the checker reads: a stack's vectors, P's largest entry, a point and its products."""

    q: Floats
    rhs: Floats
    norms: Floats
    n_equalities: int
    stiffness: float
    point: Floats
    by_row: Floats
    by_variable: Floats
    tol: float
    atol: float


@compiled
def _judge(
    q: Floats,
    rhs: Floats,
    norms: Floats,
    n_equalities: int,
    stiffness: float,
    point: Floats,
    by_row: Floats,
    by_variable: Floats,
    tol: float,
    atol: float,
    cancellation: float,
) -> None:
    case = Evidence(q, rhs, norms, n_equalities, stiffness, point, by_row, by_variable, tol, atol)
    judge(case, cancellation)


@inlined
def judge(case: Evidence, cancellation: float) -> None:
    """Fill in the point's certificate and objective."""
    point = case.point
    point[RELATIVE_ERROR] = point[EXCESS] = 0.0
    point[X_ERROR] = point[OBJECTIVE_ERROR] = math.inf
    extent, gradient, reach = _scales(case)
    point[0] = _primal_residual(case, extent)
    point[DUAL_RESIDUAL] = _dual_residual(case, gradient, cancellation)
    point[GAP] = _gap(case, SIZE_FLOOR * gradient * min(extent, reach), cancellation)
    if not point[GAP] + gradient < math.inf:  # Every NaN and infinity reaches one of these.
        point[RELATIVE_ERROR] = point[EXCESS] = math.inf


@inlined
def _scales(case: Evidence) -> tuple[float, float, float]:
    """The sizes of x and of the gradient, and the data's shortest length, which floors both."""
    extent, slope = abs_max(case.point[HEADER : HEADER + len(case.q)]), abs_max(case.q)
    gradient = 0.0
    for j in range(len(case.q)):
        gradient = max(gradient, abs(case.q[j]) + case.by_variable[CURVATURE_TERMS, j])
    reach = slope / case.stiffness if slope > 0 else math.inf
    reach = min(reach, 1 / _nearness(case.rhs, case.norms))
    least = min(reach, 1.0) if reach < math.inf else 0.0  # Without one, x = 0 is optimal exactly.
    return max(extent, least), max(gradient, case.stiffness * least), reach


@greatest
def _nearness(rhs: Any, norm: Any) -> Any:
    return (norm / abs(rhs)).where_positive(abs(rhs))


@inlined
def _primal_residual(case: Evidence, extent: float) -> float:
    largest, blank = 0.0, blank_row_size(case.rhs)
    usual = abs_max(case.by_row[VALUES][: len(case.rhs)])
    for i in range(len(case.rhs)):
        violation = case.by_row[VALUES, i] - case.rhs[i]
        if violation > 0 or i < case.n_equalities:
            # In mixed units this pairs the largest coefficient with another variable's size.
            possible = extent * case.norms[i]
            likely = min(possible, max(usual, MIXED_UNITS * possible))
            least = SIZE_FLOOR * (likely if case.norms[i] > 0 else blank)
            size = abs(case.rhs[i]) + case.by_row[VALUE_TERMS, i] + least
            largest = max(largest, _weigh(case, violation, size))
    return largest


@inlined
def blank_row_size(rhs: Floats) -> float:
    """What a row of zeros is measured against, since 0 ≤ −1e-17 is common in computed data."""
    largest = 0.0
    for value in rhs:
        largest = max(largest, abs(value))
        if largest >= 1:
            return 1.0
    return largest


@inlined
def _dual_residual(case: Evidence, gradient: float, cancellation: float) -> float:
    largest, table = 0.0, case.by_variable
    for j in range(len(case.q)):
        residual = table[CURVATURE, j] + case.q[j] + table[REACTION, j]
        terms = table[CURVATURE_TERMS, j] + abs(case.q[j]) + table[REACTION_TERMS, j]
        size = min(terms, cancellation * gradient) + SIZE_FLOOR * gradient
        largest = max(largest, _weigh(case, residual, size))
    return largest


@inlined
def _gap(case: Evidence, floor: float, cancellation: float) -> float:
    x, multipliers = (
        case.point[HEADER : HEADER + len(case.q)],
        case.point[HEADER + len(case.q) :][: len(case.rhs)],
    )
    quadratic = dot(x, case.by_variable[CURVATURE])
    quadratic_terms = abs_dot(x, case.by_variable[CURVATURE_TERMS])
    linear, linear_terms = dot(x, case.q), abs_dot(x, case.q)
    bound, bound_terms = _bound(multipliers, case.rhs), _bound_terms(multipliers, case.rhs)
    if _deficit(multipliers[case.n_equalities :]) > 0:
        bound = math.inf
    case.point[OBJECTIVE] = quadratic / 2 + linear
    terms = quadratic_terms + linear_terms + bound_terms
    size = min(terms, cancellation * (abs(quadratic) + linear_terms)) + floor
    return _weigh(case, quadratic + linear + bound, size)


@vectorised
def _bound(multiplier: Any, rhs: Any) -> Any:
    """A row without a multiplier adds nothing, even if its bound is infinite."""
    return multiplier * rhs.where_positive(abs(multiplier))


@vectorised
def _bound_terms(multiplier: Any, rhs: Any) -> Any:
    return abs(multiplier * rhs.where_positive(abs(multiplier)))


@greatest
def _deficit(multiplier: Any) -> Any:
    return abs(multiplier) - multiplier


@inlined
def _weigh(case: Evidence, residual: float, size: float) -> float:
    """Count one residual towards the two ratios, and return its magnitude."""
    point, magnitude, allowed = case.point, abs(residual), case.atol + case.tol * size
    if magnitude > point[RELATIVE_ERROR] * size:
        point[RELATIVE_ERROR] = magnitude / size
    if magnitude > point[EXCESS] * allowed:
        point[EXCESS] = magnitude / allowed
    return magnitude
