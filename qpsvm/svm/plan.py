"""Which route an SVM takes, from its shape and options alone."""

from typing import Any

import numpy as np

from qpsvm.arrays import Matrix
from qpsvm.svm.options import OWN_BACKENDS

# The values of `info.route`. The last two are working sets too, on features that stand in for a
# kernel. They depend on a pilot solve, so `fitting` chooses them.
DIRECT, WORKING_SET, MONOMIALS, LANDMARKS = "direct", "working set", "monomials", "landmarks"

# Measured break-even points: in numbers held, in multiply-adds to factor, and in rows.
_MAX_NUMBERS, _MAX_WORK, _MAX_WIDE_NUMBERS, _MAX_SOFT_NUMBERS = 1 << 19, 1 << 26, 1 << 23, 1 << 17
_MAX_WIDE_ROWS, _MAX_SOFT_ROWS = 150, 1500
_LONGEST_SECONDS = 1.0


def plan(
    rows: Matrix, C: float | None, backend: Any, polish: Any, seconds: float | None, progress: Any
) -> str:
    """The route for a linear SVM in which every row has weight.

    The direct route reports no progress, never looks at the clock, and checks no options.
    """
    direct = (
        type(rows) is np.ndarray
        and (type(backend) is str and backend in OWN_BACKENDS and polish is True)
        and (seconds is None or seconds >= _LONGEST_SECONDS)
        and (progress is None or progress is False)
        and is_small(len(rows), rows.shape[1], C is not None)
    )
    return DIRECT if direct else WORKING_SET


def is_small(count: int, width: int, soft: bool = False) -> bool:
    """Whether the direct route is the quicker one."""
    if is_wide(count, width):
        return count <= _MAX_WIDE_ROWS and count * width <= _MAX_WIDE_NUMBERS
    if soft:
        return count <= _MAX_SOFT_ROWS and count * width <= _MAX_SOFT_NUMBERS
    return count * (width + 24) <= _MAX_NUMBERS and count * min(count, width) * width <= _MAX_WORK


def is_wide(count: int, width: int) -> bool:
    """Whether to pivot in the span of the rows, not in their features."""
    return width > 2 * count + 64
