"""Groups of rows, each of which is a two-class problem, and the tables of their outcomes."""

from typing import NamedTuple

import numpy as np

from qpsvm.arrays import Array, Floats, Indices, Signs

# The numbers of one task, which is a group at one C. FACTOR turns α·y into the separator's
# coefficients. STEPS is NaN until the task is solved.
OFFSET, NORM, FACTOR, LARGEST, OBJECTIVE, GAP, VIOLATION, LOWER, UPPER, ROUNDING = range(10)
STEPS, POLISH_PIVOTS, COMPILE_TIME, SOLVE_TIME, POLISH_TIME, NUMBERS = range(10, 16)


class Groups(NamedTuple):
    """Group g is the entries from `starts[g]` to `starts[g + 1]` of the other three."""

    starts: Indices
    rows: Indices
    signs: Signs
    weights: Floats

    def entries(self, group: int) -> slice:
        """Where a group lies."""
        return slice(*self.starts[group : group + 2].tolist())


class Outcomes(NamedTuple):
    """For each C, a line like the groups' entries, and then `numbers` for each group."""

    alpha: Floats
    slack: Floats
    on_margin: Array
    numbers: Floats


def no_outcomes(groups: Groups, count: int) -> Outcomes:
    """Room for `count` values of C."""
    shape, numbers = (count, len(groups.rows)), np.zeros((count, len(groups.starts) - 1, NUMBERS))
    numbers[:, :, STEPS] = np.nan
    return Outcomes(np.zeros(shape), np.zeros(shape), np.zeros(shape, bool), numbers)


def whole_groups(signs: Signs, weights: Floats) -> Groups:
    """A group of all the rows for each line of `signs` or `weights`, which broadcast."""
    signs, weights = np.broadcast_arrays(np.atleast_2d(signs), weights)
    count, size = signs.shape
    rows = np.tile(np.arange(size), count)
    return Groups(size * np.arange(count + 1), rows, signs.flatten(), weights.flatten())


def paired_groups(codes: Indices, weights: Floats, pairs: Indices, count: int) -> Groups:
    """A group for each pair of the `count` classes, of which the second is positive."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes, minlength=count)
    lengths = sizes[pairs].ravel()
    ends = np.cumsum(lengths)
    firsts = (np.cumsum(sizes) - sizes)[pairs].ravel()
    rows = order[np.arange(ends[-1]) + np.repeat(firsts - (ends - lengths), lengths)]
    signs = np.repeat(np.tile(np.array([-1, 1], np.int8), len(pairs)), lengths)
    return Groups(np.append(0, ends[1::2]), rows, signs, weights[rows])
