"""Coordinate descent on the squared hinge's dual, for sparse rows and eight problems at once.

Each problem has a lane of a vector, so a row is read once for them all. The dual is strongly
convex, and the error falls by a steady factor with each sweep.
"""

from typing import Any

import numpy as np

from qpsvm.arrays import Compressed, Floats, Indices, Matrix, Signs, compressed
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.products import combine
from qpsvm.compiled.simd import abs_max, add, vectorised
from qpsvm.memory import aligned
from qpsvm.qp.settings import Settings
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.fitted.kernels import squared_lengths
from qpsvm.svm.losses.survey import Guess

LANES = 8
# One sweep in a few visits every row, and the others only the support.
_MAX_SWEEPS, _FULL_EVERY = 600, 4
# From this sweep on, it gives up when it is too far behind to finish.
_FIRST_REVIEW = 60
_ROUGHEST, _OVERSHOOT = 1e-3, 0.4


def sweep(
    X: Matrix, signs: Signs, ridges: Floats, intercept: bool, settings: Settings
) -> tuple[list[Guess | None], int]:
    """A guess for each line of `signs` and `ridges` that converges, and the sweeps taken."""
    (count, width), used, rows = X.shape, len(signs), compressed(X)
    table = aligned(3 * count * LANES, np.zeros).reshape(count, 3, LANES)
    table[:, 1, :used], table[:, 2, :used] = signs.T, ridges.T
    # After the features come b, the violations, Σαy and a spare line.
    state = aligned((width + 4) * LANES, np.zeros).reshape(-1, LANES)
    squares = squared_lengths(X)
    # b moves as the weight of a constant feature, whose anchor then follows it.
    lift = aligned(LANES, np.zeros)
    lift[:used] = intercept * (squares.mean() + np.median(ridges, axis=1)) / count**0.5
    random, support, goal = np.random.default_rng(0), np.arange(count), min(settings.tol, _ROUGHEST)
    worst, sweeps = np.full(LANES, np.inf), 0
    while sweeps < _MAX_SWEEPS and not settings.limit_reached(sweeps):
        is_full, sweeps, state[width + 1] = sweeps % _FULL_EVERY == 0, sweeps + 1, 0.0
        order = random.permutation(count if is_full else support)
        _sweep(rows, order, squares, lift, table.reshape(-1), state.reshape(-1))
        state[width] += (drift := lift * state[width + 2])
        if is_full:
            worst = np.maximum(state[width + 1], abs(drift))
            support = np.flatnonzero(np.einsum("ij->i", table[:, 0]) > 0)
            due = goal ** ((sweeps - _FIRST_REVIEW) / (_MAX_SWEEPS - _FIRST_REVIEW))
            if not ((worst > goal) & ((worst < due) | (sweeps < _FIRST_REVIEW))).any():
                break
    guesses: list[Guess | None] = [None] * used
    for k in np.flatnonzero(worst[:used] <= goal).tolist():
        support = np.flatnonzero(table[:, 0, k] > 0)
        plane = Hyperplane(np.zeros(width), state[:width, k].copy(), float(state[width, k]))
        guesses[k] = Guess(plane, support, table[support, 0, k], len(support))
    return guesses, sweeps


@compiled
def _sweep(
    rows: Compressed, order: Indices, squares: Floats, lift: Floats, by_row: Floats, flat: Floats
) -> None:
    table = by_row.reshape((len(squares), 3, LANES))
    state = flat.reshape((len(flat) // LANES, LANES))
    offsets, worst, imbalance, change = state[-4], state[-3], state[-2], state[-1]
    for i in order:
        begin, end = rows.starts[i], rows.starts[i + 1]
        columns, entries = rows.indices[begin:end], rows.entries[begin:end]
        combine(change, entries, state, columns)
        own = table[i, 1], table[i, 2], squares[i], lift
        _step(change, table[i, 0], offsets, worst, imbalance, *own)
        if abs_max(change) > 0:
            for k in range(len(entries)):
                add(state[columns[k]], entries[k], change)


@vectorised
def _step(score: Any, alpha: Any, offset: Any, worst: Any, imbalance: Any, *own: Any) -> Any:
    """The score is replaced by the change in αy."""
    sign, ridge, square, lift = own
    curvature = square + lift + ridge + 1e-300
    # The less the ridge, the more the rows interact, and the more it pays to overshoot.
    length = (curvature + square * _OVERSHOOT) / curvature / curvature
    aim = alpha + length * (abs(sign) - sign * (score + offset) - ridge * alpha)
    moved = aim.where_positive(aim)
    change = sign * (moved - alpha)
    violation = worst.maximum(abs(change) * curvature)
    return change, moved, offset + lift * change, violation, imbalance + change
