"""An interior-point guess at the multipliers, for the pivot loop to finish.

Its step count hardly depends on the number of rows or on their scaling, which suits tall problems
where thousands of multipliers end on their upper bound, or where the optimum is a vertex.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from qpsvm.activeset.geometry import cholesky_solver
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Floats
from qpsvm.qp.settings import Settings
from qpsvm.tolerances import EPS, INTERIOR_GAP, ROUNDING

_MAX_STEPS = 80
_STEP_FRACTION = 0.99
# Multipliers times the mean squared row: where they start, since shrinking is much quicker than
# growing, and where they are taken to be running off to infinity.
_START, _DIVERGED = 1e8, 1e20

# The changes in the point, the rooms and the prices.
_Step = tuple[Floats, Floats, Floats]


def interior_guess(dual: Dual, settings: Settings) -> tuple[Floats | None, int]:
    """Multipliers near the optimum, most on a bound, or None if there is none; and the steps taken.

    The lower bounds must be 0, and the upper bounds all finite or all infinite.
    """
    path = _Path(dual)
    steps = 0
    with suppress(np.linalg.LinAlgError):
        path.lift_prices()
        while steps < _MAX_STEPS and not (path.ended or settings.limit_reached(steps)):
            path.advance()
            steps += 1
    return None if path.diverged else path.rounded(), steps


class _Path:
    """Mehrotra's predictor and corrector.

    `rooms` has a line for each finite bound, with the multipliers' distances from it. `prices` has
    the bounds' own multipliers: the rows' surpluses, then their hinge slacks.
    """

    def __init__(self, dual: Dual) -> None:
        self.dual = dual
        rows = dual.rows
        self.point = np.zeros(rows.shape[1])
        self.penalised = np.ones(rows.shape[1])
        self.penalised[-1] = not dual.intercept
        self.scale = float(np.vdot(rows, rows)) / len(rows)
        typical = np.minimum(dual.upper / 2, _START / self.scale)
        bounded = np.isfinite(dual.upper[0])
        self.rooms = np.stack([typical, dual.upper - typical]) if bounded else typical[None]
        self.senses = np.array([[1.0], [-1.0]])[: len(self.rooms)]
        self.prices = typical / self.rooms
        self.leaving = np.zeros(self.rooms.shape, bool)
        self.scaled = np.empty_like(rows)
        self.infeasibility = 1.0

    @property
    def diverged(self) -> bool:
        ceiling = _DIVERGED / self.scale if len(self.rooms) == 1 else np.inf
        return not self.rooms[0].max() < ceiling

    @property
    def ended(self) -> bool:
        gap = np.vdot(self.rooms, self.prices) / self.rooms[0].sum()
        return self.diverged or max(gap, self.infeasibility) <= INTERIOR_GAP

    def lift_prices(self) -> None:
        """Raise the prices to the size that a full Newton step asks of them."""
        point, _, change = self._linearise()(-self.rooms * self.prices)
        wanted = self.prices + change
        self.point += point
        self.prices += np.maximum(wanted, 0) + np.abs(wanted).mean() * self.rooms[0] / self.rooms

    def advance(self) -> None:
        solve = self._linearise()
        products = self.rooms * self.prices
        _, rooms, prices = solve(-products)
        length = min(1.0, self._reach(rooms, prices))
        predicted = np.vdot(self.rooms + length * rooms, self.prices + length * prices)
        centre = products.mean() * (predicted / products.sum()) ** 3
        point, rooms, prices = solve(centre - products - rooms * prices)
        length = min(1.0, _STEP_FRACTION * self._reach(rooms, prices))
        # A bound is active where its room is falling faster than its price.
        self.leaving = rooms * self.prices < prices * self.rooms
        self.point += length * point
        self.rooms += length * rooms
        self.prices += length * prices
        self.infeasibility *= 1 - length

    def _linearise(self) -> Callable[[Floats], _Step]:
        """Factor the Newton system. The result maps changes in rooms × prices to a step."""
        rows, senses = self.dual.rows, self.senses
        inverse_rooms = 1 / self.rooms
        weights = 1 / (self.prices * inverse_rooms).sum(axis=0)
        np.multiply(rows, np.sqrt(weights)[:, None], out=self.scaled)
        normal = self.scaled.T @ self.scaled
        normal.flat[:: len(normal) + 1] += self.penalised + ROUNDING * normal.diagonal()
        solve_normal = cholesky_solver(normal)
        shortfalls = self.dual.targets - rows @ self.point + senses[:, 0] @ self.prices

        def solve(change: Floats) -> _Step:
            relative = change * inverse_rooms
            pull = weights * (shortfalls + senses[:, 0] @ relative)
            point = solve_normal((self.rooms[0] + pull) @ rows - self.penalised * self.point)
            rooms = senses * (pull - weights * (rows @ point))
            return point, rooms, relative - self.prices * inverse_rooms * rooms

        return solve

    def _reach(self, rooms: Floats, prices: Floats) -> float:
        """How far a step can go with every room and price still positive."""
        fastest = -min((rooms / self.rooms).min(), (prices / self.prices).min())
        return float(1 / max(fastest, EPS))

    def rounded(self) -> Floats:
        multipliers = np.where(self.leaving[0], 0.0, np.minimum(self.rooms[0], self.dual.upper))
        if len(self.rooms) == 2:
            full = self.leaving[1] & (self.rooms[1] < self.rooms[0])
            multipliers[full] = self.dual.upper[full]
        return multipliers
