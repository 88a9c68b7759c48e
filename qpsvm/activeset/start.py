"""Making any multipliers feasible, and starting the pivot loop from them."""

import math

from qpsvm.activeset.state import WAITING, Dual, unpack
from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import abs_dot, abs_sum, add, dot, fill
from qpsvm.tolerances import IMBALANCE, NEGLIGIBLE_MULTIPLIER, SNAPPED_COST, WILD_START


@compiled
def start_at(start: Floats, dual: Dual[Floats], floats: Floats, integers: Indices) -> None:
    """Move a cold state to `start`, made feasible, unless it is wild. Lower bounds must be 0."""
    state = unpack(floats, integers)
    multipliers = state.multipliers[: len(start)]
    for i in range(len(start)):
        multipliers[i] = min(max(start[i], 0.0), dual.upper[i])
    snap_to_bounds(multipliers, dual.upper)
    balance(multipliers, dual.border, dual.upper)
    for i in range(len(start)):
        if multipliers[i] > 0:
            add(state.point, multipliers[i], dual.rows[i])
    if not dot(state.point, state.point) < WILD_START * dot(multipliers, dual.targets):
        fill(state.point, 0.0)
        fill(multipliers, 0.0)
    for i in range(len(start)):
        state.places[i] = WAITING * (0 < multipliers[i] < dual.upper[i])


@compiled
def snap_to_bounds(multipliers: Floats, costs: Floats) -> None:
    """Put each multiplier that is within rounding of a bound on it."""
    total = abs_sum(multipliers)
    for i in range(len(multipliers)):
        negligible = min(NEGLIGIBLE_MULTIPLIER * total, SNAPPED_COST * costs[i])
        if multipliers[i] <= negligible:
            multipliers[i] = 0.0
        elif multipliers[i] >= costs[i] - negligible:
            multipliers[i] = costs[i]


def balanced(multipliers: Floats, border: Floats, upper: Floats) -> Floats:
    """Multipliers in [0, upper], moved until border·multipliers = 0.

    Those on a bound move last: freeing one that belongs there throws the next step far off.
    """
    moved = multipliers.copy()
    balance(moved, border, upper)
    return moved


@compiled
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
