"""Proofs that a QP has no optimum: Farkas vectors and rays.

Every sum is taken in twofold arithmetic and compared with its own terms, so neither units nor
offsets can make a false proof pass. Noise in an entry fails that test, so a solver's vector is
cleaned first, which may raise OutOfTime.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix
from qpsvm.compiled.twofold import Sums, affine
from qpsvm.qp.curvature import is_definite_as_stored
from qpsvm.qp.exact.null import cleaned
from qpsvm.qp.scaling import Scaling
from qpsvm.qp.stack import Layout, Stack
from qpsvm.tolerances import (
    EPS,
    FAR_FROM_PROOF,
    RAY_MARGIN,
    RHS_NOISE,
    ROUNDING,
    TWOFOLD_NOISE,
)

# A twofold factor of this many variables takes a few seconds.
_MOST_FACTORED = 2000


class RayCertificate(NamedTuple):
    """How firmly a Farkas vector or a ray proves its verdict. Both are relative to their terms.

    Attributes
    ----------
    residual : float
        The largest entry of Gᵀz + Aᵀy + z_box, or a ray's largest breach of Pd = 0, Ad = 0, Gd ≤ 0
        and the bounds.
    margin : float
        How negative the weighted sum of the right-hand sides is, or a ray's qᵀd.
    """

    residual: float
    margin: float

    @property
    def holds(self) -> bool:
        """Whether the residual is rounding, and the margin clearly is not."""
        return self.residual <= ROUNDING and self.margin > RAY_MARGIN * max(self.residual, EPS)


class Proof(NamedTuple):
    """A vector with a largest magnitude of 1, and what it proves."""

    vector: Floats
    certificate: RayCertificate


def prove_infeasible(
    stack: Stack, scaling: Scaling, multipliers: Floats, deadline: float, x: Floats | None = None
) -> Proof | None:
    """A Farkas vector near `multipliers`, if there is one. It must also rule out `x`."""
    columns = stack.matrix.T.tocsr() if sparse.issparse(stack.P) else stack.matrix.T.copy()

    def weighed(farkas: Floats) -> tuple[Sums, float, float]:
        conflict, _, terms = affine(np.where(farkas != 0, -stack.rhs, 0.0)[None], farkas)
        clear = not is_noise(stack, scaling, farkas, conflict[0])
        return affine(columns, farkas), conflict[0] * clear, _shares(conflict, terms)[0]

    sums, conflict, _ = weighed(multipliers := stack.admissible(multipliers))
    if not conflict > abs(sums.values * scaling.units).max() / FAR_FROM_PROOF:
        return None
    for guess in cleaned(multipliers, scaling.rows, lambda _, __: columns, deadline):
        sums, conflict, margin = weighed(farkas := stack.admissible(guess))
        residual = abs(_shares(sums.values, sums.terms)).max()
        certificate = RayCertificate(float(residual), float(margin))
        if certificate.holds and conflict > (0 if x is None else 2 * abs(sums.values) @ abs(x)):
            return Proof(farkas, certificate)
    return None


def blank_conflict(stack: Stack) -> Proof | None:
    """The proof from any rows of zeros that cannot hold, wherever x is."""
    if stack.norms.all():
        return None
    noise = RHS_NOISE * min(abs(stack.rhs).max(), 1.0)
    broken = (stack.norms == 0) & (abs(stack.rhs) > noise)
    farkas = stack.admissible(np.where(broken, -np.sign(stack.rhs), 0.0))
    return Proof(farkas, RayCertificate(0.0, 1.0)) if farkas.any() else None


def is_noise(stack: Stack, scaling: Scaling, farkas: Floats, conflict: float) -> bool:
    """Whether a conflict is only that of right-hand sides such as −1e-17, which stand for 0."""
    sizes = np.minimum(1 / scaling.rows, np.maximum(stack.norms, 1.0))
    return bool(conflict <= RHS_NOISE * np.linalg.norm(farkas * sizes))


def prove_unbounded(
    stack: Stack, scaling: Scaling, direction: Floats, deadline: float
) -> Proof | None:
    """A ray near `direction`, if there is one. It says nothing of whether any x is feasible."""
    bounded = stack.rhs < np.inf

    def equations(ray: Floats, noise: float) -> Matrix:
        reach = noise * abs(ray / scaling.units).max()
        tight = bounded & (scaling.rows * (stack.matrix @ ray) > -reach)
        tight[: stack.layout.ub] = True
        stacked = sparse.vstack if sparse.issparse(stack.P) else np.vstack
        return stacked([stack.P, stack.matrix[tight]])

    for ray in cleaned(direction, scaling.units, equations, deadline):
        rises, bends, slope = (
            _shares(*affine(matrix, ray)[::2]) for matrix in (stack.matrix, stack.P, stack.q[None])
        )
        breaches = np.concatenate([abs(bends), rises[bounded], -rises[: stack.layout.ub]])
        certificate = RayCertificate(float(breaches.max()), -float(slope[0]))
        if certificate.holds:
            return Proof(ray, certificate) if _may_be_flat(stack.P, ray) else None
    return None


def _may_be_flat(P: Matrix, ray: Floats) -> bool:
    """A P that is definite on the ray's variables has no ray there, however slight its curve."""
    bends = affine(P, ray)
    curvature = affine(ray[None], bends.values, None, bends.tails).values[0]
    if curvature <= TWOFOLD_NOISE * abs(ray) @ bends.terms:
        return True
    curved = np.flatnonzero(ray * P.diagonal())
    if len(curved) > _MOST_FACTORED:
        return False
    block = P[curved][:, curved]
    return not is_definite_as_stored(block.toarray() if sparse.issparse(block) else block)


def recession(stack: Stack, scaling: Scaling) -> Stack:
    """The QP of a dense stack's steepest flat, feasible direction: a ray, if there is one."""
    n, *starts = stack.layout
    curved = stack.P[stack.P.diagonal() > 0]
    matrix = np.vstack([curved, stack.matrix])
    rhs = np.r_[np.zeros(curved.shape[0]), np.where(stack.rhs < np.inf, 0.0, np.inf)]
    layout = Layout(n, *(start + curved.shape[0] for start in starts))
    return Stack(_length(stack, scaling), scaling.objective * stack.q, matrix, rhs, layout)


def feasibility(stack: Stack, scaling: Scaling) -> Stack:
    """The QP of the feasible point nearest to 0."""
    return Stack(_length(stack, scaling), 0 * stack.q, stack.matrix, stack.rhs, stack.layout)


def _length(stack: Stack, scaling: Scaling) -> Matrix:
    """The P that measures squared length in balanced units."""
    diagonal = sparse.diags_array(scaling.units**-2.0, format="csr")
    return diagonal if sparse.issparse(stack.P) else diagonal.toarray()


def _shares(sums: Floats, terms: Floats) -> Floats:
    return sums / np.where(terms > 0, terms, 1.0)
