"""Many classes, against single solves and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.svm import SVC

import qpsvm
from benchmarks.svm.gaps import worst_gap
from benchmarks.wide.tables import clusters, topics
from tests.processes import ROOT
from tests.svm.checks import assert_close

KERNELS = [None, qpsvm.RBF(0.2), qpsvm.Polynomial(3, 0.1, 1.0)]


def data(n=150, d=6, k=4):
    return clusters(np.random.default_rng(n), n, d, k)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("shape", [(150, 6), (120, 130), (4000, 3)])
def test_every_model_is_optimal(shape, kernel, multi_class, loss):
    X, y = data(*shape)
    model = qpsvm.solve_multiclass(X, y, multi_class, C=0.7, kernel=kernel, loss=loss)
    assert len(model.models) == (6 if multi_class == "ovo" else 4)
    assert all(each.certificate.holds(1e-8) for each in model.models)
    assert worst_gap(model.models, X, y) < 1e-8
    if multi_class == "ovr":
        columns = [each.decision_function(X) for each in model.models]
        assert_close(model.decision_function(X), np.column_stack(columns))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_it_agrees_with_svc(kernel):
    X, y = data(200, 5, 6)
    peer = SVC(kernel=kernel, tol=1e-6).fit(X, y)
    model = qpsvm.solve_multiclass(X, y, C=1, kernel=kernel)
    assert_array_equal(model.predict(X + 0.1), peer.predict(X + 0.1))
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("C", [0.01, 1, 100])
def test_sparse_text_against_the_rest(C):
    X, y = topics(np.random.default_rng(0), 1800, 3000, 10)
    model = qpsvm.solve_multiclass(X, y, "ovr", C=C, loss="squared_hinge")
    assert {each.info.route for each in model.models} == {"sweeps"}
    assert worst_gap(model.models, X, y) < 1e-12


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
def test_a_hard_margin_is_each_pairs_own(backend):
    X, y = data(40, 60)
    model = qpsvm.solve_multiclass(X, y, backend=backend)
    pair = np.isin(y, [1, 3])
    single = qpsvm.solve(X[pair], y[pair])
    assert_close(model.models[4].w, single.w)
    assert_array_equal(model.models[4].support, np.flatnonzero(pair)[single.support])
    X[y == 3] = X[y == 1]
    with pytest.raises(qpsvm.NotSeparableError, match="1 and 3") as caught:
        qpsvm.solve_multiclass(X, y, backend=backend)
    assert set(y[caught.value.indices]) == {1, 3}


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize("absent", range(4))
def test_a_class_with_no_weight_is_never_predicted(absent, multi_class):
    X, y = data()
    model = qpsvm.solve_multiclass(X, y, multi_class, C=1, sample_weight=y != absent)
    without = qpsvm.solve_multiclass(X[y != absent], y[y != absent], multi_class, C=1)
    far = 5 * np.random.default_rng(0).normal(size=(500, 6))
    assert_array_equal(model.predict(far), without.predict(far))


def test_predicting_takes_a_fixed_block():
    X, y = data(360, 8, 120)
    model, rows = qpsvm.solve_multiclass(X, y, C=1), np.tile(X, (10, 1))
    model.predict(X)
    tracemalloc.start()
    model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) * len(model.models) / 10


@pytest.mark.parametrize("kernel", [*KERNELS, "precomputed"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_it_survives_saving(kernel, container, tmp_path):
    X, y = data()
    X = container(X @ X.T if kernel == "precomputed" else X)
    model = qpsvm.solve_multiclass(X, np.array(list("wxyz"))[y], C=1, kernel=kernel)
    model.save(tmp_path / "model")
    loaded = qpsvm.load(tmp_path / "model")
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert_array_equal(loaded.predict(X), model.predict(X))
    for copy, own in zip(loaded.models, model.models, strict=True):
        assert (copy.certificate, copy.info, repr(copy)) == (own.certificate, own.info, repr(own))
        assert_array_equal(copy.alpha, own.alpha)


def test_no_missing_entry_goes_unnoticed(tmp_path):
    qpsvm.solve_multiclass(*data(), C=1, kernel="rbf").save(tmp_path / "model.npz")
    entries = dict(np.load(tmp_path / "model.npz"))
    for name in entries.keys() - {"loss"}:
        np.savez(tmp_path / "cut.npz", **{k: v for k, v in entries.items() if k != name})
        with pytest.raises(qpsvm.InputError):
            qpsvm.load(tmp_path / "cut.npz")


@pytest.mark.parametrize("name", ["classes", "estimator", "squared", "lazy"])
def test_files_of_version_2_open(name):
    """Each was fitted to 0, 1, 2 and so on, labelled in runs of three."""
    model = qpsvm.load(ROOT / "tests" / "formats" / f"v2-{name}.npz")
    count = 9 if name in ("classes", "estimator") else 6
    assert model.predict(np.arange(count)[:, None]).tolist() == [i // 3 for i in range(count)]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"multi_class": "all"}, "multi_class"), ({"gamma": 1}, "gamma"), ({"loss": "l2"}, "loss")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(qpsvm.InputError, match=message):
        qpsvm.solve_multiclass(*data(), C=1, **options)
