"""The cache of compiled code can cost a compilation, and nothing else."""

import os
import subprocess
import sys

import numpy as np
import pytest

from qpsvm.compiled import cache
from qpsvm.compiled.jit import compiled
from tests.processes import ROOT


def total(values):
    return values[0] + values[1]


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "first", tmp_path / "second"])
    return cache.folders()


def compilations(*dtypes):
    """How many it takes a fresh process, in effect, to add two numbers of each type."""
    kernel = compiled(total)
    assert [kernel(np.array([1, 2], dtype)) for dtype in dtypes] == [3] * len(dtypes)
    return kernel.stats.cache_misses.total()


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda b: b[:-9], lambda b: b[:99] + b[100:] + b"0"]
)
def test_a_damaged_file_is_replaced(folders, damage):
    assert (compilations(float), compilations(float)) == (1, 0)
    (file,) = folders[0].iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert (compilations(float), compilations(float)) == (1, 0)


def test_one_signatures_code_is_never_taken_for_anothers(folders):
    compilations(float, int)
    first, second = folders[0].iterdir()
    first.write_bytes(second.read_bytes())
    assert compilations(float, int) == 1


def test_folders_that_cannot_be_written_are_still_read(folders, monkeypatch):
    folders[0].touch()
    compilations(float)

    def full(*_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "replace", full)
    assert (compilations(float), compilations(int), compilations(int)) == (0, 1, 1)
    assert len(list(folders[1].iterdir())) == 1


def test_a_disabled_compiler_is_named():
    command = [sys.executable, "-m", "qpsvm", "solve", "--example", "xor"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment)
    assert (done.returncode, "NUMBA_DISABLE_JIT" in done.stderr) == (2, True)
