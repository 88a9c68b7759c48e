"""X and y as people hold them."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import qpsvm
from benchmarks.workloads import separable, text_like
from tests.svm.checks import assert_close, every_backend

FORMATS = ("csr", "csc", "coo", "bsr", "lil", "dok")


def bits(count):
    """Zeros and ones, which every dtype holds exactly."""
    X = np.random.default_rng(0).integers(0, 2, (count, 6)).astype(float)
    return X, np.sign(X @ [3, -2, 1, 1, -1, 2] - 1.5)


def with_repeated_entries(X):
    once = sparse.csr_array(X / 2)
    return sparse.csr_array((once.data.repeat(2), once.indices.repeat(2), 2 * once.indptr), X.shape)


def with_wide_indices(X):
    matrix = sparse.csc_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


DTYPES = ("?", "i1", "u1", "i8", "u8", "f2", "f4", ">f8", "g", "O")
HOLDERS = {
    "list": np.ndarray.tolist,
    "tuples": lambda X: tuple(map(tuple, X)),
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in DTYPES},
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read_only": lambda X: np.broadcast_to(X, X.shape),
    "unaligned": lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    "masked": np.ma.masked_invalid,
    "matrix": lambda X: X.view(np.matrix),
    **{name: lambda X, name=name: sparse.csr_array(X).asformat(name) for name in FORMATS},
    "csr_matrix": lambda X: sparse.csr_matrix(X.astype(np.int8)),
    "repeated_entries": with_repeated_entries,
    "wide_indices": with_wide_indices,
    "pandas": pd.DataFrame,
    "pandas_mixed": lambda X: pd.DataFrame(X).astype({0: bool, 1: "Int64", 2: "Float32"}),
    "pandas_sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "polars": lambda X: pl.DataFrame(X).cast({"column_0": pl.Boolean, "column_1": pl.Int8}),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("count", "options"),
    [(40, {}), (5000, {}), (40, {"C": 0.5}), (40, {"kernel": qpsvm.RBF(0.5)})],
    ids=["small", "tall", "soft", "kernel"],
)
def test_containers_make_no_difference(holder, count, options):
    X, y = bits(count)
    held = HOLDERS[holder](X)
    expected = qpsvm.solve(X, y, **options).decision_function(X)
    assert_close(qpsvm.solve(held, y, **options).decision_function(held), expected)


LABELS = {
    "bits": lambda positive: positive.astype(np.uint8),
    "booleans": lambda positive: positive,
    "boolean_list": np.ndarray.tolist,
    "floats": lambda positive: np.where(positive, 0.3, 0.1).astype(np.float32),
    "huge_integers": lambda positive: positive + 2**62,
    "strings": lambda positive: np.where(positive, "spam", "ham"),
    "string_list": lambda positive: np.where(positive, "spam", "ham").tolist(),
    "objects": lambda positive: np.where(positive, "spam", "ham").astype(object),
    "dates": lambda positive: positive + np.datetime64("2020-01-01"),
    "column": lambda positive: positive[:, None] * 2.0,
    "strided": lambda positive: (1.0 * positive).repeat(2)[::2],
    "series": lambda positive: pd.Series(positive, index=-np.arange(len(positive)), dtype="Int64"),
    "categorical": lambda positive: pd.Categorical(np.where(positive, "b", "a"), ["c", "b", "a"]),
    "frame": lambda positive: pd.DataFrame({"label": np.where(positive, "b", "a")}),
    "polars": lambda positive: pl.Series(np.where(positive, "b", "a"), dtype=pl.Categorical),
}


@pytest.mark.parametrize("kind", LABELS)
def test_any_two_labels_come_back_from_predict(kind):
    X, y = bits(40)
    labels = LABELS[kind](y > 0)
    model = qpsvm.solve(X, labels)
    assert_close(model.w, qpsvm.solve(X, y).w)
    assert_array_equal(model.predict(X), np.asarray(labels).ravel())


@every_backend
def test_the_callers_arrays_are_neither_changed_nor_kept(backend):
    X, y = bits(40)
    messy, weights = with_repeated_entries(X), np.linspace(0, 2, 40)
    arrays = X, y, weights, messy.data, messy.indices, messy.indptr
    before = [array.copy() for array in arrays]
    models = [
        qpsvm.solve(held, y, backend, **options)
        for held in (X, messy)
        for options in ({}, {"C": 1, "sample_weight": weights}, {"kernel": qpsvm.RBF(1.0)})
    ]
    scores = [model.decision_function(X) for model in models]
    for array, copy in zip(arrays, before, strict=True):
        assert_array_equal(array, copy)
        array[:] = 0
    assert_array_equal([model.decision_function(before[0]) for model in models], scores)


@every_backend
def test_sparse_data_is_never_made_dense(backend):
    X, y = text_like(200, 500_000, 10)
    qpsvm.solve(*text_like(50, 5000, 10), backend)  # Imports and compiles.
    tracemalloc.start()
    try:
        assert_array_equal(qpsvm.solve(X, y, backend).predict(X), y)
        assert tracemalloc.get_traced_memory()[1] < 8 * np.prod(X.shape) / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frames_columns_are_checked(library):
    frame = library.DataFrame({"age": [1.0, 5.0], "height": [2.0, 3.0]})
    model = qpsvm.solve(frame, [0, 1])
    assert model.feature_names == ("age", "height")
    assert model.predict(frame).tolist() == model.predict(frame.to_numpy()).tolist() == [0, 1]
    with pytest.raises(qpsvm.InputError, match="another order"):
        model.predict(frame[["height", "age"]])
    with pytest.raises(qpsvm.InputError, match="'weight', not 'height'"):
        model.predict(library.DataFrame({"age": [1.0], "weight": [2.0]}))
    with pytest.raises(qpsvm.InputError, match="1 features, but the model has 2"):
        model.predict(frame[["age"]])
    assert model.predict(frame[:0]).shape == (0,)


@pytest.mark.parametrize("offset", [2.0, 5.0, 20.0, 150.0, 1e4])
def test_an_offset_costs_sparse_rows_under_a_digit_more_than_dense_ones(offset):
    X, y = separable(300, 8)
    X += offset
    rounding = qpsvm.solve(X, y).certificate.rounding
    assert qpsvm.solve(sparse.csr_array(X), y).certificate.rounding < 10 * rounding
