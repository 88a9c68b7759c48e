"""Small dense QPs in one compiled call, from the caller's arrays to a judged point.

These are the same rounds and the same checker as on the general path, which gets whatever they
cannot prove.
"""

from qpsvm.activeset.factor import append
from qpsvm.activeset.reduction.accuracy import solve_whitened
from qpsvm.activeset.reduction.loading import (
    Arrays,
    any_arrays,
    factor,
    is_ordinary,
    largest,
    load,
    restart,
)
from qpsvm.activeset.reduction.round import BEGIN, SURE, advance
from qpsvm.activeset.reduction.tables import (
    EXAMPLE,
    REACHES,
    ROW_LINES,
    SCALE,
    TRAITS,
    VARIABLE_LINES,
    Tables,
)
from qpsvm.activeset.reduction.whitening import enrol, whiten_row
from qpsvm.activeset.state import CAPACITY, WIDTH, clear, padded, state_sizes, unpack
from qpsvm.arrays import NO_ROWS, Floats, Indices
from qpsvm.compiled.jit import MachineCode, compiled, inlined
from qpsvm.compiled.simd import assign, fill
from qpsvm.qp.stack import Layout
from qpsvm.tolerances import PLAIN_CONDITION

# In place of a count of pivots, for a problem that is left to the general path.
DECLINED = -1

Room = tuple[Floats, Indices]
# The layout, the number of rows, and the most pivots to take.
Frame = tuple[Layout, int, int]


def room_needed(n: int, count: int) -> int:
    """A bound on the floats that a solve's tables take. Its integers are under half as many."""
    return 2 * n * (n + count) + 16 * (n + count + 8) + int(state_sizes(count, n)[0])


@inlined
def _carve(frame: Frame, point: Floats, room: Room) -> Tables:
    (layout, count, _), (floats, integers) = frame, room
    n = layout.n
    n_floats, n_integers = state_sizes(count, n)
    integers[CAPACITY], integers[WIDTH] = count, n
    state, floats = _cut(floats, n_floats)
    P, floats = _cut(floats, n * n)
    whitener, floats = _cut(floats, n * n)
    matrix, floats = _cut(floats, count * n)
    rows, floats = _cut(floats, count * n)
    by_row, floats = _cut(floats, ROW_LINES * count)
    by_variable, floats = _cut(floats, VARIABLE_LINES * n)
    vectors, floats = _cut(floats, 2 * (n + count))
    return Tables(
        P.reshape((n, n)),
        vectors[:n],
        matrix.reshape((count, n)),
        vectors[2 * n :][:count],
        vectors[2 * n + count :],
        layout,
        whitener.reshape((n, n)),
        vectors[n : 2 * n],
        floats[:TRAITS],
        rows.reshape((count, n)),
        by_row.reshape((ROW_LINES, count)),
        by_variable.reshape((VARIABLE_LINES, n)),
        point,
        state,
        integers[:n_integers],
    )


@inlined
def _cut(floats: Floats, size: int) -> tuple[Floats, Floats]:
    return floats[:size], floats[padded(size) :]


@inlined
def _write_bounds(tables: Tables) -> None:
    n, ub, lb, G = tables.layout
    fill(tables.matrix[ub:G].reshape((G - ub) * n), 0.0)
    fill(tables.norms[ub:G], 1.0)
    for j in range(lb - ub):
        tables.matrix[ub + j, j] = 1.0
    for j in range(G - lb):
        tables.matrix[lb + j, j] = -1.0


@inlined
def _take(tables: Tables, new: Arrays) -> bool:
    """Load ordinary arrays. False if they are not."""
    if not is_ordinary(tables, new, len(tables.rhs)):
        return False
    metric = tables.P, tables.whitener, tables.ridge, tables.by_variable
    if len(new.P) and not factor(new.P, largest(new.q), *metric):
        return False
    load(tables, new)
    return True


@inlined
def _solve(tables: Tables, new: Arrays, tolerances: tuple[float, float], budget: int) -> int:
    """Solve loaded tables, from the start that their point holds. Returns pivots, or DECLINED."""
    count = len(tables.rhs)
    seats = restart(tables, count)
    stale = 0 if len(new.P) or len(new.A) else (tables.layout.G if len(new.G) else count)
    outcome, pivots = advance(tables, (stale, count), tolerances, 0.0, BEGIN, budget + seats)
    return pivots - seats if outcome == SURE else DECLINED


def _solve_one(
    arrays: Arrays, frame: Frame, tolerances: tuple[float, float], point: Floats, room: Room
) -> int:
    """`_solve` one problem."""
    tables = _carve(frame, point, room)
    _write_bounds(tables)
    return _solve(tables, arrays, tolerances, frame[2]) if _take(tables, arrays) else DECLINED


def _solve_many(
    arrays: Arrays,
    frame: Frame,
    tolerances: tuple[float, float],
    points: Floats,
    pivots: Indices,
    room: Room,
) -> None:
    """`_solve` a problem for each point. An array with one entry is shared."""
    _write_bounds(_carve(frame, points[0], room))
    kept = False
    for k in range(len(points)):
        tables, new = _carve(frame, points[k], room), _problem(arrays, k, kept)
        taken = _take(tables, new)
        pivots[k] = _solve(tables, new, tolerances, frame[2]) if taken else DECLINED
        kept = taken and tables.ridge[0] == 0  # A proximal term depends on q.


@inlined
def _problem(arrays: Arrays, k: int, kept: bool) -> Arrays:
    """Problem k, without the shared matrices if those are `kept` from the one before."""
    P, q, G, h, A, b, lb, ub = arrays
    return Arrays(
        P[k % len(P)][: 0 if kept and len(P) == 1 else P.shape[1]],
        q[k % len(q)],
        G[k % len(G)][: 0 if kept and len(G) == 1 else G.shape[1]],
        h[k % len(h)],
        A[k % len(A)][: 0 if kept and len(A) == 1 else A.shape[1]],
        b[k % len(b)],
        lb[k % len(lb)],
        ub[k % len(ub)],
    )


def _respond_many(
    arrays: Arrays, frame: Frame, points: Floats, responses: Floats, done: Indices, room: Room
) -> None:
    """`sensitivity.response` for each point, from the force that begins its line of `responses`.

    The rounds' factors are built again for the rows that bind, which takes no pivots.
    """
    _write_bounds(_carve(frame, points[0], room))
    kept = False
    for k in range(len(points)):
        tables = _carve(frame, points[k], room)
        kept = _take(tables, _problem(arrays, k, kept)) and tables.ridge[0] == 0
        done[k] = kept and _respond(tables, responses[k])


@inlined
def _respond(tables: Tables, response: Floats) -> bool:
    """False, with `response` as it was, if the factors would lose too many digits."""
    (n, ub, lb, G), rhs, multipliers = tables.layout, tables.rhs, tables.point[-len(response) :]
    x, multipliers, reaches = multipliers[:n], multipliers[n:], tables.by_variable[REACHES]
    clear(tables.floats, tables.integers)
    state, size, condition, least = unpack(tables.floats, tables.integers), 0, 0.0, 1.0
    for j in range(n):
        condition += tables.P[j, j] * reaches[j] ** 2
    for i in range(len(rhs)):
        fixed = ub <= i < lb < G and rhs[i] == -rhs[i + n] and multipliers[i + n] == 0
        if i < ub or multipliers[i] != 0 or fixed:
            whiten_row(tables, i)
            enrol(tables.rows, tables.matrix, x, tables.by_row, i, i + 1)
            if not append(state.factor, size, tables.rows[i], state.direction):
                return False
            state.active[size], least = i, min(least, state.factor.triangle[size, size])
            size += 1
    if not condition < PLAIN_CONDITION * least:
        return False
    # The table by variable has lines enough for both, of which only REACHES must be left.
    spare = tables.by_variable.reshape(VARIABLE_LINES * n)
    target, step, active = spare[: n + size], spare[2 * n :][: n + size], state.active[:size]
    assign(target[:n], 1.0, response)
    fill(target[n:], 0.0)
    factors = tables.whitener, tables.rows, active, state.factor.triangle, tables.by_row[SCALE]
    solve_whitened(*factors, target, step)
    assign(response[:n], 1.0, step)
    for k in range(size):
        response[n + active[k]] = step[n + k]
    return True


_V, _M = EXAMPLE.q, EXAMPLE.P
_FRAME, _ROOM, _TOLERANCES = (EXAMPLE.layout, 0, 0), (_V, NO_ROWS), (0.0, 0.0)
SOLVE_ONE = MachineCode(compiled(_solve_one), any_arrays(), _FRAME, _TOLERANCES, _V, _ROOM)
SOLVE_MANY = MachineCode(
    compiled(_solve_many), any_arrays(2), _FRAME, _TOLERANCES, _M, NO_ROWS, _ROOM
)
RESPOND_MANY = MachineCode(compiled(_respond_many), any_arrays(2), _FRAME, _M, _M, NO_ROWS, _ROOM)
