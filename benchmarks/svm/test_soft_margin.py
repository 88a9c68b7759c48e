"""The linear soft margin: races at C = 1, a million rows, and the whole range of C."""

import pytest

from benchmarks.svm import catalogue, tasks
from benchmarks.svm.catalogue import OURS, POLISHED, real_sets
from benchmarks.svm.recording import fault_in, fault_in_race, publish, replayed

pytestmark = replayed


def inseparable(folder):
    return [catalogue.SOFT, *real_sets(folder, separable=False)]


def races(folder):
    return [(w, s) for w in inseparable(folder) for s in (OURS, *POLISHED, *catalogue.peers_for(w))]


@pytest.mark.over(cases=races)
def test_race(benchmark, arena, workload, solver):
    must_finish = workload.real and solver in POLISHED
    record = arena.solve(workload, solver, must_finish)
    publish(benchmark, workload, solver, record, fault_in_race(solver, record, must_finish))


@pytest.mark.over(cases=lambda _: [(w, s) for w in catalogue.SOFT_TALL for s in (OURS, "product")])
def test_tall(benchmark, arena, workload, solver):
    record = arena.run(workload, solver, tasks.ours if solver == OURS else tasks.product)
    publish(benchmark, workload, solver, record, fault_in_race(solver, record))


@pytest.mark.over(cases=lambda folder: [(w, "ours.every_C") for w in inseparable(folder)])
def test_every_cost(benchmark, arena, workload, solver):
    record = arena.run(workload, solver, tasks.cost_sweep, at_most=0.0)
    publish(benchmark, workload, solver, record, fault_in(record))


def separable(folder):
    workloads = catalogue.generated(2_000, 50), *real_sets(folder, separable=True)
    return [(workload, "ours.large_C") for workload in workloads]


@pytest.mark.over(cases=separable)
def test_large_cost_gives_the_hard_margin(benchmark, arena, workload, solver):
    record = arena.run(workload, solver, tasks.large_cost, at_most=0.0)
    publish(benchmark, workload, solver, record, fault_in(record))
