"""The status line and the callback."""

import io
import os
import sys
import threading
from types import SimpleNamespace

import pytest

import qpsvm
from qpsvm.svm import progress
from qpsvm.svm.solving.own import ActiveSetSolver


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.written = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        self.written.set()
        return super().write(text)


def shown(monkeypatch, problem, is_terminal, stall=0.0, **options):
    """What a solve writes, if its first inner solve takes `stall` seconds or until it writes."""
    screen, solve, stalls = Screen(is_terminal), ActiveSetSolver.solve, [stall]

    def stalled(*arguments):
        if stalls:
            screen.during_the_stall = screen.written.wait(stalls.pop())
        return solve(*arguments)

    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01 if stall else 60.0)
    monkeypatch.setattr(ActiveSetSolver, "solve", stalled)
    qpsvm.solve(*problem[:2], **options)
    return screen


def test_a_terminal_shows_progress_during_one_long_step(monkeypatch, problem):
    screen = shown(monkeypatch, problem, True, stall=30)
    assert screen.during_the_stall
    model, last = problem[2], screen.getvalue().split("\r")[-1]
    assert f"rows scanned, support {len(model.support)}, margin in [{model.margin:.6g}," in last
    assert last.endswith("\n")


def test_a_notebook_shows_progress(monkeypatch, problem):
    ipython = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    assert shown(monkeypatch, problem, False, stall=30).during_the_stall


@pytest.mark.parametrize(
    ("is_terminal", "stall", "option"),
    [(False, 0.2, None), (True, 0.2, False), (True, 0.2, id), (True, 0.0, None)],
    ids=["piped", "off", "callback", "quick"],
)
def test_silence(monkeypatch, problem, is_terminal, stall, option):
    assert shown(monkeypatch, problem, is_terminal, stall, progress=option).getvalue() == ""


def test_true_shows_even_a_tiny_piped_solve(capsys):
    qpsvm.solve([[0], [2]], [0, 1], progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "2 rows scanned, support 2, margin in [1, 1]" in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_of_unknown_size(monkeypatch):
    reader, writer = os.openpty()
    with open(reader, "rb", buffering=0) as screen, open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        qpsvm.solve([[0], [2]], [0, 1], progress=True)
        assert b"qpsvm" in screen.readline()


def test_a_soft_margin_shows_its_gap(capsys):
    qpsvm.solve([[0], [2], [1], [3]], [0, 0, 1, 1], C=1.0, progress=True)
    assert ", gap " in capsys.readouterr().err


def test_no_stderr(monkeypatch, problem):
    monkeypatch.setattr(sys, "stderr", None)
    assert qpsvm.solve(*problem[:2]).margin == problem[2].margin


def test_the_callback_sees_a_bracket_that_closes(problem):
    X, y, model = problem
    reports = []
    qpsvm.solve(X, y, progress=reports.append)
    assert all(now.margin_lower <= model.margin <= now.margin_upper for now in reports)
    scanned, last = [now.rows_scanned for now in reports], reports[-1]
    assert scanned == sorted(scanned)
    assert last.rows_scanned >= len(X)
    assert last.support_size == len(model.support)
    assert last.margin_upper == pytest.approx(last.margin_lower, rel=1e-9)


@pytest.mark.parametrize("y", [[0, 1, 1], [0, 1, 0]])
def test_the_callback_hears_of_the_smallest_solve(y):
    reports = []
    qpsvm.is_separable([[0], [1], [2]], y, progress=reports.append)
    assert isinstance(reports[0], progress.Progress)


def test_an_exception_in_the_callback_stops_the_solve(problem):
    with pytest.raises(ZeroDivisionError):
        qpsvm.solve(*problem[:2], progress=lambda now: 1 / 0)


@pytest.mark.parametrize("option", ["yes", 1, 0, []])
def test_other_values_are_refused(option):
    with pytest.raises(qpsvm.InputError, match="progress must be"):
        qpsvm.solve([[0], [2]], [0, 1], progress=option)
