"""What a new process waits for: the import, the first compilation, and cached kernels."""

import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import qpsvm

SCRIPTS = {
    "solve": "assert abs(qpsvm.solve([[0], [2]], [0, 1]).margin - 1) < 1e-15",
    "solve_qp": "assert qpsvm.solve_qp([[1]], [1], lb=0).x == 0",
}
each_call = pytest.mark.parametrize("call", SCRIPTS)


def python(script, folder=None, **options):
    package = "" if folder is None else f"; assert qpsvm.__path__ == [{str(folder / 'qpsvm')!r}]"
    command = [sys.executable, "-c", f"import qpsvm; {script}{package}"]
    subprocess.run(command, check=True, timeout=120, cwd=folder, **options)


@pytest.fixture
def fresh_install(tmp_path, monkeypatch):
    """A folder with a copy of the package that has nothing compiled."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    without_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(qpsvm.__file__).parent, tmp_path / "qpsvm", ignore=without_caches)
    return tmp_path


def test_import(benchmark):
    benchmark.pedantic(python, ("import sys; assert 'numba' not in sys.modules",), rounds=5)


@each_call
def test_later_process(benchmark, call):
    benchmark.pedantic(python, (SCRIPTS[call],), rounds=3, warmup_rounds=1)


@pytest.mark.full
@each_call
def test_first_process(benchmark, call, fresh_install):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb", buffering=0) as writer:
        benchmark.pedantic(python, (SCRIPTS[call], fresh_install), {"stderr": writer})
        os.set_blocking(screen, False)
        assert (reader.read(1 << 16) or b"").count(b"compiling") == 1


@pytest.mark.full
def test_read_only_install(benchmark, fresh_install):
    # Permissions do not stop root, but a file in the place of each cache folder stops anyone.
    for module in list(fresh_install.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    nowhere = str(fresh_install / "qpsvm" / "__pycache__")
    environment = os.environ | {"HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    benchmark.pedantic(python, (SCRIPTS["solve"], fresh_install), {"env": environment})
    assert not list(fresh_install.rglob("*.nbc"))


@pytest.mark.full
def test_compile_command(benchmark, fresh_install):
    benchmark.pedantic(
        python, ("import qpsvm.cli as c; assert not c.main(['compile'])", fresh_install)
    )
    kept = set(fresh_install.rglob("*.nbc"))
    for script in SCRIPTS.values():
        python(script, fresh_install)
    assert set(fresh_install.rglob("*.nbc")) == kept
