"""Checking the arguments of `solve` other than the data."""

import math
from numbers import Real
from typing import Any

import numpy as np

from qpsvm.arrays import Array, Floats, Signs
from qpsvm.errors import InputError
from qpsvm.qp.settings import Settings
from qpsvm.svm.data.inputs import read_flag, read_weights
from qpsvm.svm.fitted.kernels import Kernel, Precomputed
from qpsvm.svm.fitted.model import Model, check_features
from qpsvm.svm.fitted.record import LOSSES, Facts
from qpsvm.svm.losses.survey import Guess
from qpsvm.svm.solving.backend import ExternalSolver
from qpsvm.svm.solving.own import ActiveSetSolver
from qpsvm.svm.working_set import Solver
from qpsvm.tolerances import CLEARLY_OFF_MARGIN

OWN_BACKENDS = ("auto", "active_set")


def read_backend(backend: Any, polish: Any, settings: Settings) -> Solver:
    """The solver for a backend's name or object."""
    polish = read_flag("polish", polish)
    if isinstance(backend, str) and backend in OWN_BACKENDS:
        for option in settings.options:
            raise InputError(f"unknown option {option!r}: the active_set backend has none")
        return ActiveSetSolver()
    from qpsvm.backends.registry import resolve_backend

    return ExternalSolver(*resolve_backend(backend), polish)


def read_cost(C: Any) -> float | None:
    """C, or None for the hard margin."""
    if C is None:
        return None
    if not isinstance(C, Real) or not float(C) > 0:
        raise InputError(f"C must be a positive number, or None for the hard margin, not {C!r}")
    return float(C) if float(C) < math.inf else None


def read_loss(loss: Any) -> str:
    """One of LOSSES."""
    if not isinstance(loss, str) or loss not in LOSSES:
        raise InputError(f'loss must be "hinge" or "squared_hinge", not {loss!r}')
    return loss


def read_budget(cache_size: Any) -> float:
    """Bytes, from megabytes."""
    if not isinstance(cache_size, Real) or not 0 < float(cache_size) < math.inf:
        raise InputError(f"cache_size must be a positive number of MB, not {cache_size!r}")
    return 1e6 * float(cache_size)


def read_costs(
    classes: Array, signs: Signs, C: float | None, sample_weight: Any
) -> tuple[Signs, Floats | None]:
    """The signs, copied with 0 for any rows of no weight, and a soft margin's cost by row."""
    if sample_weight is None:
        return signs, None if C is None else np.full(len(signs), C)
    weights = read_weights(sample_weight, len(signs))
    if C is not None and not math.isfinite(C * float(weights[weights.argmax()])):
        raise InputError("C × sample_weight overflows; use C=None for the hard margin")
    costs = None if C is None else C * weights
    if np.count_nonzero(counted := weights if costs is None else costs) == len(signs):
        return signs, costs
    signs = signs * (counted > 0)
    for label, sign in zip(classes.tolist(), (-1, 1), strict=True):
        if sign not in signs:
            raise weightless_error(label)
    return signs, costs


def weightless_error(label: Any) -> InputError:
    """The refusal of a class that is one of only two, and has no weight."""
    return InputError(f"the class {label!r} has no weight: its weights are all zero")


def read_warm_start(model: Any, facts: Facts, kernel: Kernel | None) -> Guess:
    """An earlier model as a guess, with multipliers such that those at its C are at this one."""
    _, names, (count, width), C = facts
    if not isinstance(model, Model):
        raise InputError(f"warm_start must be a Model, not {type(model).__name__}")
    if _kind(model.kernel) != _kind(kernel):
        raise InputError(f"warm_start is {_kind(model.kernel)}, but this solve is {_kind(kernel)}")
    # A precomputed matrix gains a column with each row.
    if not isinstance(kernel, Precomputed) or width < model.shape[1]:
        check_features(model, width, names, "for this warm_start, X")
    model = model.without_rows()
    rows, alpha, free = model.support, model.support_alpha, len(model.support)
    if model.shape[0] > count:
        rows, alpha = rows[rows < count], alpha[rows < count]
    if C and model.C and model.C != C:
        alpha = alpha / model.C * C
    if len(model.inside):  # Rows with slack are not free, but a tiny one may be rounding.
        free -= int(np.count_nonzero(model.inside_slack > CLEARLY_OFF_MARGIN))
    return Guess(model.separator, rows, alpha, free)


def _kind(kernel: Kernel | None) -> str:
    if kernel is None:
        return "linear"
    return "on a precomputed kernel" if isinstance(kernel, Precomputed) else "on a kernel function"
