"""What a solve returns."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import Array, Floats, Indices
from qpsvm.qp.certificate import EXCESS, HEADER, OBJECTIVE, OBJECTIVE_ERROR, Certificate
from qpsvm.qp.rays import Proof, RayCertificate
from qpsvm.qp.stack import Layout
from qpsvm.qp.status import Status

_Duals = tuple[Floats | None, Floats | None, Floats | None]


class Cause(StrEnum):
    """Why a solve ended `inaccurate`. The most telling come first."""

    saddle = (
        "P is slightly indefinite, and x may be a saddle or only a local minimum; "
        "add a small ridge to P"
    )
    tolerance = "x is exact to rounding, and float64 cannot hold one that meets tol and atol"
    singular = (
        "the KKT system is too ill-conditioned for float64; "
        "remove offsets, or use a better basis for x"
    )
    faces = "no set of active constraints near the solver's answer gives an optimum"
    stalled = "the solver stalled short of the tolerance, with no proof that there is no optimum"

    def unless(self, other: "Cause") -> "Cause":
        """The more telling of the two."""
        return min(self, other, key=list(Cause).index)


@dataclass(slots=True)
class Answer:
    """A judged outcome on a stack.

    Attributes
    ----------
    point : array or None
        The best iterate, as `certificate.certify` lays it out.
    proof : Proof or None
        The Farkas vector, with one entry for each row, or the ray.
    binding : bool array or None
        The rows that hold x in place, where they are not just those with a non-zero multiplier.
    cause : Cause
        It counts only if the status is `inaccurate`.
    """

    status: Status
    point: Floats | None = None
    iterations: int = 0
    proof: Proof | None = None
    binding: Array | None = None
    cause: Cause = Cause.stalled

    @property
    def decided(self) -> bool:
        """Whether the status is a verified one."""
        return self.status is Status.optimal or self.proof is not None

    @property
    def excess(self) -> float:
        """The worst residual as a multiple of what is allowed: of two answers, less is better."""
        if self.proof is not None:
            return 0.0
        return math.inf if self.point is None else float(self.point[EXCESS])


class Info(NamedTuple):
    """Who did what.

    Attributes
    ----------
    backend, backend_status : str
        The backend that answered, and what it said of its own result.
    iterations : int
        Its iterations. For the active-set solver, each row that entered or left.
    polish_pivots : int
        The active-set solver's iterations after another backend.
    solve_time, polish_time : float
        Seconds, with any compiling.
    route : str
        "direct" for one compiled call, "pivots", or "backend" and what followed it.
    """

    backend: str
    backend_status: str
    iterations: int
    polish_pivots: int
    solve_time: float
    polish_time: float
    route: str = "pivots"


class Solution:
    """The outcome of a QP, with signs such that Px + q + Gᵀz + Aᵀy + z_box = 0.

    With the status `infeasible`, y, z and z_box hold a Farkas vector. With `unbounded`, x is a
    feasible point and `ray` leads from it. Otherwise they hold the optimum or the best iterate, or
    are None if the backend had none.
    """

    # Parts are cut from the answer on demand, because a warm solve takes only microseconds.
    __slots__ = ("_answer", "_info", "_layout")

    def __init__(self, answer: Answer, layout: Layout, info: tuple[Any, ...]) -> None:
        self._answer, self._layout, self._info = answer, layout, info

    @property
    def status(self) -> Status:
        """How the solve ended. `optimal`, `infeasible` and `unbounded` are verified."""
        return self._answer.status

    @property
    def cause(self) -> str:
        """Why the status is `inaccurate`. It is empty for any other."""
        return self._answer.cause.value if self.status is Status.inaccurate else ""

    @property
    def x(self) -> Floats | None:
        """The (n,) primal point."""
        point = self._answer.point
        return None if point is None else point[HEADER : HEADER + self._layout.n]

    @property
    def y(self) -> Floats | None:
        """The (p,) multipliers of Ax = b."""
        multipliers = self._multipliers()
        return None if multipliers is None else multipliers[: self._layout.ub]

    @property
    def z(self) -> Floats | None:
        """The (m,) multipliers of Gx ≤ h, never negative."""
        multipliers = self._multipliers()
        return None if multipliers is None else multipliers[self._layout.G :]

    @property
    def z_box(self) -> Floats | None:
        """The (n,) multipliers of the bounds: negative at lb and positive at ub."""
        multipliers = self._multipliers()
        return None if multipliers is None else self._layout.split(multipliers)[2]

    @property
    def ray(self) -> Floats | None:
        """If unbounded, a feasible direction of endless descent, with a largest magnitude of 1."""
        proof = self._answer.proof
        return proof.vector if proof is not None and self.status is Status.unbounded else None

    @property
    def objective(self) -> float:
        """½xᵀPx + qᵀx. It is +∞ if infeasible, −∞ if unbounded, and NaN without an iterate."""
        if self._answer.proof is not None:
            return math.inf if self.status is Status.infeasible else -math.inf
        return math.nan if self._answer.point is None else float(objective_at(self._answer.point))

    @property
    def active(self) -> Indices:
        """The sorted rows of G whose multipliers matter, at the optimum or in a Farkas vector."""
        z = binding_duals(self)[1]
        return np.zeros(0, np.int64) if z is None else np.flatnonzero(z)

    @property
    def certificate(self) -> Certificate | RayCertificate | None:
        """What the checker measured on the caller's data."""
        point, proof = self._answer.point, self._answer.proof
        if proof is not None:
            return proof.certificate
        return None if point is None else Certificate(*point[:OBJECTIVE].tolist())

    @property
    def info(self) -> Info:
        """Which backend answered, and how much polish did."""
        backend, words, *counts = self._info
        return Info(backend, str(words), *counts)

    def _multipliers(self) -> Floats | None:
        point, proof = self._answer.point, self._answer.proof
        if proof is not None:
            return proof.vector if self.status is Status.infeasible else None
        return None if point is None else point[HEADER + self._layout.n :]

    def __repr__(self) -> str:
        return (
            f"Solution({self.status}, objective={self.objective:.10g}, "
            f"variables={self._layout.n}, active={len(self.active)}, backend={self.info.backend!r})"
        )


def binding_duals(solution: Solution) -> _Duals:
    """y, z and z_box, with exact zeros for the multipliers that an unpolished answer left tiny."""
    multipliers, binding = solution._multipliers(), solution._answer.binding
    if multipliers is None:
        return None, None, None
    exact = multipliers if binding is None else np.where(binding, multipliers, 0.0)
    return solution._layout.split(exact)


def as_point(solution: Solution, layout: Layout, count: int) -> Floats:
    """Its objective, x and `binding_duals`, laid out for a stack with the same variables.

    Parts that it lacks are NaN, and multipliers that do not fit are 0.
    """
    answer, point = solution._answer, np.full(HEADER + layout.n + count, np.nan)
    is_whole = answer.proof is None and answer.binding is None and solution._layout == layout
    if is_whole and answer.point is not None and len(answer.point) == len(point):
        return answer.point.copy()
    point[OBJECTIVE], (y, z, z_box) = solution.objective, binding_duals(solution)
    if solution.x is not None:
        point[HEADER : HEADER + layout.n] = solution.x
    if y is not None and z is not None:
        fitting = y if len(y) == layout.ub else None, z if len(z) == count - layout.G else None
        point[HEADER + layout.n :] = layout.join(count, *fitting, z_box)
    return point


def objective_at(points: Floats) -> Floats:
    """That of one judged point or of several. It is 0 where its known error is all there is."""
    value, error = points.T[OBJECTIVE], points.T[OBJECTIVE_ERROR]
    return np.where((abs(value) <= error) & (error < math.inf), 0.0, value)
