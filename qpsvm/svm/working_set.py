"""The working-set loop: solve on a few rows, score more of them, and repeat until certified."""

import math
from time import perf_counter

import numpy as np

from qpsvm.activeset.blockwise.block import ROUGH_GOAL
from qpsvm.arrays import NO_ROWS
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.losses.hard_margin import HardMargin
from qpsvm.svm.losses.soft_margin import SoftMargin
from qpsvm.svm.losses.survey import Guess, Judged, Report, Survey
from qpsvm.svm.proof.witness import Space, find_witness
from qpsvm.svm.solving.backend import ExternalSolver
from qpsvm.svm.solving.own import ActiveSetSolver, Trial
from qpsvm.svm.solving.subproblem import Effort, WorkingSet
from qpsvm.svm.spaces.linear import LinearSpace
from qpsvm.tolerances import COARSE

Solver = ActiveSetSolver | ExternalSolver
Margin = HardMargin | SoftMargin

# Working sets grow geometrically while rows are missed, so this is never near.
_MAX_ROUNDS = 200
_FEWEST_ROWS = 128
# Dropping rows after these passes keeps the sets small. Keeping them later makes the loop end.
_EARLY_PASSES = 3
# After this many passes, each one keeps this many times the rows.
_THRIFTY_PASSES, _LATE_GROWTH = 4, 1.5
_LIMITS = (Status.iteration_limit, Status.time_limit)


class WorkingSetLoop:
    """One solve. `report` hears of each round's support size and latest judgement.

    Inseparability is proved in `witness_space`, which is `space` unless that stands in for it.
    """

    def __init__(
        self,
        space: Space,
        margin: Margin,
        solver: Solver,
        settings: Settings,
        report: Report,
    ) -> None:
        self.space, self.margin, self.solver = space, margin, solver
        self.settings, self.report, self.witness_space = settings, report, space
        self.best: Judged | None = None
        self.certified: Judged | None = None
        self.effort = Effort.QUICK
        # The working set was drawn from one row in `stride`, and `strides` are still to come.
        self.stride = 1
        self.strides: list[int] = []
        self.growth, self.full_passes = 1.0, 0

    def run(self, warm: Guess | None) -> Status:
        """Leave an answer in `best`, certified only if `optimal`, or raise NotSeparableError."""
        if self._is_flat(warm):
            return Status.optimal
        status = self._repeat(self._begin(warm))
        self.best = self.certified or self.best
        return Status.optimal if self.certified else status

    def _is_flat(self, warm: Guess | None) -> bool:
        if (
            isinstance(self.margin, HardMargin)
            or self.solver.external
            or (warm and warm.separator.norm)
        ):
            return False
        judged = self.margin.flat(self.settings)
        if judged is not None and judged.certificate.holds(self.settings.tol):
            self.best, self.solver.tally.backend_status = judged, Status.optimal.value
            self.report(len(judged.guess.support), judged)
        return self.best is not None

    def _repeat(self, working: WorkingSet) -> Status:
        for _ in range(_MAX_ROUNDS):
            trial = self._solve(working)
            survey = self._survey(trial, working)
            if survey is not None and survey.judged is not None and self._is_final(survey):
                self.certified = survey.judged
                if not self._far_rows_blur(survey.judged, working):
                    return Status.optimal
                self.effort = Effort.AGAIN
            if trial.status in _LIMITS:
                return trial.status
            if not self.settings.seconds_left:
                return Status.time_limit
            stuck = survey is None or (survey.judged is not None and not survey.missed)
            if stuck or trial.status == Status.inaccurate:
                self._raise_if_inseparable(trial, working)
                if self.effort == Effort.COLD:
                    break
                self.effort = self._greater_effort(warm=survey is not None)
            working = self._next(trial, working, survey)
            if self.effort == Effort.ROUGH and self._is_nearly_there(survey, working):
                self.effort = Effort.QUICK
        return Status.inaccurate

    def _greater_effort(self, warm: bool) -> Effort:
        # Trying the same form again from nothing would repeat itself.
        futile = not warm and self.space.has_one_form and not self.solver.external
        return Effort.COLD if futile else Effort(self.effort + 1)

    def _begin(self, warm: Guess | None) -> WorkingSet:
        if warm is not None:
            return self.margin.around(warm, self._wanted(warm.free, 1))
        self.stride, *self.strides = self.space.source.strides(self.space.first_size())
        self.effort = Effort.ROUGH if self.stride > 1 else Effort.QUICK
        return self.margin.first(self.stride)

    def _solve(self, working: WorkingSet) -> Trial:
        began = perf_counter()
        form = self.space.form(working, self.effort, self.settings)
        self.solver.tally.compile_time += perf_counter() - began
        return self.solver.solve(form, working, self.effort, self.settings)

    def _survey(self, trial: Trial, working: WorkingSet) -> Survey | None:
        separator = trial.separator
        if separator is None or not math.isfinite(separator.norm + separator.offset):
            return None
        free = int(np.count_nonzero((trial.multipliers > 0) & (trial.multipliers < working.costs)))
        guess = Guess(separator, *working.spread(trial.multipliers), free)
        stride = 1 if trial.status in _LIMITS else self._next_stride(free)
        wanted = self._wanted(free, stride)
        survey = self.margin.survey(guess, working, stride, wanted)
        self.stride = stride
        while not survey.missed and self.strides[:1] == [stride]:
            self.strides.pop(0)  # A source repeats a stride for as long as it yields new rows.
        if (judged := survey.judged) is not None:
            self.full_passes += 1
            late = self.full_passes > _THRIFTY_PASSES
            self.growth *= 2 if survey.missed > wanted else _LATE_GROWTH if late else 1.05
            if self.best is None or not self.best.certificate.gap <= judged.certificate.gap:
                self.best = judged
        self.report(len(guess.support), judged)
        return survey

    def _next_stride(self, free: int) -> int:
        """Skip a sample when the working set could hold all of the one after it."""
        count, strides = self.space.source.shape[0], self.strides
        while (
            len(strides) > 1
            and strides[0] > 1
            and self._wanted(free, strides[1]) * strides[1] >= count
        ):
            strides.pop(0)
        return strides.pop(0) if strides else 1

    def _wanted(self, free: int, stride: int) -> int:
        count = self.space.source.shape[0]
        rows = self.space.rows_to_keep(max(free, 1), -(-count // self.stride), -(-count // stride))
        return int(min(self.growth * (_FEWEST_ROWS + rows), count))

    def _is_final(self, survey: Survey) -> bool:
        """A small gap pins the objective. No missed row pins the support as well."""
        if survey.judged is None or survey.missed:
            return False
        return survey.judged.certificate.holds(self.settings.tol)

    def _far_rows_blur(self, judged: Judged, working: WorkingSet) -> bool:
        """Whether the greatest effort, which scales far rows down, would prove more."""
        coarse = judged.certificate.rounding > COARSE and self.effort < Effort.COLD
        return coarse and isinstance(self.space, LinearSpace) and self.space.has_far_rows(working)

    def _is_nearly_there(self, survey: Survey | None, working: WorkingSet) -> bool:
        """Whether `working` may well hold the whole support, and so deserves an exact solve."""
        if survey is None or survey.judged is None:
            return len(working.rows) == self.space.source.shape[0]
        blurred = 0 < survey.judged.certificate.violation <= 2 * ROUGH_GOAL
        return blurred or 2 * survey.missed <= survey.judged.guess.free or self.growth > 2

    def _raise_if_inseparable(self, trial: Trial, working: WorkingSet) -> None:
        suspected = trial.status == Status.infeasible or self.effort >= Effort.AGAIN
        if suspected and isinstance(self.margin, HardMargin):
            verdict = find_witness(
                self.witness_space, working.rows, trial.multipliers, self.settings
            )
            if verdict is not None:
                raise verdict

    def _next(self, trial: Trial, working: WorkingSet, survey: Survey | None) -> WorkingSet:
        if survey is None or trial.separator is None:
            return working._replace(start=None)
        if trial.status == Status.inaccurate:
            # The matrix-free route gave up, so go on from the few rows that it fits worst.
            self.growth, self.strides = 1.0, []
            hint = Guess(trial.separator, NO_ROWS, np.zeros(0), 0)
            return self.margin.around(hint, 4 * _FEWEST_ROWS)
        spare = math.inf
        if survey.judged is not None:
            spare = self.space.spare_rows(survey.judged.guess.free, survey.missed)
            spare *= _LATE_GROWTH ** max(self.full_passes - _THRIFTY_PASSES, 0)
        return survey.next_working_set(self.full_passes <= _EARLY_PASSES, spare)
