"""Ctrl-C and memory limits, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and RLIMIT_AS")

INTERRUPTS = """
import os, signal, threading
from concurrent.futures import ThreadPoolExecutor
import qpsvm
from tests.qp.problems import BACKENDS, random_qp

signal.signal(signal.SIGINT, signal.default_int_handler)
data = random_qp(0, n=60, m=120, rank=5)
routes = [(name, None) for name in BACKENDS] + [("cvxpy", {"solver": "OSQP"})]
for backend, options in routes:
    def solve(_=None):
        return qpsvm.solve_qp(**data, backend=backend, backend_options=options).status
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(solve, range(4)))
    for delay in (0.01, 0.03, 0.05):
        try:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            for _ in range(2000):
                solve()
        except KeyboardInterrupt:
            print(solve())
"""

CAPPED = """
import resource
import numpy as np
from scipy import sparse
import qpsvm

qpsvm.solve_qp([[1]], [1])
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
diagonal, dense = sparse.eye_array(20_000), np.broadcast_to(1.0, (7000, 7000))
for P, backend in ((diagonal, "active_set"), (dense, "auto")):
    try:
        qpsvm.solve_qp(P, np.ones(P.shape[0]), backend=backend)
    except qpsvm.InputError as error:
        print(error)
print(qpsvm.solve_qp(diagonal, np.ones(20_000)).status)
"""


def lines_of(script):
    command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, cwd=root, timeout=600)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_ctrl_c_arrives_under_every_backend_even_after_threads():
    assert lines_of(INTERRUPTS) == ["optimal"] * 15


def test_what_cannot_fit_is_refused_with_its_size_and_a_way_out(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread maps memory of its own.
    *refusals, status = lines_of(CAPPED)
    assert [" GB" in line and "clarabel" in line for line in refusals] == [True, True]
    assert status == "optimal"
