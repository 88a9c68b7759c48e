"""Block pivoting: free every wrongly placed row at once, and solve the new face afresh.

It takes a handful of steps where the pivot loop takes thousands. A proximal term keeps each face
solvable, and fades as the steps succeed. If they do not, the caller turns to the pivot loop.
"""

from typing import NamedTuple

import numpy as np

from qpsvm.activeset.dual import balanced
from qpsvm.activeset.geometry import Face, GramDual, fitted_shift
from qpsvm.arrays import Array, Floats
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import EPS, MIN_PROXIMAL_WEIGHT, ROUNDING

_MAX_STEPS, _MAX_SETBACKS = 60, 8
_SUSPECTS = 128
# The first proximal weight, relative to the mean squared row, and its fall after each step,
# and when it is all that holds the steps back.
_FIRST_WEIGHT, _SLOW_FALL, _FAST_FALL = 1e-5, 5.0, 100.0
# A factor is used again while each step cuts the free rows' shortfall by this much.
_GOOD_GAIN = 0.05
# The violations that a guess may leave.
_ROUGH_GOAL, _FINE_GOAL = 0.03, 0.003


class BlockResult(NamedTuple):
    """`shift` is the equality's multiplier: the rows score Q·multipliers + shift·border."""

    status: Status
    multipliers: Floats
    shift: float
    iterations: int


def rough_answer(dual: GramDual, start: Floats | None) -> BlockResult:
    """Stop at a coarse guess, which is enough to tell which rows are near the margin."""
    search = _Search(dual, start, _ROUGH_GOAL)
    return BlockResult(Status.optimal, search.multipliers, search.shift, 1)


def block_pivot(dual: GramDual, settings: Settings, start: Floats | None) -> BlockResult:
    """Solve from `start`, which need only be near the answer. `inaccurate` means it gave up."""
    search = _Search(dual, start, _FINE_GOAL)
    status, steps = Status.inaccurate, 0
    allowed = 0 if _runs_away(dual, search.multipliers, search.floor) else _MAX_STEPS
    while steps < allowed and not search.hopeless:
        if limit := settings.limit_reached(steps):
            status = limit
            break
        steps += 1
        if search.step():
            status = Status.optimal
            break
    return BlockResult(status, search.multipliers, search.shift, steps)


def _runs_away(dual: GramDual, guess: Floats, weight: float) -> bool:
    """Whether the guess's heaviest rows alone have no solution, as when two labels conflict.

    Block steps on thousands of rows would take far longer to find that out.
    """
    if len(guess) < 16 * _SUSPECTS or np.isfinite(dual.upper).any():
        return False
    rows = np.argpartition(guess, -_SUSPECTS)[-_SUSPECTS:]
    room = np.stack([np.zeros(_SUSPECTS), dual.upper[rows]])
    try:
        face = dual.geometry.face(rows, weight, dual.border[rows], 1)
    except np.linalg.LinAlgError:
        return False
    # Along a ray only the proximal term holds the multipliers back.
    return bool(face.move(np.ones(_SUSPECTS), 0.0, room)[0].max() * weight > 1 / _SUSPECTS)


class _Search:
    def __init__(self, dual: GramDual, start: Floats | None, goal: float) -> None:
        self.dual = dual
        self.scale = float(dual.geometry.diagonal.mean())
        self.weight, self.floor = _FIRST_WEIGHT * self.scale, MIN_PROXIMAL_WEIGHT * self.scale
        start = np.zeros(len(dual.upper)) if start is None else np.clip(start, 0.0, dual.upper)
        # Small multipliers move the scores little, so it takes a finer goal to place the rows.
        goal *= min(1.0, 10 * self.scale * float(np.median(dual.upper)))
        guess = dual.geometry.guess(dual, balanced(start, dual.border, dual.upper), goal)
        self.multipliers = balanced(guess, dual.border, dual.upper)
        self.shift = 0.0
        self.shortfalls = self._shortfalls(self.multipliers)
        self.shift = fitted_shift(dual, self.multipliers, self.shortfalls)
        self.shortfalls -= self.shift * dual.border
        self.free = self._inside() | self._pulled_inwards(self.shortfalls, dual.slack)
        self.face: Face | None = None
        self.setbacks, self.moves, self.residual = 0, len(start), np.inf

    @property
    def hopeless(self) -> bool:
        """Whether steps keep failing, or the multipliers have outgrown what Q can resolve."""
        return self.setbacks > _MAX_SETBACKS or not self.multipliers.max() * self.floor <= 1

    def step(self) -> bool:
        """Solve on the free rows, then move those that are wrongly placed. True at the optimum."""
        try:
            reached = self._solve_face()
        except np.linalg.LinAlgError:  # Rounding has left Q slightly indefinite.
            self.floor = self.weight = _FAST_FALL * self.weight
            self.setbacks += 1
            return False
        upper, tiny = self.dual.upper, ROUNDING * float(np.abs(reached).sum())
        self.multipliers = np.where(
            reached <= 0, 0.0, np.where(reached >= upper * (1 - ROUNDING), upper, reached)
        )
        overshot = bool(np.abs(reached - self.multipliers).max() > tiny)
        shortfalls = self._shortfalls(reached)
        self.shortfalls = self._shortfalls(self.multipliers) if overshot else shortfalls
        noise = max(self.dual.slack, EPS * self.scale * float(np.linalg.norm(reached)))
        inside = self._inside()
        entering = ~inside & self._pulled_inwards(shortfalls, noise)
        if not overshot and not entering.any():
            return self._settle(float(np.abs(shortfalls[inside]).max(initial=0.0)), noise)
        self._move_to(inside | entering, overshot)
        return False

    def _solve_face(self) -> Floats:
        dual, rows, reached = self.dual, np.flatnonzero(self.free), self.multipliers.copy()
        if len(rows):
            if self.face is None:
                self.face = dual.geometry.face(rows, self.weight, dual.border[rows], self.setbacks)
            room = np.stack([-reached[rows], dual.upper[rows] - reached[rows]])
            imbalance = float(dual.border @ reached)
            move, shift = self.face.move(self.shortfalls[rows], imbalance, room)
            reached[rows] += move
            self.shift += shift
        return reached

    def _settle(self, residual: float, noise: float) -> bool:
        """No row is wrongly placed: go on until the free rows are as tight as rounding allows."""
        before, self.residual = self.residual, residual
        if residual <= noise:
            return True
        if residual > _GOOD_GAIN * before and self.weight <= self.floor:
            self.setbacks += 1
            return bool(residual <= ROUNDING * self.scale * self.multipliers.sum())
        if residual > _GOOD_GAIN * before or (self.free != self._inside()).any():
            self.weight = (
                self.weight / _FAST_FALL if residual > _GOOD_GAIN * before else self.weight
            )
            self._move_to(self._inside(), False)
        return False

    def _move_to(self, free: Array, overshot: bool) -> None:
        moves = int(np.count_nonzero(free != self.free))
        if overshot and (moves >= self.moves or not free.any()):
            self.setbacks += 1
            self.weight *= _SLOW_FALL
            # Keep the face, and restore the equality, so that a step can stay within the bounds.
            self.multipliers = balanced(self.multipliers, self.dual.border, self.dual.upper)
            self.shortfalls = self._shortfalls(self.multipliers)
            free = free | self._inside() if free.any() else self.free | self._inside()
        else:
            self.weight = max(self.floor, self.weight / _SLOW_FALL)
        self.free, self.moves, self.face, self.residual = free, moves, None, np.inf

    def _shortfalls(self, multipliers: Floats) -> Floats:
        return 1 - self.dual.geometry.times(multipliers) - self.shift * self.dual.border

    def _inside(self) -> Array:
        return (self.multipliers > 0) & (self.multipliers < self.dual.upper)

    def _pulled_inwards(self, shortfalls: Floats, noise: float) -> Array:
        rising = (shortfalls > noise) & (self.multipliers < self.dual.upper)
        return rising | ((shortfalls < -noise) & (self.multipliers > 0))
