"""Small dense problems, where a working set would cost more than it saves.

The steps are those of the working-set loop on all rows at once, strung together in one kernel
because each NumPy call costs as much as a pivot. Whatever it cannot prove is left to that loop.
"""

import math
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from qpsvm.activeset.balance import balance
from qpsvm.activeset.factor import add_picked_rows
from qpsvm.activeset.loop import INFEASIBLE, PAUSED, pivot, refine
from qpsvm.activeset.starts.descent import descent_guess, descent_pays
from qpsvm.activeset.state import (
    CAPACITY,
    PIVOTS,
    WAITING,
    WIDTH,
    Dual,
    State,
    buffer_sizes,
    clear,
    unpack,
)
from qpsvm.arrays import NO_ROWS, Array, Floats, Indices, Signs
from qpsvm.blocked.panels import inner_products
from qpsvm.blocked.span import rows_of_gram
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.compiled.ranking import maximised, untag
from qpsvm.compiled.simd import abs_sum, add, add_centred, assign, dot, fill
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.inputs import FeatureNames
from qpsvm.svm.fitted.hyperplane import Hyperplane, accumulate, score_rows
from qpsvm.svm.fitted.model import Info, Model
from qpsvm.svm.losses.soft_margin import judge_hinge
from qpsvm.svm.losses.survey import Guess
from qpsvm.svm.plan import DIRECT, is_wide
from qpsvm.svm.proof.certificate import (
    Certificate,
    DualEvidence,
    Separator,
    balance_classes,
    bracket,
    means_coincide,
    weigh,
)
from qpsvm.svm.proof.doubt import dense_doubt
from qpsvm.svm.solving.own import pivot_slack, snap_to_bounds
from qpsvm.svm.spaces.forms import condition, has_far_rows
from qpsvm.tolerances import (
    COARSE,
    LARGEST_SPREAD,
    NEGLIGIBLE_DOUBT,
    ON_MARGIN,
    ROUNDING,
    SMALLEST_SPREAD,
    WILD_START,
)

OPTIMAL, INSEPARABLE, UNDECIDED = range(3)

# Several times what a solve takes, and still within the seconds that `plan` allows.
_PIVOTS_PER_COLUMN, _PIVOTS_PER_SOFT_ROW = 30, 4
NO_PIVOT_LIMIT = 1 << 40
# In numbers. The state is read sooner for starting on one.
_CACHE_LINE = 8
_NO_VALUES, _NO_LIMITS = np.zeros(0), Settings()
_slack = subkernel(pivot_slack)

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


_SCORES, _TARGETS, _LOWER, _UPPER, _COEFFICIENTS = range(5)


def workspace(count: int, width: int, columns: int) -> tuple[Floats, Indices, Floats, Indices]:
    """The scratch and output arrays of `solve_small`, whose dual has this many `columns`."""
    n_floats, n_integers = buffer_sizes(count, columns)
    return (
        np.empty(n_floats + count * (columns + 5) + 2 * width + _CACHE_LINE),
        np.empty(n_integers, np.int64),
        np.empty(2 * width + count),
        np.empty(2 * count, np.int64),
    )


def solve_directly(
    X: Floats,
    classes: Array,
    signs: Signs,
    names: FeatureNames,
    C: float | None,
    costs: Floats | None,
    intercept: bool,
    earlier: Model | None,
    settings: Settings,
) -> Model | Suspects | None:
    """The certified model, or rows that show that there is none, or None if undecided.

    Every row must have a sign, and with C a positive cost.
    """
    began, tol = perf_counter(), settings.tol
    count, width = shape = X.shape
    points = _spanning_points(X) if is_wide(count, width) else X
    floats, integers, values, lists = workspace(count, width, points.shape[1] + intercept)
    start = _NO_VALUES
    if earlier is not None:
        start = _carried_over(earlier, count, C)
    elif C is None and descent_pays(count, width + 1):
        start = _guess(X, signs, intercept, floats)
    verdict, n_support, n_on_margin, pivots, offset, norm, lowest, evidence = solve_small(
        X,
        points,
        signs,
        _NO_VALUES if costs is None else costs,
        intercept,
        tol,
        NO_PIVOT_LIMIT if settings.max_iter is None else min(settings.max_iter, NO_PIVOT_LIMIT),
        True,
        start,
        floats,
        integers,
        values,
        lists,
    )
    support, alpha = lists[:n_support], values[2 * width : 2 * width + n_support]
    if verdict != OPTIMAL:
        return Suspects(support, alpha) if verdict == INSEPARABLE else None
    # The classes' own constructors would add a quarter to the time of a tiny solve.
    record, model = tuple.__new__, object.__new__(Model)
    plane: Separator = record(Hyperplane, (values[:width], values[width : 2 * width], offset))
    on_margin, inside, slack = lists[count : count + n_on_margin], NO_ROWS, _NO_VALUES
    if costs is None:
        certificate, objective = record(Certificate, bracket(lowest, norm, *evidence)), norm**2 / 2
    else:
        if (weighed := DualEvidence(*evidence)).vanishes:
            return None
        guess = Guess(plane, support, alpha, 0)
        judged = judge_hinge(guess, floats[:count], on_margin, costs, weighed)
        (plane, *_), certificate, objective, _, inside, slack = judged
    if not certificate.holds(tol) or (certificate.rounding > COARSE and has_far_rows(X)):
        return None
    info = ("active_set", "optimal", pivots, 0, 0.0, perf_counter() - began, 0.0, DIRECT)
    model.__dict__.update(
        separator=plane,
        classes=classes,
        feature_names=names,
        shape=shape,
        C=C,
        support=support,
        support_alpha=alpha,
        on_margin=on_margin,
        inside=inside,
        inside_slack=slack,
        objective=objective,
        certificate=certificate,
        info=record(Info, info),
    )
    return model


def _carried_over(earlier: Model, count: int, C: float | None) -> Floats:
    """An earlier model's multipliers, scaled so that those at its C are at this one."""
    rows, alpha, start = earlier.support, earlier.support_alpha, np.zeros(count)
    if earlier.shape[0] > count:
        rows, alpha = rows[rows < count], alpha[rows < count]
    start[rows] = alpha / earlier.C * C if C and earlier.C and earlier.C != C else alpha
    return start


def _guess(X: Floats, signs: Signs, intercept: bool, memory: Floats) -> Floats:
    count, width = X.shape
    rows = memory[: count * (width + intercept)].reshape(count, -1)
    with np.errstate(all="ignore"):
        condition(X, None, signs, X[0] * intercept, rows)
        guess = descent_guess(rows, intercept, None, _NO_LIMITS)
    return _NO_VALUES if guess is None else guess


def _spanning_points(X: Floats) -> Floats:
    with np.errstate(all="ignore"):
        gram = inner_products(X, math.inf)
        return rows_of_gram(gram, math.inf) if math.isfinite(gram.trace()) else X


@kernel
def solve_small(
    X: Floats,
    points: Floats,
    signs: Signs,
    costs: Floats,
    intercept: bool,
    tol: float,
    max_iter: int,
    exact_alpha: bool,
    start: Floats,
    floats: Floats,
    integers: Indices,
    values: Floats,
    lists: Indices,
) -> Summary:
    """Pivot on `points`, which are X or have its inner products, and weigh the answer against X.

    The certificate feels only the square of α's rounding, so `exact_alpha` is for whoever keeps it.
    `costs` is empty for a hard margin, and `start`, which is overwritten, for a cold solve.
    `values` gets the centre, w and the support's multipliers. `lists` gets the support, and from
    its middle the rows on the margin. `floats` ends up beginning with the signed scores.
    """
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
    dual = Dual(rows, by_row[_TARGETS], by_row[_LOWER], by_row[_UPPER], intercept, _slack(tol))
    budget = _PIVOTS_PER_COLUMN * (span + 6) + _PIVOTS_PER_SOFT_ROW * len(costs)
    if len(start):
        _start_at(start, dual, state, lists, alpha)
    outcome = pivot(dual, state, min(budget, max_iter), True)
    if exact_alpha or outcome == INFEASIBLE:
        refine(dual, state, outcome)
    weights = state.ray if outcome == INFEASIBLE else state.multipliers
    snap_to_bounds(weights, by_row[_UPPER])
    total, size = _list_support(weights, signs, intercept, by_row[_COEFFICIENTS], lists, alpha)
    # With no multiplier inside its bounds, b is not unique.
    if outcome == PAUSED or not _any_free(weights, by_row[_UPPER]):
        return (UNDECIDED, *nothing)
    offset = state.point[-1] * abs(rows[0, -1]) if intercept else 0.0
    if outcome == INFEASIBLE:
        assign(centre, 1.0 * intercept, X[lists[untag(_largest(alpha[:size]))[1]]])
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


@subkernel
def _start_at(start: Floats, dual: Dual, state: State, picks: Indices, weights: Floats) -> None:
    """Move a cold state to `start`, made feasible, unless it is wild. The last two are scratch."""
    for i in range(len(start)):
        start[i], weights[i] = min(start[i], dual.upper[i]), dual.rows[i, -1]
    snap_to_bounds(start, dual.upper)
    if dual.intercept:
        balance(start, weights, dual.upper)
    size = np.uint64(0)
    for i in range(len(start)):
        picks[size], weights[size] = i, start[i]
        size += np.uint64(start[i] > 0)
    add_picked_rows(state.point, weights[:size], dual.rows, picks)
    if not dot(state.point, state.point) < WILD_START * abs_sum(start):
        fill(state.point, 0.0)
        return
    for i in range(len(start)):
        state.multipliers[i], state.places[i] = start[i], WAITING * (0 < start[i] < dual.upper[i])


@maximised
def _largest(x: Any) -> Any:
    return x


@subkernel
def _any_free(multipliers: Floats, upper: Floats) -> bool:
    for i in range(len(multipliers)):  # noqa: SIM110, as kernels have no generators
        if 0 < multipliers[i] < upper[i]:
            return True
    return False


@subkernel
def _carve(floats: Floats, count: int, width: int, columns: int) -> _Scratch:
    rows = floats[5 * count :]
    by_feature = rows[count * columns :]
    state = by_feature[2 * width :]
    fill(by_feature[: 2 * width], 0.0)
    return _Scratch(
        rows[: count * columns].reshape((count, columns)),
        floats[: 5 * count].reshape((5, count)),
        by_feature[:width],
        by_feature[width : 2 * width],
        state[-np.int64(state.ctypes.data) // 8 % _CACHE_LINE :],
    )


@subkernel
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
    fill(scratch.by_row[_TARGETS], 1.0)
    fill(scratch.by_row[_LOWER], 0.0)
    if len(costs):
        assign(scratch.by_row[_UPPER], 1.0, costs)
    else:
        fill(scratch.by_row[_UPPER], math.inf)
    return SMALLEST_SPREAD <= condition(X, None, signs, centre, scratch.rows) <= LARGEST_SPREAD


@subkernel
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


@subkernel
def _list_margin(
    scores: Floats, signs: Signs, noise: float, on_margin: Indices
) -> tuple[float, int]:
    """Sign the scores, and list the rows on the margin. Returns the lowest, and how many."""
    lowest, size = math.inf, 0
    for i in range(len(scores)):
        score = scores[i] = scores[i] * signs[i]
        lowest = min(lowest, score)
        on_margin[size] = i
        size += abs(score - 1) <= ON_MARGIN + noise
    return lowest, size
