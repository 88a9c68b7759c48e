"""A cheap guess at a hard margin's support: conjugate gradients on the squared hinge.

Minimising ½ ridge ‖point‖² + ½ Σ max(1 − score, 0)² gives the multipliers shortfall / ridge. A few
dozen steps, most on a fraction of the rows, find nine tenths of the support. The pivot loop would
take several pivots for each of those rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from qpsvm.activeset.balance import balance
from qpsvm.activeset.driver import WORK_PER_SLICE
from qpsvm.activeset.factor import add_picked_rows
from qpsvm.activeset.inverse import GROUP, add_solution, inverse_factor
from qpsvm.arrays import Floats, Indices
from qpsvm.blocked.panels import inner_products
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.compiled.products import times
from qpsvm.compiled.simd import add, assign, dot, fill, vectorised
from qpsvm.qp.settings import Settings
from qpsvm.tolerances import CLEARLY_OFF_MARGIN, DESCENT_DOUBT, DESCENT_SHRINKAGE, DESCENT_SOFTNESS

_NARROWEST, _SPARE_ROWS, _FEWEST_NUMBERS = 14, 64, 6000
# The features' correlations are estimated from some rows, and more for each column.
_SAMPLED, _SAMPLED_PER_COLUMN = 128, 4
# Where this share of the features depend on others, the optimum is far from a vertex.
_DEPENDENT_SHARE = 0.1
# Half of the rows are shed while there are this many for each that falls short.
_ROWS_PER_SHORT, _FIRST_SHEDDING = 4, 3
# The usual steps are a few, and more for each column. Slow convergence may take twice as many.
_FEWEST_STEPS, _MOST_STEPS = 9, 60

_GUESSED, _UNHELPFUL, _UNFINISHED = range(3)
# Positions in `_Search.counters` and `_Search.numbers`.
_STEP, _LIVE, _SHORT = range(3)
_SOFTNESS, _RIDGE, _DECREMENT, _DOUBT = range(4)


class _Search(NamedTuple):
    """`shortfalls` and `rates` go with the `live` rows, and `weights` with those that are `short`.

    The point is penalised in its first `span` coordinates.
    """

    rows: Floats
    span: int
    whitener: Floats
    squares: Floats
    counters: Indices
    live: Indices
    short: Indices
    numbers: Floats
    shortfalls: Floats
    rates: Floats
    weights: Floats
    point: Floats
    gradient: Floats
    last_gradient: Floats
    damped: Floats
    scaled: Floats
    direction: Floats
    spare: Floats


def descent_pays(count: int, width: int) -> bool:
    """Whether a guess is quicker than pivots alone, from measurements."""
    return width >= _NARROWEST and count >= max(2 * width + _SPARE_ROWS, _FEWEST_NUMBERS / width)


@register_jitable  # type: ignore[untyped-decorator]
def _few_wrong(width: int) -> float:
    """How many rows a start may have wrong, for pivots alone to mend it soonest."""
    return 7 + width / 32


def descent_guess(
    rows: Floats, intercept: bool, start: Floats | None, settings: Settings
) -> Floats | None:
    """Feasible multipliers for rows·point ≥ 1, or None if it has none better than `start`.

    They are all 0 if the classes clearly overlap. May raise OutOfTime.
    """
    count, width = rows.shape
    guess = np.zeros(count) if start is None else start.copy()
    by_row, by_column = np.empty((3, count)), np.zeros((8, max(width, GROUP)))
    lists = np.empty((2, count), np.int64)
    if not _begin(rows, intercept, guess, by_column[0], by_row[0]):
        return None
    sample = rows[:: max(count // (_SAMPLED + _SAMPLED_PER_COLUMN * width), 1)]
    normal, squares = inner_products(sample.T, settings.deadline), np.empty(width)
    _shrink(normal, len(sample), squares)
    whitener = inverse_factor(normal, np.zeros(width), settings.deadline)
    if whitener is None or _count_dependent(whitener, squares) > _DEPENDENT_SHARE * width:
        return None
    memory = np.zeros(3, np.int64), lists, by_row, by_column
    budget, outcome = 1 + WORK_PER_SLICE // (2 * rows.size), _UNFINISHED
    while outcome == _UNFINISHED and settings.seconds_left:
        outcome = _descend(rows, width - intercept, whitener, squares, *memory, guess, budget)
    return guess if outcome == _GUESSED else None


@kernel
def _begin(rows: Floats, intercept: bool, start: Floats, line: Floats, shortfalls: Floats) -> bool:
    """Write the start's point and shortfalls. False if it leaves the pivot loop little to do."""
    point, heaviest = line[: rows.shape[1]], 0
    for row in range(len(rows)):
        if start[row] > 0:
            add(point, start[row], rows[row])
            heaviest = row if start[row] > start[heaviest] else heaviest
    if start[heaviest] == 0:
        fill(shortfalls, 1.0)
        return True
    if intercept:
        point[-1] += (1 - dot(rows[heaviest], point)) / rows[heaviest, -1]
    times(shortfalls, rows, point)
    wrong = 0
    for row in range(len(rows)):
        shortfalls[row] = 1 - shortfalls[row]
        wrong += shortfalls[row] > CLEARLY_OFF_MARGIN
    return bool(wrong > _few_wrong(len(point)))


@kernel
def _shrink(normal: Floats, count: int, squares: Floats) -> None:
    """Make the sum of `count` rows' outer products a definite mean, and give its diagonal."""
    trace = 0.0
    for j in range(len(normal)):
        assign(normal[j], 1 / count, normal[j])
        trace += normal[j, j]
    for j in range(len(normal)):
        square = normal[j, j] if normal[j, j] > 0 else trace / len(normal)
        normal[j, j] = squares[j] = square * (1 + DESCENT_SHRINKAGE)


@kernel
def _count_dependent(whitener: Floats, squares: Floats) -> int:
    """How many features the earlier ones explain, but for little more than the shrinkage."""
    count = 0
    for j in range(len(squares)):
        count += 20 * DESCENT_SHRINKAGE * squares[j] * whitener[j, j] ** 2 > 1
    return count


@kernel
def _descend(
    rows: Floats,
    span: int,
    whitener: Floats,
    squares: Floats,
    counters: Indices,
    lists: Indices,
    by_row: Floats,
    by_column: Floats,
    guess: Floats,
    budget: int,
) -> int:
    count, width = rows.shape
    search = _Search(
        rows, span, whitener, squares, counters, lists[0], lists[1], by_column[7],
        by_row[0], by_row[1], by_row[2],
        by_column[0][:width], by_column[1][:width], by_column[2][:width], by_column[3][:width],
        by_column[4][:width], by_column[5][:width], by_column[6],
    )  # fmt: skip
    if counters[_STEP] == 0:
        for row in range(count):
            search.live[row] = row
        counters[_LIVE] = count
        search.numbers[_SOFTNESS], search.numbers[_DECREMENT] = DESCENT_SOFTNESS[1], math.inf
    usual = min(_FEWEST_STEPS + width // 2, _MOST_STEPS)
    for _ in range(budget):
        _list_short(search)
        step, short = counters[_STEP], counters[_SHORT]
        converged = step > _FIRST_SHEDDING and search.numbers[_DOUBT] < DESCENT_DOUBT
        if converged and _total(search.weights[:short]) > width:
            fill(guess, 0.0)  # Pivots from nothing are the quickest proof of overlap.
            return _GUESSED
        if step >= usual:
            if step > 2 * usual or short > _ROWS_PER_SHORT * width:
                return _UNHELPFUL
            if converged:
                return _GUESSED if _conclude(search, guess) else _UNHELPFUL
        _aim(search)
        _move(search)
        if step >= _FIRST_SHEDDING:
            _shed(search)
        counters[_STEP] += 1
    return _UNFINISHED


@subkernel
def _list_short(search: _Search) -> None:
    size = np.uint64(0)
    for i in range(search.counters[_LIVE]):
        search.short[size], search.weights[size] = search.live[i], search.shortfalls[i]
        size += np.uint64(search.shortfalls[i] > 0)
    search.counters[_SHORT] = size


@subkernel
def _aim(search: _Search) -> None:
    """Set the ridge, and the direction by Polak and Ribière's rule."""
    point, gradient, scaled, numbers = search.point, search.gradient, search.scaled, search.numbers
    short, width, span = search.counters[_SHORT], len(point), search.span
    if search.counters[_STEP] > 1:  # Aim for as many short rows as a vertex has.
        softness = numbers[_SOFTNESS] * math.sqrt(math.sqrt(width / max(short, width / 4)))
        numbers[_SOFTNESS] = min(max(softness, DESCENT_SOFTNESS[0]), DESCENT_SOFTNESS[1])
    squared, along = dot(point[:span], point[:span]), 1.0 * (short == 0)
    for i in range(short):
        along += (1 - search.weights[i]) ** 2
    ridge = numbers[_SOFTNESS] * min(width, along) / squared if squared > 0 else 0.0
    assign(gradient, -ridge, point)
    fill(gradient[span:], 0.0)
    add_picked_rows(gradient, search.weights[:short], search.rows, search.short)
    _precondition(search, max(short, width / 2), ridge)
    if squared > 0:  # Rows near the margin hardly curve along the point, so it has its own scale.
        add(scaled, dot(point, gradient) / (along + ridge * squared), point)
    decrement = dot(scaled, gradient)
    memory = (decrement - dot(scaled, search.last_gradient)) / numbers[_DECREMENT]
    _turn(search.direction, search.last_gradient, max(memory, 0.0), scaled, gradient)
    numbers[_RIDGE], numbers[_DECREMENT] = ridge, decrement
    numbers[_DOUBT] = decrement / (ridge * squared)


@subkernel
def _precondition(search: _Search, count: float, ridge: float) -> None:
    """Divide the gradient by about the curvature of `count` typical rows and the ridge."""
    _damp(search.damped, search.gradient, search.squares, ridge / count)
    fill(search.scaled, 0.0)
    add_solution(search.scaled, 1 / count, search.whitener, search.damped, search.spare)
    _damp(search.scaled, search.scaled, search.squares, ridge / count)


@subkernel
def _move(search: _Search) -> None:
    """Go about as far along the direction as is best, by two Newton steps."""
    live, ridge, direction = search.counters[_LIVE], search.numbers[_RIDGE], search.direction
    shortfalls, rates, penalised = search.shortfalls[:live], search.rates, direction[: search.span]
    times(rates[:live], search.rows, direction, search.live)
    pull, stiffness = ridge * dot(penalised, search.point), ridge * dot(penalised, penalised)
    length = 0.0
    for _ in range(2):
        slope = _slope(shortfalls, rates, length) - pull - length * stiffness
        length += slope / (_curvature(shortfalls, rates, length) + stiffness)
    add(search.point, length, direction)
    add(shortfalls, -length, rates)


@subkernel
def _shed(search: _Search) -> None:
    """Drop the rows that are further out than the mean. The pivot loop mends any mistake."""
    live, size = search.counters[_LIVE], np.uint64(0)
    if live > _ROWS_PER_SHORT * max(search.counters[_SHORT], len(search.point)):
        cut = min(_total(search.shortfalls[:live]) / live, 0.0)
        for i in range(live):
            shortfall = search.shortfalls[i]
            search.live[size], search.shortfalls[size] = search.live[i], shortfall
            size += np.uint64(shortfall >= cut)
        search.counters[_LIVE] = size


@subkernel
def _conclude(search: _Search, guess: Floats) -> bool:
    """Give multipliers to the rows that are furthest short, up to as many as a vertex has."""
    short, width = search.counters[_SHORT], len(search.point)
    weights = search.weights[:short]
    assign(weights, 1 / search.numbers[_RIDGE], weights)
    if not 0 < _total(weights) < math.inf:
        return False
    for _ in range(short - width):
        least = 0
        for i in range(short):
            least = i if weights[least] == 0 or 0 < weights[i] < weights[least] else least
        weights[least] = 0.0
    if search.span < width:
        border, upper = search.rates[:short], search.shortfalls[:short]
        for i in range(short):
            border[i], upper[i] = search.rows[search.short[i], -1], math.inf
        balance(weights, border, upper)
    fill(guess, 0.0)
    for i in range(short):
        guess[search.short[i]] = weights[i]
    return True


@vectorised
def _total(x: Any) -> Any:
    return x


@vectorised
def _damp(out: Any, x: Any, square: Any, ridge: Any) -> Any:
    return (x * (square / (square + ridge)).sqrt(),)


@vectorised
def _turn(direction: Any, last_gradient: Any, memory: Any, scaled: Any, gradient: Any) -> Any:
    return scaled + memory * direction, gradient


@vectorised
def _slope(shortfall: Any, rate: Any, length: Any) -> Any:
    left = shortfall - length * rate
    return (left * rate).where_positive(left)


@vectorised
def _curvature(shortfall: Any, rate: Any, length: Any) -> Any:
    return (rate * rate).where_positive(shortfall - length * rate)
