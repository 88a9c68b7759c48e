"""Dense problems with only bounds and a few equalities, where a bound simply fixes its variable.

Most such variables end on a bound, and each would cost the pivot loop a row of its factor. Here
whole blocks change sides at once, and only the free ones are factored.
"""

from collections.abc import Callable

import numpy as np

from qpsvm.arrays import Floats, Indices
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.blocked.panels import check_deadline
from qpsvm.qp.certificate import certify, quietly
from qpsvm.qp.exact.face import Inverse
from qpsvm.qp.exact.finish import finish
from qpsvm.qp.exact.held import HeldRows
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import GUESS_RIDGE, STATIONARY

_MAX_STEPS, _FIRST_FREED = 40, 16


@quietly
def solve_by_blocks(stack: Stack, settings: Settings) -> Answer | None:
    """The exact finish on the face where block steps end, if they do.

    May raise OutOfTime or LinAlgError.
    """
    (_, p, _, _), (low, high) = stack.layout, stack.box()
    diagonal, A = stack.P.diagonal(), stack.matrix[:p]
    if not diagonal.all():
        return None
    x = np.clip(0.0, low, high)
    free, seen = (low < x) & (x < high), set()
    for _ in range(_MAX_STEPS):
        check_deadline(settings.deadline)
        residuals = np.append(stack.P @ x + stack.q, A @ x - stack.rhs[:p])
        step = _solver(stack, np.flatnonzero(free), A, GUESS_RIDGE, settings.deadline)(-residuals)
        x, y = x + step[: len(x)], step[len(x) :]
        gradient = stack.P @ x + stack.q + y @ A
        pulls = (
            np.where(gradient < 0, x < high, x > low) * abs(gradient) / np.sqrt(diagonal) * ~free
        )
        outside = (x < low) | (x > high)
        if not (outside.any() or pulls.any()):
            multipliers = stack.join(y, None, np.where(free, 0.0, -gradient))
            point = certify(stack, x, multipliers, settings)
            answer = finish(stack, point, multipliers != 0, settings, _inverse)
            return answer if answer.decided else None
        # More would make the face singular, where P has a low rank.
        freed = np.argsort(-pulls)[: max(_FIRST_FREED + p, np.count_nonzero(free) // 2)]
        free[freed[pulls[freed] > 0]] = True
        free &= ~outside
        x = np.clip(x, low, high)
        if (state := x[~free].tobytes() + free.tobytes()) in seen:
            break
        seen.add(state)
    return None


def _solver(
    stack: Stack, free: Indices, A: Floats, ridge: float, deadline: float
) -> Callable[[Floats], Floats]:
    """Solves the KKT system of the free variables and the rows A. Vectors have all of x first."""
    n, diagonal, block = stack.layout.n, stack.P.diagonal(), stack.P[free][:, free]
    block.flat[:: len(free) + 1] *= 1 + ridge
    factor = Cholesky(np.ascontiguousarray(block), deadline)
    normals = np.array([factor.forward(row[free]) for row in A]).reshape(len(A), len(free))
    ridges = ridge * (A * A) @ (1 / diagonal) + ~A.any(axis=1)
    inverse = np.linalg.inv(normals @ normals.T + np.diag(ridges))

    def solve(target: Floats) -> Floats:
        step, whitened = np.zeros(len(target)), factor.forward(target[free])
        step[n:] = inverse @ (normals @ whitened - target[n:])
        step[free] = factor.backward(whitened - step[n:] @ normals)
        return step

    return solve


def _inverse(held: HeldRows, deadline: float) -> Inverse:
    stack, roots = held.stack, np.sqrt(held.stack.P.diagonal())
    A, free = stack.matrix[held.rows], np.flatnonzero(held.face.moving[: len(roots)])
    return Inverse(
        _solver(stack, free, A, STATIONARY, deadline), 1 / np.append(roots, abs(A) @ (1 / roots))
    )
