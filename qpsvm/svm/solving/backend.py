"""Solving one subproblem with any backend: scale, compile, dispatch, and polish or tidy."""

import math
from time import perf_counter

import numpy as np

from qpsvm.activeset.start import balanced
from qpsvm.arrays import Floats
from qpsvm.backends.protocol import Backend, RawSolution
from qpsvm.errors import InputError
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.solving.compile import standard_form
from qpsvm.svm.solving.own import Tally, Trial, exact_accuracy, finished, solve_exactly
from qpsvm.svm.solving.subproblem import Effort, WorkingSet
from qpsvm.svm.spaces.forms import Form, GramForm
from qpsvm.tolerances import BACKEND_MULTIPLIER, BEFORE_POLISH, EPS, NEGLIGIBLE_MULTIPLIER

# The first guess at the margin, as a share of the rows' spread, and its fall after a failure.
_FIRST_MARGIN, _MARGIN_FALL = 0.1, 1e-3
_MAX_ATTEMPTS, _MAX_SIFTS = 4, 12
# Iterations in which an interior-point method finishes, and a first-order one nears the support.
_STINT, _LONGEST_STINT = 1000, 16_000
_NO_OPTIMUM = (Status.infeasible, Status.unbounded)


class ExternalSolver:
    """Runs a backend at a scale where the margin is near 1, which each answer helps to find."""

    external = True

    def __init__(self, name: str, backend: Backend, polish: bool) -> None:
        self.name, self.backend, self.polish = name, backend, polish
        self.tally = Tally()
        self.margin: float | None = None

    def accuracy(self, tol: float) -> float:
        """The error to expect in a score."""
        return exact_accuracy(tol) if self.polish else tol / 4

    def solve(self, form: Form, working: WorkingSet, effort: Effort, settings: Settings) -> Trial:
        """Solve, and add the work to the tally."""
        if self.polish and effort > Effort.QUICK and working.start is not None:
            return self._polished(form, working, effort, settings)
        tol = (
            max(settings.tol, BEFORE_POLISH)
            if self.polish
            else settings.tol * 0.03 ** max(effort - Effort.QUICK, 0)
        )
        sift = not self.polish and effort <= Effort.QUICK and np.isinf(working.costs[0])
        for _ in range(_MAX_ATTEMPTS):
            status, multipliers, point = self._dispatch(
                form, working, sift, settings._replace(tol=tol)
            )
            limit = settings.limit_reached(self.tally.iterations)
            if limit and status != Status.optimal:
                break
            if point is not None and not self.polish:
                break
            if self.polish or multipliers is not None:
                # Without polish this only sharpens a claim of infeasibility into a proof.
                trial = self._polished(form, working._replace(start=multipliers), effort, settings)
                if self.polish or trial.status == Status.infeasible:
                    return trial
        status = limit if limit and status != Status.optimal else Status.optimal
        if point is None or multipliers is None:
            return Trial(limit or Status.inaccurate, np.zeros(len(working.signs)), None)
        tidied = _tidied(form, working, multipliers, settings.tol)
        return finished(form, working, status, tidied, *point)

    def _dispatch(
        self, form: Form, working: WorkingSet, sift: bool, settings: Settings
    ) -> tuple[Status, Floats | None, tuple[Floats, float] | None]:
        """The backend's claim, multipliers and (w, offset), in the form's units."""
        began = perf_counter()
        rows = form.rows[:, :-1] if form.lift else form.rows
        count, width = rows.shape
        spread = math.sqrt((rows * rows).sum() / count) or 1.0
        margin = _FIRST_MARGIN * spread if self.margin is None else self.margin
        margin = max(margin, EPS * spread)  # A wild answer must not scale the rows to infinity.
        costs = working.costs * margin**2 if np.isfinite(working.costs[0]) else None
        qp = standard_form(rows / margin, working.signs if form.lift else None, costs)
        self.tally.compile_time += perf_counter() - began
        raw = self._sifted(qp, settings) if sift else self._run(qp, settings)
        x, z = raw.x, raw.z
        multipliers = None if z is None else np.maximum(z, 0.0) / margin**2
        if x is None or z is None or raw.status in _NO_OPTIMUM:
            self.margin = margin * _MARGIN_FALL
            return raw.status, multipliers, None
        length = float(np.linalg.norm(x[:width]))
        self.margin = min(margin / length, spread) if length else spread
        return raw.status, multipliers, (x[:width] / margin, float(x[width]) if form.lift else 0.0)

    def _sifted(self, qp: QP, settings: Settings) -> RawSolution:
        """The backend's own answer to a hard margin, helped along if it is slow.

        A first-order method crawls among many rows that nearly bind, so after each stint it goes on
        with only the rows that it has not ruled out.
        """
        assert qp.G is not None
        part, chosen, stint = qp, np.ones(qp.shape[1], bool), _STINT
        for _ in range(_MAX_SIFTS):
            raw, z = self._run(part, settings, stint), np.zeros(len(chosen))
            if raw.z is None:
                break
            z[chosen] = raw.z
            if raw.x is None or raw.status in _NO_OPTIMUM:
                return raw._replace(z=z)
            violated = qp.G @ raw.x > settings.tol / 10 - 1
            slow = raw.status == Status.iteration_limit
            unfinished = slow or (violated & ~chosen).any()
            if not unfinished or settings.limit_reached(self.tally.iterations):
                return raw._replace(z=z)
            chosen = violated | (z > NEGLIGIBLE_MULTIPLIER * z.sum() if slow else chosen)
            stint *= 1 + slow
            if stint > _LONGEST_STINT or not chosen.any():
                break
            part = qp.replace(G=qp.G[chosen], h=np.full(chosen.sum(), -1.0))
        return self._run(qp, settings)

    def _run(self, qp: QP, settings: Settings, stint: int | None = None) -> RawSolution:
        """One call of the backend, for at most `stint` iterations. Unusable vectors become None."""
        began, settings = perf_counter(), settings.after(self.tally.iterations)
        stint = _STINT if self.polish else stint
        if stint is not None and (settings.max_iter is None or settings.max_iter > stint):
            settings = settings._replace(max_iter=stint)
        raw = self.backend.solve(qp, settings, None)
        self.tally.solve_time += perf_counter() - began
        if not isinstance(raw, RawSolution):
            raise InputError(
                f"the backend {self.name!r} must return a RawSolution, not {raw!r:.60}"
            )
        self.tally.iterations += raw.iterations
        self.tally.backend_status = raw.native_status or str(raw.status)
        return raw._replace(x=_usable(raw.x, len(qp.q)), z=_usable(raw.z, qp.shape[1]))

    def _polished(
        self, form: Form, working: WorkingSet, effort: Effort, settings: Settings
    ) -> Trial:
        began = perf_counter()
        if working.start is not None:
            working = working._replace(
                start=_snapped(working.start, working.costs, BACKEND_MULTIPLIER)
            )
        trial, steps = solve_exactly(form, working, effort, settings._replace(max_iter=None))
        self.tally.polish_pivots += steps
        self.tally.polish_time += perf_counter() - began
        if self.polish and trial.separator is not None and trial.separator.norm > 0:
            self.margin = min(1 / trial.separator.norm, 1e3 * (self.margin or math.inf))
        return trial


def _usable(values: Floats | None, length: int) -> Floats | None:
    if values is None or np.shape(values) != (length,) or not np.isfinite(values).all():
        return None
    return np.asarray(values, np.float64)


def _snapped(multipliers: Floats, costs: Floats, share: float) -> Floats:
    """Move to its bound each multiplier within `share` of the largest, or of its own cost."""
    near = share * np.minimum(multipliers.max(), costs)
    return np.where(
        multipliers <= near, 0.0, np.where(multipliers >= costs - near, costs, multipliers)
    )


def _tidied(form: Form, working: WorkingSet, multipliers: Floats, tol: float) -> Floats:
    """Put as many multipliers on their bounds as can go there without mattering at `tol`."""

    def feasible(share: float) -> tuple[Floats, Floats, float]:
        alpha = _snapped(multipliers, working.costs, share)
        alpha = balanced(alpha, working.signs.astype(float), working.costs) if form.lift else alpha
        point = alpha @ form.rows
        return alpha, point, float(alpha.sum() - point @ point / 2)

    alpha, point, objective = feasible(0.0)
    for share in 10.0 ** -np.arange(3, 14):
        tidy, moved, reached = feasible(share)
        # Without a w of its own, a kernel model's scores move with its multipliers.
        drift = np.abs(form.rows @ (moved - point)).max() if isinstance(form, GramForm) else 0.0
        if max(drift, (objective - reached) / abs(objective or 1.0)) <= tol / 10:
            return tidy
    return alpha
