"""What a pass over the data finds out about a guess."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import NO_ROWS, Floats, Indices
from qpsvm.svm.data.source import Source
from qpsvm.svm.proof.checker import Certificate, DualEvidence, Separator, dual_evidence
from qpsvm.svm.solving.subproblem import WorkingSet
from qpsvm.tolerances import MAX_CERTIFICATE_ROUNDING, ON_MARGIN


class Guess(NamedTuple):
    """A separator, and the positive multipliers behind it, by sorted row.

    `free` of them are below their cost, which tells how many rows a working set needs.
    """

    separator: Separator
    support: Indices
    alpha: Floats
    free: int


class Judged(NamedTuple):
    """A guess after a pass over all the data. The rows `inside` a soft margin have `slack`."""

    guess: Guess
    certificate: Certificate
    objective: float
    on_margin: Indices
    inside: Indices = NO_ROWS
    slack: Floats = np.zeros(0)


# Hears of a round's support size, and of the latest judgement.
Report = Callable[[int, Judged | None], None]


class Survey(NamedTuple):
    """The findings of a pass.

    `judged` is None unless the pass was full. `missed` then counts the rows outside the last
    working set that the guess has on the wrong side of the margin. `next_working_set` is told
    whether it is still early enough to drop rows freely, and how many besides the support are
    worth keeping.
    """

    next_working_set: Callable[[bool, float], WorkingSet]
    judged: Judged | None
    missed: int


def evidence_for(guess: Guess, source: Source, intercept: bool) -> DualEvidence:
    """Weigh a guess's multipliers against the data."""
    return dual_evidence(*source.fetch(guess.support), guess.alpha, intercept, guess.separator)


def margin_band(accuracy: float, noise: float) -> float:
    """How near to 1 a row on the margin scores, given the solver's accuracy and the rounding."""
    return max(ON_MARGIN, accuracy) + min(MAX_CERTIFICATE_ROUNDING, noise)
