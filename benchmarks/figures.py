"""Draw the manual's pictures: `python -m benchmarks.figures [FOLDER]`."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import qpsvm
from benchmarks.workloads import overlapping
from qpsvm import examples

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def street() -> Figure:
    """The picture that opens the README."""
    X, y = examples.blobs()
    figure = Figure(figsize=(6.4, 4.8), layout="constrained")
    qpsvm.plot.street(qpsvm.solve(X, y), X, y, figure.add_subplot())
    return figure


def gallery() -> Figure:
    """A soft margin, a kernel, many features, and data with no street."""
    problems = [
        (examples.overlap(), {"C": 1.0}),
        (examples.rings(), {"kernel": qpsvm.RBF(0.3)}),
        (examples.wide(), {}),
        (examples.overlap(), {}),
    ]
    figure = Figure(figsize=(11, 8.4), layout="constrained")
    for ax, ((X, y), options) in zip(figure.subplots(2, 2).flat, problems, strict=True):
        try:
            qpsvm.plot.street(qpsvm.solve(X, y, **options), X, y, ax)
        except qpsvm.NotSeparableError as witness:
            qpsvm.plot.street(witness, X, y, ax)
    return figure


def path() -> Figure:
    """A kernel's models of overlapping classes, from too stiff to too supple."""
    X, y = overlapping(1600, 6)
    models = qpsvm.solve_path(X[:400], y[:400], np.logspace(-2, 3, 16), kernel="rbf")
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    qpsvm.plot.path(models, X[400:], y[400:], figure.subplots(3, sharex=True))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=IMAGES)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for draw, dpi in ((street, 100), (gallery, 80), (path, 90)):
        draw().savefig(folder / f"{draw.__name__}.png", dpi=dpi, metadata={"Software": None})


if __name__ == "__main__":
    main()
