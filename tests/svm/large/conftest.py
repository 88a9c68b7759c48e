import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import qpsvm
from benchmarks.workloads import separable


@pytest.fixture(scope="session")
def problem():
    """X, y and the model that is solved in memory."""
    X, y = separable(40_000, 6)
    X.flags.writeable = y.flags.writeable = False
    return X, y, qpsvm.solve(X, y)


@pytest.fixture(scope="session")
def assert_same_model():
    def check(model, expected):
        assert model.shape == expected.shape
        np.testing.assert_allclose(model.w, expected.w, rtol=0, atol=1e-9)
        assert model.b == pytest.approx(expected.b, rel=0, abs=1e-9)
        np.testing.assert_array_equal(model.support, expected.support)
        np.testing.assert_array_equal(model.on_margin, expected.on_margin)
        np.testing.assert_allclose(model.support_alpha, expected.support_alpha, rtol=1e-7)
        assert model.certificate.holds(1e-9)

    return check


@pytest.fixture(scope="module")
def client():
    """Two worker processes on loopback, with no dashboard."""
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
