"""`qpsvm.compare`, and the timing and judging that it shares with the benchmarks."""

import math
import sys
import types

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import qpsvm
from qpsvm import measure
from qpsvm.backends.registry import resolve_backend

# w = (1, 0) and b = −2, so the margin is 1.
X = np.array([[3, 1], [3, -1], [6, 1], [6, -1], [1, 0], [0, 1], [0, -1], [-1, 0]], float)
Y = np.repeat([1, -1], 4)
XOR = np.array([[0, 0], [1, 1], [0, 1], [1, 0]], float), np.array([1, 1, -1, -1])
TWO = ["active_set", "clarabel"]


class Raising:
    def __init__(self, error, name="raising"):
        self.error, self.name = error, name

    def solve(self, qp, settings, start):
        raise self.error


class Sloppy:
    """Claims an optimum, and tilts the hyperplane."""

    def solve(self, qp, settings, start):
        raw = resolve_backend("clarabel")[1].solve(qp, settings, start)
        raw.x[1] += 0.05 * raw.x[0]
        return raw


def test_every_backend_runs_polished_and_not(capfd):
    comparison = qpsvm.compare(X, Y, tol=1e-6)
    external = {(name, flag) for name in ("clarabel", "cvxpy", "osqp") for flag in (True, False)}
    rows = {(row.backend, row.polish): row for row in comparison}
    for key in {("active_set", None), *external}:
        assert rows[key].outcome == "solved"
        assert rows[key].achieved == pytest.approx(1, rel=2e-6)
        assert rows[key].error == pytest.approx(abs(rows[key].achieved - 1), abs=1e-10)
        assert rows[key].polish is not False or rows[key].polish_pivots == 0
    times = [row.seconds for row in comparison if row.outcome == "solved"]
    assert times == sorted(times)
    assert comparison.fastest is comparison.rows[0]
    assert len(str(comparison).splitlines()) >= 2 + len(comparison)
    assert list(pd.DataFrame(comparison.rows).backend) == [row.backend for row in comparison]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("data", "options", "quantity", "expected"),
    [
        ((sparse.coo_array(X), np.where(Y > 0, "yes", "no")), {}, "margin", 1),
        ((pd.DataFrame(X + 1e9), Y[:, None]), {"C": math.inf}, "margin", 1),
        ((X, Y), {"sample_weight": [1, 1, 1, 1, 0, 1, 1, 1]}, "margin", 1.5),
        (([[3.0], [-1.0]], [1, 0]), {"fit_intercept": False}, "margin", 1),
        # Both multipliers stop at 0.1: w = 0.2, and the slacks sum to 1.6.
        (([[1.0], [-1.0]], [1, 0]), {"C": 0.05, "sample_weight": [2, 2]}, "objective", 0.18),
        (XOR, {"kernel": qpsvm.RBF(1.0)}, "margin", (1 - math.exp(-1)) / 2),
        ((X @ X.T, Y), {"kernel": "precomputed"}, "margin", 1),
    ],
)
def test_achieved_matches_the_closed_form(data, options, quantity, expected):
    comparison = qpsvm.compare(*data, TWO, tol=1e-6, **options)
    assert comparison.quantity == quantity
    assert [row.outcome for row in comparison] == ["solved"] * 3
    assert [row.achieved for row in comparison] == pytest.approx([expected] * 3, rel=2e-6)


def test_inseparable_is_a_verdict():
    comparison = qpsvm.compare(*XOR, TWO)
    assert {(row.outcome, row.achieved) for row in comparison} == {("inseparable", None)}
    assert comparison.fastest is not None
    assert "inseparable" in str(comparison)


def test_a_sloppy_backend_gets_no_credit_for_polishing():
    polished, alone = qpsvm.compare(X, Y, [Sloppy()])
    assert (polished.polish, polished.outcome) == (True, "solved")
    assert (alone.polish, alone.outcome) == (False, "failed")
    assert polished.error < 1e-10 < 1e-3 < alone.error


def test_broken_backends_are_rows_and_their_words_stay_text():
    broken = Raising(RuntimeError("boom\n\x1b[2J"), "1e3\n"), Raising(qpsvm.InputError("too big"))
    comparison = qpsvm.compare(X, Y, [*broken, "auto"])
    outcomes = {row.backend: row.outcome for row in comparison}
    assert outcomes == {"auto": "solved", "1e3\n": "failed", "raising": "refused"}
    assert comparison.fastest.backend == "auto"
    assert r"1e3\n: RuntimeError: boom\n\x1b[2J" in str(comparison).splitlines()


def test_a_time_limit_is_a_timeout():
    rows = np.random.default_rng(0).standard_normal((400, 30))
    comparison = qpsvm.compare(rows, rows[:, 0] > 0, ["clarabel"], time_limit=1e-9)
    assert [row.outcome for row in comparison] == ["timeout"] * 2
    assert comparison.fastest is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": np.where(X == 6, np.nan, X)}, "NaN"),
        ({"y": np.ones(8)}, "one class"),
        ({"C": -1}, "C must"),
        ({"time_limit": 0}, "time_limit"),
        ({"time_limit": "long"}, "time_limit"),
        ({"backends": ["nothing"]}, "unknown backend"),
        ({"backends": "osqp"}, "must be a list"),
        ({"backends": []}, "empty"),
    ],
)
def test_bad_input_raises(arguments, cause):
    with pytest.raises(qpsvm.InputError, match=cause):
        qpsvm.compare(**{"X": X, "y": Y, "backends": TWO, **arguments})


@pytest.mark.parametrize(
    ("w", "b", "costs", "expected"),
    [
        ([5, 0], -10, None, 1),
        ([1, 0], -2.5, None, 0.5),
        ([1, 0], -4, None, -1),
        ([0, 0], 0, None, -math.inf),
        ([math.nan, 0], 0, None, -math.inf),
        ([1, 0], -2.5, 3.0, 0.5 + 3 * (0.5 + 0.5)),
        ([math.nan, 0], 0, 3.0, math.inf),
    ],
)
def test_the_judge_scores_any_hyperplane(w, b, costs, expected):
    for rows in X, sparse.csr_array(X):
        assert measure.achieved(measure.Answer(np.array(w, float), b), rows, Y, costs) == expected


@pytest.mark.parametrize(("at_most", "rounds"), [(100, [2, 3, 1, 4, 5]), (7, [2, 3]), (0, [2])])
def test_timing_drops_the_call_that_imports_and_keeps_to_its_budget(monkeypatch, at_most, rounds):
    clock, durations = [0], iter([60, 2, 3, 1, 4, 5])

    def call():
        monkeypatch.setitem(sys.modules, "loaded_late", types.ModuleType("loaded_late"))
        clock[0] += next(durations)
        return "answer"

    monkeypatch.setattr(measure, "perf_counter", lambda: clock[0])
    assert measure.timed(call, 0, at_most) == (rounds, "answer")


def test_times_read_naturally():
    times = [1.234e-5, 9.996e-4, 0.25, 28.04]
    assert list(map(measure.format_seconds, times)) == ["12.3 µs", "1 ms", "250 ms", "28 s"]
