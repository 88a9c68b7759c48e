"""The one solver for a QP's KKT system with some rows held as equalities, which is a face.

Any rough inverse will do, because steps are taken from twofold residuals of the true system. If
they shrink to nothing, the answer is exact. If the same step keeps coming, the system is singular:
that step is its drift, and the residual that stays is its leftover.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.blocked.lu import lu_solver
from qpsvm.blocked.panels import check_deadline
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.compiled.twofold import Sums, add_step, affine
from qpsvm.memory import require_memory
from qpsvm.qp.scaling import balance_columns, scaled
from qpsvm.tolerances import (
    EXACT_RESIDUAL,
    OTHER_BLOCK,
    RIDGES,
    ROUNDING,
    ROWS_FIRST,
    SETTLED_STEP,
    TWOFOLD_NOISE,
    UNEVEN_UNITS,
)
from qpsvm.tuning import SPARSE_FACE_OVERHEAD, SPARSE_FACE_SHARE

_MAX_STEPS, _MAX_IDLE_STEPS = 60, 2
# Each pass cuts the drift by the ratio of rounding to the ridge.
_MAX_PASSES = 3


class Inverse(NamedTuple):
    """A rough solver of a face's system, and units in which that system's entries are near 1.

    With a `ridge` on its diagonal, it turns a leftover into a steady drift. Without one, it is of
    use only where it converges.
    """

    solve: Callable[[Floats], Floats]
    scales: Floats
    ridge: float = 0.0


class Refined(NamedTuple):
    """Where steps led: to `values + tails`, with `residuals`, and `step` still to be taken.

    `change` is how much that step differs from the one before, relative to its size.
    """

    values: Floats
    tails: Floats
    residuals: Sums
    step: Floats
    exact: bool
    change: float


class Face:
    """The system [[P, Cᵀ], [C, 0]]·(x, multipliers) + constants = 0. `fixed` entries of x stay."""

    def __init__(self, P: Matrix, C: Matrix, fixed: Array | None = None) -> None:
        self.n, size = P.shape[0], P.shape[0] + C.shape[0]
        self.moving = np.ones(size, bool)
        if fixed is not None:
            self.moving[: self.n] = ~fixed
        if sparse.issparse(P):
            self.matrix = sparse.block_array([[P, C.T], [C, None]], format="csr")
        else:
            what = f"a dense KKT system of {size:,} rows"
            require_memory(24 * size**2, what, "pass sparse matrices")
            self.matrix = kkt = np.zeros((size, size))
            kkt[: self.n, : self.n], kkt[self.n :, : self.n], kkt[: self.n, self.n :] = P, C, C.T

    def inverses(self, units: Floats, deadline: float) -> Iterator[Inverse]:
        """Factors with ever smaller ridges, in `units` where P's diagonal is 1.

        May raise OutOfTime.
        """
        moving = np.flatnonzero(self.moving)
        part = self.matrix if len(moving) == len(self.moving) else self.matrix[moving][:, moving]
        room = (
            0 if sparse.issparse(part) else SPARSE_FACE_SHARE * (part.size - SPARSE_FACE_OVERHEAD)
        )
        if room > 0 and np.count_nonzero(part) < room:
            part = sparse.csr_array(part)
        signs = np.where(moving < self.n, 1.0, -1.0)
        for ridge, own_scales, ridge_scales in self._attempts(units):
            check_deadline(deadline)
            # Pivots taken from P first would square the rows' condition number.
            tilt = 1.0 if ridge == RIDGES[0] else ROWS_FIRST
            weights = own_scales[moving] * tilt**signs
            shifts = ridge * signs * (weights / ridge_scales[moving]) ** 2
            with suppress(RuntimeError):  # A zero pivot.
                solve = _factored(scaled(part, weights, weights), shifts, tilt == 1, deadline)
                yield Inverse(
                    _among(moving, weights, solve), ridge_scales, ridge * (ridge > RIDGES[-1])
                )

    def _attempts(self, units: Floats) -> Iterator[tuple[float, Floats, Floats]]:
        """Each ridge, the scales to factor in, and the scales that the ridge is measured in."""
        scales, none = self._scales(units), np.zeros(self.n)
        yield RIDGES[0], scales, scales
        # Weights far apart make rows look parallel, so try units that balance the rows alone.
        magnitudes = abs(self.matrix[self.n :, : self.n])
        ratios = units / balance_columns(magnitudes, none, none)
        if ratios.max() > UNEVEN_UNITS * ratios.min():
            balanced = self._scales(units / ratios * ratios.min())
            yield RIDGES[1], balanced, np.append(units, balanced[self.n :])
        yield from ((ridge, scales, scales) for ridge in RIDGES[1:])

    def _scales(self, units: Floats) -> Floats:
        """`units`, then the factors that bring each row to a length of 1 in them."""
        magnitudes = abs(self.matrix[self.n :, : self.n])
        lengths = magnitudes @ (units * self.moving[: self.n])
        lengths = np.where(lengths > 0, lengths, magnitudes @ units)
        return np.append(units, 1 / np.where(lengths > 0, lengths, 1.0))

    def refine(
        self, inverse: Inverse, constants: Floats, start: Floats, leftover: Floats | float = 0.0
    ) -> Refined:
        """Take steps from `start` towards residuals of `leftover`, while they gain anything."""
        values, (tails, before) = start.copy(), np.zeros((2, len(start)))
        least_excess = least_change = math.inf
        idle, first_size = 0, 0.0
        for count in range(_MAX_STEPS, 0, -1):
            residuals = affine(self.matrix, values, constants, tails)
            unmet = leftover - residuals.values
            step = inverse.solve(unmet)
            state = values, unmet, residuals.terms, step, before
            excess, error, size, change = _measure(self.n, inverse.scales, self.moving, *state)
            idle = 0 if excess < least_excess / 2 or change < least_change / 2 else idle + 1
            if (excess <= 1 and error <= EXACT_RESIDUAL) or idle == _MAX_IDLE_STEPS or count == 1:
                break
            least_excess, least_change = min(least_excess, excess), min(least_change, change)
            add_step(values, tails, step)
            before, first_size = step, first_size or size
            if size < EXACT_RESIDUAL * first_size and error > 0.5:  # It is all heading for 0.
                values[self.moving] = tails[self.moving] = first_size = 0.0
        exact = excess <= 1 and error <= SETTLED_STEP
        whole = values.copy(), tails.copy()
        if exact and _clear_noise(self.n, inverse.scales, self.moving, values, tails, error):
            residuals = affine(self.matrix, values, constants, tails)
            # Beside a huge weight, a light variable's own numbers can look like noise.
            if (harmed := self.moving & (abs(residuals.values) > ROUNDING * residuals.terms)).any():
                real = abs(self.matrix) @ harmed > 0
                values[real], tails[real] = whole[0][real], whole[1][real]
                residuals = affine(self.matrix, values, constants, tails)
        return Refined(values, tails, residuals, step, exact, change / size if size else 0.0)

    def without_drift(
        self, inverse: Inverse, constants: Floats, start: Floats, drifted: Refined
    ) -> Refined:
        """The least-squares solution nearest to `start`, which is exact but for the leftover."""
        found = drifted
        for _ in range(_MAX_PASSES):
            found = self.refine(inverse, constants, start, found.residuals.values)
            if abs(found.step).max() <= SETTLED_STEP * abs(found.values).max():
                break
        return found._replace(exact=False)


def _factored(
    matrix: Matrix, shifts: Floats, stable: bool, deadline: float
) -> Callable[[Floats], Floats]:
    """A solver for matrix + diag(shifts). If that is `stable`, it needs no row exchanges."""
    if not len(shifts):
        return np.copy
    if not sparse.issparse(matrix):
        matrix.flat[:: len(matrix) + 1] += shifts
        return lu_solver(np.asfortranarray(matrix.T), deadline)
    import qdldl
    from scipy.sparse.linalg import splu

    shifted = sparse.csc_matrix(matrix + sparse.diags_array(shifts))
    return (qdldl.Solver(shifted) if stable else splu(shifted)).solve  # type: ignore[no-any-return]


def _among(
    moving: Array, weights: Floats, solve: Callable[[Floats], Floats]
) -> Callable[[Floats], Floats]:
    def solve_all(target: Floats) -> Floats:
        step = np.zeros(len(target))
        step[moving] = weights * solve(weights * target[moving])
        return step

    return solve_all


@inlined
def _block_sizes(
    n: int, scales: Floats, moving: Array, vector: Floats, power: int
) -> tuple[float, float]:
    """The largest moving entry of vector × scales^power, among x and among the multipliers.

    Noise crosses between the two, so neither counts as far less than the other.
    """
    first = second = 0.0
    for i in range(len(vector)):
        size = abs(vector[i] * scales[i] if power > 0 else vector[i] / scales[i]) * moving[i]
        first, second = (max(first, size), second) if i < n else (first, max(second, size))
    return max(first, OTHER_BLOCK * second), max(second, OTHER_BLOCK * first)


@compiled
def _measure(
    n: int,
    scales: Floats,
    moving: Array,
    values: Floats,
    residuals: Floats,
    terms: Floats,
    step: Floats,
    before: Floats,
) -> tuple[float, float, float, float]:
    """The worst residual beside what is exact, the step beside the values, its size and change."""
    sizes = _block_sizes(n, scales, moving, values, -1)
    largest = _block_sizes(n, scales, moving, terms, 1)
    excess = error = size = change = 0.0
    for i in range(len(values)):
        if not abs(residuals[i]) + abs(step[i]) < math.inf:
            return math.inf, math.inf, math.inf, math.inf
        if moving[i]:
            block, length = int(i >= n), abs(step[i]) / scales[i]
            allowed = EXACT_RESIDUAL * terms[i] + TWOFOLD_NOISE * largest[block] / scales[i]
            excess = max(excess, abs(residuals[i]) / allowed if residuals[i] else 0.0)
            error = max(error, length / sizes[block] if length else 0.0)
            size, change = max(size, length), max(change, abs(step[i] - before[i]) / scales[i])
    return excess, error, size, change


@compiled
def _clear_noise(
    n: int, scales: Floats, moving: Array, values: Floats, tails: Floats, error: float
) -> bool:
    """Zero the entries that are no larger than the error. True if there were any."""
    sizes = _block_sizes(n, scales, moving, values, -1)
    noise, cleared = min(16 * error + TWOFOLD_NOISE, 16 * EXACT_RESIDUAL), False
    for i in range(len(values)):
        if moving[i] and 0 < abs(values[i]) <= noise * sizes[int(i >= n)] * scales[i]:
            values[i], tails[i], cleared = 0.0, 0.0, True
    return cleared
