"""The one judge of every answer. docs/solver.md derives its bounds.

It sees the caller's data, a separator and multipliers, and nothing of how they were found.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from qpsvm.arrays import Floats, Indices, Matrix, Signs
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import abs_dot, abs_sum, dot, fill, vectorised
from qpsvm.compiled.twofold import twofold_dot
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.hyperplane import Hyperplane, weighted_sum
from qpsvm.svm.proof.precise import PreciseRows
from qpsvm.tolerances import (
    COINCIDENT,
    EPS,
    MAX_CERTIFICATE_ROUNDING,
    ROUNDING,
    VANISHING_SUM,
)

Separator = Hyperplane | Expansion


class Certificate(NamedTuple):
    """How far a model can be from the optimum.

    Attributes
    ----------
    gap : float
        Relative: between the two margin bounds, or the soft margin's primal and dual objectives.
    violation : float
        How far the lowest row scores below 1. It is 0 for a soft margin, where slack absorbs it.
    margin_lower, margin_upper : float or None
        For the hard margin, bounds on the best margin that allow for their own rounding.
    rounding : float
        The part of `gap` and `violation` that float64 may force on this data.
    """

    gap: float
    violation: float
    margin_lower: float | None
    margin_upper: float | None
    rounding: float

    def holds(self, tol: float) -> bool:
        """Whether it proves the model optimal to `tol`."""
        return proves(self.gap, self.violation, self.rounding, tol)


class DualEvidence(NamedTuple):
    """What multipliers α say, with v = Σ αᵢyᵢxᵢ."""

    total: float  # Σ α
    length: float  # ‖v‖ as computed, and as short and as long as rounding allows
    shortest: float
    longest: float
    score_noise: float  # the rounding in a support row's score

    def doubting(self, doubt: float) -> "DualEvidence":
        """With the noise raised to cover other rows' scores."""
        return self._replace(score_noise=max(self.score_noise, doubt))

    @property
    def vanishes(self) -> bool:
        """Whether v is no more than rounding."""
        return self.length <= VANISHING_SUM * (self.longest - self.length)


def dual_evidence(
    X: Matrix, rows: Indices, signs: Signs, alpha: Floats, intercept: bool, separator: Separator
) -> DualEvidence:
    """Weigh the multipliers `alpha` of X's `rows`, whose labels are `signs`."""
    coefficients = np.empty(len(rows))
    total = balance_classes(alpha, signs, intercept, coefficients)
    if isinstance(separator, Hyperplane):
        v, terms = weighted_sum(X, rows, coefficients, separator.centre)
        return DualEvidence(*weigh(total, v, terms, separator.w, separator.offset))
    # A `measured` expansion is v itself, and its rounding is that of the kernel values.
    total = min(total, float(np.abs(separator.coefficients).sum()))
    norm, largest, offset = separator.norm, separator.largest, separator.offset
    return DualEvidence(*kernel_evidence(total, norm**2, largest, offset))


@register_jitable  # type: ignore[untyped-decorator]
def kernel_evidence(total: float, squared: float, largest: float, offset: float) -> DualEvidence:
    """From Σα, ‖v‖² as kernel values give it, and an `Expansion`'s bound on those."""
    noise = ROUNDING * (total * largest + abs(offset))
    low, high = max(squared - noise * total, 0.0), max(squared + noise * total, 0.0)
    return DualEvidence(total, math.sqrt(max(squared, 0.0)), math.sqrt(low), math.sqrt(high), noise)


def measured(separator: Separator, signed_scores: Floats) -> Separator:
    """A kernel's separator with its ‖w‖ computed from the signed scores of its anchors."""
    if isinstance(separator, Hyperplane):
        return separator
    coefficients = separator.coefficients
    squared = np.abs(coefficients) @ (signed_scores - np.sign(coefficients) * separator.offset)
    return separator._replace(norm=math.sqrt(max(float(squared), 0.0)))


def hard_certificate(lowest: float, norm: float, evidence: DualEvidence) -> Certificate:
    """Judge a separator of length `norm` whose lowest signed score is `lowest`."""
    return Certificate(*bracket(lowest, norm, *evidence))


def sharpened_certificate(
    rows: Floats, signs: Signs, alpha: Floats, intercept: bool, plane: Hyperplane, others: float
) -> Certificate:
    """Judge again in twofold sums, where the judge's own rounding hides the answer.

    `rows` hold the support, and no other row scores below `others`. Storing w and α as float64
    still costs the model its last digits, which is all that the rounding then stands for.
    """
    centred, offset = PreciseRows(rows, plane.centre), plane.offset
    v, cut = centred.pull(alpha, signs, intercept)
    totals = [math.fsum(alpha[signs == sign]) for sign in (-1, 1)]
    total, finer = 2 * min(totals) if intercept else sum(totals), centred.fineness
    evidence = weigh(total, v.values, (finer + cut) * v.terms, plane.w, finer * offset)
    values, _, terms = centred.times(plane.w, np.full(len(rows), offset))
    # A light row far from the centre rounds by more than the support's weighted mean does.
    scores, doubts = signs * values, finer * ROUNDING * terms
    weighed = DualEvidence(*evidence).doubting(float(doubts[scores - doubts < 1].max(initial=0)))
    lowest = min(float(scores.min()), others)
    gap, violation, lower, upper, doubt = bracket(lowest, plane.norm, *weighed)
    return Certificate(gap + doubt, violation + doubt, lower, upper, MAX_CERTIFICATE_ROUNDING)


def soft_certificate(objective: float, evidence: DualEvidence, ridge: float = 0.0) -> Certificate:
    """Judge a separator by its primal objective. A hinge's multipliers must be within their costs.

    `ridge` is the squared hinge's Σ α²/4cost.
    """
    gap, rounding = soft_gap(objective, evidence, ridge)
    return Certificate(gap, 0.0, None, None, rounding)


@register_jitable  # type: ignore[untyped-decorator]
def soft_gap(objective: float, evidence: DualEvidence, ridge: float) -> tuple[float, float]:
    """The gap and the rounding of a `soft_certificate`."""
    total, length, shortest, longest, noise = evidence
    gap = abs(objective - (total - length**2 / 2 - ridge)) / objective
    return gap, (4 * noise * total + (longest**2 - shortest**2) / 2) / objective


@compiled
def proves(gap: float, violation: float, rounding: float, tol: float) -> bool:
    """The test that every model must pass. NaN fails it."""
    allowed = tol + rounding
    return (
        gap <= allowed and violation <= allowed and rounding <= max(tol, MAX_CERTIFICATE_ROUNDING)
    )


@compiled
def balance_classes(alpha: Floats, signs: Signs, intercept: bool, coefficients: Floats) -> float:
    """Write αy, with the heavier class scaled down to match if there is an intercept; sum α."""
    for i in range(len(alpha)):
        coefficients[i] = max(alpha[i], 0.0) * signs[i]
    if intercept:
        positive, negative = _class_total(coefficients, 1.0), _class_total(coefficients, -1.0)
        factor = min(positive, negative) / max(positive, negative) if positive != negative else 1.0
        heavier = math.copysign(1.0, positive - negative)
        _scale_class(coefficients, heavier, factor)
    return float(abs_sum(coefficients))


@vectorised
def _class_total(coefficient: Any, sign: Any) -> Any:
    return abs(coefficient).where_positive(sign * coefficient)


@vectorised
def _scale_class(coefficient: Any, sign: Any, factor: Any) -> Any:
    chosen = coefficient.where_positive(sign * coefficient)
    return (coefficient - chosen + factor * chosen,)


@compiled
def weigh(
    total: float, v: Floats, terms: Floats, w: Floats, offset: float
) -> tuple[float, float, float, float, float]:
    """The fields of `DualEvidence`. Each feature of v is doubted by its own rounding."""
    shortest = longest = slip = 0.0
    for j in range(len(v)):
        doubt = 2 * ROUNDING * terms[j]
        low, high = max(abs(v[j]) - doubt, 0.0), abs(v[j]) + doubt
        shortest += low * low
        longest += high * high
        slip += EPS / 2 * (high > 0)  # Sums of equal squares round the same way each time.
    shortest, longest = shortest * (1 - slip), longest * (1 + slip)
    noise = ROUNDING * (2 * abs_dot(terms, w) / total + abs(offset)) if total > 0 else 0.0
    return total, math.sqrt(dot(v, v)), math.sqrt(shortest), math.sqrt(longest), noise


@compiled
def bracket(
    lowest: float,
    norm: float,
    total: float,
    length: float,
    shortest: float,
    longest: float,
    noise: float,
) -> tuple[float, float, float, float, float]:
    """The fields of a hard margin's `Certificate`.

    The separator achieves lowest/‖w‖. Nothing beats ‖v‖/Σα, which is half the distance between two
    points of the classes' hulls. The model's own claim, 1/‖w‖, has to agree with both.
    """
    violation = 0.0 if lowest >= 1 else 1 - lowest
    if not (total > 0 and norm > 0 and length > 0):
        return math.inf, violation, 0.0, longest / total if total > 0 else math.inf, 0.0
    achieved, claimed, upper = lowest / norm, 1 / norm, length / total
    gap = 1 - min(achieved, claimed, upper) / max(achieved, claimed, upper)
    lower = max(lowest - noise, 0.0) / norm * (1 - ROUNDING)
    rounding = noise + 1 - shortest / longest + ROUNDING
    return gap, violation, lower, longest / total * (1 + ROUNDING), rounding


@compiled
def means_coincide(
    X: Floats, rows: Indices, coefficients: Floats, centre: Floats, scratch: Floats
) -> bool:
    """Whether Σ coefficientsᵢ(X[rowsᵢ] − centre) is only its own terms' rounding in each feature.

    The centre must be a row with much weight, or 0. `scratch` has two lines as long as `rows`.
    """
    count = len(rows)
    column, zeros = scratch[0][:count], scratch[1][:count]
    fill(zeros, 0.0)
    weight, extent, excused = abs_sum(coefficients[:count]), 0.0, 0.0
    for j in range(X.shape[1]):
        for k in range(count):
            column[k] = X[rows[k], j] - centre[j]
        total, _, terms = twofold_dot(column, coefficients, zeros, 0.0)
        if not abs(total) <= COINCIDENT * terms + EPS / 2 * weight * abs(centre[j]) < math.inf:
            return False
        extent, excused = max(extent, terms), max(excused, abs(total))
    # The rounding in a stored value counts too, but must be nothing beside the rows' extent.
    return bool(0 < weight < math.inf and excused <= COINCIDENT * extent)
