"""Memory maps, and the passes over any array."""

import time
import tracemalloc

import numpy as np
import pytest

import qpsvm
from benchmarks.workloads import separable
from qpsvm.svm.data import source
from qpsvm.svm.data.large import LARGE_MAP_BYTES
from qpsvm.svm.data.nearest import nearest_in_block
from qpsvm.svm.fitted.hyperplane import Hyperplane


def mapped(path, array, **layout):
    np.memmap(path, array.dtype, "w+", shape=array.shape, **layout)[:] = array
    return np.memmap(path, array.dtype, "r", shape=array.shape, **layout)


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [("f4", {}), ("f4", {"order": "F"}), ("f4", {"offset": 3}), (">f8", {})],
    ids=["plain", "Fortran", "unaligned", "big-endian"],
)
def test_a_map_is_never_copied(tmp_path, assert_same_model, monkeypatch, dtype, layout):
    monkeypatch.setattr(source, "_MAX_BLOCK_ROWS", 4_000)
    X, y = separable(400_000, 20, dtype=np.float32)
    expected = qpsvm.solve(X, y)
    X, y = mapped(tmp_path / "X", X.astype(dtype), **layout), mapped(tmp_path / "y", y)
    qpsvm.solve(X, y)  # Loading kernels allocates too.
    tracemalloc.start()
    try:
        model = qpsvm.solve(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same_model(model, expected)
    assert peak < X.nbytes / 2
    np.testing.assert_array_equal(model.predict(X), y)


def test_rows_sorted_by_class_take_few_passes(tmp_path):
    X, y = separable(400_000, 10, dtype=np.float32)
    order, reports = np.argsort(y), []
    qpsvm.solve(mapped(tmp_path / "X", X[order]), y[order], progress=reports.append)
    assert len(X) < reports[-1].rows_scanned <= 4 * len(X)


def test_a_small_map_is_an_ordinary_array(tmp_path):
    X, y = separable(300, 3)
    model = qpsvm.solve(mapped(tmp_path / "X", X), y, C=1.0)
    assert model.objective == qpsvm.solve(X, y, C=1.0).objective


@pytest.mark.parametrize(
    "name",
    [
        "solve_multiclass without C",
        "kernel",
        "sample_weight without C",
        "compile_qp",
        "project",
        "compare",
        "enclosing_ball",
        "capacity",
    ],
)
def test_a_large_map_is_refused_what_would_load_it(tmp_path, problem, name):
    X = np.memmap(tmp_path / "X", np.float64, "w+", shape=(LARGE_MAP_BYTES // 48 + 1, 6))
    calls = {
        "solve_multiclass without C": lambda: qpsvm.solve_multiclass(X, None),
        "kernel": lambda: qpsvm.solve(X, None, kernel=qpsvm.RBF(1.0)),
        "sample_weight without C": lambda: qpsvm.solve(X, None, sample_weight=X[:, 0]),
        "compile_qp": lambda: qpsvm.compile_qp(X, None),
        "project": lambda: problem[2].project(X),
        "compare": lambda: qpsvm.compare(X, None),
        "enclosing_ball": lambda: qpsvm.enclosing_ball(X),
        "capacity": lambda: qpsvm.capacity(X, problem[2]),
    }
    with pytest.raises(qpsvm.InputError, match=f"{name} is not supported .* memory map"):
        calls[name]()


def test_the_time_limit_stops_a_pass(problem, monkeypatch):
    X, y, _ = problem
    X, scores, read = np.asfortranarray(X), Hyperplane.scores_and_radius, []

    def slowly(self, rows):
        read.append(len(rows))
        time.sleep(0.05)
        return scores(self, rows)

    monkeypatch.setattr(source, "_MAX_BLOCK_ROWS", 100)
    monkeypatch.setattr(Hyperplane, "scores_and_radius", slowly)
    with pytest.raises(qpsvm.ConvergenceError, match="time_limit"):
        qpsvm.solve(X, y, time_limit=0)
    assert 0 < sum(read) < len(X) / 2


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("stride", [1, 3])
def test_a_pass_in_many_waves_finds_the_lowest_rows(problem, monkeypatch, order, stride):
    monkeypatch.setattr(source, "_MAX_BLOCK_ROWS", 100)
    X, y, model = problem
    signs = (y * (np.arange(len(y)) % 5 > 0)).astype(np.int8)
    rows = np.arange(len(y)) if stride == 1 else source.sample(len(y), stride)
    rows = rows[signs[rows] != 0]
    scores = y[rows] * (X[rows] @ model.w + model.b)
    data = source.ArraySource(np.asarray(X, order=order), model.classes, signs)
    found = data.nearest(model.separator, stride, 50, 0.5)
    assert set(found.rows) == set(rows[scores.argsort()[:50]])
    np.testing.assert_array_equal(found.on_margin, rows[abs(scores - 1) <= 0.5])


@pytest.mark.parametrize("pattern", ["random", "rising", "periodic", "tied", "mostly idle"])
def test_a_block_gives_its_lowest_scores_and_all_on_the_margin(pattern):
    rows = np.arange(20_000)
    random = np.random.default_rng(0).uniform(0.99, 9, len(rows))
    scores = {
        "random": random,
        "rising": np.sort(random),
        "periodic": np.where(rows % 8, random + 10, random),
        "tied": 1.0 + rows % 3,
        "mostly idle": np.where(rows % 1000 == 1, random, np.inf),
    }[pattern]
    found = nearest_in_block(scores, 100, 0.1)
    np.testing.assert_array_equal(np.sort(found.scores), np.sort(scores[scores < np.inf])[:100])
    np.testing.assert_array_equal(scores[found.rows], found.scores)
    np.testing.assert_array_equal(found.on_margin, np.flatnonzero(abs(scores - 1) <= 0.1))
