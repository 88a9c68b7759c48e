"""Drawing the cases, and printing the scores."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from scipy import sparse

import qpsvm
from benchmarks.wide import families


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "case" not in metafunc.fixturenames:
        return
    option = metafunc.config.getoption
    for name in set(option("--family")) - families.FAMILIES.keys():
        raise pytest.UsageError(f"no family {name!r}; choose from {', '.join(families.FAMILIES)}")
    cases = [
        pytest.param(name, case, id=f"{name}: {case.name}")
        for name in option("--family") or families.FAMILIES
        for case in families.FAMILIES[name](option("--seed"), option("--data"))
    ]
    metafunc.parametrize(("family", "case"), cases)


@pytest.fixture(scope="session", autouse=True)
def loaded_backends() -> None:
    """Each timing is forked from this process, and should find the libraries ready."""
    for backend in qpsvm.available_backends():
        for C in None, 1.0:
            qpsvm.solve([[0], [1]], [0, 1], backend, C=C)
    with suppress(ImportError):
        import sklearnex.svm  # noqa: F401
    X, y = np.random.default_rng(0).normal(size=(4000, 2)), np.arange(4000) % 3
    for loss, kernel in product(("hinge", "squared_hinge"), ("linear", "rbf")):
        for rows in 90, 4000:
            qpsvm.solve_multiclass(
                X[:rows], y[:rows], "ovr", C=1, loss=loss, kernel=kernel
            ).predict(X)
    steps = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(999, 1000))
    for P in sparse.eye_array(1000), steps.T @ steps:
        for h in 0.0, 1.0:
            qpsvm.solve_qp(P, np.ones(1000), steps, np.full(999, -h), lb=0, ub=1)
    qpsvm.solve_qp_batch(np.eye(1), [[1.0]]).vjp([[1.0]])
    qpsvm.solve_qp(np.eye(1), [1.0])


def pytest_terminal_summary(terminalreporter, config: pytest.Config) -> None:
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    records = [
        facts for report in reports for key, facts in report.user_properties if key == "race"
    ]
    if records:
        terminalreporter.write_line(families.worst_cases(records, config.getoption("--worst")))
        terminalreporter.write_line("\n" + families.scores(records))
