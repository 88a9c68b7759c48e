"""Forcing routes, since small test problems would never reach those that large ones take."""

import pytest

from qpsvm.dispatch.plan import plan


@pytest.fixture(params=["planned", "large"])
def every_route(request, monkeypatch):
    """A large problem skips the direct route. If sparse, it pivots only as a last resort."""

    def forced(*arguments):
        chosen = plan(*arguments)
        return chosen._replace(dense=chosen.is_own, quick=False)

    if request.param != "planned":
        monkeypatch.setattr("qpsvm.dispatch.solve.plan", forced)
        monkeypatch.setattr("qpsvm.dispatch.solve.solve_directly", lambda *_: None)
