"""Which route an SVM takes, from its shape and options alone."""

from typing import Any, NamedTuple

import numpy as np

from qpsvm import tuning
from qpsvm.arrays import Matrix
from qpsvm.memory import fits_in_memory
from qpsvm.svm.fitted.kernels import Kernel, is_known_semidefinite
from qpsvm.svm.fitted.monomials import feature_count
from qpsvm.svm.options import OWN_BACKENDS

# The values of `info.route`. The last two are working sets on features that stand in for a kernel.
DIRECT, WORKING_SET, MONOMIALS, LANDMARKS = "direct", "working set", "monomials", "landmarks"


class Plan(NamedTuple):
    """A route, and the others that may replace it. The working set takes over if one declines.

    `if_crowded` is for when a pilot solve finds many rows with slack, and `if_stuck` for when the
    working set can prove nothing.
    """

    route: str
    if_crowded: str | None = None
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
    piloted = C is not None and count >= tuning.PILOT_ROWS and is_known_semidefinite(kernel)
    features = feature_count(kernel, width) or np.inf
    if features > tuning.MOST_MONOMIALS or not fits_in_memory(32 * count * features):
        return Plan(WORKING_SET, LANDMARKS if piloted and own else None)
    if count * features <= tuning.FEW_MONOMIAL_NUMBERS:
        return Plan(MONOMIALS)
    return Plan(WORKING_SET, MONOMIALS if piloted else None, MONOMIALS)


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
