"""Repeating rounds until the checker passes the iterate, or something proves that none can."""

import math
from contextlib import suppress

import numpy as np

from qpsvm.activeset.loop import INFEASIBLE, PAUSED
from qpsvm.activeset.reduction.metric import first_metric, proximal_whitener
from qpsvm.activeset.reduction.round import (
    BEGIN,
    BEGIN_NARROW,
    CONVERGED,
    NOISE,
    RAN_AWAY,
    STEP,
    TARGETS,
)
from qpsvm.activeset.reduction.runner import Runner
from qpsvm.activeset.reduction.start import Start
from qpsvm.arrays import Floats
from qpsvm.blocked.panels import OutOfTime, check_deadline
from qpsvm.compiled.jit import kernel
from qpsvm.compiled.simd import abs_sum
from qpsvm.qp.certificate import (
    CURVATURE,
    CURVATURE_TERMS,
    EXCESS,
    OBJECTIVE,
    REACTION,
    REACTION_TERMS,
    RELATIVE_ERROR,
    VALUES,
    X,
    certify,
    quietly,
)
from qpsvm.qp.face import solve_face
from qpsvm.qp.rays import (
    Proof,
    beyond_rounding,
    feasibility,
    prove_infeasible,
    prove_unbounded,
    recession,
)
from qpsvm.qp.scaling import equilibrate
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import (
    CANCELLATION,
    COLD_PROXIMAL_WEIGHTS,
    FAR_BOUND,
    HEADROOM,
    PROXIMAL_WEIGHTS,
    REFINED,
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
        if outcome == CONVERGED:
            answer = self.optimum(settings)
        else:
            answer = _Search(self, settings).finish(outcome)
        if answer.status is _OPTIMAL:
            answer = answer if self.metric.exact else self._second_look(settings) or answer
            if self.form.phase == BEGIN:
                self.form.phase = BEGIN_NARROW
        answer.iterations = self.pivots if self.pivots > 0 else 0
        return answer

    def optimum(self, settings: Settings) -> Answer:
        """The answer, once a round has converged."""
        point = self.form.point.copy()
        if self.metric.weak:
            if self.form.whitener is not self.metric.whitener:
                self.start_at(self.current(), self.metric.whitener)
            if self.round(settings, 0.0) == CONVERGED:
                point = self.form.point.copy()
        return Answer(_OPTIMAL, point)

    @quietly
    def _second_look(self, settings: Settings) -> Answer | None:
        """A truer answer, if rounding along a flat direction has let a poor one pass."""
        stack, form = self.stack, self.form
        table, objective, sizes = form.by_variable, form.point[OBJECTIVE], abs(form.x)
        slopes = table[CURVATURE_TERMS] + abs(stack.q)
        # The checker sizes residuals by the largest slope, which in mixed units can hide a ray.
        residuals = abs(table[CURVATURE] + stack.q + table[REACTION])
        unexplained = ((residuals > CANCELLATION * REFINED * slopes) & (slopes > 0)).any()
        far = self._is_far(sizes, sizes @ slopes)
        if (unexplained or far) and (ray := self._hidden_ray(settings)):
            return ray
        if _admits_origin(stack) and objective > -sizes.max() * slopes.max() / FAR_BOUND:
            origin = certify(stack, np.zeros(len(sizes)), form.multipliers, settings)
            if origin[EXCESS] <= HEADROOM and origin[RELATIVE_ERROR] <= REFINED:
                return Answer(_OPTIMAL, origin)
        return self._from_zero(settings) if far else None

    def _is_far(self, sizes: Floats, terms: float) -> bool:
        """Whether the rounding in x swamps the objective, which has these `terms`, or a row."""
        stack, form = self.stack, self.form
        swamps_objective = terms > FAR_BOUND * abs(form.point[OBJECTIVE]) and (
            terms * max(equilibrate(stack, quantile=0.0).objective, 1.0) > FAR_BOUND
        )
        return swamps_objective or (
            _dwarfs_a_row(form.x, stack.rhs, stack.norms)
            and (sizes / equilibrate(stack).units).max() > FAR_BOUND
        )

    def _hidden_ray(self, settings: Settings) -> Answer | None:
        with suppress(OutOfTime):
            if ray := _Search(self, settings).ray():
                self.reset(self.form.whitener)
                return ray
        return None

    def _from_zero(self, settings: Settings) -> Answer | None:
        """Look for a conflict near 0, and then for the optimum in short steps from there."""
        stack, form = self.stack, self.form
        shortest = equilibrate(stack, quantile=0.0)
        nearest = solve_once(feasibility(stack, shortest), Settings(deadline=settings.deadline))
        if nearest.status is Status.infeasible:
            self.reset(form.whitener)
            return nearest
        with suppress(OutOfTime):
            self.reset(proximal_whitener(stack.P, shortest, PROXIMAL_WEIGHTS[0], settings.deadline))
            self.is_cold = False  # A guess would head for the middle of the optimal face again.
            again = _Search(self, settings).finish(self.round(settings, 0.0))
            if again.status is _OPTIMAL:
                return again
        self.form, self.is_cold = form, False
        return None


class _Search:
    """The rounds after the first, in one metric after another."""

    def __init__(self, solver: Solver, settings: Settings) -> None:
        self.solver, self.settings, self.stack = solver, settings, solver.stack
        self.best: Floats | None = None
        # A Farkas vector with a rounding-sized margin. It stands only if no iterate passes.
        self.doubt: Floats | None = None

    @quietly
    def finish(self, outcome: int) -> Answer:
        """Carry on from a first round that ended with `outcome`."""
        try:
            return self._try_every_metric(outcome)
        except OutOfTime:
            return self._settle() or Answer(Status.time_limit, self.best)

    def _try_every_metric(self, outcome: int) -> Answer:
        solver, first = self.solver, self.solver.form.whitener
        answer = self._descend(outcome) or self.ray()
        blurred = answer is None or (answer.status is _OPTIMAL and self.doubt is not None)
        if blurred and self._is_inflated():
            answer = self._restart(first) or answer
        # The second pass is for when a warm start or an earlier metric has led it astray.
        for weights, excess in ((PROXIMAL_WEIGHTS, HEADROOM), (COLD_PROXIMAL_WEIGHTS, 1.0)):
            for weight in weights:
                answer = answer or self._descend_with(weight)
            answer = answer or self._settle(excess)
            if answer is None:
                solver.reset(first)
        answer = answer or self._disproof(self.doubt) or self._saddle() or self._blank_rows()
        answer = answer or Answer(Status.inaccurate, self.best)
        if answer.proof is not None:
            solver.reset(first)
        return answer

    def _is_inflated(self) -> bool:
        """Whether opposed rows carry huge multipliers, whose rounding no round can remove."""
        table, units = self.solver.form.by_variable, equilibrate(self.stack).units
        gradient = units * (table[CURVATURE_TERMS] + abs(self.stack.q))
        return bool((units * table[REACTION_TERMS]).max() > CANCELLATION * gradient.max())

    def _descend_with(self, weight: float) -> Answer | None:
        scaling = equilibrate(self.stack, self.solver.current().x)
        whitener = proximal_whitener(self.stack.P, scaling, weight, self.settings.deadline)
        return self._restart(whitener)

    def _restart(self, whitener: Floats) -> Answer | None:
        start = self.solver.current()
        if self._is_inflated():
            start = Start(start.x, 0 * start.multipliers, np.zeros_like(start.binding))
        self.solver.start_at(start, whitener)
        return self._descend(self.solver.round(self.settings, 0.0))

    def _descend(self, outcome: int) -> Answer | None:
        """Repeat rounds in one metric. None means that they stopped making progress."""
        form, previous, slow, slack = self.solver.form, math.inf, 0, 0.0
        for _ in range(_MAX_ROUNDS):
            if outcome == CONVERGED:
                return self.solver.optimum(self.settings)
            self._record(form.point)
            answer, slack = self._weigh_conflict(outcome, slack)
            if answer is not None:
                return answer
            limit = self.settings.limit_reached(self.solver.pivots)
            if limit is Status.time_limit or (limit and outcome == PAUSED):
                return self._settle() or Answer(limit, self.best)
            error = form.point[RELATIVE_ERROR]
            if error >= max(CANCELLATION, previous / 4) or outcome == PAUSED:
                # The multipliers have run away.
                self.solver.reset(form.whitener)
                break
            if error > previous / 4:
                slow += 1
                if slow > _MAX_SLOW_ROUNDS:
                    break
                self._jump()
            previous, outcome = error, self.solver.round(self.settings, slack)
        # An optimum at 0 can leave x wandering in its own noise.
        self._record(certify(self.stack, 0 * form.x, form.multipliers, self.settings))
        # Past REFINED only rounding is left, and no other metric will remove that.
        refined = self.best is not None and self.best[RELATIVE_ERROR] <= REFINED
        return self._settle() if refined else None

    def ray(self) -> Answer | None:
        """Rounds crawl when there is no optimum, so ask outright whether there is a ray."""
        if self.solver.metric.exact:
            return None
        settings = Settings(deadline=self.settings.deadline)
        check_deadline(settings.deadline)
        scaling = equilibrate(self.stack)
        check_deadline(settings.deadline)
        point = solve_once(recession(self.stack, scaling), settings).point
        if point is None:
            return None
        proof = prove_unbounded(self.stack, scaling, point[X : X + self.stack.layout.n])
        return None if proof is None else Answer(Status.unbounded, proof=proof)

    def _saddle(self) -> Answer | None:
        """Where rounding left P indefinite, rounds slide off KKT points. Newton's step does not."""
        if self.best is None:
            return None
        stack = self.stack
        x, multipliers = np.split(self.best[X:], [stack.layout.n])
        residual = stack.P @ x + stack.q + multipliers @ stack.matrix
        step, change = solve_face(
            stack, stack.binding(multipliers), -residual, self.settings.deadline
        )
        self._record(
            certify(stack, x + step, stack.admissible(multipliers + change), self.settings)
        )
        return self._settle()

    def _blank_rows(self) -> Answer | None:
        """A row of zeros has no scale in the loop, so others' rounding can hide its violation."""
        stack = self.stack
        farkas = stack.admissible(np.where(stack.norms > 0, 0.0, -np.sign(stack.rhs)))
        clear = beyond_rounding(stack, equilibrate(stack), farkas)
        return self._disproof(farkas) if clear else None

    def _record(self, point: Floats) -> None:
        if _rank(point) < (_WORST if self.best is None else _rank(self.best)):
            self.best = point.copy()

    def _settle(self, excess: float = 1.0) -> Answer | None:
        passed = self.best is not None and self.best[EXCESS] <= excess
        return Answer(Status.optimal, self.best) if passed else None

    def _weigh_conflict(self, outcome: int, slack: float) -> tuple[Answer | None, float]:
        """The verdict on any rows that a round found in conflict, or a slack that forgives them."""
        if outcome not in (INFEASIBLE, RAN_AWAY):
            return None, slack
        form, certain = self.solver.form, outcome == INFEASIBLE
        ray = (form.state.ray if certain else form.state.multipliers)[: form.count]
        # The far end of a runaway step says nothing of the size of x.
        farkas, scaling = ray * form.scales, equilibrate(self.stack, form.x if certain else None)
        answer = self._disproof(farkas) if beyond_rounding(self.stack, scaling, farkas) else None
        if answer is not None or not certain:
            return answer, slack
        if not self._disproof(self.doubt):
            self.doubt = farkas
        shortfall = ray @ np.where(ray != 0, form.by_row[TARGETS, : form.count], 0.0)
        return None, 2 * max(slack, float(shortfall))

    def _disproof(self, farkas: Floats | None) -> Answer | None:
        proof: Proof | None = None
        if farkas is not None:
            proof = prove_infeasible(self.stack, equilibrate(self.stack), farkas)
        return None if proof is None else Answer(Status.infeasible, proof=proof)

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


def _admits_origin(stack: Stack) -> bool:
    return bool(stack.rhs.min(initial=0.0) >= 0 and not stack.rhs[: stack.layout.ub].any())


@kernel
def _dwarfs_a_row(x: Floats, rhs: Floats, norms: Floats) -> bool:
    """Whether x is far beyond any row that misses 0. It spares most solves a closer look."""
    reach, found = abs_sum(x) / FAR_BOUND, False
    for i in range(len(rhs)):
        found |= (rhs[i] != 0) & (abs(rhs[i]) < reach * norms[i])
    return found


def _rank(point: Floats) -> tuple[float, float]:
    return point[EXCESS], point[RELATIVE_ERROR]
