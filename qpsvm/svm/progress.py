"""Telling a person, or a callback, how a long solve is going."""

from collections.abc import Callable
from typing import Any, NamedTuple

from qpsvm.svm.margins import Judged
from qpsvm.svm.source import Source


class Progress(NamedTuple):
    rows_scanned: int


ProgressOption = bool | Callable[[Progress], object] | None


class Reporter:
    def __init__(self, option: ProgressOption, source: Source) -> None: ...
    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, *error: Any) -> None: ...
    def report(self, support_size: int, judged: Judged | None) -> None: ...
