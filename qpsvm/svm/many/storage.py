"""A bundle's entries in a saved file. docs/saved-models.md defines them."""

from dataclasses import replace
from typing import Any

import numpy as np

from qpsvm.arrays import Array
from qpsvm.svm.fitted.storage import (
    Entries,
    anchor_entries,
    first_feature_entries,
    kernel_entries,
    label_entries,
    lifted_entries,
    read_anchors,
    read_data,
    read_first_feature,
    read_lifted,
    read_saved_kernel,
)
from qpsvm.svm.many.bundle import Bundle, support_of
from qpsvm.svm.many.groups import FACTOR, NUMBERS, OFFSET, POLISH_PIVOTS, STEPS

_PLAIN = "loss", "starts", "rows", "signed_alpha", "slack", "on_margin", "numbers", "Cs", "words"
_LIFTED = "origin", "centre", "w", "centre_score"


def bundle_entries(bundle: Bundle, classes: Array) -> dict[str, Any]:
    """Everything in it, with its labels."""
    entries = label_entries(classes, bundle.feature_names) | {"shape": np.array(bundle.shape)}
    entries |= {name: getattr(bundle, name) for name in _PLAIN}
    entries |= first_feature_entries(bundle.first_feature)
    if bundle.kernel is None:
        centres = {"centres": bundle.centres, "centre_of": bundle.centre_of}
        if bundle.support_sizes is not None:
            entries["support_sizes"] = bundle.support_sizes
        return entries | centres | {"kernel": "linear", "normals": bundle.vectors}
    if lifted := [lifted_entries(each) for each in bundle.lifted.values()]:
        entries |= {name: np.array([each[name] for each in lifted]) for name in _LIFTED}
        entries["lifted"] = np.array(list(bundle.lifted))
    return entries | kernel_entries(bundle.kernel) | anchor_entries(bundle.vectors)


def read_bundle(entries: Entries, count: int) -> Bundle:
    """The reverse, for `count` models. Raises ValueError if anything is amiss."""
    return replace(_read_models(entries, count), first_feature=read_first_feature(entries))


def _read_models(entries: Entries, count: int) -> Bundle:
    shape, names, loss = read_data(entries)
    rows = entries.rows("rows", shape[0])
    starts = entries.rows("starts", len(rows) + 1, count + 1)
    if (np.diff(starts) < 0).any() or (starts[0], starts[-1]) != (0, len(rows)):
        raise ValueError("its 'starts' do not divide its 'rows'")
    numbers = entries.array("numbers", "f", count, NUMBERS).astype(float)
    if not np.isfinite(numbers[:, [OFFSET, FACTOR, STEPS, POLISH_PIVOTS]]).all():
        raise ValueError("its 'numbers' are not finite")
    signed, slack = (entries.finite(name, len(rows)) for name in ("signed_alpha", "slack"))
    lists = starts, rows, signed, slack, entries.array("on_margin", "b", len(rows))
    tables = numbers, entries.array("Cs", "f", count), entries.array("words", "U", count, 3)
    if entries.text("kernel") == "linear":
        centres = entries.finite("centres", None, shape[1])
        centre_of = entries.rows("centre_of", len(centres), count)
        normals = entries.finite("normals", count, shape[1])
        sizes = entries.array("support_sizes", "i", count) if "support_sizes" in entries else None
        planes = normals, centres, centre_of
        return Bundle(None, loss, shape, names, *lists, *tables, *planes, support_sizes=sizes)
    kernel, lifted = read_saved_kernel(entries), {}
    anchors = read_anchors(entries, kernel, len(support_of(rows, signed)), shape[1])
    for k, t in enumerate(entries.rows("lifted", count).tolist() if "lifted" in entries else ()):
        stacked = {name: np.atleast_1d(entries.get(name, ())) for name in _LIFTED}
        own = Entries(
            {name: np.asarray(part[k]) for name, part in stacked.items() if k < len(part)}
        )
        lifted[t] = read_lifted(own, kernel, shape[1])
    unused = np.zeros((0, 0)), np.zeros(count, np.int64)
    return Bundle(kernel, loss, shape, names, *lists, *tables, anchors, *unused, lifted)
