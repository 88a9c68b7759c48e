"""The options that every suite shares."""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("qpsvm")
    group.addoption("--full", action="store_true", help="run the large and slow cases too")
    group.addoption(
        "--data", type=Path, metavar="FOLDER", help="real problems, in FOLDER/svm and FOLDER/qp"
    )
    group.addoption("--seed", type=int, default=0, help="what the families are drawn from")
    group.addoption("--family", action="append", default=[], help="run only this one")
    group.addoption("--worst", type=int, default=3, help="how many cases to print for each")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "full: a case that only --full runs")
    folder = config.getoption("--data")
    if folder is not None and not any((folder / part).is_dir() for part in ("svm", "qp")):
        raise pytest.UsageError(f"--data: {folder} holds neither an svm nor a qp folder")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def full(pytestconfig: pytest.Config) -> bool:
    """Whether this is the full suite."""
    return pytestconfig.getoption("--full")


@pytest.fixture(scope="session")
def data_folder(pytestconfig: pytest.Config) -> Path | None:
    """The folder of real problems, or None without --data."""
    return pytestconfig.getoption("--data")
