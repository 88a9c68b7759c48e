"""Dask arrays under the local schedulers."""

import pickle
import subprocess
import sys
import threading
import time
from itertools import count

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from dask.callbacks import Callback

import qpsvm
from benchmarks.workloads import separable
from qpsvm.svm.large.census import Census
from qpsvm.svm.large.search import Candidates


def lazy(array, rows=7_000):
    return da.from_array(array, chunks=(rows, *[-1] * (array.ndim - 1)), name=False)


def unsized(array):
    """The same chunks, with their lengths hidden."""
    return array.map_blocks(
        np.asanyarray,
        chunks=((np.nan,) * array.numblocks[0], *array.chunks[1:]),
        dtype=array.dtype,
    )


def counted(array, reads):
    def read(chunk):
        reads.append(len(chunk))
        return chunk

    return array.map_blocks(read, meta=array._meta, name=f"counted-{id(reads)}")


def untouchable(array):
    def fail(chunk):
        raise AssertionError("a chunk was computed")

    return array.map_blocks(fail, meta=array._meta)


UNEVEN = (0, 1, 30_000, 0, 0, 2, 9_997, 0)
CHUNKINGS = {
    "one chunk": lambda X, y: (lazy(X, -1), lazy(y, -1)),
    "many chunks": lambda X, y: (lazy(X, 500), lazy(y, 500)),
    "uneven and empty": lambda X, y: (lazy(X, UNEVEN), lazy(y, UNEVEN)),
    "y differs": lambda X, y: (lazy(X, UNEVEN), lazy(y, UNEVEN[::-1])),
    "columns": lambda X, y: (da.from_array(X, (UNEVEN, (1, 0, 5))), lazy(y)),
    "unknown": lambda X, y: (unsized(lazy(X, UNEVEN)), unsized(lazy(y, UNEVEN))),
    "unknown columns": lambda X, y: (unsized(da.from_array(X, (9_000, 4))), lazy(y, 9_000)),
    "unknown X": lambda X, y: (unsized(lazy(X, UNEVEN)), lazy(y)),
    "unknown y": lambda X, y: (lazy(X), unsized(lazy(y, UNEVEN))),
    "unknown and unlike": lambda X, y: (unsized(lazy(X, UNEVEN)), unsized(lazy(y, UNEVEN[::-1]))),
    "y in memory": lambda X, y: (unsized(lazy(X)), list(y)),
    "y a column": lambda X, y: (lazy(X), unsized(lazy(y[:, None]))),
    "only y lazy": lambda X, y: (X, lazy(y)),
    "Fortran chunks": lambda X, y: (lazy(X).map_blocks(np.asfortranarray), y),
}


@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_any_chunking_gives_the_model_in_memory(problem, assert_same_model, chunking):
    X, y, expected = problem
    lazy_X, lazy_y = CHUNKINGS[chunking](X, y)
    chunks = str(getattr(lazy_X, "chunks", None))
    assert_same_model(qpsvm.solve(lazy_X, lazy_y), expected)
    assert str(getattr(lazy_X, "chunks", None)) == chunks


@pytest.mark.parametrize("backend", ["osqp", "clarabel", "cvxpy"])
def test_any_backend(problem, assert_same_model, backend):
    X, y, expected = problem
    assert_same_model(qpsvm.solve(lazy(X), lazy(y), backend), expected)


@pytest.mark.parametrize("scheduler", ["sync", lambda *args, **_: dask.get(*args)])
def test_other_schedulers(problem, assert_same_model, scheduler):
    X, y, expected = problem
    with dask.config.set(scheduler=scheduler):
        assert_same_model(qpsvm.solve(lazy(X), lazy(y)), expected)


def test_no_intercept_and_a_warm_start(problem, assert_same_model):
    X, y, earlier = problem
    X = X - 1
    model = qpsvm.solve(lazy(X), lazy(y), fit_intercept=False, warm_start=earlier)
    assert_same_model(model, qpsvm.solve(X, y, fit_intercept=False))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.bool_])
def test_two_points_in_chunks_of_one_row(dtype):
    model = qpsvm.solve(lazy(np.array([[1, 1], [0, 0]], dtype), 1), lazy(np.array([1, 0]), 1))
    np.testing.assert_allclose([*model.w, model.b], [1, 1, -1])


@pytest.mark.parametrize(
    "classes", [np.array(["no", "yes"]), np.array(["no", "yes"], object), np.array([False, True])]
)
@pytest.mark.parametrize("hold", [lazy, pd.Series])
def test_any_two_labels(problem, classes, hold):
    X, y, _ = problem
    labels = classes.take(y > 0)
    model = qpsvm.solve(lazy(X), hold(labels))
    np.testing.assert_array_equal(model.predict(lazy(X)).compute(), labels)


def test_a_class_of_one_row(problem, assert_same_model):
    X, y, _ = problem
    kept = (y > 0) | (np.arange(len(y)) == np.flatnonzero(y < 0)[12_345])
    model = qpsvm.solve(lazy(X)[lazy(kept)], lazy(y)[lazy(kept)])
    assert_same_model(model, qpsvm.solve(X[kept], y[kept]))


@pytest.mark.parametrize("order", ["drawn", "class", "distance", "score"])
def test_passes_are_few_and_little_travels(order):
    X, y = separable(400_000, 10)
    expected = qpsvm.solve(X, y)
    scores = expected.decision_function(X)
    keys = {"drawn": np.arange(len(y)), "class": y, "distance": abs(scores), "score": scores}
    X, reads, sent, reports = X[np.argsort(keys[order])], [], [], []
    lazy_X = counted(lazy(X, 50_000), reads)
    lazy_y = lazy_X @ expected.w + expected.b > 0

    def note(key, result, *_):
        if isinstance(result, Census | Candidates) and result.scanned < len(X):
            sent.append(len(result.X))

    with Callback(posttask=note):
        model = qpsvm.solve(lazy_X, lazy_y, progress=reports.append)
    np.testing.assert_allclose(model.w, expected.w, rtol=0, atol=1e-9)
    assert sum(reads) == reports[-1].rows_scanned <= 4 * len(X)
    assert 0 < sum(sent) < len(X) / 10
    assert len(pickle.dumps(model)) < 5_000


def test_rows_that_all_lie_on_the_margin_are_not_gathered(tmp_path):
    y = np.arange(100_000) % 2
    X = np.column_stack([y, np.arange(len(y)) % 7])
    model = qpsvm.solve(lazy(X, 30_000), lazy(y, 30_000))
    np.testing.assert_allclose([*model.w, model.b], [2, 0, -1], atol=1e-12)
    assert isinstance(model.on_margin, da.Array)
    np.testing.assert_array_equal(model.on_margin.compute(), np.arange(len(y)))
    model.save(tmp_path / "model.npz")
    assert len(qpsvm.load(tmp_path / "model.npz").on_margin) == len(y)


@pytest.mark.parametrize("hide", [lambda array: array, unsized])
def test_one_flipped_label_gets_a_witness_by_global_rows(problem, hide):
    X, y, expected = problem
    flipped = 30_000 + np.abs(expected.decision_function(X[30_000:]) - 20).argmin()
    y = y.copy()
    y[flipped] *= -1
    with pytest.raises(qpsvm.NotSeparableError) as caught:
        qpsvm.solve(hide(lazy(X)), hide(lazy(y)))
    witness = caught.value
    assert flipped in witness.indices
    for sign in (-1, 1):
        np.testing.assert_allclose((witness.weights * (y == sign)) @ X, witness.point, atol=1e-12)
    assert not qpsvm.is_separable(hide(lazy(X)), y)


def changed(array, where, value, dtype=None):
    array = array.astype(dtype or array.dtype)
    array[where] = value
    return array


FAULTS = {
    "NaN .* row 31234, column 2": lambda X, y: (changed(X, ([31_234, 39_000], 2), np.nan), y),
    "infinity at row 7000, column 0": lambda X, y: (changed(X, (7_000, 0), np.inf), y),
    "missing value.* row 8000": lambda X, y: (np.ma.masked_equal(changed(X, 8_000, 9), 9), y),
    r"missing label \(nan\) at row 22222": lambda X, y: (X, changed(y, 22_222, np.nan)),
    r"missing label \(<NA>\) at row 9000": lambda X, y: (X, changed(y, 9_000, pd.NA, object)),
    "more than two": lambda X, y: (X, changed(y, 39_999, 7)),
    "only one class": lambda X, y: (X, y * 0),
    "40000 rows but y has 39999": lambda X, y: (X, y[:-1]),
    "empty": lambda X, y: (X[:0], y[:0]),
    "2-D": lambda X, y: (X[:, 0], y),
    "vector or a column": lambda X, y: (X, X),
    "real numbers": lambda X, y: (X * 1j, y),
}


@pytest.mark.parametrize("message", FAULTS)
@pytest.mark.parametrize("hide", [lambda array: array, unsized])
def test_bad_input_is_named_by_its_global_row(problem, hide, message):
    X, y = FAULTS[message](*problem[:2])
    with pytest.raises(qpsvm.InputError, match=message):
        qpsvm.solve(hide(lazy(X)), hide(lazy(y)))


def test_an_array_that_changes_between_passes_is_refused(problem):
    X, y, _ = problem
    calls = count()
    drifting = lazy(X).map_blocks(lambda chunk: chunk + next(calls) / 100, meta=X[:0])
    with pytest.raises(qpsvm.InputError, match="changed between passes"):
        qpsvm.solve(drifting, y)


REFUSED = {
    "without C is not": lambda X, y, model: qpsvm.solve_multiclass(X, y),
    "kernel is not": lambda X, y, model: qpsvm.is_separable(X, y, kernel=qpsvm.RBF(1.0)),
    "sample_weight without C": lambda X, y, model: qpsvm.solve(X, y, sample_weight=y),
    "compile_qp is not": lambda X, y, model: qpsvm.compile_qp(X, y),
    "project is not": lambda X, y, model: model.project(X),
    "is a Dask array": lambda X, y, model: qpsvm.compare(X, y),
    r"X\.to_dask_array": lambda X, y, model: qpsvm.solve(dd.from_dask_array(X), y),
    r"y\.to_dask_array": lambda X, y, model: qpsvm.solve(X, dd.from_dask_array(y)),
    "from_zarr": lambda X, y, model: model.predict(zarr.zeros(X.shape)),
    "5 features": lambda X, y, model: model.predict(X[:, :5]),
    "progress must be": lambda X, y, model: qpsvm.solve(X, y, progress="yes"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_compute_nothing(problem, message):
    X, y, model = problem
    with pytest.raises(qpsvm.InputError, match=message):
        REFUSED[message](untouchable(lazy(X)), untouchable(lazy(y)), model)


@pytest.mark.parametrize("method", ["predict", "decision_function", "distance"])
@pytest.mark.parametrize("chunking", ["uneven and empty", "columns", "unknown"])
def test_predictions_stay_lazy(problem, method, chunking):
    X, y, model = problem
    reads = []
    result = getattr(model, method)(counted(CHUNKINGS[chunking](X, y)[0], reads))
    assert isinstance(result, da.Array)
    assert not reads
    np.testing.assert_allclose(result.compute(), getattr(model, method)(X), atol=1e-12)


def test_a_lazy_prediction_locates_a_nan(problem):
    X, _, model = problem
    scores = model.predict(lazy(changed(X, (14_005, 1), np.nan)))
    with pytest.raises(qpsvm.InputError, match=r"row 5, column 1 of chunk 2, .* row 14000"):
        scores.compute()


def test_the_time_limit_stops_a_pass(problem):
    X, y, _ = problem
    reads = []
    slow = counted(lazy(X, 400), reads).map_blocks(lambda c: time.sleep(0.05) or c, meta=X[:0])
    with (
        dask.config.set(scheduler="sync"),
        pytest.raises(qpsvm.ConvergenceError, match="time_limit") as caught,
    ):
        qpsvm.solve(slow, y, time_limit=0.1)
    assert caught.value.partial is None
    assert sum(reads) < len(X) / 2


def test_an_iteration_limit_leaves_a_model_judged_on_every_row(problem):
    X, y, expected = problem
    with pytest.raises(qpsvm.ConvergenceError, match="max_iter") as caught:
        qpsvm.solve(lazy(X), lazy(y), max_iter=5)
    partial = caught.value.partial
    lowest = (y * partial.decision_function(X)).min()
    assert partial.certificate.violation == pytest.approx(1 - lowest)
    assert partial.certificate.margin_upper >= expected.margin


def test_a_callback_runs_in_the_solving_thread_within_a_pass(problem):
    X, y, _ = problem
    calls = []
    note = lambda now: calls.append((now.rows_scanned, threading.get_ident()))  # noqa: E731
    qpsvm.solve(lazy(X), lazy(y), progress=note)
    assert 0 < calls[0][0] < len(X)
    assert {thread for _, thread in calls} == {threading.get_ident()}


def test_other_input_loads_neither_dask_nor_tqdm():
    program = (
        "import sys, qpsvm; qpsvm.solve([[0], [1]], [0, 1], C=9).predict([[2]]); "
        "assert not {'dask', 'tqdm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
