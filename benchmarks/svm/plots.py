"""Time against n, time against d, and accuracy against time."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.svm import catalogue
from benchmarks.svm.catalogue import COUNTS, OURS
from benchmarks.svm.results import Results, counts, finished, solver_label, workload_label

# A library keeps its colour, whether it is called directly or as our backend.
_STYLES = {
    OURS: ("black", "o"),
    "ours.clarabel": ("#0072b2", "o"),
    "ours.osqp": ("#e69f00", "o"),
    "ours.cvxpy": ("#56b4e9", "o"),
    "ours.clarabel.unpolished": ("#0072b2", "P"),
    "ours.osqp.unpolished": ("#e69f00", "P"),
    "ours.cvxpy.unpolished": ("#56b4e9", "P"),
    "DAQP": ("#d55e00", "s"),
    "DAQP.dual": ("#d55e00", "D"),
    "quadprog": ("#8c6d31", "s"),
    "PIQP.dense": ("#009e73", "s"),
    "PIQP.sparse": ("#009e73", "D"),
    "Clarabel": ("#0072b2", "s"),
    "OSQP": ("#e69f00", "s"),
    "SVC": ("#cc79a7", "s"),
    "SVC.gram": ("#cc79a7", "D"),
}
_PANELS = ["200x10", "2000x50", "100000x20", "1000x5000", "wdbc", "mnist_3v5"]
_SMALLEST_ERROR, _LARGEST_ERROR = 1e-16, 1.0


def draw_all(run: Results, folder: Path) -> None:
    """Write the three figures."""
    figures = {
        "time_against_n": _sweep(run, catalogue.AGAINST_N, 0),
        "time_against_d": _sweep(run, catalogue.AGAINST_D, 1),
        "accuracy_against_time": _accuracy(run),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=110)


def _style(solver: str) -> dict[str, Any]:
    colour, marker = _STYLES[solver]
    return {
        "color": colour,
        "marker": marker,
        "markersize": 8 if solver == OURS else 5.5,
        "linewidth": 2.5 if solver == OURS else 1.1,
        "linestyle": "-" if solver.startswith("ours") else "--",
        "zorder": 3 if solver == OURS else 2,
        "label": solver_label(solver),
    }


def _sweep(run: Results, shapes: list[tuple[int, int]], axis: int) -> Figure:
    figure = Figure((8.5, 5), layout="constrained")
    axes = figure.subplots()
    for solver in (name for name in _STYLES if not name.endswith("unpolished")):
        found = [
            (shape[axis], run.get(catalogue.generated(*shape).name, solver)) for shape in shapes
        ]
        points = [(size, result["seconds"]) for size, result in found if result and counts(result)]
        if points:
            axes.plot(*zip(*points, strict=True), **_style(solver))
    fixed = f"{shapes[0][1 - axis]:,} {('features', 'rows')[axis]}"
    axes.set(xscale="log", yscale="log", xlabel=("rows n", "features d")[axis], ylabel="seconds")
    axes.set_title(f"Hard margin, {fixed}: solves that ended in time and within 1e-5", fontsize=11)
    axes.grid(alpha=0.25)
    if axes.lines:
        figure.legend(loc="outside right center", frameon=False)
    return figure


def _accuracy(run: Results) -> Figure:
    names = [name for name in _PANELS if run.get(name)]
    columns = max(min(len(names), 3), 1)
    figure = Figure((3 + 3 * columns, 4.2 if len(names) <= 3 else 6.5), layout="constrained")
    for index, name in enumerate(names):
        axes = figure.add_subplot(1 if len(names) <= 3 else 2, columns, index + 1)
        _panel(axes, run, name)
    handles = [Line2D([], [], **_style(solver) | {"linestyle": ""}) for solver in _STYLES]
    handles.append(Line2D([], [], color="grey", linestyle=":", label="1e-5: a peer counts"))
    figure.legend(handles=handles, loc="outside right center", frameon=False, fontsize=9)
    figure.supylabel("relative error in the margin, up to 1", fontsize=10)
    return figure


def _panel(axes: Axes, run: Results, name: str) -> None:
    for solver, result in run.on(name).items():
        if solver in _STYLES and finished(result) and "error" in result:
            error = min(max(result["error"], _SMALLEST_ERROR), _LARGEST_ERROR)
            axes.plot(result["seconds"], error, **_style(solver))
    axes.axhline(COUNTS, color="grey", linestyle=":")
    axes.set(xscale="log", yscale="log", xlabel="seconds")
    axes.tick_params(which="minor", labelbottom=False)
    axes.set_ylim(_SMALLEST_ERROR / 10, 10 * _LARGEST_ERROR)
    axes.set_title(workload_label(run.on(name)[OURS]), fontsize=11)
    axes.grid(alpha=0.25)
