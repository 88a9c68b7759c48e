"""Turn saved SVM benchmark runs into the tables and plots of the docs, and list missed targets."""

import argparse
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

from benchmarks.svm import catalogue, plots
from benchmarks.svm.catalogue import OURS, POLISHED, UNPOLISHED
from benchmarks.svm.results import Result, Results, cell, solver_label, workload_label
from benchmarks.svm.targets import SECTIONS, Verdict

_PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_LIBRARIES = ["numpy", "scipy", "numba", "daqp", "quadprog", "piqp", "osqp", "clarabel", "cvxpy"]
_HARD_PEERS = [
    "DAQP", "DAQP.dual", "quadprog", "PIQP.dense", "PIQP.sparse", "Clarabel", "OSQP", "SVC",
    "SVC.dense", "SVC.gram",
]  # fmt: skip
_SOFT_PEERS = catalogue.peers_for(catalogue.SOFT._replace(nnz=1))


def _markdown(rows: Iterable[Iterable[str]], headers: Iterable[str]) -> str:
    rows = [list(row) for row in rows]
    return tabulate(rows, list(headers), "github", disable_numparse=True) if rows else "Not run."


def _targets(verdicts: list[Verdict]) -> str:
    words = {True: "yes", False: "**no**", None: "not run"}
    rows = [(*verdict[:5], words[verdict.met]) for verdict in verdicts]
    table = zip(["Case", "qpsvm", "Against", "Measured", "Target", "Met"], *rows, strict=True)
    headers, *rows = zip(*(column for column in table if any(column[1:])), strict=True)
    return _markdown(rows, headers)


def _grid(run: Results, workloads: list[Result], solvers: list[str]) -> str:
    rows = [
        [workload_label(ours), *(cell(run.get(ours["workload"], solver)) for solver in solvers)]
        for ours in workloads
    ]
    return _markdown(rows, ["Workload", *map(solver_label, solvers)])


def _notes(run: Results) -> str:
    """Why peers were skipped or broke."""
    notes = [
        (workload_label(result), solver_label(solver), result["outcome"], result["detail"])
        for solver in dict.fromkeys(_HARD_PEERS + _SOFT_PEERS)
        for result in run.of(solver)
        if result["outcome"] in ("skipped", "crashed", "failed")
    ]
    rows = [(*note[:3], re.sub(r"[^\w ,.:]", " ", note[3])[:80]) for note in notes]
    return _markdown(rows, ["Workload", "Peer", "Outcome", "Reason"]) if rows else "None."


def _machine(run: Results) -> str:
    machine = run.machine
    libraries = ", ".join(f"{name} {version(name)}" for name in [*_LIBRARIES, "scikit-learn"])
    return (
        f"Measured on {machine['cpu']['count']} cores of {machine['cpu']['brand_raw']}, under "
        f"{machine['system']} and Python {machine['python_version']}, with {libraries}."
    )


def blocks(run: Results, verdicts: dict[str, list[Verdict]]) -> dict[str, str]:
    """The text that goes between each pair of markers."""
    hard = run.of("ours.clarabel", C=None, rbf=False)
    soft = run.of("ours.clarabel", C=1.0, rbf=False)
    paired = [solver for pair in zip(POLISHED, UNPOLISHED, strict=True) for solver in pair]
    return {
        "machine": _machine(run),
        **{section: _targets(rows) for section, rows in verdicts.items()},
        "hard margin backends": _grid(run, hard, [OURS, *paired]),
        "hard margin peers": _grid(run, hard, [OURS, *_HARD_PEERS]),
        "soft margin solvers": _grid(run, soft, [OURS, *POLISHED, *_SOFT_PEERS]),
        "peers left out": _notes(run),
    }


def rewritten(page: str, generated: dict[str, str]) -> str:
    """`page` with new text between each "<!-- begin NAME -->" and "<!-- end NAME -->"."""
    for name, text in generated.items():
        begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
        before, _, rest = page.partition(begin)
        _, found, after = rest.partition(end)
        if not found:
            raise SystemExit(f"the page lacks the markers {begin} and {end}")
        page = f"{before}{begin}\n\n{text}\n\n{end}{after}"
    return page


def summary(verdicts: list[Verdict]) -> str:
    """A line for each missed target, and the totals."""
    missed = [(v.case, v.measured, v.target, v.ours, v.against) for v in verdicts if v.met is False]
    met = sum(verdict.met is True for verdict in verdicts)
    totals = f"{met} targets met, {len(missed)} missed, {len(verdicts) - met - len(missed)} not run"
    table = (
        tabulate(
            missed, ["missed", "measured", "target", "qpsvm", "against"], disable_numparse=True
        )
        if missed
        else ""
    )
    return f"{table}\n{totals}".lstrip()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="JSON files; later ones win per case")
    parser.add_argument("--page", type=Path, default=_PAGE, help="the Markdown page to rewrite")
    parser.add_argument("--dry-run", action="store_true", help="only list the missed targets")
    arguments = parser.parse_args()
    try:
        run, page = Results(arguments.runs), arguments.page.read_text("utf-8")
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the runs or the page: {type(error).__name__}: {error}")
    verdicts = {section: list(targets(run)) for section, targets in SECTIONS.items()}
    if not arguments.dry_run:
        if not run.of():
            parser.error("these runs hold no SVM solve, so the page is left as it is")
        arguments.page.write_text(rewritten(page, blocks(run, verdicts)), "utf-8")
        plots.draw_all(run, arguments.page.parent / "images")
    print(summary([verdict for section in verdicts.values() for verdict in section]))


if __name__ == "__main__":
    main()
