"""Small, dense, hard-margin problems, where a working set would cost more than it saves.

The steps are those of the working-set loop on all rows at once, strung together in two kernels
because each NumPy call costs as much as a pivot. Anything unusual is left to that loop.
"""

import math
from time import perf_counter

import numpy as np

from qpsvm.activeset.driver import run
from qpsvm.activeset.state import PIVOTS, Dual, allocate, unpack
from qpsvm.arrays import Array, Floats, Indices, Signs
from qpsvm.compiled.jit import kernel
from qpsvm.compiled.simd import add, add_centred, assign, dot, fill
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.certificate import Certificate, balance_classes, bracket, proves, weigh
from qpsvm.svm.forms import condition
from qpsvm.svm.hyperplane import Hyperplane, accumulate, score_rows
from qpsvm.svm.inputs import FeatureNames
from qpsvm.svm.model import Info, Model
from qpsvm.svm.solvers import pivot_slack, snap_to_bounds
from qpsvm.svm.subproblem import NARROW
from qpsvm.tolerances import LARGEST_SPREAD, ON_MARGIN, SMALLEST_SPREAD

_MAX_NUMBERS = 1 << 17
_NO_ROWS, _NO_VALUES = np.zeros(0, np.int64), np.zeros(0)

# The lines of the two scratch arrays, which have an entry for each row and for each feature.
TARGETS, LOWER, UPPER, ALPHA, COEFFICIENTS, SCORES = range(6)
CENTRE, W, DIFFERENCE, REACH = range(4)
ROW_LINES, FEATURE_LINES = 6, 4


def is_small(count: int, width: int) -> bool:
    """Whether this route is the quicker one."""
    return width <= NARROW and count * (width + 16) <= _MAX_NUMBERS


def solve_directly(
    X: Floats,
    classes: Array,
    signs: Signs,
    names: FeatureNames,
    intercept: bool,
    settings: Settings,
) -> Model | None:
    """The certified model, or None if this route cannot give one."""
    began = perf_counter()
    count, width = X.shape
    rows = np.empty((count, width + intercept))
    by_row, by_feature = np.empty((ROW_LINES, count)), np.empty((FEATURE_LINES, width))
    if not prepare(X, signs, rows, by_row, by_feature):
        return None
    floats, integers = allocate(count, width + intercept)
    dual = Dual(
        rows, by_row[TARGETS], by_row[LOWER], by_row[UPPER], intercept, pivot_slack(settings.tol)
    )
    prepared = perf_counter()
    if run(dual, floats, integers, settings) is not Status.optimal:
        return None
    solved = perf_counter()
    picks = np.empty((2, count), np.int64)
    proved, offset, objective, n_support, n_on_margin, *certificate = conclude(
        X, signs, rows, floats, integers, settings.tol, by_row, by_feature, picks
    )
    if not proved:
        return None
    return Model(
        Hyperplane(by_feature[CENTRE], by_feature[W], offset),
        classes,
        names,
        X.shape,
        None,
        picks[0, :n_support],
        by_row[ALPHA, :n_support],
        picks[1, :n_on_margin],
        _NO_ROWS,
        _NO_VALUES,
        objective,
        Certificate(*certificate),
        Info(
            "active_set",
            "optimal",
            int(integers[PIVOTS]),
            0,
            prepared - began,
            solved - prepared,
            0.0,
        ),
    )


@kernel
def prepare(X: Floats, signs: Signs, rows: Floats, by_row: Floats, by_feature: Floats) -> bool:
    """Write the dual. False if X is not finite, or its scale is out of range."""
    centre = by_feature[CENTRE]
    fill(centre, 0.0)
    if rows.shape[1] > len(centre):
        for i in range(len(X)):
            add_centred(centre, 1.0 / len(X), X[i], X[0])
        add(centre, 1.0, X[0])
    fill(by_row[TARGETS], 1.0)
    fill(by_row[LOWER], 0.0)
    fill(by_row[UPPER], math.inf)
    return SMALLEST_SPREAD <= condition(X, signs, centre, rows) <= LARGEST_SPREAD


@kernel
def conclude(
    X: Floats,
    signs: Signs,
    rows: Floats,
    floats: Floats,
    integers: Indices,
    tol: float,
    by_row: Floats,
    by_feature: Floats,
    picks: Indices,
) -> tuple[bool, float, float, int, int, float, float, float, float, float]:
    """Judge the pivot loop's optimum, and list the support and the rows on the margin in `picks`.

    Returns whether it is proved, its offset and objective, the lists' lengths and its certificate.
    """
    state = unpack(floats, integers)
    centre, w, scores = by_feature[CENTRE], by_feature[W], by_row[SCORES]
    intercept = rows.shape[1] > len(w)
    assign(w, 1.0, state.point)
    offset = state.point[-1] * abs(rows[0, -1]) if intercept else 0.0
    snap_to_bounds(state.multipliers, by_row[UPPER])
    total, n_support = sum_support(
        X, signs, intercept, state.multipliers, by_row, by_feature, picks[0]
    )
    total, length, shortest, longest, noise = weigh(
        total, by_feature[DIFFERENCE], by_feature[REACH], w, offset
    )
    score_rows(X, centre, w, offset, scores)
    lowest, n_on_margin = math.inf, 0
    for i in range(len(X)):
        score = scores[i] * signs[i]
        lowest = min(lowest, score)
        picks[1, n_on_margin] = i
        n_on_margin += abs(score - 1) <= ON_MARGIN + noise
    squared = dot(w, w)
    gap, violation, lower, upper, rounding = bracket(
        lowest, math.sqrt(squared), total, length, shortest, longest, noise
    )
    proved = proves(gap, violation, rounding, tol)
    return (
        proved,
        offset,
        squared / 2,
        n_support,
        n_on_margin,
        gap,
        violation,
        lower,
        upper,
        rounding,
    )


@kernel
def sum_support(
    X: Floats,
    signs: Signs,
    intercept: bool,
    weights: Floats,
    by_row: Floats,
    by_feature: Floats,
    support: Indices,
) -> tuple[float, int]:
    """List the rows with weight, and sum them about the centre. Returns their weight and number."""
    coefficients = by_row[COEFFICIENTS]
    total = balance_classes(weights, signs, intercept, coefficients)
    size = 0
    for i in range(len(X)):
        if weights[i] > 0:
            support[size], by_row[ALPHA, size], coefficients[size] = i, weights[i], coefficients[i]
            size += 1
    difference, reach = by_feature[DIFFERENCE], by_feature[REACH]
    fill(difference, 0.0)
    fill(reach, 0.0)
    accumulate(X, support[:size], coefficients, by_feature[CENTRE], difference, reach)
    return total, size
