"""Derivatives of solutions with respect to the data, for one QP or a batch."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.activeset.reduction.direct import RESPOND_MANY
from qpsvm.arrays import Floats, Matrix
from qpsvm.dispatch.direct import frame_of, local, made_plain
from qpsvm.dispatch.problems import Problems
from qpsvm.errors import InputError
from qpsvm.qp.certificate import HEADER, quietly
from qpsvm.qp.problem import NAMES, QP
from qpsvm.qp.sensitivity import response
from qpsvm.qp.solution import Solution, as_point
from qpsvm.qp.stack import Layout, layout_of
from qpsvm.qp.status import Status
from qpsvm.qp.validation import as_floats, as_vector
from qpsvm.threads import map_in_threads


class Gradients(NamedTuple):
    """One gradient for each array of a QP, or None where the QP has none.

    That of P is symmetric. That of a sparse matrix is sparse, and covers its stored entries.
    """

    P: Matrix | None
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
    if not isinstance(qp, QP) or not isinstance(solution, Solution):
        raise InputError("vjp takes a qpsvm.QP, then its qpsvm.Solution")
    if solution.status is not Status.optimal:
        raise InputError(f"solution must be optimal to have a gradient, not {solution.status}")
    n, m, p = qp.shape
    if tuple(np.asarray(part).size for part in (solution.x, solution.z, solution.y)) != (n, m, p):
        raise InputError(f"solution does not have the sizes of {qp!r}")
    layout = layout_of(n, p, qp.lb is not None, qp.ub is not None)
    points = as_point(solution, layout, layout.G + m)[None]
    responses, done = np.zeros((1, n + layout.G + m)), np.zeros(1, np.int64)
    responses[0, :n] = as_vector("dx", dx, n)
    if plain := made_plain(qp):
        arrays = tuple([array[None] for array in plain])
        RESPOND_MANY.call(arrays, frame_of(plain), points, responses, done, local.room)
    if not done[0]:
        responses[0] = response(qp, points[0, HEADER + n :], responses[0, :n])
    return _gradients(vars(qp), (), layout, points[:, HEADER:], responses)


def batch_gradients(
    problems: Problems,
    points: Floats,
    others: Mapping[int, Solution],
    dx: Any,
    wanted: Container[str] = NAMES,
) -> Gradients:
    """`vjp` at each point. `others` are the solutions that may not be optimal."""
    n, forces = problems.layout.n, as_floats("dx", dx)
    if forces.shape != (len(points), n):
        raise InputError(f"dx must have shape {(len(points), n)}, not {forces.shape}")
    responses, done = np.zeros((len(points), n + problems.count)), np.zeros(len(points), np.int64)
    responses[:, :n] = forces

    def respond(run: slice) -> None:
        arrays, frame = problems.block(run), problems.frame
        RESPOND_MANY.call(arrays, frame, points[run], responses[run], done[run], local.room)

    map_in_threads(respond, problems.blocks())
    iterates = points[:, HEADER:]
    if failed := [k for k, other in others.items() if other.status is not Status.optimal]:
        iterates, done[failed] = iterates.copy(), True
        responses[failed] = iterates[failed] = np.where(forces[failed].any(1), np.nan, 0)[:, None]
    for k in np.flatnonzero(done == 0).tolist():
        responses[k] = response(QP(**problems.alone(k)), iterates[k, n:], forces[k])
    given = {name: array for name, array in problems.given.items() if name in wanted}
    return _gradients(given, problems.stacked, problems.layout, iterates, responses)


@quietly
def _gradients(
    given: Mapping[str, Any],
    stacked: Container[str],
    layout: Layout,
    iterates: Floats,
    responses: Floats,
) -> Gradients:
    """From each problem's x and multipliers, and how they respond to its force."""
    n, ub, lb, G = layout
    x, multipliers, u, w = iterates[:, :n], iterates[:, n:], responses[:, :n], responses[:, n:]
    found: dict[str, Any] = dict.fromkeys(NAMES)
    factors = {"P": (u, x, -0.5), "G": (multipliers[:, G:], w[:, G:], -1.0)}
    factors["A"] = multipliers[:, :ub], w[:, :ub], -1.0
    for name, (first, second, weight) in factors.items():
        if (like := given.get(name)) is not None:
            lefts = np.concatenate([first[:, None], second[:, None]], axis=1) * weight
            pair = (x, u) if name == "P" else (u, x)
            rights = np.concatenate([pair[0][:, None], pair[1][:, None]], axis=1)
            found[name] = _outer_sums(like, name in stacked, lefts, rights)
    vectors = {"q": u, "h": w[:, G:], "b": w[:, :ub], "lb": w[:, lb:G], "ub": w[:, ub:lb]}
    for name, parts in vectors.items():
        if (like := given.get(name)) is not None:
            sign = -1.0 if name in ("q", "lb") else 1.0
            total = parts if name in stacked else parts.sum(0 if like.ndim else None)
            found[name] = (sign * total).reshape(like.shape)
    return Gradients(**found)


def _outer_sums(like: Matrix, is_stacked: bool, lefts: Floats, rights: Floats) -> Matrix:
    """Σ left·rightᵀ over each problem's pairs or over all, on the entries that `like` stores."""
    if is_stacked:
        return lefts.transpose(0, 2, 1) @ rights
    lefts, rights = (part.reshape(2 * len(part), part.shape[2]) for part in (lefts, rights))
    if not sparse.issparse(like):
        return (lefts.T @ rights).reshape(like.shape)
    i, j = like.tocoo().coords
    entries = sum((left[i] * right[j] for left, right in zip(lefts, rights, strict=True)), 0.0 * i)
    return sparse.csc_array((entries, (i, j)), like.shape)
