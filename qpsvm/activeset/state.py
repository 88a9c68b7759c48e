"""The problem that the pivot loop solves, and the memory that it works in."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numba.extending import register_jitable

from qpsvm.arrays import Floats, Indices
from qpsvm.compiled.jit import inlined
from qpsvm.compiled.simd import fill
from qpsvm.memory import aligned
from qpsvm.tuning import TABULATED_NUMBERS, TABULATED_ROWS, TABULATED_WIDTH

Rows = TypeVar("Rows")


class Dual(NamedTuple, Generic[Rows]):
    """Minimise ½‖rowsᵀλ‖² − targetsᵀλ subject to lower ≤ λ ≤ upper and border·λ = 0.

    With bounds [0, ∞) this finds the shortest point with rows·point ≥ targets, as point = rowsᵀλ.
    Bounds (−∞, ∞) make a row an equality, and a finite upper bound makes it a hinge penalty.

    Attributes
    ----------
    rows : (m, width) C-ordered array, or Geometry
        The pivot loop takes the first, and block pivoting the second.
    targets, lower, upper : (m,) arrays
        The bounds must admit 0.
    border : (m,) array
        Zeros, or else the rows' last column, whose coordinate of the point is then an intercept:
        it is left out of the length. The pivot loop also takes an empty one for zeros.
    leeway : float
        A violation to put up with, besides what rounding forces.
    """

    rows: Rows
    targets: Floats
    lower: Floats
    upper: Floats
    border: Floats
    leeway: float


@register_jitable  # type: ignore[untyped-decorator]
def has_intercept(dual: Dual[Any]) -> bool:
    """Whether the equality binds."""
    for weight in dual.border:  # noqa: SIM110, as compiled code has no generators
        if weight != 0:
            return True
    return False


class Factor(NamedTuple):
    """A thin QR factorisation: active row i is Σⱼ triangle[j, i] basis[j], over j ≤ i."""

    basis: Floats
    triangle: Floats
    # The largest magnitude that each coordinate has held, which sets the scale of its rounding.
    magnitude: Floats
    remainder: Floats
    spare: Floats


class Prices(NamedTuple):
    """What pricing works on. A row may enter if it scores under its floor or over its ceiling."""

    floors: Floats
    ceilings: Floats
    violations: Floats
    shortlist: Indices
    listed_ranges: Floats
    # Room for the rows' transpose, if `tabulated` gives any.
    columns: Floats


class State(NamedTuple):
    """Views of the two buffers that hold a solve between calls."""

    counters: Indices
    active: Indices
    places: Indices
    entries: Indices
    multipliers: Floats
    point: Floats
    ray: Floats
    direction: Floats
    shortfalls: Floats
    prices: Prices
    factor: Factor


# Positions in `State.counters`. Rows before CURSOR are known not to be WAITING.
CAPACITY, WIDTH, SIZE, PIVOTS, CURSOR = range(5)
_COUNTERS = 5

# Values of `State.places`. A waiting row joins the factor before the next step.
RESTING, ACTIVE, WAITING = range(3)

# Rows this long repay aligning the factor.
_LONG_ROW = 32


@register_jitable  # type: ignore[untyped-decorator]
def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return (count + 7) & -8


@register_jitable  # type: ignore[untyped-decorator]
def tabulated(capacity: int, width: int) -> int:
    """How many columns to keep. Short rows are priced sooner across than by a shortlist."""
    return width * (
        width <= TABULATED_WIDTH
        and capacity >= TABULATED_ROWS
        and capacity * width <= TABULATED_NUMBERS
    )


@register_jitable  # type: ignore[untyped-decorator]
def state_sizes(capacity: int, width: int) -> tuple[int, int]:
    """How many floats and integers a state for up to `capacity` rows takes."""
    rank = min(capacity, width)
    lines = 6 + tabulated(capacity, width)
    floats = lines * padded(capacity) + 3 * padded(width) + rank * (width + rank + 3)
    return floats, _COUNTERS + rank + 3 * capacity


buffer_sizes: Callable[[int, int], tuple[int, int]] = lru_cache(state_sizes)


def allocate(capacity: int, width: int) -> tuple[Floats, Indices]:
    """The buffers of a cold state. Each extra array passed to compiled code costs time."""
    n_floats, n_integers = buffer_sizes(capacity, width)
    integers = np.zeros(n_integers, np.int64)
    integers[CAPACITY] = capacity
    integers[WIDTH] = width
    floats = aligned(n_floats, np.zeros) if width >= _LONG_ROW else np.zeros(n_floats)
    return floats, integers


def view_state(floats: Floats, integers: Indices) -> State:
    """Name the parts of the buffers. Compiled code calls this as `unpack`."""
    capacity, width = integers[CAPACITY], integers[WIDTH]
    rank = min(capacity, width)
    per_row = integers[_COUNTERS + rank :]
    line, stride = padded(capacity), padded(width)
    lines = 6 + tabulated(capacity, width)
    matrices = floats[lines * line + 3 * stride :]
    per_column, per_rank = floats[lines * line :], matrices[rank * (width + rank) :]
    factor = Factor(
        matrices[: rank * width].reshape((rank, width)),
        matrices[rank * width : rank * (width + rank)].reshape((rank, rank)),
        per_column[:width],
        per_column[stride : stride + width],
        per_rank[:rank],
    )
    prices = Prices(
        floats[2 * line : 3 * line],
        floats[3 * line : 4 * line],
        floats[4 * line : 5 * line],
        per_row[2 * capacity : 3 * capacity],
        floats[5 * line : 6 * line],
        floats[6 * line : lines * line].reshape((lines - 6, line)),
    )
    return State(
        integers[:_COUNTERS],
        integers[_COUNTERS : _COUNTERS + rank],
        per_row[:capacity],
        per_row[capacity : 2 * capacity],
        floats[:capacity],
        per_column[2 * stride : 2 * stride + width],
        floats[line : line + capacity],
        per_rank[rank : 2 * rank],
        per_rank[2 * rank : 3 * rank],
        prices,
        factor,
    )


unpack = inlined(view_state)


@inlined
def clear(floats: Floats, integers: Indices) -> None:
    """Make a used state cold again."""
    fill(floats, 0.0)
    for position in range(SIZE, len(integers)):
        integers[position] = 0
