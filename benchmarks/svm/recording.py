"""Listing cases for pytest, and handing a worker's rounds and verdict to pytest-benchmark."""

from collections.abc import Iterable
from typing import Any

import pytest

from benchmarks.svm.catalogue import OURS, Workload
from benchmarks.svm.tasks import UNPOLISHED_TOL, Record

# How close to the optimum a certified answer must be, when it is judged from outside.
EXACT = 1e-8


class _Replay:
    """A clock that moves only when told, so that pytest-benchmark sees another process's times."""

    now = 0.0

    def read(self) -> float:
        return self.now

    def show(self, rounds: list[float]) -> None:
        self.now += rounds.pop()


_clock = _Replay()
replayed = pytest.mark.benchmark(timer=_clock.read)


def cases(pairs: Iterable[tuple[Workload, str]]) -> list[Any]:
    """Values for the parameters `workload` and `solver`."""
    return [
        pytest.param(w, solver, id=f"{w.name}-{solver}", marks=[pytest.mark.full] * w.full)
        for w, solver in pairs
    ]


def publish(
    benchmark: Any, workload: Workload, solver: str, record: Record, fault: str = ""
) -> None:
    """Save a record, and then fail the test if there is a `fault` in our answer."""
    facts = {key: value for key, value in record.items() if key not in ("rounds", "values")}
    if fault and facts["outcome"] in ("solved", "inseparable"):
        facts |= {"outcome": "wrong", "detail": fault}
    n, d = workload.shape
    benchmark.extra_info.update(
        facts, suite="svm", workload=workload.name, solver=solver, n=n, d=d,
        C=workload.C, rbf=workload.rbf, real=workload.real,
    )  # fmt: skip
    finished = facts["outcome"] in ("solved", "inseparable")
    benchmark.group = workload.name if finished else facts["outcome"]
    benchmark.params = None  # Recipes are not JSON.
    rounds = record["rounds"][::-1] or [0.0]
    benchmark.pedantic(_clock.show, (rounds,), rounds=len(rounds))
    assert not fault, f"{solver} on {workload.name}: {fault}"


def fault_in(record: Record, expected: str = "solved", tolerance: float = EXACT) -> str:
    """Why a record is not a right answer, or nothing."""
    if record["outcome"] != expected:
        return f"{record['outcome']} instead of {expected}. {record.get('detail', '')}"
    if "error" not in record:
        return "the default backend gave no optimum to judge it by"
    return "" if record["error"] <= tolerance else f"{record['error']:.1e} from the optimum"


def fault_in_race(solver: str, record: Record, must_finish: bool = False) -> str:
    """The same where others may fail. No peer may beat what we proved to be the best."""
    if not solver.startswith("ours"):
        beaten = record.get("beats_optimum") and record["error"] > EXACT
        return f"it beats the proved optimum by {record['error']:.1e}" if beaten else ""
    if solver.endswith("unpolished"):
        # A certificate allows `tol` to the gap and again to the violation.
        gave_up = record["outcome"] in ("timeout", "failed", "refused")
        return "" if gave_up else fault_in(record, tolerance=2 * UNPOLISHED_TOL)
    excused = record["outcome"] == "timeout" and solver != OURS and not must_finish
    return "" if excused else fault_in(record)
