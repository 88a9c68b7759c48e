"""Soft margins on chunked rows, which share each pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import Array, Indices, Signs
from qpsvm.blocked.panels import OutOfTime
from qpsvm.errors import ConvergenceError
from qpsvm.svm.data.large import is_dask_array
from qpsvm.svm.fitted.lazy import LazyModel
from qpsvm.svm.fitted.record import Info
from qpsvm.svm.fitting import not_converged
from qpsvm.svm.large.census import Chunk, changed_error, read_chunk
from qpsvm.svm.large.chunks import Chunks, MapChunks
from qpsvm.svm.large.partition import Candidate, Finding, combined
from qpsvm.svm.large.rounds import Aim, Request, Rounds
from qpsvm.svm.options import weightless_error
from qpsvm.svm.plan import PASSES
from qpsvm.svm.progress import ProgressOption, Reporter
from qpsvm.svm.working_set import Solver

_TOO_LATE = "the time_limit was reached; raise it"
_TOO_HARD = "float64 cannot prove the optimum; use a smaller C"


class _Reader(NamedTuple):
    """What a worker needs, to read a chunk as the first pass did."""

    starts: Indices
    spelled: Array

    def read(self, number: int, *arrays: Any) -> tuple[int, Chunk, Indices]:
        chunk, (first, end) = read_chunk(*arrays), self.starts[number : number + 2].tolist()
        codes = self.spelled[1:].searchsorted(chunk.labels, "right")
        if any(part is not None and part.shape[0] != end - first for part in chunk):
            raise changed_error()
        return first, chunk, codes

    def serve(self, requests: list[Request], number: int, *arrays: Any) -> "_Findings":
        chunk = self.read(number, *arrays)
        with np.errstate(all="ignore"):
            found = [
                r.check(*chunk) if isinstance(r, Candidate) else r.gather(*chunk) for r in requests
            ]
        return _Findings(found, len(chunk[2]))

    def per_row(self, candidate: Candidate, what: str, number: int, *arrays: Any) -> Array:
        return candidate.per_row(what, *self.read(number, *arrays))


class _Findings(NamedTuple):
    each: list[Finding]
    scanned: int


def _combined(limits: list[float], *parts: _Findings) -> _Findings:
    columns = zip(*(part.each for part in parts), strict=True)
    return _Findings(list(map(combined, columns, limits)), sum(part.scanned for part in parts))


def solve_beyond_memory(
    X: Any, y: Any, weights: Any, aim: Aim, solver: Solver, progress: ProgressOption
) -> LazyModel:
    """The certified soft margin of two classes."""
    with reading(X, y, weights, 2, aim, progress) as (chunks, reporter):
        layout = chunks.layout
        for k in np.flatnonzero(np.bincount(layout.codes, layout.sample.stands_for) == 0):
            raise weightless_error(layout.classes.tolist()[k])
        problem = np.array([-1, 1], np.int8), layout.classes, solver
        return solve_in_passes(chunks, [problem], aim, reporter)[0]


@contextmanager
def reading(
    X: Any, y: Any, weights: Any, most_classes: int, aim: Aim, progress: ProgressOption
) -> Iterator[tuple[Chunks, Reporter]]:
    """A Dask array or a memory map as chunks, under the time limit and with its progress shown."""
    kind: Callable[..., Chunks] = MapChunks
    if is_dask_array(X):
        from qpsvm.svm.large.dask_arrays import DaskChunks

        kind = DaskChunks
    chunks = kind(X, y, weights, most_classes)
    chunks.meter.deadline = aim.settings.deadline
    with np.errstate(all="ignore"), Reporter(progress, chunks.meter) as reporter:
        try:
            yield chunks, reporter
        except OutOfTime:
            raise not_converged(_TOO_LATE, None, True) from None


def solve_in_passes(
    chunks: Chunks, problems: list[tuple[Signs, Array, Solver]], aim: Aim, reporter: Reporter
) -> list[LazyModel]:
    """A certified model for each problem: a sign for each class, its two labels, and a solver."""
    rounds = [Rounds(chunks.layout, signs, aim, solver) for signs, _, solver in problems]
    cause, at_limit = _TOO_HARD, True
    try:
        _run(chunks, rounds, reporter)
        at_limit = (
            aim.settings.limit_reached(max(each.solver.tally.iterations for each in rounds))
            is not None
        )
        cause = "a limit was reached; raise max_iter or time_limit" if at_limit else cause
    except OutOfTime:
        cause = _TOO_LATE
    except ConvergenceError as error:
        cause, at_limit = error.cause, error.at_limit
    models = [
        _model(chunks, each, problem[1]) for each, problem in zip(rounds, problems, strict=True)
    ]
    for each, model in zip(rounds, models, strict=True):
        if not each.is_done:
            raise not_converged(cause, model, at_limit)
    return list(filter(None, models))


def _run(chunks: Chunks, rounds: list[Rounds], reporter: Reporter) -> None:
    reader = _Reader(chunks.layout.starts, chunks.layout.spelled)
    waiting = {(steps := each.run()): next(steps) for each in rounds}
    while waiting:
        requests, asking, waiting = list(waiting.values()), list(waiting), {}
        limits = [
            request.most if isinstance(request, Candidate) else np.inf for request in requests
        ]
        found = chunks.reduce(partial(reader.serve, requests), partial(_combined, limits)).each
        for steps in asking:
            with suppress(StopIteration):
                waiting[steps] = steps.send(found.pop(0))
        proofs = [each.best.certificate for each in rounds if each.best]
        worst = max(proofs, key=lambda proof: proof.gap) if len(proofs) == len(rounds) else None
        reporter.note(sum(each.support_size for each in rounds), worst)


def _model(chunks: Chunks, rounds: Rounds, classes: Array) -> LazyModel | None:
    if rounds.best is None:
        return None
    (candidate, objective, certificate, size, band), layout = rounds.best, chunks.layout
    work = partial(_Reader(layout.starts, layout.spelled).per_row, candidate)
    info = Info(rounds.solver.name, **vars(rounds.solver.tally), route=PASSES)
    shape = int(layout.starts[-1]), len(candidate.plane.w)
    facts = {"classes": classes, "feature_names": None, "shape": shape, "C": rounds.aim.C}
    proof = {
        "objective": objective,
        "certificate": certificate,
        "info": info,
        "loss": rounds.aim.loss,
    }
    return LazyModel(
        {"separator": candidate.plane} | facts | proof,
        size,
        lambda what: chunks.per_row(partial(work, what)),
        band,
    )
