"""A soft margin of data beyond memory, where a third of the rows can be support vectors."""

from collections.abc import Callable
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from qpsvm.arrays import NO_ROWS, Floats
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.record import Record
from qpsvm.svm.fitted.storage import model_entries, write_entries

_NO_LISTS: dict[str, Any] = dict.fromkeys(("support", "on_margin", "inside"), NO_ROWS) | {
    "support_alpha": np.zeros(0),
    "inside_slack": np.zeros(0),
}


class LazyModel(Model):
    """Its lists of rows are found from the data when they are asked for, and are never saved.

    `per_row` gives each row's "alpha" or signed "score", and `band` says which are on the margin.
    """

    def __init__(
        self,
        fields: dict[str, Any],
        support_size: int,
        per_row: Callable[[str], Floats] | None = None,
        band: float = 0.0,
    ) -> None:
        own = {"_fields": {name: value for name, value in fields.items() if name not in _NO_LISTS}}
        self.__dict__.update(own["_fields"], **own, _size=support_size, _reader=per_row, _band=band)

    @property
    def support_size(self) -> int:
        """The number of support vectors."""
        return int(self.__dict__["_size"])

    @cached_property
    def alpha(self) -> Floats:
        """The multipliers, one per training row, exactly 0 off the support."""
        return self._from_data("alpha")

    @cached_property
    def slack(self) -> Floats:
        """The hinge slack max(0, 1 − y·f(x)) of each training row that has any weight."""
        return np.maximum(1 - self._from_data("score"), 0.0)

    support = cached_property(lambda self: np.flatnonzero(self.alpha))
    support_alpha = cached_property(lambda self: self.alpha[self.alpha > 0])
    inside = cached_property(lambda self: np.flatnonzero(self.slack))
    inside_slack = cached_property(lambda self: self.slack[self.slack > 0])
    on_margin = cached_property(
        lambda self: np.flatnonzero(abs(self._from_data("score") - 1) <= self._band)
    )

    def without_rows(self) -> Model:
        """The same model, with empty lists of rows."""
        return Model(**self.__dict__["_fields"], **_NO_LISTS)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a versioned `.npz` file, for `qpsvm.load`. No row is read."""
        record: Record = self.without_rows()
        write_entries(model_entries(record) | {"support_size": self.support_size}, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyModel, (self.__dict__["_fields"], self.support_size)

    def _from_data(self, what: str) -> Floats:
        per_row: Callable[[str], Floats] | None = self.__dict__["_reader"]
        if per_row is None:
            raise AttributeError(
                "this model was solved beyond memory, and its lists of rows were not saved with "
                "it; decision_function on the training data gives each row's slack"
            )
        return per_row(what)
