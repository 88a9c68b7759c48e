"""One soft margin's rounds, each of which asks for a pass and solves the rows that it brings back.

The rounds work through ever larger samples. Each holds the rows that the last answer puts near the
margin, and pools those deep inside. A last pass scores every row, and is the certificate.
"""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm import tuning
from qpsvm.arrays import Floats, Matrix, Signs
from qpsvm.errors import ConvergenceError
from qpsvm.memory import require_memory
from qpsvm.qp.settings import Settings
from qpsvm.svm.assembly import Problem
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense, middle_of, weighted_sum
from qpsvm.svm.fitted.record import HINGE, SQUARED_HINGE
from qpsvm.svm.fitting import fit
from qpsvm.svm.large.census import FEWEST_ROWS, Layout, changed_error, row_size, stacked
from qpsvm.svm.large.partition import (
    HELD,
    INSIDE,
    Candidate,
    Finding,
    Held,
    Partition,
    Sums,
    joined,
)
from qpsvm.svm.losses.squared_hinge import newton
from qpsvm.svm.losses.survey import Guess, margin_band
from qpsvm.svm.plan import WORKING_SET, Plan, squared_routes
from qpsvm.svm.proof.checker import (
    Certificate,
    DualEvidence,
    balance_classes,
    soft_certificate,
    weigh,
)
from qpsvm.svm.squared import fit_squared
from qpsvm.svm.working_set import Solver
from qpsvm.tolerances import CLEARLY_OFF_MARGIN, IMBALANCE, ON_MARGIN, REPEATED_VALUE

Request = Partition | Candidate

# Each sample is up to this many times the last.
_GROWTH = 16
# The band triples with each failure, so this is never near.
_MAX_CHECKS = 60
# Bytes for each number that is held, with its copies.
_HELD_BYTES = 32
_SIGNS = np.array([-1, 1])


class Verdict(NamedTuple):
    """A candidate, after a pass over all the rows. `band` tells which are on the margin."""

    candidate: Candidate
    objective: float
    certificate: Certificate
    support_size: int
    band: float


class Aim(NamedTuple):
    """What all the problems of one call share."""

    C: float
    loss: str
    intercept: bool
    settings: Settings


class Rounds:
    """`signs` has one for each class. `best` is certified once `is_done`."""

    def __init__(self, layout: Layout, signs: Signs, aim: Aim, solver: Solver) -> None:
        self.layout, self.signs, self.aim, self.solver = layout, signs, aim, solver
        census, own = layout.sample, signs[layout.codes]
        rows = Held(layout.numbers, census.X, own, aim.C * census.stands_for, own)
        used = np.flatnonzero((own != 0) & (rows.costs > 0))
        self.sample = rows.part(used)
        # How many rows of the data each row of the sample stands for.
        counts = np.divide(
            census.stands_for, census.weights, where=census.weights > 0, out=0 * census.weights
        )
        self.class_sizes = np.bincount(layout.codes, counts, len(signs)) * abs(signs)
        self.counts, self.total = counts[used], self.class_sizes.sum()
        may_centre = aim.intercept and not sparse.issparse(census.X)
        self.centre = middle_of(self.sample.X) if may_centre else np.zeros(census.X.shape[1])
        self.is_squared = aim.loss == SQUARED_HINGE
        is_narrow = len(self.centre) <= tuning.pooled_width(sparse.issparse(census.X))
        self.is_pooled = not self.is_squared or (is_narrow and not solver.external)
        self.best: Verdict | None = None
        self.is_done, self.support_size = False, 0

    def run(self) -> Generator[Request, Finding, None]:
        """Yield each pass that it needs. May raise ConvergenceError."""
        guess, before = self._solve(self.sample, {}, 0.0)[0], float(len(self.counts))
        ratio = self.total / before
        for level in range(math.ceil(math.log(max(ratio, 1.0), _GROWTH)) - 1, 0, -1):
            count = before * (self.total / before) ** (1 / (level + 1))
            if (
                self._wanted(guess, before, self.total) * row_size(self.sample.X)
                <= tuning.EASILY_HELD
            ):
                break
            found = yield self._partition(guess, self._wanted(guess, before, count), count)
            guess, before = self._solve(found.held, found.pools, found.moments)[0], count
        yield from self._on_all_rows(guess, self._wanted(guess, before, self.total))

    def _on_all_rows(self, guess: Guess, wanted: float) -> Generator[Request, Finding, None]:
        found = None
        for _ in range(_MAX_CHECKS):
            if found is None:
                partition = self._partition(guess, wanted, self.total)
                found = yield partition
                held, start = found.held, guess
            pools, moments = self._without_held(partition, found, held)
            guess, filled = self._solve(held, pools, moments)
            candidate = self._candidate(partition, guess, held, filled, wanted)
            check = yield candidate
            if abs(check.first_loss - found.first_loss) > REPEATED_VALUE * (
                start.separator.norm**2 + found.first_loss
            ):
                raise changed_error()
            verdict = self._judge(candidate, guess, held, check)
            new = check.held.part(np.flatnonzero(~np.isin(check.held.numbers, held.numbers)))
            is_whole = check.wanted == len(check.held.costs)
            self.is_done = (
                is_whole and not len(new.costs) and verdict.certificate.holds(self.aim.settings.tol)
            )
            if self.is_done or not self.best or verdict.objective < self.best.objective:
                self.best = verdict
            if is_whole and not len(new.costs):
                return
            if is_whole:
                held = joined(held, new)
            else:
                is_better = verdict.objective < start.separator.norm**2 / 2 + found.first_loss
                guess, wanted, found = guess if is_better else start, 3 * wanted, None

    def _wanted(self, guess: Guess, before: float, count: float) -> float:
        """About √(free / before) of the rows change sides when the rest are brought in."""
        free = min(
            guess.free * (count / before) ** min(guess.free / before, 1.0), len(self.centre) + 1
        )
        return 4 * FEWEST_ROWS + 4 * count * math.sqrt(max(free, 1.0) / before)

    def _partition(self, guess: Guess, wanted: float, count: float) -> Partition:
        """One that holds about `wanted` rows, of a sample of `count`."""
        plane, sample, share, band = guess.separator, self.sample, 1.0, math.inf
        assert isinstance(plane, Hyperplane)
        scores, mass = sample.signs * plane.scores(sample.X), self.counts * (count / self.total)
        if wanted < count / 2:
            distances = abs(scores - 1)
            order = np.argsort(distances)
            # The sample's own free rows say nothing of how many others are near.
            rank = int(np.cumsum(mass[order]).searchsorted(wanted)) + min(
                guess.free, len(order) // 8
            )
            band = max(float(distances[order[min(rank, len(order) - 1)]]), ON_MARGIN)
            if (tied := mass @ (distances <= band * (1 + ON_MARGIN))) > 8 * wanted:
                share = 1.0 if self.is_squared else wanted / tied
        held = share * mass @ ((abs(scores - 1) <= band) | (scores < 1) & (not self.is_pooled))
        what = f"holding the {held:,.0f} rows that decide this soft margin"
        require_memory(_HELD_BYTES * held * row_size(sample.X), what, "use fewer rows or features")
        # A rare class is sampled more often.
        sampled = np.minimum(
            np.maximum(
                count / self.total,
                count / 8 / np.maximum(self.class_sizes, 1.0) / np.count_nonzero(self.signs),
            ),
            1.0,
        )
        sampled = sampled if count < self.total else np.ones(len(sampled))
        return Partition(
            plane, band, share, self.signs, sampled, self.aim.C, self.is_squared, self.is_pooled
        )

    def _without_held(
        self, partition: Partition, found: Finding, held: Held
    ) -> tuple[dict[int, Sums], Floats | float]:
        """A finding's pools and moments, less the rows that have since been taken out to hold."""
        taken, moments = partition.pooled(held.part(np.flatnonzero(held.slots < 2 * HELD)))
        pools = {
            k: pool.plus(taken[k], -1.0) if k in taken else pool for k, pool in found.pools.items()
        }
        left = {
            k: pool for k, pool in pools.items() if pool.total > IMBALANCE * found.pools[k].total
        }
        return left, found.moments - moments

    def _solve(
        self, held: Held, pools: dict[int, Sums], moments: Floats | float
    ) -> tuple[Guess, Floats]:
        """The answer with each pool as one row after the others, and what it fills of each slot."""
        means = [pool.vector[None] / pool.total for pool in pools.values()]
        rows: Matrix = (
            stacked([held.X, *means])
            if sparse.issparse(held.X)
            else _centred(held.X, self.centre, means)
        )
        signs = np.append(held.signs, [2 * (slot % 2) - 1 for slot in pools]).astype(np.int8)
        costs = np.append(held.costs, [pool.total for pool in pools.values()])
        source, (C, loss, intercept, settings) = ArraySource(rows, _SIGNS, signs), self.aim
        if isinstance(moments, np.ndarray):
            guess, steps = newton(
                source,
                costs,
                intercept,
                None,
                settings.after(self.solver.tally.iterations),
                moments,
            )
            self.solver.tally.iterations += steps
        else:
            guess = self._fit(
                Problem(source, intercept, None, sparse.issparse(rows), None, C, costs, loss=loss)
            )
        plane, filled = guess.separator, np.zeros(2 * HELD + 2)
        assert isinstance(plane, Hyperplane)
        filled[2 * INSIDE : 2 * INSIDE + 2] = 1.0
        alpha = np.zeros(len(costs))
        alpha[guess.support] = guess.alpha
        filled[list(pools)] = (alpha / costs)[len(held.costs) :]
        offset = plane.offset - float(plane.w @ plane.centre)
        free = (
            len(self.centre) + 1
            if self.is_squared
            else np.count_nonzero((alpha > 0) & (alpha < costs))
        )
        self.support_size, kept = len(guess.support), guess.support < len(held.costs)
        plane = Hyperplane(self.centre, plane.w, offset)
        return Guess(plane, guess.support[kept], guess.alpha[kept], int(free)), filled

    def _fit(self, problem: Problem) -> Guess:
        """The certified answer, or the best that float64 can give."""
        source, settings = problem.source, self.aim.settings
        assert isinstance(source, ArraySource)
        try:
            if problem.loss == HINGE:
                model = fit(problem, Plan(WORKING_SET), self.solver, settings, None, False)
            else:
                routes = squared_routes(source.X, None, None if self.solver.external else "auto")
                model = fit_squared(problem, routes, self.solver, settings, None, False)
        except ConvergenceError as error:
            if error.at_limit or (model := error.partial) is None:
                raise
        return Guess(model.separator, model.support, model.support_alpha, 0)

    def _candidate(
        self, partition: Partition, guess: Guess, held: Held, filled: Floats, most: float
    ) -> Candidate:
        plane, alpha = guess.separator, np.zeros(len(held.costs))
        assert isinstance(plane, Hyperplane)
        alpha[guess.support], scores = guess.alpha, held.signs * plane.scores(held.X)
        is_plain = (abs(scores - 1) > CLEARLY_OFF_MARGIN**2) & (alpha == held.costs * (scores < 1))
        at = np.flatnonzero(~(is_plain & (held.slots >= 2 * HELD) | self.is_squared))
        at, leeway = at[np.argsort(held.numbers[at])], self.solver.accuracy(self.aim.settings.tol)
        return Candidate(partition, plane, filled, held.numbers[at], alpha[at], leeway, int(most))

    def _judge(self, candidate: Candidate, guess: Guess, held: Held, check: Finding) -> Verdict:
        """By the duality gap, from the check's own sums."""
        plane, pools, filled = candidate.plane, check.pools, np.ones(2)
        support, alpha = guess.support[:0], guess.alpha[:0]
        if not self.is_squared:
            pools, filled = (
                self._without_held(candidate.partition, check, held)[0],
                candidate.filled,
            )
            support, alpha = guess.support, guess.alpha
        signs = np.append(held.signs[support], [2 * (slot % 2) - 1 for slot in pools]).astype(
            np.int8
        )
        weights = np.append(alpha, [filled[slot] * pool.total for slot, pool in pools.items()])
        coefficients = np.empty(len(weights))
        total = balance_classes(weights, signs, self.aim.intercept, coefficients)
        v, terms = weighted_sum(held.X, support, coefficients[: len(support)], self.centre)
        for coefficient, pool in zip(coefficients[len(support) :], pools.values(), strict=True):
            v += coefficient / pool.total * pool.vector
            terms += abs(coefficient) / pool.total * pool.terms
        evidence = DualEvidence(*weigh(total, v, terms, plane.w, plane.offset)).doubting(
            check.doubt
        )
        objective = plane.norm**2 / 2 + check.loss
        certificate = soft_certificate(objective, evidence, check.loss * self.is_squared)
        band = margin_band(candidate.leeway, evidence.score_noise)
        self.support_size = check.support_size
        return Verdict(candidate, objective, certificate, check.support_size, band)


def _centred(X: Matrix, centre: Floats, means: list[Floats]) -> Floats:
    rows = dense(np.concatenate([X, *means], dtype=float))
    rows[: len(X)] -= centre
    return rows
