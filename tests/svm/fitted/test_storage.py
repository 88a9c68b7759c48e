import datetime
import os
import pickle
import stat
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import qpsvm
from qpsvm import examples

FORMATS = Path(__file__).parents[2] / "formats"
X, Y = examples.blobs()
WIDE = sparse.hstack([X, sparse.csr_array((len(X), 2000))], format="csr")
PROBLEMS = {
    "linear": (X, {}),
    "far": (X + 1e9, {}),
    "soft": (X, {"C": 0.01}),
    "origin": (X, {"fit_intercept": False}),
    "clarabel": (X, {"backend": "clarabel"}),
    "frame": (pd.DataFrame(X, columns=["größe", " $b\n"]), {}),
    "rbf": (X.astype(np.float32), {"kernel": qpsvm.RBF(np.float32(0.3))}),
    "polynomial": (X, {"kernel": qpsvm.Polynomial(2, 0.5, 1.0), "C": 1}),
    "sparse": (WIDE, {"kernel": qpsvm.RBF(0.3), "C": 1}),
    "precomputed": (X @ X.T, {"kernel": "precomputed"}),
}


def solved(name="linear"):
    data, options = PROBLEMS[name]
    return qpsvm.solve(data, Y, **options)


def assert_same(a, b):
    if isinstance(a, qpsvm.Model):
        for field in fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, tuple):
        assert type(a) is type(b)
        for first, second in zip(a, b, strict=True):
            assert_same(first, second)
    elif sparse.issparse(a):
        assert_same(a.toarray(), b.toarray())
    elif isinstance(a, np.ndarray):
        assert_array_equal(a, b, strict=True)
    else:
        assert a == b


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.mark.parametrize("name", PROBLEMS)
def test_files_and_pickles_round_trip_exactly(name, path):
    model, data = solved(name), PROBLEMS[name][0]
    model.save(path)
    for copy in (qpsvm.load(path), pickle.loads(pickle.dumps(model))):
        assert_same(model, copy)
        assert_array_equal(copy.decision_function(data), model.decision_function(data))


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [0.5, 2.5],
        np.array([1, 2**64 - 1], np.uint64),
        np.array(["", "ß"], object),
        [b"a", b"b"],
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
)
def test_labels_survive(classes, path):
    y = np.asarray(classes)[(Y > 0) * 1]
    qpsvm.solve(X, y).save(path)
    assert qpsvm.load(path).predict(X).tolist() == y.tolist()


def test_what_needs_pickle_is_refused_by_name(path):
    def my_kernel(A, B):
        return A @ B.T

    class Tweaked(qpsvm.RBF):
        pass

    dates = np.where(Y > 0, datetime.date(2020, 1, 1), datetime.date(2021, 1, 1))
    for model, message in [
        (qpsvm.solve(X, Y, kernel=my_kernel), "callable kernel 'my_kernel'"),
        (qpsvm.solve(X, Y, kernel=Tweaked(1.0)), "callable kernel 'Tweaked'"),
        (qpsvm.solve(X, dates), "labels"),
        (qpsvm.solve(pd.DataFrame(X, columns=["a\0", "b"]), Y), "feature name"),
    ]:
        with pytest.raises(qpsvm.InputError, match=message):
            model.save(path)
    assert not list(path.parent.iterdir())


def test_the_file_goes_to_exactly_the_path(tmp_path):
    name = "m" * 250
    solved().save(str(tmp_path / name))
    assert os.listdir(tmp_path) == [name]
    with pytest.raises(FileNotFoundError, match="my-model"):
        solved().save(tmp_path / "absent" / "my-model")
    with pytest.raises(qpsvm.InputError, match="not a regular file"):
        solved().save(tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="POSIX modes and links")
def test_modes_and_links_are_respected(path):
    previous = os.umask(0o027)
    try:
        solved().save(path)
    finally:
        os.umask(previous)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    solved("soft").save(link)
    assert link.is_symlink()
    assert qpsvm.load(path).C == 0.01
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def fill_the_disk(file, **entries):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        solved().save(path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_damage_is_refused_or_harmless(path):
    model = solved("frame")
    model.save(path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 211):
        path.write_bytes(whole[:length])
        with pytest.raises(qpsvm.InputError, match="truncated"):
            qpsvm.load(path)
    for at in range(0, len(whole), 37):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        try:
            assert_same(model, qpsvm.load(path))
        except qpsvm.InputError:
            continue


@pytest.mark.parametrize(
    "write",
    [
        lambda file: np.savez(file, X=X, y=Y),
        lambda file: np.save(file, X),
        lambda file: sparse.save_npz(file, WIDE),
        lambda file: pickle.dump(solved(), file),
        lambda file: np.savez(file, format="qpsvm-model", version=np.array(None)),
    ],
)
def test_foreign_files_are_refused(write, path):
    with open(path, "wb") as file:
        write(file)
    with pytest.raises(qpsvm.InputError, match="not a qpsvm model"):
        qpsvm.load(path)


@pytest.mark.parametrize(
    ("name", "key", "change", "message"),
    [
        ("linear", "version", lambda v: v + 2, "version 3, which is newer"),
        ("linear", "version", lambda v: v - 1, "no format version 0"),
        ("linear", "w", lambda v: v[:1], "'w'"),
        ("linear", "w", lambda v: v * np.nan, "not finite"),
        ("linear", "support", lambda v: v + 80, "out of range"),
        ("frame", "feature_names", lambda v: v[:1], "feature_names"),
        ("rbf", "kernel", lambda v: "sigmoid", "sigmoid"),
        ("rbf", "gamma", lambda v: -v, "gamma"),
        ("sparse", "anchor_indices", lambda v: v + 5000, "out of range"),
        ("sparse", "anchor_indptr", lambda v: v[::-1], "decreases"),
    ],
)
def test_inconsistent_files_are_refused(name, key, change, message, path):
    solved(name).save(path)
    with np.load(path) as archive:
        entries = dict(archive)
    np.savez(path, **entries | {key: change(entries[key])})
    with pytest.raises(qpsvm.InputError, match=message):
        qpsvm.load(path)


@pytest.mark.parametrize(
    "name", ["linear", "soft", "rbf", "polynomial-sparse", "polynomial-features", "precomputed"]
)
def test_version_1_files_still_open(name):
    """Each holds a model of the points (0, 0) and (2, 0), labelled "no" and "yes"."""
    model, points = qpsvm.load(FORMATS / f"v1-{name}.npz"), np.array([[0.0, 0], [2, 0], [3, 1]])
    near, far = np.exp(-0.25 * np.array([2, 10]))
    expected = {
        "soft": [-0.2, 0.2, 0.4],
        "rbf": [-1, 1, (near - far) / (1 - np.exp(-1))],
        "polynomial-sparse": [-1, 1, 3],
        "polynomial-features": [-1, 1, 3],
    }.get(name, [-1, 1, 2])
    data = points @ points[:2].T if name == "precomputed" else points
    assert_allclose(model.decision_function(data), expected)
    assert model.predict(data).tolist() == ["no", "yes", "yes"]
    assert model.feature_names == (("a", "b") if name == "linear" else None)
    assert model.certificate.holds(1e-8)


def test_errors_pickle_with_their_evidence():
    with pytest.raises(qpsvm.NotSeparableError) as witness:
        qpsvm.solve(*examples.overlap())
    copy = pickle.loads(pickle.dumps(witness.value))
    assert str(copy) == str(witness.value)
    for name in ("indices", "weights", "point", "margin_upper"):
        assert_same(getattr(copy, name), getattr(witness.value, name))
    copy = pickle.loads(pickle.dumps(qpsvm.ConvergenceError("stopped", model := solved())))
    assert str(copy) == "stopped"
    assert_same(copy.partial, model)


def test_solutions_pickle():
    solution = pickle.loads(pickle.dumps(qpsvm.solve_qp([[1.0]], [0.0], [[-1.0]], [-2.0])))
    assert solution.status == "optimal"
    assert_allclose([solution.x, solution.z], 2)
