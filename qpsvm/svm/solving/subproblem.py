"""The SVM on a few of its rows."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Indices, Signs


class Effort(IntEnum):
    """From QUICK on, each step trades speed for accuracy, and is taken when the last one fails."""

    ROUGH = 0  # an answer that only chooses the next rows
    QUICK = 1  # inner products, where they are faster
    CAREFUL = 2  # rows centred on the support, or the inner products of sparse ones
    AGAIN = 3  # the same, from that better answer
    COLD = 4  # single pivots from zero, on unrotated rows


class Pool(NamedTuple):
    """Rows of one class deep inside a soft margin, which stand in as their weighted mean.

    The hinge is convex, so that relaxes the problem, and is exact while they all stay inside.
    """

    rows: Indices
    costs: Floats

    @property
    def shares(self) -> Floats:
        """Each row's weight in the mean."""
        return np.asarray(self.costs / self.costs.sum())


class WorkingSet(NamedTuple):
    """Some rows, then some pools. `signs`, `costs` and `start` have an entry for each of both.

    `targets` are the signed scores that put each on the margin, if those are not 1.
    """

    rows: Indices
    pools: tuple[Pool, ...]
    signs: Signs
    costs: Floats
    start: Floats | None
    targets: Floats | None = None

    def with_ballast(self, excess: float) -> "WorkingSet":
        """With a last row that always rests at its cost, and so adds `excess` to Σαy.

        Its features must be 0.
        """
        assert self.start is not None
        assert self.targets is not None
        return self._replace(
            signs=np.append(self.signs, np.int8(np.sign(excess))),
            costs=np.append(self.costs, abs(excess)),
            start=np.append(self.start, abs(excess)),
            targets=np.append(self.targets, 100 * (1 + abs(self.targets).max())),
        )

    def spread(self, multipliers: Floats) -> tuple[Indices, Floats]:
        """The sorted rows of the data that have a positive multiplier, and those multipliers."""
        rows, alpha = self.rows, multipliers[: len(self.rows)]
        if self.pools:
            filled = multipliers[len(rows) :] / self.costs[len(rows) :]
            pooled = (part * pool.costs for pool, part in zip(self.pools, filled, strict=True))
            alpha = np.concatenate([alpha, *pooled])
            rows = np.concatenate([rows, *(pool.rows for pool in self.pools)])
            order = np.argsort(rows, kind="stable")
            rows, alpha = rows[order], alpha[order]
        positive = alpha > 0
        return rows[positive], alpha[positive]


def rows_for_gram(free: int, before: int, count: int) -> float:
    """How many of `count` rows to keep when each costs a line of inner products.

    `before` rows had `free` on the margin. That number grows about as the square root of the rows.
    """
    return max(2.2 * math.sqrt(count / before), 2.7) * free
