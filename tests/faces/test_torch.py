"""The layers, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpsvm
from tests.qp.problems import random_qp

torch = pytest.importorskip("torch")


def leaves(arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


def task(seed, n, d, gap):
    y = np.arange(n) % 2
    return np.random.default_rng(seed).standard_normal((n, d)) + gap * y[:, None] + 3, y


@pytest.mark.parametrize("stacked", ["", "q", "PqGhAb"])
def test_solve_qp_passes_gradcheck(stacked):
    data = random_qp(0, 4, 5, 1)
    arrays = [np.array([v, 1.1 * v]) if name in list(stacked) else v for name, v in data.items()]
    assert torch.autograd.gradcheck(qpsvm.torch.solve_qp, leaves(arrays))
    assert qpsvm.torch.solve_qp(*leaves(arrays)).shape == ((2, 4) if stacked else (4,))


def test_a_linear_program_with_plain_arguments_passes_gradcheck():
    def layer(G, lb):
        return qpsvm.torch.solve_qp(None, [-1, 1], G, np.array([4.0]), lb=lb)

    assert torch.autograd.gradcheck(layer, leaves([[[1.0, 2]], 0.5]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_solve_qp_keeps_the_dtype(dtype):
    arrays = leaves(random_qp(0).values(), dtype)
    wide = leaves(array.detach().double().numpy() for array in arrays)
    x, expected = qpsvm.torch.solve_qp(*arrays), qpsvm.torch.solve_qp(*wide)
    x.sum().backward(), expected.sum().backward()
    assert torch.equal(x, expected.to(dtype))
    assert all(torch.equal(a.grad, b.grad.to(dtype)) for a, b in zip(arrays, wide, strict=True))


@pytest.mark.parametrize(
    ("n", "d", "gap", "C"), [(12, 3, 4, None), (6, 9, 0, None), (14, 3, 1, 0.7), (8, 2, 1, 0.01)]
)
def test_max_margin_passes_gradcheck(n, d, gap, C):
    X, y = task(0, n, d, gap)
    w, b = qpsvm.torch.max_margin(torch.tensor(X), torch.tensor(y), C)
    model = qpsvm.solve(X, y, C=C)
    assert_allclose([*w, b], [*model.w, model.b])
    inputs = leaves([X] if C is None else [X, C])
    assert torch.autograd.gradcheck(lambda X, C=None: qpsvm.torch.max_margin(X, y, C), inputs)


@pytest.mark.parametrize("C", [0.5, [0.5, 2.0]])
def test_a_batch_of_tasks_passes_gradcheck(C):
    X, y = np.array([task(seed, 10, 3, 1)[0] for seed in range(2)]), np.arange(10) % 2
    assert torch.autograd.gradcheck(lambda X, C: qpsvm.torch.max_margin(X, y, C), leaves([X, C]))
    (narrow,) = leaves([X], torch.float32)
    w, b = qpsvm.torch.max_margin(narrow, np.array([y, 1 - y]), 1.0)
    (w.sum() + b.sum()).backward()
    assert (w.shape, b.shape, w.dtype, narrow.grad.dtype) == ((2, 3), (2,), *[torch.float32] * 2)


def test_a_problem_that_is_not_optimal_is_named():
    with pytest.raises(qpsvm.QPSVMError, match="problem 1 is infeasible"):
        qpsvm.torch.solve_qp(torch.eye(1), torch.ones(1), [[1]], [[1], [-1]], lb=0)
    with pytest.raises(qpsvm.NotSeparableError, match="problem 1 is infeasible"):
        qpsvm.torch.max_margin(torch.tensor([[[0.0], [1]], [[1], [1]]]), [0, 1])
    with pytest.raises(qpsvm.InputError, match="not symmetric"):
        qpsvm.torch.solve_qp(torch.ones(2, 2).triu(), torch.ones(2))
    with pytest.raises(qpsvm.InputError, match="y must have shape"):
        qpsvm.torch.max_margin(torch.ones(2, 3, 1), [0, 1])


def test_a_change_in_place_before_the_backward_pass_is_refused():
    P, (q,) = torch.eye(2, dtype=torch.float64), leaves([[1.0, 2]])
    x = qpsvm.torch.solve_qp(P, q)
    P *= 2
    with pytest.raises(RuntimeError, match="inplace"):
        x.sum().backward()
