"""The face of a stack on which some rows hold with equality. Its bounds fix variables outright."""

import numpy as np

from qpsvm.arrays import Array, Floats, Indices
from qpsvm.compiled.twofold import affine
from qpsvm.qp.exact.face import Face, Refined
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import TWOFOLD_NOISE


class HeldRows:
    """The equalities and the rows in `mask`. Of two opposite bounds, `multipliers` picks one.

    Attributes
    ----------
    mask : bool array
    rows : int array
        The held rows that are not bounds. Their multipliers follow x in the face's vectors.
    face : Face
    constants : array
        q, then minus those rows' right-hand sides.
    """

    def __init__(self, stack: Stack, mask: Array, multipliers: Floats) -> None:
        n, ub, lb, G = stack.layout
        self.stack, self.mask = stack, holdable(stack, mask)
        self.rows = general_rows(stack, self.mask)
        self._sides, (self._lb, self._ub) = np.zeros(n), stack.box()
        if ub < G:
            at_ub, at_lb = self.mask[ub:lb], self.mask[lb:G]
            if len(at_ub) and len(at_lb):
                at_ub &= ~(at_lb & (multipliers[ub:lb] < multipliers[lb:G]))
                at_lb &= ~at_ub
            self._sides[: lb - ub] += at_ub
            self._sides[: G - lb] -= at_lb
        self.face = Face(stack.P, stack.matrix[self.rows], self._sides != 0)
        self.constants = np.concatenate([stack.q, -stack.rhs[self.rows]])

    def pack(self, x: Floats, multipliers: Floats) -> Floats:
        """A start for the face, with x on the held bounds."""
        on_bounds = np.where(self._sides > 0, self._ub, np.where(self._sides < 0, self._lb, x))
        return np.concatenate([on_bounds, multipliers[self.rows]])

    def multipliers(self, values: Floats, forces: Floats) -> Floats:
        """One for each row of the stack. The bounds take up the `forces` on their variables."""
        n, ub, lb, G = self.stack.layout
        multipliers = np.zeros(self.stack.count)
        multipliers[self.rows] = values[n:]
        if ub < G:
            forces, pinned = forces[:n], (self._lb == self._ub) & (self._sides != 0)
            sides = np.where(pinned, -forces, self._sides)
            multipliers[ub:lb] = np.where(sides > 0, -forces, 0.0)[: lb - ub]
            multipliers[lb:G] = np.where(sides < 0, forces, 0.0)[: G - lb]
        return multipliers

    def objective(self, found: Refined) -> float:
        """The Lagrangian, which feels only the square of an error in the solution."""
        factors = np.concatenate([found.residuals.values, found.residuals.tails, self.constants])
        values, tails = (np.concatenate([part] * 3) for part in (found.values, found.tails))
        twice = float(affine(factors[None], values, None, tails).values[0])
        return (
            twice / 2
            if abs(twice) > TWOFOLD_NOISE * abs(found.values) @ found.residuals.terms
            else 0.0
        )


def holdable(stack: Stack, mask: Array) -> Array:
    """`mask` with the equalities, and without the rows that are all zeros or have no bound."""
    mask = mask & (stack.rhs < np.inf)
    mask[: stack.layout.ub] = True
    return mask & (stack.norms > 0)


def general_rows(stack: Stack, mask: Array) -> Indices:
    """The rows in `mask` that are not bounds."""
    rows = mask.nonzero()[0]
    return rows[(rows < stack.layout.ub) | (rows >= stack.layout.G)]
