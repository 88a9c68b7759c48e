"""The hard margin's part in the working-set loop: which rows matter, and what is judged."""

import numpy as np

from qpsvm.arrays import Floats, Indices
from qpsvm.memory import require_memory
from qpsvm.svm.data.nearest import Nearest, lowest
from qpsvm.svm.data.source import Source
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense
from qpsvm.svm.losses.survey import Guess, Judged, Survey, evidence_for, margin_band
from qpsvm.svm.proof.checker import (
    Certificate,
    hard_certificate,
    measured,
    sharpened_certificate,
)
from qpsvm.svm.proof.last_digits import matched, tightened
from qpsvm.svm.solving.subproblem import WorkingSet
from qpsvm.tolerances import MAX_CERTIFICATE_ROUNDING

# Numbers in a least-squares problem that takes a fraction of a second.
_MOST_TIGHTENED = 1 << 18


class HardMargin:
    """Works on the support and the rows nearest the street. Holds nothing of length n.

    Extended precision proves more only of `exact` rows. Computed ones are already rounded.
    """

    def __init__(self, source: Source, intercept: bool, accuracy: float, exact: bool) -> None:
        self.source, self.intercept, self.accuracy, self.exact = source, intercept, accuracy, exact

    def first(self, stride: int) -> WorkingSet:
        """The working set to begin with."""
        return self._working_set(self.source.first_rows(stride), None)

    def around(self, guess: Guess, wanted: int) -> WorkingSet:
        """The working set for a guess from elsewhere, whose multipliers may not fit these rows."""
        band = margin_band(self.accuracy, 0.0)
        found = self.source.nearest(guess.separator, 1, wanted, band)
        known = np.isin(guess.support, found.rows[np.abs(found.scores - 1) <= band])
        guess = guess._replace(support=guess.support[known], alpha=guess.alpha[known])
        return self._working_set(np.sort(found.rows), guess)

    def survey(self, guess: Guess, last: WorkingSet, stride: int, wanted: int) -> Survey:
        """Score one row in `stride`, and keep the `wanted` lowest."""
        if stride > 1:
            found = self.source.nearest(guess.separator, stride, wanted, 0.0)
            rows = _union(found.rows, guess.support)
            missed = _outside(found.rows[found.scores < 1 - margin_band(self.accuracy, 0.0)], last)
            return Survey(lambda early, spare: self._working_set(rows, guess), None, missed)
        evidence = evidence_for(guess, self.source, self.intercept)
        at_best = hard_certificate(1.0, guess.separator.norm, evidence)
        if at_best.rounding > MAX_CERTIFICATE_ROUNDING:
            guess = self._tightened(guess)
            evidence = evidence_for(guess, self.source, self.intercept)
        band = margin_band(self.accuracy, evidence.score_noise)
        found = self.source.nearest(guess.separator, 1, wanted, band)
        if not isinstance(guess.separator, Hyperplane):
            guess = guess._replace(separator=measured(guess.separator, self._scores(guess, found)))
            evidence = evidence_for(guess, self.source, self.intercept)
        evidence = evidence.doubting(found.doubt)
        wrong = found.rows[found.scores < 1 - min(self.accuracy + evidence.score_noise, band)]
        missed = _outside(wrong, last)
        norm = guess.separator.norm
        certificate = hard_certificate(float(found.scores.min()), norm, evidence)
        hidden = MAX_CERTIFICATE_ROUNDING < certificate.rounding >= certificate.gap / 2
        if hidden and self.exact and isinstance(guess.separator, Hyperplane):
            others = (
                min(found.scores.max() - evidence.score_noise, 1.0)
                if len(found.rows) >= wanted
                else np.inf
            )
            certificate = self._sharpened(guess, guess.separator, found.rows, others)
        judged = Judged(guess, certificate, norm**2 / 2, found.on_margin)

        def next_set(early: bool, spare: float) -> WorkingSet:
            near = lowest(found, int(min(len(guess.support) + spare, len(found.rows)))).rows
            return self._working_set(_union(near, guess.support if early else last.rows), guess)

        return Survey(next_set, judged, missed)

    def _scores(self, guess: Guess, found: Nearest) -> Floats:
        """The support's signed scores, nearly all of which the pass has kept."""
        order = found.rows.argsort()
        at = order.take(found.rows.searchsorted(guess.support, sorter=order), mode="clip")
        scores, absent = found.scores[at], found.rows[at] != guess.support
        if absent.any():
            fetched = self.source.fetch(guess.support[absent])
            scores[absent] = fetched.signs * guess.separator.scores(fetched.gathered())
        return scores

    def _tightened(self, guess: Guess) -> Guess:
        plane = guess.separator
        if not (
            isinstance(plane, Hyperplane)
            and 0 < len(guess.support) * len(plane.w) <= _MOST_TIGHTENED
        ):
            return guess
        fetched = self.source.fetch(guess.support)
        support = dense(fetched.gathered()), fetched.signs, self.intercept
        plane = tightened(plane, *support)
        return guess._replace(separator=plane, alpha=matched(guess.alpha, plane.w, *support))

    def _sharpened(
        self, guess: Guess, plane: Hyperplane, near: Indices, others: float
    ) -> Certificate:
        rows = _union(near, guess.support)
        fetched = self.source.fetch(rows)
        if len(rows) == self.source.shape[0]:
            others = np.inf
        what = "judging a margin this thin"
        require_memory(56 * len(rows) * len(plane.w), what, "pass C for a soft margin")
        block, alpha = dense(fetched.gathered()), _spread(guess, rows)
        return sharpened_certificate(block, fetched.signs, alpha, self.intercept, plane, others)

    def _working_set(self, rows: Indices, guess: Guess | None) -> WorkingSet:
        signs = self.source.fetch(rows).signs
        if np.count_nonzero(signs != signs[0]) == 0:  # A separator needs both classes.
            rows = _union(rows, self.source.first_rows(max(self.source.shape[0] // len(rows), 1)))
            signs = self.source.fetch(rows).signs
        start = _spread(guess, rows) if guess is not None and len(guess.support) else None
        return WorkingSet(rows, (), signs, np.full(len(rows), np.inf), start)


def _outside(rows: Indices, working: WorkingSet) -> int:
    nearest = working.rows.take(working.rows.searchsorted(rows), mode="clip")
    return int(np.count_nonzero(nearest != rows))


def _spread(guess: Guess, rows: Indices) -> Floats:
    """The guess's multipliers on `rows`, which include its support."""
    alpha = np.zeros(len(rows))
    alpha[rows.searchsorted(guess.support)] = guess.alpha
    return alpha


def _union(a: Indices, b: Indices) -> Indices:
    """np.union1d, which hashes and takes several times as long."""
    both = np.concatenate([a, b])
    both.sort()
    is_new = np.ones(len(both), bool)
    np.not_equal(both[1:], both[:-1], out=is_new[1:])
    return both[is_new]
