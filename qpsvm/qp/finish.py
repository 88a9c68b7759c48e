"""The exact finish, which alone may call a QP optimal. docs/qp-solver.md gives its rules.

Small residuals only show that x solves some nearby problem. So the face that a solver ended on is
solved exactly, and changed until its solution meets every other row and its multipliers' signs.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats
from qpsvm.blocked.panels import OutOfTime
from qpsvm.compiled.twofold import affine
from qpsvm.qp.certificate import (
    EXCESS,
    GAP,
    OBJECTIVE,
    OBJECTIVE_ERROR,
    X_ERROR,
    X,
    certify,
    quietly,
)
from qpsvm.qp.curvature import is_convex
from qpsvm.qp.face import Inverse, Refined
from qpsvm.qp.held import HeldRows
from qpsvm.qp.rays import Proof, RayCertificate, is_noise, prove_infeasible, prove_unbounded
from qpsvm.qp.scaling import Scaling, curvature_units, equilibrate, scaled
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer, Cause
from qpsvm.qp.stack import Stack
from qpsvm.qp.start import Start
from qpsvm.qp.status import Status
from qpsvm.tolerances import (
    CANCELLATION,
    EPS,
    FLAT,
    HEADROOM,
    HELD_WEIGHT,
    NOISE_FLOOR,
    OBJECTIVE_ACCURACY,
    RHS_NOISE,
    ROUNDING,
    STATIONARY,
)

# Bold changes go on until this many in a row have failed to leave fewer rows wrong.
_PATIENCE = 4
# The faces to try: at least a few, and else as many as this many multiply-adds allow.
_FEWEST_FACES, _MOST_WORK = 12, 1e11
_WORK_PER_FACE, _WORK_PER_NONZERO = 2e7, 1e4

Known = Callable[[HeldRows, float], Inverse | None]


class _Trial(NamedTuple):
    """A face's solution, each row's room there, and a mask of the rows that it shows misplaced."""

    x: Floats
    multipliers: Floats
    rooms: Floats
    wrong: Array
    drifted: bool = False


@quietly
def finish(
    stack: Stack, point: Floats, binding: Array, settings: Settings, known: Known | None = None
) -> Answer:
    """A verified answer from a judged `point` and a mask of its binding rows, if one is near.

    `known` gives a solver's own factor of that face. Each change of face is an iteration.
    """
    n = stack.layout.n
    search = _Finish(stack, Start(point[X : X + n], point[X + n :], binding), settings)
    try:
        answer = search.blank_conflict() or search.run(known)
    except OutOfTime:
        answer = Answer(Status.time_limit)
    # An absolute tolerance is met by residuals alone, and rounding may favour either point.
    if meets_atol(point, settings) and answer.excess > max(point[EXCESS], HEADROOM):
        answer = Answer(Status.optimal, point)
    if answer.point is None and answer.proof is None:
        answer.point = point
    answer.iterations = search.changes
    return answer


def meets_atol(point: Floats, settings: Settings) -> bool:
    """Whether the caller asked for an absolute tolerance, and each residual is within it."""
    return bool(settings.atol > 0 and point[: GAP + 1].max() <= settings.atol)


class _Finish:
    def __init__(self, stack: Stack, start: Start, settings: Settings) -> None:
        self.stack, self.start, self.settings = stack, start, settings
        self.changes, self.cause = 0, Cause.faces

    @cached_property
    def scaling(self) -> Scaling:
        return equilibrate(self.stack, self.start.x)

    @cached_property
    def units(self) -> Floats:
        return curvature_units(self.stack, self.scaling)

    def blank_conflict(self) -> Answer | None:
        """A row of zeros is in no face, and is met or not wherever x is."""
        stack = self.stack
        if stack.norms.all():
            return None
        noise = RHS_NOISE * min(abs(stack.rhs).max(), 1.0)
        broken = (stack.norms == 0) & (abs(stack.rhs) > noise)
        farkas = stack.admissible(np.where(broken, -np.sign(stack.rhs), 0.0))
        proof = Proof(farkas, RayCertificate(0.0, 1.0))
        return Answer(Status.infeasible, proof=proof) if farkas.any() else None

    def run(self, known: Known | None) -> Answer:
        held = HeldRows(self.stack, self.start.binding, self.start.multipliers)
        first = self._examine(held, self.start.x, self.start.multipliers, known)
        if isinstance(first, _Trial):
            answer = self._change_faces(held, first, True) or self._change_faces(held, first, False)
        else:
            answer = first
        limit = self.settings.limit_reached(self.changes)
        return answer or Answer(limit or Status.inaccurate, cause=self.cause)

    def _change_faces(self, held: HeldRows, first: _Trial, bold: bool) -> Answer | None:
        """Move every misplaced row at once if `bold`, and else only the first on the way."""
        stack, (x, multipliers, _) = self.stack, self.start
        rooms, multipliers = -affine(stack.matrix, x, -stack.rhs).values, multipliers * held.mask
        trial: _Trial | Answer | None = first
        fewest, failures = math.inf, 0
        for _ in range(_affordable_faces(held)):
            if not isinstance(trial, _Trial) or self.settings.limit_reached(self.changes):
                break
            count = np.count_nonzero(trial.wrong)
            fewest, failures = min(count, fewest), 0 if count < fewest else failures + 1
            if bold and failures > _PATIENCE:
                break
            moved = trial.wrong
            if trial.drifted or not bold:
                share, moved = _first_on_the_way(held.mask, rooms, multipliers, trial)
                if not bold:
                    x = x + share * (trial.x - x)
                    rooms = rooms + share * np.nan_to_num(trial.rooms - rooms)
                    multipliers = multipliers + share * (trial.multipliers - multipliers)
            self.changes += 1
            held = HeldRows(stack, held.mask ^ moved, multipliers)
            trial = self._examine(held, x, multipliers, None)
        return trial if isinstance(trial, Answer) else None

    def _examine(
        self, held: HeldRows, x: Floats, multipliers: Floats, known: Known | None
    ) -> _Trial | Answer | None:
        """What a face proves, or else how to change it. None if float64 cannot solve it."""
        face, start, last = held.face, held.pack(x, multipliers), None
        for inverse in self._inverses(held, known):
            found = face.refine(inverse, held.constants, start)
            if found.exact:
                return self._judged(held, found, inverse)
            if not (inverse.ridge and found.change < 1):
                continue
            if self._is_rounding(held, found, inverse):
                settled = face.without_drift(inverse, held.constants, start, found)
                if verdict := self._conflict(held, found, settled, inverse):
                    return verdict
                if self._is_rounding(held, settled, inverse):
                    if outcome := self._judged(held, settled, inverse):
                        return outcome
                    continue
            trial = self._trial(held, found)._replace(drifted=True)
            if not trial.wrong.any():
                if verdict := self._disproof(held, found, x):
                    return verdict
            elif found.change * inverse.ridge <= FLAT:
                return trial
            else:
                last = trial
        self.cause = self.cause if last else Cause.singular
        return last

    def _inverses(self, held: HeldRows, known: Known | None) -> Iterator[Inverse]:
        if known and (inverse := known(held, self.settings.deadline)):
            yield inverse
        yield from held.face.inverses(self.units, self.settings.deadline)

    def _trial(self, held: HeldRows, found: Refined) -> _Trial:
        stack, n = self.stack, self.stack.layout.n
        x, multipliers = found.values[:n], held.multipliers(found.values, found.residuals.values)
        excesses, _, terms = affine(stack.matrix, x, -stack.rhs, found.tails[:n])
        wrong = np.where(held.mask, multipliers < 0, (excesses > EPS * terms) & (stack.norms > 0))
        wrong[: stack.layout.ub] = False
        return _Trial(x, multipliers, -excesses, wrong)

    def _is_rounding(self, held: HeldRows, found: Refined, inverse: Inverse) -> bool:
        """Whether rounding in the data explains the leftover, in the gradient and in the rows."""
        n, scales = self.stack.layout.n, inverse.scales * held.face.moving
        leftover, terms = scales * found.residuals.values, scales * found.residuals.terms
        if not _explained(leftover[:n], terms[:n], terms[n:]):
            return False
        farkas = np.zeros(self.stack.count)
        farkas[held.rows] = scales[n:] * leftover[n:]
        return _explained(leftover[n:], terms[n:], terms[:n]) or is_noise(
            self.stack, self.scaling, farkas, leftover[n:] @ leftover[n:]
        )

    def _conflict(
        self, held: HeldRows, drifted: Refined, settled: Refined, inverse: Inverse
    ) -> Answer | None:
        """An offset in x must not excuse rows whose own right-hand sides contradict each other."""
        n, scales = self.stack.layout.n, inverse.scales[self.stack.layout.n :]
        leftover, sides = scales * settled.residuals.values[n:], scales * held.constants[n:]
        if _explained(leftover, CANCELLATION * abs(sides), sides):
            return None
        return self._infeasible(held, drifted, settled.values[:n])

    def _infeasible(self, held: HeldRows, drifted: Refined, x: Floats) -> Answer | None:
        drift = drifted.step.copy()
        drift[: len(x)] = 0.0
        farkas = held.multipliers(drift, held.face.matrix @ drift)
        proof = prove_infeasible(self.stack, self.scaling, farkas, x)
        return proof and Answer(Status.infeasible, proof=proof)

    def _disproof(self, held: HeldRows, drifted: Refined, x: Floats) -> Answer | None:
        """Nothing stops the drift, so it may be a Farkas vector or a ray."""
        if verdict := self._infeasible(held, drifted, x):
            return verdict
        proof = prove_unbounded(self.stack, self.scaling, drifted.step[: len(x)])
        return proof and Answer(Status.unbounded, proof=proof)

    def _judged(self, held: HeldRows, found: Refined, inverse: Inverse) -> _Trial | Answer | None:
        """The answer at a face's solution, unless rows are misplaced or its value is unsure."""
        stack, trial = self.stack, self._trial(held, found)
        if (trial.wrong & ~held.mask).any():
            return trial
        n, (x, multipliers, _, wrong, _) = stack.layout.n, trial
        residuals, terms = abs(held.face.moving * found.residuals.values), found.residuals.terms
        objective = held.objective(found)
        allowed = max(OBJECTIVE_ACCURACY, self.settings.tol) * abs(objective) + self.settings.atol
        error = float(residuals @ abs(found.values))
        if wrong.any():  # Rounding can leave a multiplier of 0 just under it.
            pulls = abs(multipliers[wrong]) @ abs(stack.matrix[wrong])
            noise = NOISE_FLOOR * (terms * inverse.scales)[:n].max() / inverse.scales[:n]
            error += pulls @ abs(x)
            if (pulls > ROUNDING * (terms[:n] + noise)).any() or not error <= allowed / 10:
                return trial
        if not (found.exact or error <= allowed / 10 or self._vanishes(objective, error, x)):
            return None
        multipliers = stack.admissible(multipliers)
        if not _has_nothing_lower(stack, x, multipliers, allowed, self.settings.deadline):
            return Answer(Status.inaccurate, cause=Cause.saddle)
        point = certify(stack, np.clip(x, *stack.box()) + 0.0, multipliers, self.settings, True)
        point[OBJECTIVE], point[OBJECTIVE_ERROR] = objective, error + EPS * abs(objective)
        point[X_ERROR] = abs(found.step[:n]).max() + abs(found.tails[:n]).max()
        if point[EXCESS] <= 1:
            return Answer(Status.optimal, point)
        return Answer(Status.inaccurate, point, cause=Cause.tolerance)

    def _vanishes(self, objective: float, error: float, x: Floats) -> bool:
        """Whether the objective is 0 but for rounding, at an x of the data's own size."""
        stack = self.stack
        terms = abs(x) @ (abs(stack.P) @ abs(x) + abs(stack.q))
        natural = CANCELLATION**2 / equilibrate(stack, quantile=0.0).objective
        return bool(abs(objective) + error <= STATIONARY * min(terms + natural * EPS, natural))


def _explained(leftover: Floats, terms: Floats, others: Floats) -> bool:
    """Whether a leftover is no larger than the rounding of the terms that it comes from."""
    size = abs(leftover).max(initial=0.0)
    if not size:
        return True
    unit = leftover / size
    floor = NOISE_FLOOR * (terms.max() + NOISE_FLOOR * abs(others).max(initial=0.0))
    return bool(size * (unit @ unit) <= ROUNDING * np.linalg.norm(unit * (terms + floor)))


def _has_nothing_lower(
    stack: Stack, x: Floats, multipliers: Floats, allowed: float, deadline: float
) -> bool:
    """Whether a P that curves down slightly leaves no better point than a KKT point x.

    Leaving a bound costs its multiplier, which across the whole box outweighs some curvature. Rows
    with no far side are taken to stay tight. The curvature that is left may gain `allowed`.
    """
    if stack.convex is None:
        stack.convex = is_convex(stack.P, deadline)
    if stack.convex:
        return True
    (_, ub, _, G), (low, high), diagonal = stack.layout, stack.box(), stack.P.diagonal()
    pushes, widths = abs(stack.layout.split(multipliers)[2]), high - low
    shifts = np.where(widths < np.inf, 2 * pushes / widths, HELD_WEIGHT * diagonal * (pushes > 0))
    shifts += 2 * allowed / len(x) / np.maximum(high - x, x - low) ** 2
    rows = stack.matrix[np.r_[:ub, G + np.flatnonzero(multipliers[G:])]]
    lengths = abs(rows) @ np.where(diagonal > 0, diagonal**-0.5, 0.0)
    rows = scaled(rows, np.where(lengths > 0, HELD_WEIGHT**0.5 / lengths, 0.0), np.ones(len(x)))
    shifts = np.where(widths > 0, shifts, HELD_WEIGHT * diagonal)
    return is_convex(stack.P + rows.T @ rows, deadline, shifts)


def _first_on_the_way(
    held: Array, rooms: Floats, multipliers: Floats, trial: _Trial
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
