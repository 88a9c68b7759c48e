"""Repeating rounds until the checker passes the iterate, or something proves that none can."""

import math
from contextlib import suppress

import numpy as np

from qpsvm.activeset.loop import INFEASIBLE, PAUSED
from qpsvm.activeset.reduction.metric import first_metric, proximal_metric
from qpsvm.activeset.reduction.round import CONVERGED, RAN_AWAY, SURE
from qpsvm.activeset.reduction.runner import Runner
from qpsvm.activeset.reduction.tables import NOISE, STEP, TARGETS
from qpsvm.arrays import Array, Floats
from qpsvm.blocked.panels import OutOfTime, check_deadline
from qpsvm.qp.certificate import (
    CURVATURE,
    CURVATURE_TERMS,
    EXCESS,
    HEADER,
    REACTION,
    REACTION_TERMS,
    RELATIVE_ERROR,
    VALUES,
    quietly,
)
from qpsvm.qp.exact.examiner import Known
from qpsvm.qp.exact.far import is_far
from qpsvm.qp.exact.finish import finish, meets_atol
from qpsvm.qp.iterate import Start
from qpsvm.qp.rays import (
    prove_infeasible,
    prove_unbounded,
    recession,
)
from qpsvm.qp.scaling import equilibrate
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer, Cause
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import (
    CANCELLATION,
    COLD_PROXIMAL_WEIGHTS,
    NEARLY_OPTIMAL,
    PROXIMAL_WEIGHTS,
)

# Rounds with one metric: in all, and those that fail to cut the error to a quarter.
_MAX_ROUNDS, _MAX_SLOW_ROUNDS = 60, 4
# A longer jump would magnify the rounding in a step until it mattered.
_MAX_JUMP = 1e4
_OPTIMAL = Status.optimal  # An enum is slow to look up.
_WORST = math.inf, math.inf


def solve_once(
    stack: Stack, settings: Settings, start: Start | None = None, check_P: bool = False
) -> Answer:
    """Solve a dense stack with a fresh factor. `check_P` refuses an indefinite P."""
    try:
        solver = Solver(stack, first_metric(stack, settings.deadline, check_P))
    except OutOfTime:
        return Answer(Status.time_limit)
    if start is not None:
        solver.start_at(start)
    return solver.solve(settings)


class Solver(Runner):
    """The active-set solver for one dense stack."""

    def solve(self, settings: Settings) -> Answer:
        """Solve from where the last solve ended. An `unbounded` answer may also be infeasible."""
        self.pivots = 0
        outcome = self.round(settings, 0.0)
        if outcome == SURE and self.stack.convex:
            answer = Answer(_OPTIMAL, self.form.point.copy())
        else:
            answer = _Search(self, settings).conclude(outcome)
            if answer.status is _OPTIMAL and not self.metric.exact:
                answer = self._second_look(answer, settings) or answer
        answer.iterations = self.pivots if self.pivots > 0 else 0
        return answer

    @quietly
    def _second_look(self, answer: Answer, settings: Settings) -> Answer | None:
        """Far along a flat direction, rounding hides rays and conflicts, so look again from 0."""
        assert answer.point is not None
        stack, form = self.stack, self.form
        if not is_far(stack, answer.point):
            return None
        shortest = equilibrate(stack, quantile=0.0)
        with suppress(OutOfTime):
            self.reset(proximal_metric(stack.P, shortest, PROXIMAL_WEIGHTS[0], settings.deadline))
            verdict = _Search(self, settings).conclude(self.round(settings, 0.0))
            if verdict.decided:
                return verdict
        self.form, self.is_cold = form, False
        return None


class _Search:
    """The rounds after the first, in one metric after another, each with the exact finish."""

    def __init__(self, solver: Solver, settings: Settings) -> None:
        self.solver, self.settings, self.stack = solver, settings, solver.stack
        # The best iterate, the last one that was given to the finish, and why that failed.
        self.best: Floats | None = None
        self.tried: Floats | None = None
        self.cause = Cause.stalled

    @quietly
    def conclude(self, outcome: int) -> Answer:
        """Carry on from a first round that ended with `outcome`."""
        try:
            return self._try_every_metric(outcome)
        except OutOfTime:
            return self._stopped(Status.time_limit)

    def _try_every_metric(self, outcome: int) -> Answer:
        solver, first = self.solver, self.solver.form.metric
        answer = self._descend(outcome) or self.ray()
        # The second pass is for when a warm start or an earlier metric has led it astray.
        for weights in PROXIMAL_WEIGHTS, COLD_PROXIMAL_WEIGHTS:
            for weight in weights:
                answer = answer or self._descend_with(weight)
            answer = answer or self._finish_best()
            if answer is None or answer.proof is not None:
                solver.reset(first)
        return answer or self._stopped(Status.inaccurate)

    def _stopped(self, status: Status) -> Answer:
        passed = self.best is not None and meets_atol(self.best, self.settings)
        return Answer(_OPTIMAL if passed else status, self.best, cause=self.cause)

    def _finish_round(self) -> Answer | None:
        """Finish the iterate on which rounds converged, with the factor that they left."""
        form = self.solver.form
        self._record(point := form.point.copy())
        return self._finish(point, form.factored_rows(), form.inverse)

    def _finish_best(self) -> Answer | None:
        if self.best is None or self.best is self.tried:
            return None
        return self._finish(self.best, self.best[HEADER + self.stack.layout.n :] != 0, None)

    def _finish(self, point: Floats, binding: Array, known: Known | None) -> Answer | None:
        solver, self.tried = self.solver, self.best
        answer = finish(self.stack, point, binding, self.settings.after(solver.pivots), known)
        solver.pivots += answer.iterations
        if answer.status is _OPTIMAL and answer.iterations and answer.point is not None:
            x, multipliers = np.split(answer.point[HEADER:], [self.stack.layout.n])
            solver.start_at(Start(x, multipliers, multipliers != 0), solver.metric)
        if answer.point is not None and answer.cause is Cause.tolerance:
            self._record(answer.point)
            self.tried = self.best
        self.cause = self.cause.unless(answer.cause)
        return None if answer.status is Status.inaccurate else answer

    def _is_inflated(self) -> bool:
        """Whether opposed rows carry huge multipliers, whose rounding no round can remove."""
        table, units = self.solver.form.by_variable, equilibrate(self.stack).units
        gradient = units * (table[CURVATURE_TERMS] + abs(self.stack.q))
        return bool((units * table[REACTION_TERMS]).max() > CANCELLATION * gradient.max())

    def _descend_with(self, weight: float) -> Answer | None:
        start = self.solver.current()
        if self._is_inflated():
            start = Start(start.x, 0 * start.multipliers, np.zeros_like(start.binding))
        scaling = equilibrate(self.stack, start.x)
        metric = proximal_metric(self.stack.P, scaling, weight, self.settings.deadline)
        self.solver.start_at(start, metric)
        return self._descend(self.solver.round(self.settings, 0.0))

    def _descend(self, outcome: int) -> Answer | None:
        """Repeat rounds in one metric. None means that they stopped making progress."""
        form, previous, slow, leeway = self.solver.form, math.inf, 0, 0.0
        for _ in range(_MAX_ROUNDS):
            if outcome == SURE and self.stack.is_convex(self.settings.deadline):
                return Answer(_OPTIMAL, form.point.copy())
            if outcome >= CONVERGED:
                return self._finish_round()
            self._record(form.point)
            answer, leeway = self._weigh_conflict(outcome, leeway)
            if answer is not None:
                return answer
            limit = self.settings.limit_reached(self.solver.pivots)
            if limit is Status.time_limit or (limit and outcome == PAUSED):
                return self._stopped(limit)
            error = form.point[RELATIVE_ERROR]
            if error >= max(CANCELLATION, previous / 4) or outcome == PAUSED:
                # The multipliers have run away.
                self.solver.reset(form.metric)
                break
            if error > previous / 4:
                slow += 1
                if slow > _MAX_SLOW_ROUNDS:
                    break
                self._jump()
            previous, outcome = error, self.solver.round(self.settings, leeway)
        near = self.best is not None and self.best[RELATIVE_ERROR] <= NEARLY_OPTIMAL
        return self._finish_best() if near and not self._is_inflated() else None

    def ray(self) -> Answer | None:
        """Rounds crawl when there is no optimum, so ask outright whether there is a ray."""
        low, high = self.stack.box()
        downhill = np.where(self.stack.q < 0, high, -low)[self.stack.q != 0]
        if self.solver.metric.exact or not np.isinf(downhill).any():
            return None
        settings = Settings(deadline=self.settings.deadline)
        check_deadline(settings.deadline)
        scaling = equilibrate(self.stack)
        check_deadline(settings.deadline)
        point = solve_once(recession(self.stack, scaling), settings).point
        if point is None:
            return None
        proof = prove_unbounded(
            self.stack, scaling, point[HEADER : HEADER + self.stack.layout.n], settings.deadline
        )
        return None if proof is None else Answer(Status.unbounded, proof=proof)

    def _record(self, point: Floats) -> None:
        if _rank(point) < (_WORST if self.best is None else _rank(self.best)):
            self.best = point.copy()

    def _weigh_conflict(self, outcome: int, leeway: float) -> tuple[Answer | None, float]:
        """The verdict on rows that a round found in conflict, or a leeway that forgives them."""
        if outcome not in (INFEASIBLE, RAN_AWAY):
            return None, leeway
        form, certain = self.solver.form, outcome == INFEASIBLE
        ray = (form.state.ray if certain else form.state.multipliers)[: form.count]
        # The far end of a runaway step says nothing of the size of x.
        scaling = equilibrate(self.stack, form.x if certain else None)
        if proof := prove_infeasible(
            self.stack, scaling, ray * form.scales, self.settings.deadline
        ):
            return Answer(Status.infeasible, proof=proof), leeway
        if not certain:
            return None, leeway
        shortfall = ray @ np.where(ray != 0, form.by_row[TARGETS, : form.count], 0.0)
        return None, 2 * max(leeway, float(shortfall))

    def _jump(self) -> None:
        """Carry on along the last step, to the minimum on that line or to the next row."""
        form, stack = self.solver.form, self.stack
        step, table = form.by_variable[STEP], form.by_variable
        descent = -float((table[CURVATURE] + stack.q + table[REACTION]) @ step)
        curvature, rates = float(step @ stack.P @ step), stack.matrix @ step
        room = np.maximum(stack.rhs - form.by_row[VALUES, : form.count], 0.0)
        ahead = (_MAX_JUMP * rates > room) & (room > form.by_row[NOISE, : form.count])
        ahead &= ~form.factored_rows()
        length = (room[ahead] / rates[ahead]).min(initial=_MAX_JUMP)
        if descent > max(curvature, 0.0) and length > 1:
            length = descent / curvature if descent < length * curvature else length
            form.move_to(form.x + length * step, form.multipliers)


def _rank(point: Floats) -> tuple[float, float]:
    return point[EXCESS], point[RELATIVE_ERROR]
