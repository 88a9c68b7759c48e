"""Each fault is refused by name."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import qpsvm
from tests.svm.checks import XOR, dense, every_backend, every_shape, problem

X, Y = [[0.0, 1], [1, 0], [3, 3]], [0, 0, 1]
DATES = [datetime.date(2020, 1, day) for day in (1, 2, 3)]


@pytest.mark.parametrize("call", [qpsvm.solve, qpsvm.is_separable, qpsvm.compile_qp])
@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([[0, 1], [1, np.nan], [3, 3]], Y, "NaN.* row 1, column 1"),
        ([[0, 1], [1, 0], [-np.inf, 3]], Y, "infinity at row 2, column 0"),
        ([[0, None], [1, 0], [3, 3]], Y, "missing.* row 0, column 1"),
        (np.ma.masked_equal(X, 3), Y, "missing.* row 2, column 0"),
        (pd.DataFrame({"a": [1, None, 3]}, dtype="Int64"), Y, "missing.* row 1"),
        (pl.DataFrame({"a": [1, None, 3]}), Y, "missing.* row 1"),
        (pd.DataFrame({"a": [1, 2, 3], "city": list("xyz")}), Y, "'city'.*non-numeric"),
        (pl.DataFrame({"a": [1, 2, 3], "city": list("xyz")}), Y, "'city'.*non-numeric"),
        (pl.DataFrame({"a": [1, 2, 3], "day": DATES}), Y, "'day'.*non-numeric"),
        (pd.DataFrame({"a": [1, 2, 3], "day": pd.to_datetime(DATES)}), Y, "'day'.*non-numeric"),
        ([["1"], ["2"], ["3"]], Y, "non-numeric"),
        (np.array(X) + 1j, Y, "complex"),
        (sparse.csr_array(np.array(X) + 1j), Y, "complex"),
        ([[0, 1], [1], [3, 3]], Y, "rectangular"),
        ([0, 1, 3], Y, "2-D.*reshape"),
        (np.ones((3, 2, 2)), Y, "2-D"),
        (None, Y, "2-D"),
        ([], [], "empty"),
        (np.ones((0, 2)), [], "empty"),
        (np.ones((3, 0)), Y, "no features"),
        (X, [0, 1], "3 rows but y has 2"),
        (X, None, "y must be a vector"),
        (X, np.eye(3), "y must be a vector"),
        (X, [1, 1, 1], "one class"),
        (X, [0, 1, 2], "3 classes.*MaxMarginClassifier"),
        (X, [0, np.nan, 1], "missing label.* row 1"),
        (X, [0, 0, np.nan], "missing label.* row 2"),
        (X, ["a", "a", np.nan], "missing label.* row 2"),
        (X, ["a", None, "b"], "missing label.* row 1"),
        (X, pd.Series([True, None, False], dtype="boolean"), "missing label.* row 1"),
        (X, pl.Series(["a", "a", None]), "missing label.* row 2"),
        (X, ["a", "a", 1], "cannot be sorted"),
        (X, [1j, 1j, 2j], "complex"),
    ],
)
def test_bad_data(call, rows, labels, message):
    with pytest.raises(qpsvm.InputError, match=message):
        call(rows, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "gurobi"}, "'gurobi'.*active_set.*osqp"),
        ({"backend": None}, "backend must be"),
        ({"backend_options": {"speed": 1}}, "speed"),
        ({"backend": "osqp", "backend_options": {"speed": 1}}, "speed"),
        ({"backend": "clarabel", "backend_options": {"speed": 1}}, "speed"),
        ({"backend": "cvxpy", "backend_options": {"speed": 1}}, "speed"),
        ({"backend": "cvxpy", "backend_options": {"solver": "NONE"}}, "NONE"),
        ({"backend_options": "fast"}, "backend_options"),
        *(({"C": C}, "C must be") for C in (0, -1, np.nan, -np.inf, "1", [1])),
        *(({"tol": tol}, "tol must be") for tol in (-1, 1, np.nan, None)),
        *(({"max_iter": limit}, "max_iter") for limit in (-1, 1.5)),
        *(({"time_limit": limit}, "time_limit") for limit in (-1, np.nan, "1")),
        ({"polish": "no"}, "polish"),
        ({"fit_intercept": None}, "fit_intercept"),
        ({"progress": "yes"}, "progress"),
        ({"warm_start": [1, 2]}, "warm_start must be a Model"),
        ({"kernel": "gaussian"}, r"RBF\(gamma\)"),
        ({"kernel": qpsvm.RBF}, r"RBF\(gamma\)"),
        ({"kernel": "precomputed"}, "square"),
        ({"sample_weight": [1, 1]}, "sample_weight must have shape"),
        ({"sample_weight": [1, -1, 1]}, "negative.*row 1"),
        ({"sample_weight": [1, 1, np.nan]}, "finite.*row 2"),
        ({"sample_weight": [1, 1, 0], "C": 1}, "class 1 has no weight"),
        ({"sample_weight": [1, 1, 1e200], "C": 1e200}, "overflows"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(qpsvm.InputError, match=message):
        qpsvm.solve(X, Y, **options)


@every_shape
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "options",
    [{}, {"C": 1}, {"kernel": qpsvm.RBF(0.1)}, {"backend": "clarabel"}, {"max_iter": 1}],
    ids=lambda options: next(iter(options), "plain"),
)
def test_one_bad_value_is_found_on_every_route(shape, value, options):
    rows, labels = problem(shape)
    spoilt, row = dense(rows).copy(), len(labels) - 7
    spoilt[row, 2] = value
    spoilt = sparse.csr_array(spoilt) if sparse.issparse(rows) else spoilt
    with pytest.raises(qpsvm.InputError, match=f"row {row}, column 2"):
        qpsvm.solve(spoilt, labels, **options)


@every_backend
def test_bad_input_comes_before_a_verdict(backend):
    rows, labels = problem("tall_overlap")
    with pytest.raises(qpsvm.InputError, match="row 12345"):
        qpsvm.solve(np.where(rows == rows[12345, 1], np.nan, rows), labels, backend)


@pytest.mark.parametrize("kernel", [None, qpsvm.RBF(1.0)])
def test_predictions_refuse_what_is_not_finite(kernel):
    with pytest.raises(qpsvm.InputError, match="infinity at row 1, column 0"):
        qpsvm.solve(X, Y, kernel=kernel).predict([[0, 0], [np.inf, 0]])


@every_backend
@every_shape
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_values_whose_squares_leave_float64(shape, unit, backend):
    rows, labels = problem(shape)
    with pytest.raises(qpsvm.InputError, match="rescale X"):
        qpsvm.solve(unit * rows, labels, backend)


def test_is_separable_takes_no_cost():
    with pytest.raises(qpsvm.InputError, match="takes no C"):
        qpsvm.is_separable(*XOR, C=1)
