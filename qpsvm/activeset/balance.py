"""Restoring the equality that an intercept puts on the multipliers."""

import math

from qpsvm.arrays import Floats
from qpsvm.compiled.jit import kernel
from qpsvm.compiled.simd import abs_dot, dot
from qpsvm.tolerances import IMBALANCE


def balanced(multipliers: Floats, border: Floats, upper: Floats) -> Floats:
    """Multipliers in [0, upper], moved until border·multipliers = 0.

    Those on a bound move last: freeing one that belongs there throws the next step far off.
    """
    moved = multipliers.copy()
    balance(moved, border, upper)
    return moved


@kernel
def balance(multipliers: Floats, border: Floats, upper: Floats) -> None:
    """`balanced`, in place."""
    imbalance, can_fall, can_rise = dot(border, multipliers), 0.0, 0.0
    noise, sense = IMBALANCE * abs_dot(border, multipliers), math.copysign(1.0, imbalance)
    for i in range(len(border)):
        if 0 < multipliers[i] < upper[i]:
            can_fall += max(sense * border[i], 0.0) * multipliers[i]
            can_rise += max(-sense * border[i], 0.0) * min(
                upper[i] - multipliers[i], multipliers[i]
            )
    fall = min(abs(imbalance), can_fall)
    rise = min(abs(imbalance) - fall, can_rise)
    excess = abs(imbalance) - fall - rise
    for i in range(len(border)):
        weight, now = sense * border[i], multipliers[i]
        if 0 < now < upper[i] and weight > 0 and fall > 0:
            multipliers[i] *= 1 - fall / can_fall
        elif 0 < now < upper[i] and weight < 0 and rise > 0:
            multipliers[i] += rise / can_rise * min(upper[i] - now, now)
        elif now > 0 and weight > 0 and excess > noise:
            multipliers[i] *= 1 - min(excess / (weight * now), 1.0)
            excess -= weight * now
