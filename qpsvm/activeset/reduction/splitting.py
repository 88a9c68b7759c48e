"""The alternating direction method of multipliers on a round's dual, in single precision."""

import math

import numba
import numpy as np

from qpsvm.activeset.inverse import inverse_factor
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Array, Floats
from qpsvm.blocked.panels import inner_products
from qpsvm.compiled.jit import kernel, subkernel
from qpsvm.qp.storage import zero_rows

_RELAXATION = np.float32(1.8)
# The best penalty on rows of unit length is about twice the multipliers over the slacks.
_FIRST_PENALTY, _PENALTY_RANGE, _PENALTY_LEEWAY = 7.0, (2.0, 300.0), 3.0
# The penalty is reviewed after this many steps, and whenever their number has doubled.
_FIRST_TUNING = 15
# The first steps would pile up multipliers that take long to drain, so they keep none.
_FORGETFUL_STEPS = 4
# Rows go through the cache in blocks, and loops over a whole number of strides have no scalar tail.
_BLOCK, _LANES, _STRIDE = 4, 8, 32


class Splitting:
    """Works on targets in units of `scale`, and on rows padded with zeros to whole blocks.

    `state` is each row's score less its multiplier over the penalty. Clipping it gives the score.
    """

    def __init__(self, dual: Dual, scale: float, deadline: float) -> None:
        self.count, n = dual.rows.shape
        self.rows = zero_rows(self.count + -self.count % _BLOCK, n + -n % _LANES, np.float32)
        self.rows[: self.count, :n] = dual.rows
        self.state, self.least, self.most = np.zeros((3, len(self.rows)), np.float32)
        self.least[: self.count] = dual.targets / scale
        self.most[: self.count] = np.where(dual.lower < 0, dual.targets / scale, np.inf)
        self.normal = inner_products(self.rows.T, deadline)
        self.scale, self.deadline, self.penalty = scale, deadline, _FIRST_PENALTY
        self.root: Array | None = None
        self.steps, self._next_tuning = 0, _FIRST_TUNING

    @property
    def multipliers(self) -> Floats:
        return self.penalty * self.scale * self._pushes()[: self.count].astype(np.float64)

    @property
    def room(self) -> Array:
        """Each inequality's slack or, where it binds, minus its multiplier over the penalty."""
        room: Array = (self.state - self.least)[: self.count]
        return room

    def restart(self, multipliers: Floats, scores: Floats) -> None:
        """Carry on from the solution of a face."""
        self.state[: self.count] = (scores - multipliers / self.penalty) / self.scale

    def advance(self, steps: int) -> None:
        """Take `steps` steps. Raises LinAlgError if single precision cannot factor the rows."""
        if self.steps == 0 or (self.steps >= self._next_tuning and self._retune()):
            ridged = self.normal.copy()
            ridged.flat[:: len(ridged) + 1] += 1 / self.penalty
            self.root = inverse_factor(ridged, np.zeros(len(ridged)), self.deadline)
        if self.root is None:
            raise np.linalg.LinAlgError
        for _ in range(0 if self.steps else _FORGETFUL_STEPS):
            self._iterate(self.root, 1)
            self.state += self._pushes()
        self._iterate(self.root, steps)
        self.steps += steps

    def _iterate(self, root: Array, steps: int) -> None:
        pull = (self.state + 2 * self._pushes()) @ self.rows
        bounds = self.least, self.most
        _iterate(self.rows, root, self.state, *bounds, pull, np.empty_like(pull), steps)

    def _pushes(self) -> Array:
        pushes: Array = np.minimum(np.maximum(self.state, self.least), self.most) - self.state
        return pushes

    def _retune(self) -> bool:
        """Change the penalty if it is far from the best, keeping the multipliers."""
        pushes, self._next_tuning = self._pushes(), 2 * self.steps
        slacks = np.minimum(self.state + pushes - self.least, 1.0)  # Far rows count for no more.
        ratio = 2 * self.penalty * math.sqrt((pushes @ pushes) / (slacks @ slacks or 1.0))
        best = min(max(ratio, _PENALTY_RANGE[0]), _PENALTY_RANGE[1])
        if self.penalty / _PENALTY_LEEWAY < best < self.penalty * _PENALTY_LEEWAY:
            return False
        self.state += pushes * (1 - self.penalty / best)
        self.penalty = best
        return True


@kernel
def _iterate(
    rows: Array,
    root: Array,
    state: Array,
    least: Array,
    most: Array,
    pull: Array,
    point: Array,
    steps: int,
) -> None:
    """Each step reads `root` and `rows` once: a block is still in cache for its second product."""
    for _ in range(steps):
        point[:] = 0
        for i in range(0, len(root), _BLOCK):
            filled = (i // _STRIDE + 1) * _STRIDE
            _add_block(point[:filled], _block_times(root, i, pull[:filled]), root, i)
        pull[:] = 0
        for i in range(0, len(rows), _BLOCK):
            p, q, r, s = _block_times(rows, i, point)
            reflections = (
                _relax(state, least, most, i, p),
                _relax(state, least, most, i + 1, q),
                _relax(state, least, most, i + 2, r),
                _relax(state, least, most, i + 3, s),
            )
            _add_block(pull, reflections, rows, i)


@subkernel
def _relax(state: Array, least: Array, most: Array, i: int, score: np.float32) -> np.float32:
    """Move a row's state towards `score`, and return its reflection in the row's bounds."""
    state[i] += _RELAXATION * (score - min(max(state[i], least[i]), most[i]))
    clipped: np.float32 = min(max(state[i], least[i]), most[i])
    return clipped + clipped - np.float32(state[i])


# The primitives of `simd` work in float64, at half this speed. A guess may be summed in any order.
_unordered = numba.njit(fastmath={"reassoc", "contract"}, forceinline=True, _nrt=False)


@_unordered  # type: ignore[untyped-decorator]
def _block_times(matrix: Array, i: int, vector: Array) -> tuple[np.float32, ...]:
    a, b, c, d = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
    p = q = r = s = np.float32(0)
    for j in range(len(vector)):
        value = vector[j]
        p, q, r, s = p + a[j] * value, q + b[j] * value, r + c[j] * value, s + d[j] * value
    return p, q, r, s


@_unordered  # type: ignore[untyped-decorator]
def _add_block(out: Array, weights: tuple[np.float32, ...], matrix: Array, i: int) -> None:
    a, b, c, d = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
    p, q, r, s = weights
    for j in range(len(out)):
        out[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]
