"""Saved models. docs/saved-models.md defines the format, and every key of it is spelled here."""

import math
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from scipy import sparse

from qpsvm.arrays import Array, Indices, Matrix
from qpsvm.errors import InputError
from qpsvm.svm.fitted.expansion import Expansion
from qpsvm.svm.fitted.hyperplane import Hyperplane
from qpsvm.svm.fitted.kernels import RBF, Kernel, Polynomial, Precomputed
from qpsvm.svm.fitted.monomials import Lifted, Monomials, feature_count
from qpsvm.svm.fitted.record import Info, Record
from qpsvm.svm.proof.checker import Certificate, Separator

FORMAT = "qpsvm-model"
VERSION = 1


def write(model: Record, path: str | os.PathLike[str]) -> None:
    """Write `model` to exactly `path`. A failure leaves any file that was there untouched.

    Raises
    ------
    InputError
        If the kernel or the labels could be stored only with pickle.
    """
    entries = {"format": FORMAT, "version": VERSION}
    entries |= _separator_entries(model.separator) | _data_entries(model) | _report_entries(model)
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"cannot save to {os.fspath(path)!r}: it is not a regular file")
    try:
        _replace(target, entries)
    except OSError as error:
        error.filename = os.fspath(path)  # The caller has never heard of the draft.
        raise


def read(path: str | os.PathLike[str]) -> Record:
    """What `write` wrote, or InputError."""
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            with NpzFile(file, allow_pickle=False) as archive:
                foreign = "format" not in archive or str(archive["format"]) != FORMAT
                entries = _Entries({} if foreign else dict(archive))
        except Exception as error:  # Damage surfaces from zipfile and NumPy as a dozen types.
            raise InputError(
                f"{name} is not a qpsvm model, or is truncated or damaged: {error}"
            ) from error
    if foreign:
        raise InputError(f"{name} is not a qpsvm model: Record.save did not write this archive")
    try:
        version = entries.integer("version")
        if version == VERSION:
            return _read_model(entries)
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
    entries = _kernel_entries(separator.kernel) | {
        "coefficients": separator.coefficients,
        "offset": float(separator.offset),
        "norm": float(separator.norm),
        "largest": float(separator.largest),
    }
    if separator.explicit is not None:
        (_, origin), (centre, w, score) = separator.explicit
        entries |= {"origin": origin, "centre": centre, "w": w, "centre_score": float(score)}
    anchors = separator.anchors
    if not sparse.issparse(anchors):
        return entries | {"anchors": anchors}
    return entries | {
        "anchor_data": anchors.data,
        "anchor_indices": anchors.indices,
        "anchor_indptr": anchors.indptr,
    }


def _kernel_entries(kernel: Any) -> dict[str, Any]:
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


def _data_entries(model: Record) -> dict[str, Any]:
    if model.classes.dtype.hasobject:
        raise InputError(
            f"the labels {model.classes.tolist()!r} cannot be saved without pickle; "
            "use numbers, strings, booleans or NumPy dates"
        )
    names = np.array(model.feature_names or (), str)
    if tuple(names.tolist()) != (model.feature_names or ()):
        raise InputError("a feature name that ends in a null character cannot be saved")
    return {
        "classes": model.classes,
        "feature_names": names,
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


class _Entries(dict[str, Any]):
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


def _read_model(entries: _Entries) -> Record:
    count, width = entries.array("shape", "i", 2).tolist()
    names = tuple(entries.array("feature_names", "U", None).tolist())
    if len(names) not in (0, width):
        raise ValueError(f"it has {len(names)} 'feature_names' for {width} features")
    support, inside, C = (
        entries.rows("support", count),
        entries.rows("inside", count),
        entries.number("C"),
    )
    lower, upper = entries.array("margin_bounds", "f", None).tolist() or (None, None)
    compile_time, solve_time, polish_time = entries.finite("times", 3).tolist()
    return Record(
        separator=_read_separator(entries, width),
        classes=entries.array("classes", "biufmMSUV", 2),
        feature_names=names or None,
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
    )


def _read_separator(entries: _Entries, width: int) -> Separator:
    offset = float(entries.finite("offset"))
    if entries.text("kernel") == "linear":
        return Hyperplane(entries.finite("centre", width), entries.finite("w", width), offset)
    kernel, coefficients = _read_kernel(entries), entries.finite("coefficients", None)
    anchors = _read_anchors(entries, kernel, len(coefficients), width)
    norm, largest = entries.number("norm"), entries.number("largest")
    explicit = _read_lifted(entries, kernel, width) if "origin" in entries else None
    return Expansion(kernel, anchors, coefficients, offset, norm, largest, explicit)


def _read_lifted(entries: _Entries, kernel: Kernel, width: int) -> Lifted:
    count = feature_count(kernel, width)
    if count is None or not isinstance(kernel, Polynomial):
        raise ValueError("it has an 'origin', but its kernel has no list of features")
    centre, w = entries.finite("centre", count), entries.finite("w", count)
    plane = Hyperplane(centre, w, float(entries.finite("centre_score")))
    return Lifted(Monomials(kernel, entries.finite("origin", width + 1)), plane)


def _read_kernel(entries: _Entries) -> RBF | Polynomial | Precomputed:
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


def _read_anchors(entries: _Entries, kernel: object, count: int, width: int) -> Matrix:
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
