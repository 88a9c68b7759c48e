"""Guessing the multipliers of a large cold QP, where that is quicker than pivoting to them."""

import numpy as np

from qpsvm.activeset.interior import interior_guess
from qpsvm.activeset.reduction.ranked_guess import MAX_STEPS, WORTHWHILE, RankedGuess
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Floats
from qpsvm.blocked.panels import OutOfTime
from qpsvm.qp.settings import Settings
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import FAR_BOUND, NULL_VALUE

# An interior point pays from this many variables, if G has more rows than that. Past this many
# multiply-adds, one of its steps would hold up Ctrl-C.
_FEWEST_VARIABLES, _MOST_WORK = 80, 3e10
# It expects slacks near 1, and in a proximal metric they are this far below the targets.
_LARGEST_TARGET = 1e5


def may_pay(stack: Stack, exact: bool, settings: Settings) -> bool:
    """Whether to try a guess, in an `exact` metric or a proximal one."""
    n, count = stack.layout.n, stack.count
    if exact:
        is_large = n >= WORTHWHILE
    else:
        is_large = _FEWEST_VARIABLES <= n < count - stack.layout.G and count * n * n <= _MOST_WORK
    return is_large and not settings.limit_reached(MAX_STEPS)


def guess_multipliers(dual: Dual, exact: bool, settings: Settings) -> tuple[Floats | None, int]:
    """Multipliers at or near the optimum, or None; and the steps taken."""
    if not exact:  # Splitting crawls along flat directions.
        try:
            return _from_interior(dual, settings)
        except OutOfTime:
            return None, 0
    guess = RankedGuess(dual, settings)
    return guess.multipliers, guess.steps


def _from_interior(dual: Dual, settings: Settings) -> tuple[Floats | None, int]:
    """Follow the central path inside the subspace that the equalities leave."""
    equality = dual.lower < 0
    if not np.isfinite(dual.rows).all():
        return None, 0
    left, values, right = np.linalg.svd(dual.rows[equality])
    rank = np.count_nonzero(values > NULL_VALUE)
    inverse = right[:rank].T / values[:rank] @ left[:, :rank].T
    base = inverse @ dual.targets[equality]
    targets = np.where(equality, -np.inf, dual.targets - dual.rows @ base)
    worst = targets.max()
    if rank == len(right) or not 0 < worst < np.inf:
        return None, 0
    near, scale = targets > -FAR_BOUND * worst, _LARGEST_TARGET / worst
    rows, bounds = dual.rows[near] @ right[rank:].T, (dual.lower[near], dual.upper[near])
    found, steps = interior_guess(Dual(rows, scale * targets[near], *bounds, False, 0.0), settings)
    if found is None:
        return None, steps
    multipliers = np.zeros(len(near))
    multipliers[near] = found / scale
    multipliers[equality] = (base - multipliers @ dual.rows) @ inverse
    return multipliers, steps
