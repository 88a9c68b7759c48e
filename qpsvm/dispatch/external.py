"""One run of another solver: condition the problem, call the backend, and judge what comes back."""

from typing import Any, NamedTuple

import numpy as np

from qpsvm.activeset.reduction.start import Start
from qpsvm.arrays import Floats
from qpsvm.backends.adapting import unfinished
from qpsvm.backends.protocol import Backend, RawSolution
from qpsvm.errors import InputError
from qpsvm.qp.certificate import EXCESS, X, certify
from qpsvm.qp.rays import beyond_rounding, prove_infeasible, prove_unbounded
from qpsvm.qp.scaling import Scaling, equilibrate
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import CHECKER_AIM, FAR_BOUND


class Opinion(NamedTuple):
    """The judged answer, the backend's own words for it, and a start for whoever comes next."""

    answer: Answer
    words: str
    start: Start | None


def consult(
    backend: Backend, stack: Stack, settings: Settings, start: Start | None, balanced: bool
) -> Opinion:
    """Ask about the `balanced` problem without its far bounds, or insist on the one as given."""
    balance = equilibrate(stack)
    unchanged = Scaling(np.ones(stack.layout.n), np.ones(stack.count), 1.0)
    posed = _Posed(stack, balance if balanced else unchanged, FAR_BOUND if balanced else np.inf)
    tol, atol = CHECKER_AIM * settings.tol, CHECKER_AIM * settings.atol
    if balanced:  # There the sizes are about 1, and atol is in the wrong units.
        tol, atol = max(tol, atol * min(balance.objective, 1.0)), 0.0
    aim = settings._replace(tol=tol, atol=atol)
    raw = backend.solve(posed.stack.problem(), aim, None if start is None else posed.encode(start))
    answer, found = _judged(stack, balance, raw, *posed.decode(raw), settings)
    answer.iterations = int(raw.iterations)
    return Opinion(answer, str(raw.native_status or raw.status), found)


class _Posed:
    """A stack in the units of `scaling`, without the inequalities that are `far` away."""

    def __init__(self, stack: Stack, scaling: Scaling, far: float) -> None:
        self.original, self.scaling = stack, scaling
        whole, layout = scaling.apply(stack), stack.layout
        limits = whole.rhs[layout.ub :]
        limits[limits >= far] = np.inf
        self.kept = whole.rhs < np.inf
        self.kept[: layout.G] = True
        self.stack = whole.select(self.kept)

    def encode(self, start: Start) -> RawSolution:
        units, rows, objective = self.scaling
        multipliers = self.stack.admissible((start.multipliers * objective / rows)[self.kept])
        return RawSolution(
            Status.inaccurate, start.x / units, *self.stack.layout.split(multipliers)
        )

    def decode(self, raw: RawSolution) -> tuple[Floats | None, Floats]:
        """The backend's primal vector and multipliers in the caller's units."""
        if not isinstance(raw, RawSolution):
            raise InputError(f"a backend must return a RawSolution, not {type(raw).__name__}")
        n, p, _, G = self.stack.layout
        lengths = {"x": n, "y": p, "z": self.stack.count - G, "z_box": n}
        x, *duals = (_returned(name, getattr(raw, name), size) for name, size in lengths.items())
        units, rows, objective = self.scaling
        multipliers = np.zeros(len(rows))
        multipliers[self.kept] = self.stack.join(*duals)
        return None if x is None else x * units, multipliers * rows / objective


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
    stack: Stack,
    balance: Scaling,
    raw: RawSolution,
    x: Floats | None,
    multipliers: Floats,
    settings: Settings,
) -> tuple[Answer, Start | None]:
    """A claim only says which proof to try, and a limit counts only if the caller set it."""
    undecided = unfinished(settings, raw.iterations)
    if raw.status == Status.infeasible:
        proof = prove_infeasible(stack, balance, multipliers)
        proof = proof if proof and beyond_rounding(stack, balance, proof.vector) else None
        return Answer(Status.infeasible if proof else undecided, proof=proof), None
    if x is None:
        return Answer(undecided), None
    if raw.status == Status.unbounded:
        proof = prove_unbounded(stack, balance, x)
        return Answer(Status.unbounded if proof else undecided, proof=proof), None
    point = _certified(stack, x, multipliers, settings)
    x, multipliers = np.split(point[X:], [len(x)])
    room = np.maximum(balance.rows * (stack.rhs - stack.matrix @ x), 0.0)
    binding = multipliers * balance.objective / balance.rows > room
    binding[: stack.layout.ub] = True
    # Very far out, rounding hides that there is no optimum, from the checker and from the polish.
    near = abs(x / balance.units).max() < FAR_BOUND
    passed = point[EXCESS] <= 1 and (near or raw.status == Status.optimal)
    status = Status.optimal if passed else undecided
    start = Start(x, np.where(binding, multipliers, 0.0), binding)
    return Answer(status, point, binding=binding), start if near else None
