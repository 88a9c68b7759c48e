"""Threads, child processes, Ctrl-C and memory limits."""

import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

import qpsvm
from tests.processes import answers_in_pools, lines_of
from tests.svm.checks import EXTERNAL, SEPARABLE, problem

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, fork and RLIMIT_AS")

JOBS = [
    *((shape, {}) for shape in SEPARABLE),
    *(("tall", {"backend": backend}) for backend in EXTERNAL),
    ("tall_overlap", {"C": 1}),
    ("overlap", {"C": 1, "kernel": qpsvm.RBF(0.5)}),
]

THREADED_SOLVE = """
import qpsvm
from benchmarks.workloads import separable

qpsvm.solve(*separable(500_000, 20))
"""

# Left alone, the long solves take far longer than the signal does to come.
INTERRUPTS = """
import os, signal, threading
import qpsvm
from benchmarks.workloads import overlapping, separable, text_like
from tests.svm.checks import EXTERNAL, problem

signal.signal(signal.SIGINT, signal.default_int_handler)
jobs = [(problem("square"), {"backend": backend}) for backend in EXTERNAL] + [
    (separable(6000, 1000), {}),
    (text_like(40_000, 200_000), {}),
    (overlapping(20_000, 10), {"C": 100, "kernel": qpsvm.RBF(0.5)}),
]
for data, options in jobs:
    qpsvm.solve(*problem("square"), **options)
    for delay in (0.02, 0.1):
        try:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            for _ in range(100):
                qpsvm.solve(*data, **options)
        except KeyboardInterrupt:
            print(qpsvm.solve(*problem("tiny"), **options).certificate.holds(1e-8))
"""

# The signal comes while LLVM is asking Python for a kernel's cached code.
WHILE_LOADING = """
import signal, sys
import qpsvm

def interrupt(frame, event, argument):
    if frame.f_code.co_name == "_raw_object_cache_getbuffer":
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
solve = qpsvm.solve
sys.setprofile(interrupt)
try:
    solve([[0.0], [2.0]], [0, 1])
except KeyboardInterrupt:
    print(solve([[0.0], [2.0]], [0, 1]).certificate.holds(1e-8))
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""

CAPPED = """
import resource
import numpy as np
from scipy import sparse
import qpsvm
from benchmarks.workloads import overlapping

X, y = overlapping(60_000, 5)
for backend in ("active_set", "clarabel"):
    qpsvm.solve(X[:600], y[:600], backend, C=1, kernel=qpsvm.RBF(1e3))
model = qpsvm.solve(sparse.eye_array(2, 50_000), [0, 1])
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
for call in (
    lambda: qpsvm.solve(X, y, "clarabel", C=1, kernel=qpsvm.RBF(1e3)),
    lambda: qpsvm.solve(X, y, C=1, kernel=qpsvm.RBF(1e3)),
    lambda: qpsvm.compile_qp(np.broadcast_to(1.0, (60_000, 5000)), y),
    lambda: model.project(sparse.eye_array(50_000)),
):
    try:
        call()
    except qpsvm.InputError as error:
        print(error)
print(qpsvm.solve(X, y, C=1).certificate.holds(1e-8))
"""


def answer(job):
    """A digest of every bit of the model."""
    shape, options = job
    X, y = problem(shape)
    model = qpsvm.solve(X, y, **options)
    return sha256(model.alpha.tobytes() + model.decision_function(X).tobytes()).hexdigest()[:12]


def test_eight_threads_give_the_single_threaded_answers():
    expected = list(map(answer, JOBS))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, JOBS * 3)) == expected * 3


@on_linux
def test_another_run_and_its_forked_and_spawned_children_give_the_same_answers():
    assert (
        answers_in_pools("tests.svm.test_process", THREADED_SOLVE)
        == [" ".join(map(answer, JOBS))] * 3
    )


@on_linux
def test_ctrl_c_arrives_on_every_route_and_works_again():
    assert lines_of(INTERRUPTS) == ["True"] * 14


@on_linux
def test_ctrl_c_is_not_lost_while_a_kernel_loads():
    assert lines_of(WHILE_LOADING) == ["True"] * 2


@on_linux
def test_what_cannot_fit_is_refused_with_its_size_and_a_way_out():
    # Each BLAS thread maps memory of its own.
    *refusals, solved = lines_of(CAPPED, OPENBLAS_NUM_THREADS="1")
    remedies = ["active_set", "fewer rows", "call solve", "fewer rows"]
    for refusal, remedy in zip(refusals, remedies, strict=True):
        assert " GB" in refusal
        assert remedy in refusal
    assert solved == "True"
