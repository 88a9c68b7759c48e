"""Derivatives of a QP's solution with respect to its data."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Matrix
from qpsvm.errors import InputError
from qpsvm.qp.certificate import quietly
from qpsvm.qp.exact.face import Face
from qpsvm.qp.problem import QP
from qpsvm.qp.scaling import curvature_units, equilibrate
from qpsvm.qp.solution import Solution, binding_duals
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.qp.validation import as_vector


class Gradients(NamedTuple):
    """One gradient for each array of a QP, or None where the QP has none.

    That of P is symmetric. That of a sparse matrix is sparse, and covers its stored entries.
    """

    P: Matrix
    q: Floats
    G: Matrix | None
    h: Floats | None
    A: Matrix | None
    b: Floats | None
    lb: Floats | None
    ub: Floats | None


def vjp(qp: QP, solution: Solution, dx: Any) -> Gradients:
    """The gradients of a loss with respect to a QP's arrays, from its gradient `dx` in x.

    The active set is held fixed. At a degenerate solution, where x may have no derivative:

    - A tight inequality with a zero multiplier counts as inactive: a one-sided derivative.
    - Active rows that depend on each other share the gradient by least squares.
    - Where x is not unique, it is taken not to move along the set of optima.

    Parameters
    ----------
    qp : QP
    solution : Solution
        An optimal solution of `qp`.
    dx : (n,) array
    """
    x, y, z, z_box = _checked(qp, solution)
    stack = Stack.of(qp, dense=not qp.is_sparse)
    binding = stack.binding(stack.join(y, z, z_box))
    if qp.lb is not None and qp.ub is not None:  # A fixed variable stays so without a multiplier.
        binding[stack.layout.ub : stack.layout.lb] |= (qp.lb == qp.ub) & (z_box == 0)
    u, w = _response(stack, binding, as_vector("dx", dx, len(x)))
    _, ub, lb, G = stack.layout
    return Gradients(
        _outer_sum(qp.P, -u / 2, x, -x / 2, u),
        -u,
        _outer_sum(qp.G, -z, u, -w[G:], x),
        None if qp.h is None else w[G:],
        _outer_sum(qp.A, -y, u, -w[:ub], x),
        None if qp.b is None else w[:ub],
        None if qp.lb is None else -w[lb:G],
        None if qp.ub is None else w[ub:lb],
    )


@quietly
def _response(stack: Stack, binding: Array, force: Floats) -> tuple[Floats, Floats]:
    """Solve Pu + Cᵀw = force and Cu = 0 by least squares, where C is the rows in the mask."""
    face, n = Face(stack.P, stack.matrix[binding]), len(force)
    start, w = np.zeros(len(face.moving)), np.zeros(len(binding))
    constants, found = np.append(-force, start[n:]), None
    for inverse in face.inverses(curvature_units(stack, equilibrate(stack)), np.inf):
        if inverse.ridge or found is None:
            refined = face.refine(inverse, constants, start)
            if refined.exact:
                found = refined
                break
            found = found or face.without_drift(inverse, constants, start, refined)
    assert found is not None
    w[binding] = found.values[n:]
    return found.values[:n], w


def _checked(qp: QP, solution: Solution) -> tuple[Floats, ...]:
    if not isinstance(qp, QP) or not isinstance(solution, Solution):
        raise InputError("vjp takes a qpsvm.QP, then its qpsvm.Solution")
    if solution.status is not Status.optimal:
        raise InputError(f"solution must be optimal to have a gradient, not {solution.status}")
    x, y, z, z_box = (np.asarray(part) for part in (solution.x, *binding_duals(solution)))
    if (len(x), len(z), len(y)) != qp.shape:
        raise InputError(f"solution does not have the sizes of {qp!r}")
    return x, y, z, z_box


def _outer_sum(like: Matrix | None, a: Floats, b: Floats, c: Floats, d: Floats) -> Matrix | None:
    """abᵀ + cdᵀ, on the entries that `like` stores."""
    if like is None:
        return None
    if not sparse.issparse(like):
        return np.array([a, c]).T @ np.array([b, d])
    i, j = like.tocoo().coords
    return sparse.csc_array((a[i] * b[j] + c[i] * d[j], (i, j)), like.shape)
