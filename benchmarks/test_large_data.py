"""A file that is never loaded, and a Dask array that never exists in one place.

Each case records its figures in `extra_info` and prints them. Memory is read from Linux's /proc.
"""

import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pytest

import qpsvm
from benchmarks.workloads import PUSH, SHIFT, overlapping, real_set
from qpsvm.threads import blocks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

WIDTH = 20
NORMAL = np.random.default_rng(0).standard_normal(WIDTH)
NORMAL /= np.linalg.norm(NORMAL)


def sizes(quick, full):
    return [pytest.param(quick, id="quick"), pytest.param(full, id="full", marks=pytest.mark.full)]


MARGINS = {"hard": {}, "hinge": {"C": 1.0}, "squared": {"C": 1.0, "loss": "squared_hinge"}}
each_margin = pytest.mark.parametrize("margin", MARGINS)


def pushed(normals, margin):
    """X and y from standard normal rows in NumPy or Dask. Soft margins get noisy labels."""
    noise = 0.0 if margin == "hard" else 0.7 * np.sin(1e4 * normals[:, 0])
    y = np.where(normals @ NORMAL > noise, 1, -1).astype(np.int8)
    return normals + (PUSH * y)[:, None] * NORMAL + SHIFT, y


def memory(field):
    """The bytes in a line of this process's status."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(field)).split()[1])


def record(benchmark, capsys, **figures):
    benchmark.extra_info.update(figures)
    with capsys.disabled():
        print(f"\n{benchmark.name}:", ", ".join(f"{k}={v:.4g}" for k, v in figures.items()))


def write_files(folder, count, by_class, margin):
    rng, open_map = np.random.default_rng(1), np.lib.format.open_memmap
    X = open_map(folder / "X.npy", "w+", np.float32, (count, WIDTH))
    y = open_map(folder / "y.npy", "w+", np.int8, (count,))
    for block in blocks(count, 1 << 13):
        normals = rng.standard_normal(X[block].shape, np.float32)
        if by_class:  # The distribution is symmetric, so mirrored rows are fair draws.
            normals[(normals @ NORMAL > 0) == (block.start < count // 2)] *= -1
        X[block], y[block] = pushed(normals, margin)
    X.flush()


def open_files(folder):
    return tuple(np.load(folder / name, mmap_mode="r") for name in ("X.npy", "y.npy"))


def peak_anonymous_memory(folder, margin):
    """The most that this whole process holds during a solve, sampled each millisecond."""
    readings, done = [], threading.Event()

    def watch():
        while not done.wait(0.001):
            readings.append(memory("RssAnon"))

    threading.Thread(target=watch).start()
    try:
        qpsvm.solve(*open_files(folder), **MARGINS[margin])
    finally:
        done.set()
    return max(readings)


def streaming_seconds(X):
    w, began = NORMAL.astype(X.dtype), perf_counter()
    for block in blocks(len(X), 1 << 18):
        X[block] @ w
    return perf_counter() - began


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    for file in tmp_path.iterdir():
        file.unlink()


@each_margin
@pytest.mark.parametrize("order", ["drawn", "by_class"])
@pytest.mark.parametrize("count", sizes(2_000_000, 50_000_000))
def test_memory_map(benchmark, capsys, folder, count, order, margin):
    write_files(folder, count, order == "by_class", margin)
    X, y = open_files(folder)
    reports = []
    qpsvm.solve(X, y, progress=reports.append, **MARGINS[margin])
    streaming = min(streaming_seconds(X) for _ in range(3))
    model = benchmark.pedantic(qpsvm.solve, (X, y), MARGINS[margin], rounds=3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        anonymous = fresh.submit(peak_anonymous_memory, folder, margin).result()
    passes, seconds = reports[-1].rows_scanned / count, benchmark.stats["min"]
    record(
        benchmark,
        capsys,
        gigabytes=X.nbytes / 1e9,
        passes=passes,
        seconds=seconds,
        times_streaming=seconds / streaming,
        anonymous_megabytes=anonymous / 1e6,
        gap=model.certificate.gap,
    )
    slacks = (1 - y[b] * (X[b] @ model.w + model.b) for b in blocks(count, 1 << 14))
    if margin == "hard":
        assert max(slack.max() for slack in slacks) == pytest.approx(0, abs=1e-9)
    else:
        loss = sum((slack[slack > 0] ** (1 + (margin == "squared"))).sum() for slack in slacks)
        assert model.w @ model.w / 2 + loss == pytest.approx(model.objective, rel=1e-9)
    assert passes <= (4 if margin == "hard" else 6)
    assert anonymous < 500e6


def logged(path, chunk):
    with path.open("a") as log:
        print(len(chunk), file=log)
    return chunk


@each_margin
@pytest.mark.parametrize("count", sizes(1_000_000, 100_000_000))
def test_dask_cluster(benchmark, capsys, folder, count, margin):
    import dask.array as da
    from distributed import Client, LocalCluster

    chunks = (min(count // 20, 250_000), WIDTH)
    normals = da.random.default_rng(1).standard_normal((count, WIDTH), chunks=chunks)
    X, y = pushed(
        normals.map_blocks(partial(logged, folder / "made"), meta=np.empty((0, 0))), margin
    )
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.nthreads())
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts afresh.
        model = benchmark.pedantic(qpsvm.solve, (X, y), MARGINS[margin])
        sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        peaks = client.run(memory, "VmHWM")
    passes = np.loadtxt(folder / "made").sum() / count
    record(
        benchmark,
        capsys,
        gigabytes=X.nbytes / 1e9,
        passes=passes,
        seconds=benchmark.stats["min"],
        megabytes_moved=sum(sent.values()) / 1e6,
        client_megabytes=memory("VmHWM") / 1e6,
        worker_megabytes=max(peaks.values()) / 1e6,
        gap=model.certificate.gap,
    )
    assert set(peaks) == workers  # None was restarted for passing its limit.
    assert passes <= (5 if margin == "hard" else 8)
    assert memory("VmHWM") < 1e9
    # The pushed-apart street is there by construction, and so many rows leave little more.
    assert margin != "hard" or PUSH <= model.margin < 1.01 * PUSH


def kernel_fit(make):
    """Seconds, the process's peak, the reports and the support, for an RBF fit."""
    (X, y), reports, began = make(), [], perf_counter()
    model = qpsvm.solve(X, y, C=1.0, kernel="rbf", progress=reports.append)
    return perf_counter() - began, memory("VmHWM"), len(reports), len(model.support)


@pytest.mark.full
@pytest.mark.parametrize(("name", "limit"), [("adult", 1.2e9), ("overlapping", 3e9)])
def test_kernel_memory(benchmark, capsys, data_folder, name, limit):
    make = partial(overlapping, 200_000, WIDTH)
    if name == "adult":
        folder = data_folder or pytest.skip("it needs --data")
        make = partial(real_set, folder / "svm" / "adult.npz")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        seconds, peak, reports, support = benchmark.pedantic(fresh.submit(kernel_fit, make).result)
    record(benchmark, capsys, seconds=seconds, megabytes=peak / 1e6, support=support)
    assert peak < limit
    assert reports > 10
