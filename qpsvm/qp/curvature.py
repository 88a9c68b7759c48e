"""Telling a definite P from a singular one, and that from one that curves down."""

import math

import numpy as np
from scipy import sparse

from qpsvm.arrays import Compressed, Floats, Matrix, compressed
from qpsvm.blocked.cholesky import Cholesky
from qpsvm.compiled.jit import compiled
from qpsvm.compiled.simd import dot
from qpsvm.compiled.twofold import two_sum, twofold_dot
from qpsvm.errors import InputError
from qpsvm.qp.sparsity.building import upper_triangle
from qpsvm.tolerances import INDEFINITE, ROUNDING, TWOFOLD_NOISE

# A diagonal entry that leaves room for no other entry in its row.
_NEXT_TO_NOTHING = 1e-280


def check_semidefinite(P: Matrix, name: str = "P", deadline: float = math.inf) -> bool:
    """Refuse a symmetric matrix with a negative eigenvalue that no stored precision explains.

    Returns whether it `is_convex`. May raise OutOfTime.
    """
    if is_convex(P, deadline):
        return True
    if not is_nearly_semidefinite(P, deadline):
        raise InputError(
            f"{name} is not positive semidefinite: scaled to a unit diagonal, it has a negative "
            f"eigenvalue beyond {INDEFINITE:g} of the largest"
        )
    return False


def is_convex(P: Matrix, deadline: float) -> bool:
    """Whether P is semidefinite to float64's rounding. May raise OutOfTime."""
    if sparse.issparse(P) and _is_dominant(compressed(P)):
        return True
    if not sparse.issparse(P) and np.count_nonzero(P) == np.count_nonzero(P.diagonal()):
        return True
    return is_definite(P, rounding_ridge(P, _NEXT_TO_NOTHING), deadline)


def is_nearly_semidefinite(P: Matrix, deadline: float = math.inf) -> bool:
    """Whether a matrix that was printed or stored in float32 could curve down as much as P."""
    diagonal = P.diagonal()
    flat = diagonal == 0
    if flat.any() and count_true(P[:, flat] != 0):
        return False
    # The scaled matrix's largest eigenvalue is at least 1, which settles nearly every case.
    if is_definite(P, INDEFINITE * diagonal + flat, deadline):
        return True
    from scipy.sparse.linalg import eigsh

    scale = sparse.diags_array(1 / np.sqrt(diagonal + flat))
    start = np.random.default_rng(0).standard_normal(len(diagonal))
    largest = eigsh(scale @ P @ scale, 1, which="LA", v0=start, tol=1e-3)[0][0]
    return is_definite(P, INDEFINITE * largest * diagonal + flat, deadline)


def rounding_ridge(P: Matrix, flat: float = 1.0) -> Floats:
    """A diagonal that makes P definite, if it curves down by no more than float64's rounding."""
    diagonal = P.diagonal()
    return np.asarray(ROUNDING * (4 + len(diagonal)) * diagonal + flat * (diagonal == 0))


def is_definite(P: Matrix, shifts: Floats, deadline: float) -> bool:
    """Whether elimination on P + diag(shifts) meets only positive pivots."""
    if not sparse.issparse(P):
        shifted = P.copy()
        shifted.reshape(-1)[:: len(P) + 1] += shifts
        try:
            with np.errstate(all="ignore"):
                Cholesky(shifted, deadline, stable=True)
        except np.linalg.LinAlgError:
            return False
        return True
    import qdldl

    upper = upper_triangle(P if P.has_canonical_format else P.tocoo().tocsc(), shifts)
    try:
        return bool((qdldl.Solver(upper, upper=True).factors()[1] > 0).all())
    except RuntimeError:  # A zero pivot.
        return False


@compiled
def _is_dominant(P: Compressed) -> bool:
    """Whether each diagonal entry is at least the rest of its line, in magnitudes."""
    dominant = True
    for j in range(len(P.starts) - 1):
        balance = 0.0
        for k in range(P.starts[j], P.starts[j + 1]):
            balance += P.entries[k] if P.indices[k] == j else -abs(P.entries[k])
        dominant &= balance >= 0
    return dominant


def is_definite_as_stored(P: Floats) -> bool:
    """`is_definite` in twofold arithmetic, which sees pivots far below P's own rounding."""
    factor = np.zeros((2, len(P), len(P)))
    return all(_add_factor_row(P[i].copy(), factor[0], factor[1], i) for i in range(len(P)))


@compiled
def _add_factor_row(row: Floats, values: Floats, tails: Floats, i: int) -> bool:
    """Row i of the Cholesky factor values + tails. False unless its pivot is positive."""
    for j in range(i + 1):
        excess, tail, _ = twofold_dot(values[i][:j], values[j], tails[j], -row[j])
        excess, tail = two_sum(excess, tail + dot(tails[i][:j], values[j]))
        if j == i and not -excess > TWOFOLD_NOISE * row[i]:
            return False
        values[i, j] = math.sqrt(-excess) if j == i else -excess / values[j, j]
        left = twofold_dot(values[i][j : j + 1], values[j][j:], tails[j][j:], excess)[0]
        tails[i, j] = -(left + tail) / (values[j, j] * (1 + (j == i)))
    return True


def count_true(mask: Matrix) -> int:
    """How many entries of a dense or sparse mask are true."""
    return int(np.count_nonzero(mask if isinstance(mask, np.ndarray) else mask.data))
