"""Opening any saved model."""

from os import PathLike
from typing import Any

from qpsvm.svm.fitted.lazy import LazyModel
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.fitted.storage import LABEL_KINDS, Entries, read, read_model
from qpsvm.svm.many.multiclass import MulticlassModel, read_scheme
from qpsvm.svm.many.storage import read_bundle


def load(path: str | PathLike[str]) -> Any:
    """Read what `save` wrote: a Model, a MulticlassModel or an estimator. Nothing is unpickled.

    Raises
    ------
    InputError
        If the file is truncated, damaged, not a model, or from a newer qpsvm.
    """
    return read(path, _build)


def read_classifier(entries: Entries) -> Model | MulticlassModel:
    """The model in a file, without any estimator around it."""
    if "multi_class" not in entries:
        fields = vars(read_model(entries))
        is_lazy = "support_size" in entries
        return LazyModel(fields, entries.integer("support_size")) if is_lazy else Model(**fields)
    classes = entries.array("classes", LABEL_KINDS, None)
    weighted = entries.array("weighted", "b", len(classes))
    scheme = read_scheme(classes, entries.text("multi_class"), weighted)
    bundle = read_bundle(entries, scheme.count)
    return MulticlassModel(classes, scheme.multi_class, weighted, bundle)


def _build(entries: Entries) -> Any:
    model = read_classifier(entries)
    if "estimator" not in entries or isinstance(model, Model):
        return model
    import qpsvm.estimator as estimator

    if (name := entries.text("estimator")) not in estimator.__all__:
        raise ValueError(f"its 'estimator' is the unknown {name!r}")
    return getattr(estimator, name).restored(entries, model)
