"""Forcing routes, since small test problems would never reach those that large ones take."""

import pytest

from qpsvm.svm.fitted.kernels import is_known_semidefinite
from qpsvm.svm.plan import LANDMARKS, WORKING_SET, Plan, plan


@pytest.fixture(params=["planned", WORKING_SET])
def every_route(request, monkeypatch):
    """The plan of a small linear problem is the direct route, and a polynomial's its monomials."""
    if request.param != "planned":
        monkeypatch.setattr("qpsvm.svm.api.plan", lambda *_: Plan(request.param))


@pytest.fixture(params=["planned", WORKING_SET, LANDMARKS])
def every_kernel_route(request, monkeypatch):
    def forced(rows, C, kernel, *others):
        suits = request.param == WORKING_SET or (C is not None and is_known_semidefinite(kernel))
        return Plan(request.param) if suits else plan(rows, C, kernel, *others)

    if request.param != "planned":
        monkeypatch.setattr("qpsvm.svm.api.plan", forced)
