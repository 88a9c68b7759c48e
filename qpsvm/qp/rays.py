"""Proofs that a QP has no optimum: Farkas vectors and rays.

Every sum is compared with its own terms, so no choice of units can make a false proof pass. Noise
in an entry that should be zero fails that test, so a solver's vector is cleaned first.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix
from qpsvm.qp.scaling import Scaling
from qpsvm.qp.stack import Layout, Stack
from qpsvm.tolerances import EPS, NULL_VALUE, RAY_MARGIN, RAY_NOISE, RAY_RESIDUAL, ROUNDING

_MAX_PROJECTION_STEPS = 1000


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
        return self.residual <= RAY_RESIDUAL and self.margin > RAY_MARGIN * max(self.residual, EPS)


class Proof(NamedTuple):
    """A vector with a largest magnitude of 1, and what it proves."""

    vector: Floats
    certificate: RayCertificate


def prove_infeasible(stack: Stack, scaling: Scaling, multipliers: Floats) -> Proof | None:
    """A Farkas vector near `multipliers`, if there is one."""
    balanced = scaling.apply(stack)
    for guess in _cleaned(multipliers / scaling.rows, lambda _, __: balanced.matrix.T):
        farkas = _normalised(stack.admissible(guess * scaling.rows))
        bounds = np.where(farkas != 0, stack.rhs, 0.0)
        residual = abs(_shares(stack.matrix.T, farkas)).max()
        certificate = RayCertificate(float(residual), -float(_shares(bounds, farkas)))
        if certificate.holds:
            return Proof(farkas, certificate)
    return None


def beyond_rounding(stack: Stack, scaling: Scaling, farkas: Floats) -> bool:
    """Whether the conflict exceeds the rounding of an x of the expected size.

    Computed right-hand sides such as −1e-17 make exact proofs of conflicts that nobody meant.
    """
    conflict = -farkas @ np.where(farkas != 0, stack.rhs, 0.0)
    return bool(conflict > RAY_MARGIN * ROUNDING * (abs(farkas) / scaling.rows).sum())


def prove_unbounded(stack: Stack, scaling: Scaling, direction: Floats) -> Proof | None:
    """A ray near `direction`, if there is one. It says nothing of whether any x is feasible."""
    balanced, bounded = scaling.apply(stack), stack.rhs < np.inf

    def equations(ray: Floats, noise: float) -> Matrix:
        tight = bounded & (balanced.matrix @ ray > -noise)
        tight[: stack.layout.ub] = True
        P = balanced.P / (balanced.stiffness or 1.0)
        return sparse.vstack([sparse.csr_array(P), sparse.csr_array(balanced.matrix[tight])])

    for guess in _cleaned(direction / scaling.units, equations):
        ray = _normalised(guess * scaling.units)
        rises = _shares(stack.matrix, ray)[bounded]
        breaches = np.concatenate([abs(_shares(stack.P, ray)), rises, -rises[: stack.layout.ub]])
        certificate = RayCertificate(float(breaches.max()), -float(_shares(stack.q, ray)))
        if certificate.holds:
            return Proof(ray, certificate)
    return None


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


def _cleaned(vector: Floats, equations: Callable[[Floats, float], Matrix]) -> Iterator[Floats]:
    """`vector` without its noise, then projected onto its equations, for ever coarser noise."""
    if not np.isfinite(vector).all():
        return
    vector = _normalised(vector)
    for noise in RAY_NOISE:
        guess = np.where(abs(vector) > noise, vector, 0.0)
        yield guess
        for _ in range(2):  # The first projection can uncover more entries that should be zero.
            support = np.flatnonzero(guess)
            guess[support] = _projected(equations(guess, noise)[:, support], guess[support])
            guess[abs(guess) <= RAY_NOISE[0]] = 0.0
            yield guess
    yield vector  # Beside two rows that nearly cancel, the tiny entries are not noise.


def _projected(matrix: Matrix, vector: Floats) -> Floats:
    """The nearest vector that `matrix` sends to zero."""
    from scipy.sparse.linalg import lsqr

    steps = min(10 + 4 * len(vector), _MAX_PROJECTION_STEPS)
    error: Floats = lsqr(matrix, matrix @ vector, NULL_VALUE, EPS, NULL_VALUE, iter_lim=steps)[0]
    return vector - error


def _shares(matrix: Matrix, vector: Floats) -> Floats:
    """matrix·vector, with each entry divided by the sum of its terms' magnitudes."""
    terms = abs(matrix) @ abs(vector)
    shares: Floats = (matrix @ vector) / np.where(terms > 0, terms, 1.0)
    return shares


def _normalised(vector: Floats) -> Floats:
    return vector / (float(abs(vector).max(initial=0.0)) or 1.0)
