"""Turning a suspicion that the classes overlap into a proof."""

import numpy as np
from scipy import sparse

from qpsvm.activeset.dual import pivot_from
from qpsvm.activeset.state import Dual
from qpsvm.arrays import Floats, Indices
from qpsvm.errors import NotSeparableError
from qpsvm.memory import fits_in_memory
from qpsvm.qp.exact.null import cleaned
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.data.source import Rows
from qpsvm.svm.fitted.hyperplane import dense, weighted_sum
from qpsvm.svm.proof.checker import DualEvidence, balance_classes, means_coincide, weigh
from qpsvm.svm.proof.kernel_witness import kernel_witness
from qpsvm.svm.spaces.kernel import KernelSpace
from qpsvm.svm.spaces.linear import LinearSpace
from qpsvm.tolerances import NEGLIGIBLE_COEFFICIENT, SCORE_LEEWAY

Space = LinearSpace | KernelSpace

_ROWS_NAMED = 12


def find_witness(
    space: Space, rows: Indices, weights: Floats, settings: Settings
) -> NotSeparableError | None:
    """The verdict that some of `rows` prove, if any do. `weights` is a ray, or is near one."""
    suspects = weights > NEGLIGIBLE_COEFFICIENT * weights.sum()
    if isinstance(space, KernelSpace):
        witness = kernel_witness(space, rows, np.where(suspects, weights, 0.0))
        return witness and _verdict(space, *witness[:2], None, witness[2])
    found = _verified(space, rows[suspects], weights[suspects], settings)
    # Multipliers that have run away span so many orders that even the least of them count.
    if found is None and (weights[~suspects] > 0).any():
        found = _verified(space, rows[weights > 0], weights[weights > 0], settings)
    # Separability, unlike the margin, survives scaling each feature, which may be all it needs.
    for group in (rows[suspects], rows):
        if found is None and len(group):
            ray = _equilibrated_ray(space.source.fetch(group), space.intercept, settings)
            found = _verified(space, group[ray > 0], ray[ray > 0], settings)
    return found


def _verified(
    space: LinearSpace, rows: Indices, weights: Floats, settings: Settings
) -> NotSeparableError | None:
    """The verdict from these weights, or from cleaner ones."""
    intercept, width = space.intercept, space.source.shape[1]
    if not 0 < len(rows) <= width + 1 + intercept:
        return None
    fetched = space.source.fetch(rows)
    if (block := _dense_block(fetched)) is None:
        return None
    # From a far row, all the others would look alike.
    centre = block[weights.argmax()] * intercept
    equations = (
        np.vstack([(block - centre).T, np.ones((int(intercept), len(rows)))]) * fetched.signs
    )
    coefficients, scratch = np.empty(len(rows)), np.empty((2, len(rows)))
    for guess in cleaned(weights, np.ones(len(rows)), lambda _, __: equations, settings.deadline):
        total = balance_classes(guess, fetched.signs, intercept, coefficients)
        centre = block[guess.argmax()] * intercept
        if means_coincide(block, np.arange(len(rows)), coefficients, centre, scratch):
            used, X = np.flatnonzero(coefficients), fetched.X
            at, signed = fetched.at[used], coefficients[used] / total
            origin = dense(X[fetched.at[[guess.argmax()]]])[0] * intercept
            v, terms = weighted_sum(X, at, signed, origin)
            point = origin + weighted_sum(X, at, abs(signed), origin)[0] if intercept else None
            margin_upper = DualEvidence(*weigh(1.0, v, terms, v, 0.0)).longest
            return _verdict(space, rows[used], abs(signed), point, margin_upper)
    return None


def _dense_block(fetched: Rows) -> Floats | None:
    """The rows without the columns that are empty in all, if there is room to work on them."""
    block = fetched.gathered()
    if sparse.issparse(block):
        block = block[:, np.union1d(block.indices, [0])]
    return dense(block) if fits_in_memory(48 * block.shape[0] * block.shape[1]) else None


def _equilibrated_ray(fetched: Rows, intercept: bool, settings: Settings) -> Floats:
    """A ray for these rows with each feature scaled to a size of 1, or zeros if there is none."""
    count = len(fetched.at)
    if (block := _dense_block(fetched)) is None:
        return np.zeros(count)
    block = block - np.median(block, axis=0) if intercept else block
    sizes = np.sort(np.where(block != 0, np.abs(block), np.inf), axis=0)
    # A far row must set no feature's scale, and is itself scaled down.
    typical = sizes[np.count_nonzero(block, axis=0) // 2, np.arange(block.shape[1])]
    block = np.column_stack([block / typical, np.ones((count, int(intercept)))])
    shrinks = 1 / np.maximum(np.abs(block).max(axis=1), 1.0)
    rows = dense(block * (shrinks * fetched.signs)[:, None])
    bounds = np.zeros(count), np.full(count, np.inf)
    dual = Dual(rows, np.ones(count), *bounds, intercept * rows[:, -1], SCORE_LEEWAY)
    result = pivot_from(dual, settings._replace(max_iter=None), None)
    return shrinks * result.multipliers if result.status == Status.infeasible else np.zeros(count)


def _verdict(
    space: Space, rows: Indices, shares: Floats, point: Floats | None, margin_upper: float
) -> NotSeparableError:
    space.source.check_finite()  # Bad input comes before any verdict.
    named = ", ".join(map(str, rows[:_ROWS_NAMED]))
    named += f" and {len(rows) - _ROWS_NAMED} more" * (len(rows) > _ROWS_NAMED)
    linear = isinstance(space, LinearSpace)
    finding = (
        f"the classes' convex hulls meet, as rows {named} show"
        if space.intercept
        else f"no separator passes through the origin, as rows {named} show"
    )
    message = (
        f"the data is not separable{'' if linear else ' with this kernel'}: {finding} "
        f"(any margin is below {margin_upper:.1e}). Check those rows' labels, "
        f"or pass C for a soft margin{', or a kernel' * linear}."
    )
    weights = shares * (1 + space.intercept)
    return NotSeparableError(message, rows, weights, space.source.shape[0], point, margin_upper)
