"""What a new process waits for: the import, the first compilation, and cached kernels."""

import json
import os
import pty
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import qpsvm
from benchmarks.svm import catalogue
from benchmarks.svm.arena import PATIENT
from benchmarks.svm.recording import fault_in, publish, replayed
from qpsvm.measure import Answer, achieved, shortfall

pytestmark = replayed

SMALL, LARGE = catalogue.STARTUP

IMPORT = """
import json, sys, time
began = time.perf_counter()
import qpsvm
seconds = time.perf_counter() - began
print(json.dumps([seconds, sorted({"clarabel", "cvxpy", "osqp"} & set(sys.modules))]))
"""
SOLVE = """
import json, sys, time, numpy, qpsvm
model = qpsvm.solve(**numpy.load(sys.argv[1]))
print(json.dumps([time.time(), qpsvm.__file__, model.w.tolist(), model.b]))
"""


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PATIENT, **options)
    return json.loads(done.stdout)


def first_answer(arena, workload, folder, rounds=1, **options):
    """The record of new processes, timed from their launch, and the package that they found."""
    X, y = workload.make()
    np.savez(folder / "data.npz", X=X, y=y)
    optimum, times = arena.solve(workload)["bound"], []
    for _ in range(rounds):
        launched = time.time()
        answered, package, w, b = python(SOLVE, folder / "data.npz", cwd=folder, **options)
        times.append(answered - launched)
    error = abs(shortfall(achieved(Answer(np.array(w), b), X, y), optimum, soft=False))
    return {"rounds": times, "outcome": "solved", "error": error}, Path(package).parent


@pytest.fixture
def fresh_install(tmp_path, monkeypatch):
    """A copy of the package with nothing compiled, which a process started beside it imports."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    without_caches = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(qpsvm.__file__).parent, tmp_path / "qpsvm", ignore=without_caches)


@pytest.mark.over(cases=lambda _: [(SMALL, "ours.import")])
def test_import(benchmark, workload, solver):
    times, backends = zip(*(python(IMPORT) for _ in range(5)), strict=True)
    record = {"rounds": list(times), "outcome": "solved"}
    publish(benchmark, workload, solver, record, f"it loads {backends[0]}" if backends[0] else "")


@pytest.mark.over(cases=lambda _: [(w, "ours.later_process") for w in (SMALL, LARGE)])
def test_later_process(benchmark, arena, workload, solver, tmp_path, full):
    record, _ = first_answer(arena, workload, tmp_path, rounds=4 if full else 2)
    publish(benchmark, workload, solver, record, fault_in(record))


@pytest.mark.full
@pytest.mark.over(cases=lambda _: [(w, "ours.first_process") for w in (SMALL, LARGE)])
def test_first_process(benchmark, arena, workload, solver, fresh_install):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb", buffering=0) as writer:
        record, package = first_answer(arena, workload, fresh_install.parent, stderr=writer)
        os.set_blocking(screen, False)
        notices = (reader.read(1 << 16) or b"").count(b"compiling")
    assert package == fresh_install
    fault = fault_in(record) if notices == 1 else f"it announces compiling {notices} times"
    publish(benchmark, workload, solver, record, fault)


@pytest.mark.full
@pytest.mark.over(cases=lambda _: [(SMALL, "ours.read_only")])
def test_read_only_install(benchmark, arena, workload, solver, fresh_install):
    # Permissions do not stop root, but a file in the place of each cache folder stops anyone.
    for module in list(fresh_install.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    nowhere = str(fresh_install / "__pycache__")
    environment = os.environ | {"HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    record, package = first_answer(arena, workload, fresh_install.parent, env=environment)
    assert package == fresh_install
    assert not list(fresh_install.rglob("*.nbi"))
    publish(benchmark, workload, solver, record, fault_in(record))
