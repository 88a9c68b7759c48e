"""Classifiers of any number of classes, made of certified two-class models."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np

from qpsvm.arrays import Array, Floats, Indices, Signs
from qpsvm.compiled.jit import compiled
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import read_flag, read_rows, read_weights
from qpsvm.svm.data.labels import encode_many, read_labels
from qpsvm.svm.data.large import is_beyond_memory, is_dask_array, refuse_out_of_memory
from qpsvm.svm.fitted.kernels import read_kernel
from qpsvm.svm.fitted.model import Model, check_features
from qpsvm.svm.fitted.storage import write_entries
from qpsvm.svm.large.census import MOST_CLASSES
from qpsvm.svm.large.passes import reading, solve_in_passes
from qpsvm.svm.large.rounds import Aim
from qpsvm.svm.many.bundle import Bundle
from qpsvm.svm.many.groups import GAP, Groups, paired_groups, whole_groups
from qpsvm.svm.many.packing import bundle_of_lazy
from qpsvm.svm.many.storage import bundle_entries
from qpsvm.svm.many.tasks import Tasks, all_options, read_settings
from qpsvm.svm.options import read_backend, read_cost, read_loss, weightless_error
from qpsvm.threads import blocks

OVO, OVR = "ovo", "ovr"
# Groups are listed, solved and packed this many entries at a time.
CHUNK = 1 << 21


@dataclass(frozen=True, eq=False, repr=False)
class Scheme:
    """Which two-class models make up a classifier, and how their scores become a class.

    Attributes
    ----------
    classes : (k,) array
        The sorted labels.
    multi_class : "ovo" or "ovr"
    weighted : (k,) bool array
        The classes that had any weight. No other is ever predicted.
    """

    classes: Array
    multi_class: str
    weighted: Array

    @cached_property
    def pairs(self) -> Indices | None:
        """Each model's negative and positive class, or None for one against the rest."""
        if self.multi_class == OVR and len(self.classes) > 2:
            return None
        return np.column_stack(np.triu_indices(len(self.classes), 1))

    @property
    def count(self) -> int:
        """The number of models."""
        return len(self.classes if self.pairs is None else self.pairs)

    def labels(self, model: int) -> tuple[Array, str]:
        """A model's two labels, and a name for them."""
        if self.pairs is None:
            return np.array(
                [False, True]
            ), f"the class {self.classes.tolist()[model]!r} and the rest"
        pair = self.classes[self.pairs[model]]
        return pair, "the classes {!r} and {!r}".format(*pair.tolist())

    def signs(self) -> Signs:
        """For each model, a line with each class's sign in it, or 0."""
        identity = np.eye(len(self.classes), dtype=np.int8)
        if self.pairs is None:
            return 2 * identity - 1
        return np.asarray(identity[self.pairs[:, 1]] - identity[self.pairs[:, 0]])

    def groups(
        self, codes: Indices, weights: Floats, shares: Floats, chunk: int
    ) -> Iterator[Groups]:
        """The rows of each model, for about `chunk` entries at a time.

        A class's `shares` multiply the weights of its rows, except where they are among the rest.
        """
        if self.pairs is None:
            for part in blocks(self.count, chunk // len(codes)):
                is_own = codes == np.arange(part.start, part.stop)[:, None]
                weighted = weights * np.where(is_own, shares[codes], shares[codes] > 0)
                yield whole_groups(2 * is_own.astype(np.int8) - 1, weighted)
        else:
            for part in blocks(self.count, chunk * len(self.classes) // (2 * len(codes))):
                yield paired_groups(codes, weights * shares[codes], self.pairs[part], len(shares))

    def by_class(self, scores: Floats, break_ties: bool) -> Floats:
        """From a line of scores for each model, one for each class. The highest wins."""
        if self.pairs is None:
            lowest = scores[self.weighted].min(axis=0) - 1
            return np.where(self.weighted[:, None], scores, lowest)
        votes, confidence = np.zeros((2, len(self.classes), scores.shape[1]))
        _tally(np.ascontiguousarray(scores), self.pairs, votes, confidence)
        return votes + confidence / (3 * (abs(confidence) + 1)) if break_ties else votes


@dataclass(frozen=True, eq=False, repr=False)
class MulticlassModel(Scheme):
    """A classifier of two or more classes. `Scheme` describes its other fields."""

    bundle: Bundle

    @cached_property
    def models(self) -> list[Model]:
        """One for each pair, in the order (0, 1), (0, 2), ..., (1, 2), ..., or for each class."""
        return [self.bundle.model(t, self.labels(t)[0]) for t in range(self.count)]

    def decision_function(self, X: Any) -> Floats:
        """A score for each class, or with two classes just the second one's.

        One against one, it is the votes, plus the confidence as under a third of a vote.
        """
        if len(self.classes) == 2:
            return self.each_row(X, lambda scores: scores[0], np.empty(()))
        return self.each_row(X, lambda scores: self.by_class(scores, True).T, 1.0 * self.weighted)

    def predict(self, X: Any, break_ties: bool = False) -> Array:
        """The label of each row. A tied vote goes to the first class, unless ties are broken."""

        def winners(scores: Floats) -> Array:
            return np.asarray(self.classes[self.by_class(scores, break_ties).argmax(axis=0)])

        return self.each_row(X, winners, self.classes[:1].reshape(()))

    def each_row(self, X: Any, finish: Any, like: Array) -> Array:
        """`finish` of a block of scores at a time. Each row's result has the form of `like`."""
        if is_dask_array(X):
            from qpsvm.svm.large.dask_graphs import map_rows, whole_rows

            check_features(self.bundle, whole_rows(X).shape[1], None)
            lazy: Array = map_rows(
                partial(self.each_row, finish=finish, like=like), whole_rows(X), like
            )
            return lazy
        rows, names = read_rows(X)
        check_features(self.bundle, rows.shape[1], names)
        results = np.empty((rows.shape[0], *like.shape), like.dtype)
        for block, scores in self.bundle.scores(rows):
            results[block] = finish(scores)
        return results

    def save(self, path: str | PathLike[str]) -> None:
        """Write it to a versioned `.npz` file, for `qpsvm.load`."""
        write_entries(self.entries(), path)

    def entries(self) -> dict[str, Any]:
        """What its file holds."""
        own = {"multi_class": self.multi_class, "weighted": self.weighted}
        return bundle_entries(self.bundle, self.classes) | own

    def __repr__(self) -> str:
        return (
            f"<qpsvm.MulticlassModel: {len(self.classes)} classes, {self.count} models by "
            f"{self.multi_class!r}, {self.bundle.shape[0]} rows × {self.bundle.shape[1]} features,"
            f" worst gap={self.bundle.numbers[:, GAP].max():.1e}>"
        )


def solve_multiclass(X: Any, y: Any, multi_class: str = OVO, **options: Any) -> MulticlassModel:
    """Fit a certified model for each pair of classes, or for each class against the rest.

    Takes the options of `solve`. `time_limit` is for all the models, `max_iter` for each, and
    `warm_start` an earlier result. A class with no weight is never predicted.
    """
    options = all_options(options)
    if is_beyond_memory(X):
        return _beyond_memory(X, y, multi_class, options)
    rows, names = read_rows(X)
    classes, codes = encode_many(read_labels(y, rows.shape[0]))
    given, shares = options["sample_weight"], np.ones(len(classes))
    weights = np.ones(len(codes)) if given is None else read_weights(given, len(codes))
    scheme = read_scheme(classes, multi_class, np.bincount(codes, weights))
    tasks = Tasks(rows, names, read_kernel(options["kernel"], rows, weights), options)
    Cs, earlier = np.array([read_cost(options["C"]) or math.inf]), options["warm_start"]
    if earlier is not None and not isinstance(earlier, MulticlassModel):
        raise InputError(f"warm_start must be a MulticlassModel, not {type(earlier).__name__}")

    def start(t: int) -> Model | None:
        if earlier is None or earlier.count != scheme.count or tasks.kernel is not None:
            return None
        return earlier.bundle.model(t, classes[:2])

    bundle = tasks.solve(scheme.groups(codes, weights, shares, CHUNK), Cs, scheme.labels, start)
    return MulticlassModel(classes, multi_class, scheme.weighted, bundle)


def _beyond_memory(X: Any, y: Any, multi_class: Any, options: dict[str, Any]) -> MulticlassModel:
    """All the models share each pass."""
    C, kernel, settings = read_cost(options["C"]), options["kernel"], read_settings(options)
    is_linear = isinstance(kernel, str) and kernel == "linear"
    refuse_out_of_memory(X, kernel=None if is_linear else kernel)
    refuse_out_of_memory(X, **{"solve_multiclass without C": None if C else True})
    assert C is not None
    intercept = read_flag("fit_intercept", options["fit_intercept"])
    aim = Aim(C, read_loss(options["loss"]), intercept, settings)
    solver = partial(read_backend, options["backend"], options["polish"], settings)
    read_scheme(np.arange(2), multi_class, np.ones(2)), solver()  # Faults here cost no pass.
    given = X, y, options["sample_weight"], MOST_CLASSES
    with reading(*given, aim, options["progress"]) as (chunks, reporter):
        layout = chunks.layout
        totals = np.bincount(layout.codes, layout.sample.stands_for)
        scheme = read_scheme(layout.classes, multi_class, totals)
        signs = scheme.signs() * scheme.weighted
        solved = np.flatnonzero((signs > 0).any(axis=1) & (signs < 0).any(axis=1)).tolist()
        problems = [(signs[t], scheme.labels(t)[0], solver()) for t in solved]
        models = dict(zip(solved, solve_in_passes(chunks, problems, aim, reporter), strict=True))
    bundle = bundle_of_lazy(models, np.where((signs > 0).any(axis=1), 1.0, -1.0))
    return MulticlassModel(layout.classes, multi_class, scheme.weighted, bundle)


def read_scheme(classes: Array, multi_class: Any, totals: Array) -> Scheme:
    """The scheme for classes with these total weights."""
    if not isinstance(multi_class, str) or multi_class not in (OVO, OVR):
        raise InputError(f'multi_class must be "ovo" or "ovr", not {multi_class!r}')
    if np.count_nonzero(totals) < 2:
        raise weightless_error(classes.tolist()[totals.argmin()])
    return Scheme(classes, multi_class, totals > 0)


@compiled
def _tally(scores: Floats, pairs: Indices, votes: Floats, confidence: Floats) -> None:
    for t in range(len(pairs)):
        first, second, line = pairs[t, 0], pairs[t, 1], scores[t]
        for i in range(len(line)):
            votes[first, i] += line[i] <= 0
            confidence[first, i] -= line[i]
        for i in range(len(line)):
            votes[second, i] += line[i] > 0
            confidence[second, i] += line[i]
