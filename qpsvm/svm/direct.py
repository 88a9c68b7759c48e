"""Small dense problems, where a working set would cost more than it saves.

The steps are those of the working-set loop on all rows at once, in one compiled call because
each NumPy call costs as much as a pivot. Whatever it cannot prove is left to that loop.
"""

import math
from time import perf_counter
from typing import NamedTuple

import numpy as np

from qpsvm.activeset.loop import INFEASIBLE, PAUSED, pivot, refine
from qpsvm.activeset.start import snap_to_bounds, start_at
from qpsvm.activeset.state import (
    CAPACITY,
    PIVOTS,
    WIDTH,
    Dual,
    buffer_sizes,
    clear,
    unpack,
)
from qpsvm.arrays import NO_ROWS, Floats, Indices, Signs
from qpsvm.blocked.panels import inner_products
from qpsvm.blocked.span import rows_of_gram
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.ranking import largest, untag
from qpsvm.compiled.simd import add, add_centred, assign, dot, fill
from qpsvm.qp.settings import Settings
from qpsvm.svm.fitted.hyperplane import Hyperplane, accumulate, score_rows
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import Facts, Info
from qpsvm.svm.losses.soft_margin import judge_hinge
from qpsvm.svm.losses.survey import Guess, Judged
from qpsvm.svm.plan import DIRECT, direct_pivots, is_wide
from qpsvm.svm.proof.checker import (
    Certificate,
    DualEvidence,
    balance_classes,
    bracket,
    means_coincide,
    weigh,
)
from qpsvm.svm.proof.doubt import dense_doubt
from qpsvm.svm.solving.own import pivot_leeway
from qpsvm.svm.spaces.forms import condition, has_far_rows
from qpsvm.tolerances import (
    COARSE,
    LARGEST_SPREAD,
    NEGLIGIBLE_DOUBT,
    ON_MARGIN,
    ROUNDING,
    SMALLEST_SPREAD,
)

OPTIMAL, INSEPARABLE, UNDECIDED = range(3)

# In numbers. The state is read sooner for starting on one.
_CACHE_LINE = 8
_NO_VALUES = np.zeros(0)
_leeway = inlined(pivot_leeway)

Memory = tuple[Floats, Indices, Floats, Indices]
# The verdict, the lengths of the two lists, the pivots, the offset, ‖w‖, the lowest signed score
# and the `DualEvidence`. An OPTIMAL verdict has still to pass the certificate.
Summary = tuple[int, int, int, int, float, float, float, tuple[float, float, float, float, float]]


class Suspects(NamedTuple):
    """Rows whose weighted means coincide."""

    rows: Indices
    weights: Floats


class _Scratch(NamedTuple):
    rows: Floats
    by_row: Floats
    difference: Floats
    terms: Floats
    state: Floats


_SCORES, _TARGETS, _LOWER, _UPPER, _BORDER, _COEFFICIENTS, _LINES = range(7)


def workspace(count: int, width: int, columns: int) -> Memory:
    """The scratch and output arrays of `solve_small`, whose dual has this many `columns`."""
    n_floats, n_integers = buffer_sizes(count, columns)
    return (
        np.empty(n_floats + count * (columns + _LINES) + 2 * width + _CACHE_LINE),
        np.empty(n_integers, np.int64),
        np.empty(2 * width + count),
        np.empty(2 * count, np.int64),
    )


def solve_directly(
    X: Floats,
    signs: Signs,
    costs: Floats | None,
    intercept: bool,
    facts: Facts,
    warm: Guess | None,
    settings: Settings,
) -> Model | Suspects | None:
    """The certified model, or rows that show that there is none, or None if undecided."""
    began, tol, (count, width) = perf_counter(), settings.tol, X.shape
    points = _spanning_points(X) if is_wide(count, width) else X
    memory = floats, _, values, lists = workspace(count, width, points.shape[1] + intercept)
    start, budget = _NO_VALUES, direct_pivots(count, width, costs is not None)
    if warm is not None:
        start = np.zeros(count)
        start[warm.support] = warm.alpha
    if settings.max_iter is not None:
        budget = min(budget, settings.max_iter)
    data = X, points, signs, _NO_VALUES if costs is None else costs
    verdict, n_support, n_on_margin, pivots, offset, norm, lowest, evidence = solve_small(
        data, intercept, tol, budget, start, memory
    )
    support, alpha = lists[:n_support], values[2 * width : 2 * width + n_support]
    if verdict != OPTIMAL:
        return Suspects(support, alpha) if verdict == INSEPARABLE else None
    record = tuple.__new__  # Named tuples' own constructors would add a tenth to a tiny solve.
    plane = record(Hyperplane, (values[:width], values[width : 2 * width], offset))
    guess, on_margin = record(Guess, (plane, support, alpha, 0)), lists[count : count + n_on_margin]
    if costs is None:
        certificate = record(Certificate, bracket(lowest, norm, *evidence))
        judged = record(Judged, (guess, certificate, norm**2 / 2, on_margin, NO_ROWS, _NO_VALUES))
    elif (weighed := DualEvidence(*evidence)).vanishes:
        return None
    else:
        judged = judge_hinge(guess, floats[:count], on_margin, costs, weighed)
        certificate = judged.certificate
    if not certificate.holds(tol) or (certificate.rounding > COARSE and has_far_rows(X)):
        return None
    info = ("active_set", "optimal", pivots, 0, 0.0, perf_counter() - began, 0.0, DIRECT)
    return Model.of(judged, facts, record(Info, info))


def _spanning_points(X: Floats) -> Floats:
    with np.errstate(all="ignore"):
        gram = inner_products(X, math.inf)
        return rows_of_gram(gram, math.inf) if math.isfinite(gram.trace()) else X


@compiled
def solve_small(
    data: tuple[Floats, Floats, Signs, Floats],
    intercept: bool,
    tol: float,
    budget: int,
    start: Floats,
    memory: Memory,
) -> Summary:
    """Pivot on `points`, which are X or have its inner products, and weigh the answer against X.

    `costs` is empty for a hard margin, and `start` for a cold solve. A sign of 0 leaves a row out.
    `values` gets the centre, w and the support's multipliers. `lists` gets the support, and from
    its middle the rows on the margin. `floats` ends up beginning with the signed scores.
    """
    (X, points, signs, costs), (floats, integers, values, lists) = data, memory
    count, width, span = len(X), X.shape[1], points.shape[1]
    scratch = _carve(floats, count, width, span + intercept)
    rows, by_row = scratch.rows, scratch.by_row
    centre, w, alpha = values[:width], values[width : 2 * width], values[2 * width :]
    nothing = (0, 0, 0, 0.0, 0.0, 0.0, (0.0, 0.0, 0.0, 0.0, 0.0))
    if not _prepare(points, signs, costs, intercept, centre[:span], scratch):
        return (UNDECIDED, *nothing)
    integers[CAPACITY], integers[WIDTH] = rows.shape
    clear(scratch.state, integers)
    state = unpack(scratch.state, integers)
    bounds, border = (by_row[_LOWER], by_row[_UPPER]), by_row[_BORDER]
    dual = Dual(rows, by_row[_TARGETS], *bounds, border, _leeway(tol))
    if len(start):
        start_at(start, dual, scratch.state, integers)
    outcome = pivot(dual, state, budget)
    refine(dual, state, outcome)
    weights = state.ray if outcome == INFEASIBLE else state.multipliers
    snap_to_bounds(weights, by_row[_UPPER])
    total, size = _list_support(weights, signs, intercept, by_row[_COEFFICIENTS], lists, alpha)
    # With no multiplier inside its bounds, b is not unique.
    if outcome == PAUSED or not _any_free(weights, by_row[_UPPER]):
        return (UNDECIDED, *nothing)
    offset = state.point[-1] * abs(border[lists[0]])
    if outcome == INFEASIBLE:
        assign(centre, 1.0 * intercept, X[lists[untag(largest(alpha[:size]))[1]]])
        proved = means_coincide(X, lists[:size], by_row[_COEFFICIENTS], centre, by_row)
        return (INSEPARABLE if proved else UNDECIDED, size, *nothing[1:])
    if span < width:
        assign(centre, 1.0 * intercept, X[lists[0]])
        offset = intercept * signs[lists[0]] * dot(rows[lists[0]], state.point)
    accumulate(X, lists[:size], by_row[_COEFFICIENTS], centre, scratch.difference, scratch.terms)
    assign(w, 1.0, scratch.difference if span < width else state.point)
    _, length, shortest, longest, noise = weigh(total, scratch.difference, scratch.terms, w, offset)
    radius, norm = score_rows(X, centre, w, offset, by_row[_SCORES]), math.sqrt(dot(w, w))
    lowest, n_on_margin = _list_margin(by_row[_SCORES], signs, noise, lists[count:])
    doubt = ROUNDING * (radius * norm + abs(offset))
    if doubt > NEGLIGIBLE_DOUBT:
        doubt = dense_doubt(X, by_row[_SCORES], centre, w, offset, doubt)
    evidence = total, length, shortest, longest, max(noise, doubt)
    return OPTIMAL, size, n_on_margin, state.counters[PIVOTS], offset, norm, lowest, evidence


@inlined
def _any_free(multipliers: Floats, upper: Floats) -> bool:
    for i in range(len(multipliers)):  # noqa: SIM110, as compiled code has no generators
        if 0 < multipliers[i] < upper[i]:
            return True
    return False


@inlined
def _carve(floats: Floats, count: int, width: int, columns: int) -> _Scratch:
    rows = floats[_LINES * count :]
    by_feature = rows[count * columns :]
    state = by_feature[2 * width :]
    fill(by_feature[: 2 * width], 0.0)
    return _Scratch(
        rows[: count * columns].reshape((count, columns)),
        floats[: _LINES * count].reshape((_LINES, count)),
        by_feature[:width],
        by_feature[width : 2 * width],
        state[-np.int64(state.ctypes.data) // 8 % _CACHE_LINE :],
    )


@inlined
def _prepare(
    X: Floats, signs: Signs, costs: Floats, intercept: bool, centre: Floats, scratch: _Scratch
) -> bool:
    """Write the dual. False if X is not finite, or its scale is out of range."""
    fill(centre, 0.0)
    if intercept:
        # A few rows place the centre well enough, and measuring from one keeps constants exact.
        step = 1 + len(X) // 8
        for i in range(0, len(X), step):
            add_centred(centre, 1.0 / (1 + (len(X) - 1) // step), X[i], X[0])
        add(centre, 1.0, X[0])
    spread, table = condition(X, None, signs, centre, scratch.rows), scratch.by_row
    for i in range(len(X)):
        table[_TARGETS, i], table[_LOWER, i] = 1.0, 0.0
        table[_UPPER, i] = costs[i] if len(costs) else math.inf if signs[i] else 0.0
        table[_BORDER, i] = intercept * signs[i] * spread
    return SMALLEST_SPREAD <= spread <= LARGEST_SPREAD


@inlined
def _list_support(
    weights: Floats,
    signs: Signs,
    intercept: bool,
    coefficients: Floats,
    support: Indices,
    alpha: Floats,
) -> tuple[float, int]:
    """List the rows with weight, their weights and their balanced coefficients; sum and count."""
    total, size = balance_classes(weights, signs, intercept, coefficients), 0
    for i in range(len(weights)):
        support[size], alpha[size], coefficients[size] = i, weights[i], coefficients[i]
        size += weights[i] > 0
    return total, size


@inlined
def _list_margin(
    scores: Floats, signs: Signs, noise: float, on_margin: Indices
) -> tuple[float, int]:
    """Sign the scores, and list the rows on the margin. Returns the lowest, and how many."""
    lowest, size = math.inf, 0
    for i in range(len(scores)):
        score = scores[i] = scores[i] * signs[i] if signs[i] else math.inf
        lowest = min(lowest, score)
        on_margin[size] = i
        size += abs(score - 1) <= ON_MARGIN + noise
    return lowest, size
