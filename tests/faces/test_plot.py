import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

import qpsvm
from qpsvm import examples


def outcome(X, y, **options):
    try:
        return qpsvm.solve(X, y, **options)
    except qpsvm.NotSeparableError as witness:
        return witness


def drawn(model, X, y):
    ax = Figure(figsize=(4, 3), dpi=40).add_subplot()
    assert qpsvm.plot.street(model, X, y, ax) is ax
    FigureCanvasAgg(ax.figure).draw()
    return ax


def marks(ax):
    """The scattered points, by their name in the legend."""
    named = [each for each in ax.collections if not each.get_label().startswith("_")]
    return {each.get_label(): np.asarray(each.get_offsets()) for each in named}


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), ([1, 1000], 0), (1, 1e9), (1e-9, 0)])
def test_the_lines_are_the_boundary_and_its_edges(scale, offset):
    X, y = examples.blobs()
    X = X * scale + offset
    model = qpsvm.solve(X, y)
    ax = drawn(model, X, y)
    for line, level in zip(ax.lines, (0, -1, 1), strict=True):
        assert_allclose(model.decision_function(line.get_xydata()), level, atol=1e-6)
        assert line.get_linestyle() == ("--" if level else "-")
    assert_allclose(np.abs(model.decision_function(ax.patches[0].get_xy())), 1, atol=1e-6)
    assert_allclose(marks(ax)["support vector"], X[model.support], rtol=0)
    assert_allclose(marks(ax)["class 1"], X[y > 0], rtol=0)
    arrow, label = ax.texts
    assert np.linalg.norm(np.subtract(arrow.xy, arrow.xyann)) == pytest.approx(model.width, 1e-6)
    assert label.get_text() == f"width {model.width:.3g}"


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_many_features_are_seen_along_w_and_the_main_direction_across(hold):
    X = np.random.default_rng(0).normal(size=(60, 12)) * np.geomspace(9, 1, 12) + 5
    y = np.where(X[:, 0] + 5 * X[:, 5] > 30, 1, -1)
    model = qpsvm.solve(X, y)
    points = marks(drawn(model, hold(X), y))["class 1"]
    flat = model.project(X)
    left, values, _ = np.linalg.svd(flat - flat.mean(axis=0))
    assert_allclose(points[:, 0], model.distance(X[y > 0]))
    assert_allclose(np.abs(points[:, 1]), np.abs(left[y > 0, 0]) * values[0], atol=1e-6)


def test_a_kernel_gets_contours():
    X, y = examples.rings()
    model = qpsvm.solve(X, y, kernel=qpsvm.RBF(0.3))
    lines = [each for each in drawn(model, X, y).collections if isinstance(each, ContourSet)][-1]
    for path, level in zip(lines.get_paths(), (-1, 0, 1), strict=True):
        assert_allclose(model.decision_function(path.vertices), level, atol=0.01)
        assert len(path.vertices) > 50


@pytest.mark.parametrize("precomputed", [False, True])
def test_a_kernel_with_many_features_is_seen_in_feature_space(precomputed):
    X, y = examples.wide()
    X, kernel = (X @ X.T, "precomputed") if precomputed else (X, qpsvm.RBF(1e-3))
    model = qpsvm.solve(X, y, kernel=kernel)
    assert_allclose(np.abs(marks(drawn(model, X, y))["support vector"][:, 0]), model.margin)


@pytest.mark.parametrize("features", [1, 2, 8])
def test_a_witness_shows_a_point_in_both_hulls(features):
    random = np.random.default_rng(features)
    X, y = random.normal(size=(80, features)), random.integers(2, size=80)
    witness = outcome(X, y)
    ax = drawn(witness, X, y)
    found, weights = marks(ax), witness.weights[witness.indices]
    for label in (0, 1):
        mean = (weights * (y[witness.indices] == label)) @ found["row of the proof"]
        assert_allclose(mean[:features], found["in both hulls"][0, :features], atol=1e-9)
    assert sorted(int(text.get_text()) for text in ax.texts) == witness.indices.tolist()


@pytest.mark.parametrize(
    ("X", "options", "title"),
    [
        ([[0], [1]], {}, "width 1"),
        ([[0], [1]], {"kernel": qpsvm.RBF(1.0)}, "feature space"),
        ([[0, 0, 0], [0, 0, 2]], {}, "width 2"),
        ([[1, 1, 1], [1, 1, 1]], {}, "hulls of 2 rows meet"),
        ([[1, 1], [1, 1]], {"C": 1}, "w = 0"),
        ([[1, 1], [2, 2]], {"fit_intercept": False}, "2 rows prove"),
    ],
)
def test_degenerate_data_still_draws(X, options, title):
    assert title in drawn(outcome(X, [0, 1], **options), X, [0, 1]).get_title()


def test_only_training_rows_are_ringed():
    X, y = examples.blobs()
    model = qpsvm.solve(X, y)
    for rows in (slice(None, None, -1), slice(5)):
        assert "support vector" not in marks(drawn(model, X[rows], y[rows]))


def test_a_large_set_is_sampled_and_says_so():
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    y = np.arange(len(X)) < 3
    X[y] += 12
    model = qpsvm.solve(X, y)
    ax = drawn(model, X, y)
    assert len(marks(ax)["class False"]) < 5100
    assert len(marks(ax)["class True"]) == 3
    assert_allclose(marks(ax)["support vector"], X[model.support])
    assert "of 50,000 rows" in ax.get_xlabel()


def test_users_text_is_not_mathtext():
    X, y = examples.eight_points()
    frame, labels = pd.DataFrame(X, columns=["$a_$", r"$\no$"]), np.where(y > 0, r"$\no$", "_b")
    ax = drawn(qpsvm.solve(frame, labels), frame, labels)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$a_$", r"$\no$")
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend[:2] == [r"class $\no$", "class _b"]


def test_without_axes_it_makes_a_figure():
    pyplot.switch_backend("agg")
    X, y = examples.eight_points()
    ax = qpsvm.plot.street(qpsvm.solve(X, y), X, y)
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_data_that_does_not_belong_is_refused():
    X, y = examples.eight_points()
    model = qpsvm.solve(X, y)
    for arguments, message in [
        ((model, X[:, :1], y), "features"),
        ((model, X, y + 5), "not one of the model's"),
        ((model, X * np.nan, y), "NaN"),
        ((outcome(*examples.xor()), X, y), "8 rows"),
        (("model", X, y), "not str"),
    ]:
        with pytest.raises(qpsvm.InputError, match=message):
            drawn(*arguments)


def test_a_fitted_estimator_is_drawn_as_its_model():
    X, y = examples.overlap()
    fitted, figure = qpsvm.estimator.MaxMarginClassifier(C=1).fit(X, y), Figure()
    titles = [
        qpsvm.plot.street(each, X, y, ax).get_title()
        for each, ax in zip((fitted, qpsvm.solve(X, y, C=1)), figure.subplots(2), strict=True)
    ]
    assert titles[0] == titles[1]
    with pytest.raises(qpsvm.InputError, match="3 models"):
        qpsvm.plot.street(fitted.fit(X, np.arange(len(y)) % 3), X, y)


def test_a_path_shows_each_models_own_figures():
    X, y = examples.overlap()
    models = qpsvm.solve_path(X[::2], y[::2], [10, 0.01, 1])
    axes = qpsvm.plot.path(models, X[1::2], y[1::2], Figure().subplots(3))
    expected = [
        (m.margin, len(m.support), np.mean(m.predict(X[1::2]) == y[1::2]))
        for m in sorted(models, key=lambda m: m.C)
    ]
    assert list(zip(*(ax.lines[0].get_ydata() for ax in axes), strict=True)) == expected
