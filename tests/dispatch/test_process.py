"""Child processes, Ctrl-C and memory limits."""

import signal
import sys
from hashlib import sha256

import clarabel
import pytest

from qpsvm import solve_qp
from tests.processes import answers_in_pools, lines_of
from tests.qp.problems import BACKENDS, random_qp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, fork and RLIMIT_AS")

JOBS = [*((backend, 10, 3) for backend in BACKENDS), ("auto", 200, None), ("auto", 100, 10)]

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


def answer(job):
    """A digest of every bit of the solution."""
    backend, n, rank = job
    solution = solve_qp(**random_qp(0, n, 2 * n, rank=rank), backend=backend)
    return sha256(solution.x.tobytes() + solution.z.tobytes()).hexdigest()[:12]


def test_another_run_and_its_forked_and_spawned_children_give_the_same_answers():
    assert answers_in_pools("tests.dispatch.test_process") == [" ".join(map(answer, JOBS))] * 3


def test_ctrl_c_stops_clarabel_before_its_last_iteration(monkeypatch):
    looks, solver = [], clarabel.DefaultSolver

    class Interrupted:
        def __init__(self, *problem):
            self.solver = solver(*problem)
            self.solve = self.solver.solve

        def set_termination_callback(self, should_stop):
            def look(info):
                looks.append(signal.raise_signal(signal.SIGINT))
                return should_stop(info)

            self.solver.set_termination_callback(look)

    monkeypatch.setattr(clarabel, "DefaultSolver", Interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        solve_qp(**random_qp(0), backend="clarabel")
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert len(looks) == 1


def test_ctrl_c_arrives_under_every_backend_even_after_threads():
    assert lines_of(INTERRUPTS) == ["optimal"] * 18


def test_what_cannot_fit_is_refused_with_its_size_and_a_way_out():
    # Each BLAS thread maps memory of its own.
    *refusals, status = lines_of(CAPPED, OPENBLAS_NUM_THREADS="1")
    assert [" GB" in line and "clarabel" in line for line in refusals] == [True, True]
    assert status == "optimal"
