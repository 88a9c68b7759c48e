"""The dual's matrix Q, as block pivoting sees it."""

from typing import Protocol

import numpy as np

from qpsvm.activeset.state import Dual
from qpsvm.arrays import Floats, Indices


class Face(Protocol):
    """The proximal Newton system on some rows, with H = Q[face, face] + weight·I."""

    def move(self, shortfalls: Floats, imbalance: float, leeway: float) -> tuple[Floats, float]:
        """Minimise ½xᵀHx − shortfalls·x with border·x = −imbalance; give x and that multiplier.

        The imbalance is only rounding. Shortfalls of `leeway` may remain.
        """


class Geometry(Protocol):
    """Rows that are known by their inner products, Q.

    `first_weight` is the proximal weight to begin with, relative to the mean of the diagonal.
    `patience` is how many block steps may fall short before another method would be quicker.
    """

    diagonal: Floats
    first_weight: float
    patience: int

    def times(self, weights: Floats) -> Floats:
        """Q·weights."""

    def descend(
        self, dual: "Dual[Geometry]", start: Floats, shortfalls: Floats, goal: float, brief: bool
    ) -> Floats:
        """Descend cheaply from a feasible start, aiming to leave no violation above `goal`."""

    def face(self, rows: Indices, weight: float, border: Floats) -> Face:
        """Prepare to solve on `rows`. Earlier faces lapse. May raise `LinAlgError`."""


def violations(dual: Dual[Geometry], multipliers: Floats, shortfalls: Floats) -> Floats:
    """The part of each shortfall that its multiplier is free to mend."""
    return np.maximum(shortfalls * (multipliers < dual.upper), -shortfalls * (multipliers > 0))


def fitted_shift(dual: Dual[Geometry], multipliers: Floats, shortfalls: Floats) -> float:
    """The equality's multiplier that leaves as many rows wanting to raise it as to lower it."""
    if not dual.border.any():
        return 0.0
    wanted = shortfalls / dual.border
    may_rise, may_fall = multipliers < dual.upper, multipliers > 0
    floors = wanted[np.where(dual.border > 0, may_rise, may_fall)]
    ceilings = wanted[np.where(dual.border > 0, may_fall, may_rise)]
    both = np.concatenate([floors, ceilings])
    rank = min(len(floors), len(both) - 1)
    return float(np.partition(both, rank)[rank])
