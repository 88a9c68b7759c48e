"""Saved models. docs/saved-models.md defines the format, and this file spells a two-class one."""

import math
import os
import secrets
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.lib.npyio import NpzFile
from scipy import sparse

from qpsvm.arrays import Array, Indices, Matrix
from qpsvm.errors import InputError
from qpsvm.svm.data.inputs import FeatureNames
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.fitted.kernels import RBF, Kernel, Polynomial, Precomputed
from qpsvm.svm.fitted.monomials import Lifted, Monomials, feature_count
from qpsvm.svm.fitted.record import HINGE, LOSSES, Info, Record
from qpsvm.svm.proof.checker import Certificate, Separator

FORMAT, LABEL_KINDS = "qpsvm-model", "biufmMSUV"
# A two-class model of the hinge is still written as version 1, which earlier releases read.
VERSION = 2

Result = TypeVar("Result")


def write(model: Record, path: str | os.PathLike[str]) -> None:
    """Write `model` to exactly `path`. A failure leaves any file that was there untouched.

    Raises
    ------
    InputError
        If the kernel or the labels could be stored only with pickle.
    """
    write_entries(model_entries(model) | ({"version": 1} if model.loss == HINGE else {}), path)


def model_entries(model: Record) -> dict[str, Any]:
    """What its file holds."""
    entries = _separator_entries(model.separator) | _data_entries(model) | _report_entries(model)
    entries |= {} if model.loss == HINGE else {"loss": model.loss}
    return entries | first_feature_entries(model.first_feature)


def first_feature_entries(first_feature: int | None) -> dict[str, Any]:
    """Nothing, if it is unknown."""
    return {} if first_feature is None else {"first_feature": first_feature}


def read_first_feature(entries: "Entries") -> int | None:
    """The reverse."""
    first = entries.integer("first_feature") if "first_feature" in entries else None
    if first not in (None, 0, 1):
        raise ValueError(f"its 'first_feature' is {first}")
    return first


def write_entries(entries: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """`write`, for any kind of model."""
    entries = {"format": FORMAT, "version": VERSION} | entries
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"cannot save to {os.fspath(path)!r}: it is not a regular file")
    try:
        _replace(target, entries)
    except OSError as error:
        error.filename = os.fspath(path)  # The caller has never heard of the draft.
        raise


def read(path: str | os.PathLike[str], build: Callable[["Entries"], Result]) -> Result:
    """What `build` makes of a file's entries, or InputError."""
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            with NpzFile(file, allow_pickle=False) as archive:
                foreign = "format" not in archive or str(archive["format"]) != FORMAT
                entries = Entries({} if foreign else dict(archive))
        except Exception as error:  # Damage surfaces from zipfile and NumPy as a dozen types.
            raise InputError(
                f"{name} is not a qpsvm model, or is truncated or damaged: {error}"
            ) from error
    if foreign:
        raise InputError(f"{name} is not a qpsvm model: qpsvm did not write this archive")
    try:
        version = entries.integer("version")
        if 1 <= version <= VERSION:
            return build(entries)
        if version < VERSION:
            raise ValueError(f"there is no format version {version}")
    except ValueError as error:
        raise InputError(f"{name} is a damaged qpsvm model: {error}") from error
    raise InputError(
        f"{name} has format version {version}, which is newer than the {VERSION} that this qpsvm "
        "reads; upgrade qpsvm"
    )


def _replace(target: Path, entries: Mapping[str, Any]) -> None:
    # tempfile would make the file private, whatever the umask.
    draft = target.with_name(f".qpsvm-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, **entries)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _separator_entries(separator: Separator) -> dict[str, Any]:
    if isinstance(separator, Hyperplane):
        centre, w, offset = separator.centre, separator.w, separator.offset
        return {"kernel": "linear", "centre": centre, "w": w, "offset": float(offset)}
    entries = kernel_entries(separator.kernel) | {
        "coefficients": separator.coefficients,
        "offset": float(separator.offset),
        "norm": float(separator.norm),
        "largest": float(separator.largest),
    }
    if separator.explicit is not None:
        entries |= lifted_entries(separator.explicit)
    return entries | anchor_entries(separator.anchors)


def lifted_entries(lifted: Lifted) -> dict[str, Any]:
    """A hyperplane among a polynomial kernel's features."""
    (_, origin), (centre, w, score) = lifted
    return {"origin": origin, "centre": centre, "w": w, "centre_score": float(score)}


def anchor_entries(anchors: Matrix) -> dict[str, Any]:
    """Dense or sparse support vectors."""
    if not sparse.issparse(anchors):
        return {"anchors": anchors}
    return {
        "anchor_data": anchors.data,
        "anchor_indices": anchors.indices,
        "anchor_indptr": anchors.indptr,
    }


def kernel_entries(kernel: Any) -> dict[str, Any]:
    """A kernel's name and parameters."""
    # A subclass may compute something else, so only these exact types will do.
    if type(kernel) is Precomputed:
        return {"kernel": "precomputed"}
    if type(kernel) is RBF:
        return {"kernel": "rbf", "gamma": float(kernel.gamma)}
    if type(kernel) is Polynomial:
        degree, gamma, coef0 = int(kernel.degree), float(kernel.gamma), float(kernel.coef0)
        return {"kernel": "polynomial", "degree": degree, "gamma": gamma, "coef0": coef0}
    name = getattr(kernel, "__name__", type(kernel).__name__)
    raise InputError(
        f"a model with the callable kernel {name!r} cannot be saved, because the file holds no "
        'code; use RBF, Polynomial or "precomputed", or pickle the model'
    )


def label_entries(classes: Array, feature_names: FeatureNames) -> dict[str, Any]:
    """The classes and the features' names."""
    if classes.dtype.hasobject:
        raise InputError(
            f"the labels {classes.tolist()!r} cannot be saved without pickle; "
            "use numbers, strings, booleans or NumPy dates"
        )
    names = np.array(feature_names or (), str)
    if tuple(names.tolist()) != (feature_names or ()):
        raise InputError("a feature name that ends in a null character cannot be saved")
    return {"classes": classes, "feature_names": names}


def _data_entries(model: Record) -> dict[str, Any]:
    return label_entries(model.classes, model.feature_names) | {
        "shape": np.array(model.shape, np.int64),
        "C": math.inf if model.C is None else model.C,
        "support": model.support,
        "support_alpha": model.support_alpha,
        "on_margin": model.on_margin,
        "inside": model.inside,
        "inside_slack": model.inside_slack,
    }


def _report_entries(model: Record) -> dict[str, Any]:
    certificate, info = model.certificate, model.info
    lower, upper = certificate.margin_lower, certificate.margin_upper
    return {
        "objective": float(model.objective),
        "gap": float(certificate.gap),
        "violation": float(certificate.violation),
        "margin_bounds": np.array([] if lower is None else [lower, upper], np.float64),
        "rounding": float(certificate.rounding),
        "backend": str(info.backend),
        "backend_status": str(info.backend_status),
        "route": str(info.route),
        "iterations": int(info.iterations),
        "polish_pivots": int(info.polish_pivots),
        "times": np.array([info.compile_time, info.solve_time, info.polish_time], np.float64),
    }


class Entries(dict[str, Any]):
    """A file's arrays, checked as they are read, because compiled code trusts their shapes."""

    def array(self, key: str, kinds: str, *shape: int | None) -> Array:
        """The array under `key`. None in `shape` stands for any length."""
        array = self.get(key)
        if not isinstance(array, np.ndarray):
            raise ValueError(f"it has no {key!r}")
        fits = array.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
        )
        if array.dtype.kind not in kinds or not fits:
            raise ValueError(f"its {key!r} has the type {array.dtype} and shape {array.shape}")
        return array

    def finite(self, key: str, *shape: int | None) -> Array:
        """Finite numbers, in this machine's byte order."""
        array = self.array(key, "f", *shape).astype(np.float64, order="C", copy=False)
        if not np.isfinite(array).all():
            raise ValueError(f"its {key!r} is not finite")
        return array

    def rows(self, key: str, count: int, length: int | None = None) -> Indices:
        """Positions in range(count)."""
        rows = self.array(key, "i", length).astype(np.int64, copy=False)
        if ((rows < 0) | (rows >= count)).any():
            raise ValueError(f"its {key!r} is out of range")
        return rows

    def number(self, key: str) -> float:
        return float(self.array(key, "f"))

    def integer(self, key: str) -> int:
        return int(self.array(key, "i"))

    def text(self, key: str) -> str:
        return str(self.array(key, "U"))


def read_data(entries: Entries) -> tuple[tuple[int, int], FeatureNames, str]:
    """The shape of the training data, its names, and the loss."""
    count, width = entries.array("shape", "i", 2).tolist()
    names = tuple(entries.array("feature_names", "U", None).tolist())
    if len(names) not in (0, width):
        raise ValueError(f"it has {len(names)} 'feature_names' for {width} features")
    if (loss := entries.text("loss") if "loss" in entries else HINGE) not in LOSSES:
        raise ValueError(f"its 'loss' is the unknown {loss!r}")
    return (count, width), names or None, loss


def read_model(entries: Entries) -> Record:
    """What `write` wrote."""
    (count, width), names, loss = read_data(entries)
    support, inside, C = (
        entries.rows("support", count),
        entries.rows("inside", count),
        entries.number("C"),
    )
    lower, upper = entries.array("margin_bounds", "f", None).tolist() or (None, None)
    compile_time, solve_time, polish_time = entries.finite("times", 3).tolist()
    return Record(
        separator=_read_separator(entries, width),
        classes=entries.array("classes", LABEL_KINDS, 2),
        feature_names=names,
        shape=(count, width),
        C=None if math.inf == C else C,
        support=support,
        support_alpha=entries.finite("support_alpha", len(support)),
        on_margin=entries.rows("on_margin", count),
        inside=inside,
        inside_slack=entries.finite("inside_slack", len(inside)),
        objective=entries.number("objective"),
        certificate=Certificate(
            entries.number("gap"),
            entries.number("violation"),
            lower,
            upper,
            entries.number("rounding"),
        ),
        info=Info(
            entries.text("backend"),
            entries.text("backend_status"),
            entries.integer("iterations"),
            entries.integer("polish_pivots"),
            compile_time,
            solve_time,
            polish_time,
            entries.text("route") if "route" in entries else "",
        ),
        loss=loss,
        first_feature=read_first_feature(entries),
    )


def _read_separator(entries: Entries, width: int) -> Separator:
    offset = float(entries.finite("offset"))
    if entries.text("kernel") == "linear":
        return Hyperplane(entries.finite("centre", width), entries.finite("w", width), offset)
    kernel, coefficients = read_saved_kernel(entries), entries.finite("coefficients", None)
    anchors = read_anchors(entries, kernel, len(coefficients), width)
    norm, largest = entries.number("norm"), entries.number("largest")
    explicit = read_lifted(entries, kernel, width) if "origin" in entries else None
    return Expansion(kernel, anchors, coefficients, offset, norm, largest, explicit)


def read_lifted(entries: Entries, kernel: Kernel, width: int) -> Lifted:
    count = feature_count(kernel, width)
    if count is None or not isinstance(kernel, Polynomial):
        raise ValueError("it has an 'origin', but its kernel has no list of features")
    centre, w = entries.finite("centre", count), entries.finite("w", count)
    plane = Hyperplane(centre, w, float(entries.finite("centre_score")))
    return Lifted(Monomials(kernel, entries.finite("origin", width + 1)), plane)


def read_saved_kernel(entries: Entries) -> RBF | Polynomial | Precomputed:
    name = entries.text("kernel")
    if name == "precomputed":
        return Precomputed()
    if name == "rbf":
        return RBF(entries.number("gamma"))
    if name == "polynomial":
        return Polynomial(
            entries.integer("degree"), entries.number("gamma"), entries.number("coef0")
        )
    raise ValueError(f"its 'kernel' is the unknown {name!r}")


def read_anchors(entries: Entries, kernel: object, count: int, width: int) -> Matrix:
    if isinstance(kernel, Precomputed):
        return entries.rows("anchors", width, count)
    if "anchors" in entries:
        return entries.finite("anchors", count, width)
    data = entries.finite("anchor_data", None)
    indices = entries.rows("anchor_indices", width, len(data))
    starts = entries.rows("anchor_indptr", len(data) + 1, count + 1)
    if (np.diff(starts) < 0).any():
        raise ValueError("its 'anchor_indptr' decreases")
    return sparse.csr_array((data, indices, starts), shape=(count, width))
