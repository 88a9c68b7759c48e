"""Every target, held against the records of a run."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.svm import catalogue
from benchmarks.svm.catalogue import MILLION, OURS, POLISHED, TALL, TENTH, TEXT
from benchmarks.svm.results import Result, Results, cell, finished, solver_label, workload_label
from qpsvm.measure import format_seconds

_REAL_SPEEDUP, _RBF_SPEEDUP, _PREDICTION_SPEEDUP = 3, 2, 5
# Memory in proportion to the non-zeros, as a multiple of the sparse matrix itself.
_SPARSE_MEMORY = 10


class Verdict(NamedTuple):
    """A row of a table of targets. `met` is None if the run lacks a case that it needs."""

    case: str
    ours: str
    against: str
    measured: str
    target: str
    met: bool | None
    ratio: float | None = None


def _ratio(
    case: str, ours: Result | None, other: Result | None, target: float, faster: bool = True
) -> Verdict:
    """Ours should be `target` times faster than the other, or else take at most that multiple."""
    wanted = f"{target:g}× faster" if faster else f"at most {target:g}× the time"
    against = "" if other is None else f"{solver_label(other['solver'])}, {cell(other)}"
    verdict = Verdict(case, cell(ours), against, "", wanted, None)
    if ours is not None and not finished(ours):
        return verdict._replace(met=False)
    if ours is None or other is None:
        return verdict
    stopped = faster and other["outcome"] == "timeout"
    if not (finished(other) or stopped):
        return verdict._replace(met=False)
    ratio = (other["seconds"] / ours["seconds"]) ** (1 if faster else -1)
    met = ratio >= target if faster else ratio <= target
    return verdict._replace(measured="over " * stopped + _times(ratio), met=met, ratio=ratio)


def _times(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):,g}×"


def _race(run: Results, ours: Result, target: float) -> Verdict:
    return _ratio(workload_label(ours), ours, run.fastest_peer(ours["workload"]), target)


def _mean_over_sets(run: Results, sets: list[Result], target: float) -> Iterator[Verdict]:
    """No set may be slower than its fastest peer, and the mean must reach `target`."""
    races = [_race(run, ours, 1) for ours in sets]
    yield from races
    ratios = [race.ratio for race in races if race.ratio is not None]
    case = f"Geometric mean of {len(ratios)} real sets" if ratios else "Real sets"
    verdict = Verdict(case, "", "", "", f"{target:g}× faster", None)
    if ratios:
        mean = geometric_mean(ratios)
        met = mean >= target and len(ratios) == len(races)
        verdict = verdict._replace(measured=_times(mean), met=met)
    yield verdict


def _right_on(case: str, results: list[Result]) -> Verdict:
    """The suites save an answer that is too far from the optimum as "wrong"."""
    right = [result for result in results if result["outcome"] == "solved"]
    misses = ", ".join(workload_label(result) for result in results if result not in right)
    worst = f"worst error {max(r['error'] for r in right):.0e}" if right else ""
    measured = f"{len(right)} of {len(results)}" + f" (not {misses})" * bool(misses)
    met = not misses if results else None
    return Verdict(case, worst, "", measured if results else "", "all", met)


def _memory(case: str, result: Result | None, share: float) -> Verdict:
    verdict = Verdict(case, "", "the size of X", "", f"at most {share:g}×", None)
    if result is None:
        return verdict
    if not finished(result):
        return verdict._replace(ours=cell(result), met=False)
    return verdict._replace(measured=_times(result["memory"]), met=result["memory"] <= share)


def _within(case: str, result: Result | None, seconds: float | None) -> Verdict:
    target = "works" if seconds is None else f"at most {format_seconds(seconds)}"
    met = result and finished(result) and (seconds is None or result["seconds"] <= seconds)
    return Verdict(case, "", "", cell(result), target, met)


def _shape(workload: catalogue.Workload) -> str:
    return workload_label({"workload": workload.name, "real": False})


def hard_margin(run: Results) -> Iterator[Verdict]:
    """The main table."""
    # The shapes that only fill in the plots must still be won.
    plotted = [w.shape for w in catalogue.GENERATED if w.shape not in catalogue.TABLE]
    for shape, target in (catalogue.TABLE | dict.fromkeys(plotted, 1)).items():
        workload = catalogue.generated(*shape)
        name = workload.name
        yield _ratio(_shape(workload), run.get(name), run.fastest_peer(name), target)
    one_pass = run.get(MILLION.name, "product")
    yield _ratio(f"{_shape(MILLION)}, in passes", run.get(MILLION.name), one_pass, 5, False)
    sets = run.of(real=True, C=None, rbf=False)
    yield from _mean_over_sets(run, sets, _REAL_SPEEDUP)
    batch = catalogue.BATCHES[-1]
    yield _ratio(_shape(batch), run.get(batch.name), run.get(batch.name, "DAQP.loop"), 5)
    for solver in POLISHED:
        case = f"{_shape(TALL)}, {solver_label(solver)}"
        yield _ratio(case, run.get(TALL.name, solver), run.get(TALL.name, "Clarabel"), 10)
    yield _right_on("Real margins to 1e-8", sets)


def off_table(run: Results) -> Iterator[Verdict]:
    """Awkward data, growth, memory and warm starts."""
    for plain in (TALL, MILLION):
        for awkward in (catalogue.variant(kind, plain) for kind in catalogue.VARIANTS):
            yield _ratio(_shape(awkward), run.get(awkward.name), run.get(plain.name), 3, False)
    case = f"{_shape(MILLION)} against a tenth of the rows"
    yield _ratio(case, run.get(MILLION.name), run.get(TENTH.name), 12, faster=False)
    text, warm = TEXT[-1], catalogue.WARM[-1]
    yield _ratio(_shape(text), run.get(text.name), run.get(text.name, "SVC"), 10)
    single = catalogue.variant("float32", MILLION)
    for workload, share in (MILLION, 0.25), (single, 0.25), (text, _SPARSE_MEMORY):
        result = run.get(workload.name, "ours.memory")
        yield _memory(f"Extra memory, {_shape(workload)}", result, share)
    case = f"{_shape(warm)}, warm start after 1% more rows"
    yield _ratio(case, run.get(warm.name, "ours.warm"), run.get(warm.name), 3)


def startup(run: Results) -> Iterator[Verdict]:
    """New processes."""
    small, large = catalogue.STARTUP
    yield _within("`import qpsvm`, loading no backend", run.get(small.name, "ours.import"), 0.3)
    for solver, case, seconds in [
        ("ours.first_process", "First process after installing, with one notice", 15),
        ("ours.later_process", "Later process", 2),
    ]:
        for workload in small, large:
            yield _within(f"{case}, {_shape(workload)}", run.get(workload.name, solver), seconds)
    yield _within("Read-only install", run.get(small.name, "ours.read_only"), None)


def soft_margin(run: Results) -> Iterator[Verdict]:
    """The linear soft margin."""
    facts = {"real": True, "C": 1.0, "rbf": False}
    yield from _mean_over_sets(run, run.of(**facts), _REAL_SPEEDUP)
    tall = catalogue.SOFT_TALL[-1]
    yield _ratio(_shape(tall), run.get(tall.name), run.get(tall.name, "product"), 200, False)
    for solver in (OURS, *POLISHED):
        case = f"Real objectives to 1e-8, {solver_label(solver)}"
        yield _right_on(case, run.of(solver, **facts))
    yield _right_on("Certified at each decade of C from 1e-6 to 1e6", run.of("ours.every_C"))
    yield _right_on("A large C gives the hard margin", run.of("ours.large_C"))


def kernels(run: Results) -> Iterator[Verdict]:
    """The RBF kernel."""
    yield from _mean_over_sets(run, run.of(real=True, rbf=True), _RBF_SPEEDUP)
    for ours in run.of("ours.predict"):
        svc = run.get(ours["workload"], "SVC.predict")
        yield _ratio(f"{workload_label(ours)}, prediction", ours, svc, _PREDICTION_SPEEDUP)
    yield _right_on("Decision values within 1e-4 of SVC's at tol=1e-8", run.of("SVC.predict"))


SECTIONS = {
    "hard margin": hard_margin,
    "off the table": off_table,
    "start-up": startup,
    "soft margin": soft_margin,
    "kernels": kernels,
}
