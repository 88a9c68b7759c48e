"""Driving rounds from Python: their starts, their slices and their limits."""

from time import perf_counter

from qpsvm.activeset.loop import PAUSED
from qpsvm.activeset.reduction.loading import RELOAD
from qpsvm.activeset.reduction.metric import Metric
from qpsvm.activeset.reduction.round import ADVANCE, BEGIN, CUT_SHORT, RESUME
from qpsvm.activeset.reduction.whitened import Whitened
from qpsvm.arrays import Array, Floats
from qpsvm.qp.certificate import certify, quietly
from qpsvm.qp.iterate import Start
from qpsvm.qp.settings import Settings
from qpsvm.qp.stack import Stack
from qpsvm.tuning import DIRECT_VARIABLES


class Runner:
    """Runs rounds on one dense stack, whose arrays may change and whose rows may grow."""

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

    def reload(self, arrays: tuple[Floats, ...], room: Floats) -> bool:
        """Take on `loading.Arrays` in place. False, with nothing changed, if that is not quick."""
        form, stack, (P, _, G, h, A, _, _, _) = self.form, self.stack, arrays
        if form.storage is not stack.storage:
            form.follow_stack()
        if not (len(P) or len(G) or len(A)):
            return RELOAD.call(form.tables, arrays, stack.count, room) >= 0
        count = stack.layout.G + len(h) if len(G) and len(h) else stack.count
        if len(P) > DIRECT_VARIABLES or count > len(stack.storage[1]):
            return False
        if len(P) and not (stack.convex and form.metric is self.metric):
            return False
        if (invited := RELOAD.call(form.tables, arrays, count, room)) >= 0:
            stack.count, form.whitened, form.invited = count, 0, invited
        return invited >= 0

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
        form, count, (tol, atol, max_iter, deadline, _) = self.form, self.stack.count, settings
        if form.count != count or form.storage is not self.stack.storage:
            form.follow_stack()
        self.is_cold = False
        in_bulk = count - form.whitened > form.quick_rows or perf_counter() >= deadline
        if in_bulk and not form.whiten(deadline):
            form.point[:] = quietly(certify)(self.stack, form.x, form.multipliers, settings)
            return PAUSED
        self.pivots -= form.invited  # Taking a seat is not an iteration.
        form.invited = 0
        # Far more than any round takes; the loop's own guard against cycles acts long before.
        stop = self.pivots + 1000 + 100 * count if max_iter is None else max_iter
        phase, form.phase = form.phase, BEGIN
        while True:
            left = stop - self.pivots
            budget = left if left < form.budget else form.budget
            outcome, pivots = ADVANCE.call(
                form.tables, (form.whitened, count), (tol, atol), leeway, phase, budget
            )
            form.whitened = count
            self.pivots += pivots
            if outcome != PAUSED or phase == CUT_SHORT:
                return outcome
            phase = RESUME if self.pivots < stop and settings.seconds_left else CUT_SHORT

    def reset(self, metric: Metric) -> None:
        """Forget the iterate and the factor."""
        self.form, self.is_cold = Whitened(self.stack, metric), True
