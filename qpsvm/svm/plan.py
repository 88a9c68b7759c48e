"""Which route an SVM takes, from its shape and options alone."""

from typing import Any, NamedTuple

import numpy as np

from qpsvm import tuning
from qpsvm.arrays import Matrix
from qpsvm.memory import fits_in_memory
from qpsvm.svm.fitted.kernels import RBF, Kernel, Polynomial
from qpsvm.svm.fitted.monomials import feature_count
from qpsvm.svm.options import OWN_BACKENDS

# The values of `info.route`. MONOMIALS are a polynomial kernel's own features.
DIRECT, WORKING_SET, MONOMIALS = "direct", "working set", "monomials"
COLUMNS, DECOMPOSITION, PASSES = "columns", "decomposition", "passes"
NEWTON, SWEEPS = "newton", "sweeps"


class Plan(NamedTuple):
    """A route, a quick one to try `first`, and one for when it can prove nothing."""

    route: str
    first: str | None = None
    if_stuck: str | None = None


_DIRECT, _WORKING_SET = Plan(DIRECT), Plan(WORKING_SET)


def plan(
    rows: Matrix, C: float | None, kernel: Kernel | None, backend: Any, patience: float | None
) -> Plan:
    """The plan for these rows, of which it reads only the type and the shape.

    `patience` is how many seconds the solve may go without a look at the clock or a report.
    """
    (count, width), own = rows.shape, type(backend) is str and backend in OWN_BACKENDS
    if kernel is None:
        direct = own and type(rows) is np.ndarray and is_small(count, width, C is not None)
        quick = patience is None or patience >= _direct_seconds(count, width, C is not None)
        return _DIRECT if direct and quick else _WORKING_SET
    features = _listed_features(kernel, count, width)
    route = DECOMPOSITION if own and C is not None else WORKING_SET
    is_few = (
        features <= tuning.FEW_MONOMIALS
        if route == DECOMPOSITION
        else count * features <= tuning.FEW_MONOMIAL_NUMBERS
    )
    if is_few:
        return Plan(MONOMIALS)
    small = own and count <= tuning.SINGLE_COLUMN_ROWS and type(kernel) in (RBF, Polynomial)
    quick = patience is None or patience >= 1e-6 * count**2
    return Plan(
        route, COLUMNS if small and quick else None, MONOMIALS if features < np.inf else None
    )


def squared_routes(rows: Matrix, kernel: Kernel | None, backend: Any) -> tuple[str, ...]:
    """The routes to try for the squared hinge. Its working set is a hard margin on longer rows."""
    (count, width), own = rows.shape, type(backend) is str and backend in OWN_BACKENDS
    if not own:
        return (WORKING_SET,)
    if kernel is not None:
        are_few = count <= tuning.SINGLE_COLUMN_ROWS
        is_listed = _listed_features(kernel, count, width) < np.inf
        return *[COLUMNS] * are_few, *[MONOMIALS] * is_listed, DECOMPOSITION
    if type(rows) is np.ndarray or width <= tuning.NEWTON_SPARSE_WIDTH:
        is_narrow = width <= max(count, tuning.NEWTON_SPARSE_WIDTH)
        return (NEWTON, WORKING_SET) if is_narrow else (COLUMNS, WORKING_SET)
    may_be_dense = width <= min(count, tuning.NEWTON_LAST_WIDTH) and fits_in_memory(
        64 * count * width
    )
    return *[SWEEPS] * (rows.nnz < 2**31), *[NEWTON] * may_be_dense, WORKING_SET


def _listed_features(kernel: Kernel, count: int, width: int) -> float:
    """A polynomial kernel's number of monomials, or infinity if they are too many to list."""
    features = feature_count(kernel, width) or np.inf
    fits = features <= tuning.MOST_MONOMIALS and fits_in_memory(32 * count * features)
    return features if fits else np.inf


def is_small(count: int, width: int, soft: bool = False) -> bool:
    """Whether the direct route is the quicker one."""
    if is_wide(count, width):
        return count <= tuning.DIRECT_WIDE_ROWS and count * width <= tuning.DIRECT_WIDE_NUMBERS
    if soft:
        return count <= tuning.DIRECT_SOFT_ROWS and count * width <= tuning.DIRECT_SOFT_NUMBERS
    work = count * min(count, width) * width
    return count * (width + 24) <= tuning.DIRECT_NUMBERS and work <= tuning.DIRECT_WORK


def is_wide(count: int, width: int) -> bool:
    """Whether to pivot in the span of the rows, not in their features."""
    return width > 2 * count + 64


def direct_pivots(count: int, width: int, soft: bool) -> int:
    """The most that the direct route takes, which is several times what a solve needs."""
    return 30 * (min(width, 2 * count + 64) + 6) + 4 * count * soft


def _direct_seconds(count: int, width: int, soft: bool) -> float:
    products = direct_pivots(count, width, soft) * count * (min(count, width) + 8)
    return 1e-3 + tuning.SECONDS_PER_PRODUCT * (products + count * min(count, width) * width)
