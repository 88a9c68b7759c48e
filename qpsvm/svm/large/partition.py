"""What a soft margin's pass does with a chunk: hold the rows near the margin, and sum the rest."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Array, Floats, Indices, Matrix, Signs
from qpsvm.errors import InputError
from qpsvm.svm.data.source import finite_scores, rows_of
from qpsvm.svm.fitted.hyperplane import Hyperplane, weighted_sum
from qpsvm.svm.large.census import Chunk, stacked
from qpsvm.svm.losses.squared_hinge import moments_of
from qpsvm.svm.proof.doubt import score_doubt

# A row is clear of the margin, deep inside it, on it with too many others to hold, or held.
CLEAR, INSIDE, TIED, HELD = range(4)
_GOLDEN = (5**0.5 - 1) / 2


class Held(NamedTuple):
    """Rows by their global numbers. A row's slot is twice its zone, and 1 more if positive."""

    numbers: Indices
    X: Matrix
    signs: Signs
    costs: Floats
    slots: Array

    def part(self, at: Indices) -> "Held":
        """Some of the rows."""
        return Held(
            self.numbers[at], rows_of(self.X, at), self.signs[at], self.costs[at], self.slots[at]
        )


class Sums(NamedTuple):
    """Of some weights, of the centred rows times those, and of the same in magnitudes."""

    total: float
    vector: Floats
    terms: Floats

    def plus(self, other: "Sums", sign: float = 1.0) -> "Sums":
        """With other rows added, or taken away."""
        vector = self.vector + sign * other.vector
        return Sums(self.total + sign * other.total, vector, self.terms + other.terms)


class Finding(NamedTuple):
    """A pass over some chunks.

    `held` are the rows to hold, or in a check those that are wrongly placed. There are `wanted` of
    them, and none is sent if that is too many. `pools` are by slot, and weighed by cost. For the
    squared hinge `moments` stand for those, and a check's `pools` are by class and multiplier.
    `first_loss` is that of the partition's plane, and the rest are a candidate's.
    """

    held: Held
    wanted: int
    pools: dict[int, Sums]
    moments: Floats | float
    first_loss: float
    loss: float = 0.0
    support_size: int = 0
    doubt: float = 0.0


class Partition(NamedTuple):
    """Zones about a `plane`: the rows within `band` of the margin are held, or a `share` of them.

    Of each class only a part is `sampled`. `signs` are by class too, with 0 for one left out.
    """

    plane: Hyperplane
    band: float
    share: float
    signs: Signs
    sampled: Floats
    C: float
    is_squared: bool
    is_pooled: bool

    def place(self, first: int, chunk: Chunk, codes: Indices) -> tuple[Held, Floats]:
        """The rows of a chunk that count, and their signed scores. It begins at row `first`."""
        numbers, sampled = first + np.arange(len(codes)), self.sampled[codes]
        with np.errstate(over="ignore"):
            costs = self.C * (1.0 if chunk.weights is None else chunk.weights) / sampled
        if not costs.max(initial=0.0) < np.inf:
            raise InputError("C × sample_weight overflows; use a smaller C")
        draws = numbers * _GOLDEN
        draws -= np.floor(draws)
        rows = Held(numbers, chunk.X, self.signs[codes], costs, draws / sampled)
        if not (counts := (rows.signs != 0) & (costs > 0) & (draws < sampled)).all():
            rows = rows.part(np.flatnonzero(counts))
        scores = finite_scores(self.plane, rows.X, first)[0] * rows.signs
        zones = (scores < 1).astype(np.int8) * (INSIDE if self.is_pooled else HELD)
        near = np.flatnonzero(abs(scores - 1) <= self.band)
        zones[near] = np.where(rows.slots[near] < self.share, HELD, TIED)
        return rows._replace(slots=2 * zones + (rows.signs > 0)), scores

    def gather(self, first: int, chunk: Chunk, codes: Indices) -> Finding:
        """Hold and pool the rows of a chunk, and find the plane's own loss."""
        rows, scores = self.place(first, chunk, codes)
        held = rows.part(np.flatnonzero(rows.slots >= 2 * HELD))
        return Finding(held, len(held.costs), *self.pooled(rows), self.loss(rows, scores))

    def pooled(self, rows: Held) -> tuple[dict[int, Sums], Floats | float]:
        """The `pools` and `moments` of some rows."""
        if not self.is_squared:
            return self.sums(rows, rows.slots, rows.costs, range(2 * INSIDE, 2 * HELD)), 0.0
        at = np.flatnonzero(rows.slots // 2 == INSIDE)
        own = rows.X, at, rows.signs[at], rows.costs[at], self.plane.centre
        return {}, moments_of(*own) if len(at) else 0.0

    def sums(self, rows: Held, keys: Array, weights: Floats, wanted: range) -> dict[int, Sums]:
        """For each key that is wanted and has any weight."""
        members = {key: np.flatnonzero((keys == key) & (weights > 0)) for key in wanted}
        return {
            key: Sums(weights[at].sum(), *weighted_sum(rows.X, at, weights[at], self.plane.centre))
            for key, at in members.items()
            if len(at)
        }

    def loss(self, rows: Held, scores: Floats) -> float:
        """That of these signed scores."""
        slack = np.maximum(1 - scores, 0.0)
        return float(np.einsum("i,i", rows.costs, slack**2 if self.is_squared else slack))


class Candidate(NamedTuple):
    """The answer for the rows that a partition holds and pools.

    A row's multiplier is its cost times what is `filled` of its slot, or times 1 if it is held and
    inside. But the sorted rows `listed` have `alpha`. A score may be `leeway` on the wrong side.
    """

    partition: Partition
    plane: Hyperplane
    filled: Floats
    listed: Indices
    alpha: Floats
    leeway: float
    most: int

    def check(self, first: int, chunk: Chunk, codes: Indices) -> Finding:
        """Judge the rows of a chunk."""
        partition, (rows, first_scores) = self.partition, self.partition.place(first, chunk, codes)
        scores, doubt = self._scores(rows)
        filled, leeway = self.filled[rows.slots], self.leeway + doubt
        wrong = (scores < 1 - leeway) & (filled < 1) | (scores > 1 + leeway) & (filled > 0)
        at, alpha = np.flatnonzero(wrong & (rows.slots < 2 * HELD)), self._alpha(rows, scores)
        if partition.is_squared:
            pools = partition.sums(rows, rows.signs > 0, alpha, range(2))
        else:
            pools = partition.pooled(rows)[0]
        totals = (
            partition.loss(rows, first_scores),
            partition.loss(rows, scores),
            int(np.count_nonzero(alpha)),
            doubt,
        )
        return Finding(
            rows.part(at[: len(at) * (len(at) <= self.most)]), len(at), pools, 0.0, *totals
        )

    def per_row(self, what: str, first: int, chunk: Chunk, codes: Indices) -> Floats:
        """Each row's "alpha", or its "score", which is infinite if it has no weight."""
        scores = self._scores(rows := self.partition.place(first, chunk, codes)[0])[0]
        values = np.full(len(codes), 0.0 if what == "alpha" else np.inf)
        values[rows.numbers - first] = self._alpha(rows, scores) if what == "alpha" else scores
        return values

    def _scores(self, rows: Held) -> tuple[Floats, float]:
        scores, radius = finite_scores(self.plane, rows.X)
        scores *= rows.signs
        return scores, score_doubt(self.plane, rows.X, slice(0, len(scores)), scores, radius)

    def _alpha(self, rows: Held, scores: Floats) -> Floats:
        if self.partition.is_squared:
            return np.asarray(2 * rows.costs * np.maximum(1 - scores, 0.0))
        alpha = rows.costs * np.where(rows.slots >= 2 * HELD, scores < 1, self.filled[rows.slots])
        if len(alpha):
            own = slice(*self.listed.searchsorted([rows.numbers[0], rows.numbers[-1] + 1]))
            alpha[rows.numbers.searchsorted(self.listed[own])] = self.alpha[own]
        return np.asarray(alpha)


def joined(*parts: Held) -> Held:
    """Rows, one lot after another."""
    return Held(*map(stacked, zip(*parts, strict=True)))


def combined(parts: tuple[Finding, ...], most: float) -> Finding:
    """The finding of consecutive chunks."""
    held, wanted, pools, moments, *totals, doubts = zip(*parts, strict=True)
    sums: dict[int, Sums] = {}
    for key, each in (item for own in pools for item in own.items()):
        sums[key] = sums[key].plus(each) if key in sums else each
    rows = joined(*held) if sum(wanted) <= most else held[0].part(np.arange(0))
    return Finding._make((rows, sum(wanted), sums, sum(moments), *map(sum, totals), max(doubts)))
