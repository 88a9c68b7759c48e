"""Which route a QP takes, from its pattern and options alone."""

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
from qpsvm.qp.sparsity.fill import Fill, predict_fill
from qpsvm.qp.stack import Layout, layout_of, stacked_rows

OWN = "active_set"
# The scaled copies here, and a solver's own matrices and factor, before any fill-in.
_BYTES_PER_NONZERO = 160
_BYTES_IN_A_FACTOR = 12
_INSTEAD = "drop rows or small entries"
# Other backends may keep state, which a child process would lose.
_BUILT_IN = "piqp", "clarabel", "osqp", "cvxpy"


class Plan(NamedTuple):
    """The backends to try in turn, how to store the stack, and how to polish their answers."""

    backends: tuple[str | Backend, ...]
    is_own: bool  # Whether the active-set solver goes first.
    dense: bool
    polish: bool
    # Whether dense factors are a quick way to polish, and whether they are a way at all.
    quick: bool
    possible: bool
    apart: bool = False  # Whether one sparse factor takes so long as to need a child process.
    resumes: bool = False  # Whether a workspace first tries sparse rounds from its last answer.


def plan(qp: QP, backend: str | Backend, polish: bool, lasting: bool = False) -> Plan:
    """Resolve "auto" by predicted seconds, and refuse what cannot fit.

    `lasting` is for a workspace, which may gain dense rows.
    """
    n, rows = len(qp.q), stacked_rows(qp)
    fits = fits_in_memory(bytes_needed(n, rows))
    seconds = tuning.dense_seconds(n, rows, not (diagonal := qp.P.diagonal()).all())
    quick = fits and seconds <= tuning.QUICK_SECONDS
    possible = fits and n <= tuning.LAST_RESORT_VARIABLES
    own = Plan((OWN, "clarabel") if backend == "auto" else (OWN,), True, True, polish, True, True)
    if backend == OWN:
        require_room(n, rows)
        return own
    may_grow = lasting and not qp.is_sparse and n <= tuning.DENSE_VARIABLES
    if backend == "auto" and fits and (seconds <= tuning.SPARSE_OVERHEAD or may_grow):
        return own
    nonzeros = _nonzeros(qp)
    lines = sum(qp.shape[1:]) + int(np.count_nonzero(diagonal))
    is_full = fits and nonzeros > tuning.FULL_SHARE * n * lines
    if backend == "auto" and is_full:
        return own
    what = f"handing {nonzeros + rows + n:,} non-zeros to a solver"
    require_memory(_BYTES_PER_NONZERO * (nonzeros + rows + n), what, _INSTEAD)
    fill = Fill(0.0, 0.0) if quick and backend != "auto" else predict_fill(qp.P, qp.G, qp.A)
    each = tuning.iteration_seconds(*fill, sum(qp.shape))
    if backend == "auto" and fits and seconds <= tuning.SPARSE_OVERHEAD + tuning.ITERATIONS * each:
        return own
    backends: tuple[str | Backend, ...] = (backend,)
    if backend == "auto":
        is_heavy = fill.work > tuning.HEAVY_FILL * fill.entries
        backends = ("clarabel", "piqp") if is_heavy else ("piqp", "clarabel")
        backends += ("osqp", OWN) if possible and not polish else ("osqp",)
    is_built_in = backends[0] in _BUILT_IN
    if is_built_in:
        what = f"a sparse factor of about {fill.entries:,.0f} non-zeros"
        require_memory(_BYTES_IN_A_FACTOR * fill.entries, what, _INSTEAD)
    dense = backend != "auto" and (quick or is_full) and not qp.is_sparse
    apart = is_built_in and each > tuning.LONG_ITERATION
    resumes = backend == "auto" and polish and not apart
    return Plan(
        backends, False, dense, polish, quick or is_full, possible or is_full, apart, resumes
    )


def suits_blocks(layout: Layout, count: int, settings: Settings) -> bool:
    """Whether a cold dense solve of `count` rows should first move whole blocks of bounds."""
    n, p, _, G = layout
    has_only_bounds = p < G == count and 10 * p < n
    return has_only_bounds and n > tuning.GUESSED_VARIABLES and settings.max_iter is None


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
