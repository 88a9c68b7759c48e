"""What one face proves: an optimum, that there is none, or that some rows are misplaced."""

import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Array, Floats
from qpsvm.compiled.twofold import affine
from qpsvm.qp.certificate import EXCESS, OBJECTIVE, OBJECTIVE_ERROR, X_ERROR, certify
from qpsvm.qp.exact.face import Inverse, Refined
from qpsvm.qp.exact.held import HeldRows
from qpsvm.qp.exact.saddle import has_nothing_lower
from qpsvm.qp.rays import is_noise, prove_infeasible, prove_unbounded
from qpsvm.qp.scaling import Scaling, curvature_units, equilibrate
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer, Cause
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import (
    CANCELLATION,
    EPS,
    EXACT_RESIDUAL,
    FLAT,
    NOISE_FLOOR,
    OBJECTIVE_ACCURACY,
    ROUNDING,
    STATIONARY,
    TIE,
    TWOFOLD_NOISE,
)

# A solver's own rough inverse of a face, given a deadline.
Known = Callable[[HeldRows, float], Inverse | None]


class Trial(NamedTuple):
    """A face's solution, each row's room there, and a mask of the rows that it shows misplaced.

    If it `drifted`, the face has no solution and this is a point far along the drift. Otherwise
    `drift` is what was taken out of it, if anything. `scales` are its inverse's.
    """

    held: HeldRows
    found: Refined
    scales: Floats
    multipliers: Floats
    rooms: Floats
    wrong: Array
    drifted: bool = False
    drift: Floats | None = None

    @property
    def x(self) -> Floats:
        return self.found.values[: self.held.face.n]

    @property
    def sizes(self) -> Floats:
        """Each entry's size, or a typical one if that is more."""
        return _at_least_typical(abs(self.x), self.scales[: len(self.x)])

    @property
    def forces(self) -> Floats:
        """The same for the terms of the gradient."""
        n = len(self.x)
        return _at_least_typical(self.found.residuals.terms[:n], 1 / self.scales[:n])

    @property
    def needs_no_offset(self) -> bool:
        """Whether its violations would be ties even if x were of the right-hand sides' size."""
        stack, violated = self.held.stack, self.wrong & ~self.held.mask
        sides = abs(stack.rhs[violated]) + np.maximum(stack.norms[violated], 1.0)
        return bool((-self.rooms[violated] <= TIE * CANCELLATION * sides).all())

    def coincides_with(self, other: "Trial") -> bool:
        """Whether only rounding tells their x apart. An offset excuses just its own last digits."""
        sizes = np.minimum(self.sizes, CANCELLATION * max(np.ptp(self.x), 1.0))
        return bool((abs(self.x - other.x) <= TIE * sizes + ROUNDING * self.sizes).all())


class Examiner:
    """Judges faces of `stack` near x. `cause` says why the last one settled nothing."""

    def __init__(self, stack: Stack, x: Floats, settings: Settings) -> None:
        self.stack, self.near, self.settings, self.cause = stack, x, settings, Cause.faces

    @cached_property
    def scaling(self) -> Scaling:
        return equilibrate(self.stack, self.near)

    def examine(
        self, held: HeldRows, x: Floats, multipliers: Floats, known: Known | None
    ) -> Trial | Answer | None:
        """What a face proves, or else how to change it. None if float64 cannot solve it."""
        face, start = held.face, held.pack(x, multipliers)
        # The best that a ridge has given while it still hid some curvature.
        blurred: Trial | None = None
        for inverse in self._inverses(held, known):
            found = face.refine(inverse, held.constants, start)
            if found.exact:
                return self._conclude(self._trial(held, found, inverse))
            if not (inverse.ridge and found.change < 1):
                continue
            is_flat, trial = found.change * inverse.ridge <= FLAT, None
            if self._is_rounding(held, found, inverse):
                settled = face.without_drift(inverse, held.constants, start, found)
                if self._is_rounding(held, settled, inverse):
                    trial = self._trial(held, settled, inverse)._replace(drift=found.step)
            if trial is None:
                trial = self._trial(held, found, inverse)._replace(drifted=True)
                if is_flat and not trial.wrong.any() and (verdict := self._disproof(trial, x)):
                    return verdict
            if is_flat and (outcome := self._conclude(trial)):
                return outcome
            blurred = trial if blurred is None or blurred.drifted else blurred
        outcome = blurred and self._conclude(blurred)
        self.cause = self.cause if outcome else Cause.singular
        return outcome

    def is_tied(self, trial: Trial) -> bool:
        """Whether rounding in the data explains the misplaced rows, and they cannot matter."""
        violated, own = trial.wrong & ~trial.held.mask, trial.found.residuals.terms[: len(trial.x)]
        # Huge weights elsewhere excuse no pull on a light variable.
        forces = np.minimum(trial.forces, CANCELLATION * np.maximum(own, 1.0))
        return bool(
            not trial.drifted
            and (
                -trial.rooms[violated] <= TIE * abs(self.stack.matrix[violated]) @ trial.sizes
            ).all()
            and (self._pulls(trial.multipliers) <= TIE * forces).all()
            and self._is_valued(trial)
        )

    def accept(self, trial: Trial) -> Answer:
        """The answer at a trial that has no misplaced rows, or only tied ones."""
        stack, settings, found, x = self.stack, self.settings, trial.found, trial.x
        if verdict := self._conflict(trial):
            return verdict
        multipliers, objective = stack.admissible(trial.multipliers), trial.held.objective(found)
        if not has_nothing_lower(
            stack, x, multipliers, self._allowed(objective), settings.deadline
        ):
            return Answer(Status.inaccurate, cause=Cause.saddle)
        inside = np.clip(x, *stack.box()) + 0.0  # Adding 0 turns −0 into 0.
        point, n = certify(stack, inside, multipliers, settings, exact=True), len(x)
        error = self._objective_error(trial)
        noise = abs(found.step) @ abs(found.residuals.values) if found.exact else error
        point[OBJECTIVE] = objective if abs(objective) > noise else 0.0
        point[OBJECTIVE_ERROR] = error + EPS * abs(objective) + abs(point[OBJECTIVE] - objective)
        point[X_ERROR] = (abs(found.step[:n]) + abs(found.tails[:n]) + abs(inside - x)).max()
        if point[EXCESS] <= 1:
            return Answer(Status.optimal, point)
        return Answer(Status.inaccurate, point, cause=Cause.tolerance)

    def _conclude(self, trial: Trial) -> Trial | Answer | None:
        if trial.wrong.any():
            return trial
        is_optimum = not trial.drifted and (trial.found.exact or self._is_valued(trial))
        return self.accept(trial) if is_optimum else None

    def _inverses(self, held: HeldRows, known: Known | None) -> Iterator[Inverse]:
        if known and (inverse := known(held, self.settings.deadline)):
            yield inverse
        units = curvature_units(self.stack, self.scaling)
        yield from held.face.inverses(units, self.settings.deadline)

    def _trial(self, held: HeldRows, found: Refined, inverse: Inverse) -> Trial:
        stack, n = self.stack, self.stack.layout.n
        multipliers = held.multipliers(found.values, found.residuals.values)
        x, wrong = found.values[:n], np.zeros(stack.count, bool)
        excesses = stack.matrix @ x - stack.rhs
        near = ((excesses > -TIE * abs(x).max() * stack.norms) & ~held.mask).nonzero()[0]
        if len(near := near[stack.norms[near] > 0]):
            excesses[near], _, terms = affine(
                stack.matrix[near], x, -stack.rhs[near], found.tails[:n]
            )
            # Terms that cancel, as with an offset, excuse next to nothing.
            allowed = EPS * np.minimum(terms, CANCELLATION * abs(stack.rhs[near]))
            wrong[near] = excesses[near] > allowed + EXACT_RESIDUAL * terms
        trial = Trial(held, found, inverse.scales, multipliers, -excesses, wrong)
        pulling = stack.layout.ub + np.flatnonzero(multipliers[stack.layout.ub :] < 0)
        if len(pulling):  # Some may be only the noise in twofold sums.
            forces, own = trial.forces, ROUNDING * found.residuals.terms[:n]
            noise = np.minimum(EXACT_RESIDUAL * forces, own + TWOFOLD_NOISE * forces)
            reaches = abs(stack.matrix[pulling]) @ (1 / np.maximum(noise, sys.float_info.min))
            wrong[pulling] = -multipliers[pulling] * reaches > 1
        return trial

    def _pulls(self, multipliers: Floats) -> Floats:
        """What zeroing the negative multipliers may add to the gradient."""
        pulling = multipliers < 0
        pulling[: self.stack.layout.ub] = False
        return np.asarray(-multipliers[pulling] @ abs(self.stack.matrix[pulling]))

    def _is_rounding(self, held: HeldRows, found: Refined, inverse: Inverse) -> bool:
        """Whether rounding in the data explains the leftover, in the gradient and in the rows."""
        n, scales = self.stack.layout.n, inverse.scales * held.face.moving
        leftover, terms = scales * found.residuals.values, scales * found.residuals.terms
        return _explained(leftover[:n], terms[:n], terms[n:]) and (
            _explained(leftover[n:], terms[n:], terms[:n]) or self._is_noise(held, found, scales)
        )

    def _is_noise(self, held: HeldRows, found: Refined, scales: Floats) -> bool:
        n, farkas = self.stack.layout.n, np.zeros(self.stack.count)
        leftover = scales[n:] * found.residuals.values[n:]
        farkas[held.rows] = scales[n:] * leftover
        return is_noise(self.stack, self.scaling, farkas, float(leftover @ leftover))

    def _allowed(self, objective: float) -> float:
        return max(OBJECTIVE_ACCURACY, self.settings.tol) * abs(objective) + self.settings.atol

    def _objective_error(self, trial: Trial) -> float:
        """To first order, what the leftover and the misplaced rows can do to the objective."""
        found, violated = trial.found, trial.wrong & ~trial.held.mask
        error = abs(trial.held.face.moving * found.residuals.values) @ abs(found.values)
        if trial.wrong.any():
            moves = -trial.rooms[violated] / (abs(self.stack.matrix[violated]) @ trial.sizes)
            error += self._pulls(trial.multipliers) @ abs(trial.x)
            error += moves.max(initial=0.0) * (abs(trial.multipliers) @ abs(self._sides()))
        return float(error)

    def _sides(self) -> Floats:
        return np.where(self.stack.rhs < np.inf, self.stack.rhs, 0.0)

    def _is_valued(self, trial: Trial) -> bool:
        """Whether the objective is known well enough, or is 0 but for rounding.

        The last counts only at an x of the data's own size, since far out every value is rounding.
        """
        stack, x = self.stack, abs(trial.x)
        objective, error = trial.held.objective(trial.found), self._objective_error(trial)
        if error <= self._allowed(objective) / 10:
            return True
        terms = x @ (abs(stack.P) @ x + abs(stack.q))
        natural = CANCELLATION**2 / equilibrate(stack, quantile=0.0).objective
        return bool(abs(objective) + error <= STATIONARY * min(terms + natural * EPS, natural))

    def _conflict(self, trial: Trial) -> Answer | None:
        """An offset in x must not excuse rows whose own right-hand sides contradict each other."""
        held, found, n = trial.held, trial.found, self.stack.layout.n
        if trial.drift is None or self._is_noise(held, found, trial.scales):
            return None
        leftover, sides = (
            trial.scales[n:] * v[n:] for v in (found.residuals.values, held.constants)
        )
        if _explained(leftover, CANCELLATION * abs(sides), sides):
            return None
        return self._infeasible(held, trial.drift, trial.x)

    def _infeasible(self, held: HeldRows, drift: Floats, x: Floats) -> Answer | None:
        drift = np.append(0 * x, drift[len(x) :])
        farkas = held.multipliers(drift, held.face.matrix @ drift)
        proof = prove_infeasible(
            self.stack, equilibrate(self.stack), farkas, self.settings.deadline, x
        )
        return proof and Answer(Status.infeasible, proof=proof)

    def _disproof(self, trial: Trial, x: Floats) -> Answer | None:
        """Nothing stops the drift, so it may be a Farkas vector or a ray."""
        if verdict := self._infeasible(trial.held, trial.found.step, x):
            return verdict
        proof = prove_unbounded(
            self.stack, self.scaling, trial.found.step[: len(x)], self.settings.deadline
        )
        return proof and Answer(Status.unbounded, proof=proof)


def _explained(leftover: Floats, terms: Floats, others: Floats) -> bool:
    """Whether a leftover is no larger than the rounding of the terms that it comes from."""
    size = abs(leftover).max(initial=0.0)
    if not size:
        return True
    unit = leftover / size
    floor = NOISE_FLOOR * (terms.max() + NOISE_FLOOR * abs(others).max(initial=0.0))
    return bool(size * (unit @ unit) <= ROUNDING * np.linalg.norm(unit * (terms + floor)))


def _at_least_typical(sizes: Floats, units: Floats) -> Floats:
    """`sizes`, raised to the median in these units of those that are not rounding."""
    scaled = np.sort(sizes / units)
    real = scaled[scaled.searchsorted(STATIONARY * scaled[-1]) :]
    return np.maximum(sizes, units * real[(len(real) - 1) // 2]) if len(real) else sizes
