"""How a QP's solution responds to a force on x, whatever its size and conditioning."""

import numpy as np

from qpsvm.arrays import Floats
from qpsvm.qp.certificate import quietly
from qpsvm.qp.exact.face import Face
from qpsvm.qp.problem import QP
from qpsvm.qp.scaling import curvature_units, equilibrate
from qpsvm.qp.stack import Stack


@quietly
def response(qp: QP, multipliers: Floats, force: Floats) -> Floats:
    """u and then w, where Pu + Cᵀw = force and Cu = 0 by least squares.

    C is the stack's rows that bind, and w is 0 on the rest.
    """
    stack = Stack.of(qp, dense=not qp.is_sparse)
    (n, ub, lb, G), binding = stack.layout, stack.binding(multipliers)
    if ub < lb < G:  # A fixed variable stays so without a multiplier.
        binding[ub:lb] |= (qp.lb == qp.ub) & ~binding[lb:G]
    face = Face(stack.P, stack.matrix[binding])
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
    return np.append(found.values[:n], w)
