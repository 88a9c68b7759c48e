"""Forcing routes, since small test problems would never reach those that large ones take."""

import pytest

from qpsvm.svm.options import OWN_BACKENDS
from qpsvm.svm.plan import DECOMPOSITION, WORKING_SET, Plan, plan


@pytest.fixture(params=["planned", WORKING_SET])
def every_route(request, monkeypatch):
    """The plan of a small linear problem is the direct route, and a polynomial's its monomials."""
    if request.param != "planned":
        monkeypatch.setattr("qpsvm.svm.api.plan", lambda *_: Plan(request.param))


@pytest.fixture(params=["planned", WORKING_SET, DECOMPOSITION])
def every_kernel_route(request, monkeypatch):
    def forced(rows, C, kernel, backend, patience):
        suits = request.param == WORKING_SET or (C and kernel and backend in OWN_BACKENDS)
        return Plan(request.param) if suits else plan(rows, C, kernel, backend, patience)

    if request.param != "planned":
        monkeypatch.setattr("qpsvm.svm.api.plan", forced)
