"""Block pivoting: let a cheap descent choose the free rows, and solve their face afresh.

It takes a handful of steps where the pivot loop takes thousands. A proximal term keeps each face
solvable, and fades as the steps succeed. If they do not, the caller turns to the pivot loop.
Lower bounds must be 0.
"""

from typing import NamedTuple

import numpy as np

from qpsvm.activeset.blockwise.geometry import Face, Geometry, fitted_shift, violations
from qpsvm.activeset.start import balanced
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Array, Floats, Indices
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import EPS, MIN_PROXIMAL_WEIGHT, ROUNDING

# The heaviest rows that are searched for a conflict.
_SUSPECTS = 128
# The proximal weight's fall after a whole step, and when it is all that holds the steps back.
_SLOW_FALL, _FAST_FALL = 5.0, 100.0
# A factor is used again while each step cuts the violation by this much.
_GOOD_GAIN = 0.05
# The violations that the first descent may leave.
ROUGH_GOAL, _FINE_GOAL = 0.03, 0.003
# A rough answer that leaves this violation says nothing.
_USELESS = 0.5
# The shares of a clipped step to try in turn. The last leaves only the descent.
_LENGTHS = (1.0, 0.25, 0.05, 0.01, 0.0)
_SPARE_STEPS = 40


class BlockResult(NamedTuple):
    """`shift` is the equality's multiplier: the rows score Q·multipliers + shift·border."""

    status: Status
    multipliers: Floats
    shift: float
    iterations: int


def rough_answer(dual: Dual[Geometry], start: Floats | None) -> BlockResult:
    """A coarse guess, to tell which rows are near the margin; `inaccurate` if it cannot."""
    search = _Search(dual, start, ROUGH_GOAL)
    status = Status.optimal if search.violations().max() <= _USELESS else Status.inaccurate
    return BlockResult(status, search.multipliers, search.shift, 1)


def block_pivot(dual: Dual[Geometry], settings: Settings, start: Floats | None) -> BlockResult:
    """Solve from `start`, which need only be near the answer. `inaccurate` means it gave up."""
    search = _Search(dual, start, _FINE_GOAL)
    status, steps = Status.inaccurate, 0
    if _runs_away(dual, search.multipliers, search.floor):
        return BlockResult(status, search.multipliers, search.shift, steps)
    while steps < _SPARE_STEPS + 2 * dual.rows.patience and not search.hopeless:
        if limit := settings.limit_reached(steps):
            status = limit
            break
        steps += 1
        if search.step():
            status = Status.optimal
            break
    return BlockResult(status, search.multipliers, search.shift, steps)


def _runs_away(dual: Dual[Geometry], guess: Floats, weight: float) -> bool:
    """Whether the guess's heaviest rows alone have no solution, as when two labels conflict.

    Block steps on thousands of rows would take far longer to find that out.
    """
    if len(guess) < 16 * _SUSPECTS or np.isfinite(dual.upper).any():
        return False
    rows = np.argpartition(guess, -_SUSPECTS)[-_SUSPECTS:]
    try:
        face = dual.rows.face(rows, weight, dual.border[rows])
        move = face.move(dual.targets[rows], 0.0, dual.leeway)[0]
    except np.linalg.LinAlgError:
        return False
    # Along a ray only the proximal term holds the multipliers back, and none falls.
    return bool(move.max() > _SUSPECTS * max(1 / (_SUSPECTS**2 * weight), -move.min()))


class _Search:
    """Feasible multipliers, and their `shortfalls` = targets − Q·multipliers − shift·border."""

    multipliers: Floats
    shortfalls: Floats

    def __init__(self, dual: Dual[Geometry], start: Floats | None, goal: float) -> None:
        self.dual, self.scale = dual, float(dual.rows.diagonal.mean())
        self.weight = dual.rows.first_weight * self.scale
        self.floor = MIN_PROXIMAL_WEIGHT * self.scale
        self.face: Face | None = None
        self.shift, self.setbacks = 0.0, 0
        self._move_to(np.zeros(len(dual.upper)) if start is None else np.clip(start, 0, dual.upper))
        # Small multipliers move the scores little, so it takes a finer goal to place the rows.
        self._descend(
            goal * min(1.0, 10 * self.scale * float(np.sort(dual.upper)[len(dual.upper) // 2])),
            False,
        )

    @property
    def hopeless(self) -> bool:
        """Whether steps keep failing, or the multipliers have outgrown what Q can resolve."""
        diverged = not self.multipliers.max() * self.floor <= 1
        return diverged or self.setbacks > self.dual.rows.patience

    def step(self) -> bool:
        """Solve on the free rows, then move those that are wrongly placed. True at the optimum."""
        free, before = self._inside(), self.violations().max()
        try:
            move, shift = self._newton_step(np.flatnonzero(free))
        except np.linalg.LinAlgError:  # Rounding has left Q slightly indefinite.
            self.floor = self.weight = _FAST_FALL * self.weight
            self.setbacks += 1
            return False
        aim = self.multipliers + move
        if ((aim < 0) | (aim > self.dual.upper)).any():
            self._clip(move, _GOOD_GAIN * before)
            return False
        self.multipliers, self.shift = aim, self.shift + shift
        self.shortfalls = (
            self.dual.targets - self.dual.rows.times(aim) - self.shift * self.dual.border
        )
        wrongs = self.violations()
        noise = max(self.dual.leeway, EPS * float(np.linalg.norm(self.scale * aim)))
        if (worst := wrongs.max()) <= noise:
            return True
        if (free != self._inside()).any() or (wrongs[~free] > noise).any():
            self._reweigh(1 / _SLOW_FALL)
            self._descend(_GOOD_GAIN * min(before, worst), True)
        elif worst > _GOOD_GAIN * before:
            if self.weight <= self.floor:
                self.setbacks += 1
                return bool(worst <= ROUNDING * self.scale * aim.sum())
            self._reweigh(1 / _FAST_FALL)
        return False

    def _newton_step(self, rows: Indices) -> tuple[Floats, float]:
        dual, move, shift = self.dual, np.zeros(len(self.multipliers)), 0.0
        if len(rows):
            self.face = self.face or dual.rows.face(rows, self.weight, dual.border[rows])
            imbalance = float(dual.border @ self.multipliers)
            move[rows], shift = self.face.move(self.shortfalls[rows], imbalance, dual.leeway)
        return move, shift

    def _clip(self, move: Floats, goal: float) -> None:
        """Take as much of a step that crosses bounds as a descent can then turn into a gain."""
        start, shortfalls = self.multipliers, self.shortfalls
        for length in _LENGTHS:
            self._move_to(np.clip(start + length * move, 0.0, self.dual.upper))
            self._descend(goal, True)
            if (self.multipliers - start) @ (shortfalls + self.shortfalls) > 0:
                break
        self.setbacks += length < _LENGTHS[1]
        self._reweigh(1 / _SLOW_FALL if length == 1 else 0.5 / max(length, 1 / _FAST_FALL))

    def _reweigh(self, factor: float) -> None:
        self.weight, self.face = min(max(factor * self.weight, self.floor), self.scale), None

    def _descend(self, goal: float, brief: bool) -> None:
        dual = self.dual
        self._move_to(dual.rows.descend(dual, self.multipliers, self.shortfalls, goal, brief))

    def _move_to(self, multipliers: Floats) -> None:
        dual = self.dual
        self.multipliers = balanced(multipliers, dual.border, dual.upper)
        unshifted = dual.targets - dual.rows.times(self.multipliers)
        self.shift = fitted_shift(dual, self.multipliers, unshifted)
        self.shortfalls = unshifted - self.shift * dual.border

    def _inside(self) -> Array:
        return (self.multipliers > 0) & (self.multipliers < self.dual.upper)

    def violations(self) -> Floats:
        return violations(self.dual, self.multipliers, self.shortfalls)
