"""The hard margin: our backends and the peers on generated and real data, and batches."""

import numpy as np
import pytest

from benchmarks.svm import catalogue, tasks
from benchmarks.svm.catalogue import MILLION, OURS, POLISHED, TALL, UNPOLISHED
from benchmarks.svm.recording import EXACT, fault_in, fault_in_race, publish, replayed

pytestmark = replayed


def races(folder):
    for workload in catalogue.GENERATED + catalogue.real_sets(folder, separable=True):
        tabled = workload.real or workload.shape in catalogue.TABLE
        # The other shapes only fill in the plots.
        workload = workload._replace(full=workload.full or not tabled)
        ours = [OURS, *POLISHED, *UNPOLISHED * tabled]
        yield from ((workload, solver) for solver in ours + catalogue.peers_for(workload))


@pytest.mark.over(cases=races)
def test_race(benchmark, arena, workload, solver):
    must_finish = (workload.name == TALL.name and solver in (*POLISHED, "Clarabel")) or (
        workload.name == MILLION.name and solver == "DAQP"
    )
    record = arena.solve(workload, solver, must_finish)
    publish(benchmark, workload, solver, record, fault_in_race(solver, record, must_finish))


@pytest.mark.over(cases=lambda _: [(w, s) for w in catalogue.BATCHES for s in (OURS, "DAQP.loop")])
def test_batch(benchmark, arena, workload, solver):
    record = ours = arena.run(workload, OURS, tasks.batch, by_daqp=False)
    fault = fault_in(ours)
    if not fault and (ours["undecided"] or not 0 < ours["inseparable"] < len(ours["values"])):
        fault = f"{ours['undecided']} undecided and {ours['inseparable']} inseparable"
    if solver != OURS:
        record, fault = arena.run(workload, solver, tasks.batch, by_daqp=True), ""
        if "values" in ours and "values" in record:
            # No answer counts as a margin of 0.
            mine, theirs = (np.fmax(r["values"], 0.0) for r in (ours, record))
            errors = (mine - theirs) / np.maximum(mine, theirs).clip(np.finfo(float).tiny)
            record["error"] = float(errors.max())
            record["detail"] = f"{np.sum(errors > catalogue.COUNTS)} answers are off by over 1e-5"
            if errors.min() < -EXACT:
                fault = f"it beats solve_batch on problem {errors.argmin()}"
    publish(benchmark, workload, solver, record, fault)
