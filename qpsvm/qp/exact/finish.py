"""The exact finish, which alone may call a QP optimal. docs/solver.md gives its rules.

Small residuals only show that x solves some nearby problem. So the face that a solver ended on is
solved exactly, and changed until its solution meets every other row and its multipliers' signs.
"""

import math
from collections import Counter

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats
from qpsvm.blocked.panels import OutOfTime
from qpsvm.compiled.twofold import affine
from qpsvm.qp.certificate import EXCESS, GAP, HEADER, quietly
from qpsvm.qp.exact.examiner import Examiner, Known, Trial
from qpsvm.qp.exact.held import HeldRows
from qpsvm.qp.iterate import Start
from qpsvm.qp.rays import blank_conflict
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer, Cause
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import HEADROOM

# Bold changes go on until this many in a row have failed to leave fewer rows wrong, and
# careful ones until they have come back to one face as often.
_PATIENCE = 4
# The faces to try: at least a few, and else as many as this many multiply-adds allow.
_FEWEST_FACES, _MOST_WORK = 12, 3e10
_WORK_PER_FACE, _WORK_PER_NONZERO = 2e7, 1e4


@quietly
def finish(
    stack: Stack, point: Floats, binding: Array, settings: Settings, known: Known | None = None
) -> Answer:
    """A verified answer from a judged `point` and a mask of its binding rows, if one is near.

    `known` gives a solver's own factor of that face. Each change of face is an iteration.
    """
    n, changes = stack.layout.n, 0
    if proof := blank_conflict(stack):
        answer = Answer(Status.infeasible, proof=proof)
    else:
        walk = _Walk(
            stack, Start(point[HEADER : HEADER + n], point[HEADER + n :], binding), settings
        )
        try:
            answer = walk.run(known)
        except OutOfTime:
            answer = Answer(Status.time_limit)
        changes = walk.changes
    # An absolute tolerance is met by residuals alone, and rounding may favour either point.
    if meets_atol(point, settings) and answer.excess > max(point[EXCESS], HEADROOM):
        answer = Answer(Status.optimal, point)
    if answer.point is None and answer.proof is None:
        answer.point = point
    answer.iterations = changes
    return answer


def meets_atol(point: Floats, settings: Settings) -> bool:
    """Whether the caller asked for an absolute tolerance, and each residual is within it."""
    return bool(settings.atol > 0 and point[: GAP + 1].max() <= settings.atol)


class _Walk:
    """From face to face. `tied` is the last whose misplaced rows moved, and left x in place."""

    def __init__(self, stack: Stack, start: Start, settings: Settings) -> None:
        self.stack, self.start, self.settings = stack, start, settings
        self.examiner = Examiner(stack, start.x, settings)
        self.changes = 0
        self.tied: Trial | None = None

    def run(self, known: Known | None) -> Answer:
        held = HeldRows(self.stack, self.start.binding, self.start.multipliers)
        first = self.examiner.examine(held, self.start.x, self.start.multipliers, known)
        if isinstance(first, Trial):
            answer = self._change_faces(held, first, True) or self._change_faces(held, first, False)
        else:
            answer = first
        if answer is None and self.tied is not None:
            answer = self.examiner.accept(self.tied)
        if answer is not None:
            return answer
        convex = self.stack.is_convex(self.settings.deadline)
        status = self.settings.limit_reached(self.changes) or Status.inaccurate
        return Answer(status, cause=self.examiner.cause if convex else Cause.saddle)

    def _change_faces(self, held: HeldRows, first: Trial, bold: bool) -> Answer | None:
        """Move every misplaced row at once if `bold`, and else only the first on the way."""
        stack, (x, multipliers, _) = self.stack, self.start
        rooms, multipliers = -affine(stack.matrix, x, -stack.rhs).values, multipliers * held.mask
        trial: Trial | Answer | None = first
        fewest, failures, before, visits = math.inf, 0, None, Counter[int]()
        for _ in range(_affordable_faces(held)):
            if not isinstance(trial, Trial):
                break
            count = int(np.count_nonzero(trial.wrong))
            fewest, failures = min(count, fewest), 0 if count < fewest else failures + 1
            if (
                before is not None
                and before.coincides_with(trial)
                and self.examiner.is_tied(before)
            ):
                self.tied = before
                if failures and before.needs_no_offset:
                    return self.examiner.accept(before)
            visits[face := hash(held.mask.tobytes())] += 1
            is_stuck = (failures if bold else visits[face]) > _PATIENCE
            if is_stuck or self.settings.limit_reached(self.changes):
                break
            moved = trial.wrong
            if trial.drifted or not bold:
                share, moved = _first_on_the_way(held.mask, rooms, multipliers, trial)
                if not bold:
                    x = x + share * (trial.x - x)
                    rooms = rooms + share * np.nan_to_num(trial.rooms - rooms)
                    multipliers = multipliers + share * (trial.multipliers - multipliers)
            self.changes, before = self.changes + 1, trial
            held = HeldRows(stack, held.mask ^ moved, multipliers)
            trial = self.examiner.examine(held, x, multipliers, None)
        return trial if isinstance(trial, Answer) else None


def _first_on_the_way(
    held: Array, rooms: Floats, multipliers: Floats, trial: Trial
) -> tuple[float, Array]:
    """How far towards a trial all rows stay in place, and a mask of the row that then moves."""
    wrong = np.flatnonzero(trial.wrong)
    now = np.maximum(np.where(held, multipliers, rooms)[wrong], 0.0)
    later = np.where(held, trial.multipliers, trial.rooms)[wrong]
    shares = now / (now - later)
    first = np.lexsort((later, shares))[0]
    return float(shares[first]), np.arange(len(held)) == wrong[first]


def _affordable_faces(held: HeldRows) -> int:
    matrix, size = held.face.matrix, np.count_nonzero(held.face.moving)
    work = _WORK_PER_NONZERO * matrix.nnz if sparse.issparse(matrix) else float(size) ** 3
    most = min(_MOST_WORK / (work + _WORK_PER_FACE), 2 * len(held.mask))
    return _FEWEST_FACES + int(most)
