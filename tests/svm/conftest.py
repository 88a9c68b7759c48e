"""Fixtures for the SVM tests."""

import pytest


@pytest.fixture(params=["features", "inner products"])
def both_polynomial_routes(request, monkeypatch):
    """Small test problems would otherwise never reach the route that large ones take."""
    if request.param == "inner products":
        monkeypatch.setattr("qpsvm.svm.fitting._MOST_MONOMIALS", 0)
