"""Solving and judging a run of groups, for each C, in one compiled call."""

import math
from typing import NamedTuple

import numpy as np

from qpsvm.activeset.blockwise.pairs import Pairs
from qpsvm.activeset.start import balance, snap_to_bounds
from qpsvm.activeset.state import padded
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.simd import abs_sum, assign, dot, fill
from qpsvm.svm.losses.soft_margin import hinge
from qpsvm.svm.many.descent import Descent, balance_point, descend, measure, reach
from qpsvm.svm.many.groups import (
    FACTOR,
    GAP,
    LARGEST,
    LOWER,
    NORM,
    OBJECTIVE,
    OFFSET,
    ROUNDING,
    STEPS,
    UPPER,
    VIOLATION,
    Groups,
    Outcomes,
)
from qpsvm.svm.many.lines import Values, carve_lines, gather
from qpsvm.svm.proof.checker import bracket, kernel_evidence, proves, soft_gap
from qpsvm.tolerances import ON_MARGIN, SCORE_LEEWAY, VANISHING_SUM

# The lines of a task's table by row. The last four are the descent's own.
_SIGNS, _COSTS, _UPPER, _DIAGONAL, _SLOPES, _RISE, _FALL, _RIDGES, _SCORES, _SPARE = range(10)
TASK_LINES = 13


class Rules(NamedTuple):
    """`coarsest` is the most rounding that a certificate may have. The hard margin's C is ∞."""

    Cs: Floats
    squared: bool
    intercept: bool
    tol: float
    coarsest: float
    steps_per_row: int
    max_iter: int


@compiled
def solve_groups(
    values: Values,
    groups: Groups,
    run: tuple[int, int],
    rules: Rules,
    found: Outcomes,
    memory: tuple[Floats, Floats, Indices],
) -> None:
    """Fill in what can be proved. A task starts from the last one, if that had the same rows."""
    floats, factor, integers = memory
    last = (-1, 0, 0)
    for group in range(*run):
        begin, end = groups.starts[group], groups.starts[group + 1]
        rows, count, size = groups.rows[begin:end], end - begin, padded(end - begin)
        table = floats[: TASK_LINES * size].reshape((TASK_LINES, size))
        lines = carve_lines(values, rows, table[_SIGNS], floats[table.size :], integers[count:])
        if not (last[0] >= 0 and _is_like(groups, last[1], last[2], begin, end)):
            last = (-1, 0, 0)
            for i in range(count):
                table[_SIGNS, i] = groups.signs[begin + i]
            gather(lines)
        for place in range(len(rules.Cs)):
            alpha, C = found.alpha[place][begin:end], rules.Cs[place]
            parts = table[_UPPER][:count], table[_SIGNS][:count], table[_DIAGONAL][:count]
            pairs = Pairs(alpha, *parts, table[_SLOPES][:count], table[_RISE], table[_FALL])
            extras = table[_RIDGES][:count], rules.intercept, integers[:count], table[_SPARE:]
            task = Descent(lines, pairs, *extras, factor)
            _price(task, groups.weights[begin:end], C, rules.squared, table[_COSTS])
            if last[0] >= 0:
                growth = C / rules.Cs[last[0]] if math.inf > C and not rules.squared else 1.0
                _start(task, found.alpha[last[0]][last[1] : last[2]], growth, table[_COSTS])
            budget = min(rules.steps_per_row * (count + 16), rules.max_iter)
            steps = descend(task, min(SCORE_LEEWAY, rules.tol / 20), budget)
            numbers, slack = found.numbers[place, group], found.slack[place][begin:end]
            outputs = numbers, slack, found.on_margin[place][begin:end]
            if steps >= 0 and _judge(task, table, C, rules, *outputs):
                numbers[STEPS] = steps
            else:
                fill(alpha, 0.0)
            last = (place, begin, end)


@inlined
def _is_like(groups: Groups, begin: int, end: int, other_begin: int, other_end: int) -> bool:
    same = end - begin == other_end - other_begin
    for i in range((end - begin) * same):
        same &= groups.rows[begin + i] == groups.rows[other_begin + i]
        same &= groups.signs[begin + i] == groups.signs[other_begin + i]
    return same


@inlined
def _price(task: Descent, weights: Floats, C: float, squared: bool, costs: Floats) -> None:
    for i in range(len(weights)):
        costs[i] = C * weights[i] if weights[i] > 0 else 0.0
        task.ridges[i] = 0.5 / costs[i] if squared and costs[i] > 0 else 0.0
        task.rows.upper[i] = math.inf if squared and costs[i] > 0 else costs[i]
        task.rows.diagonal[i] = task.lines.diagonal[i] + task.ridges[i]


@inlined
def _start(task: Descent, earlier: Floats, growth: float, costs: Floats) -> None:
    """Multipliers grow with C, if many were at their cost."""
    rows, full, used = task.rows, 0, 0
    for i in range(len(earlier)):
        full, used = full + (growth * earlier[i] > 0.999 * costs[i]), used + (earlier[i] > 0)
    for i in range(len(earlier)):
        rows.multipliers[i] = min(earlier[i] * (growth if 3 * full > used else 1.0), rows.upper[i])
    snap_to_bounds(rows.multipliers, rows.upper)
    if task.intercept:
        balance(rows.multipliers, rows.signs, rows.upper)


@inlined
def _judge(
    task: Descent,
    table: Floats,
    C: float,
    rules: Rules,
    numbers: Floats,
    slack: Floats,
    on_margin: Floats,
) -> bool:
    """Score every row afresh, and fill in the checker's verdict."""
    rows, alpha, count = task.rows, task.rows.multipliers, len(task.ridges)
    snap_to_bounds(alpha, rows.upper)
    measure(task)
    scores, costs, offset = table[_SCORES][:count], table[_COSTS][:count], balance_point(task)[0]
    total, squared, ridge, lowest = abs_sum(alpha), 0.0, 0.0, math.inf
    for i in range(count):
        product = 1 - rows.signs[i] * rows.slopes[i] - task.ridges[i] * alpha[i]
        scores[i] = product + rows.signs[i] * offset if costs[i] > 0 else math.inf
        squared, ridge = squared + alpha[i] * product, ridge + task.ridges[i] * alpha[i] ** 2 / 2
        lowest = min(lowest, scores[i])
    numbers[LARGEST] = reach(task) / total
    proved = total - abs(offset * dot(alpha, rows.signs))
    evidence = kernel_evidence(proved, squared, numbers[LARGEST], offset)
    norm, noise, listed, factor = evidence.length, evidence.score_noise, 0, 1.0
    for i in range(count):
        on_margin[i] = abs(scores[i] - 1) <= ON_MARGIN + noise
        task.free[listed], listed = i, listed + on_margin[i]
    numbers[VIOLATION], numbers[LOWER], numbers[UPPER], loss = 0.0, np.nan, np.nan, 0.0
    if math.inf == C:
        gap, numbers[VIOLATION], numbers[LOWER], numbers[UPPER], rounding = bracket(
            lowest, norm, evidence.total, norm, evidence.shortest, evidence.longest, noise
        )
    else:
        assign(slack, 1.0, alpha)
        factor, loss = hinge(scores, task.free[: listed * (not rules.squared)], costs, noise, slack)
        if rules.squared:
            loss = _squared_loss(costs, slack)
        gap, rounding = soft_gap((factor * norm) ** 2 / 2 + loss, evidence, ridge)
    numbers[OFFSET], numbers[NORM], numbers[FACTOR] = factor * offset, factor * norm, factor
    numbers[OBJECTIVE], numbers[GAP], numbers[ROUNDING] = (
        (factor * norm) ** 2 / 2 + loss,
        gap,
        rounding,
    )
    is_clear = norm > VANISHING_SUM * (evidence.longest - norm) and rounding <= rules.coarsest
    return bool(is_clear and proves(gap, numbers[VIOLATION], rounding, rules.tol))


@inlined
def _squared_loss(costs: Floats, slack: Floats) -> float:
    loss = 0.0
    for i in range(len(slack)):
        loss += costs[i] * slack[i] ** 2
    return loss
