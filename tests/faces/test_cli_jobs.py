"""A LIBSVM user's whole job: fitting, choosing C, saving and predicting."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import qpsvm
from benchmarks.wide.tables import clusters
from qpsvm.cli import main

X, Y = clusters(np.random.default_rng(4), 120, 4, 3)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The JSON report of a command line, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def report(line):
        main([*line.split(), "--json"])
        return json.loads(capsys.readouterr().out)

    return report


def write(name, rows, labels, first=1):
    dump_svmlight_file(rows, labels, name, zero_based=not first)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ("", SVC(kernel="linear")),
        ("--rbf 0.5 --class-weight 1=3,0:0.5", SVC(gamma=0.5, class_weight={1: 3, 0: 0.5})),
        (
            "--poly 2 --coef0 1 --class-weight balanced",
            SVC(kernel="poly", degree=2, coef0=1, class_weight="balanced"),
        ),
    ],
)
def test_a_saved_model_predicts_as_svc_does(run, options, peer, classes):
    y = Y % classes
    write("train", X[:80], y[:80]), write("test", X[80:], y[80:])
    assert run(f"solve {options} --C 1 train --save model")["classes"] == list(range(classes))
    peer.set_params(tol=1e-6).fit(X[:80], y[:80])
    assert run("predict model test --output labels")["accuracy"] == peer.score(X[80:], y[80:])
    assert Path("labels").read_text().split() == list(map(str, peer.predict(X[80:])))
    run("predict model test --output scores --scores")
    assert_allclose(np.loadtxt("scores", delimiter=","), peer.decision_function(X[80:]), atol=1e-3)


@pytest.mark.parametrize("line", ["train --C 1e-4 1 --folds 4", "--folds 4 --C 1e-4 --C 1 train"])
def test_folds_choose_the_best_cost(run, line):
    write("train", X, Y)
    report = run(f"solve {line} --rbf 0.2")
    scores = {C: cross_val_score(SVC(C=C, gamma=0.2), X, Y, cv=4).mean() for C in (1e-4, 1)}
    assert [each["accuracy"] for each in report["tried"]] == pytest.approx(list(scores.values()))
    assert (report["C"], report["accuracy"]) == (
        max(scores, key=scores.get),
        pytest.approx(max(scores.values())),
    )


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("columns", [[0, 1, 1, 0, 0, 0], [0, 1, 1, 1, 1, 1]])
def test_a_test_file_is_never_shifted(run, first, classes, columns):
    train, test = np.pad(X, [(0, 0), (0, 2)]), np.hstack([X, X[:, :2]]) * columns
    write("train", train, Y % classes, first), write("test", test, Y % classes, first)
    run("solve train --C 1 --rbf 0.3 --save model"), run("predict model test --output s --scores")
    expected = qpsvm.solve_multiclass(train, Y % classes, C=1, kernel=qpsvm.RBF(0.3))
    assert_allclose(np.loadtxt("s", delimiter=","), expected.decision_function(test), atol=1e-8)


@pytest.mark.parametrize("first", [0, 1])
def test_a_file_that_counts_otherwise_is_refused_until_it_is_named(run, first):
    write("train", X, Y, first), write("test", X, Y, 1 - first)
    run("solve train --C 1 --loss squared_hinge --save model")
    assert "--first-feature" in run("predict model test")["message"]
    assert run(f"predict model test --first-feature {1 - first}") == run("predict model train")


def test_a_model_from_python_needs_a_file_that_shows_where_it_starts(run):
    qpsvm.estimator.MaxMarginClassifier(C=1).fit(X, Y).save("model")
    write("whole", X, Y), write("short", X[:, :3], Y)
    assert run("predict model whole")["accuracy"] > 0.6
    assert "0 or 1" in run("predict model short")["message"]
    assert "overwrite" in run("predict model whole --output model")["message"]


def test_a_precomputed_kernel_is_not_taken_for_features(run):
    K, order = np.column_stack([1 + np.arange(120), X @ X[:80].T]), np.arange(80)[::-1]
    write("train", K[order], Y[order], 0), write("test", K[80:], Y[80:], 0)
    assert "--precomputed" in run("solve train --C 1")["message"]
    run("solve train --C 1 --precomputed --save model")
    expected = SVC(kernel="linear").fit(X[:80], Y[:80]).score(X[80:], Y[80:])
    assert run("predict model test")["accuracy"] == expected
    write("plain", X, Y)
    assert "precomputed" in run("predict model plain")["message"]
    assert "0:i" in run("solve plain --precomputed")["message"]


@pytest.mark.parametrize("classes", [2, 3])
def test_no_label_reaches_the_terminal_as_an_escape(run, capsys, classes):
    np.savez("data.npz", X=X, y=np.array(["\x1b[2J", "\x9b1m\a", "c"])[Y % classes])
    for line in "--C 1 --plot a.png", "--C 1 --folds 3", "", "--class-weight x=1":
        main(["solve", "data.npz", *line.split()])
        assert "".join(capsys.readouterr()).replace("\n", "").isprintable()
