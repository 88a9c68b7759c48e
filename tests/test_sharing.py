"""Limits that a shared machine sets on threads and memory."""

import math
import os
import threading
import time
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_limits

from qpsvm import threads
from qpsvm.memory import container_limit
from qpsvm.threads import map_in_threads


def threads_used():
    return len(set(map_in_threads(lambda _: time.sleep(0.005) or threading.get_ident(), range(8))))


def test_threadpoolctl_limits_the_threads():
    with threadpool_limits(1):
        assert threads_used() == 1


def test_a_single_threaded_blas_beside_numpys_is_no_limit(monkeypatch):
    monkeypatch.setattr(threads, "_LIMIT_NAMES", [])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr(
        threads, "_blas_pools", lambda: [SimpleNamespace(num_threads=k) for k in (3, 1)]
    )
    assert threads.thread_count() == 3


@pytest.mark.parametrize("name", ["OMP", "OPENBLAS", "MKL", "NUMBA"])
def test_the_environment_limits_the_threads(name, monkeypatch):
    monkeypatch.setenv(f"{name}_NUM_THREADS", "1")
    assert threads_used() == 1


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": "512"}, 512),
        ("0::/pod/box", {"pod/memory.max": "256", "pod/box/memory.max": "max"}, 256),
        ("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "128"}, 128),
        ("0::/", {}, math.inf),
    ],
)
def test_a_containers_limit_is_the_lowest_above_it(tmp_path, groups, files, limit):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert container_limit(tmp_path) == limit
