"""The working-set loop: solve on a few rows, score more of them, and repeat until certified."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.external import ExternalSolver
from qpsvm.svm.margins import Guess, HardMargin, Judged, Margin, Survey
from qpsvm.svm.solvers import ActiveSetSolver, Trial
from qpsvm.svm.spaces import Effort, Space
from qpsvm.svm.subproblem import WorkingSet
from qpsvm.svm.witness import find_witness

Solver = ActiveSetSolver | ExternalSolver

# Working sets grow geometrically while rows are missed, so this is never near.
_MAX_ROUNDS = 200


class Outcome(NamedTuple):
    """How the loop ended, and its best answer. Only `optimal` is certified."""

    status: Status
    best: Judged | None


class WorkingSetLoop:
    """One solve. `report` hears of each round's support size and latest judgement."""

    def __init__(
        self,
        space: Space,
        margin: Margin,
        solver: Solver,
        settings: Settings,
        report: Callable[[int, Judged | None], None],
    ) -> None:
        self.space, self.margin, self.solver = space, margin, solver
        self.settings, self.report = settings, report
        self.effort = Effort.QUICK
        self.best: Judged | None = None

    def run(self, warm: Guess | None) -> Outcome:
        """Solve, from an earlier model's answer if there is one. Raises NotSeparableError."""
        strides = self.margin.strides(self.space.first_size()) if warm is None else [1]
        stride = strides.pop(0)
        working = self.margin.first(stride) if warm is None else self._around(warm)
        for _ in range(_MAX_ROUNDS):
            trial = self._solve(working)
            limit = (
                trial.status
                if trial.status in (Status.iteration_limit, Status.time_limit)
                else None
            )
            stride = strides.pop(0) if strides and not limit else 1
            survey = self._survey(trial, working, stride)
            if survey is not None and self._is_final(survey):
                return Outcome(Status.optimal, survey.judged)
            if limit or not self.settings.seconds_left:
                return Outcome(limit or Status.time_limit, self.best)
            stuck = survey is None or (survey.judged is not None and not survey.missed)
            if stuck or trial.status == Status.inaccurate:
                self._raise_if_inseparable(trial, working)
                if self.effort == Effort.COLD:
                    break
                self.effort = Effort(self.effort + 1)
            working = self._next(trial, working, survey)
        return Outcome(Status.inaccurate, self.best)

    def _solve(self, working: WorkingSet) -> Trial:
        tally, began = self.solver.tally, perf_counter()
        form = self.space.form(working, self.effort, self.settings)
        tally.compile_time += perf_counter() - began
        began, others = perf_counter(), tally.compile_time + tally.polish_time
        trial = self.solver.solve(form, working, self.effort, self.settings)
        tally.solve_time += (
            perf_counter() - began - (tally.compile_time + tally.polish_time - others)
        )
        return trial

    def _survey(self, trial: Trial, working: WorkingSet, stride: int) -> Survey | None:
        if (
            trial.separator is None
            or not np.isfinite([trial.separator.norm, trial.separator.offset]).all()
        ):
            return None
        guess = Guess(trial.separator, *working.spread(trial.multipliers))
        survey = self.margin.survey(guess, stride, working)
        judged = survey.judged
        if judged is not None and (
            self.best is None or judged.certificate.gap < self.best.certificate.gap
        ):
            self.best = judged
        self.report(len(guess.support), judged)
        return survey

    def _is_final(self, survey: Survey) -> bool:
        """A small gap pins the objective. No missed row pins the support as well."""
        judged = survey.judged
        return (
            judged is not None and not survey.missed and judged.certificate.holds(self.settings.tol)
        )

    def _raise_if_inseparable(self, trial: Trial, working: WorkingSet) -> None:
        suspected = trial.status == Status.infeasible or self.effort >= Effort.AGAIN
        if suspected and isinstance(self.margin, HardMargin):
            verdict = find_witness(self.space, working.rows, trial.multipliers, self.settings)
            if verdict is not None:
                raise verdict

    def _next(self, trial: Trial, working: WorkingSet, survey: Survey | None) -> WorkingSet:
        if survey is None:
            return working._replace(start=None)
        if trial.status == Status.inaccurate and trial.separator is not None:
            # The matrix-free route gave up, so go on from the few rows that it fits worst.
            return self._around(Guess(trial.separator, np.zeros(0, np.int64), np.zeros(0)))
        return survey.working

    def _around(self, guess: Guess) -> WorkingSet:
        return self.margin.survey(guess, 1, None).working
