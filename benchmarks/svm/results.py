"""The SVM records of saved runs, and how to spell them."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.svm.catalogue import COUNTS, OURS
from qpsvm.measure import format_seconds

Result = dict[str, Any]
# Not rivals: a yardstick, another task, and the solver of another problem.
_NOT_RIVALS = ("product", "SVC.predict", "LinearSVC")


class Results:
    """The last record of each solver on each workload, over several pytest-benchmark files."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_workload: dict[str, dict[str, Result]] = {}
        self.machine: dict[str, Any] = {}
        for path in paths:
            run = json.loads(path.read_text())
            self.machine = run["machine_info"]
            for case in run["benchmarks"]:
                result = case["extra_info"] | {"seconds": case["stats"]["min"]}
                if result.get("suite") == "svm":
                    self._by_workload.setdefault(result["workload"], {})[result["solver"]] = result

    def get(self, workload: str, solver: str = OURS) -> Result | None:
        """One record, if that case ran."""
        return self.on(workload).get(solver)

    def on(self, workload: str) -> dict[str, Result]:
        """A workload's records, by solver."""
        return self._by_workload.get(workload, {})

    def of(self, solver: str = OURS, **facts: Any) -> list[Result]:
        """A solver's records that have these facts."""
        found = (records[solver] for records in self._by_workload.values() if solver in records)
        return [result for result in found if facts.items() <= result.items()]

    def fastest_peer(self, workload: str) -> Result | None:
        """The fastest peer that counts, or as a bound one that was stopped sooner than that."""
        rivals = [
            result
            for solver, result in self.on(workload).items()
            if not solver.startswith("ours")
            and solver not in _NOT_RIVALS
            and (counts(result) or result["outcome"] == "timeout")
        ]
        return min(rivals, key=lambda result: result["seconds"], default=None)


def finished(result: Result) -> bool:
    """Whether the solver came to an end with an answer."""
    return result["outcome"] in ("solved", "inseparable")


def counts(result: Result) -> bool:
    """Whether its answer is close enough to the optimum."""
    return finished(result) and result.get("error", math.inf) <= COUNTS


def solver_label(solver: str) -> str:
    """Spell "ours.osqp.unpolished" as "qpsvm osqp unpolished"."""
    special = {OURS: "qpsvm", "product": "`X @ w`"}
    return special.get(solver, solver.replace("ours", "qpsvm").replace(".", " "))


def workload_label(result: Result) -> str:
    """Spell "2000x50.by_class" as "2,000 × 50, by class"."""
    size, *kinds = result["workload"].split(".")
    if not result["real"]:
        size = " × ".join(f"{int(length):,}" for length in size.split("x"))
    label = ", ".join([size, *(kind.replace("_", " ") for kind in kinds)])
    # The names of real sets come from the user's folder.
    return "".join(c if c.isalnum() or c in " ,×_-" else f"&#{ord(c)};" for c in label)


def cell(result: Result | None) -> str:
    """A time with its error, or what happened instead."""
    if result is None:
        return ""
    time = format_seconds(result["seconds"])
    if not finished(result):
        return f"over {time}" if result["outcome"] == "timeout" else result["outcome"]
    return f"{time} ({result['error']:.0e})" if "error" in result else time
