"""Solving on a face when only products with its matrix are at hand."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import abs_max, add, assign, dot
from qpsvm.qp.settings import Settings


class IterativeFace(NamedTuple):
    """Conjugate gradients, scaled by the diagonal and projected onto the equality.

    Block pivoting repeats a solve until the face is tight, so each need only cut the residual by
    `gain`, and takes at most `allowed` products.
    """

    product: Callable[[Floats], Floats]
    diagonal: Floats
    weight: float
    border: Floats
    gain: float
    allowed: int
    settings: Settings

    def move(self, shortfalls: Floats, imbalance: float, leeway: float) -> tuple[Floats, float]:
        product, diagonal, weight, border, gain, allowed, settings = self
        scaling = 1 / (diagonal + weight)
        along = scaling * border / (border @ (scaling * border) or 1.0)
        move, direction, scaled = -imbalance * along, *np.zeros((2, len(border)))
        vectors = (move, shortfalls.copy(), direction, scaled, scaling, along, border)
        size, worst, shift = _advance(*vectors, np.zeros(len(move)), weight, 0.0)
        goal, enough = gain**2 * size, leeway / 2
        for _ in range(allowed):
            if not (size > goal and worst > enough and settings.seconds_left):
                break
            size, worst, absorbed = _advance(*vectors, product(direction), weight, size)
            shift += absorbed
        return move, shift


@compiled
def _advance(
    move: Floats,
    residual: Floats,
    direction: Floats,
    scaled: Floats,
    scaling: Floats,
    along: Floats,
    border: Floats,
    image: Floats,
    weight: float,
    size: float,
) -> tuple[float, float, float]:
    """Step along `direction`, unless `size` is 0, and choose the next.

    Returns the residual's scaled square and largest entry, and what the equality absorbed of it.
    """
    if size:
        add(image, weight, direction)
        length = size / dot(direction, image)
        add(move, length, direction)
        add(residual, -length, image)
    absorbed = dot(along, residual)
    add(residual, -absorbed, border)
    assign(scaled, scaling, residual)
    now = dot(residual, scaled)
    assign(direction, now / size if size else 0.0, direction)
    add(direction, 1.0, scaled)
    return now, abs_max(residual), absorbed
