"""A picture of what changes with C."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qpsvm.errors import InputError
from qpsvm.extras import require_extra
from qpsvm.svm.data.labels import read_labels
from qpsvm.svm.fitted.model import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def path(
    models: Sequence[Model], X: Any, y: Any, axes: "Sequence[Axes] | None" = None
) -> "Sequence[Axes]":
    """Draw the margin, the size of the support and the accuracy on held-out rows, against C.

    Parameters
    ----------
    models : list of Model
        As from `solve_path`. A hard margin among them is drawn as a dashed level.
    X, y
        Rows that the models were not fitted on.
    axes : three matplotlib Axes, optional
        By default, those of a new pyplot figure.
    """
    require_extra("matplotlib", "plot")
    is_list = isinstance(models, Sequence) and all(isinstance(each, Model) for each in models)
    if not is_list or not any(model.C for model in models):
        raise InputError("path draws a list of Models, of which at least one has a C")
    models = sorted(models, key=lambda model: model.C or np.inf)
    Cs = [model.C for model in models if model.C]
    curves: dict[str, list[float]] = {
        "margin": [model.margin for model in models],
        "support vectors": [model.support_size for model in models],
        "held-out accuracy": [_accuracy(model, X, y) for model in models],
    }
    if axes is None:
        from matplotlib import pyplot

        axes = list(pyplot.figure(layout="constrained").subplots(3, sharex=True))
    best = Cs[int(np.argmax(curves["held-out accuracy"][: len(Cs)]))]
    for ax, (name, values) in zip(axes, curves.items(), strict=True):
        ax.plot(Cs, values[: len(Cs)], color="#0072b2", marker="o", markersize=4)
        ax.axvline(best, color="#d55e00", linewidth=1, label=f"most accurate: C = {best:.3g}")
        for level in values[len(Cs) :][:1]:
            ax.axhline(level, color="#222222", linewidth=1, linestyle="--", label="hard margin")
        ax.set(xscale="log", ylabel=name)
        ax.grid(alpha=0.25)
    axes[0].set_yscale("log")
    axes[0].legend(fontsize="small")
    axes[1].set_ylim(bottom=0)
    axes[2].set_xlabel("C")
    return axes


def _accuracy(model: Model, X: Any, y: Any) -> float:
    predicted = model.predict(X)
    labels = read_labels(y, len(predicted))
    if not np.isin(labels, model.classes).all():
        raise InputError(f"y has labels other than the models' {model.classes.tolist()}")
    return float(np.mean(predicted == labels))
