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
