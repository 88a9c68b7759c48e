"""Collecting outcomes, from compiled code and from single solves, into a bundle."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from qpsvm.arrays import NO_ROWS, Array, Floats, Indices, Matrix
from qpsvm.svm.data.inputs import FeatureNames
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense
from qpsvm.svm.fitted.kernels import anchors_of
from qpsvm.svm.fitted.lazy import LazyModel
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.monomials import Lifted
from qpsvm.svm.many.bundle import Bundle, support_of
from qpsvm.svm.many.columns import Columns
from qpsvm.svm.many.groups import FACTOR, NUMBERS, OFFSET, Groups, Outcomes
from qpsvm.svm.plan import COLUMNS

_WORDS = "active_set", "optimal", COLUMNS


class Packer:
    """Takes chunks of groups in turn. Models come out by group, and within that by C."""

    def __init__(self, X: Matrix, columns: Columns, Cs: Floats) -> None:
        self.X, self.columns, self.Cs = X, columns, Cs
        self._parts: list[tuple[Array, ...]] = []
        self._count = 0
        self._words: dict[int, tuple[str, str, str]] = {}
        self._planes: dict[int, Hyperplane] = {}
        self._lifted: dict[int, Lifted] = {}

    def note(self, found: Outcomes, place: int, group: int, entries: Indices, model: Model) -> None:
        """Write a model into the next chunk's outcomes. `entries` are those of its rows."""
        separator, info, t = model.separator, model.info, self._count + group * len(self.Cs) + place
        found.alpha[place, entries], found.slack[place, entries] = model.alpha, model.slack
        found.on_margin[place, entries] = False
        found.on_margin[place, entries[model.on_margin]] = True
        self._words[t], factor, largest = (info.backend, info.backend_status, info.route), 1.0, 0.0
        if isinstance(separator, Hyperplane):
            self._planes[t] = separator
        else:
            factor = abs(separator.coefficients).sum() / (model.support_alpha.sum() or 1.0)
            largest = separator.largest
            if separator.explicit is not None:
                self._lifted[t] = separator.explicit
        found.numbers[place, group] = _numbers(model, factor, largest)

    def add(self, groups: Groups, found: Outcomes) -> None:
        """Keep only the entries that matter."""
        count, places = len(groups.starts) - 1, len(self.Cs)
        place, entry = np.nonzero((found.alpha > 0) | (found.slack > 0) | found.on_margin)
        owners = (groups.starts.searchsorted(entry, "right") - 1) * places + place
        if places > 1:
            order = np.argsort(owners, kind="stable")
            place, entry = place[order], entry[order]
        alpha, slack, on_margin = (table[place, entry] for table in found[:3])
        lengths, numbers = (
            np.bincount(owners, minlength=count * places),
            found.numbers.swapaxes(0, 1),
        )
        entries = groups.rows[entry], alpha * groups.signs[entry], slack, on_margin
        self._parts.append((lengths, *entries, numbers.reshape(count * places, -1)))
        self._count += count * places

    def bundle(self, loss: str, names: FeatureNames) -> Bundle:
        """All that it has been given."""
        lengths, rows, signed, *rest = map(np.concatenate, zip(*self._parts, strict=True))
        starts, kernel = np.append(0, np.cumsum(lengths)), self.columns.kernel
        width = max(len(word) for words in (_WORDS, *self._words.values()) for word in words)
        words = np.full((self._count, 3), _WORDS, f"U{width}")
        for t, own in self._words.items():
            words[t] = own
        centres, centre_of = [self.columns.centre], np.zeros(self._count, np.int64)
        if kernel is not None:
            vectors = anchors_of(kernel, self.X, support_of(rows, signed))
        else:
            vectors = self._normals(starts, rows, signed * np.repeat(rest[2][:, FACTOR], lengths))
            for t, (centre, w, _) in self._planes.items():
                if not np.array_equal(centre, centres[-1]):
                    centres.append(centre)
                vectors[t], centre_of[t] = w, len(centres) - 1
        Cs = np.tile(self.Cs, self._count // len(self.Cs))
        facts = kernel, loss, self.X.shape, names, starts, rows, signed
        separators = vectors, np.array(centres), centre_of, self._lifted
        return Bundle(*facts, rest[0], rest[1], rest[2], Cs, words, *separators)

    def _normals(self, starts: Indices, rows: Indices, coefficients: Floats) -> Floats:
        if len(self._planes) == self._count:
            return np.zeros((self._count, self.X.shape[1]))
        weights = sparse.csr_array((coefficients, rows, starts), (self._count, self.X.shape[0]))
        weights = weights.toarray() if 8 * weights.nnz > math.prod(weights.shape) else weights
        return dense(weights @ self.columns.points)


def bundle_of_lazy(models: dict[int, LazyModel], offsets: Floats) -> Bundle:
    """Models of data beyond memory, by their numbers. Any others are the constants `offsets`."""
    first, count = next(iter(models.values())), len(offsets)
    numbers, (normals, centres) = np.zeros((count, NUMBERS)), np.zeros((2, count, first.shape[1]))
    numbers[:, OFFSET], sizes, info = offsets, np.zeros(count, np.int64), first.info
    for t, model in models.items():
        numbers[t], sizes[t] = _numbers(model, 1.0, 0.0), model.support_size
        normals[t], centres[t] = model.w, model.centre
    lists = np.zeros(count + 1, np.int64), NO_ROWS, np.zeros(0), np.zeros(0), np.zeros(0, bool)
    words = np.array([(info.backend, info.backend_status, info.route)] * count)
    tables = numbers, np.full(count, first.C), words, normals, centres, np.arange(count)
    parts: tuple[Any, ...] = *lists, *tables, {}, sizes, models
    return Bundle(None, first.loss, first.shape, None, *parts)


def _numbers(model: Model, factor: float, largest: float) -> tuple[float, ...]:
    certificate = [math.nan if number is None else number for number in model.certificate]
    own = model.separator.offset, model.separator.norm, factor, largest, model.objective
    return *own, *certificate, *model.info[2:7]
