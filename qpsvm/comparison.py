"""Which backend for my data?"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tabulate import tabulate

from qpsvm import measure
from qpsvm.backends.protocol import Backend
from qpsvm.backends.registry import available_backends, resolve_backend
from qpsvm.errors import InputError
from qpsvm.qp.settings import checked_settings
from qpsvm.svm.api import solve
from qpsvm.svm.data.inputs import read_rows, read_weights
from qpsvm.svm.data.labels import encode, read_labels
from qpsvm.svm.data.large import refuse_out_of_memory
from qpsvm.svm.fitted.kernels import Kernel
from qpsvm.svm.fitted.model import Model

# The seconds that each row spends on repeats.
_AT_LEAST, _AT_MOST = 0.02, 1.0


class Row(NamedTuple):
    """What one backend did.

    Attributes
    ----------
    backend : str
    polish : bool or None
        None for the active-set solver, which is the polisher.
    outcome : str
        "solved" and "inseparable" are proved. The others are "timeout", "failed" and "refused".
    seconds : float
        The best warm time of the whole `solve` call.
    achieved : float or None
        The margin, or with C the objective, recomputed from the data. After a timeout or a
        failure it is that of the best model so far.
    error : float or None
        The relative distance from there to the tightest bound that any solved row proved.
    iterations, polish_pivots : int or None
        The backend's own steps, and the active-set steps after them.
    message : str
        What `solve` raised, if anything.
    """

    backend: str
    polish: bool | None
    outcome: str
    seconds: float
    achieved: float | None = None
    error: float | None = None
    iterations: int | None = None
    polish_pivots: int | None = None
    message: str = ""


@dataclass(frozen=True, repr=False)
class Comparison:
    """The rows of `compare`, proved outcomes first and fastest first. It prints as a table.

    Attributes
    ----------
    rows : tuple of Row
    quantity : str
        What `Row.achieved` holds: "margin" or "objective".
    """

    rows: tuple[Row, ...]
    quantity: str

    @property
    def fastest(self) -> Row | None:
        """The fastest row with a proved outcome, if there is one."""
        return self.rows[0] if _is_proved(self.rows[0]) else None

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        headers = ["backend", "polish", "outcome", "time", self.quantity, "error"]
        table = tabulate(
            map(_cells, self.rows),
            [*headers, "iterations", "polish pivots"],
            disable_numparse=True,
            colalign=["left"] * 3 + ["right"] * 5,
        )
        notes = [
            _plain(f"{row.backend}{' unpolished' * (row.polish is False)}: {row.message}")
            for row in self.rows
            if row.outcome in ("failed", "refused")
        ]
        return "\n".join([table, *notes])


def compare(
    X: Any,
    y: Any,
    backends: Iterable[str | Backend] | None = None,
    *,
    C: float | None = None,
    kernel: Kernel | str | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-8,
    time_limit: float | None = 10.0,
) -> Comparison:
    """Time each backend on this data, polished and not, and judge what its answer achieves.

    Parameters
    ----------
    X, y, C, kernel, fit_intercept, sample_weight, tol
        As for `solve`. X must fit in memory.
    backends : list of names or Backend objects, optional
        By default, all of `available_backends()`.
    time_limit : float or None
        The seconds allowed to each solve, as in `solve`. Importing and compiling do not count.

    Raises
    ------
    InputError
        For input that no backend takes. Every other outcome is a row.
    """
    checked_settings(tol, 0.0, None, time_limit, None)
    if time_limit == 0:
        raise InputError("time_limit must be positive, or None")
    refuse_out_of_memory(X, compare=True)
    entries = _entries(backends)
    problem = partial(solve, X, y, C=C, kernel=kernel, fit_intercept=fit_intercept)
    problem = partial(problem, sample_weight=sample_weight, tol=tol, time_limit=time_limit)
    at_most = min(_AT_MOST, time_limit or math.inf)
    timings = [
        measure.timed(partial(problem, backend, polish=polish is not False), _AT_LEAST, at_most)
        for _, backend, polish in entries
    ]
    if all(isinstance(timing.result, InputError) for timing in timings):
        raise timings[0].result
    soft = C is not None and math.inf > C
    judge = _Judge(X, y, sample_weight, C if soft else None, timings)
    rows = [
        judge.row(name, polish, timing, measure.outcome_of(timing, time_limit))
        for (name, _, polish), timing in zip(entries, timings, strict=True)
    ]
    rows.sort(key=lambda row: (not _is_proved(row), row.seconds))
    return Comparison(tuple(rows), "objective" if soft else "margin")


def _entries(backends: Any) -> list[tuple[str, Any, bool | None]]:
    """The name, `backend` and `polish` of each row."""
    if backends is None:
        named = [(name, name) for name in available_backends()]
    elif isinstance(backends, str) or not isinstance(backends, Iterable):
        raise InputError(f"backends must be a list of names or backends, not {backends!r}")
    else:
        named = [(b if b == "auto" else resolve_backend(b)[0], b) for b in backends]
    if not named:
        raise InputError("backends is empty")
    return [
        (name, backend, polish)
        for name, backend in named
        for polish in ([None] if backend in ("auto", "active_set") else [True, False])
    ]


class _Judge:
    """Holds every answer to the same data and the same bound."""

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, C: float | None, timings: list[measure.Timing]
    ) -> None:
        self.X, _ = read_rows(X)
        _, signs = encode(read_labels(y, self.X.shape[0]))
        weights = 1.0 if sample_weight is None else read_weights(sample_weight, len(signs))
        self.signs, self.costs = signs * (weights > 0), None if C is None else float(C) * weights
        bounds = [measure.proved_bound(t.result) for t in timings if isinstance(t.result, Model)]
        self.bound = (min if C is None else max)(bounds, default=None)

    def row(self, name: str, polish: bool | None, timing: measure.Timing, outcome: str) -> Row:
        result = timing.result
        message = "" if outcome == "solved" else f"{type(result).__name__}: {result}"
        row = Row(name, polish, outcome, min(timing.rounds), message=message)
        model = getattr(result, "partial", result)
        if not isinstance(model, Model):
            return row
        answer, soft = measure.answer_of(model), self.costs is not None
        value = measure.achieved(answer, self.X, self.signs, self.costs, model.kernel)
        return row._replace(
            achieved=value,
            error=abs(measure.shortfall(value, self.bound, soft)) if self.bound else None,
            iterations=model.info.iterations,
            polish_pivots=model.info.polish_pivots,
        )


def _is_proved(row: Row) -> bool:
    return row.outcome in ("solved", "inseparable")


def _cells(row: Row) -> list[str]:
    numbers = (row.achieved, ".10g"), (row.error, ".0e"), (row.iterations, "d")
    return [
        _plain(row.backend),
        {None: "", True: "yes", False: "no"}[row.polish],
        row.outcome,
        measure.format_seconds(row.seconds),
        *("" if value is None else format(value, style) for value, style in numbers),
        "" if row.polish is None or row.polish_pivots is None else str(row.polish_pivots),
    ]


def _plain(text: str) -> str:
    """Text with its line breaks and terminal codes spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
