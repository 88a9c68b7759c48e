"""Dask arrays on a cluster of two worker processes."""

import os
import time

import dask.array as da
import numpy as np
import pytest

import qpsvm
from benchmarks.workloads import overlapping


def chunked(X, y, rows, y_rows):
    return da.from_array(X, (rows, -1)), da.from_array(y, (y_rows,))


@pytest.mark.parametrize(
    ("rows", "y_rows"), [(4_000, 4_000), ((0, 1, 30_000, 0, 9_999), 17_000)], ids=["even", "uneven"]
)
def test_the_workers_give_the_model_in_memory(client, problem, assert_same_model, rows, y_rows):
    X, y, expected = problem
    here, reports = os.getpid(), []

    def only_on_workers(chunk):
        assert os.getpid() != here
        return chunk

    lazy_X, lazy_y = chunked(X, y, rows, y_rows)
    lazy_X = lazy_X.map_blocks(only_on_workers, meta=X[:0])
    model = qpsvm.solve(lazy_X, lazy_y, progress=reports.append)
    assert_same_model(model, expected)
    assert reports[-1].rows_scanned in (2 * len(X), 3 * len(X), 4 * len(X))
    np.testing.assert_array_equal(model.predict(lazy_X).compute(), y)


def test_filtered_chunks_of_one_class(client, problem, assert_same_model):
    X, y, _ = problem
    order = np.argsort(y)
    X, y = X[order], y[order]
    lazy_X, lazy_y = client.persist(chunked(X, y, 6_000, 6_000))
    kept = lazy_X[:, 0] > 0
    expected = qpsvm.solve(X[X[:, 0] > 0], y[X[:, 0] > 0])
    assert_same_model(qpsvm.solve(lazy_X[kept], lazy_y[kept]), expected)


def test_an_error_on_a_worker_reaches_the_caller(client, problem):
    def unreadable(chunk):
        raise OSError("the disk is gone")

    X, y = chunked(*problem[:2], 9_000, 9_000)
    with pytest.raises(OSError, match="disk is gone"):
        qpsvm.solve(X.map_blocks(unreadable, meta=X._meta), y)


@pytest.mark.parametrize("stop", ["time_limit", "interrupt"])
def test_a_stopped_pass_is_cancelled(client, problem, tmp_path, stop):
    def slow(chunk, block_id=None):
        (tmp_path / str(block_id[0])).touch()
        time.sleep(0.1)
        return chunk

    def interrupt(progress):
        raise KeyboardInterrupt

    X, y = chunked(*problem[:2], 400, 400)
    options = {"time_limit": 0.2} if stop == "time_limit" else {"progress": interrupt}
    with pytest.raises(qpsvm.ConvergenceError if stop == "time_limit" else KeyboardInterrupt):
        qpsvm.solve(X.map_blocks(slow, meta=X._meta), y, **options)
    for _ in range(200):
        if not any(client.processing().values()):
            break
        time.sleep(0.05)
    assert len(list(tmp_path.iterdir())) < X.numblocks[0] / 2


@pytest.mark.parametrize("options", [{}, {"C": 0.1}, {"C": 0.1, "loss": "squared_hinge"}])
def test_killing_a_worker_in_the_second_pass(client, problem, tmp_path, options):
    X, y = overlapping(40_000, 6) if options else problem[:2]
    expected = qpsvm.solve(X, y, **options)
    client.wait_for_workers(2)
    log = tmp_path / "readers"

    def die_on_the_second_read(chunk, block_id=None):
        if block_id[0] == 13:
            with log.open("a") as file:
                print(os.getpid(), file=file)
            if len(log.read_text().split()) == 2:
                os._exit(1)
        return chunk

    lazy_X, lazy_y = chunked(X, y, 2_000, 2_000)
    model = qpsvm.solve(lazy_X.map_blocks(die_on_the_second_read, meta=X[:0]), lazy_y, **options)
    assert model.objective == pytest.approx(expected.objective, rel=1e-9)
    np.testing.assert_allclose(model.w, expected.w, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(np.asarray(model.support), expected.support)
    _, killed, successor, *_ = log.read_text().split()
    assert killed != successor
