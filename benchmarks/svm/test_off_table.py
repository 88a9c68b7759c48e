"""Speed and memory away from the plain workloads: awkward data, sparse text and warm starts."""

import pytest

from benchmarks.svm import catalogue, tasks
from benchmarks.svm.catalogue import MILLION, OURS, TALL, VARIANTS, variant
from benchmarks.svm.recording import fault_in, fault_in_race, publish, replayed

pytestmark = replayed

# How far apart a witness may leave the two hulls, relative to the data.
WITNESS = 1e-12


@pytest.mark.over(
    cases=lambda _: [(variant(kind, w), OURS) for w in (TALL, MILLION) for kind in VARIANTS]
)
def test_awkward(benchmark, arena, workload, solver):
    record = arena.solve(workload)
    flipped = workload.name.endswith("flipped")
    fault = fault_in(record, "inseparable", WITNESS) if flipped else fault_in(record)
    publish(benchmark, workload, solver, record, fault)


@pytest.mark.over(cases=lambda _: [(MILLION, "product")])
def test_one_pass(benchmark, arena, workload, solver):
    record = arena.run(workload, solver, tasks.product)
    publish(benchmark, workload, solver, record)
    assert record["outcome"] == "solved"


@pytest.mark.over(cases=lambda _: [(w, s) for w in catalogue.TEXT for s in (OURS, "SVC")])
def test_text(benchmark, arena, workload, solver):
    record = ours = arena.solve(workload)
    if solver != OURS:
        if ours["outcome"] != "solved":
            pytest.skip("SVC's time limit is a multiple of our time, and we have none")
        limit = max(11 * min(ours["rounds"]), 0.5)
        record = arena.run(workload, solver, tasks.peer, limit, name=solver)
    publish(benchmark, workload, solver, record, fault_in_race(solver, record))
    assert ours["support"] > workload.shape[0] / 2, "most rows should be support vectors"


def weighed(_):
    workloads = MILLION, variant("float32", MILLION), *catalogue.TEXT
    return [(workload, "ours.memory") for workload in workloads]


@pytest.mark.over(cases=weighed)
def test_memory(benchmark, arena, workload, solver):
    record = arena.run(workload, solver, tasks.memory)
    publish(benchmark, workload, solver, record, fault_in(record))


@pytest.mark.over(cases=lambda _: [(w, s) for w in catalogue.WARM for s in (OURS, "ours.warm")])
def test_warm_start(benchmark, arena, workload, solver):
    record = arena.run(workload, solver, tasks.ours if solver == OURS else tasks.warm_start)
    publish(benchmark, workload, solver, record, fault_in(record))
