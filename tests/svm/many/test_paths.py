"""Paths and leave-one-out, against a solve for each."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpsvm
from benchmarks.workloads import overlapping, separable
from tests.svm.checks import assert_close

each_kernel = pytest.mark.parametrize("kernel", [None, qpsvm.RBF(0.3)])
each_loss = pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])


@each_loss
@each_kernel
@pytest.mark.parametrize("count", [80, 3500])
def test_a_path_is_in_the_order_given(count, kernel, loss):
    X, y = overlapping(count, 3)
    Cs, options = [3, 0.01, 30, 3, 0.2], {"kernel": kernel, "loss": loss}
    for C, model in zip(Cs, qpsvm.solve_path(X, y, Cs, **options), strict=True):
        single = qpsvm.solve(X, y, C=C, **options)
        assert (model.C, model.objective) == (C, pytest.approx(single.objective, rel=1e-9))
        assert_close(model.decision_function(X), single.decision_function(X), 1e-6)


def test_a_path_may_end_in_the_hard_margin():
    X, y = separable(60, 3)
    assert_close(qpsvm.solve_path(X, y, [1, None])[1].w, qpsvm.solve(X, y).w)


@each_loss
@each_kernel
@pytest.mark.parametrize(("width", "C"), [(2, 1e-3), (2, 0.05), (3, 5), (90, 1), (90, None)])
@pytest.mark.parametrize("intercept", [True, False])
def test_each_row_is_left_out_exactly(width, C, kernel, loss, intercept):
    X, y = overlapping(30, width)
    options = {"C": C, "kernel": kernel, "loss": loss, "fit_intercept": intercept}
    refits = (qpsvm.solve(np.delete(X, i, 0), np.delete(y, i), **options) for i in range(len(y)))
    expected = [model.decision_function(X[[i]])[0] for i, model in enumerate(refits)]
    assert_allclose(qpsvm.leave_one_out(X, y, **options), expected, atol=1e-7)


def test_bad_arguments_are_named():
    X, y = overlapping(10, 2)
    for Cs in [], 1.0, [1, -1]:
        with pytest.raises(qpsvm.InputError, match="C"):
            qpsvm.solve_path(X, y, Cs)
    with pytest.raises(qpsvm.InputError, match="only one row"):
        qpsvm.leave_one_out(X, np.arange(10) == 3, C=1)
