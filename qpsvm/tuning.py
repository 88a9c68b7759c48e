"""Every measured break-even point between two ways to the same answer.

`svm/plan.py` and `dispatch/plan.py` choose a solve's route from these. A wrong value costs time and
never accuracy. The wide suite is what they are measured on.
"""

import math

# An SVM's route

# The direct route takes up to this many numbers, and multiply-adds to factor them.
DIRECT_NUMBERS, DIRECT_WORK = 1 << 19, 1 << 26
# Its limits for a soft margin, and for rows far wider than they are many.
DIRECT_SOFT_ROWS, DIRECT_SOFT_NUMBERS = 1500, 1 << 17
DIRECT_WIDE_ROWS, DIRECT_WIDE_NUMBERS = 150, 1 << 23
# It never looks at the clock, so a time limit must allow this long for each multiply-add.
SECONDS_PER_PRODUCT = 2e-10
# A polynomial kernel's own features serve up to this many. They come first up to this many where
# decomposition is the rival, and else up to this many in all rows.
MOST_MONOMIALS, FEW_MONOMIALS, FEW_MONOMIAL_NUMBERS = 300, 40, 1 << 21
# A linear soft margin first asks whether w is 0, from this many rows and up to this width.
FLAT_ROWS, FLAT_WIDTH = 1500, 300
# A lone kernel problem goes to compiled descent up to this many rows.
SINGLE_COLUMN_ROWS = 1500
# The squared hinge makes sparse rows dense for Newton's method up to this width, or the second
# if sweeps are too slow.
NEWTON_SPARSE_WIDTH, NEWTON_LAST_WIDTH = 300, 4000

# Many small SVMs

# Kernel values take at most this many bytes by default, and each thread one share of them.
KERNEL_BYTES, BUDGET_SHARES = 500e6, 4
# Up to this many features, a line of kernel values is computed only when it is needed.
LAZY_WIDTH = 96
# Descent gives up after so many steps for each row. Past so many free rows, it takes no factor.
STEPS_PER_ROW, LINEAR_STEPS_PER_ROW, COLUMN_FREE_ROWS = 60, 12, 1200
# Single solves run side by side up to this much work in a pass. Under the second, Newton's steps
# are mostly Python, and would only wait for each other.
THREADED_NUMBERS, THREADED_NEWTON_NUMBERS = 3e6, 4e5
# A thread takes groups whose squared sizes add up to between these.
SHORTEST_RUN, LONGEST_RUN = 1e5, 5e7


def column_rows(is_linear: bool, is_stored: bool, are_several: bool) -> int:
    """The most rows for which descent in compiled code beats a solve of its own."""
    if is_linear:
        return 1500 if is_stored else 400
    return 3000 if are_several else SINGLE_COLUMN_ROWS


# Data beyond memory

# A soft margin goes straight to all its rows, if it would then hold only this many numbers.
EASILY_HELD = 1 << 22


def pooled_width(is_sparse: bool) -> int:
    """The most features for which the squared hinge sums rows into a matrix, and not holds them."""
    return NEWTON_SPARSE_WIDTH if is_sparse else 2000


# A working set's form

# Up to this many features or rows, single pivots are quicker than block pivoting.
PIVOTED_SIZE = 128
# Beyond it, inner products suit up to this many rows for each feature, since many rest on a bound.
HARD_GRAM_ROWS, SOFT_GRAM_ROWS = 2, 4
# Sparse data with more features than this goes matrix-free.
MATRIX_FREE_WIDTH = 1000
# Sparse backends are quicker on uncentred rows than on dense ones, up to this share of non-zeros.
MOSTLY_ZERO = 0.3
# Up to this many support vectors of a caller's kernel are tested together for its validity.
TESTED_SUPPORT = 3000
# A kernel multiplies sparse rows up to this wide as dense blocks, for the speed of BLAS.
DENSE_KERNEL_WIDTH = 1024
# Anchors with up to this many non-zeros each skip BLAS.
TILED_ENTRIES = 64
# A face of up to this many sparse rows is factored, and a larger one left to conjugate gradients.
FACTORED_SPARSE_ROWS = 128

# Pivots against the interior guess

PIVOTS_PER_VIOLATION = 4


def cold_pivots(count: int, width: int, bounded: bool) -> int:
    """About how many pivots a solve from nothing takes."""
    to_vertex = min(0.75 * count, width * (0.5 + 1.2 * math.log1p(count / width)))
    return int(to_vertex + 0.7 * count * bounded)


def interior_cost_in_pivots(count: int, width: int) -> int:
    """From costs in nanoseconds. The guess works on all its rows for about 7 steps."""
    guess = 15 * (200_000 + width**3 // 60) + 7 * count * (60 + 4 * width + width**2 // 110)
    pivot = 600 + (4 * min(count, width) + count // 8) * (width + 16) // 11
    out_of_cache = 1 + min(count, width, 4000) / 1000
    return int(guess / (pivot * out_of_cache))


# A QP's route

# The direct route takes up to this many variables, and numbers in its tables.
DIRECT_VARIABLES, DIRECT_ROOM = 200, 1 << 20
# A batch is cut into about this many blocks for the threads, within these multiply-adds each.
BLOCKS_IN_A_BATCH, SHORTEST_BLOCK, LONGEST_BLOCK = 8, 1 << 18, 1 << 26
# Past this share of non-zeros, no sparse factor pays. A dense workspace stays so up to this size.
FULL_SHARE, DENSE_VARIABLES = 0.3, 500
# An interior-point solve costs these seconds, and this many iterations.
SPARSE_OVERHEAD, ITERATIONS = 6e-4, 20
# Dense factors of up to these seconds are the first thing to try when a polish fails.
QUICK_SECONDS = 0.1
# Clarabel's blocked factor beats PIQP's from this many multiply-adds for each entry.
HEAVY_FILL = 450
# An iteration of these seconds makes a solve too long to wait for without a way to stop it.
LONG_ITERATION = 8e-3
# Sparse rounds may take this many factors after another solver, and in a warm solve.
COLD_FACTORS, WARM_FACTORS = 10, 4
# Problems with only bounds and a few equalities first guess which bind, from this many variables.
GUESSED_VARIABLES = 150
# Up to this many variables, dense factors are worth trying when the sparse ones have failed.
LAST_RESORT_VARIABLES = 3000
# A face's sparse factor pays under this share of non-zeros, beyond the first so many entries.
SPARSE_FACE_SHARE, SPARSE_FACE_OVERHEAD = 0.03, 40_000


def dense_seconds(n: int, count: int, is_flat: bool) -> float:
    """About how long the active-set solver takes from cold. A flat variable costs more rounds."""
    return (1.5e-9 if is_flat else 1.2e-10) * n * n * (n + count)


def iteration_seconds(entries: float, work: float, size: int) -> float:
    """About how long an interior-point iteration takes, for a factor's non-zeros and work."""
    return 3e-10 * work + 5e-9 * entries + 4e-8 * size


def border_rows(size: int, entries: int) -> int:
    """How many rows may border a sparse factor, before a new one is quicker."""
    return min(max(int(math.sqrt(entries) / 2), 24), 128, (1 << 24) // size + 8)


# Least squares

# A sparse R is made dense up to this many numbers, or past this share of non-zeros.
DENSIFIED_NUMBERS, DENSIFIED_SHARE = 1 << 22, 0.05
# R is cut to a triangle first, past this many rows for each column and multiply-adds in all.
REDUCED_ROWS, REDUCED_WORK = 3, 1 << 26

# Compiled loops against BLAS

# An inverse factor of up to this many rows stays in cache, and is built a row at a time.
INVERTED_BY_ROWS = 240
# A pivoted Cholesky factor of up to this many rows is built a column at a time.
PIVOTED_BY_COLUMNS = 900
# Up to this many multiply-adds, a round whitens new rows by itself.
WHITENED_IN_A_ROUND = 100_000
# The inner products of up to this many rows are tiled.
TILED_ROWS = 128
# Pricing keeps a transpose up to this width, from this many rows, and up to this many numbers.
TABULATED_WIDTH, TABULATED_ROWS, TABULATED_NUMBERS = 16, 48, 5000
