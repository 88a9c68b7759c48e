"""Products with a C-ordered matrix, for compiled code, several rows at a time."""

from typing import Any

from llvmlite import ir

from qpsvm.compiled.lanes import (
    INDEX,
    SHORT_STRIDE,
    STRIDE,
    Lanes,
    Span,
    Sum,
    loop,
    primitive,
    spans,
)

# As many sums as fit in sixteen registers beside their operands.
TILE_ROWS, TILE_COLUMNS = 3, 4
# Short rows are asked for this many numbers early, which hides the wait for memory.
_LOOK_AHEAD = 1024
_MANY_ROWS, _NEIGHBOURS = 64, INDEX(1)


def _emit_times(
    builder: Any, native: int, out: Any, matrix: Any, vector: Any, picks: Any = None
) -> None:
    # The processor prefetches long runs best, so many rows are taken from parts far apart.
    groups = builder.udiv(builder.add(out.nitems, INDEX(SHORT_STRIDE - 1)), INDEX(SHORT_STRIDE))
    many = builder.icmp_signed(">=", out.nitems, INDEX(_MANY_ROWS))
    apart = builder.select(many, groups, INDEX(1))
    with loop(builder, INDEX(0), groups, 1) as group:
        first = builder.select(many, group, builder.mul(group, INDEX(SHORT_STRIDE)))
        places = _group(builder, first, SHORT_STRIDE, out.nitems, apart)
        lines, sums = (
            _lines(builder, matrix, places, picks),
            [Sum(builder, SHORT_STRIDE) for _ in places],
        )
        for span in spans(builder, INDEX(0), vector.nitems, SHORT_STRIDE):
            _accumulate(sums, lines, vector, span)
        _store_group(
            Span(builder, first, SHORT_STRIDE), places, out, _totals([s.lanes for s in sums])
        )


def _emit_combine(
    builder: Any, native: int, out: Any, weights: Any, matrix: Any, picks: Any = None
) -> None:
    # Eight registers at a time keep the adders busy, and fewer finish.
    widths = 8 * native, 2 * STRIDE, STRIDE
    stops = [builder.and_(out.nitems, INDEX(-width)) for width in widths]
    for start, stop, width in zip([INDEX(0), *stops], stops, widths, strict=False):
        with loop(builder, start, stop, width) as at:
            span, total = Span(builder, at, width), Sum(builder, width)
            with loop(builder, INDEX(0), weights.nitems, 1) as i:
                weight = span.filled(builder.load(builder.gep(weights.data, [i])))
                total.add(weight * span.load(*_lines(builder, matrix, [i], picks)))
            span.store(out.data, total.lanes)


def _emit_centred_times(
    builder: Any, native: int, out: Any, matrix: Any, centre: Any, vector: Any, picks: Any
) -> Any:
    furthest = Sum(builder, native)
    ahead = builder.and_(builder.udiv(INDEX(_LOOK_AHEAD), vector.nitems), INDEX(-native))
    with loop(builder, INDEX(0), out.nitems, native) as first:
        places = _group(builder, first, native, out.nitems)
        later = _group(builder, builder.add(first, ahead), native, out.nitems)
        lines, coming = (_lines(builder, matrix, group, picks) for group in (places, later))
        sums, squares = ([Sum(builder, native) for _ in lines] for _ in range(2))
        for span in spans(builder, INDEX(0), vector.nitems, native):
            middle, factors = span.load(centre.data), span.load(vector.data)
            for total, square, line, next_line in zip(sums, squares, lines, coming, strict=True):
                span.prefetch(next_line)
                values = span.load(line) - middle
                total.add(values * factors)
                square.add(values * values)
        _store_group(Span(builder, first, native), places, out, _totals([s.lanes for s in sums]))
        furthest.raise_to(_totals([square.lanes for square in squares]))
    return furthest.lanes.folded(Lanes.maximum)


def _emit_add_tile(
    builder: Any, native: int, gram: Any, matrix: Any, row: Any, column: Any, start: Any, stop: Any
) -> None:
    count = builder.extract_value(matrix.shape, 0)
    lefts = _lines(builder, matrix, _group(builder, row, TILE_ROWS, count))
    rights = _lines(builder, matrix, _group(builder, column, TILE_COLUMNS, count))
    sums = [[Sum(builder, native) for _ in rights] for _ in lefts]

    for span in spans(builder, start, stop, native):
        factors = [span.load(line) for line in lefts]
        for k, line in enumerate(rights):
            values = span.load(line)
            for totals, factor in zip(sums, factors, strict=True):
                totals[k].add(values * factor)
    for k, totals in enumerate(sums):
        above = builder.mul(builder.add(row, INDEX(k)), builder.extract_value(gram.shape, 1))
        span = Span(builder, builder.add(above, column), TILE_COLUMNS)
        lanes = _totals([total.lanes.folded_to(TILE_COLUMNS, Lanes.__add__) for total in totals])
        span.store(gram.data, span.load(gram.data) + lanes)


def _group(builder: Any, first: Any, size: int, count: Any, apart: Any = _NEIGHBOURS) -> list[Any]:
    """`size` rows from `first`. A short last group repeats its last row, and needs no branches."""
    last = builder.sub(count, INDEX(1))
    wanted = [builder.add(first, builder.mul(apart, INDEX(k))) for k in range(size)]
    return [builder.select(builder.icmp_signed("<", i, last), i, last) for i in wanted]


def _lines(builder: Any, matrix: Any, places: list[Any], picks: Any = None) -> list[Any]:
    """The addresses of the rows at `places`, or of those that `picks` names there."""
    rows = [i if picks is None else builder.load(builder.gep(picks.data, [i])) for i in places]
    rows = [builder.zext(row, INDEX) for row in rows]
    stride = builder.extract_value(matrix.shape, 1)
    return [builder.gep(matrix.data, [builder.mul(row, stride)]) for row in rows]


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
    size = vector.nitems
    with loop(builder, size, INDEX(0), -4) as stop:
        # The top block may be short. It repeats row 0, whose true value is stored last.
        wanted = [builder.add(stop, INDEX(k - 4)) for k in range(4)]
        rows = [builder.select(builder.icmp_signed(">", i, INDEX(0)), i, INDEX(0)) for i in wanted]
        lines = _lines(builder, triangle, rows)
        places, sums = [Span(builder, row, 1) for row in rows], [Sum(builder, 4) for _ in rows]
        last = builder.sub(size, INDEX(4))
        with loop(builder, last, wanted[3], -4) as start:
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

combine = primitive("combine", _emit_combine)
"""combine(out, weights, matrix, picks=None): out = weights·matrix[picks], or weights·matrix.
Its length must be a multiple of eight."""

centred_times = primitive("centred_times", _emit_centred_times)
"""centred_times(out, matrix, centre, vector, picks) is `times` on the rows less `centre`, and
returns their largest squared length."""

add_tile = primitive("add_tile", _emit_add_tile)
"""add_tile(gram, matrix, row, column, start, stop) adds the inner products of matrix[:, start:stop]
to the tile of `gram` whose corner is [row, column]. `gram` must have room for the whole tile."""
