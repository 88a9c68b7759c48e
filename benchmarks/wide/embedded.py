"""The families of small QPs whose matrices change: one at a time, in batches, and as a layer."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.random import Generator

import qpsvm
from benchmarks.qp import peers, problems
from benchmarks.wide import programs, tables
from benchmarks.wide.race import Case, Contest

_STEPS, _JUDGED = 16, 16
# A batch's matrices hold at most this many numbers.
_MOST_NUMBERS = 1 << 24


def box(rng: Generator, n: int) -> dict:
    """A regression with only bounds."""
    data = programs.regression(rng, n)
    return {"P": data["P"], "q": data["q"], "lb": data["lb"], "ub": rng.random(n)}


def safety_filter(rng: Generator, n: int) -> dict:
    """The nearest command to a given one that meets some rows."""
    data = programs.polytope(rng, n)
    return {"P": np.eye(n), "q": data["q"], "G": data["G"], "h": data["h"]}


def _drifting(rng: Generator, first: dict, count: int, change: float) -> dict:
    """Stacked problems that differ from `first` in every array, and stay feasible."""
    inside = qpsvm.solve_qp(**first | {"q": 0 * first["q"]}).x
    data = {k: v * (1 + change * rng.standard_normal((count, *v.shape))) for k, v in first.items()}
    units = np.exp(change * rng.standard_normal((count, len(inside))))
    data["P"] = first["P"] * (units[:, None] * units[:, :, None])
    if "G" in data:
        data["h"] = data["G"] @ inside + (first["h"] - first["G"] @ inside + 0.1)
    if "A" in data:
        data["b"] = data["A"] @ inside
    return data


def _apart(data: dict) -> list[dict]:
    count, matrices = len(data["q"]), ("P", "G", "A")
    stacked = [name for name, array in data.items() if array.ndim > 1 + (name in matrices)]
    return [data | {name: data[name][k] for name in stacked} for k in range(count)]


def _worst_error(steps: list[dict]) -> Callable:
    judged = range(0, len(steps), -(-len(steps) // _JUDGED))
    references = {k: qpsvm.solve_qp(**steps[k], backend="clarabel") for k in judged}
    return lambda found: max(programs.error(steps[k], references[k], found[k]) for k in judged)


def _one_by_one(make: Callable[[], dict], updating: bool) -> Contest:
    steps = _apart(make())
    arguments = [[step.get(name) for name in problems.NAMES] for step in steps]
    workspace = qpsvm.Workspace(qpsvm.QP(**steps[-1]))

    def cold() -> list:
        return [
            qpsvm.solve_qp(P, q, G, h, A, b, lb, ub).x for P, q, G, h, A, b, lb, ub in arguments
        ]

    def updated() -> list:
        return [workspace.update(**step) or workspace.solve().x for step in steps]

    rivals = {name: ready(steps) for name, ready in peers.READY.items()}
    return Contest(updated if updating else cold, rivals, _worst_error(steps))


def small(seed: int, folder: Path | None) -> Iterator[Case]:
    """Cold and through `update` of every array, against peers whose arguments are ready."""
    makers = {}
    for kind in programs.regression, programs.polytope, box, safety_filter:
        stream = [seed, *kind.__name__.encode()]
        for index, (n,) in enumerate(tables.sizes(np.random.default_rng(stream), 6, (2, 120))):
            makers[f"{kind.__name__} {round(n)}"] = partial(
                _drawn, kind, [*stream, index], round(n)
            )
    for path in sorted(folder.glob("qp/ik/*.npz")) if folder else ():
        makers[path.stem] = lambda path=path: dict(np.load(path))
    for name, make in makers.items():
        yield Case(f"{name} cold", partial(_one_by_one, make, False))
        yield Case(f"{name} update", partial(_one_by_one, make, True))


def _drawn(kind: Callable, stream: list[int], n: int, count: int = _STEPS) -> dict:
    rng = np.random.default_rng(stream)
    return _drifting(rng, kind(rng, n), count, 0.05)


def _batches(seed: int) -> Iterator[tuple[str, Callable[[], dict]]]:
    """Every other one shares its matrices."""
    kinds = programs.polytope, programs.regression, safety_filter
    draws = tables.sizes(np.random.default_rng([seed, 7]), 12, (64, 4096), (3, 100))
    for index, (count, size) in enumerate(draws):
        kind, n, shared = kinds[index % 3], round(size), index % 2 == 1
        count = min(round(count), _MOST_NUMBERS // (5 * n * n))
        make = partial(_drawn, kind, [seed, 7, index], n, count)
        name = f"{count} × {kind.__name__} {n}" + " shared" * shared
        yield name, partial(_sharing, make) if shared else make


def _sharing(make: Callable[[], dict]) -> dict:
    data = make()
    return data | {name: data[name][0] for name in ("P", "G", "h", "A", "b") if name in data}


def _batch(make: Callable[[], dict]) -> Contest:
    steps = _apart(data := make())
    rivals = {"Moreau": peers.moreau_batch(data), "DAQP": peers.READY["DAQP"](steps)}
    return Contest(lambda: qpsvm.solve_qp_batch(**data).x, rivals, _worst_error(steps))


def batch(seed: int, folder: Path | None) -> Iterator[Case]:
    """Against Moreau's active-set solver, and DAQP in a loop."""
    return (Case(name, partial(_batch, make)) for name, make in _batches(seed))


def _layer(make: Callable[[], dict]) -> Contest:
    import torch

    torch.set_num_threads(1)  # Its pool does not survive a fork.
    steps = _apart(data := make())
    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in data.items()}

    def ours() -> np.ndarray:
        x = qpsvm.torch.solve_qp(**leaves)
        torch.autograd.grad(x.sum(), list(leaves.values()))
        return x.detach().numpy()

    return Contest(ours, {"Moreau": peers.moreau_layer(data)}, _worst_error(steps))


def layer(seed: int, folder: Path | None) -> Iterator[Case]:
    """The same batches through PyTorch, forward and backward to every array."""
    if find_spec("torch"):
        yield from (Case(name, partial(_layer, make)) for name, make in _batches(seed))
