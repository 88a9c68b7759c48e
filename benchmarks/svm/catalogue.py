"""Every workload of the SVM suites, by name, and the peers that race on each."""

import json
from collections.abc import Callable
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import workloads

OURS = "ours.auto"
EXTERNAL = ("clarabel", "osqp", "cvxpy")
POLISHED = [f"ours.{backend}" for backend in EXTERNAL]
UNPOLISHED = [f"{name}.unpolished" for name in POLISHED]
# A peer counts when it is this close to the optimum.
COUNTS = 1e-5
# The quick suite takes the real sets that have at most this many cells.
_QUICK_CELLS = 20_000


class Workload(NamedTuple):
    """A recipe for a problem, which the process that solves it follows.

    `reference` is the known margin, or with C the known objective. `rbf` asks for the RBF kernel
    with scikit-learn's gamma="scale". `nnz` is given for sparse data. Only --full runs `full` ones.
    """

    name: str
    make: Callable[[], tuple[Any, Any]]
    shape: tuple[int, int]
    full: bool = False
    C: float | None = None
    rbf: bool = False
    reference: float | None = None
    nnz: int | None = None
    real: bool = False


def generated(n: int, d: int) -> Workload:
    """The plain separable data."""
    return Workload(f"{n}x{d}", partial(workloads.separable, n, d), (n, d), n * d > 2_000_000)


def variant(kind: str, plain: Workload) -> Workload:
    """An awkward form of a generated workload."""
    make = partial(workloads.variant, kind, *plain.shape)
    return plain._replace(name=f"{plain.name}.{kind}", make=make)


def _overlapping(n: int, d: int, full: bool = False, rbf: bool = False) -> Workload:
    name = f"{n}x{d}.overlapping{'.rbf' * rbf}"
    return Workload(name, partial(workloads.overlapping, n, d), (n, d), full, 1.0, rbf)


def _text(n: int, d: int, full: bool) -> Workload:
    return Workload(f"{n}x{d}.text", partial(workloads.text_like, n, d), (n, d), full, nnz=50 * n)


def _batch(count: int, full: bool) -> Workload:
    return Workload(f"{count}x30x10.batch", partial(workloads.batch, count, 30, 10), (30, 10), full)


# Each shape, with how many times faster than the fastest peer `solve` should be.
TABLE = {
    (20, 2): 1,
    (200, 10): 1.5,
    (2_000, 50): 4,
    (100_000, 20): 60,
    (1_000_000, 50): 200,
    (5_000, 500): 5,
    (1_000, 5_000): 2.5,
}
AGAINST_N = [(n, 50) for n in (200, 2_000, 20_000, 100_000, 1_000_000)]
AGAINST_D = [(1_000, d) for d in (5, 30, 200, 5_000)]
GENERATED = [generated(*shape) for shape in sorted({*TABLE, *AGAINST_N, *AGAINST_D}, key=prod)]
TALL, TENTH, MILLION = generated(100_000, 20), generated(100_000, 50), generated(1_000_000, 50)
VARIANTS = [
    "by_class", "nearest_first", "nearest_last", "imbalanced", "correlated", "badly_scaled",
    "float32", "fortran", "flipped",
]  # fmt: skip
# Small and large data compile different kernels.
STARTUP = generated(200, 10), TALL
WARM = [generated(1_000, 200), generated(5_000, 500)]
TEXT = [_text(2_000, 20_000, full=False), _text(100_000, 1_000_000, full=True)]
BATCHES = [_batch(1_000, full=False), _batch(10_000, full=True)]
SOFT = _overlapping(2_000, 20)
SOFT_TALL = [_overlapping(100_000, 20), _overlapping(1_000_000, 20, full=True)]
RBF = _overlapping(2_000, 10, rbf=True)
RBF_COSTS = {"spambase": 10.0, "a1a": 1.0, "mnist_3v5": 10.0, "mushrooms": None}


def real_sets(folder: Path | None, separable: bool) -> list[Workload]:
    """The separable sets of FOLDER/svm/reference.json, or its other sets at C = 1."""
    if folder is None or not (folder / "svm").is_dir():
        return []
    sets = []
    for name, facts in json.loads((folder / "svm" / "reference.json").read_text()).items():
        if facts["separable"] != separable:
            continue
        path = (folder / "svm" / f"{name}.npz").resolve()
        with np.load(path) as file:
            n, d = map(int, file["X"].shape if "X" in file else file["shape"])
            nnz = None if "X" in file else int(file["indptr"][-1])
        C, key = (None, "margin") if separable else (1.0, "objective_at_C_1")
        workload = Workload(name, partial(workloads.real_set, path), (n, d), n * d > _QUICK_CELLS)
        sets.append(workload._replace(C=C, reference=facts.get(key), nnz=nnz, real=True))
    return sets


def rbf_sets(folder: Path | None) -> list[Workload]:
    """The real sets that have an RBF target."""
    return [
        workload._replace(
            name=f"{workload.name}.rbf",
            make=partial(workload.make, standardise=workload.name == "spambase"),
            full=True, C=RBF_COSTS[workload.name], rbf=True, reference=None,
        )
        for workload in real_sets(folder, True) + real_sets(folder, False)
        if workload.name in RBF_COSTS
    ]  # fmt: skip


def peers_for(workload: Workload) -> list[str]:
    """The peers that apply, likely winners first: the best time so far limits the rest."""
    n, d = workload.shape
    # libsvm is often faster on a dense copy of narrow sparse data.
    narrow = workload.nnz is not None and d <= 1000
    if workload.rbf:
        return ["SVC.rbf", *["SVC.rbf.dense"] * narrow]
    svc = ["SVC", *["SVC.dense"] * narrow]
    if workload.C is not None:
        return ["PIQP.sparse", "DAQP.soft", "Clarabel", *svc, "SVC.intelex", "LinearSVC"]
    dense = ["DAQP", "quadprog", "PIQP.dense"] if d < 400 else ["PIQP.dense", "DAQP", "quadprog"]
    general = ["PIQP.sparse", "Clarabel", "OSQP"]
    if n > 2 * d:
        return [*dense, *general, *svc, "SVC.gram"]
    if workload.nnz is None:
        return ["SVC.gram", "DAQP.dual", *svc, *dense, *general]
    return [*svc, "SVC.gram", "DAQP.dual", *general, *dense]
