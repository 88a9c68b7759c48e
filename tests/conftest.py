"""One BLAS thread for each parallel worker and its processes."""

import os

from threadpoolctl import threadpool_limits

# Parallel workers already fill the cores, and BLAS threads would only spin against each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1, "blas")  # A plugin may have imported NumPy already.
