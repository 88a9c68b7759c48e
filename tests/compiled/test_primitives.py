"""The vector primitives against NumPy, at every length around a whole vector."""

import contextlib
import itertools
import sys

import numpy as np
import pytest
from scipy.linalg import solve_triangular

from qpsvm.blocked.panels import inner_products
from qpsvm.compiled import simd
from qpsvm.compiled.exponential import exponentiate
from qpsvm.compiled.jit import MachineCode, compiled
from qpsvm.compiled.products import combine, solve_triangle, times
from qpsvm.compiled.ranking import LOWEST, maximised, tag_excess, untag
from qpsvm.svm.fitted.hyperplane import Hyperplane, weighted_sum
from qpsvm.threads import map_in_threads

LENGTHS = range(20)


@compiled
def add_then_dot(out, factor, x):
    simd.add(out, factor, x)
    return simd.dot(out, x)


@compiled
def scaled_sum(values, factor):
    return factor * simd.abs_sum(values)


@compiled
def multiply(out, picked, matrix, vector, picks):
    times(out, matrix, vector)
    times(picked, matrix, vector, picks)


@compiled
def solve_in_place(triangle, vector):
    solve_triangle(triangle, vector)


@compiled
def furthest_out(values, floors, ceilings):
    return untag(tag_excess(values, floors, ceilings))


@maximised
def summed(a, b):
    return a + b


@compiled
def largest_sum(a, b):
    return untag(summed(a, b))


@compiled
def largest_size(values):
    return simd.abs_max(values)


@compiled
def combine_rows(out, weights, matrix):
    combine(out, weights, matrix)


def fenced(values):
    """A copy between NaNs, which spoil a stray read and reveal a stray write."""
    memory = np.pad(values, 8, constant_values=np.nan)
    return memory[8:-8], memory


def test_the_greatest_is_exact_wherever_it_lies():
    assert largest_size(np.zeros(0)) == 0
    for length in LENGTHS:
        for position in range(length):
            values = np.linspace(-1, 1, length)
            values[position - 1], values[position] = np.nan, -np.pi
            assert largest_size(np.pad(values, 8, constant_values=9)[8:-8]) == np.pi


def test_sweeps_touch_only_their_entries():
    random = np.random.default_rng(0)
    for length in LENGTHS:
        before, x = random.standard_normal((2, length))
        out, memory = fenced(before)
        assert add_then_dot(out, 3.0, fenced(x)[0]) == pytest.approx((before + 3 * x) @ x)
        assert np.allclose(out, before + 3 * x)
        assert np.isnan(memory).sum() == 16


def test_machine_code_takes_any_arrays_like_its_examples():
    code = MachineCode(scaled_sum, np.zeros(0), 0.0)
    assert [code.call(np.ones(length), 2.0) for length in range(3)] == [0, 2, 4]


def test_products_of_any_shape():
    random = np.random.default_rng(1)
    for count in LENGTHS[1:]:
        for width in LENGTHS:
            matrix, vector = random.standard_normal((count, width)), random.standard_normal(width)
            picks = random.integers(count, size=7)
            (out, memory), picked = fenced(np.zeros(count)), np.zeros(7)
            multiply(out, picked, matrix, fenced(vector)[0], picks)
            assert np.allclose(out, matrix @ vector)
            assert np.array_equal(picked, out[picks])
            assert np.isnan(memory).sum() == 16


def test_rows_of_whole_vectors_are_combined():
    random = np.random.default_rng(3)
    for length in range(0, 96, 8):
        weights, matrix = random.standard_normal(5), random.standard_normal((5, 96))
        out, memory = fenced(np.ones(length))
        combine_rows(out, weights, matrix)
        assert np.allclose(out, weights @ matrix[:, :length])
        assert np.isnan(memory).sum() == 16


def test_a_triangle_is_solved_from_its_corner_alone():
    random = np.random.default_rng(2)
    for size in LENGTHS[1:]:
        corner = np.triu(random.standard_normal((size, size))) + 5 * np.eye(size)
        triangle = np.full((20, 20), np.nan)
        triangle[np.triu_indices(size)] = corner[np.triu_indices(size)]
        right = random.standard_normal(size)
        vector, memory = fenced(right)
        solve_in_place(triangle, vector)
        assert np.allclose(vector, solve_triangular(corner, right))
        assert np.isnan(memory).sum() == 16


def test_the_value_furthest_out_of_range_is_found():
    floors, ceilings = np.full(24, -1.0), np.full(24, np.inf)
    ceilings[13] = 1.0
    for position, value in (0, -3.0), (13, 3.0), (23, -3.0):
        values = np.zeros(24)
        values[[5, 6, 7, position]] = -2.0, 9.0, np.nan, value
        assert furthest_out(values, floors, ceilings) == (2.0, position)
    assert furthest_out(np.zeros(24), floors, ceilings)[0] == 0


def test_the_largest_value_of_a_formula_is_found_at_any_length():
    random = np.random.default_rng(3)
    for length in LENGTHS[1:]:
        a, b = -random.random((2, length))
        value, position = largest_sum(fenced(a)[0], fenced(b)[0])
        assert (value, position) == (pytest.approx((a + b).max(), 1e-5), (a + b).argmax())
    assert largest_sum(np.full(9, np.nan), np.zeros(9)) == (LOWEST, 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_centred_scores_and_sums_of_any_shape(dtype):
    random = np.random.default_rng(4)
    for count in LENGTHS[1:]:
        for width in LENGTHS[1:]:
            X, (centre, w) = random.random((count, width), dtype), random.random((2, width))
            scores, radius = Hyperplane(centre, w, 2.0).scores_and_radius(X)
            assert np.allclose(scores, (X - centre) @ w + 2)
            assert radius == pytest.approx(np.linalg.norm(X - centre, axis=1).max())
            by_columns, bound = Hyperplane(centre, w, 2.0).scores_and_radius(np.asfortranarray(X))
            assert np.allclose(by_columns, scores)
            assert radius * (1 - 1e-12) <= bound <= 2 * radius
            total, terms = weighted_sum(X, np.arange(count), scores, centre)
            assert np.allclose(total, scores @ (X - centre))
            assert np.allclose(terms, np.abs(scores) @ np.abs(X - centre))


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 13, 128])
@pytest.mark.parametrize("width", [129, 515, 3001])
def test_tiled_inner_products(count, width):
    rows = np.random.default_rng(5).standard_normal((count, width))
    assert np.allclose(inner_products(rows, np.inf), rows @ rows.T)


def test_threads_survive_an_interrupt_at_any_line():
    def interrupt_at(count):
        def trace(frame, event, argument):
            if next(lines) == count:
                raise KeyboardInterrupt
            return trace

        lines = itertools.count()
        return trace

    for count in range(150):
        with contextlib.suppress(KeyboardInterrupt):
            sys.settrace(interrupt_at(count))
            map_in_threads(abs, range(3))
            sys.settrace(None)
        assert map_in_threads(abs, range(-9, 0)) == list(range(9, 0, -1))


def test_threads_may_nest():
    totals = map_in_threads(lambda k: sum(map_in_threads(abs, range(k))), range(40))
    assert totals == [k * (k - 1) // 2 for k in range(40)]


def test_threads_keep_the_order_and_raise_the_first_failure():
    assert map_in_threads(abs, range(-50, 0)) == list(range(50, 0, -1))
    with pytest.raises(ValueError, match="'first'"):
        map_in_threads(int, ["1"] * 20 + ["first"] + ["later"] * 20)


def test_the_exponential_matches_numpy():
    x = np.append(-np.geomspace(1e-18, 707, 100_001), [0, 1e-9, 3, -709, -1e300, -np.inf, np.nan])
    values = x.copy()
    exponentiate(values)
    assert np.allclose(values, np.exp(x), rtol=5e-16, atol=2e-308, equal_nan=True)
