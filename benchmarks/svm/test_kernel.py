"""The RBF kernel against SVC: fitting, predicting, and agreeing."""

import pytest

from benchmarks.svm import catalogue, tasks
from benchmarks.svm.catalogue import OURS
from benchmarks.svm.recording import fault_in_race, publish, replayed

pytestmark = replayed

# SVC keeps its kernel in float32, which leaves its decision values this far off at any tol.
SVC_ACCURACY = 1e-4


def problems(folder):
    return [catalogue.RBF, *catalogue.rbf_sets(folder)]


@pytest.mark.over(
    cases=lambda folder: [(w, s) for w in problems(folder) for s in (OURS, *catalogue.peers_for(w))]
)
def test_fit(benchmark, arena, workload, solver):
    record = arena.solve(workload, solver)
    publish(benchmark, workload, solver, record, fault_in_race(solver, record))


@pytest.mark.over(
    cases=lambda folder: [(w, s) for w in problems(folder) for s in ("ours.predict", "SVC.predict")]
)
def test_predict(benchmark, arena, workload, solver):
    ours = arena.run(workload, "ours.predict", tasks.prediction, at_most=1.5, by_svc=False)
    record, fault = ours, "" if ours["outcome"] == "solved" else ours["outcome"]
    if solver == "SVC.predict" and not fault:
        record = arena.run(workload, solver, tasks.prediction, at_most=1.5, by_svc=True)
        record["error"] = float(abs(record["values"] - ours["values"]).max())
        if not record["error"] <= SVC_ACCURACY:
            fault = f"its decision values differ from ours by {record['error']:.1e}"
    publish(benchmark, workload, solver, record, fault)
