"""Products of a C-ordered matrix with a vector, for kernels, several rows at a time."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from qpsvm.compiled.lanes import INDEX, Lanes, Span, Sum, primitive


def _emit_times(
    builder: Any, native: int, out: Any, matrix: Any, vector: Any, picks: Any = None
) -> None:
    last, width = builder.sub(out.nitems, INDEX(1)), vector.nitems
    stride = builder.extract_value(matrix.shape, 1)
    whole = builder.and_(width, INDEX(-native))
    with cgutils.for_range_slice(builder, INDEX(0), out.nitems, INDEX(native)) as (first, _):
        # A short last group repeats its last row, which needs no branches.
        wanted = [builder.add(first, INDEX(k)) for k in range(native)]
        places = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in wanted]
        rows = [i if picks is None else builder.load(builder.gep(picks.data, [i])) for i in places]
        lines = [builder.gep(matrix.data, [builder.mul(row, stride)]) for row in rows]
        sums = [Sum(builder, native) for _ in lines]
        with cgutils.for_range_slice(builder, INDEX(0), whole, INDEX(native)) as (start, _):
            _accumulate(sums, lines, vector, Span(builder, start, native))
        _accumulate(sums, lines, vector, Span(builder, whole, native).until(width))
        totals = _totals([total.lanes for total in sums])
        _store_group(Span(builder, first, native), places, out, totals)


def _accumulate(sums: list[Sum], lines: list[Any], vector: Any, span: Span) -> None:
    factors = span.load(vector.data)
    for total, line in zip(sums, lines, strict=True):
        total.add(span.load(line) * factors)


def _totals(vectors: list[Lanes], step: int = 1) -> Lanes:
    """A vector whose lane k is the sum of the lanes of vectors[k]."""
    if len(vectors) == 1:
        return vectors[0]
    count = vectors[0].count
    low = [(lane & ~step) + (count if lane & step else 0) for lane in range(count)]
    high = [lane + step for lane in low]
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    return _totals([a.pick(low, b) + a.pick(high, b) for a, b in pairs], 2 * step)


def _emit_solve_triangle(builder: Any, native: int, triangle: Any, vector: Any) -> None:
    size, stride = vector.nitems, builder.extract_value(triangle.shape, 1)
    with cgutils.for_range_slice(builder, size, INDEX(0), INDEX(-4), inc=False) as (stop, _):
        # The top block may be short. It repeats row 0, whose true value is stored last.
        wanted = [builder.add(stop, INDEX(k - 4)) for k in range(4)]
        rows = [builder.select(builder.icmp_signed(">", i, INDEX(0)), i, INDEX(0)) for i in wanted]
        lines = [builder.gep(triangle.data, [builder.mul(row, stride)]) for row in rows]
        places, sums = [Span(builder, row, 1) for row in rows], [Sum(builder, 4) for _ in rows]
        last = builder.sub(size, INDEX(4))
        with cgutils.for_range_slice(builder, last, wanted[3], INDEX(-4), inc=False) as (start, _):
            _accumulate(sums, lines, vector, Span(builder, start, 4))
        known = _totals([total.lanes for total in sums])
        values = [place.load(vector.data) - known.pick([k]) for k, place in enumerate(places)]
        one = places[0].filled(ir.DoubleType()(1))
        for k in (3, 2, 1, 0):
            values[k] *= one / places[k].load(lines[k])
            for above in range(k):
                values[above] -= values[k] * places[k].load(lines[above])
        block = values[0].pick([0, 1], values[1]).pick(range(4), values[2].pick([0, 1], values[3]))
        _store_group(Span(builder, wanted[0], 4), rows, vector, block)


def _store_group(span: Span, places: list[Any], out: Any, lanes: Lanes) -> None:
    """Store at once if `places` are the whole span, and else one by one."""
    builder = span.builder
    whole = builder.icmp_signed("==", builder.sub(places[-1], places[0]), INDEX(span.width - 1))
    with builder.if_else(whole) as (at_once, one_by_one):
        with at_once:
            span.store(out.data, lanes)
        with one_by_one:
            for k, place in enumerate(places):
                Span(builder, place, 1).store(out.data, lanes.pick([k]))


solve_triangle = primitive("solve_triangle", _emit_solve_triangle)
"""solve_triangle(R, vector) replaces `vector` by R⁻¹vector, using the top corner of an upper R."""

times = primitive("times", _emit_times)
"""times(out, matrix, vector, picks=None): outᵢ = matrix[picksᵢ]·vector, or matrix[i]·vector."""
