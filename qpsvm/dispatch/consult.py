"""One run of another solver: condition the problem, call the backend, and judge what comes back."""

from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.backends.adapting import unfinished
from qpsvm.backends.protocol import Backend, RawSolution
from qpsvm.blocked.panels import OutOfTime
from qpsvm.compiled.twofold import affine
from qpsvm.errors import InputError
from qpsvm.qp.certificate import EXCESS, HEADER, certify
from qpsvm.qp.iterate import Start
from qpsvm.qp.rays import prove_infeasible, prove_unbounded
from qpsvm.qp.scaling import Scaling, equilibrate
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import CHECKER_AIM, FAR_BOUND, ROUGH_AIM


class Opinion(NamedTuple):
    """The judged answer, the backend's own words for it, and a start for whoever comes next."""

    answer: Answer
    words: str
    start: Start | None


class Pose(Enum):
    """How a backend gets the problem."""

    rough = "as the caller gave it, for only a start that sparse rounds can finish"
    balanced = "in units where its numbers are near 1, and without its far bounds"
    centred = "the same, but as a step from the last answer, which removes offsets"
    as_given = "as the caller gave it"


def consult(
    backend: Backend, stack: Stack, settings: Settings, start: Start | None, pose: Pose
) -> Opinion:
    """Ask a backend, and judge its answer by the residuals alone."""
    if pose is Pose.rough:
        return _rough_opinion(backend, stack, settings)
    posed = _Posed(stack, pose, start)
    tol, atol = CHECKER_AIM * settings.tol, CHECKER_AIM * settings.atol
    if pose is not Pose.as_given:  # There the sizes are about 1, and atol is in the wrong units.
        tol, atol = max(tol, atol * min(posed.scaling.objective, 1.0)), 0.0
    aim = settings._replace(tol=tol, atol=atol)
    raw = backend.solve(posed.stack.problem(), aim, None if start is None else posed.encode(start))
    try:
        answer, found = _judged(stack, posed, raw, settings)
    except OutOfTime:
        answer, found = Answer(Status.time_limit), None
    answer.iterations = int(raw.iterations)
    return Opinion(answer, str(raw.native_status or raw.status), found)


def _rough_opinion(backend: Backend, stack: Stack, settings: Settings) -> Opinion:
    """Scaling and judging would take as long as many a solve, so they wait until needed."""
    aim = settings._replace(tol=ROUGH_AIM, atol=0.0)
    raw = backend.solve(stack.problem(shared=True), aim, None)
    answer, multipliers = Answer(unfinished(settings, raw.iterations)), stack.join(*raw[2:5])
    found = None
    if raw.status in (Status.infeasible, Status.unbounded) or answer.status != Status.inaccurate:
        with suppress(OutOfTime):
            answer = _judged(stack, _Posed(stack, Pose.rough, None), raw, settings)[0]
    elif raw.x is not None and np.isfinite(raw.x.sum() + multipliers.sum()):
        found = Start(raw.x, multipliers, multipliers != 0)
    answer.iterations = raw.iterations
    return Opinion(answer, raw.native_status, found)


class _Posed:
    """A stack for x − `origin` in the units of `scaling`. `balance` has its natural units."""

    def __init__(self, stack: Stack, pose: Pose, start: Start | None) -> None:
        layout = stack.layout
        self.origin = np.zeros(layout.n)
        if pose is Pose.centred and start is not None:
            self.origin = start.x
            stack, self.balance = centred(stack, start)
        else:
            self.balance = equilibrate(stack)
        unchanged = Scaling(np.ones(layout.n), np.ones(stack.count), 1.0)
        is_plain = pose in (Pose.rough, Pose.as_given)
        self.scaling = unchanged if is_plain else self.balance
        if pose is Pose.rough:
            self.stack, self.kept = stack, np.ones(stack.count, bool)
            return
        whole = self.scaling.apply(stack)
        limits = whole.rhs[layout.ub :]
        limits[limits >= (np.inf if is_plain else FAR_BOUND)] = np.inf
        self.kept = whole.rhs < np.inf
        self.kept[: layout.G] = True
        self.stack = whole.select(self.kept)

    def encode(self, start: Start) -> RawSolution:
        units, rows, objective = self.scaling
        multipliers = self.stack.admissible((start.multipliers * objective / rows)[self.kept])
        return RawSolution(
            Status.inaccurate,
            (start.x - self.origin) / units,
            *self.stack.layout.split(multipliers),
        )

    def decode(self, raw: RawSolution) -> tuple[Floats | None, Floats]:
        """The backend's step or ray, and its multipliers, in the caller's units."""
        if not isinstance(raw, RawSolution):
            raise InputError(f"a backend must return a RawSolution, not {type(raw).__name__}")
        n, p, _, G = self.stack.layout
        lengths = {"x": n, "y": p, "z": self.stack.count - G, "z_box": n}
        x, *duals = (_returned(name, getattr(raw, name), size) for name, size in lengths.items())
        units, rows, objective = self.scaling
        multipliers = np.zeros(len(rows))
        multipliers[self.kept] = self.stack.join(*duals)
        return None if x is None else x * units, multipliers * rows / objective


def centred(stack: Stack, start: Start) -> tuple[Stack, Scaling]:
    """The QP in the step from `start`, and its natural units."""
    q, rhs = affine(stack.P, start.x, stack.q).values, -affine(stack.matrix, start.x, -stack.rhs)[0]
    moved = Stack(stack.P, q, stack.matrix, rhs, stack.layout)
    return moved, equilibrate(moved, quantile=0.75)


def _returned(name: str, value: Any, length: int) -> Floats | None:
    """One of a backend's vectors, or None if it is of no use."""
    if value is None or (vector := np.asarray(value, np.float64).ravel()).size == 0:
        return None
    if len(vector) != length:
        raise InputError(f"the backend returned {len(vector)} entries of {name}, not {length}")
    return vector if np.isfinite(vector).all() else None


def _certified(stack: Stack, x: Floats, multipliers: Floats, settings: Settings) -> Floats:
    """Noise has nothing to be small beside where a whole vector should be 0, so try that too."""
    point = certify(stack, x, multipliers, settings)
    if point[EXCESS] > 1:
        for pair in ((x, 0 * multipliers), (0 * x, multipliers), (0 * x, 0 * multipliers)):
            if (bare := certify(stack, *pair, settings))[EXCESS] <= 1:
                return bare
    return point


def _judged(
    stack: Stack, posed: _Posed, raw: RawSolution, settings: Settings
) -> tuple[Answer, Start | None]:
    """A claim only says which proof to try, and a limit counts only if the caller set it."""
    (x, multipliers), balance = posed.decode(raw), posed.balance
    undecided = unfinished(settings, raw.iterations)
    if raw.status == Status.infeasible:
        proof = prove_infeasible(stack, balance, multipliers, settings.deadline)
        return Answer(Status.infeasible if proof else undecided, proof=proof), None
    if x is None:
        return Answer(undecided), None
    if raw.status == Status.unbounded:
        proof = prove_unbounded(stack, balance, x, settings.deadline)
        return Answer(Status.unbounded if proof else undecided, proof=proof), None
    point = _certified(stack, posed.origin + x, multipliers, settings)
    x, multipliers = np.split(point[HEADER:], [len(x)])
    room = np.maximum(balance.rows * (stack.rhs - stack.matrix @ x), 0.0)
    binding = multipliers * balance.objective / balance.rows > room
    binding[: stack.layout.ub] = True
    # Very far out, rounding hides that there is no optimum.
    near = abs((x - posed.origin) / balance.units).max() < FAR_BOUND
    passed = point[EXCESS] <= 1 and (near or raw.status == Status.optimal)
    status = Status.optimal if passed else undecided
    start = Start(x, np.where(binding, multipliers, 0.0), binding)
    return Answer(status, point, binding=binding), start
