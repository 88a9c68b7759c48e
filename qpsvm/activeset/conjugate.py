"""Solving on a face when only products with its matrix are at hand."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.qp.settings import Settings


class IterativeFace(NamedTuple):
    """Conjugate gradients, scaled by the diagonal and projected onto the equality.

    Block pivoting repeats a solve until the face is tight, so each need only cut the residual by
    `gain`, or down to the `noise` in the shortfalls, and takes at most `allowed` products.
    """

    product: Callable[[Floats], Floats]
    diagonal: Floats
    weight: float
    border: Floats
    gain: float
    allowed: int
    settings: Settings
    noise: Callable[[], float] = float

    def move(self, shortfalls: Floats, imbalance: float, slack: float) -> tuple[Floats, float]:
        product, diagonal, weight, border, gain, allowed, settings, noise = self
        scaling = 1 / (diagonal + weight)
        along = scaling * border / (border @ (scaling * border) or 1.0)
        move, residual = -imbalance * along, shortfalls.copy()
        direction, shift, size, goal = np.zeros(len(move)), 0.0, 1.0, None
        for _ in range(allowed):
            absorbed = float(along @ residual)
            shift += absorbed
            residual -= absorbed * border
            scaled = scaling * residual
            before, size = size, float(residual @ scaled)
            # A residual's largest entry is a few times its typical one.
            goal = goal or max(gain**2 * size, (max(slack, noise()) / 8) ** 2 * scaling.sum())
            if not size > goal or not settings.seconds_left:
                break
            direction = scaled + (size / before) * direction
            image = product(direction) + weight * direction
            length = size / (direction @ image)
            move += length * direction
            residual -= length * image
        return move, shift
