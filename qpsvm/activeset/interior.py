"""An interior-point guess at the multipliers, for the pivot loop to finish.

Its step count hardly depends on the number of rows or on their scaling, which suits tall problems
where thousands of multipliers end on their upper bound, or where the optimum is a vertex.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from qpsvm.activeset.state import Dual, has_intercept
from qpsvm.arrays import Floats
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.blocked.panels import inner_products
from qpsvm.qp.settings import Settings
from qpsvm.tolerances import EPS, INTERIOR_CALM_GAP, INTERIOR_GAP, ROUNDING

_MAX_STEPS = 80
_STEP_FRACTION = 0.99
# The pivot loop moves this many rows in less time than a step takes.
_FEW_CHANGES = 4
# Multipliers times the mean squared row: where they start, since shrinking is much quicker than
# growing, and where they are taken to be running off to infinity.
_START, _DIVERGED = 1e8, 1e20
# A row is settled when its score is this many Newton steps from its target. Settled rows leave the
# path together, once they make up this share of it.
_SETTLED_STEPS, _SETTLED_SHARE = 1.4, 0.25

# The changes in the point, the scores, the rooms and the prices.
_Step = tuple[Floats, Floats, Floats, Floats]


def interior_guess(dual: Dual[Floats], settings: Settings) -> tuple[Floats | None, int]:
    """Multipliers near the optimum, most on a bound, or None if there is none; and the steps taken.

    The lower bounds must be 0, and the upper bounds all finite or all infinite.
    """
    path = _Path(dual, settings.deadline)
    steps = 0
    with suppress(np.linalg.LinAlgError):
        path.lift_prices()
        while steps < _MAX_STEPS and not (path.ended or settings.limit_reached(steps)):
            path.advance()
            steps += 1
    return None if path.diverged else path.rounded(), steps


class _Path:
    """Mehrotra's predictor and corrector, on the rows that have yet to settle.

    `rooms` has a line for each finite bound, with the multipliers' distances from it. `prices` has
    the bounds' own multipliers: the rows' surpluses, then their hinge slacks.
    """

    def __init__(self, dual: Dual[Floats], deadline: float) -> None:
        count, width = dual.rows.shape
        self.rows, self.upper, self.live = dual.rows, dual.upper, np.arange(count)
        self.shortfalls = dual.targets.copy()
        self.multipliers, self.settled_sum = np.zeros(count), np.zeros(width)
        self.point, self.penalised = np.zeros(width), np.ones(width)
        self.penalised[-1] = not has_intercept(dual)
        self.scale = float(np.vdot(dual.rows, dual.rows)) / count
        typical = np.minimum(dual.upper / 2, _START / self.scale)
        bounded = np.isfinite(dual.upper[0])
        self.rooms = np.stack([typical, dual.upper - typical]) if bounded else typical[None]
        self.senses = np.array([1.0, -1.0])[: len(self.rooms)]
        self.prices = typical / self.rooms
        self.closing = np.zeros(self.rooms.shape, bool)
        self.scaled, self.deadline = np.empty_like(dual.rows), deadline
        self.infeasibility, self.goal = 1.0, INTERIOR_GAP

    @property
    def diverged(self) -> bool:
        ceiling = _DIVERGED / self.scale if len(self.rooms) == 1 else np.inf
        return not self.rooms[0].max() < ceiling

    @property
    def gap(self) -> float:
        """The duality gap, as a typical error in a score."""
        return float(np.vdot(self.rooms, self.prices) / self.rooms[0].sum())

    @property
    def ended(self) -> bool:
        return self.diverged or max(self.gap, self.infeasibility) <= self.goal

    def lift_prices(self) -> None:
        """Raise the prices to the size that a full Newton step asks of them."""
        point, scores, _, change = self._linearise()(-self.rooms * self.prices)
        wanted = self.prices + change
        self.point += point
        self.shortfalls -= scores
        self.prices += np.maximum(wanted, 0) + np.abs(wanted).mean() * self.rooms[0] / self.rooms

    def advance(self) -> None:
        solve = self._linearise()
        products = self.rooms * self.prices
        _, ahead, rooms, prices = solve(-products)
        length = min(1.0, self._reach(rooms, prices))
        predicted = np.vdot(self.rooms + length * rooms, self.prices + length * prices)
        centre = products.mean() * (predicted / products.sum()) ** 3
        point, scores, rooms, prices = solve(centre - products - rooms * prices)
        length = min(1.0, _STEP_FRACTION * self._reach(rooms, prices))
        # A bound is active where its room is falling faster than its price.
        before, self.closing = self.closing, rooms * self.prices < prices * self.rooms
        calm = np.count_nonzero(before != self.closing) <= _FEW_CHANGES
        self.goal = INTERIOR_CALM_GAP if calm else INTERIOR_GAP
        self.point += length * point
        self.shortfalls -= length * scores
        self.rooms += length * rooms
        self.prices += length * prices
        self.infeasibility *= 1 - length
        self._shed(np.maximum(np.abs(ahead), np.abs(scores)))

    def _linearise(self) -> Callable[[Floats], _Step]:
        """Factor the Newton system. The result maps changes in rooms × prices to a step."""
        rows, senses = self.rows, self.senses
        inverse_rooms = 1 / self.rooms
        stiffness = self.prices * inverse_rooms
        weights = 1 / stiffness.sum(axis=0)
        scaled = np.multiply(rows, np.sqrt(weights)[:, None], self.scaled[: len(rows)])
        normal = inner_products(scaled.T, self.deadline)
        normal.flat[:: len(normal) + 1] += self.penalised + ROUNDING * normal.diagonal()
        factor = Cholesky(normal, self.deadline)
        residuals = self.shortfalls + senses @ self.prices
        constant = self.settled_sum - self.penalised * self.point

        def solve(change: Floats) -> _Step:
            relative = change * inverse_rooms
            pull = weights * (residuals + senses @ relative)
            point = factor.backward(factor.forward((self.rooms[0] + pull) @ rows + constant))
            scores = rows @ point
            rooms = senses[:, None] * (pull - weights * scores)
            return point, scores, rooms, relative - stiffness * rooms

        return solve

    def _reach(self, rooms: Floats, prices: Floats) -> float:
        """How far a step can go with every room and price still positive."""
        fastest = -min((rooms / self.rooms).min(), (prices / self.prices).min())
        return float(1 / max(fastest, EPS))

    def _shed(self, movement: Floats) -> None:
        """Put rows far from their targets on their bounds. The pivot loop mends any mistake."""
        count, fewest = len(self.rows), 2 * self.rows.shape[1]
        if fewest > (1 - _SETTLED_SHARE) * count:
            return
        full = self.shortfalls > 0
        closes = np.where(full, self.closing[-1] & (len(self.rooms) == 2), self.closing[0])
        unrest = _SETTLED_STEPS * (movement + movement.mean()) + self.gap / 2
        certainty = closes * np.abs(self.shortfalls) / unrest
        if np.count_nonzero(certainty > 1) < _SETTLED_SHARE * count:
            return
        settled = certainty > max(1.0, np.partition(certainty, fewest)[fewest])
        kept, fixed = np.flatnonzero(~settled), np.where(settled & full, self.upper, 0.0)
        self.multipliers[self.live] = fixed
        self.settled_sum += fixed @ self.rows
        self.rows, self.upper, self.live = self.rows[kept], self.upper[kept], self.live[kept]
        self.shortfalls = self.shortfalls[kept]
        self.rooms, self.prices, self.closing = (
            lines.take(kept, axis=1) for lines in (self.rooms, self.prices, self.closing)
        )

    def rounded(self) -> Floats:
        live = np.where(self.closing[0], 0.0, np.minimum(self.rooms[0], self.upper))
        if len(self.rooms) == 2:
            full = self.closing[1] & (self.rooms[1] < self.rooms[0])
            live[full] = self.upper[full]
        self.multipliers[self.live] = live
        return self.multipliers
