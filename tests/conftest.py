"""Settings that must precede the import of NumPy."""

import os

# Parallel workers already fill the cores, and BLAS threads would only spin against each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
