"""A guess at the binding rows of a large cold QP, by operator splitting in single precision.

Near a vertex the pivot loop takes more than n pivots, each bound by memory, and block pivoting
twenty factorisations. Some fifty of these steps, of two passes over the rows, misplace a few.
"""

import math

import numpy as np

from qpsvm.activeset.cholesky import Cholesky
from qpsvm.activeset.reduction.metric import inverse_factor
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Array, Floats
from qpsvm.qp.settings import Settings

MAX_STEPS = 300
_STEPS_PER_LOOK = 10
_RELAXATION = 1.8
# The best penalty on rows of unit length is about the ratio of the multipliers to the slacks.
_FIRST_PENALTY, _PENALTY_RANGE, _PENALTY_LEEWAY = 10.0, (2.0, 300.0), 3.0
# Solve on the binding rows once a look finds this share of them changed, or fewer.
_SETTLED = 0.02
_MAX_FACES = 4
# With fewer variables or violated rows than this, pivots are quicker.
WORTHWHILE = 180


def guess_multipliers(dual: Dual, settings: Settings) -> tuple[Floats | None, int]:
    """Multipliers at or near the optimum, or None if no guess pays; and the steps taken."""
    equality = dual.lower < 0
    violations = np.where(equality, abs(dual.targets), dual.targets)
    binding, steps, faces = violations > 0, 0, 0
    if np.count_nonzero(binding) < WORTHWHILE:
        return None, steps
    splitting = _Splitting(dual, violations.max())
    while steps < MAX_STEPS and not settings.limit_reached(steps) and splitting.advance():
        steps += _STEPS_PER_LOOK
        before, binding = binding, equality | (splitting.scores != splitting.state)
        count = np.count_nonzero(binding)
        changes = np.count_nonzero(binding != before)
        if not 0 < count <= dual.rows.shape[1] or changes > _SETTLED * count:
            continue
        exact, faces = _solve_face(dual, binding), faces + 1
        if exact is None:
            break
        scores = dual.rows @ (exact @ dual.rows)
        misplaced = np.count_nonzero(np.where(binding, exact < dual.lower, scores < dual.targets))
        if misplaced == 0:
            return exact, steps
        if faces == _MAX_FACES:
            break
        if misplaced <= _SETTLED * count:
            splitting.restart(exact, scores)
    return splitting.multipliers if faces else None, steps


def _solve_face(dual: Dual, binding: Array) -> Floats | None:
    """The multipliers that make the binding rows tight, or None if those are dependent."""
    rows, found = dual.rows[binding], np.zeros(len(binding))
    try:
        factor = Cholesky(rows @ rows.T)
    except np.linalg.LinAlgError:
        return None
    for _ in range(2):  # The second pass wins back what inner products lose.
        shortfalls = dual.targets[binding] - rows @ (found[binding] @ rows)
        found[binding] += factor.backward(factor.forward(shortfalls))
    return found


class _Splitting:
    """The alternating direction method of multipliers, with targets in units of `scale`.

    `state` is each row's score less its multiplier over the penalty. Clipping it gives the score.
    """

    def __init__(self, dual: Dual, scale: float) -> None:
        self.least = (dual.targets / scale).astype(np.float32)
        self.most = np.where(dual.lower < 0, self.least, np.float32(np.inf))
        self.rows = dual.rows.astype(np.float32)
        self.normal = self.rows.T @ self.rows
        self.state = np.zeros(len(self.rows), np.float32)
        self.scores = np.clip(self.state, self.least, self.most)
        self.scale, self.penalty = scale, _FIRST_PENALTY
        self.root: Array | None = None

    @property
    def multipliers(self) -> Floats:
        return self.penalty * self.scale * (self.scores - self.state).astype(np.float64)

    def restart(self, multipliers: Floats, scores: Floats) -> None:
        """Carry on from the solution of a face."""
        self.state[:] = (scores - multipliers / self.penalty) / self.scale
        self.scores = np.clip(self.state, self.least, self.most)

    def advance(self) -> bool:
        """Take the steps of one look. False if single precision cannot factor the rows."""
        if self.root is None or self._retune():
            ridge = np.eye(len(self.normal), dtype=np.float32) / self.penalty
            self.root = inverse_factor(self.normal + ridge)
        rows, root, state, scores = self.rows, self.root, self.state, self.scores
        if root is None:
            return False
        for _ in range(_STEPS_PER_LOOK):
            point = root @ ((scores + scores - state) @ rows) @ root
            state += _RELAXATION * (rows @ point - scores)
            np.minimum(np.maximum(state, self.least), self.most, out=scores)
        return True

    def _retune(self) -> bool:
        """Change the penalty if it is far from the best, keeping the multipliers."""
        pushes = self.scores - self.state
        slacks = np.minimum(self.scores - self.least, 1.0)  # Far rows must not count for more.
        ratio = self.penalty * math.sqrt((pushes @ pushes) / (slacks @ slacks or 1.0))
        best = min(max(ratio, _PENALTY_RANGE[0]), _PENALTY_RANGE[1])
        if self.penalty / _PENALTY_LEEWAY < best < self.penalty * _PENALTY_LEEWAY:
            return False
        self.state, self.penalty = self.scores - pushes * (self.penalty / best), best
        return True
