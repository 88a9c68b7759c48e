"""What each command does. It returns a report for JSON, and the same as text."""

import csv
import os
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import qpsvm
from qpsvm.arrays import Array, Matrix
from qpsvm.cli import reports
from qpsvm.cli.datafiles import Data, read_data
from qpsvm.cli.features import for_model, for_training
from qpsvm.cli.reports import Report
from qpsvm.cli.warming import compile_all
from qpsvm.errors import InputError, NotSeparableError
from qpsvm.examples import EXAMPLES
from qpsvm.extras import require_extra
from qpsvm.loading import read_classifier
from qpsvm.svm.data.inputs import read_rows
from qpsvm.svm.data.labels import encode_many, read_labels
from qpsvm.svm.fitted.kernels import scale_gamma
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.storage import read
from qpsvm.svm.many.multiclass import MulticlassModel
from qpsvm.text import printable

_PICTURES = ".png", ".svg", ".pdf", ".jpg", ".jpeg"


def _solve(arguments: Namespace) -> tuple[Report, str]:
    _check_outputs([arguments.file], [arguments.save, arguments.plot])
    (X, y, first_feature), kernel = _problem(arguments, arguments.first_feature)
    classes, codes = encode_many(y)
    if arguments.plot:
        _check_plot(arguments.plot, len(classes))
    shares, began = _class_weights(arguments.class_weight, classes, codes), perf_counter()
    options = {
        name: getattr(arguments, name) for name in ("loss", "backend", "max_iter", "time_limit")
    }
    options, search = options | {"kernel": kernel}, dict[str, Any]()
    if arguments.folds is not None:
        search = _cross_validated(X, codes, shares, arguments, options)
        if arguments.time_limit is not None:
            options["time_limit"] = max(arguments.time_limit - (perf_counter() - began), 0.0)
    options["C"] = search["C"] if search else _only_cost(arguments)
    options["sample_weight"] = shares[codes] if arguments.class_weight else None
    model: Model | MulticlassModel
    if len(classes) > 2:
        model = qpsvm.solve_multiclass(X, y, **options)
        model = replace(model, bundle=replace(model.bundle, first_feature=first_feature))
    else:
        try:
            model = replace(qpsvm.solve(X, y, **options), first_feature=first_feature)
        except NotSeparableError as witness:
            _draw(witness, X, y, arguments.plot)
            raise
    if arguments.save:
        model.save(arguments.save)
    _draw(model, X, y, arguments.plot)
    return search | reports.model_report(model), reports.summary(model, search)


def _predict(arguments: Namespace) -> tuple[Report, str]:
    _check_outputs([arguments.model, arguments.file], [arguments.output])
    if arguments.scores and not arguments.output:
        raise InputError("--scores says what --output writes, so give that too")
    model, data = read(arguments.model, read_classifier), read_data(arguments.file)
    model, X = for_model(model, data, arguments.first_feature)
    labels, y = _spelled(model.predict(X)), _spelled(read_labels(data.y, X.shape[0]))
    if arguments.output:
        lines = (
            model.decision_function(X).reshape(len(y), -1).tolist()
            if arguments.scores
            else zip(labels)
        )
        with open(arguments.output, "w", encoding="utf-8", newline="") as file:
            shown = (
                ([printable(str(cell)) for cell in line] for line in lines)
                if file.isatty()
                else lines
            )
            csv.writer(file, lineterminator="\n").writerows(shown)
    right = sum(map(str.__eq__, labels, y))
    if set(_spelled(model.classes)).isdisjoint(y):
        reports.tell(f"no label in the file is one of the model's: {reports.listed(model.classes)}")
    report = {"rows": len(y), "correct": right, "accuracy": right / len(y)}
    return report, f"accuracy     {right / len(y):.4%} ({right} of {len(y)} rows)"


def _compare(arguments: Namespace) -> tuple[Report, str]:
    (X, y, _), kernel = _problem(arguments, None)
    return {}, printable(str(qpsvm.compare(X, y, C=_only_cost(arguments), kernel=kernel)), "\n")


def _compile(arguments: Namespace) -> tuple[Report, str]:
    began, folder = perf_counter(), compile_all()
    return {}, f"compiled in {perf_counter() - began:.0f} s, and kept in {printable(str(folder))}"


COMMANDS: dict[str, Callable[[Namespace], tuple[Report, str]]] = {
    "solve": _solve,
    "predict": _predict,
    "compare": _compare,
    "compile": _compile,
}


def _problem(
    arguments: Namespace, first_feature: int | None
) -> tuple[tuple[Matrix, Array, int | None], Any]:
    """X, y and the first index of their file; and the kernel."""
    if arguments.poly is None and (arguments.gamma, arguments.coef0) != (None, None):
        raise InputError("--gamma and --coef0 are for --poly; --rbf takes its own gamma")
    data = (
        Data(*EXAMPLES[arguments.example](), False)
        if arguments.example
        else read_data(arguments.file)
    )
    X, y, first_feature = for_training(data, arguments.precomputed, first_feature)
    X = read_rows(X)[0]
    y, kernel = read_labels(y, X.shape[0]), "precomputed" if arguments.precomputed else "linear"
    if arguments.poly is not None:
        gamma = scale_gamma(X, None) if arguments.gamma is None else arguments.gamma
        return (X, y, first_feature), qpsvm.Polynomial(
            arguments.poly, gamma, arguments.coef0 or 0.0
        )
    return (X, y, first_feature), kernel if arguments.rbf is None else qpsvm.RBF(arguments.rbf)


def _only_cost(arguments: Namespace) -> Any:
    if len(arguments.C) > 1:
        raise InputError("it takes solve --folds K to choose among several values of --C")
    return arguments.C[0]


def _class_weights(words: list[str], classes: Array, codes: Array) -> Array:
    if words == ["balanced"]:
        return np.asarray(len(codes) / len(classes) / np.bincount(codes))
    shares, names = np.ones(len(classes)), _spelled(classes)
    for word in filter(None, ",".join(words).split(",")):
        label, _, weight = word.rpartition("=" if "=" in word else ":")
        try:
            name = label if label in names else _spelled(np.array([float(label)]))[0]
            shares[names.index(name)] = float(weight)
        except ValueError:
            raise InputError(
                f'--class-weight takes "balanced" or LABEL=WEIGHT, not {word!r}; '
                f"the labels are {reports.listed(classes)}"
            ) from None
    return shares


def _cross_validated(
    X: Matrix, codes: Array, shares: Array, arguments: Namespace, options: dict[str, Any]
) -> Report:
    folds, most = arguments.folds, int(np.bincount(codes).max())
    if not 2 <= folds <= most:
        raise InputError(f"--folds must be from 2 to {most}, the size of the largest class")
    weights = dict(enumerate(shares.tolist()))
    search = qpsvm.estimator.MaxMarginClassifierCV(
        arguments.C, folds, class_weight=weights, **options
    )
    means = search.fit(X, codes).scores_.mean(axis=0).tolist()
    tried = [{"C": C, "accuracy": mean} for C, mean in zip(arguments.C, means, strict=True)]
    return {"folds": folds, "tried": tried} | tried[int(np.argmax(means))]


def _spelled(labels: Array) -> list[str]:
    """Labels as a file would have them, so that 1, 1.0 and "1" agree."""
    if labels.dtype.kind in "fb":
        return [repr(label).removesuffix(".0") for label in (labels + 0.0).tolist()]
    return [
        label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
        for label in labels.tolist()
    ]


def _check_outputs(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Refuse before a long solve what would fail after it, or would overwrite an input."""
    taken = set(map(os.path.realpath, filter(None, inputs)))
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise InputError(f"writing {str(path)!r} would overwrite an input or the other output")
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"cannot write {str(path)!r}: name a file in a folder that exists")
        taken.add(os.path.realpath(path))


def _check_plot(path: Path, classes: int) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot takes a .png, .svg, .pdf or .jpg file, not {str(path)!r}")
    if classes > 2:
        raise InputError(f"--plot draws two classes, and the data has {classes}")
    require_extra("matplotlib", "plot")


def _draw(outcome: Any, X: Matrix, y: Array, path: Path | None) -> None:
    if path is not None:
        from matplotlib.figure import Figure  # Unlike pyplot, it never looks for a display.

        figure = Figure(layout="constrained")
        qpsvm.plot.street(outcome, X, y, figure.add_subplot())
        figure.savefig(path, dpi=150)
