"""A kernel's soft margin in bounded memory: solve on a few rows, while the others are held.

Early rounds only descend. The last ones solve exactly, on the free rows and those nearest to
joining them. A row that rests at its cost is never factored.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

import numpy as np

from qpsvm import tuning
from qpsvm.activeset.blockwise.pairs import Pairs, descend_on_pairs
from qpsvm.activeset.start import balanced, snap_to_bounds
from qpsvm.arrays import Array, Floats, Indices
from qpsvm.blocked.panels import OutOfTime, check_deadline
from qpsvm.memory import require_memory
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.kernels import anchors_of, is_known_semidefinite
from qpsvm.svm.losses.squared_hinge import newton_on_products
from qpsvm.svm.losses.survey import Guess, Judged, Report
from qpsvm.svm.solving.multipliers import Multipliers
from qpsvm.svm.solving.own import ActiveSetSolver, Trial, exact_accuracy
from qpsvm.svm.solving.subproblem import Effort, WorkingSet
from qpsvm.svm.spaces.forms import GramForm, sign_gram
from qpsvm.threads import blocks
from qpsvm.tolerances import COARSE, EPS, MAX_CERTIFICATE_ROUNDING, ROUNDING

# Judges a guess from its signed scores.
Judge = Callable[[Guess, Floats], Judged]

# A descent brings in at least this many rows, this share at random. An exact solve takes fewer.
_FRESH, _RANDOM_SHARE, _EXACT_FRESH = 512, 0.6, 128
# It cuts the worst violation to this share, within so many steps for each row.
_FALL, _STEPS_PER_ROW = 0.04, 5
# Descents end when few rows are this far wrong, or once this many in a row have run out of steps.
_ROUGH_GOAL, _STALLS, _IMPATIENT_STALLS = 0.01, 60, 8
# Exact rounds end undecided after this many in which rounding is all that they gain.
_IDLE_ROUNDS = 4
_ENTRIES_PER_CHECK = 1 << 26
# Bytes for each entry among the free rows: their kernel values, and the factor.
_FREE_BYTES = 20


class Decomposition:
    """One solve. `budget` is the bytes for kernel values, which only the free rows may exceed.

    An `impatient` one ends as soon as inner products look ill suited, for another route to follow.
    """

    def __init__(
        self,
        state: Multipliers,
        judge: Judge,
        solver: ActiveSetSolver,
        settings: Settings,
        report: Report,
        budget: float,
        impatient: bool,
    ) -> None:
        self.state, self.space, self.judge, self.solver = state, state.space, judge, solver
        self.settings, self.report, self.impatient = settings, report, impatient
        self.most_rows = max(math.isqrt(int(budget / 10)), _EXACT_FRESH)
        self.best: Judged | None = None
        # The lengths in feature space of the rows seen so far, and the longest of the latest.
        self._roots, self._longest = np.zeros(len(state.alpha)), 0.0
        self._suits_blocks = True

    def run(self, warm: Guess | None) -> Status:
        """Leave an answer in `best`, certified only if `optimal`."""
        try:
            self.space.source.check_finite()
            if warm is not None:
                self._start_at(warm)
            status = self._descents() or self._exact_rounds()
        except OutOfTime:
            status = Status.time_limit
        if status in (Status.time_limit, Status.iteration_limit) and self.state.alpha.any():
            self.best = self.judge(self._guess(), self.state.scores())
        return status

    def _start_at(self, warm: Guess) -> None:
        state, start = self.state, np.zeros(len(self.state.alpha))
        start[warm.support] = np.minimum(warm.alpha, state.upper[warm.support])
        snap_to_bounds(start, state.upper)
        start = balanced(start, state.signs * self.space.intercept, state.upper)
        for part in blocks(len(support := np.flatnonzero(start)), _EXACT_FRESH):
            self._matrix(support[part])
        state.move(support, start[support], self.settings.deadline)
        if not state.objective > -state.alpha.sum():  # It is from other rows, or another scale.
            state.clear()

    def _descents(self) -> Status | None:
        state, stalls = self.state, 0
        most = 2 if state.ridges.any() else _IMPATIENT_STALLS if self.impatient else _STALLS
        for _ in range(100 + len(state.alpha) // 16):
            wrong = np.count_nonzero(state.urgency > _ROUGH_GOAL)
            is_rough = wrong > 20 + state.free / 10 and len(state.alpha) > min(
                _FRESH, self.most_rows
            )
            if limit := self.settings.limit_reached(self.solver.tally.iterations):
                return limit
            if not is_rough or stalls == most:
                break
            kept, wanted = self._kept(), max(_FRESH, state.free // 2)
            if np.count_nonzero(kept) + wanted > self.most_rows:
                kept[:], wanted = False, self.most_rows
            stalls = 0 if self._descend(self._rows(kept, wanted, _RANDOM_SHARE)) else stalls + 1
            self.report(int(np.count_nonzero(state.alpha)), None)
        return Status.inaccurate if self.impatient and stalls == most else None

    def _exact_rounds(self) -> Status:
        state, effort, idle, record = self.state, Effort.CAREFUL, 0, -math.inf
        for _ in range(200 + len(state.alpha) // 16):
            wrong = int(np.count_nonzero((state.urgency > 0) & ~state.is_free))
            spare = min(2 * wrong, 2 * _EXACT_FRESH + state.free // 2) + state.free // 5
            wanted = max(min(_EXACT_FRESH + spare, self.most_rows - state.free), _EXACT_FRESH)
            rows = self._rows(self._kept(), wanted, 0.0)
            status = self._solve(rows, effort)
            limit = self.settings.limit_reached(self.solver.tally.iterations)
            if limit and (status != Status.optimal or self._missed(rows)):
                return limit
            if self.impatient and self._noise() > 10 * COARSE:
                return Status.inaccurate
            if state.alpha.any() and (idle or not self._missed(rows)):
                judged = self._judge_afresh()
                if judged.certificate.holds(self.settings.tol) and not self._missed(rows):
                    self.best = judged
                    self.report(len(judged.guess.support), judged)
                    return Status.optimal
            self.report(int(np.count_nonzero(state.alpha)), self.best)
            has_gained = state.objective > record + EPS * abs(state.objective)
            is_hopeless = self._noise() > MAX_CERTIFICATE_ROUNDING and not self._missed(rows)
            idle, record = idle + (is_hopeless or not has_gained), max(record, state.objective)
            effort = Effort.COLD if idle > 1 or status != Status.optimal else Effort.CAREFUL
            if idle == _IDLE_ROUNDS:
                break
        return Status.inaccurate

    def _kept(self) -> Array:
        """The free rows, and for a caller's kernel the rest of the support, to be tested."""
        state = self.state
        what = f"the factor of {state.free:,} free support vectors"
        require_memory(_FREE_BYTES * state.free**2, what, "use fewer rows, or a smaller gamma or C")
        is_few = np.count_nonzero(state.alpha) <= min(tuning.TESTED_SUPPORT, self.most_rows / 2)
        return state.is_free | (state.alpha > 0) & (
            is_few > is_known_semidefinite(self.space.kernel)
        )

    def _rows(self, kept: Array, wanted: int, random_share: float) -> Indices:
        if np.count_nonzero(kept) + wanted >= 0.8 * len(kept) or len(kept) <= min(
            _FRESH, self.most_rows
        ):
            return np.flatnonzero(self.state.upper)
        return self.state.choose(kept, wanted, random_share)

    def _matrix(self, rows: Indices, border: int = 0) -> Floats:
        began, count = perf_counter(), len(rows)
        gram = self.space.matrix(rows, border)
        gram[count:], gram[:, count:] = 0.0, 0.0
        self._roots[rows] = np.sqrt(np.maximum(gram.diagonal()[:count], 0.0))
        self._longest = float(self._roots[rows].max())
        np.einsum("ii->i", gram)[:count] += self.state.ridges[rows]
        self.solver.tally.compile_time += perf_counter() - began
        return gram

    def _descend(self, rows: Indices) -> bool:
        """True if the steps were enough."""
        state, gram, began = self.state, self._matrix(rows), perf_counter()
        sign_gram(gram, np.zeros(len(rows)), 0.0, self.space.source.signs[rows])
        lines = state.alpha[rows], state.upper[rows], state.signs[rows], gram.diagonal().copy()
        pairs, goal = (
            Pairs(*lines, state.slopes[rows], *np.empty((2, len(rows)))),
            _FALL * state.urgency.max(),
        )
        for steps in blocks(_STEPS_PER_ROW * len(rows), _ENTRIES_PER_CHECK // len(rows)):
            check_deadline(self.settings.deadline)
            if done := descend_on_pairs(
                gram, pairs, self.space.intercept, goal, steps.stop - steps.start
            ):
                break
        self.solver.tally.iterations += 1
        self.solver.tally.solve_time += perf_counter() - began
        state.move(rows, pairs.multipliers, self.settings.deadline)
        return done

    def _solve(self, rows: Indices, effort: Effort) -> Status:
        state, count, intercept = self.state, len(rows), self.space.intercept
        signs, alpha = self.space.source.signs[rows], state.alpha[rows]
        working = WorkingSet(rows, (), signs, state.upper[rows], alpha, np.ones(count))
        held = state.alpha.copy()
        held[rows] = 0.0
        excess = float(held @ state.signs) * intercept
        is_uneven = abs(excess) > EPS * held.sum()
        gram = self._matrix(rows, is_uneven)
        if held.any():
            own = np.einsum("ij,j", gram[:count, :count], alpha * signs)
            working = working._replace(targets=signs * (state.slopes[rows] - state.offset + own))
        if is_uneven:
            working = working.with_ballast(excess)
        form = GramForm(gram, working, intercept, lambda *_: None, self.settings)
        form.suits_blocks = self._suits_blocks
        trial = (
            self._by_newton(form, working) if state.ridges.any() and effort < Effort.COLD else None
        )
        trial = trial or self.solver.solve(form, working, effort, self.settings)
        self._suits_blocks = form.suits_blocks
        if trial.status != Status.infeasible and np.isfinite(trial.multipliers).all():
            held[rows] = trial.multipliers[:count]
            found = balanced(held, state.signs * intercept, state.upper)
            state.move(np.arange(len(found)), found, self.settings.deadline)
        return trial.status

    def _by_newton(self, form: GramForm, working: WorkingSet) -> Trial | None:
        """The squared hinge's own method, which a large C does not slow."""
        state, rows, began, found = self.state, working.rows, perf_counter(), None
        with suppress(np.linalg.LinAlgError):
            border, ridges = form.lift * state.signs[rows], state.ridges[rows]
            found = newton_on_products(
                form.geometry, border, ridges, state.alpha[rows], self.settings
            )
        self.solver.tally.iterations += 1
        self.solver.tally.solve_time += perf_counter() - began
        self.solver.tally.backend_status = Status.optimal.value
        return None if found is None else Trial(Status.optimal, found, None)

    def _reach(self) -> float:
        """By Cauchy–Schwarz, a bound on the terms of a score that is near the margin or inside."""
        longest = max(self._longest, self._roots.max(where=self.state.alpha > 0, initial=0.0))
        return float(longest * (self._roots @ self.state.alpha))

    def _noise(self) -> float:
        return ROUNDING * (self._reach() + abs(self.state.offset))

    def _missed(self, rows: Indices) -> bool:
        """Whether a row outside `rows` is on the wrong side."""
        wrong = self.state.urgency > exact_accuracy(self.settings.tol) + self._noise()
        return bool(np.count_nonzero(wrong) > np.count_nonzero(wrong[rows]))

    def _guess(self) -> Guess:
        state, kernel, support = self.state, self.space.kernel, np.flatnonzero(self.state.alpha)
        alpha, anchors = state.alpha[support], anchors_of(kernel, self.space.source.X, support)
        numbers = state.offset, 0.0, self._reach() / alpha.sum()
        separator = Expansion(kernel, anchors, alpha * state.signs[support], *numbers)
        return Guess(separator, support, alpha, state.free)

    def _judge_afresh(self) -> Judged:
        guess = self._guess()
        scores = self.space.source.signed_scores(guess.separator, None)[0]
        self.state.refresh(scores)
        judged = self.judge(guess, scores)
        if self.best is None or not self.best.certificate.gap <= judged.certificate.gap:
            self.best = judged
        return judged
