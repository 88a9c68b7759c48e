"""Solving the stress cases, and checking each answer without qpsvm's own certificate.

An answer carries its own proof: a separator and multipliers, or a witness. Small ones are checked
in rational arithmetic on the stored doubles, and the rest in extended precision.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

import qpsvm
from benchmarks.qp.rational import exact
from benchmarks.svm.stress_cases import Case, generate, outlying
from qpsvm.arrays import Array, Floats

TOL = 1e-8
# What float64 may cost, relative to the data's radius, and the most that this may excuse.
ROUNDING, MOST_ROUNDING = 2e-14, 2e-5
# No problem with a wider gap than this, relative to its radius, may end undecided.
DECIDABLE = 1e-7
_RATIONAL_ENTRIES = 48
_HAS_EXTENDED_PRECISION = np.finfo(np.longdouble).nmant >= 63


def run(backend: str, count: int, seed: int) -> Counter[str]:
    """How many cases end "right", "undecided", "wrong" or "crash". The last two are printed."""
    outcomes: Counter[str] = Counter()
    for index in range(count):
        name, outcome, detail = run_one(backend, seed, index)
        outcomes[outcome] += 1
        if outcome in ("wrong", "crash"):
            print(f"{backend}, seed {seed}, case {index} ({name}): {outcome}: {detail}")
    return outcomes


def run_one(backend: str, seed: int, index: int) -> tuple[str, str, str]:
    """A case's description, its outcome, and what was wrong."""
    name, case, X, options = draw(seed, index)
    try:
        model = qpsvm.solve(X, case.y, backend, **options)
    except qpsvm.NotSeparableError as verdict:
        fault = _judged(_witness_fault, case, verdict, options["fit_intercept"])
    except qpsvm.ConvergenceError as error:
        hard = "C" not in options and options["fit_intercept"]
        return (
            name,
            "wrong" if hard and _planted_gap(case.near) > DECIDABLE else "undecided",
            str(error),
        )
    except Exception as error:
        return name, "crash", repr(error)
    else:
        fault = _judged(_model_fault, case, model, options["fit_intercept"])
    return name, "wrong" if fault else "right", fault


def draw(seed: int, index: int) -> tuple[str, Case, Any, dict[str, Any]]:
    """A case, its X as it is passed, and options that send it down the various routes."""
    random = np.random.default_rng([seed, index])
    name, case = generate(random)
    options: dict[str, Any] = {"fit_intercept": random.random() > 0.1}
    if random.random() < 0.3:
        options["progress"] = lambda _: None  # Only the working-set loop reports any.
    if random.random() < 0.15:
        reach = _radius(case.X, options["fit_intercept"]) or 1.0
        options["C"], name = 10 ** random.uniform(-4, 8) / reach**2, f"{name}+soft"
    if random.random() < 0.01:  # Enough empty columns for the matrix-free route.
        normal = None if case.normal is None else np.pad(case.normal, (0, 1000))
        case = Case(np.pad(case.X, ((0, 0), (0, 1000))), case.y, normal)
        return f"{name}+padded", case, sparse.csr_array(case.X), options
    form = sparse.csr_array if random.random() < 0.05 else np.asarray
    if random.random() < 0.1 and _planted_gap(case) > 1e-3 and (case := outlying(random, case)).far:
        name += "+outlying"
    return name, case, form(case.X), options


def _radius(X: Floats, intercept: bool = True) -> float:
    return float(np.linalg.norm(X - (X[0] + (X - X[0]).mean(axis=0)) * intercept, axis=1).max())


def _planted_gap(case: Case) -> float:
    if case.normal is None:
        return 0.0
    along = (case.X - case.X[0]) @ (case.normal / np.linalg.norm(case.normal))
    return (along[case.y > 0].min() - along[case.y < 0].max()) / (_radius(case.X) or 1.0)


def _judged(find_fault: Callable[..., str], case: Case, answer: Any, intercept: bool) -> str:
    """Extended precision is quick, but coarser than a thin margin's bounds, so rationals decide."""
    is_quick = case.X.size > _RATIONAL_ENTRIES and _HAS_EXTENDED_PRECISION
    if is_quick and not find_fault(
        case, answer, intercept, partial(np.asarray, dtype=np.longdouble)
    ):
        return ""
    return find_fault(case, answer, intercept, _rational)


def _rational(values: Any) -> Array:
    return np.asarray(exact(np.asarray(values, float)), object)


def _pull(case: Case, weights: Floats, intercept: bool, precise: Any) -> tuple[Any, Any]:
    """Σα and ‖Σαyx‖², with the heavier class scaled down to balance the other."""
    rows = np.flatnonzero(weights)
    X, y, alpha = (precise(part[rows]) for part in (case.X, case.y, weights))
    if intercept:
        totals = [alpha[y == sign].sum() for sign in (-1, 1)]
        alpha = alpha * np.where(y < 0, min(totals) / totals[0], min(totals) / totals[1])
        X = X - X[alpha.argmax()]
    v = (alpha * y) @ X
    return alpha.sum(), v @ v


def _witness_fault(
    case: Case, verdict: qpsvm.NotSeparableError, intercept: bool, precise: Any
) -> str:
    total, squared = _pull(case, verdict.weights, intercept, precise)
    if verdict.weights.min() < 0 or abs(float(total) - 1 - intercept) > 1e-12:
        return "the weights are not convex"
    if len(verdict.indices) > case.X.shape[1] + 2:
        return f"the witness has {len(verdict.indices)} rows"
    if squared > (total * precise(verdict.margin_upper)) ** 2:
        return "the witness does not prove margin_upper"
    if verdict.margin_upper > ROUNDING * _radius(case.near.X, intercept) * case.X.shape[1] ** 0.5:
        return f"margin_upper {verdict.margin_upper:.1e} is more than rounding"
    return ""


def _model_fault(case: Case, model: qpsvm.Model, intercept: bool, precise: Any) -> str:
    X, y, w, centre, offset = (
        precise(part) for part in (case.X, case.y, model.w, model.centre, model.centre_score)
    )
    scores = y * ((X - centre) @ w + offset)
    total, squared = _pull(case, model.alpha, intercept, precise)
    allowed = TOL + min(ROUNDING * _radius(case.near.X, intercept) / model.margin, MOST_ROUNDING)
    if model.alpha.min() < 0 or model.alpha.max() > (model.C or np.inf):
        return "a multiplier is out of bounds"
    if model.C is not None:
        primal = w @ w / 2 + precise(model.C) * np.maximum(1 - scores, 0).sum()
        gap = float((primal - total + squared / 2) / primal)
        return f"the duality gap is {gap:.1e}" if gap > allowed else ""
    lowest, bounds = scores.min(), model.certificate
    gap = 1 - float(lowest**2 * total**2 / (w @ w * squared)) ** 0.5
    if gap > allowed or abs(float(lowest) - 1) > allowed:
        return f"the gap is {gap:.1e} and the lowest score {float(lowest)}"
    lower, upper = (precise(b) for b in (bounds.margin_lower, bounds.margin_upper))
    if lower**2 * (w @ w) > lowest**2 or (upper * total) ** 2 < squared:
        return "the certificate's bounds are not proved"
    return ""
