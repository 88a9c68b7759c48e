"""Drawing the cases, and printing the scores."""

from contextlib import suppress

import pytest

import qpsvm
from benchmarks.wide import families
from qpsvm.cli.warming import JOBS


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
    for job in JOBS:
        job()


def pytest_terminal_summary(terminalreporter, config: pytest.Config) -> None:
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    records = [
        facts for report in reports for key, facts in report.user_properties if key == "race"
    ]
    if records:
        terminalreporter.write_line(families.worst_cases(records, config.getoption("--worst")))
        terminalreporter.write_line("\n" + families.scores(records))
