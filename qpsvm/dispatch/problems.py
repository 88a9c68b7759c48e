"""The arguments of a batch: their shapes, and the ways to cut them up."""

from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Floats
from qpsvm.dispatch.plan import direct_frame, problems_in_a_block
from qpsvm.errors import InputError
from qpsvm.qp.problem import NAMES, check_pairs
from qpsvm.qp.stack import layout_of
from qpsvm.qp.validation import as_floats, as_matrix, as_vector
from qpsvm.threads import blocks

MATRICES = "P", "G", "A"
_ABSENT = {name: np.zeros((1, 0, 0) if name in MATRICES else (1, 0)) for name in NAMES}


class Problems:
    """B problems. The entries of stacked arrays are checked as they are solved.

    Attributes
    ----------
    given : dict
        The arguments that are present, as arrays or sparse matrices of their own shapes.
    stacked : list
        The names of those with an entry for each problem.
    frame : Frame or None
        How the direct route takes them, if it does.
    skew : float
        The asymmetry, beside its largest entry, that is averaged out of P before it is validated.
    """

    def __init__(self, arguments: tuple[Any, ...], skew: float = 0.0) -> None:
        check_pairs(named := dict(zip(NAMES, arguments, strict=True)))
        self.skew = skew
        self.given = given = {
            name: _as_array(name, value)
            for name, value in named.items()
            if value is not None or name == "q"
        }
        self.stacked = [k for k, array in given.items() if array.ndim > 1 + (k in MATRICES)]
        self._length = len(given[self.stacked[0]]) if self.stacked else 1
        n = _last_length(given.get("P", given["q"]))
        m, p = (_row_count(given.get(name)) for name in ("G", "A"))
        if n == 0:
            raise InputError("q is empty: the problems have no variables")
        shape = n, m, p, "lb" in given, "ub" in given
        self.layout, self.frame = layout_of(n, *shape[2:]), direct_frame(*shape)
        self.count = self.layout.G + m
        shapes = (n, n), (n,), (m, n), (m,), (p, n), (p,), (n,), (n,)
        self._padded = [self._checked(*pair) for pair in zip(NAMES, shapes, strict=True)]

    def __len__(self) -> int:
        return self._length

    @property
    def shares_matrices(self) -> bool:
        """Whether only vectors differ between the problems."""
        return not any(name in MATRICES for name in self.stacked)

    def blocks(self) -> list[slice]:
        """Runs of problems for one compiled call each. There are none unless it takes them."""
        size = self.frame and problems_in_a_block(self.frame, len(self))
        return blocks(len(self), size) if size else []

    def block(self, run: slice) -> tuple[Floats, ...]:
        """All eight arrays as float64, each with an entry for each problem or one for all."""
        parts = (array if len(array) == 1 else array[run] for array in self._padded)
        return tuple([np.asarray(part, np.float64) for part in parts])

    def alone(self, k: int) -> dict[str, Any]:
        """The arguments of problem k."""
        arrays = {"P": None} | self.given | {name: self.given[name][k] for name in self.stacked}
        if self.skew and (P := arrays["P"]) is not None:
            is_slight = abs(P - P.T).max() <= self.skew * abs(P).max()
            arrays["P"] = P / 2 + P.T / 2 if is_slight else P
        return arrays

    def _checked(self, name: str, shape: tuple[int, ...]) -> Any:
        """The array with a leading axis, if the direct route needs it."""
        array = self.given.get(name)
        if name in self.stacked:
            assert array is not None
            if array.shape != (expected := (len(self), *shape)):
                raise InputError(
                    f"{name} must have shape {expected}, or {shape} to be shared, not {array.shape}"
                )
            return array
        if array is None:
            return np.zeros((1, *shape)) if name == "P" and self.frame else _ABSENT[name]
        if name not in MATRICES:
            return as_vector(name, array, shape[0])[None]
        matrix = as_matrix(name, array, None if name == "P" else shape[1])
        return self.frame and as_floats(name, matrix)[None]


def _as_array(name: str, value: Any) -> Any:
    """Arrays of real numbers keep their type, so that only a block at a time is converted."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and not np.ma.is_masked(value):
        return np.asarray(value)
    if sparse.issparse(value) and value.ndim == 2 and name in MATRICES:
        return value
    return as_floats(name, value)


def _last_length(array: Any) -> int:
    return int(array.shape[-1]) if array.ndim else 1


def _row_count(matrix: Any) -> int:
    if matrix is None:
        return 0
    return int(matrix.shape[-2]) if matrix.ndim > 1 else min(int(matrix.size), 1)
