"""Block pivoting: move every wrongly placed row at once, and solve the new face afresh.

It takes a handful of steps where the pivot loop takes thousands, but it may not converge, above all
when the support is about as large as Q's rank. The caller then turns to the pivot loop.
"""

from typing import NamedTuple

import numpy as np

from qpsvm.activeset.geometry import FaceSolver, Geometry
from qpsvm.arrays import Array, Floats
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.tolerances import EPS, MIN_PROXIMAL_WEIGHT, ROUNDING

_MAX_STEPS = 60
_MAX_SETBACKS = 8
# Proximal weights to begin with, relative to the mean squared row, and their fall in each step.
_COLD_WEIGHT, _WARM_WEIGHT, _SHRINK = 0.1, 1e-3, 4.0


class GramDual(NamedTuple):
    """The problem of `Dual` with Q in place of the rows, and border·λ = 0 if there is a border."""

    geometry: Geometry
    targets: Floats
    lower: Floats
    upper: Floats
    border: Floats | None
    slack: float


class BlockResult(NamedTuple):
    """`shift` is the equality's multiplier: the rows score Q·multipliers + shift·border."""

    status: Status
    multipliers: Floats
    shift: float
    iterations: int


def block_pivot(dual: GramDual, settings: Settings, start: Floats | None = None) -> BlockResult:
    """Solve from `start`, which need only be near the answer. `inaccurate` means that it gave up."""
    search = _Search(dual, start)
    status, steps = Status.inaccurate, 0
    while steps < _MAX_STEPS and not search.hopeless:
        if limit := settings.limit_reached(steps):
            status = limit
            break
        steps += 1
        if search.step():
            status = Status.optimal
            break
    return BlockResult(status, search.multipliers, search.shift, steps)


class _Search:
    """A proximal term keeps each face solvable and damps the moves. It fades as they die down."""

    def __init__(self, dual: GramDual, start: Floats | None) -> None:
        self.dual = dual
        self.scale = float(dual.geometry.diagonal.mean())
        self.weight = self.scale * (_COLD_WEIGHT if start is None else _WARM_WEIGHT)
        self.floor = MIN_PROXIMAL_WEIGHT * self.scale
        self.shrink = _SHRINK
        self.multipliers = np.zeros(len(dual.targets)) if start is None else start
        self.shift = 0.0
        self.setbacks = 0
        self.moves = len(dual.targets)
        self.solver: FaceSolver | None = None
        self.residual = np.inf
        self.shortfalls = self._shortfalls(self.multipliers)
        self.free = (self.multipliers > dual.lower) & (self.multipliers < dual.upper)
        if dual.border is not None and self.free.any():
            border = dual.border[self.free]
            self.shift = float(border @ self.shortfalls[self.free] / (border @ border))
            self.shortfalls -= self.shift * dual.border
        self.free |= self._pulled_inwards(self.multipliers, self.shortfalls, dual.slack)

    @property
    def hopeless(self) -> bool:
        """Whether steps keep failing, or the multipliers have outgrown what Q can resolve."""
        size = np.abs(self.multipliers).max() * self.scale * MIN_PROXIMAL_WEIGHT
        return self.setbacks > _MAX_SETBACKS or not size <= np.abs(self.dual.targets).max()

    def step(self) -> bool:
        """Solve on the free rows, then move those that are wrongly placed. True at the optimum."""
        dual = self.dual
        try:
            reached = self._solve_face()
        except np.linalg.LinAlgError:  # Rounding has left Q slightly indefinite.
            self.floor = self.weight = 100 * self.weight
            self.setbacks += 1
            return False
        shortfalls = self._shortfalls(reached)
        clipped = np.clip(reached, dual.lower, dual.upper)
        leaving = np.abs(reached - clipped) > ROUNDING * np.abs(reached).sum()
        noise = max(dual.slack, EPS * self.scale * float(np.linalg.norm(reached)))
        entering = ~self.free & self._pulled_inwards(reached, shortfalls, noise)
        moves = int(np.count_nonzero(leaving) + np.count_nonzero(entering))
        self.multipliers = clipped
        self.shortfalls = self._shortfalls(self.multipliers) if leaving.any() else shortfalls
        if not moves:
            return self._settle(noise)
        self.free = (self.free & ~leaving) | entering
        if dual.border is not None and not self.free.any():  # The equality needs a row to hold it.
            able = self._pulled_inwards(clipped, -dual.border * (dual.border @ clipped), 0.0)
            self.free[np.where(able, np.abs(shortfalls), np.inf).argmin()] = True
        self._adapt_weight(moves)
        return False

    def _solve_face(self) -> Floats:
        face, border = np.flatnonzero(self.free), self.dual.border
        reached = self.multipliers.copy()
        if not len(face):
            return reached
        if self.solver is None:
            part = None if border is None else border[face]
            self.solver = self.dual.geometry.face_solver(face, self.weight, part)
        imbalance = 0.0 if border is None else float(border @ reached)
        move, shift = self.solver(self.shortfalls[face], -imbalance)
        reached[face] += move
        self.shift += shift
        return reached

    def _settle(self, noise: float) -> bool:
        """No row moved: repeat the step until the free rows are tight, as rounding allows."""
        before, self.residual = self.residual, np.abs(self.shortfalls[self.free]).max(initial=0.0)
        if self.residual <= noise:
            return True
        if self.residual > 0.05 * before:
            if self.weight <= self.floor:
                self.setbacks += 1
                return bool(self.residual <= ROUNDING * self.scale * np.abs(self.multipliers).sum())
            self.weight, self.solver = max(self.floor, self.weight / 1000), None
        return False

    def _adapt_weight(self, moves: int) -> None:
        size = np.count_nonzero(self.free)
        if moves >= self.moves and moves > 0.1 * size:
            self.weight *= self.shrink
            self.shrink = max(self.shrink**0.8, 1.5)
            self.setbacks += 1
        else:
            self.weight = max(
                self.floor, self.weight / self.shrink ** (1 if moves > size / 50 else 3)
            )
        self.moves, self.solver, self.residual = moves, None, np.inf

    def _shortfalls(self, multipliers: Floats) -> Floats:
        shortfalls = self.dual.targets - self.dual.geometry.times(multipliers)
        return (
            shortfalls if self.dual.border is None else shortfalls - self.shift * self.dual.border
        )

    def _pulled_inwards(self, multipliers: Floats, shortfalls: Floats, noise: float) -> Array:
        rising = (shortfalls > noise) & (multipliers < self.dual.upper)
        return rising | ((shortfalls < -noise) & (multipliers > self.dual.lower))
