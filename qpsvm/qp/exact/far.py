"""Recognising an optimum so far along a flat direction that a nearer one would serve better."""

from qpsvm.arrays import Floats
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import abs_sum
from qpsvm.compiled.twofold import affine
from qpsvm.qp.certificate import DUAL_RESIDUAL, HEADER, OBJECTIVE
from qpsvm.qp.scaling import equilibrate
from qpsvm.qp.stack import Stack
from qpsvm.tolerances import FAR_BOUND, RHS_NOISE


def is_far(stack: Stack, point: Floats) -> bool:
    """Whether the rounding in x swamps the objective or a row, or that in λ the gradient."""
    x = point[HEADER : HEADER + stack.layout.n]
    slopes = affine(stack.P, x, stack.q).terms
    if point[DUAL_RESIDUAL] > slopes.max() / FAR_BOUND:  # It is the multipliers that are far.
        return True
    terms = abs(x) @ slopes
    swamps_objective = terms > FAR_BOUND * abs(point[OBJECTIVE]) and (
        terms * max(equilibrate(stack, quantile=0.0).objective, 1.0) > FAR_BOUND
    )
    return bool(swamps_objective) or (
        dwarfs_a_row(x, _without_noise(stack), stack.norms)
        and abs(x / equilibrate(stack).units).max() > FAR_BOUND
    )


def _without_noise(stack: Stack) -> Floats:
    """Right-hand sides such as 1e-17 stand for 0, where the others are of an ordinary size."""
    sizes = abs(stack.rhs)
    is_ordinary = ((sizes > 1 / FAR_BOUND) & (sizes < FAR_BOUND)).any()
    return stack.rhs * (sizes > RHS_NOISE) if is_ordinary else stack.rhs


@compiled
def dwarfs_a_row(x: Floats, rhs: Floats, norms: Floats) -> bool:
    """Whether x is far beyond any row that misses 0. It spares most solves a closer look."""
    reach, found = abs_sum(x) / FAR_BOUND, False
    for i in range(len(rhs)):
        found |= (rhs[i] != 0) & (abs(rhs[i]) < reach * norms[i])
    return found
