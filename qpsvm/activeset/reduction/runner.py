"""Driving rounds from Python: their starts, their slices and their limits."""

from qpsvm.activeset.loop import PAUSED
from qpsvm.activeset.reduction.metric import Metric
from qpsvm.activeset.reduction.round import BEGIN, CUT_SHORT, RESUME
from qpsvm.activeset.reduction.whitened import Whitened
from qpsvm.arrays import Array
from qpsvm.qp.certificate import certify, quietly
from qpsvm.qp.iterate import Start
from qpsvm.qp.settings import Settings
from qpsvm.qp.stack import Stack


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

    def round(self, settings: Settings, leeway: float) -> int:
        """Run one round in slices. PAUSED means that a limit cut it short."""
        form, count, max_iter = self.form, self.stack.count, settings.max_iter
        if form.count != count or form.storage is not self.stack.storage:
            form.follow_stack()
        unready = self.is_cold or form.invited or count - form.whitened > form.quick_rows
        if unready and not self._prepare(settings):
            return PAUSED
        # Far more than any round takes; the loop's own guard against cycles acts long before.
        stop = self.pivots + 1000 + 100 * count if max_iter is None else max_iter
        phase, form.phase = form.phase, BEGIN
        while True:
            left = stop - self.pivots
            budget = left if left < form.budget else form.budget
            outcome, pivots = form.advance.call(
                (form.whitened, count), settings[:2], leeway, phase, budget
            )
            form.whitened = count
            self.pivots += pivots
            if outcome != PAUSED or phase == CUT_SHORT:
                return outcome
            phase = RESUME if self.pivots < stop and settings.seconds_left else CUT_SHORT

    def _prepare(self, settings: Settings) -> bool:
        """Whiten many new rows, and seat those that are invited. False if time runs out."""
        form, self.is_cold = self.form, False
        in_bulk = form.count - form.whitened > form.quick_rows or not settings.seconds_left
        if in_bulk and not form.whiten(settings.deadline):
            form.point[:] = quietly(certify)(self.stack, form.x, form.multipliers, settings)
            return False
        self.pivots -= form.invited  # Taking a seat is not an iteration.
        form.invited = 0
        return True

    def reset(self, metric: Metric) -> None:
        """Forget the iterate and the factor."""
        self.form, self.is_cold = Whitened(self.stack, metric), True
