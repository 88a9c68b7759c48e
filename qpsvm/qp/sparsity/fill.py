"""Predicting the cost of a sparse KKT factor, before any library is asked to make one.

It plays through an elimination by approximate minimum degree, as they will, on the pattern alone.
Eliminated nodes become elements, each of which stands for the clique of its members.
"""

import math
from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Array, Compressed, Matrix
from qpsvm.compiled.jit import compiled, inlined
from qpsvm.qp.sparsity.building import columns_of

# The lines of the table by node. FIRST and LENGTH place its neighbours, or an element's members.
KIND, FIRST, LENGTH, DEGREE, NEXT, PREVIOUS, HEAD, MARK, OUTSIDE, MADE, LINES = range(11)
NODE, ELEMENT, GONE = range(3)
# Once a column has this many entries and this share of the nodes left, the rest counts as dense.
_LONG, _DENSE_SHARE = 500, 0.3


class Fill(NamedTuple):
    """A factor's non-zeros, and the multiply-adds that make it."""

    entries: float
    work: float


def predict_fill(P: Matrix, G: Matrix | None, A: Matrix | None) -> Fill:
    """For the KKT matrix of every row."""
    n, blocks = P.shape[0], (columns_of(P), columns_of(G), columns_of(A))
    m, p = (0 if matrix is None else matrix.shape[0] for matrix in (G, A))
    edges = 2 * sum(len(block.entries) for block in blocks)
    table = np.zeros((LINES, n + m + p + 1), np.int64)
    lists, members = np.empty(edges, np.int32), np.empty(edges + 2 * table.shape[1], np.int32)
    return Fill(*_play(blocks, (0, n, n + m), table, lists, members))


@compiled
def _play(
    blocks: tuple[Compressed, ...],
    offsets: tuple[int, ...],
    table: Array,
    lists: Array,
    members: Array,
) -> tuple[float, float]:
    _link(blocks, offsets, table, lists)
    left, hubs = _queue(table)
    entries = work = 0.0
    lowest = top = made = 0
    while left > 0:
        while table[HEAD, lowest] < 0:
            lowest += 1
        pivot = table[HEAD, lowest]
        if top + left > len(members):
            top = _compact(table, members, made)
        table[MADE, made], made = pivot, made + 1
        size, is_fresh = _make_element(table, lists, members, pivot, top, made)
        if size > _LONG and size > _DENSE_SHARE * left:
            break
        # A fresh element has taken the pivot's place in each list, so long ones can wait.
        longest = 2 * size + 16 if is_fresh else len(lists)
        reached = members[top : top + size]
        kept, least = _update(table, lists, reached, pivot, longest, left - size)
        for column in range(kept + hubs, size + hubs + 1):
            entries, work = entries + column, work + column * (column / 2)
        table[LENGTH, pivot], top, lowest = kept, top + kept, min(lowest, least)
        left -= 1 + size - kept
    return entries + (left + hubs) ** 2 / 2, work + float(left + hubs) ** 3 / 6


@inlined
def _link(
    blocks: tuple[Compressed, ...], offsets: tuple[int, ...], table: Array, lists: Array
) -> None:
    """List each node's neighbours: count them, and then write them."""
    for writing in False, True:
        for block in range(len(blocks)):
            starts, indices, _ = blocks[block]
            for j in range(len(starts) - 1):
                for k in range(starts[j], starts[j + 1]):
                    i = offsets[block] + indices[k]
                    if i > j:
                        if writing:
                            lists[table[FIRST, i] + table[LENGTH, i]] = j
                            lists[table[FIRST, j] + table[LENGTH, j]] = i
                        table[LENGTH, i] += 1
                        table[LENGTH, j] += 1
        for i in range(0 if writing else table.shape[1] - 1):
            table[FIRST, i + 1], table[LENGTH, i] = table[FIRST, i] + table[LENGTH, i], 0


@inlined
def _queue(table: Array) -> tuple[int, int]:
    """Queue the nodes by degree. Hubs go last, in every column. Returns both their numbers."""
    count, hubs = table.shape[1] - 1, 0
    table[HEAD] = -1
    usual = 10 * table[FIRST, count] / count
    for i in range(count):
        if table[LENGTH, i] > min(max(usual, 2 * math.sqrt(count)), 10 * math.sqrt(count)):
            table[KIND, i], hubs = GONE, hubs + 1
        else:
            _push(table, i, table[LENGTH, i])
    return count - hubs, hubs


@inlined
def _push(table: Array, i: int, degree: int) -> None:
    after = table[HEAD, degree]
    table[DEGREE, i], table[NEXT, i], table[PREVIOUS, i], table[HEAD, degree] = degree, after, -1, i
    table[PREVIOUS, after] = i  # The table's last column is spare, for -1.


@inlined
def _take(table: Array, i: int, stamp: int) -> bool:
    """Take a node off the queue, unless this step already has."""
    if table[KIND, i] != NODE or table[MARK, i] == stamp:
        return False
    before, after = table[PREVIOUS, i], table[NEXT, i]
    table[MARK, i], table[PREVIOUS, after] = stamp, before
    if before < 0:
        table[HEAD, table[DEGREE, i]] = after
    else:
        table[NEXT, before] = after
    return True


@inlined
def _make_element(
    table: Array, lists: Array, members: Array, pivot: int, top: int, stamp: int
) -> tuple[int, bool]:
    """Write the nodes that the pivot reaches at `top`. Their number, and if it met no element."""
    size, is_fresh = 0, True
    _take(table, pivot, stamp)
    for other in lists[table[FIRST, pivot] :][: table[LENGTH, pivot]]:
        if table[KIND, other] == ELEMENT:
            for i in members[table[FIRST, other] :][: table[LENGTH, other]]:
                if _take(table, i, stamp):
                    members[top + size], size = i, size + 1
            table[KIND, other], is_fresh = GONE, False
        elif _take(table, other, stamp):
            members[top + size], size = other, size + 1
    table[KIND, pivot], table[FIRST, pivot] = GONE, top
    return size, is_fresh


@inlined
def _update(
    table: Array, lists: Array, reached: Array, pivot: int, longest: int, beyond: int
) -> tuple[int, int]:
    """Queue these nodes again. Those with no other neighbours go with the pivot.

    Returns how many stay, at the start of `reached`, and their least degree.
    """
    stamp = table[MARK, pivot]
    for i in reached:
        for other in lists[table[FIRST, i] :][: table[LENGTH, i] * (table[LENGTH, i] <= longest)]:
            if table[KIND, other] == ELEMENT:
                known = table[MARK, other] == stamp
                table[OUTSIDE, other] = table[OUTSIDE if known else LENGTH, other] - 1
                table[MARK, other] = stamp
    kept, least = 0, table.shape[1]
    for i in reached:
        if table[LENGTH, i] > longest:
            reached[kept], kept, table[DEGREE, i] = i, kept + 1, min(table[DEGREE, i], beyond)
            continue
        own, length, outside = lists[table[FIRST, i] :], 0, 0
        for other in own[: table[LENGTH, i]]:
            kind = table[KIND, other]
            adds = table[OUTSIDE, other] if kind == ELEMENT else int(table[MARK, other] != stamp)
            if kind != GONE and adds:
                own[length], length, outside = other, length + 1, outside + adds
            elif kind == ELEMENT:
                table[KIND, other] = GONE
        if outside:
            own[length], table[LENGTH, i], reached[kept], kept = pivot, length + 1, i, kept + 1
            table[DEGREE, i] = min(outside, beyond)
        else:
            table[KIND, i] = GONE
    for i in reached[:kept]:
        _push(table, i, table[DEGREE, i] + kept - 1)
        least = min(least, table[DEGREE, i])
    table[KIND, pivot] = ELEMENT
    return kept, least


@inlined
def _compact(table: Array, members: Array, made: int) -> int:
    top = 0
    for element in table[MADE, :made]:
        if table[KIND, element] == ELEMENT:
            for k in range(table[LENGTH, element]):
                members[top + k] = members[table[FIRST, element] + k]
            table[FIRST, element], top = top, top + table[LENGTH, element]
    return top
