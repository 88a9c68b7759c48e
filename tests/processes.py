"""Running a script in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Starting a Dask cluster sets BLAS's thread count here, which changes an answer's last bits.
ENVIRONMENT = dict(os.environ)


def lines_of(script, **variables):
    """What it prints. It must succeed, and leave standard error empty."""
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=ROOT, env=ENVIRONMENT | variables, timeout=600
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def answers_in_pools(module, before=""):
    """A test module's `answer` to its `JOBS`: in a new process, then in its forks and spawns."""
    return lines_of(f"""
import multiprocessing, warnings
from {module} import JOBS, answer

warnings.filterwarnings("ignore", ".*fork")  # Python counts the idle threads of BLAS.
{before}
print(*map(answer, JOBS))
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(2) as pool:
        print(*pool.map(answer, JOBS))
""")
