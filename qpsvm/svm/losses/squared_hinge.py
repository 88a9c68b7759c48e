"""The squared hinge: its judge, and Newton's method on features or on inner products."""

import math

import numpy as np

from qpsvm.activeset.blockwise.gram import Gram
from qpsvm.arrays import NO_ROWS, Array, Floats, Indices, Matrix, Signs
from qpsvm.blocked.panels import check_deadline
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import assign_centred
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense, middle_of
from qpsvm.svm.losses.survey import Guess, Judged, evidence_for, margin_band
from qpsvm.svm.proof.checker import measured, soft_certificate
from qpsvm.threads import blocks
from qpsvm.tolerances import EPS

_MAX_STEPS, _MAX_KERNEL_STEPS, _MAX_LINE_STEPS = 200, 40, 30
# Rows join the Hessian this many numbers at a time.
_BLOCK = 1 << 19


def ridges_for(costs: Floats) -> Floats:
    """What the squared hinge adds to the diagonal of the hard margin's inner products."""
    return np.divide(0.5, costs, out=np.zeros(len(costs)), where=costs > 0)


def judge_squared(
    source: ArraySource,
    costs: Floats,
    intercept: bool,
    guess: Guess,
    scores: Floats,
    doubt: float = 0.0,
) -> Judged:
    """Judge a guess by its duality gap, given every row's signed score."""
    guess = guess._replace(separator=measured(guess.separator, scores[guess.support]))
    evidence = evidence_for(guess, source, intercept).doubting(doubt)
    inside = np.flatnonzero(scores < 1)
    slack = 1 - scores[inside]
    objective = guess.separator.norm**2 / 2 + float(costs[inside] @ slack**2)
    ridge = float(guess.alpha**2 @ (0.25 / costs[guess.support]))
    on_margin = np.flatnonzero(abs(scores - 1) <= margin_band(0.0, evidence.score_noise))
    certificate = soft_certificate(objective, evidence, ridge)
    return Judged(guess, certificate, objective, on_margin, inside, slack)


def moments_of(X: Matrix, at: Indices, signs: Signs, costs: Floats, centre: Floats) -> Floats:
    """The M for which X[at] have a loss of zᵀMz, with z = (w, b, −1), if they all fall short."""
    moments = np.zeros((len(centre) + 2,) * 2)
    for block in blocks(len(at), _BLOCK // len(moments)):
        rows = np.empty((block.stop - block.start, len(moments)))
        _sign_rows(dense(X[at[block]]), signs[block], centre, rows)
        rows[:, -2], rows[:, -1] = signs[block], 1.0
        rows *= np.sqrt(costs[block])[:, None]
        moments += rows.T @ rows
    return moments


def newton(
    source: ArraySource,
    costs: Floats,
    intercept: bool,
    warm: Guess | None,
    settings: Settings,
    moments: Floats | None = None,
) -> tuple[Guess, int]:
    """Each step is exact for the rows that fall short, so it ends once those stay the same.

    Further rows, about a centre of 0, may be given by their `moments_of`.
    Returns the last iterate and the steps. May raise OutOfTime or LinAlgError.
    """
    (count, width), signs = source.shape, source.signs
    centre = middle_of(source.X) if intercept and moments is None else np.zeros(width)
    rows = np.empty((count, width + intercept))
    for block in blocks(count, _BLOCK // width):
        _sign_rows(dense(source.X[block]), signs[block], centre, rows[block])
    point, identity = np.zeros(rows.shape[1]), (np.arange(rows.shape[1]) < width).astype(float)
    if warm is not None and isinstance(plane := warm.separator, Hyperplane):
        point[:] = np.append(plane.w, plane.scores(centre[None]))[: len(point)]
    # The part of the objective that is the same quadratic throughout.
    fixed, pull = np.diag(identity), np.zeros(len(point))
    if moments is not None:
        fixed, pull = fixed + 2 * moments[: len(pull), : len(pull)], 2 * moments[-1, : len(pull)]
    shortfalls, held = 1 - rows @ point, np.zeros(count, bool)
    hessian, steps, previous = np.zeros((len(point),) * 2), 0, math.inf
    while steps < _MAX_STEPS and not settings.limit_reached(steps):
        short = (shortfalls > 0) & (costs > 0)
        is_same = _update(hessian, rows, costs, held, short, settings.deadline)
        slopes, matrix = fixed @ point - pull, hessian + fixed
        descent = (2 * costs * shortfalls * short) @ rows - slopes
        matrix.flat[:: len(matrix) + 1] += np.maximum(EPS * (hessian.diagonal() + 1) - identity, 0)
        step = np.linalg.solve(matrix, descent)
        gain, rates, held = float(step @ descent), rows @ step, short
        length = _line_minimum(shortfalls, rates, costs, step @ slopes, step @ fixed @ step)
        point, shortfalls, steps = point + length * step, shortfalls - length * rates, steps + 1
        # With the same rows a step only refines the last one, until rounding stops it.
        is_exact = gain <= EPS * (identity @ point**2 + costs @ (short * shortfalls) ** 2)
        if is_exact or (is_same and not gain < previous / 4):
            break
        previous = gain
    alpha = 2 * costs * np.maximum(shortfalls, 0.0)
    support = np.flatnonzero(alpha)
    plane = Hyperplane(centre, point[:width], float(point[width:].sum()))
    return Guess(plane, support, alpha[support], len(support)), steps


def newton_on_products(
    gram: Gram, border: Floats, ridges: Floats, alpha: Floats, settings: Settings
) -> Floats | None:
    """The same steps on a signed matrix that has the ridges in it. The multipliers, if it ends.

    May raise OutOfTime or LinAlgError.
    """
    products = gram.times(alpha) - ridges * alpha
    shift, face, held = 0.0, None, NO_ROWS
    if border.any() and alpha.any():
        shift = float(np.median(((1 - products - ridges * alpha) / border)[alpha > 0]))
    for _ in range(_MAX_KERNEL_STEPS):
        shortfalls = 1 - products - shift * border
        rows = np.flatnonzero(shortfalls > 0)
        is_same = np.array_equal(rows, held)
        face = face if face and is_same else gram.face(rows, 0.0, border[rows])
        aim = np.where(shortfalls > 0, alpha, 0.0)
        unmet = (1 - gram.times(aim) - shift * border)[rows]
        move, change = face.move(unmet, float(border @ aim), 0.0)
        aim[rows] += move
        if is_same and aim.min() >= 0:
            return aim
        step = aim - alpha
        growth = gram.times(step) - ridges * step
        norms = float(step @ products), float(step @ growth)
        length = _line_minimum(shortfalls, growth + change * border, 0.5 / ridges, *norms)
        alpha, products = alpha + length * step, products + length * growth
        shift, held = shift + length * change, rows
        check_deadline(settings.deadline)
    return None


def _update(
    hessian: Floats, rows: Floats, costs: Floats, held: Array, short: Array, deadline: float
) -> bool:
    """Turn the Hessian of the rows `held` into that of those `short`. True if they are the same."""
    changes = [(np.flatnonzero(short & ~held), 1.0), (np.flatnonzero(held & ~short), -1.0)]
    if 2 * (len(changes[0][0]) + len(changes[1][0])) > np.count_nonzero(short):
        hessian[:], changes = 0.0, [(np.flatnonzero(short), 1.0)]
    for chosen, sign in changes:
        for block in blocks(len(chosen), _BLOCK // rows.shape[1]):
            check_deadline(deadline)
            part = rows.take(chosen[block], axis=0)
            part *= np.sqrt(2 * costs[chosen[block]])[:, None]
            hessian += sign * (part.T @ part)
    return not any(len(chosen) for chosen, _ in changes)


@compiled
def _sign_rows(X: Floats, signs: Signs, centre: Floats, rows: Floats) -> None:
    for i in range(len(X)):
        rows[i, -1] = signs[i]
        assign_centred(rows[i][: X.shape[1]], 1.0 * signs[i], X[i], centre)


@compiled
def _line_minimum(
    shortfalls: Floats, rates: Floats, costs: Floats, slope: float, curvature: float
) -> float:
    """Newton's method on the line, within a bracket. `slope` and `curvature` are the rest's."""
    length, low, high = 1.0, 0.0, math.inf
    for _ in range(_MAX_LINE_STEPS):
        first, second = slope + length * curvature, curvature
        for i in range(len(rates)):
            shortfall = shortfalls[i] - length * rates[i]
            weight = 2 * costs[i] * rates[i] * (shortfall > 0)
            first, second = first - weight * shortfall, second + weight * rates[i]
        if not abs(first) > 1e-3 * second * length:
            break
        low, high = (low, length) if first > 0 else (length, high)
        length -= first / second
        length = length if low < length < high else (low + min(high, 4 * low + 1)) / 2
    return length
