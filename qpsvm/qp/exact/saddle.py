"""Telling a minimum from a saddle, where rounding has left P slightly indefinite."""

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.qp.curvature import is_definite, rounding_ridge
from qpsvm.qp.scaling import scaled
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import HELD_WEIGHT


def has_nothing_lower(
    stack: Stack, x: Floats, multipliers: Floats, allowed: float, deadline: float
) -> bool:
    """Whether no feasible point beats the KKT point x by more than `allowed`.

    Leaving a bound costs its multiplier, which across the whole box outweighs some downward curve.
    Rows with no far side are taken to stay tight, so beyond those the proof is only local.
    """
    if stack.is_convex(deadline):
        return True
    (_, ub, _, G), (low, high), diagonal = stack.layout, stack.box(), stack.P.diagonal()
    pushes, widths = abs(stack.layout.split(multipliers)[2]), high - low
    within_box = 2 * pushes / widths + 2 * allowed / len(x) / np.maximum(high - x, x - low) ** 2
    ridge = rounding_ridge(stack.P)
    within_box -= ridge  # A wide box magnifies the curve that the factor's rounding could hide.
    otherwise = ridge + HELD_WEIGHT * diagonal * ((pushes > 0) | (widths == 0))
    shifts = np.where((widths > 0) & (widths < np.inf) & (diagonal > 0), within_box, otherwise)
    rows = stack.matrix[np.r_[:ub, G + np.flatnonzero(multipliers[G:])]]
    lengths = abs(rows) @ np.where(diagonal > 0, diagonal**-0.5, 0.0)
    # A row that a flat variable can keep tight holds no curved one.
    holds = (lengths > 0) & (abs(rows) @ ((diagonal == 0) & (pushes == 0)) == 0)
    rows = scaled(rows, np.where(holds, HELD_WEIGHT**0.5 / lengths, 0.0), 1.0 * (diagonal > 0))
    return is_definite(stack.P + rows.T @ rows, shifts, deadline)
