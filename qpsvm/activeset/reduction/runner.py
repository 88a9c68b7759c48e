"""Driving rounds from Python: their starts, their slices and their limits."""

from qpsvm.activeset.loop import PAUSED
from qpsvm.activeset.reduction.metric import Metric
from qpsvm.activeset.reduction.ranked_guess import MAX_STEPS, WORTHWHILE, RankedGuess
from qpsvm.activeset.reduction.round import (
    BEGIN,
    BEGIN_NARROW,
    CONVERGED,
    CUT_SHORT,
    RESUME,
    SHORTLISTED,
    TOO_NARROW,
)
from qpsvm.activeset.reduction.whitened import Whitened
from qpsvm.activeset.state import LISTED, start_from
from qpsvm.arrays import Array
from qpsvm.qp.certificate import certify, quietly
from qpsvm.qp.settings import Settings
from qpsvm.qp.stack import Stack
from qpsvm.qp.start import Start

# A narrow round that missed a row leaves little to do, so a second one is cheap.
_NARROW_TRIES = 2


class Runner:
    """Runs rounds on one dense stack, whose q and rhs may change and whose rows may grow."""

    def __init__(self, stack: Stack, metric: Metric) -> None:
        self.stack, self.metric = stack, metric
        self.form = Whitened(stack, metric)
        self.is_cold = True
        stack.convex = metric.exact or stack.convex
        self.pivots = 0

    def start_at(self, start: Start, metric: Metric | None = None) -> None:
        """Begin the next round at `start`, in a new metric if one is given."""
        if metric is not None or not self.is_cold:
            self.form = Whitened(self.stack, metric or self.form.metric)
        self.form.move_to(start.x, start.multipliers)
        self.form.invite(start.binding)
        self.is_cold = False

    def take_over(self, earlier: "Runner") -> None:
        """Start where a solver of other matrices ended, if their shapes are the same."""
        if not earlier.is_cold and earlier.stack.shape == self.stack.shape:
            x, multipliers, binding = earlier.current()
            self.start_at(Start(x, self.stack.admissible(multipliers), binding))

    def keep_rows(self, stack: Stack, kept: Array) -> None:
        """Follow `stack = self.stack.select(kept)`."""
        self.form.keep_rows(stack, kept)
        self.stack = stack

    def current(self) -> Start:
        """The iterate as a start."""
        self.form.follow_stack()
        return Start(self.form.x, self.form.multipliers, self.form.factored_rows())

    def round(self, settings: Settings, slack: float) -> int:
        """Run one round in slices. PAUSED means that a limit cut it short."""
        form, count, max_iter = self.form, self.stack.count, settings.max_iter
        tol, atol = settings.tol, settings.atol
        if form.count != count or form.storage is not self.stack.storage:
            form.follow_stack()
        unready = self.is_cold or form.invited or count - form.whitened > form.quick_rows
        if unready and (early := self._prepare(settings)) is not None:
            return early
        # Far more than any round takes; the loop's own guard against cycles acts long before.
        stop = self.pivots + 1000 + 100 * count if max_iter is None else max_iter
        phase, form.phase, misses = form.phase, BEGIN, 0
        while True:
            left = stop - self.pivots
            budget = left if left < form.budget else form.budget
            outcome, pivots = form.advance.call(
                form.whitened, count, tol, atol, slack, phase, budget
            )
            form.whitened = count
            self.pivots += pivots
            if outcome == TOO_NARROW:
                misses += 1
                phase = BEGIN_NARROW if misses < _NARROW_TRIES else BEGIN
            elif outcome != PAUSED or phase == CUT_SHORT:
                return outcome
            else:
                phase = RESUME if self.pivots < stop and settings.seconds_left else CUT_SHORT

    def _prepare(self, settings: Settings) -> int | None:
        """Whiten new rows, guess if that pays, and factor the start. Any outcome ends the round."""
        form, was_cold, self.is_cold = self.form, self.is_cold, False
        # Splitting crawls along flat directions, so the metric must be exact.
        guessing = was_cold and self.metric.exact and self.stack.layout.n >= WORTHWHILE
        guessing = guessing and not settings.limit_reached(MAX_STEPS)
        in_bulk = guessing or form.invited or form.count - form.whitened > form.quick_rows
        if (in_bulk or not settings.seconds_left) and not form.whiten(settings.deadline):
            form.point[:] = quietly(certify)(self.stack, form.x, form.multipliers, settings)
            return PAUSED
        if guessing and (outcome := self._guess(settings)) >= CONVERGED:
            return outcome
        if form.invited and settings.seconds_left > 0:  # Taking a seat is not an iteration.
            self.pivots -= form.seat_invited(settings.deadline)
        return None

    @quietly
    def _guess(self, settings: Settings) -> int:
        """Take a round with a guess in place of the loop."""
        form = self.form
        arguments = form.count, form.count, settings.tol, settings.atol, 0.0
        outcome, _ = form.advance.call(*arguments, BEGIN, 0)
        if outcome == PAUSED:
            guess = RankedGuess(form.dual, settings)
            self.pivots += guess.steps
            if guess.multipliers is not None:
                start_from(form.dual, form.state, guess.multipliers)
                form.invited = True
                outcome, _ = form.advance.call(*arguments, CUT_SHORT, 0)
            elif guess.steps == 0:  # Too few rows will enter for a guess to pay.
                form.state.counters[LISTED] = form.count // SHORTLISTED
        return outcome

    def reset(self, metric: Metric) -> None:
        """Forget the iterate and the factor."""
        self.form, self.is_cold = Whitened(self.stack, metric), True
