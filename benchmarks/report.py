"""Turn a saved run of the wide suite into its full tables and its picture."""

import argparse
import json
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks.wide import families
from qpsvm.measure import format_seconds

_LIBRARIES = "numpy scipy numba daqp quadprog piqp osqp clarabel cvxpy scikit-learn"
_COLOURS = {"active_set": "black", "clarabel": "#0072b2", "osqp": "#e69f00", "cvxpy": "#009e73"}
_MARKERS = {"": "o", "unpolished": "P", "directly": "x"}
_SMALLEST_ERROR = 1e-16


def backend_points(records: list[dict]) -> dict[tuple[str, str], list[tuple[float, float]]]:
    """Each way's times and errors, on the problems that every way finished."""
    ways: dict[tuple[str, str], dict[str, tuple[float, float]]] = {}
    for record in records:
        if record["family"] in families.BACKENDS and record["error"] is not None:
            name, _, how = record["family"].partition("-")
            ways.setdefault((name, how), {})[record["case"]] = record["seconds"], record["error"]
            if name != "active_set" and "peer_seconds" in record:
                direct = record["peer_seconds"], record["peer_error"]
                ways.setdefault((name, "directly"), {})[record["case"]] = direct
    common = sorted(set.intersection(*map(set, ways.values())))
    return {way: [cases[case] for case in common] for way, cases in ways.items()}


def backend_table(points: dict) -> str:
    rows = []
    for (name, how), pairs in points.items():
        seconds, errors = zip(*pairs, strict=True)
        label = {
            "": "",
            "unpolished": ", `polish=False`",
            "directly": "'s own library",
        }
        time = format_seconds(geometric_mean(seconds))
        rows.append([f"`{name}`{label[how]}", len(pairs), time, f"{max(errors):.0e}"])
    headers = ["Backend", "Problems", "Mean time", "Worst error"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def picture(points: dict) -> Figure:
    figure = Figure((8.5, 5), layout="constrained")
    axes = figure.subplots()
    for (name, how), pairs in points.items():
        seconds, errors = zip(*pairs, strict=True)
        style = {"color": _COLOURS[name], "marker": _MARKERS[how], "label": f"{name} {how}"}
        axes.scatter(seconds, [max(error, _SMALLEST_ERROR) for error in errors], 28, **style)
    axes.set(xscale="log", yscale="log", xlabel="seconds", ylabel="relative error")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def machine(facts: dict) -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES.split())
    return (
        f"Measured on {facts['cpu']['count']} cores of {facts['cpu']['brand_raw']}, under "
        f"{facts['system']} and Python {facts['python_version']}, with {libraries}."
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("run", type=Path, help="the JSON file of a run")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    run, folder = json.loads(arguments.run.read_text("utf-8")), arguments.folder
    records = [case["extra_info"] for case in run["benchmarks"] if "family" in case["extra_info"]]
    sections = {"Machine": machine(run["machine_info"]), "Families": families.scores(records)}
    folder.mkdir(parents=True, exist_ok=True)
    if any(record["family"] in families.BACKENDS for record in records):
        sections["Backends"] = backend_table(points := backend_points(records))
        picture(points).savefig(folder / "accuracy_against_time.png", dpi=100)
    sections["Every case"] = f"```text\n{families.worst_cases(records, len(records))}\n```"
    page = "".join(f"## {title}\n\n{text}\n\n" for title, text in sections.items())
    (folder / "benchmarks.md").write_text(page, "utf-8")
    print(f"wrote {folder / 'benchmarks.md'}")


if __name__ == "__main__":
    main()
