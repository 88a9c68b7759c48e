"""The soft margin's part in the working-set loop: which rows matter, and what is judged."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Array, Floats, Indices, Signs
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import dot
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.losses.flat import flat_guess
from qpsvm.svm.losses.survey import Guess, Judged, Survey, evidence_for, margin_band
from qpsvm.svm.proof.checker import DualEvidence, measured, soft_certificate
from qpsvm.svm.solving.subproblem import Pool, WorkingSet
from qpsvm.tolerances import MAX_CERTIFICATE_ROUNDING, SCORE_LEEWAY
from qpsvm.tuning import FLAT_ROWS, FLAT_WIDTH


class _Scored(NamedTuple):
    """Rows with their costs and signed scores, and the multipliers that they are taken to have."""

    rows: Indices | None
    costs: Floats
    scores: Floats
    alpha: Floats

    @property
    def urgency(self) -> Floats:
        """How far each row is past the margin, on the side that its multiplier rules out."""
        return np.where(self.alpha > 0, self.scores - 1, 1 - self.scores)


class SoftMargin:
    """Works on the rows nearest the margin, and pools those deep inside it.

    Without `pooling`, which needs features, it works on those too.
    """

    def __init__(
        self, source: ArraySource, intercept: bool, accuracy: float, costs: Floats, pooling: bool
    ) -> None:
        self.source, self.intercept, self.accuracy, self.costs = source, intercept, accuracy, costs
        self.pooling, self.sampled = pooling, False

    def flat(self, settings: Settings) -> Judged | None:
        """The answer if w is 0, where finding that out costs little beside a solve."""
        count, width = self.source.shape
        suits = self.pooling and self.intercept and count >= max(FLAT_ROWS, 16 * width)
        if (
            not (suits and width <= FLAT_WIDTH)
            or (guess := flat_guess(self.source, self.costs, settings)) is None
        ):
            return None
        return self.judge(guess, *self.source.signed_scores(guess.separator, None))

    def first(self, stride: int) -> WorkingSet:
        """The working set to begin with."""
        (rows, costs), self.sampled = self._sample(stride), stride > 1
        return WorkingSet(rows, (), self.source.signs[rows], costs, None)

    def around(self, guess: Guess, wanted: int) -> WorkingSet:
        """The working set for a guess from elsewhere, whose multipliers may not fit these rows."""
        scored = self._by_side(guess, 1)
        known = np.abs(scored.scores[guess.support] - 1) <= margin_band(self.accuracy, 0.0)
        rows = guess.support[known]
        scored.alpha[rows] = np.minimum(guess.alpha[known], self.costs[rows])
        return self._select(scored, wanted, warm=True)

    def survey(self, guess: Guess, last: WorkingSet, stride: int, wanted: int) -> Survey:
        """Score one row in `stride`, and keep the `wanted` that are nearest to changing sides."""
        if self.sampled:  # A sample's multipliers stand for many rows each, and do not carry over.
            self.sampled = stride > 1
            fresh = self._by_side(guess, stride)
            return Survey(lambda early, spare: self._select(fresh, wanted, warm=False), None, 0)
        scores, doubt = self.source.signed_scores(guess.separator, None)
        judged = self.judge(guess, scores, doubt)
        scored = _Scored(None, self.costs, scores, np.zeros(len(scores)))
        scored.alpha[guess.support] = guess.alpha
        for pool in last.pools:
            scored.alpha[pool.rows] = pool.costs
        wrong = scored.urgency > self.accuracy + judged.certificate.rounding
        wrong[last.rows] = False
        missed = int(np.count_nonzero(wrong))
        return Survey(
            lambda early, spare: self._select(scored, wanted, True, spare), judged, missed
        )

    def _by_side(self, guess: Guess, stride: int) -> _Scored:
        rows, costs = self._sample(stride) if stride > 1 else (None, self.costs)
        scores = self.source.signed_scores(guess.separator, rows)[0]
        return _Scored(rows, costs, scores, np.where(scores < 1, costs, 0.0))

    def _sample(self, stride: int) -> tuple[Indices, Floats]:
        """One row in `stride`, with costs so raised that each class stands in for all its weight.

        A row that outweighs that many others is always taken, as it is.
        """
        rows, signs = self.source.first_rows(stride), self.source.signs
        if stride == 1:
            return rows, self.costs[rows]
        heavy = np.flatnonzero(self.costs > stride * self.costs.mean())
        rows = np.union1d(rows, heavy) if len(heavy) else rows
        costs, is_light = self.costs[rows], ~np.isin(rows, heavy)
        for sign in (-1, 1):
            own, whole = signs[rows] == sign, np.einsum("i,i", self.costs, signs == sign)
            if (light := own & is_light).any():
                costs[light] *= max((whole - costs[own & ~light].sum()) / costs[light].sum(), 1.0)
        return rows, costs

    def _select(
        self, scored: _Scored, wanted: int, warm: bool, spare: float = np.inf
    ) -> WorkingSet:
        rows, costs, _, alpha = scored
        rows = np.arange(len(costs)) if rows is None else rows
        signs, urgency = self.source.signs[rows], scored.urgency
        urgency[(alpha > 0) & (alpha < costs)] = np.inf
        if not self.pooling:
            support = int(np.count_nonzero(alpha))
            urgency[alpha > 0] = np.inf
            wanted += (support + int(np.count_nonzero((alpha > 0) & (alpha == costs)))) // 2
            wanted = int(min(wanted, support + spare))
        chosen = costs > 0
        if wanted < 0.7 * len(rows):
            chosen &= urgency >= np.partition(urgency, -wanted)[-wanted]
        pools = {}
        for sign in (-1, 1):
            own = signs == sign
            chosen[np.where(own, urgency, -np.inf).argmax()] = True
            if len(inside := np.flatnonzero(own & (alpha > 0) & ~chosen)):
                pools[sign] = Pool(rows[inside], costs[inside])
        pool_costs = [pool.costs.sum() for pool in pools.values()]
        return WorkingSet(
            rows[chosen],
            tuple(pools.values()),
            np.append(signs[chosen], np.array(list(pools), np.int8)),
            np.append(costs[chosen], pool_costs),
            np.append(alpha[chosen], pool_costs) if warm else None,
        )

    def judge(self, guess: Guess, scores: Floats, doubt: float = 0.0) -> Judged:
        """Settle b, and judge. `scores` is updated to match."""
        support, signs = guess.support, self.source.signs
        separator = measured(guess.separator, scores[support])
        alpha = np.minimum(guess.alpha, self.costs[support])
        full = np.zeros(len(scores), bool)
        full[support] = alpha == self.costs[support]
        if self.intercept and full[support].all():
            shift = _middle_shift(scores, signs, full)
            separator = separator._replace(offset=separator.offset + shift)
            scores += shift * signs
        evidence = evidence_for(
            Guess(separator, support, alpha, guess.free), self.source, self.intercept
        ).doubting(doubt)
        flat = separator.offset * signs
        if evidence.vanishes and np.abs(scores - flat)[signs != 0].max() <= SCORE_LEEWAY:
            # w is all rounding, and would put the boundary anywhere.
            scores[signs != 0] = flat[signs != 0]
            if isinstance(separator, Hyperplane):
                separator = separator._replace(w=np.zeros_like(separator.w))
        band = margin_band(self.accuracy, evidence.score_noise)
        on_margin = np.flatnonzero(np.abs(scores - 1) <= band)
        guess = Guess(separator, support, alpha, guess.free)
        return judge_hinge(guess, scores, on_margin, self.costs, evidence)


def judge_hinge(
    guess: Guess, scores: Floats, on_margin: Indices, costs: Floats, evidence: DualEvidence
) -> Judged:
    """Judge a guess by its duality gap, given every row's signed score."""
    separator, support, alpha, _ = guess
    slack, noise = np.zeros(len(scores)), min(MAX_CERTIFICATE_ROUNDING, evidence.score_noise)
    slack[support] = alpha
    factor, loss = hinge(scores, on_margin, costs, noise, slack)
    separator, inside = separator.scaled(factor), slack.nonzero()[0]
    objective = separator.norm**2 / 2 + loss
    guess = guess._replace(separator=separator)
    certificate = soft_certificate(objective, evidence)
    return Judged(guess, certificate, objective, on_margin, inside, slack[inside])


@compiled
def hinge(
    scores: Floats, on_margin: Indices, costs: Floats, noise: float, slack: Floats
) -> tuple[float, float]:
    """Turn `slack` from multipliers into slacks. Returns the factor on the scores, and the loss."""
    # A large C multiplies rounding in the hinge, so lift the rows on the margin just off it.
    factor = 1.0
    for row in on_margin:
        if slack[row] < costs[row]:
            factor = max(factor, (1 + 2 * noise) / min(scores[row], 1.0))
    for row in range(len(scores)):
        shortfall = 1 - factor * scores[row]
        slack[row] = 0.0 if shortfall <= 0 else shortfall
    return factor, dot(costs, slack)


def _middle_shift(scores: Floats, signs: Signs, full: Array) -> float:
    """The change in b that reaches the middle of its interval, when no multiplier pins it."""
    to_margin = signs * (1 - np.where(signs == 0, 0.0, scores))
    pushes = np.where(full, -signs, signs)
    ends = to_margin[pushes > 0].max(initial=-np.inf), to_margin[pushes < 0].min(initial=np.inf)
    return float(sum(ends) / 2) if np.isfinite(ends).all() else 0.0
