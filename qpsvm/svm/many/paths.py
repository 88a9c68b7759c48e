"""One two-class problem many times over: for each C, or without each row."""

import math
from typing import Any, NamedTuple

import numpy as np

from qpsvm.arrays import Array, Floats, Signs
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import read_rows, read_weights
from qpsvm.svm.data.labels import encode, read_labels
from qpsvm.svm.data.large import refuse_out_of_memory
from qpsvm.svm.data.source import rows_of
from qpsvm.svm.fitted.kernels import read_kernel
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import HINGE
from qpsvm.svm.many.groups import whole_groups
from qpsvm.svm.many.multiclass import CHUNK, read_scheme
from qpsvm.svm.many.tasks import Tasks, all_options
from qpsvm.svm.options import read_cost
from qpsvm.threads import blocks

# Refitted models are scored this many at a time, each on all of their rows.
_MOST_REFITS = 256


class _Problem(NamedTuple):
    tasks: Tasks
    classes: Array
    signs: Signs
    weights: Floats

    def labels(self, group: int) -> tuple[Array, str]:
        return self.classes, "the classes {!r} and {!r}".format(*self.classes.tolist())

    def path(self, Cs: Floats) -> list[Model]:
        groups, warm = whole_groups(self.signs, self.weights), self.tasks.options["warm_start"]
        bundle = self.tasks.solve([groups], Cs, self.labels, lambda group: warm)
        return [bundle.model(t, self.classes) for t in range(len(Cs))]


def solve_path(X: Any, y: Any, Cs: Any, **options: Any) -> list[Model]:
    """One certified model for each C, in the order given. None is the hard margin.

    Takes the other options of `solve`. `time_limit` is for the whole path.
    """
    if "C" in options:
        raise InputError("solve_path takes Cs, and no C")
    ascending, places = np.unique(read_Cs(Cs), return_inverse=True)
    models = _read(X, y, options).path(ascending)
    return [models[place] for place in places]


def leave_one_out(X: Any, y: Any, **options: Any) -> Floats:
    """Each row's score under the exact model that is fitted without it.

    Takes the options of `solve`. `time_limit` is for them all. A named kernel's gamma is found
    once, from all the rows.
    """
    problem = tasks, classes, signs, weights = _read(X, y, options)
    for label, sign in zip(classes.tolist(), (-1, 1), strict=True):
        if np.count_nonzero(weights[signs == sign]) < 2:
            raise InputError(f"the class {label!r} has only one row, so none can be left out")
    Cs = np.array([read_cost(options.get("C")) or math.inf])
    (model,) = problem.path(Cs)
    scores, refitted = model.decision_function(tasks.X), model.support
    if tasks.loss == HINGE and (model.support_alpha >= Cs[0] * weights[refitted]).all():
        # b is the middle of an interval, whose ends the nearest rows outside may set.
        margins = np.where((model.alpha == 0) & (weights > 0), signs * scores, np.inf)
        nearest = [np.where(signs == sign, margins, np.inf).argmin() for sign in (-1, 1)]
        refitted = np.union1d(refitted, nearest)
    for part in blocks(len(refitted), min(CHUNK // len(signs), _MOST_REFITS)):
        rows = refitted[part]
        groups = whole_groups(signs, weights * (np.arange(len(signs)) != rows[:, None]))
        bundle = tasks.solve([groups], Cs, problem.labels, lambda group: model)
        for block, found in bundle.scores(rows_of(tasks.X, rows)):
            scores[rows[block]] = found[block].diagonal()
    return scores


def read_Cs(Cs: Any) -> Floats:
    """Values of C, with infinity for the hard margin."""
    if np.ndim(Cs) != 1 or not len(Cs):
        raise InputError(f"Cs must be a list of one or more values of C, not {Cs!r}")
    return np.array([read_cost(C) or math.inf for C in Cs])


def _read(X: Any, y: Any, given: dict[str, Any]) -> _Problem:
    options = all_options(given)
    refuse_out_of_memory(X, refitting=True)
    rows, names = read_rows(X)
    classes, signs = encode(read_labels(y, rows.shape[0]))
    weights = options["sample_weight"]
    weights = np.ones(len(signs)) if weights is None else read_weights(weights, len(signs))
    read_scheme(classes, "ovo", np.bincount(signs > 0, weights))
    tasks = Tasks(rows, names, read_kernel(options["kernel"], rows, weights), options)
    return _Problem(tasks, classes, signs, weights)
