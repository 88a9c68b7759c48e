"""QPs and the SVM as differentiable layers of PyTorch.

Solves run on the CPU in float64. Results come back in the caller's dtype and device.
"""

from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from qpsvm.arrays import Array
from qpsvm.dispatch.batch import solve_all
from qpsvm.dispatch.gradients import batch_gradients
from qpsvm.dispatch.problems import Problems
from qpsvm.errors import InputError, NotSeparableError, QPSVMError
from qpsvm.extras import require_extra
from qpsvm.qp.problem import NAMES
from qpsvm.qp.settings import Settings
from qpsvm.qp.status import Status
from qpsvm.svm.api import solve
from qpsvm.svm.fitted.model import Model
from qpsvm.svm.sensitivity import margin_gradients
from qpsvm.tolerances import LAYER_ASYMMETRY

if TYPE_CHECKING:
    torch: Any
else:
    torch = require_extra("torch", "torch")

__all__ = ["max_margin", "solve_qp"]


def solve_qp(
    P: Any,
    q: Any,
    G: Any = None,
    h: Any = None,
    A: Any = None,
    b: Any = None,
    lb: Any = None,
    ub: Any = None,
) -> Any:
    """The optimal x of one QP, or of a batch as `qpsvm.solve_qp_batch` reads it.

    Raises
    ------
    QPSVMError
        With the index and status of the first problem that is not optimal.
    """
    return _SolveQP.apply(P, q, G, h, A, b, lb, ub)


def max_margin(X: Any, y: Any, C: Any = None) -> tuple[Any, Any]:
    """The w and b of `qpsvm.solve`, differentiable in X and C.

    Parameters
    ----------
    X : (n, d) or (B, n, d) tensor
    y : (n,) or (B, n) labels
    C : None, a number, or a () or (B,) tensor
    """
    w, b = _MaxMargin.apply(X, y, C)
    return w, b


class _SolveQP(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *arguments: Any) -> Any:
        problems = Problems(tuple(map(_as_numpy, arguments)), LAYER_ASYMMETRY)
        context.batch = batch = solve_all(problems, Settings())
        for k, solution in batch._others.items():
            if solution.status is not Status.optimal:
                raise QPSVMError(f"problem {k} is {solution.status}. {solution.cause}".strip(". "))
        _save(context, arguments)
        return _as_tensor(np.array(batch.x if problems.stacked else batch.x[0]), arguments)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, dx: Any) -> tuple[Any, ...]:
        batch, needs = context.batch, context.needs_input_grad
        wanted = [name for name, needed in zip(NAMES, needs, strict=True) if needed]
        forces = _as_numpy(dx).reshape(batch.x.shape)
        found = batch_gradients(batch._problems, batch._points, {}, forces, wanted)
        return _as_gradients(context, found)


class _MaxMargin(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, X: Any, y: Any, C: Any) -> tuple[Any, Any]:
        rows = np.asarray(_as_numpy(X))
        if rows.ndim not in (2, 3):
            raise InputError(f"X must have shape (n, d) or (B, n, d), not {rows.shape}")
        leading, stack = rows.shape[:-2], rows if rows.ndim == 3 else rows[None]
        labels, costs = _each("y", y, rows.shape[:-1], 1), _each("C", C, leading, 0)
        tasks = zip(stack, labels, costs.tolist(), strict=True)
        models = [_solve_task(k, *task) for k, task in enumerate(tasks)]
        context.tasks = stack, labels, models
        _save(context, (X, y, C))
        w = np.array([model.w for model in models]).reshape(*leading, rows.shape[-1])
        b = np.array([model.b for model in models]).reshape(leading)
        return _as_tensor(w, [X]), _as_tensor(b, [X])

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, dw: Any, db: Any) -> tuple[Any, ...]:
        (stack, labels, models), (X, _, C) = context.tasks, context.saved_tensors
        dw, db = _as_numpy(dw).reshape(-1, stack.shape[2]), _as_numpy(db).reshape(-1)
        dX, dC = np.zeros(stack.shape), np.zeros(len(stack))
        for k, model in enumerate(models):
            dX[k], dC[k] = margin_gradients(model, stack[k], labels[k], dw[k], db[k])
        by_cost = None if C is None else (dC if C.ndim else dC.sum()).reshape(C.shape)
        return _as_gradients(context, (None if X is None else dX.reshape(X.shape), None, by_cost))


def _each(name: str, value: Any, shape: tuple[int, ...], own_axes: int) -> Array:
    """An entry for each problem, of a value that they may share."""
    array, own = np.asarray(_as_numpy(value)), shape[len(shape) - own_axes :]
    if array.shape not in (shape, own):
        raise InputError(f"{name} must have shape {shape} or {own}, not {array.shape}")
    return np.broadcast_to(array, shape if len(shape) > own_axes else (1, *shape))


def _solve_task(index: int, X: Array, y: Array, C: float | None) -> Model:
    try:
        return solve(X, y, C=C, progress=False)
    except QPSVMError as error:
        status = Status.infeasible if isinstance(error, NotSeparableError) else Status.inaccurate
        said = "invalid" if isinstance(error, InputError) else status
        error.args = (f"problem {index} is {said}: {error}",)
        raise


def _as_numpy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    dense = value.to_dense() if value.layout != torch.strided else value
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy(force=True)


def _as_tensor(array: Array, arguments: Any) -> Any:
    """In the widest dtype of the real tensors among `arguments`, on the first one's device."""
    real = [a for a in arguments if isinstance(a, torch.Tensor) and a.is_floating_point()]
    if not real:
        return torch.from_numpy(array)
    dtype = reduce(torch.promote_types, {tensor.dtype for tensor in real})
    return torch.from_numpy(array).to(real[0].device, dtype)


def _save(context: Any, arguments: tuple[Any, ...]) -> None:
    """The arrays share memory with these, so PyTorch must refuse a change made in place."""
    context.save_for_backward(*(a if isinstance(a, torch.Tensor) else None for a in arguments))


def _as_gradients(context: Any, arrays: Any) -> tuple[Any, ...]:
    parts = zip(context.needs_input_grad, arrays, context.saved_tensors, strict=True)
    return tuple(
        torch.as_tensor(array, dtype=like.dtype, device=like.device)
        if needed and array is not None
        else None
        for needed, array, like in parts
    )
