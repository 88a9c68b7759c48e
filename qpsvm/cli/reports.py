"""Outcomes as JSON and as text."""

import json
import math
import sys
from typing import Any

from qpsvm.errors import NotSeparableError
from qpsvm.text import printable

Report = dict[str, Any]

_VALUES_SHOWN = 12


def tell(message: str) -> None:
    """Write a message to standard error."""
    print("qpsvm:", printable(message, "\n"), file=sys.stderr)


def model_report(model: Any) -> Report:
    """A two-class model in full, or the main figures of each model in one of many classes."""
    first = getattr(model, "models", [model])[0]
    facts = {"rows": first.shape[0], "features": first.shape[1], "classes": model.classes.tolist()}
    facts |= {"C": first.C, "loss": first.loss}
    if first is not model:
        models = [
            {"classes": each.classes.tolist(), "margin": each.margin, "objective": each.objective}
            | {"certificate": each.certificate._asdict()}
            for each in model.models
        ]
        return facts | {"support": model.bundle.support.tolist(), "models": models}
    return facts | {
        "margin": model.margin,
        "width": model.width,
        "objective": model.objective,
        "w": model.w.tolist() if model.kernel is None else None,
        "b": model.b,
        "support": model.support.tolist(),
        "support_alpha": model.support_alpha.tolist(),
        "certificate": model.certificate._asdict(),
        "info": model.info._asdict(),
    }


def witness_report(witness: NotSeparableError) -> Report:
    """The proof that there is no hard margin."""
    return {
        "indices": witness.indices.tolist(),
        "weights": witness.weights[witness.indices].tolist(),
        "point": None if witness.point is None else witness.point.tolist(),
        "margin_upper": witness.margin_upper,
    }


def as_json(report: Report) -> str:
    """One line of ASCII."""
    return json.dumps(_without_infinities(report), default=str)


def _without_infinities(value: Any) -> Any:
    """JSON has no infinity, which is the margin when w = 0."""
    if isinstance(value, list):
        return list(map(_without_infinities, value))
    if isinstance(value, dict):
        return {key: _without_infinities(entry) for key, entry in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def summary(model: Any, search: Report) -> str:
    """A model as lines of text, and then any cross-validation that chose it."""
    first = getattr(model, "models", [model])[0]
    classes = (
        " and ".join(map(repr, model.classes.tolist())) if first is model else listed(model.classes)
    )
    kind = "hard margin" if first.C is None else f"soft margin with C = {first.C:g}"
    kind += " on the squared hinge" * (first.C is not None and first.loss != "hinge")
    lines = {
        "data": f"{first.shape[0]} rows, {first.shape[1]} features, classes {classes}",
        "problem": f"{kind}, {first.kernel or 'linear'}",
    }
    lines |= _two_classes(model) if first is model else _many_classes(model)
    if search:
        for each in search["tried"] * (len(search["tried"]) > 1):
            lines[f"C = {each['C']:g} "] = f"{each['accuracy']:.4%}"
        lines["accuracy"] = f"{search['accuracy']:.4%} over {search['folds']} folds"
    return "\n".join(f"{name:<13}{printable(text)}" for name, text in lines.items())


def _many_classes(model: Any) -> dict[str, str]:
    proofs, support = [each.certificate for each in model.models], model.bundle.support
    gap, violation = max(each.gap for each in proofs), max(each.violation for each in proofs)
    return {
        "models": f"{len(proofs)}, one for each pair of the {len(model.classes)} classes",
        "margin": f"{min(each.margin for each in model.models):.10g} at the narrowest",
        "support": f"{len(support)} rows: {listed(support)}",
        "certificate": f"gap {gap:.1e}, violation {violation:.1e} at the worst",
    }


def _two_classes(model: Any) -> dict[str, str]:
    certificate = model.certificate
    lines = {
        "margin": f"{model.margin:.10g} (street width {model.width:.10g})",
        "objective": f"{model.objective:.10g}",
        "w": listed(model.w, ".6g") if model.kernel is None else "in feature space",
        "b": f"{model.b:.10g}",
        "support": f"{len(model.support)} rows: {listed(model.support, 'd')}",
        "certificate": f"gap {certificate.gap:.1e}, violation {certificate.violation:.1e}",
    }
    if certificate.margin_lower is not None:
        lines["proved"] = (
            f"{certificate.margin_lower!r} <= best margin <= {certificate.margin_upper!r}"
        )
    info = model.info
    lines["backend"] = (
        f"{info.backend}, {info.iterations} iterations, {info.polish_pivots} polish pivots"
    )
    return lines


def listed(values: Any, spec: str = "") -> str:
    """The first few of an array's values."""
    shown = ", ".join(format(v, spec) if spec else repr(v) for v in values[:_VALUES_SHOWN].tolist())
    return shown + ", ..." * (len(values) > _VALUES_SHOWN)
