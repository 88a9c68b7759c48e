"""Making sparse matrices: from dense ones, and a stack's from its blocks."""

import numpy as np
from scipy import sparse

from qpsvm.arrays import Compressed, Floats, Indices, Matrix, compressed
from qpsvm.compiled.jit import compiled, inlined

_NONE = compressed(sparse.csc_array((0, 0)))


def as_csc(matrix: Matrix) -> Matrix:
    """A valid matrix as CSC, which may be itself."""
    if not isinstance(matrix, np.ndarray):
        return matrix.tocsc()
    mask = matrix != 0
    found = empty(matrix.shape[1], int(np.count_nonzero(mask)))
    _gather(np.require(matrix, float, ["C", "W"]), np.flatnonzero(mask), found)
    return wrapped(sparse.csc_array, found, matrix.shape)


def columns_of(matrix: Matrix | None) -> Compressed:
    """A valid matrix by columns. One that is absent has none."""
    return _NONE if matrix is None else compressed(as_csc(matrix))


def stacked(A: Matrix | None, G: Matrix | None, layout: tuple[int, ...]) -> Matrix:
    """A stack's rows, as CSR."""
    n, ub, lb, first = layout
    count, blocks = first + (0 if G is None else G.shape[0]), (columns_of(A), columns_of(G))
    found = empty(count, first - ub + sum(len(block.entries) for block in blocks))
    _stack(*blocks, (n, ub, lb, first), found)
    return wrapped(sparse.csr_array, found, (count, n))


def upper_triangle(P: Matrix, shifts: Floats | None = None) -> Matrix:
    """That half of a symmetric P + diag(shifts), as a fresh CSC matrix with all its diagonal."""
    n, lines = P.shape[0], compressed(P if sparse.issparse(P) else as_csc(P))
    found = empty(n, n + len(lines.entries))
    used = write_upper(lines, np.zeros(n) if shifts is None else shifts, found)
    return wrapped(sparse.csc_matrix, trimmed(found, used), P.shape)


def trimmed(lines: Compressed, used: int) -> Compressed:
    """Without its spare room."""
    return Compressed(lines.starts, lines.indices[:used], lines.entries[:used])


@compiled
def write_upper(P: Compressed, shifts: Floats, out: Compressed) -> int:
    """`upper_triangle`, into the first columns of `out`. Returns how many entries it has."""
    used = 0
    for j in range(len(P.starts) - 1):
        diagonal = shifts[j]
        for k in range(P.starts[j], P.starts[j + 1]):
            if P.indices[k] < j:
                out.indices[used], out.entries[used], used = P.indices[k], P.entries[k], used + 1
            elif P.indices[k] == j:
                diagonal += P.entries[k]
        out.indices[used], out.entries[used], used = j, diagonal, used + 1
        out.starts[j + 1] = used
    return used


def empty(lines: int, entries: int) -> Compressed:
    """Room for a matrix, with zeros for its starts."""
    return Compressed(
        np.zeros(lines + 1, np.uint32), np.empty(entries, np.uint32), np.empty(entries)
    )


def wrapped(form: type, lines: Compressed, shape: tuple[int, ...]) -> Matrix:
    """Lines that are sorted and have no repeats, as a SciPy matrix."""
    starts, indices, entries = lines
    matrix = form((entries, indices.view(np.int32), starts.view(np.int32)), shape)
    matrix.has_canonical_format = True
    return matrix


@compiled
def _gather(matrix: Floats, places: Indices, out: Compressed) -> None:
    width, flat = matrix.shape[1], matrix.reshape(matrix.size)
    for place in places:
        out.starts[place % width + 1] += 1
    _open_lines(out)
    for place in places:
        _append(out, place % width, place // width, flat[place])


@compiled
def _stack(A: Compressed, G: Compressed, layout: tuple[int, ...], out: Compressed) -> None:
    _, ub, lb, first = layout
    out.starts[ub + 1 : first + 1] = 1
    for block, offset in (A, 0), (G, first):
        for i in block.indices:
            out.starts[offset + i + 1] += 1
    _open_lines(out)
    for i in range(ub, first):
        _append(out, i, i - (ub if i < lb else lb), 1.0 if i < lb else -1.0)
    for block, offset in (A, 0), (G, first):
        for j in range(len(block.starts) - 1):
            for k in range(block.starts[j], block.starts[j + 1]):
                _append(out, offset + block.indices[k], j, block.entries[k])


@inlined
def _open_lines(out: Compressed) -> None:
    """Turn each line's length, at the start of the next, into its own start. Appending moves it."""
    total = 0
    for i in range(1, len(out.starts)):
        out.starts[i], total = total, total + out.starts[i]


@inlined
def _append(out: Compressed, line: int, index: int, entry: float) -> None:
    place = out.starts[line + 1]
    out.indices[place], out.entries[place], out.starts[line + 1] = index, entry, place + 1


@compiled
def measure_lines(matrix: Compressed, norms: Floats) -> None:
    """Fill in each line's sum of magnitudes."""
    for i in range(len(norms)):
        norms[i] = 0.0
        for k in range(matrix.starts[i], matrix.starts[i + 1]):
            norms[i] += abs(matrix.entries[k])


@compiled
def is_symmetric(P: Compressed, cursors: Indices) -> bool:
    """Whether sorted lines mirror each other, stored zeros too. `cursors` begin at their starts."""
    for j in range(len(cursors)):
        for k in range(P.starts[j], P.starts[j + 1]):
            i = P.indices[k]
            mirror = cursors[i]
            if (
                mirror == P.starts[i + 1]
                or P.indices[mirror] != j
                or P.entries[mirror] != P.entries[k]
            ):
                return False
            cursors[i] += 1
    return True
