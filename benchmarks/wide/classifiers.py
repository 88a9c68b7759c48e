"""The families of whole classification jobs. Peers run at their defaults, and ours is exact."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize, scale

import qpsvm
from benchmarks import workloads
from benchmarks.svm.gaps import gap, worst_gap
from benchmarks.wide import tables
from benchmarks.wide.race import Case, Contest
from qpsvm.estimator import MaxMarginClassifier, MaxMarginClassifierCV

_CS = np.logspace(-2, 2, 9)


def _fit(estimator, X, y):
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(X, y)


def _fit_intelex(settings: dict, X, y):
    """Its threads do not survive a fork, so it runs only in the child that times it."""
    from sklearnex.svm import SVC

    return SVC(**settings).fit(X, y)


def _against(peer: type, shared: dict, own: dict, make: Callable) -> Contest:
    X, y = make()
    rivals = {peer.__name__: partial(_fit, peer(**shared), X, y)}
    has_intelex = peer is svm.SVC and find_spec("sklearnex")
    rows = X.toarray() if has_intelex and sparse.issparse(X) else X
    beside = {"intelex": partial(_fit_intelex, shared, rows, y)} if has_intelex else {}

    def error(fitted) -> float:
        return worst_gap(fitted.models_, X, y) if isinstance(fitted, MaxMarginClassifier) else 0.0

    ours = partial(MaxMarginClassifier(**shared, **own).fit, X, y)
    return Contest(ours, rivals, error, all_count=True, beside=beside)


def _real(folder: Path | None, *names: str) -> Iterator[tuple[str, Callable]]:
    def read(path: Path):
        X, y = workloads.real_set(path)
        if not sparse.issparse(X):
            return scale(X), y
        return TfidfTransformer().fit_transform(X) if X.shape[1] > 1000 else X, y

    for name in names if folder else ():
        for path in folder.glob(f"*/{name}.npz"):
            yield name, partial(read, path)


def _made(make: Callable, stream: list[int], *shape: int) -> Callable:
    return lambda: make(np.random.default_rng(stream), *shape)


def many_classes(seed: int, folder: Path | None) -> Iterator[Case]:
    """One against one, against SVC."""
    ranges = (3, 100), (8, 2000), (4, 200), (0.1, 10)
    sets = [(*named, 1.0) for named in _real(folder, "vowel", "segment", "orl", "satimage")]
    for index, (k, each, d, C) in enumerate(
        tables.sizes(np.random.default_rng([seed, 9]), 12, *ranges)
    ):
        k, each, d = round(k), round(min(each, 8000 / k)), round(d)
        make = _made(tables.clusters, [seed, 9, index], k * each, d, k)
        sets.append((f"{k} classes of {each}x{d}", make, float(f"{C:.1g}")))
    for index, (name, make, C) in enumerate(sets):
        settings = {"C": C, "kernel": ("linear", "rbf")[index % 2]}
        yield Case(
            f"{name} {settings['kernel']} C={C:g}", partial(_against, svm.SVC, settings, {}, make)
        )


def _embeddings(rng, n: int, d: int, k: int):
    X, y = tables.clusters(rng, n, d, k)
    return normalize(X), y


def squared(seed: int, folder: Path | None) -> Iterator[Case]:
    """The squared hinge, one against the rest, against LinearSVC."""
    kinds = {
        "table": (tables.clusters, (200, 3e4), (4, 100)),
        "embeddings": (_embeddings, (200, 5000), (128, 768)),
        "text": (tables.topics, (300, 1e4), (2000, 1e5)),
    }
    sets = [(*named, 1.0) for named in _real(folder, "segment", "letter", "sms_spam")]
    for label, (make, rows, columns) in kinds.items():
        stream = [seed, 10, *label.encode()]
        draws = tables.sizes(np.random.default_rng(stream), 5, rows, columns, (3, 20), (0.01, 100))
        for index, (*shape, C) in enumerate(draws):
            n, d, k = map(round, shape)
            name = f"{label} {n}x{d} in {k} classes"
            sets.append((name, _made(make, [*stream, index], n, d, k), float(f"{C:.1g}")))
    own = {"loss": "squared_hinge", "multi_class": "ovr"}
    for name, make, C in sets:
        yield Case(f"{name} C={C:g}", partial(_against, svm.LinearSVC, {"C": C}, own, make))


def kernels(seed: int, folder: Path | None) -> Iterator[Case]:
    """Two classes, against SVC."""
    sets = [(*named, "rbf", 10.0) for named in _real(folder, "banana", "phoneme", "spambase")]
    sets.append(("no signal 4000x3", _made(tables.unrelated, [seed, 11], 4000, 3), "rbf", 1.0))
    kinds = {"clean": tables.curved, "noisy": tables.flipped, "unbalanced": tables.unbalanced}
    for label, make in kinds.items():
        stream = [seed, 11, *label.encode()]
        draws = tables.sizes(np.random.default_rng(stream), 4, (500, 5e4), (2, 100), (0.1, 100))
        for index, (n, d, C) in enumerate(draws):
            n, d = round(n), round(min(d, 4e5 / n))
            maker = _made(make, [*stream, index], n, d)
            kernel = "poly" if index == 3 else "rbf"
            sets.append((f"{label} {n}x{d}", maker, kernel, float(f"{C:.1g}")))
    for name, make, kernel, C in sets:
        settings = {"C": C, "kernel": kernel}
        yield Case(f"{name} {kernel} C={C:g}", partial(_against, svm.SVC, settings, {}, make))


def _folds(make: Callable, kernel: str) -> Contest:
    X, y = make()
    grid = GridSearchCV(svm.SVC(kernel=kernel), {"C": _CS}, cv=5)

    def error(fitted) -> float:
        return worst_gap(fitted.models_, X, y) if hasattr(fitted, "models_") else 0.0

    ours = partial(MaxMarginClassifierCV(_CS, 5, kernel=kernel).fit, X, y)
    return Contest(ours, {"GridSearchCV": partial(_fit, grid, X, y)}, error, all_count=True)


def _left_out(make: Callable, C: float) -> Contest:
    X, y = make()
    others = [np.delete(np.arange(len(y)), i) for i in range(len(y))]

    def refit() -> list[float]:
        K, model = X @ X.T, svm.SVC(C=C, kernel="precomputed")
        return [
            model.fit(K[np.ix_(rest, rest)], y[rest]).decision_function(K[[i]][:, rest])[0]
            for i, rest in enumerate(others)
        ]

    def error(scores) -> float:
        """At two rows, against refits that are judged by their gaps."""
        errors = [0.0]
        for i in (np.argmin(scores * y), 0) if isinstance(scores, np.ndarray) else ():
            model = qpsvm.solve(X[others[i]], y[others[i]], C=C)
            errors += (
                gap(model, X[others[i]], y[others[i]]),
                abs(model.decision_function(X[[i]])[0] - scores[i]),
            )
        return max(errors)

    return Contest(partial(qpsvm.leave_one_out, X, y, C=C), {"SVC": refit}, error, all_count=True)


def choosing(seed: int, folder: Path | None) -> Iterator[Case]:
    """Five folds over nine values of C, and leave-one-out on wide data."""
    rng = np.random.default_rng([seed, 12])
    for index, shape in enumerate(tables.sizes(rng, 6, (100, 3000), (4, 100), (2, 10))):
        (n, d, k), kernel = map(round, shape), ("linear", "rbf")[index % 2]
        make = _made(tables.clusters, [seed, 12, index], n, d, k)
        yield Case(f"folds {n}x{d} in {k} classes {kernel}", partial(_folds, make, kernel))
    sets = list(_real(folder, "colon", "leukemia"))
    for index, (n, d) in enumerate(tables.sizes(rng, 3, (40, 400), (500, 20_000))):
        make = _made(tables.overlapping, [seed, 13, index], round(n), round(d))
        sets.append((f"{n:.0f}x{d:.0f}", make))
    for name, make in sets:
        yield Case(f"left out {name}", partial(_left_out, make, 1.0))
