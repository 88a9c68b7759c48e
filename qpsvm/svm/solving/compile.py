"""Writing the SVM as a standard QP."""

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix, Signs
from qpsvm.qp.problem import QP

# Dense matrices up to this many entries are never a burden.
_SMALL = 1 << 20


def standard_form(
    signed_rows: Matrix, signs: Signs | None, costs: Floats | None, squared: bool = False
) -> QP:
    """The QP in (w, b, ξ) for rows yᵢxᵢ. Without `signs` there is no b, and without `costs` no ξ.

    Its matrices are dense if the rows are, unless that would take several times the rows' memory.
    """
    count, width = signed_rows.shape
    curvature = np.append(np.ones(width), [0.0] * (signs is not None))
    columns = [signed_rows] if signs is None else [signed_rows, signs[:, None].astype(float)]
    q, lb = np.zeros(len(curvature)), None
    if costs is not None and squared:
        q, curvature = np.zeros(len(q) + count), np.append(curvature, 2 * costs)
    elif costs is not None:
        lb = np.append(np.full(len(q), -np.inf), np.zeros(count))
        q, curvature = np.append(q, costs), np.append(curvature, np.zeros(count))
    is_sparse = sparse.issparse(signed_rows) or len(q) ** 2 > max(_SMALL, 2 * count * width)
    if costs is not None:
        columns.append((sparse.eye_array if is_sparse else np.eye)(count))
    if is_sparse:
        P = sparse.diags_array(curvature, format="csc")
        G = sparse.hstack([sparse.csc_array(part) for part in columns], format="csc")
    else:
        P = np.diag(curvature)
        G = np.hstack(columns)
    return QP(P, q, -G, np.full(count, -1.0), lb=lb)
