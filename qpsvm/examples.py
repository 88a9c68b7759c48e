"""Small problems to try, which need no file. Each function returns X and y."""

from collections.abc import Callable

import numpy as np

from qpsvm.arrays import Array, Floats

Example = tuple[Floats, Array]


def eight_points() -> Example:
    """Four points a side. Rows 0, 1 and 4 fix w = (1/2, 1/2) and b = −3, so the margin is √2."""
    X = np.array([[1, 3], [3, 1], [1, 1], [0, 2], [4, 4], [5, 6], [6, 4], [4, 7]], np.float64)
    return X, np.repeat([-1, 1], 4)


def blobs() -> Example:
    """Two clouds in the plane with a street between them."""
    return _clouds(40, np.array([2.4, 1.3]))


def overlap() -> Example:
    """Two clouds that overlap, so that only a soft margin exists."""
    return _clouds(40, np.array([1.1, 0.6]))


def wide() -> Example:
    """Two clouds with far more features than points."""
    return _clouds(30, np.full(500, 0.1))


def xor() -> Example:
    """The corners of a square. The two classes are its diagonals, which cross."""
    return np.array([[0.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, 0.0]]), np.repeat([-1, 1], 2)


def rings() -> Example:
    """One ring inside another, which takes a kernel to separate."""
    random, y = np.random.default_rng(0), np.repeat([-1, 1], 60)
    angles = random.uniform(0, 2 * np.pi, len(y))
    radii = np.where(y > 0, 2.5, 1.0) + random.normal(0, 0.2, len(y))
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), y


def _clouds(size: int, shift: Floats) -> Example:
    y = np.repeat([-1, 1], size)
    return np.random.default_rng(3).normal(size=(len(y), len(shift))) + y[:, None] * shift, y


EXAMPLES: dict[str, Callable[[], Example]] = {
    "eight-points": eight_points,
    "blobs": blobs,
    "overlap": overlap,
    "wide": wide,
    "xor": xor,
    "rings": rings,
}
