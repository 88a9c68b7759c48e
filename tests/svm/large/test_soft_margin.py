"""Soft margins beyond memory give the answer of a solve in memory."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import qpsvm
from benchmarks.svm.gaps import gap
from benchmarks.wide import tables
from benchmarks.workloads import overlapping, text_like
from qpsvm.svm.large import rounds
from tests.processes import lines_of
from tests.svm.checks import assert_close

each_loss = pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])


def lazy(array, rows=17_000):
    return da.from_array(array, chunks=(rows, -1)[: array.ndim], asarray=False)


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("qpsvm.svm.data.large.LARGE_MAP_BYTES", 0)

    def save(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return save


def _discrete(random, n, d):
    X = random.integers(3, size=(n, d)).astype(float)
    return X, np.where(X[:, 0] + X[:, 1] + random.normal(size=n) > 2, 1.0, -1.0)


def _by_class(random, n, d):
    X, y = tables.overlapping(random, n, d)
    return X[np.argsort(y)] + 1e4, np.sort(y)


def _rare(random, n, d):
    X, y = overlapping(n, d)
    y = np.where(np.arange(n) % 5000 == 7, 1.0, -1.0)
    return X + 3.0 * (y > 0)[:, None], y


KINDS = [tables.overlapping, tables.flipped, tables.separable, tables.unrelated]
KINDS += [_discrete, _by_class, _rare]


@each_loss
@pytest.mark.parametrize("make", KINDS)
def test_the_answer_is_that_in_memory(make, loss, monkeypatch):
    monkeypatch.setattr("qpsvm.tuning.EASILY_HELD", 0)
    X, y = make(np.random.default_rng(5), 120_000, 4)
    reports, expected = [], qpsvm.solve(X, y, C=2, loss=loss)
    model = qpsvm.solve(lazy(X), lazy(y, 9_000), C=2, loss=loss, progress=reports.append)
    assert model.objective == pytest.approx(expected.objective, rel=1e-9)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-6)
    assert (model.info.route, model.shape, model.loss) == ("passes", X.shape, loss)
    assert reports[-1].rows_scanned <= 8 * len(X)
    assert gap(model, X, y) < 1e-8


@each_loss
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("holder", ["map", "dask"])
def test_weights_and_lists_of_rows(mapped, holder, loss, intercept):
    X, y = overlapping(60_000, 5)
    X, weights = X.astype(np.float32), np.random.default_rng(0).choice([0, 0.5, 3], len(y))
    options = {"C": 0.3, "loss": loss, "fit_intercept": intercept, "sample_weight": weights}
    expected, labels = qpsvm.solve(X, y, **options), np.where(y > 0, "yes", "no")
    model = qpsvm.solve(mapped(X) if holder == "map" else lazy(X), labels, **options)
    assert isinstance(model.alpha, np.ndarray if holder == "map" else da.Array)
    assert_close(model.w, expected.w)
    assert model.classes.tolist() == ["no", "yes"]
    assert f"{len(expected.support)} support vectors" in repr(model)
    for name in "support", "on_margin":
        assert_array_equal(np.asarray(getattr(model, name)), getattr(expected, name))
    for name in "alpha", "slack", "support_alpha":
        assert_close(np.asarray(getattr(model, name)), getattr(expected, name), 1e-5)


@each_loss
def test_a_band_that_is_far_too_narrow_costs_only_passes(loss, monkeypatch):
    monkeypatch.setattr(rounds.Rounds, "_wanted", lambda *_: 30.0)
    X, y = tables.overlapping(np.random.default_rng(1), 50_000, 6)
    model = qpsvm.solve(lazy(X), y, C=10, loss=loss)
    assert gap(model, X, y) < 1e-8


@each_loss
@pytest.mark.parametrize("backend", ["clarabel", "piqp"])
def test_another_backend(backend, loss):
    X, y = overlapping(3000, 3)
    model = qpsvm.solve(lazy(X, 700), y, backend, C=1, loss=loss)
    assert model.info.backend == backend
    assert_close(model.w, qpsvm.solve(X, y, C=1, loss=loss).w)


@pytest.mark.parametrize("options", [{}, {"C": 1}, {"C": 1, "loss": "squared_hinge"}])
@pytest.mark.parametrize("shape", [(3000, 5000, 20), (40_000, 40, 5)])
def test_sparse_chunks(shape, options):
    X, y = text_like(*shape)
    rows = lazy(sparse.csr_matrix(X), shape[0] // 4 + 1)
    model, expected = qpsvm.solve(rows, y, **options), qpsvm.solve(X, y, **options)
    assert model.objective == pytest.approx(expected.objective, rel=1e-8)
    assert_array_equal(model.predict(rows).compute(), expected.predict(X))


@each_loss
@pytest.mark.parametrize("multi_class", ["ovr", "ovo"])
def test_classes_share_each_pass(multi_class, loss, tmp_path):
    X, y = tables.clusters(np.random.default_rng(0), 40_000, 5, 5)
    options, reports = {"C": 1, "loss": loss, "sample_weight": 1.0 * (y != 2)}, []
    expected = qpsvm.solve_multiclass(X, y, multi_class, **options)
    model = qpsvm.solve_multiclass(
        lazy(X), lazy(y), multi_class, progress=reports.append, **options
    )
    assert reports[-1].rows_scanned <= 5 * len(X)
    assert_close(model.decision_function(lazy(X)).compute(), expected.decision_function(X), 1e-6)
    assert_array_equal(model.models[0].support.compute(), expected.models[0].support)
    model.save(tmp_path / "model")
    loaded = qpsvm.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(lazy(X)).compute())
    assert [m.support_size for m in loaded.models] == [m.support_size for m in model.models]


def test_saving_reads_no_row(tmp_path):
    X, y = overlapping(50_000, 3)
    model = qpsvm.solve(lazy(X), lazy(y), C=1)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed something")):
        model.save(tmp_path / "model")
        copies = qpsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
        assert_close(qpsvm.solve(X, y, C=1, warm_start=model).w, model.w)
    assert (tmp_path / "model").stat().st_size < 10_000
    for copy in copies:
        assert (repr(copy), copy.certificate) == (repr(model), model.certificate)
        assert_array_equal(copy.decision_function(X), model.decision_function(X))
        with pytest.raises(AttributeError, match="not saved"):
            _ = copy.support


@pytest.mark.parametrize("holder", ["map", "dask"])
def test_faults_are_named_by_row(mapped, holder):
    X, y = overlapping(50_000, 3)
    hold, weights = mapped if holder == "map" else lazy, np.ones(len(y))
    for faulty, message in (weights[1:], "shape"), (y > 0, "-1.0 has no weight"):
        with pytest.raises(qpsvm.InputError, match=message):
            qpsvm.solve(hold(X), y, C=1, sample_weight=faulty)
    weights[40_001] = -1
    with pytest.raises(qpsvm.InputError, match="row 40001 has -1"):
        qpsvm.solve(hold(X), y, C=1, sample_weight=weights)
    X[20_003, 1] = np.nan
    with pytest.raises(qpsvm.InputError, match="row 20003, column 1"):
        qpsvm.solve(hold(X), y, C=1)


@each_loss
def test_limits_and_changing_rows_end_it(loss):
    X, y = overlapping(100_000, 3)
    for limit in {"max_iter": 1}, {"time_limit": 0}:
        with pytest.raises(qpsvm.ConvergenceError, match=next(iter(limit))):
            qpsvm.solve(lazy(X), y, C=1, loss=loss, **limit)
    random = np.random.default_rng(0)
    drifting = lazy(X).map_blocks(lambda chunk: chunk + random.random(), meta=X[:0])
    with pytest.raises(qpsvm.InputError, match="changed between passes"):
        qpsvm.solve(drifting, y, C=1, loss=loss)


def test_query_planning_is_refused_by_name():
    (message,) = lines_of(
        "import dask; dask.config.set({'array.query-planning': True})\n"
        "import dask.array as da, qpsvm\n"
        "try: qpsvm.solve(da.ones((2, 2)), [0, 1])\n"
        "except qpsvm.InputError as error: print(error)"
    )
    assert "query-planning" in message
