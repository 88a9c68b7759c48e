"""Coordinate descent: a cheap guess at which multipliers end on a bound."""

import numpy as np

from qpsvm.activeset.block import GramDual
from qpsvm.arrays import Floats
from qpsvm.qp.settings import Settings

# All rows are visited once in this many sweeps. The others visit only those off their bounds.
_FULL_SWEEP_EVERY = 4
_MAX_SWEEPS = 29
# Stop when a full sweep moves this share of the free rows, or fewer, on or off a bound.
_SETTLED = 0.03


def descend(dual: GramDual, settings: Settings, start: Floats | None) -> tuple[Floats, int]:
    """Multipliers near the optimum, and the sweeps taken.

    Q must include border·borderᵀ. That penalises the equality, and its multiplier is updated after
    each sweep, as in the method of multipliers.
    """
    geometry, count = dual.geometry, len(dual.targets)
    multipliers = np.zeros(count) if start is None else np.clip(start, dual.lower, dual.upper)
    image = geometry.image(multipliers)
    box = np.stack([dual.targets, dual.lower, dual.upper, geometry.diagonal])
    free = (multipliers > dual.lower) & (multipliers < dual.upper)
    if dual.border is not None and free.any():
        border, shortfalls = dual.border[free], (dual.targets - geometry.times(multipliers))[free]
        box[0] -= (border @ shortfalls) / (border @ border) * dual.border
    random = np.random.default_rng(0)
    sweeps = 0
    while sweeps < _MAX_SWEEPS and not settings.limit_reached(sweeps):
        full = sweeps % _FULL_SWEEP_EVERY == 0
        order = random.permutation(count if full else np.flatnonzero(free))
        geometry.sweep(order, box, multipliers, image)
        sweeps += 1
        if dual.border is not None:
            box[0] -= (dual.border @ multipliers) * dual.border
        if full:
            before, free = free, (multipliers > dual.lower) & (multipliers < dual.upper)
            if sweeps > 1 and np.count_nonzero(free != before) <= _SETTLED * np.count_nonzero(free):
                break
    return multipliers, sweeps
