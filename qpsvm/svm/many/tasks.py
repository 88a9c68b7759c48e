"""Solving groups for each C: the small ones in compiled code, and the rest one by one."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.errors import ConvergenceError, InputError, NotSeparableError
from qpsvm.memory import require_memory
from qpsvm.qp.settings import Settings, checked_settings
from qpsvm.svm.api import solve
from qpsvm.svm.assembly import Problem
from qpsvm.svm.data.inputs import FeatureNames, check_finite, read_flag
from qpsvm.svm.data.source import ArraySource
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.kernels import Kernel, Precomputed
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import HINGE
from qpsvm.svm.losses.sweeps import LANES
from qpsvm.svm.many.bundle import Bundle
from qpsvm.svm.many.columns import Columns
from qpsvm.svm.many.groups import NUMBERS, OFFSET, STEPS, Groups, Outcomes, no_outcomes
from qpsvm.svm.many.packing import Packer
from qpsvm.svm.options import read_backend, read_budget, read_costs, read_loss
from qpsvm.svm.plan import SWEEPS, squared_routes
from qpsvm.svm.squared import solve_by_sweeps
from qpsvm.threads import blocks, map_in_threads
from qpsvm.tuning import THREADED_NEWTON_NUMBERS, THREADED_NUMBERS

_DEFAULTS = {name: each.default for name, each in inspect.signature(solve).parameters.items()}
_OWN_ARGUMENTS = "X", "y"
_ROWS_NAMED = 12
_SIGNS = np.array([-1, 1])


def all_options(given: dict[str, Any]) -> dict[str, Any]:
    """The options of `solve`, with its defaults for those that are not given."""
    for name in sorted(given.keys() - (_DEFAULTS.keys() - _OWN_ARGUMENTS)):
        raise InputError(f"{name!r} is not an option of solve")
    return {k: v for k, v in (_DEFAULTS | given).items() if k not in _OWN_ARGUMENTS}


def read_settings(options: dict[str, Any]) -> Settings:
    """The tolerance and the limits among `all_options`. The clock starts now."""
    limits = (options[name] for name in ("max_iter", "time_limit", "backend_options"))
    return checked_settings(options["tol"], 0.0, *limits)


class Tasks:
    """Rows and the options of `solve`, of which C, the kernel and the weights are given apart.

    The time limit starts now, and is for all of them. A model within `tolerated` of the optimum is
    kept if float64 can prove no more, and its gap goes into `loose_gaps`.
    """

    def __init__(
        self,
        X: Matrix,
        names: FeatureNames,
        kernel: Kernel | None,
        options: dict[str, Any],
        tolerated: float = 0.0,
    ) -> None:
        self.settings = read_settings(options)
        self.is_own = not read_backend(
            options["backend"], options["polish"], self.settings
        ).external
        self.intercept = read_flag("fit_intercept", options["fit_intercept"])
        self.loss, self.budget = read_loss(options["loss"]), read_budget(options["cache_size"])
        if isinstance(kernel, Precomputed) and X.shape[0] != X.shape[1]:
            raise InputError(f"a precomputed kernel matrix must be square, not {X.shape}")
        check_finite(X)
        self.X, self.names, self.kernel, self.options = X, names, kernel, options
        self.tolerated, self.loose_gaps = tolerated, list[float]()
        self._columns = Columns(X, kernel, self.intercept, self.budget)

    def solve(
        self,
        chunks: Iterable[Groups],
        Cs: Floats,
        labels: Callable[[int], tuple[Array, str]],
        starts: Callable[[int], Model | None] = lambda group: None,
    ) -> Bundle:
        """A model for each group and each of `Cs`, which had best ascend.

        `labels` gives a group's two classes and a name for errors, and `starts` a warm start.
        """
        packer, first = Packer(self.X, self._columns, Cs), 0
        for groups in chunks:
            count = (first + len(groups.starts) - 1) * len(Cs) * (self.kernel is None)
            what = f"holding {count:,} models of {self.X.shape[1]:,} features"
            require_memory(24 * count * self.X.shape[1], what, "use fewer features or classes")
            found = no_outcomes(groups, len(Cs))
            if self.is_own:
                with np.errstate(all="ignore"):
                    self._columns.solve(groups, Cs, self.loss != HINGE, self.settings, found)
            _settle_lone_classes(groups, found)
            if self.loss != HINGE and SWEEPS in squared_routes(
                self.X, self.kernel, self.options["backend"]
            ):
                self._sweep(packer, groups, found)

            def work(group: int, chunk: Any = (groups, found, first)) -> None:
                named, warm = labels(chunk[2] + group), starts(chunk[2] + group)
                self._solve_group(packer, chunk[0], chunk[1], group, named, warm)

            left = np.flatnonzero(np.isnan(found.numbers[:, :, STEPS]).any(axis=0)).tolist()
            _ = map_in_threads(work, left) if self._suits_threads(groups) else [*map(work, left)]
            packer.add(groups, found)
            first += len(groups.starts) - 1
        return packer.bundle(self.loss, self.names)

    def _sweep(self, packer: Packer, groups: Groups, found: Outcomes) -> None:
        """Solve together the tasks that take in every row."""
        is_whole = np.diff(groups.starts) == self.X.shape[0]
        is_open = np.isnan(found.numbers[:, :, STEPS]) & is_whole & (packer.Cs < math.inf)[:, None]
        tasks = np.argwhere(is_open).tolist()

        def work(part: slice) -> None:
            problems, lists = [], []
            for place, group in tasks[part]:
                where, C = groups.entries(group), float(packer.Cs[place])
                lists.append(entries := where.start + np.argsort(groups.rows[where]))
                signs, costs = read_costs(_SIGNS, groups.signs[entries], C, groups.weights[entries])
                source = ArraySource(self.X, _SIGNS, signs)
                problems.append(Problem(source, self.intercept, C=C, costs=costs, loss=self.loss))
            for task, entries, model in zip(
                tasks[part], lists, solve_by_sweeps(problems, self.settings), strict=True
            ):
                if model is not None:
                    packer.note(found, task[0], task[1], entries, model)

        map_in_threads(work, blocks(len(tasks), LANES))

    def _suits_threads(self, groups: Groups) -> bool:
        """Larger solves use the cores by themselves, and would keep Ctrl-C waiting."""
        width = (
            self.X.nnz / self.X.shape[0] if sparse.issparse(self.X) else self.X.shape[1] ** 2 / 4
        )
        is_quiet = self.is_own and self.kernel is None and not self.options["progress"]
        least = 0 if self.loss == HINGE else THREADED_NEWTON_NUMBERS
        return bool(is_quiet and least <= np.diff(groups.starts).max() * width <= THREADED_NUMBERS)

    def _solve_group(
        self,
        packer: Packer,
        groups: Groups,
        found: Outcomes,
        group: int,
        named: tuple[Array, str],
        model: Model | None,
    ) -> None:
        where = groups.entries(group)
        entries = where.start + np.argsort(groups.rows[where])
        rows, weights, X = groups.rows[entries], groups.weights[entries], self.X
        if len(rows) < X.shape[0]:
            X = X[np.ix_(rows, rows)] if isinstance(self.kernel, Precomputed) else X[rows]
        options = self.options | {"kernel": self.kernel}
        options["sample_weight"] = None if (weights == 1).all() else weights
        options["progress"] = options["progress"] or (None if self.kernel else False)
        for place in np.flatnonzero(np.isnan(found.numbers[:, group, STEPS])).tolist():
            seconds = self.settings.seconds_left
            options |= {"C": float(packer.Cs[place]), "warm_start": model}
            options["time_limit"] = seconds if seconds < math.inf else None
            model = self._solve_one(X, groups.signs[entries], rows, named, options)
            packer.note(found, place, group, entries, model)

    def _solve_one(
        self, X: Matrix, signs: Array, rows: Indices, named: tuple[Array, str], options: Any
    ) -> Model:
        classes, name = named
        try:
            return solve(X, signs, **options)
        except NotSeparableError as error:
            raise _renumbered_witness(error, rows, self.X.shape[0], name) from None
        except ConvergenceError as error:
            partial = error.partial
            if partial is not None and not error.at_limit:
                gap, violation, _, _, rounding = partial.certificate
                if (bound := max(gap, violation) + rounding) < self.tolerated:
                    self.loose_gaps.append(bound)
                    return partial  # type: ignore[no-any-return]
            partial = partial and _renumbered(partial, rows, self.X.shape, classes)
            raise ConvergenceError(f"for {name}, {error}", partial, error.at_limit) from None
        except InputError as error:
            error.add_note(f"Any row numbers count only the rows of {name}.")
            raise


def _settle_lone_classes(groups: Groups, found: Outcomes) -> None:
    """Where one class has no weight, w is 0 and the other class wins everywhere."""
    counts = (np.cumsum((groups.signs == sign) & (groups.weights > 0)) for sign in (-1, 1))
    negative, positive = (np.diff(np.append(0, total)[groups.starts]) > 0 for total in counts)
    for group in np.flatnonzero(~(negative & positive)).tolist():
        for table in found[:3]:
            table[:, groups.entries(group)] = 0
        found.numbers[:, group] = np.where(
            np.arange(NUMBERS) == OFFSET, 2.0 * positive[group] - 1, 0
        )


def _renumbered(model: Model, rows: Indices, shape: tuple[int, int], classes: Array) -> Model:
    """A model of X[rows] as a model of X."""
    separator = model.separator
    if isinstance(separator, Expansion) and isinstance(separator.kernel, Precomputed):
        separator = separator._replace(anchors=rows[separator.anchors])
    lists = {name: rows[getattr(model, name)] for name in ("support", "on_margin", "inside")}
    return replace(model, separator=separator, shape=shape, classes=classes, **lists)


def _renumbered_witness(
    error: NotSeparableError, rows: Indices, count: int, name: str
) -> NotSeparableError:
    indices = rows[error.indices]
    shown = ", ".join(map(str, indices[:_ROWS_NAMED])) + ", ..." * (len(indices) > _ROWS_NAMED)
    message = (
        f"{name} are not separable, as rows {shown} show. "
        "Check those rows' labels, or pass C for a soft margin."
    )
    weights = error.weights[error.indices]
    return NotSeparableError(message, indices, weights, count, error.point, error.margin_upper)
