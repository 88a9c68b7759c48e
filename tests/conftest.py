"""One BLAS thread for each parallel worker and its processes, and a way to force a route."""

import os

import pytest
from threadpoolctl import threadpool_limits

# Parallel workers already fill the cores, and BLAS threads would only spin against each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1, "blas")  # A plugin may have imported NumPy already.


@pytest.fixture(params=["planned", "working set"])
def every_route(request, monkeypatch):
    """Small test problems would otherwise never reach the loop that large ones take."""
    if request.param != "planned":
        monkeypatch.setattr("qpsvm.svm.api.plan", lambda *_: request.param)
