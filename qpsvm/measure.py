"""Timing a solver, and judging its answer by what it achieves, without the certificate's code."""

import math
import sys
from collections.abc import Callable
from time import perf_counter, process_time, sleep
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.compiled.jit import recorded_compiling
from qpsvm.errors import ConvergenceError, InputError, NotSeparableError
from qpsvm.svm.fitted.kernels import Kernel, anchors_of, kernel_product
from qpsvm.svm.fitted.model import Model
from qpsvm.threads import blocks

_ROUNDS = 5
# A call that a time limit cuts short may leave more to compile in the next one.
_MAX_COLD_CALLS = 5
# Shorter calls are timed in a loop, so that the clock's own cost does not count.
_SHORTEST_ROUND = 1e-3
_NAP, _MAX_NAPS = 0.01, 30
_BLOCK_VALUES = 1 << 17


class Timing(NamedTuple):
    """The seconds per call in each warm round, and what the call returned or raised."""

    rounds: list[float]
    result: Any


class Answer(NamedTuple):
    """The classifier weights·(x − centre) + offset, or Σ weightsᵢ K(x, X[supportᵢ]) + offset."""

    weights: Floats
    offset: float
    centre: Floats | None = None
    support: Indices | None = None


def timed(
    call: Callable[[], Any],
    at_least: float,
    at_most: float,
    before_round: Callable[[int], None] = lambda finished: None,
) -> Timing:
    """Time `call` in a warm, quiet process.

    Parameters
    ----------
    call : callable
        An exception from it is a result like any other.
    at_least, at_most : float
        Five rounds run, and more to fill `at_least` seconds, but only the first may be expected
        to end after `at_most`. A call that imports or compiles anything is not a round.
    before_round : callable
        Runs off the clock, and is given the number of rounds so far.
    """
    wait_for_idle_threads()
    for _ in range(_MAX_COLD_CALLS):
        before_round(0)
        modules = len(sys.modules)
        with recorded_compiling() as compiling:
            spent, result = _round(call, 1)
        if len(sys.modules) == modules and not compiling.buffer:
            break
    rounds = [spent]
    while (len(rounds) < _ROUNDS or spent < at_least) and spent + rounds[-1] <= at_most:
        loops = math.ceil(_SHORTEST_ROUND / max(rounds[-1], 1e-7))
        before_round(len(rounds))
        seconds, _ = _round(call, loops)
        rounds.append(seconds / loops)
        spent += seconds
    return Timing(rounds, result)


def _round(call: Callable[[], Any], loops: int) -> tuple[float, Any]:
    began = perf_counter()
    for _ in range(loops):
        try:
            result = call()
        except Exception as error:
            # A traceback would keep the call's arrays alive.
            result = error.with_traceback(None)
    return perf_counter() - began, result


def wait_for_idle_threads() -> None:
    """Wait briefly for this process's thread pools, which spin after use, to fall asleep."""
    for _ in range(_MAX_NAPS):
        used = process_time()
        sleep(_NAP)
        if process_time() - used < _NAP / 4:
            return


def outcome_of(timing: Timing, time_limit: float | None) -> str:
    """One of "solved", "inseparable", "timeout", "refused" and "failed"."""
    result = timing.result
    if isinstance(result, NotSeparableError):
        return "inseparable"
    if isinstance(result, ConvergenceError) and timing.rounds[0] >= (time_limit or math.inf):
        return "timeout"
    if isinstance(result, InputError):
        return "refused"
    return "failed" if isinstance(result, Exception) else "solved"


def answer_of(model: Model) -> Answer:
    """The numbers that define a model's decision function."""
    if model.kernel is None:
        return Answer(model.w, model.centre_score, model.centre)
    expansion: Any = model.separator
    return Answer(expansion.coefficients, model.b, support=model.support)


def proved_bound(model: Model) -> float:
    """The widest margin, or with C the lowest objective, that a model's certificate leaves open."""
    upper = model.certificate.margin_upper
    return model.objective * (1 - max(model.certificate.gap, 0.0)) if upper is None else upper


def achieved(
    answer: Answer,
    X: Matrix,
    signs: Array,
    costs: float | Floats | None = None,
    kernel: Kernel | None = None,
) -> float:
    """The margin that `answer` achieves or, given the costs of slack, its soft objective.

    The margin is negative if a row is on the wrong side. Rows of sign 0 are left out.
    """
    with np.errstate(all="ignore"):
        products, squared_norm = _products(answer, X, kernel)
        scores = signs * (products + answer.offset)
        if costs is None:
            value = scores[signs != 0].min() / np.sqrt(squared_norm)
            return float(value) if np.isfinite(value) else -math.inf
        value = squared_norm / 2 + (costs * np.maximum(1 - scores, 0.0))[signs != 0].sum()
    return float(value) if np.isfinite(value) else math.inf


def _products(answer: Answer, X: Matrix, kernel: Kernel | None) -> tuple[Floats, float]:
    """Each row's inner product with w, and w's with itself."""
    weights = answer.weights
    if kernel is not None and answer.support is not None:
        products = kernel_product(kernel, X, anchors_of(kernel, X, answer.support), weights)
        return products, float(weights @ products[answer.support])
    centre = np.zeros(len(weights)) if answer.centre is None else answer.centre
    if sparse.issparse(X):
        products = X @ weights - centre @ weights
    else:
        parts = blocks(len(X), _BLOCK_VALUES // len(weights))
        products = np.concatenate([(X[part] - centre) @ weights for part in parts])
    return products, float(weights @ weights)


def shortfall(value: float, optimum: float, soft: bool) -> float:
    """The relative distance of a margin or objective from the optimum. Negative beats it."""
    return (value - optimum if soft else optimum - value) / abs(optimum)


def format_seconds(seconds: float) -> str:
    """A time to three digits, in µs, ms or s."""
    rounded = float(f"{seconds:.3g}")
    scale, unit = (1, "s") if rounded >= 1 else (1e3, "ms") if rounded >= 1e-3 else (1e6, "µs")
    return f"{rounded * scale:g} {unit}"
