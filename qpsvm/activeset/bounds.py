"""Dense problems with only bounds and a few equalities, where a bound simply fixes its variable.

Most such variables end on a bound, and each would cost the pivot loop a row of its factor. Here
whole blocks change sides at once, and only the free ones are factored.
"""

import numpy as np

from qpsvm.arrays import Floats, Indices
from qpsvm.blocked.panels import check_deadline
from qpsvm.qp.certificate import certify, quietly
from qpsvm.qp.exact.finish import finish
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import GUESS_RIDGE

_MAX_STEPS, _FIRST_FREED = 40, 16


@quietly
def solve_by_blocks(stack: Stack, settings: Settings) -> Answer | None:
    """The exact finish on the face where block steps end, if they do. May raise OutOfTime."""
    (_, p, _, _), (low, high) = stack.layout, stack.box()
    diagonal, A = stack.P.diagonal(), stack.matrix[:p]
    if not diagonal.all():
        return None
    x = np.clip(0.0, low, high)
    free, seen = (low < x) & (x < high), set()
    for _ in range(_MAX_STEPS):
        check_deadline(settings.deadline)
        y = _step(stack, x, np.flatnonzero(free), diagonal)
        gradient = stack.P @ x + stack.q + y @ A
        pulls = (
            np.where(gradient < 0, x < high, x > low) * abs(gradient) / np.sqrt(diagonal) * ~free
        )
        outside = (x < low) | (x > high)
        if not (outside.any() or pulls.any()):
            multipliers = stack.join(y, None, np.where(free, 0.0, -gradient))
            answer = finish(
                stack, certify(stack, x, multipliers, settings), multipliers != 0, settings
            )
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


def _step(stack: Stack, x: Floats, free: Indices, diagonal: Floats) -> Floats:
    """Move the free entries of x to their optimum, and return the equalities' multipliers."""
    A, size = stack.matrix[: stack.layout.ub], len(free)
    rows, kkt = stack.P[free], np.zeros((size + len(A),) * 2)
    kkt[:size, :size], kkt[size:, :size], kkt[:size, size:] = (
        rows[:, free],
        A[:, free],
        A[:, free].T,
    )
    ridges = np.append(diagonal[free], -(A * A) @ (1 / diagonal) - ~A.any(axis=1))
    kkt.flat[:: len(kkt) + 1] += GUESS_RIDGE * ridges
    step = np.linalg.solve(kkt, np.append(-stack.q[free] - rows @ x, stack.rhs[: len(A)] - A @ x))
    x[free] += step[:size]
    return np.asarray(step[size:])
