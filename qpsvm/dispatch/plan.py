"""Which route a QP takes, from its shape and options alone."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm import tuning
from qpsvm.activeset.driver import slice_budget
from qpsvm.activeset.reduction.direct import Frame, room_needed
from qpsvm.activeset.reduction.whitened import bytes_needed, require_room
from qpsvm.backends.protocol import Backend
from qpsvm.memory import fits_in_memory, require_memory
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.stack import layout_of, stacked_rows

OWN = "active_set"
# The scaled copies here, and a solver's own matrices and factor, before any fill-in.
_BYTES_PER_NONZERO = 160


class Plan(NamedTuple):
    """The backends to try in turn, how to store the stack, and how to polish their answers."""

    backends: tuple[str | Backend, ...]
    is_own: bool  # Whether the active-set solver goes first.
    dense: bool
    polish: bool
    # Whether the active-set solver is the quicker way to polish, and whether it is a way at all.
    quick: bool
    possible: bool


def plan(qp: QP, backend: str | Backend, polish: bool) -> Plan:
    """Resolve "auto", decide whether dense factors are affordable, and refuse what cannot fit."""
    n, rows = len(qp.q), stacked_rows(qp)
    fits = fits_in_memory(bytes_needed(n, rows))
    quick = fits and (
        n <= tuning.DENSE_VARIABLES or _nonzeros(qp) > tuning.SPARSE_SHARE * n * sum(qp.shape)
    )
    possible = quick or (fits and n <= tuning.LAST_RESORT_VARIABLES)
    backends: tuple[str | Backend, ...] = (backend,)
    if backend == "auto":
        backends = (OWN, "clarabel") if quick else ("clarabel", "osqp")
        backends += (OWN,) if possible and not (quick or polish) else ()
    is_own = backends[0] == OWN
    if not is_own:
        entries = _nonzeros(qp) + rows + n
        what, instead = f"handing {entries:,} non-zeros to a solver", "drop rows or small entries"
        require_memory(_BYTES_PER_NONZERO * entries, what, instead)
    elif not fits:
        require_room(n, rows)
    dense = is_own or (quick and not qp.is_sparse)
    return Plan(backends, is_own, dense, polish, quick, possible)


@lru_cache(maxsize=256)
def direct_frame(n: int, m: int, p: int, has_lb: bool, has_ub: bool) -> Frame | None:
    """How the direct route takes a dense problem of this shape, or None if it is too large."""
    layout = layout_of(n, p, has_lb, has_ub)
    count = layout.G + m
    if n > tuning.DIRECT_VARIABLES or room_needed(n, count) > tuning.DIRECT_ROOM:
        return None
    return layout, count, min(slice_budget(count, n), 100 * (n + 10))


def within_limits(frame: Frame, settings: Settings) -> Frame | None:
    """The direct route never looks at the clock, so it gets the pivots that there is time for."""
    layout, count, budget = frame
    each = tuning.SECONDS_PER_PRODUCT * (layout.n + 8) * (count + 4 * layout.n + 100)
    budget = int(min(budget, settings.seconds_left / each - layout.n))
    if settings.max_iter is not None:
        budget = min(budget, settings.max_iter)
    return (layout, count, budget) if budget > 0 else None


def problems_in_a_block(frame: Frame, total: int) -> int:
    """How many of a batch's problems one compiled call takes."""
    (n, *_), count, _ = frame
    work = (n + 4) ** 2 * (count + n + 16) + 2000
    shared = min(total // tuning.BLOCKS_IN_A_BATCH + 1, tuning.LONGEST_BLOCK // work)
    return max(shared, tuning.SHORTEST_BLOCK // work, 1)


def _nonzeros(qp: QP) -> int:
    matrices = (M for M in (qp.P, qp.G, qp.A) if M is not None)
    return sum(M.nnz if sparse.issparse(M) else int(np.count_nonzero(M)) for M in matrices)
