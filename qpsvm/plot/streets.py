"""A picture of a model, or of why there is none."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import ConvexHull

from qpsvm.arrays import Array, Floats, Indices, Matrix
from qpsvm.errors import InputError, NotSeparableError
from qpsvm.extras import require_extra
from qpsvm.svm.data.inputs import FeatureNames, check_finite, read_rows
from qpsvm.svm.data.labels import encode, read_labels
from qpsvm.svm.fitted.hyperplane import Hyperplane, dense
from qpsvm.svm.fitted.kernels import Precomputed
from qpsvm.svm.fitted.model import Model, check_features
from qpsvm.text import printable
from qpsvm.tolerances import SAME_SCORE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Blue and vermilion stay apart for colour-blind readers, and the markers differ too.
_COLOURS, _MARKERS = ("#0072b2", "#d55e00"), ("o", "^")
_INK, _STREET = "#222222", "#f7f0d8"
# Users' labels and column names are never read as mathtext or TeX.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_POINTS, _MAX_NUMBERED, _MAX_LABEL = 5000, 12, 40
_GRID = 200
_PAGE = np.array([4.0, 3.0])
# Axes whose ranges differ by more than this get a scale each.
_MAX_STRETCH = 5.0


class _View(NamedTuple):
    """Where the drawn rows lie on the page."""

    points: Floats
    labels: tuple[str, str]
    # Whether both axes measure lengths in the same unit.
    isometric: bool
    # The model's score on the page, if that is linear.
    line: Hyperplane | None = None


def street(model: Any, X: Any, y: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw the points, the boundary, the street between its dashed edges, and the support vectors.

    With more than two features, the horizontal axis is the distance from the boundary and the
    vertical one is the main direction across it. Of more than 5,000 rows, a sample is drawn.

    Parameters
    ----------
    model : Model, fitted two-class estimator or NotSeparableError
        For the error, the picture shows the rows whose convex hulls meet.
    X, y
        As for `solve`. Support vectors are ringed if this is the training data.
    ax : matplotlib Axes, optional
        By default, those of a new pyplot figure.

    Returns
    -------
    Axes
    """
    require_extra("matplotlib", "plot")
    if len(models := getattr(model, "models_", None) or getattr(model, "models", [model])) > 1:
        raise InputError(f"street draws two classes, and this has {len(models)} models; pass one")
    if not isinstance(model := models[0], Model | NotSeparableError):
        kinds = "a Model, a fitted estimator or a NotSeparableError"
        raise InputError(f"street draws {kinds}, not {type(model).__name__}")
    rows, names = read_rows(X)
    labels = read_labels(y, rows.shape[0])
    check_finite(rows)
    if isinstance(model, Model):
        return _draw_model(model, rows, labels, names, ax)
    return _draw_witness(model, rows, labels, names, ax)


def _draw_model(
    model: Model, X: Matrix, y: Array, names: FeatureNames, ax: "Axes | None"
) -> "Axes":
    check_features(model, X.shape[1], names)
    positive = y == model.classes[1]
    for row in np.flatnonzero(~positive & (y != model.classes[0]))[:1]:
        raise InputError(
            f"y's label at row {row} is not one of the model's {model.classes.tolist()}"
        )
    model = model.without_rows()
    support = model.support if _was_fitted_on(model, X, positive) else model.support[:0]
    # Thinning out only the other rows would crowd the street with a soft margin's many.
    shown = _shown(positive, support if len(support) <= _MAX_POINTS // 5 else support[:0])
    view = _model_view(model, X[shown], shown, names or model.feature_names)
    ax = _draw_points(ax, view, positive[shown], model.classes, len(y))
    if len(support):
        _ring(ax, view.points[np.isin(shown, support)], "support vector")
    if model.margin == np.inf:
        return _finish(ax, "w = 0: every point gets the same score")
    if view.line is None:
        _draw_contours(ax, model)
    else:
        _draw_street(ax, view.line, view.points)
    kind = "Hard margin" if model.C is None else f"Soft margin, C = {model.C:g}"
    where = "" if model.kernel is None else " in feature space"
    return _finish(ax, f"{kind}: street width {model.width:.3g}{where}")


def _draw_witness(
    witness: NotSeparableError, X: Matrix, y: Array, names: FeatureNames, ax: "Axes | None"
) -> "Axes":
    if len(witness.weights) != len(y):
        raise InputError(f"X has {len(y)} rows, but the error is about {len(witness.weights)}")
    classes, signs = encode(y)
    shown = _shown(signs > 0, witness.indices)
    view = _plain_view(X[shown], shown, names)
    ax = _draw_points(ax, view, signs[shown] > 0, classes, len(y))
    points = view.points[np.searchsorted(shown, witness.indices)]
    _ring(ax, points, "row of the proof")
    if len(points) <= _MAX_NUMBERED:
        for point in np.unique(points, axis=0):
            text = ", ".join(map(str, witness.indices[(points == point).all(axis=1)]))
            ax.annotate(text, point, (8, 8), textcoords="offset points", fontsize="small", zorder=6)
    if witness.point is None:
        return _finish(ax, f"Not separable, as {len(points)} rows prove")
    for sign, colour in zip((-1, 1), _COLOURS, strict=True):
        corners = _hull(points[signs[witness.indices] == sign])
        ax.fill(*corners.T, facecolor=(colour, 0.2), edgecolor=colour, linewidth=1.5, zorder=2)
    # Every view is affine, so the weights that give the common point give its image too.
    common = np.average(points, axis=0, weights=witness.weights[witness.indices])
    ax.scatter(
        x=common[0],
        y=common[1],
        s=420,
        marker="*",
        color="gold",
        edgecolors=_INK,
        linewidths=0.6,
        label="in both hulls",
        zorder=2.5,
    )
    return _finish(ax, f"Not separable: the hulls of {len(points)} rows meet")


def _was_fitted_on(model: Model, X: Matrix, positive: Array) -> bool:
    """Whether the model's row numbers mean these rows."""
    if X.shape != model.shape:
        return False
    rows = model.support[:_MAX_POINTS]
    scores = model.decision_function(X[rows]) * np.where(positive[rows], 1, -1)
    return bool(np.allclose(scores, 1 - model.slack[rows], rtol=0, atol=SAME_SCORE))


def _shown(positive: Array, needed: Indices) -> Indices:
    """The sorted rows to draw: a sample in which a rare class survives, and the `needed` ones."""
    random, chosen = np.random.default_rng(0), [needed]
    for members in (np.flatnonzero(positive), np.flatnonzero(~positive)):
        size = max(len(members) * _MAX_POINTS // len(positive), _MAX_POINTS // 100)
        chosen.append(random.choice(members, min(size, len(members)), replace=False))
    return np.unique(np.concatenate(chosen))


def _plain_view(X: Matrix, rows: Indices, names: FeatureNames) -> _View:
    if X.shape[1] > 2:
        return _View(_main_coordinates(X), ("main direction", "second direction"), True)
    names = names or ("feature 0", "feature 1")
    if X.shape[1] == 1:
        return _View(np.column_stack([dense(X), rows]), (names[0], "row"), False)
    return _View(dense(X), (names[0], names[1]), True)


def _model_view(model: Model, X: Matrix, rows: Indices, names: FeatureNames) -> _View:
    linear, width = model.kernel is None, X.shape[1]
    if model.margin == np.inf or (width <= 2 and not isinstance(model.kernel, Precomputed)):
        view = _plain_view(X, rows, names)
        if not linear or width > 2:
            return view
        centre, w = (np.pad(vector, (0, 2 - width)) for vector in (model.centre, model.w))
        return view._replace(line=Hyperplane(centre, w, model.centre_score))
    across = _main_coordinates(X, model.w * model.margin if linear else None)[:, 0]
    labels = (
        ("distance from the boundary, along w", "main direction across w")
        if linear
        else ("distance from the boundary, in feature space", "main direction of X")
    )
    line = Hyperplane(np.zeros(2), np.array([1 / model.margin, 0.0]), 0.0)
    return _View(np.column_stack([model.distance(X), across]), labels, linear, line)


def _main_coordinates(X: Matrix, without: Floats | None = None) -> Floats:
    """The rows' first two principal coordinates, once the unit vector `without` is projected out.

    Subspace iteration needs only products with X, so sparse rows stay sparse.
    """
    X = X if sparse.issparse(X) else dense(X) - dense(X[:1])
    image = np.random.default_rng(0).normal(size=(X.shape[0], 6))
    for _ in range(20):
        basis = np.linalg.qr(image)[0]
        directions = X.T @ (basis - basis.mean(axis=0))
        if without is not None:
            directions -= np.outer(without, without @ directions)
        image = X @ directions
        image -= image.mean(axis=0)
    squares, rotation = np.linalg.eigh(basis.T @ image)
    coordinates = (basis @ rotation * np.sqrt(np.maximum(squares, 0.0)))[:, ::-1]
    return np.asarray(np.pad(coordinates, ((0, 0), (0, 1)))[:, :2])


def _draw_points(
    ax: "Axes | None", view: _View, positive: Array, classes: Array, total: int
) -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    count = len(positive)
    for side, label in enumerate(classes.tolist()):
        ax.scatter(
            x=view.points[positive == side, 0],
            y=view.points[positive == side, 1],
            s=float(np.clip(12000 / count, 5, 30)),
            color=_COLOURS[side],
            marker=_MARKERS[side],
            alpha=0.9 if count < 1000 else 0.6,
            linewidths=0,
            label=f"class {_shortened(label)}",
            zorder=3,
        )
    sampled = f" ({count:,} of {total:,} rows drawn)" * (count < total)
    ax.set_xlabel(_shortened(view.labels[0], 2 * _MAX_LABEL) + sampled, **_LITERAL)
    ax.set_ylabel(_shortened(view.labels[1]), **_LITERAL)
    _frame(ax, view)
    return ax


def _frame(ax: "Axes", view: _View) -> None:
    """Fix limits that hold the points, at one scale where that wastes little of the page."""
    low, high = view.points.min(axis=0), view.points.max(axis=0)
    spans = high - low
    spans = np.where(spans > 0, spans, spans.max() or 1.0) * 1.2
    if view.isometric and spans.max() <= _MAX_STRETCH * spans.min():
        spans = _PAGE * (spans / _PAGE).max()
        ax.set_aspect("equal")
    left, right = (low + high - spans) / 2, (low + high + spans) / 2
    ax.set(xlim=(left[0], right[0]), ylim=(left[1], right[1]))


def _ring(ax: "Axes", points: Floats, label: str) -> None:
    size, width = (150, 1.2) if len(points) <= 50 else (60, 0.6) if len(points) < 300 else (20, 0.3)
    ax.scatter(
        x=points[:, 0],
        y=points[:, 1],
        s=size,
        facecolors="none",
        edgecolors=_INK,
        linewidths=width,
        label=label,
        zorder=4,
    )


def _draw_street(ax: "Axes", line: Hyperplane, points: Floats) -> None:
    low, high = np.array([ax.get_xlim(), ax.get_ylim()]).T
    middle, spans = (low + high) / 2, high - low
    # Work in shares of the page, where the axes' scales no longer differ.
    slope = line.w * spans
    step = slope / (slope @ slope) * spans
    foot = middle - line.scores(middle[None])[0] * step
    along = np.array([-slope[1], slope[0]]) / np.hypot(*slope) * spans
    ends = foot + np.outer([-1, 1], along)
    ax.fill(*np.vstack([ends - step, ends[::-1] + step]).T, color=_STREET, linewidth=0, zorder=0)
    ax.plot(*ends.T, color=_INK, linewidth=1.5, zorder=2)
    for edge in (ends - step, ends + step):
        ax.plot(*edge.T, color=_INK, linewidth=1, linestyle="--", zorder=2)
    # The arrow crosses the street on the page, as near the middle as it can keep clear of points.
    across = line.w / line.norm**2
    spots = foot + np.outer(sorted(np.linspace(-0.5, 0.5, 41), key=abs), along)
    spots = spots[(np.abs(spots - middle) + np.abs(across) < 0.44 * spans).all(axis=1)]
    if len(spots) and np.hypot(*step / spans) > 0.03:
        arrows = spots + np.multiply.outer([-1, 0, 1], across)[:, None]
        gaps = np.linalg.norm((arrows[:, :, None] - points) / spans, axis=3)
        room = gaps.min(axis=(0, 2), initial=0.13)
        _draw_width(ax, spots[room.argmax()], across, across / spans * _PAGE)


def _draw_width(ax: "Axes", spot: Floats, across: Floats, on_page: Floats) -> None:
    arrow = {"arrowstyle": "<->", "color": _INK, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", tuple(spot - across), tuple(spot + across), arrowprops=arrow, zorder=5)
    angle = (np.arctan2(on_page[1], on_page[0]) + np.pi / 2) % np.pi - np.pi / 2
    ax.annotate(
        f"width {2 * np.hypot(*across):.3g}",
        tuple(spot),
        (-11 * np.sin(angle), 11 * np.cos(angle)),
        textcoords="offset points",
        rotation=np.degrees(angle),
        ha="center",
        va="center",
        fontsize="small",
        bbox={"boxstyle": "round,pad=0.15", "facecolor": _STREET, "linewidth": 0},
        zorder=4.5,
    )


def _draw_contours(ax: "Axes", model: Model) -> None:
    grid = np.meshgrid(np.linspace(*ax.get_xlim(), _GRID), np.linspace(*ax.get_ylim(), _GRID))
    points = np.column_stack([axis.ravel() for axis in grid[: model.shape[1]]])
    scores = model.decision_function(points).reshape(_GRID, _GRID)
    ax.contourf(*grid, scores, levels=[-1, 1], colors=[_STREET], zorder=0)
    styles: dict[str, Any] = {"linestyles": ["--", "-", "--"], "linewidths": [1, 1.5, 1]}
    ax.contour(*grid, scores, levels=[-1, 0, 1], colors=_INK, zorder=2, **styles)


def _hull(points: Floats) -> Floats:
    """The corners of the convex hull in order, even if it is flat."""
    spans = np.ptp(points, axis=0)
    if len(points) <= 3 or not spans.any():
        return points
    scaled = (points - points[0]) / np.where(spans > 0, spans, 1.0)
    return np.asarray(points[ConvexHull(scaled, qhull_options="QJ").vertices])


def _shortened(label: object, limit: int = _MAX_LABEL) -> str:
    text = printable(str(label))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _finish(ax: "Axes", title: str) -> "Axes":
    ax.set_title(title, **_LITERAL)
    legend = ax.legend(loc="best", fontsize="small", framealpha=0.9)
    for text, symbol in zip(legend.get_texts(), legend.legend_handles, strict=True):
        text.set(**_LITERAL)
        if symbol is not None and hasattr(symbol, "set_sizes"):
            symbol.set_sizes([50])
    return ax
