"""What a worker measures. Each task takes a workload and a pace, and returns a record."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import qpsvm
from benchmarks.svm import peers
from benchmarks.svm.catalogue import Workload
from benchmarks.svm.worker import allow
from qpsvm import measure
from qpsvm.arrays import Floats, Matrix

Record = dict[str, Any]

UNPOLISHED_TOL = 1e-6
COSTS = 10.0 ** np.arange(-6, 7)


class Pace(NamedTuple):
    """The seconds to spend on repeats, as in `measure.timed`, and those that one call may take."""

    at_least: float
    at_most: float
    limit: float


class Problem(NamedTuple):
    """A workload in memory."""

    X: Matrix
    y: Floats
    C: float | None
    kernel: Any

    def solver(self, **options: Any) -> Callable[..., qpsvm.Model]:
        return partial(qpsvm.solve, self.X, self.y, **{"C": self.C, **options}, kernel=self.kernel)

    def judged(self, result: Any) -> Record:
        """What a model or an answer achieves, or how well a witness holds."""
        if isinstance(result, qpsvm.NotSeparableError):
            return {"error": self._witness_error(result), "witness_rows": len(result.indices)}
        record, result = {}, getattr(result, "partial", result)
        if isinstance(result, qpsvm.Model):
            record = {"bound": measure.proved_bound(result), "support": len(result.support)}
            record |= {"iterations": result.info.iterations, "pivots": result.info.polish_pivots}
            result = measure.answer_of(result)
        if isinstance(result, measure.Answer):
            record["achieved"] = measure.achieved(result, self.X, self.y, self.C, self.kernel)
        return record

    def _witness_error(self, witness: qpsvm.NotSeparableError) -> float:
        """The distance between the convex combinations that it gives of the two classes."""
        rows, signs = self.X[witness.indices], self.y[witness.indices]
        weights = abs(witness.weights[witness.indices])
        means = [np.average(rows, 0, weights * (signs == sign)) for sign in (-1, 1)]
        return float(abs(means[0] - means[1]).max() / abs(rows).max())


_loaded: dict[str, Problem] = {}


def _load(workload: Workload) -> Problem:
    if workload.name not in _loaded:
        _loaded.clear()
        X, y = workload.make()
        kernel = None
        if workload.rbf:
            kernel = qpsvm.RBF(1 / (X.shape[1] * (X.toarray() if sparse.issparse(X) else X).var()))
        _loaded[workload.name] = Problem(X, y, workload.C, kernel)
    return _loaded[workload.name]


def _measured(
    call: Callable[[], Any], pace: Pace, time_limit: float | None = None
) -> tuple[Record, Any]:
    def set_alarm(finished: int) -> None:
        # One slow repeat must not turn a finished solve into a timeout.
        allow(pace.limit * (10 if finished else 1))

    timing = measure.timed(call, pace.at_least, pace.at_most, set_alarm)
    allow()
    record = {"rounds": timing.rounds, "outcome": measure.outcome_of(timing, time_limit)}
    if isinstance(timing.result, Exception):
        record["detail"] = f"{type(timing.result).__name__}: {timing.result}"[:300]
    return record, timing.result


def ours(workload: Workload, pace: Pace, **options: Any) -> Record:
    """`qpsvm.solve`."""
    problem = _load(workload)
    record, result = _measured(problem.solver(**options), pace, options.get("time_limit"))
    return record | problem.judged(result)


def peer(workload: Workload, pace: Pace, name: str) -> Record:
    """One of `peers.PEERS`."""
    problem = _load(workload)
    options = {"gamma": problem.kernel.gamma} if workload.rbf else {}
    call = partial(peers.PEERS[name].solve, problem.X, problem.y, problem.C, **options)
    record, result = _measured(call, pace)
    return record | problem.judged(result)


def product(workload: Workload, pace: Pace) -> Record:
    """One `X @ w`: the least that reading the data can cost."""
    X = _load(workload).X
    return _measured(partial(np.matmul, X, np.ones(X.shape[1], X.dtype)), pace)[0]


def memory(workload: Workload, pace: Pace) -> Record:
    """The peak of what a warm solve allocates, as a share of X."""
    problem = _load(workload)

    def traced() -> tuple[qpsvm.Model, int]:
        tracemalloc.start()
        try:
            return problem.solver()(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    record, result = _measured(traced, pace._replace(at_most=0.0))
    if record["outcome"] != "solved":
        return record
    X = problem.X
    size = sum(a.nbytes for a in ((X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)))
    return record | problem.judged(result[0]) | {"memory": result[1] / size}


def warm_start(workload: Workload, pace: Pace) -> Record:
    """A solve that starts from the model of all but the last 1% of the rows."""
    problem = _load(workload)
    before = round(len(problem.y) / 1.01)
    return ours(workload, pace, warm_start=qpsvm.solve(problem.X[:before], problem.y[:before]))


def cost_sweep(workload: Workload, pace: Pace) -> Record:
    """Cold solves at each of COSTS. The error is the worst objective's, from its proved bound."""
    problem = _load(workload)
    record, models = _measured(lambda: [problem.solver(C=C)() for C in COSTS], pace)
    if record["outcome"] != "solved":
        return record
    verdicts = [problem._replace(C=model.C).judged(model) for model in models]
    errors = [abs(measure.shortfall(v["achieved"], v["bound"], soft=True)) for v in verdicts]
    return record | {"error": max(errors)}


def large_cost(workload: Workload, pace: Pace) -> Record:
    """A soft margin whose C exceeds every hard multiplier, judged as a hard margin."""
    problem = _load(workload)
    record, model = _measured(problem.solver(C=10 * problem.solver()().alpha.max()), pace)
    return record | problem.judged(model)


def prediction(workload: Workload, pace: Pace, by_svc: bool) -> Record:
    """Labels for the training rows, from our model or from SVC's at tol=1e-8."""
    problem = _load(workload)
    X = problem.X
    if not by_svc:
        model = problem.solver()()
        record, _ = _measured(partial(model.predict, X), pace)
        return record | {"values": model.decision_function(X)}
    records = []
    for rows in [X, X.toarray()] if sparse.issparse(X) else [X]:
        svc = peers.fit_svc(rows, problem.y, problem.C, gamma=problem.kernel.gamma, tol=1e-8)
        records.append(_measured(partial(svc.predict, rows), pace)[0])
    fastest = min(records, key=lambda record: min(record["rounds"]))
    return fastest | {"values": svc.decision_function(rows)}


def batch(workload: Workload, pace: Pace, by_daqp: bool) -> Record:
    """A stack of problems, with the margin achieved on each: NaN where there is no answer."""
    X, y, *_ = _load(workload)
    record, result = _measured(
        partial(peers.daqp_loop if by_daqp else qpsvm.solve_batch, X, y), pace
    )
    if record["outcome"] != "solved":
        return record
    w, b = result if by_daqp else (result.w, np.where(result.separable, result.b, np.nan))
    margins = np.full(len(b), np.nan)
    for i in np.flatnonzero(~np.isnan(b)):
        margins[i] = measure.achieved(measure.Answer(w[i], b[i]), X[i], y[i])
    record |= {"values": margins, "inseparable": int(np.isnan(b).sum())}
    if not by_daqp:
        record["undecided"] = sum(
            status not in ("optimal", "infeasible") for status in result.status
        )
        record["error"] = float(np.nanmax(abs(margins / result.margin - 1)))
    return record
