"""Every family by name, and its score."""

from functools import partial
from statistics import geometric_mean

from tabulate import tabulate

from benchmarks.wide import classifiers, embedded, fits, margins, programs, sparse
from benchmarks.wide.race import Family
from qpsvm.measure import format_seconds

BACKENDS = {"active_set": partial(margins.backend, "active_set", True)} | {
    name + "-unpolished" * (not polish): partial(margins.backend, name, polish)
    for name in ("clarabel", "osqp", "cvxpy")
    for polish in (True, False)
}
FAMILIES: dict[str, Family] = {
    "hard": margins.hard_margin,
    "soft": margins.soft_margin,
    "kernels": classifiers.kernels,
    "classes": classifiers.many_classes,
    "squared": classifiers.squared,
    "choosing": classifiers.choosing,
    "tall": margins.tall,
    "options": margins.options,
    "sweeps": margins.sweeps,
    **BACKENDS,
    "dense-qp": programs.dense,
    "warm-qp": programs.warm,
    "small-qp": embedded.small,
    "batch": embedded.batch,
    "torch": embedded.layer,
    "least-squares": fits.least_squares,
    "control": partial(sparse.control, False),
    "varying-control": partial(sparse.control, True),
    "maros": partial(sparse.published, False),
    "netlib": partial(sparse.published, True),
    "models": sparse.models,
}


def scored(records: list[dict], family: str) -> list[dict]:
    """A family's records that have a ratio, from the worst."""
    own = (record for record in records if record["family"] == family and record["ratio"])
    return sorted(own, key=lambda record: record["ratio"])


def times(ratio: float) -> str:
    """A ratio to two digits."""
    return f"{float(f'{ratio:.2g}'):g}×"


def scores(records: list[dict]) -> str:
    """A Markdown table of each family's geometric mean and worst case."""
    rows = []
    for family in FAMILIES:
        if cases := scored(records, family):
            mean, worst = geometric_mean(case["ratio"] for case in cases), cases[0]
            against = f"{worst['case']}, against {worst['peer']}"
            rows.append([family, len(cases), times(mean), times(worst["ratio"]), against])
        for peer in sorted({peer for case in cases for peer in case["beside"]}):
            ratios = {c["case"]: c["beside"][peer] for c in cases if peer in c["beside"]}
            mean, name = geometric_mean(ratios.values()), min(ratios, key=ratios.get)
            rows.append(
                [f"{family}, against {peer}", len(ratios), times(mean), times(ratios[name]), name]
            )
    return tabulate(rows, ["Family", "Problems", "Mean", "Worst", "The worst case"], "github")


def worst_cases(records: list[dict], count: int) -> str:
    """A table of each family's `count` worst cases."""
    rows = [
        [
            *(case[key] for key in ("family", "case", "route")),
            format_seconds(case["seconds"]),
            case["peer"],
            "over " * case["stopped"] + times(case["ratio"]),
        ]
        for family in FAMILIES
        for case in scored(records, family)[:count]
    ]
    return tabulate(rows, ["family", "case", "route", "qpsvm", "peer", "ratio"])
