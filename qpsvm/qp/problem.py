"""The quadratic program."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats, Matrix
from qpsvm.errors import InputError
from qpsvm.qp.curvature import check_semidefinite
from qpsvm.qp.validation import as_floats, as_matrix, as_symmetric, as_vector, uncrossed
from qpsvm.tuning import DENSE_VARIABLES

NAMES = "P", "q", "G", "h", "A", "b", "lb", "ub"
_MOST_PRINTED = 20
_PAIRS = ("G", "h"), ("A", "b")


@dataclass(frozen=True, eq=False, repr=False)
class QP:
    """Minimise ½xᵀPx + qᵀx subject to Gx ≤ h, Ax = b and lb ≤ x ≤ ub.

    Arguments are validated and converted to float64. Dense matrices stay dense, sparse ones become
    `csc_array`, and absent parts stay None. Dense float64 arrays are shared, not copied.

    Attributes
    ----------
    P : (n, n) matrix
        Symmetric and positive semidefinite, with both triangles filled. None becomes zeros.
    q : (n,) array
    G, h : (m, n) matrix and (m,) array, or None
        An infinite entry of h switches its row off.
    A, b : (p, n) matrix and (p,) array, or None
    lb, ub : (n,) arrays, or None
        May hold −∞ and +∞ respectively.
    """

    P: Matrix
    q: Floats
    G: Matrix | None = None
    h: Floats | None = None
    A: Matrix | None = None
    b: Floats | None = None
    lb: Floats | None = None
    ub: Floats | None = None

    def __post_init__(self) -> None:
        vars(self).update(validated(vars(self), {}))
        check_semidefinite(self.P)

    def replace(self, **changes: Any) -> "QP":
        """A QP with some arrays replaced. Only those are validated again."""
        qp = trusted_qp(**validated(changes, vars(self)))
        if "P" in changes:
            check_semidefinite(qp.P)
        return qp

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of variables, inequalities and equalities."""
        h, b = self.h, self.b
        return len(self.q), 0 if h is None else len(h), 0 if b is None else len(b)

    @property
    def is_sparse(self) -> bool:
        """Whether any of P, G and A is stored as a sparse matrix."""
        return any(map(sparse.issparse, (self.P, self.G, self.A)))

    def __str__(self) -> str:
        """A small problem's arrays, each under its name."""
        if max(self.shape) > _MOST_PRINTED:
            return repr(self)
        parts = ((k, v.toarray() if sparse.issparse(v) else v) for k, v in vars(self).items())
        lines = (
            f"{k} = {np.array2string(v + 0.0, prefix=f'{k} = ')}" for k, v in parts if v is not None
        )
        return "\n".join([repr(self), *lines])

    def __repr__(self) -> str:
        return "QP({} variables, {} inequalities, {} equalities)".format(*self.shape)


def trusted_qp(**arrays: Any) -> QP:
    """A QP from all eight arrays, already in the form that validation gives."""
    qp = object.__new__(QP)
    vars(qp).update(arrays)
    return qp


def check_pairs(arrays: Mapping[str, Any]) -> None:
    """Refuse a matrix without its right-hand side, or the reverse."""
    for matrix, vector in _PAIRS:
        if (arrays[matrix] is None) != (arrays[vector] is None):
            given, missing = (vector, matrix) if arrays[matrix] is None else (matrix, vector)
            raise InputError(f"{given} was given without {missing}")


def _zeros(arrays: Mapping[str, Any]) -> Matrix:
    """A linear program's P, which is sparse unless the problem is small and dense."""
    if not (n := as_floats("q", arrays["q"]).size):
        raise InputError("q is empty: the problem has no variables")
    is_sparse = n > DENSE_VARIABLES or sparse.issparse(arrays["G"]) or sparse.issparse(arrays["A"])
    return sparse.csc_array((n, n)) if is_sparse else np.zeros((n, n))


def validated(new: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
    """The eight arrays, from `new` ones and `old` valid ones. A new P may still be indefinite."""
    for name in new.keys() - old.keys() if old else ():
        raise InputError(f"a QP has no array {name!r}; it has {', '.join(old)}")
    arrays = {**old, **new}
    if "P" in new:
        arrays["P"] = _zeros(arrays) if new["P"] is None else as_symmetric(new["P"])
    n = arrays["P"].shape[0]
    if old and n != len(old["q"]):
        raise InputError(f"P must keep its shape {old['P'].shape}, not {arrays['P'].shape}")
    check_pairs(arrays)
    for matrix, vector in _PAIRS:
        if new.get(matrix) is not None:
            arrays[matrix] = as_matrix(matrix, new[matrix], n)
        if arrays[matrix] is not None and (matrix in new or vector in new):
            arrays[vector] = as_vector(vector, arrays[vector], arrays[matrix].shape[0])
    for name in ("q", "lb", "ub"):
        if name in new and (name == "q" or new[name] is not None):
            arrays[name] = as_vector(name, new[name], n)
    arrays["lb"] = uncrossed(arrays["lb"], arrays["ub"])
    return arrays
