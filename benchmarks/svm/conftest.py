"""The arena that the SVM suites share."""

from collections.abc import Iterator

import pytest

from benchmarks.svm.arena import Arena
from benchmarks.svm.recording import cases


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Give each test the cases that its `over` marker lists for the folder of real sets."""
    for marker in metafunc.definition.iter_markers("over"):
        pairs = marker.kwargs["cases"](metafunc.config.getoption("--data"))
        metafunc.parametrize(("workload", "solver"), cases(pairs))


@pytest.fixture(scope="package")
def arena(full: bool) -> Iterator[Arena]:
    arena = Arena(full)
    yield arena
    arena.close()
