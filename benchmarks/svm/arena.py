"""Running each solver once on each workload, for no longer than a fair verdict needs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil

from benchmarks.svm import tasks
from benchmarks.svm.catalogue import COUNTS, MILLION, OURS, TENTH, Workload
from benchmarks.svm.peers import PEERS
from benchmarks.svm.tasks import Pace, Record
from benchmarks.svm.worker import Worker, WorkerDied
from qpsvm.measure import shortfall

# What a solve that has to finish may take, compiling included.
PATIENT = 90.0
# What a peer may take while none has counted yet.
_FIRST_PEER = 8.0
# The seconds that the default backend, or a peer that may win, spends on its five rounds.
_CONTENDER = 4.0
_MEMORY_SHARE = 0.25


class Arena:
    """Our solver and the peers have a worker each, so a peer's death never leaves ours cold."""

    def __init__(self, full: bool) -> None:
        self._ours, self._theirs = Worker(), Worker()
        self._records: dict[tuple[str, str], Record] = {}
        self._at_least = 0.6 if full else 0.05
        # What anyone may take, however fast the leader is.
        self._grace = 0.6 if full else 0.25

    def close(self) -> None:
        """End the workers."""
        self._ours.close()
        self._theirs.close()

    def run(
        self,
        workload: Workload,
        solver: str,
        task: Callable[..., Record],
        limit: float = PATIENT,
        at_most: float = _CONTENDER,
        **options: Any,
    ) -> Record:
        """The record of `task`, which runs only the first time that `solver` meets `workload`."""
        key = workload.name, solver
        if key not in self._records:
            worker = self._ours if solver.startswith("ours") else self._theirs
            pace = Pace(self._at_least, min(at_most, limit), limit)
            try:
                record = worker.run(partial(task, workload, pace, **options))
            except WorkerDied as death:
                outcome, detail = death.args
                rounds = [limit] if outcome == "timeout" else []
                record = {"rounds": rounds, "outcome": outcome, "detail": detail}
            self._records[key] = record
            if "achieved" in record:
                record |= self._accuracy(workload, record["achieved"])
        return self._records[key]

    def solve(self, workload: Workload, solver: str = OURS, must_finish: bool = False) -> Record:
        """The record of "ours.BACKEND", "ours.BACKEND.unpolished" or a peer."""
        if solver == OURS:
            return self.run(workload, solver, tasks.ours)
        if solver in PEERS:
            return self._peer(workload, solver, must_finish)
        _, backend, *unpolished = solver.split(".")
        options: dict[str, Any] = {"backend": backend}
        if unpolished:
            options |= {"polish": False, "tol": tasks.UNPOLISHED_TOL}
        if must_finish:
            return self.run(workload, solver, tasks.ours, at_most=2 * self._grace, **options)
        options["time_limit"] = 3 * self._grace
        return self.run(workload, solver, tasks.ours, at_most=self._grace, **options)

    def _peer(self, workload: Workload, name: str, must_finish: bool) -> Record:
        if reason := self._reason_to_skip(workload, name):
            return {"rounds": [], "outcome": "skipped", "detail": reason}
        leader = self._leader(workload)
        if math.isfinite(leader):
            limit = max(self._grace, min(2 * leader, leader + 1))
        else:
            limit = PATIENT if workload.name == MILLION.name else _FIRST_PEER
        at_most = min(max(5 * leader, self._at_least, self._grace / 2), _CONTENDER)
        limit = PATIENT if must_finish else limit
        return self.run(workload, name, tasks.peer, limit, at_most, name=name)

    def _reason_to_skip(self, workload: Workload, name: str) -> str | None:
        n, d = workload.shape
        size = 8 * PEERS[name].values(n, d, workload.nnz or n * d)
        if size > _MEMORY_SHARE * psutil.virtual_memory().total:
            return f"its matrices need {size / 1e9:,.0f} GB"
        earlier = self._records.get((TENTH.name, name), {})
        if workload.name == MILLION.name and earlier.get("outcome") == "timeout":
            return "it timed out on a tenth of the rows"
        return None

    def _leader(self, workload: Workload) -> float:
        """The best time so far of a peer that counts."""
        records = [self._records.get((workload.name, name), {}) for name in PEERS]
        times = [min(r["rounds"]) for r in records if r.get("error", math.inf) <= COUNTS]
        return min(times, default=math.inf)

    def _accuracy(self, workload: Workload, achieved: float) -> Record:
        """The error from the reference, or else from the bound that the default backend proves."""
        optimum = workload.reference
        if optimum is None:
            ours = self.solve(workload)
            if ours["outcome"] != "solved":
                return {}
            optimum = ours["bound"]
        error = shortfall(achieved, optimum, soft=workload.C is not None)
        return {"optimum": optimum, "error": abs(error), "beats_optimum": error < 0}
