"""Forcing routes, since small test problems would never reach those that large ones take."""

import pytest

from qpsvm.dispatch.plan import plan


@pytest.fixture(params=["planned", "large"])
def every_route(request, monkeypatch):
    """A large problem skips the direct route. Other backends get it as a sparse stack."""

    def forced(*arguments):
        chosen = plan(*arguments)
        return chosen._replace(dense=chosen.is_own)

    if request.param != "planned":
        monkeypatch.setattr("qpsvm.dispatch.solve.plan", forced)
        monkeypatch.setattr("qpsvm.dispatch.solve.solve_directly", lambda *_: None)
