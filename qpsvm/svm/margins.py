"""What differs between the hard and the soft margin: which rows matter, and what is judged."""

import math
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Floats, Indices
from qpsvm.svm.certificate import (
    Certificate,
    DualEvidence,
    Separator,
    dual_evidence,
    hard_certificate,
    soft_certificate,
)
from qpsvm.svm.source import ArraySource, Source, sample
from qpsvm.svm.subproblem import Pool, WorkingSet
from qpsvm.tolerances import MAX_CERTIFICATE_ROUNDING, ON_MARGIN, SCORE_SLACK

_FEWEST_ROWS = 128


class Guess(NamedTuple):
    """A separator, and the positive multipliers behind it, by sorted row."""

    separator: Separator
    support: Indices
    alpha: Floats


class Judged(NamedTuple):
    """A guess after a pass over all the data. `slack` is None for the hard margin."""

    guess: Guess
    certificate: Certificate
    objective: float
    on_margin: Indices
    slack: Floats | None


class Survey(NamedTuple):
    """The findings of a pass.

    `judged` is None unless the pass was full and the guess came from a solver. `missed` counts rows
    outside the last working set that the guess has on the wrong side of the margin.
    """

    working: WorkingSet
    judged: Judged | None
    missed: int


class HardMargin:
    """Works on the support and the rows nearest the street. Holds nothing of length n."""

    def __init__(self, source: Source, intercept: bool, accuracy: float) -> None:
        self.source, self.intercept, self.accuracy = source, intercept, accuracy
        self.growth = 1.0

    def strides(self, size: int) -> list[int]:
        """The sampling strides to work through."""
        return self.source.strides(size)

    def first(self, stride: int) -> WorkingSet:
        """The working set to begin with."""
        return self._working_set(self.source.first_rows(stride), None)

    def survey(self, guess: Guess, stride: int, last: WorkingSet | None) -> Survey:
        """Score one row in `stride`. `last` is None for a guess that no working set backs."""
        evidence = None if last is None else _evidence(self.source, guess, self.intercept)
        noise = 0.0 if evidence is None else min(evidence.score_noise, MAX_CERTIFICATE_ROUNDING)
        wanted = int(self.growth * rows_to_keep(len(guess.support), self.source.shape[0] // stride))
        band = max(ON_MARGIN, self.accuracy) + noise
        found = self.source.nearest(guess.separator, stride, wanted, band)
        rows = np.sort(found.rows[np.isfinite(found.scores)])
        if last is None or evidence is None:
            known = np.isin(guess.support, found.rows[np.abs(found.scores - 1) <= band])
            guess = Guess(guess.separator, guess.support[known], guess.alpha[known])
            return Survey(self._working_set(rows, guess), None, len(rows))
        wrong = found.rows[found.scores < 1 - self.accuracy - noise]
        missed = len(wrong) - np.count_nonzero(_are_among(wrong, last.rows))
        if stride > 1:
            return Survey(self._working_set(np.union1d(rows, guess.support), guess), None, missed)
        norm = guess.separator.norm
        certificate = hard_certificate(float(found.scores.min()), norm, evidence)
        judged = Judged(guess, certificate, norm**2 / 2, found.on_margin, None)
        # Rows are never dropped after the first full pass, so the loop ends.
        kept = guess.support if self.growth == 1 else last.rows
        self.growth *= 2 if 2 * missed > wanted else 1.01
        return Survey(self._working_set(np.union1d(rows, kept), guess), judged, missed)

    def _working_set(self, rows: Indices, guess: Guess | None) -> WorkingSet:
        start = None
        if guess is not None and len(guess.support):
            start = np.zeros(len(rows))
            start[np.searchsorted(rows, guess.support)] = guess.alpha
        signs = self.source.fetch(rows).signs
        if abs(int(signs.sum())) == len(rows):  # A separator needs both classes.
            both = self.source.first_rows(max(self.source.shape[0] // _FEWEST_ROWS, 1))
            return self._working_set(np.union1d(rows, both), guess)
        return WorkingSet(rows, (), signs, np.full(len(rows), np.inf), start)


class SoftMargin:
    """Works on the rows nearest the margin, and pools those deep inside it."""

    def __init__(
        self, source: ArraySource, intercept: bool, accuracy: float, costs: Floats
    ) -> None:
        self.source, self.intercept, self.accuracy, self.costs = source, intercept, accuracy, costs
        self.growth = 1.0
        self.stride = 0

    def strides(self, size: int) -> list[int]:
        """The sampling strides to work through."""
        return self.source.strides(size)

    def first(self, stride: int) -> WorkingSet:
        """The working set to begin with. Each class stands in for all its weight."""
        rows, self.stride = self.source.first_rows(stride), stride
        return WorkingSet(rows, (), self.source.signs[rows], self._costs_of(rows), None)

    def survey(self, guess: Guess, stride: int, last: WorkingSet | None) -> Survey:
        """Score one row in `stride`. `last` is None for a guess that no working set backs."""
        rows = None if stride == 1 else self.source.first_rows(stride)
        scores = self.source.signed_scores(guess.separator, rows)
        costs = self.costs if rows is None else self._costs_of(rows)
        alpha = np.where(scores < 1, costs, 0.0)
        settled = last is not None and stride == self.stride == 1
        judged, missed = None, len(scores)
        if last is not None and settled:
            judged = self._judge(guess, scores)
            alpha[:] = 0.0
            alpha[guess.support] = guess.alpha
            for pool in last.pools:
                alpha[pool.rows] = pool.costs
        elif rows is None:
            known = np.abs(scores[guess.support] - 1) <= ON_MARGIN
            alpha[guess.support[known]] = np.minimum(guess.alpha, costs[guess.support])[known]
        urgency = np.where(alpha > 0, scores - 1, 1 - scores)
        free = (alpha > 0) & (alpha < costs)
        on_edge = np.count_nonzero(np.abs(scores - 1) <= ON_MARGIN) if rows is None else 0
        wanted = self._wanted(guess, len(scores), stride, settled, on_edge)
        if last is not None and judged is not None:
            wrong = urgency > self.accuracy + judged.certificate.rounding
            wrong[last.rows] = False
            missed = int(np.count_nonzero(wrong))
            self.growth *= 2 if 4 * missed > wanted else 1.25
        urgency[free] = np.inf
        self.stride = stride
        warm = settled or last is None
        return Survey(self._select(rows, urgency, wanted, alpha, costs, warm), judged, missed)

    def _wanted(self, guess: Guess, count: int, stride: int, settled: bool, on_edge: int) -> int:
        scale = max(self.stride, 1) * (1 - 1e-9) if not settled else 1
        free = max(int(np.count_nonzero(guess.alpha < 0.5 * scale * self.costs[guess.support])), 1)
        ratio = max(self.stride / stride, 1.0)
        return (
            int(self.growth * (_FEWEST_ROWS + TUNE[0] * math.sqrt(free * count * ratio))) + on_edge
        )

    def _costs_of(self, rows: Indices) -> Floats:
        costs, signs = self.costs[rows], self.source.signs[rows]
        if len(rows) < np.count_nonzero(self.source.signs):
            for sign in (-1, 1):
                whole = self.costs @ (self.source.signs == sign)
                costs[signs == sign] *= whole / costs[signs == sign].sum()
        return costs

    def _select(
        self,
        rows: Indices | None,
        urgency: Floats,
        wanted: int,
        alpha: Floats,
        costs: Floats,
        warm: bool,
    ) -> WorkingSet:
        rows = np.arange(len(urgency)) if rows is None else rows
        signs = self.source.signs[rows]
        chosen = costs > 0
        if wanted < 0.7 * len(rows):
            chosen &= urgency >= np.partition(urgency, -wanted)[-wanted]
        pools = []
        for sign in (-1, 1):
            own = signs == sign
            chosen[np.where(own, urgency, -np.inf).argmax()] = True
            if len(inside := np.flatnonzero(own & (alpha > 0) & ~chosen)):
                pools.append(Pool(rows[inside], costs[inside]))
        pool_costs = [pool.costs.sum() for pool in pools]
        return WorkingSet(
            rows[chosen],
            tuple(pools),
            np.append(signs[chosen], [self.source.signs[pool.rows[0]] for pool in pools]).astype(
                np.int8
            ),
            np.append(costs[chosen], pool_costs),
            np.append(alpha[chosen], pool_costs) if warm else None,
        )

    def _judge(self, guess: Guess, scores: Floats) -> Judged:
        """Settle b, and judge. `scores` is updated to match."""
        separator, support = guess.separator, guess.support
        alpha = np.minimum(guess.alpha, self.costs[support])
        full = np.zeros(len(scores), bool)
        full[support] = alpha == self.costs[support]
        if self.intercept and full[support].all():
            shift = _middle_shift(scores, self.source.signs, full)
            separator = separator._replace(offset=separator.offset + shift)
            scores += shift * self.source.signs
        evidence = _evidence(self.source, Guess(separator, support, alpha), self.intercept)
        noise = min(evidence.score_noise, MAX_CERTIFICATE_ROUNDING)
        band = max(ON_MARGIN, self.accuracy) + noise
        on_margin = np.flatnonzero(np.abs(scores - 1) <= band)
        # A large C multiplies rounding in the hinge, so lift the rows on the margin just clear of it.
        lowest = scores[on_margin[~full[on_margin]]].min(initial=np.inf)
        factor = (1 + 2 * noise) / min(lowest, 1.0) if lowest < np.inf else 1.0
        separator = separator.scaled(factor)
        slack = np.maximum(1 - factor * scores, 0.0)
        objective = separator.norm**2 / 2 + float(self.costs @ slack)
        certificate = soft_certificate(objective, evidence)
        return Judged(Guess(separator, support, alpha), certificate, objective, on_margin, slack)


TUNE = [2.0]
Margin = HardMargin | SoftMargin


def rows_to_keep(support: int, count: int) -> float:
    """How many of `count` rows to work on. A small support makes rows cheap and passes dear."""
    return max(_FEWEST_ROWS, support * min(max(math.sqrt(count / max(support, 1)), 2.0), 24.0))


def _middle_shift(scores: Floats, signs: Indices, full: Floats) -> float:
    """The change in b that reaches the middle of its interval, when no multiplier pins it."""
    needed = signs * (1 - np.where(signs == 0, 0.0, scores))
    pushes = np.where(full, -signs, signs)
    ends = needed[pushes > 0].max(initial=-np.inf), needed[pushes < 0].min(initial=np.inf)
    return float(sum(ends) / 2) if np.isfinite(ends).all() else 0.0


def _evidence(source: Source, guess: Guess, intercept: bool) -> DualEvidence:
    return dual_evidence(*source.fetch(guess.support), guess.alpha, intercept, guess.separator)


def _are_among(rows: Indices, among: Indices) -> Floats:
    return among[np.minimum(np.searchsorted(among, rows), len(among) - 1)] == rows
