"""Starting multipliers for a batch of small hard margins, a pack of problems at a time."""

import math

from qpsvm.activeset.lockstep import COLUMN_LINES, ROW_LINES, lockstep_guess
from qpsvm.arrays import Array, Floats, Signs
from qpsvm.compiled.jit import subkernel
from qpsvm.compiled.packs import PACK, Pack, Packs, as_packs, empty_packs, pack, root
from qpsvm.svm.certificate import balance_classes

# Measured break-even points.
_MOST_ROWS, _MOST_FEATURES = 128, 24

# The rows of a pack of problems, and the tables by row and by column.
Room = tuple[Array, Array, Array]


def guess_pays(problems: int, count: int, width: int) -> bool:
    """Whether guessing is quicker than pivots alone."""
    return problems >= PACK and 1 < width <= min(count, _MOST_FEATURES) and count <= _MOST_ROWS


def room_to_guess(count: int, columns: int) -> Room:
    """Memory for problems of `count` rows, with `columns` for the features and any intercept."""
    tables = empty_packs(ROW_LINES, count), empty_packs(columns + COLUMN_LINES, columns)
    return empty_packs(count, columns), *tables


@subkernel
def guess_pack(X: Floats, signs: Signs, intercept: bool, room: Room) -> None:
    """Guess at the first PACK problems, or as many as there are."""
    rows, by_row, by_column = room
    line, span = as_packs(by_row)[0], X.shape[2]  # The line holds the signs, and then the guess.
    for lane in range(PACK):
        problem = min(lane, len(X) - 1)
        points = X[problem]
        for i in range(len(rows)):
            by_row[0, i, lane] = signs[problem, i]
            for j in range(span):  # An offset must not use up float32's digits.
                rows[i, j, lane] = points[i, j] - points[0, j] if intercept else points[i, j]
    scale = _condition(as_packs(rows), line, span)
    lockstep_guess(as_packs(rows), span, as_packs(by_row), as_packs(by_column))
    for i in range(len(line)):
        line[i] *= scale * scale


@subkernel
def _condition(rows: Packs, signs: Packs, span: int) -> Pack:
    """Centre, scale and sign the rows. Returns the scale."""
    intercept, squares = rows.shape[1] > span, pack(0)
    for j in range(span):
        total = pack(0)
        for i in range(len(rows)):
            total += rows[i, j]
        mean = total * (intercept / len(rows))
        for i in range(len(rows)):
            rows[i, j] = centred = rows[i, j] - mean
            squares += centred * centred
    scale = root(len(rows) / squares)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            rows[i, j] = signs[i] * (scale * rows[i, j] if j < span else pack(1))
    return scale


@subkernel
def take_guess(room: Room, lane: int, signs: Signs, intercept: bool, start: Floats) -> None:
    """Make one lane's guess feasible. Data beyond float32's range gets a cold start."""
    for i in range(len(start)):
        start[i] = room[1][0, i, lane]
    finite = balance_classes(start, signs, intercept, start) < math.inf
    for i in range(len(start)):
        start[i] = start[i] * signs[i] if finite else 0.0  # Balancing signed them.
