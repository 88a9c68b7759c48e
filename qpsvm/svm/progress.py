"""Telling a person, or a callback, how a long solve is going."""

import _thread
import math
import shutil
import sys
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from qpsvm.errors import ConvergenceError, InputError, NotSeparableError
from qpsvm.svm.data.meter import Meter
from qpsvm.svm.losses.survey import Judged
from qpsvm.svm.proof.checker import Certificate

_QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.2


class Progress(NamedTuple):
    """The state of a solve.

    Attributes
    ----------
    rows_scanned : int
        The rows read so far, in all passes over the data.
    support_size : int
        The support vectors of the latest working set.
    margin_lower, margin_upper : float
        Proved bounds on the best hard margin. They are 0 and infinity until a model has been scored
        on every row, and throughout for a soft margin.
    gap : float
        The smallest relative gap certified so far, or infinity.
    seconds : float
        The time since the solve began.
    """

    rows_scanned: int = 0
    support_size: int = 0
    margin_lower: float = 0.0
    margin_upper: float = math.inf
    gap: float = math.inf
    seconds: float = 0.0

    def __str__(self) -> str:
        parts = [f"{self.rows_scanned:,} rows scanned", f"support {self.support_size:,}"]
        if self.gap < math.inf and self.margin_upper == math.inf:
            return ", ".join([*parts, f"gap {self.gap:.1e}"])
        return ", ".join([*parts, f"margin in [{self.margin_lower:.6g}, {self.margin_upper:.6g}]"])


ProgressOption = bool | Callable[[Progress], object] | None


class Reporter:
    """Passes on the progress of one solve, for as long as it is entered."""

    def __init__(self, option: ProgressOption, meter: Meter) -> None:
        if not (option is None or isinstance(option, bool | np.bool_) or callable(option)):
            raise InputError(f"progress must be None, True, False or a callable, not {option!r}")
        self._option, self._meter = option, meter
        self._callback = option if callable(option) else None
        self._display: _Display | None = None
        self._known = Progress()
        self._began = perf_counter()
        self._called = False

    def __enter__(self) -> "Reporter":
        if self._callback is not None:
            self._meter.listener = self._call
        elif self._option:
            self._display = _Display(self._now, 0.0)
        elif self._option is None and _is_watched():
            self._display = _Display(self._now, _QUIET_SECONDS)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._meter.listener = None
        if self._display is not None:
            self._display.close()
        ended = error is None or isinstance(error, NotSeparableError | ConvergenceError)
        if ended and not self._called:
            self._call()

    def report(self, support_size: int, judged: Judged | None) -> None:
        """Take note of a round of the working-set loop."""
        self.note(support_size, judged and judged.certificate)

    def note(self, support_size: int, proved: Certificate | None) -> None:
        """Take note of any round."""
        if self._callback is None and self._display is None:
            return
        known = self._known._replace(support_size=support_size)
        if proved is not None:
            known = known._replace(
                margin_lower=max(known.margin_lower, proved.margin_lower or 0.0),
                margin_upper=min(known.margin_upper, proved.margin_upper or math.inf),
                gap=min(known.gap, proved.gap),
            )
        self._known = known
        self._call()

    def _now(self) -> Progress:
        seconds = perf_counter() - self._began
        return self._known._replace(rows_scanned=self._meter.scanned, seconds=seconds)

    def _call(self) -> None:
        if self._callback is not None:
            self._called = True
            self._callback(self._now())


class _Display:
    """A status line on stderr. Its own thread draws it, so it moves during any long step."""

    def __init__(self, read: Callable[[], Progress], delay: float) -> None:
        self._read, self._delay = read, delay
        self._solving, self._drawing = _thread.allocate_lock(), _thread.allocate_lock()
        self._solving.acquire()
        self._drawing.acquire()
        # threading.Thread would wait for the thread to start and to end, which quick solves feel.
        _thread.start_new_thread(self._run, ())

    def close(self) -> None:
        """Return once nothing more will be written."""
        self._solving.release()
        if self._read().seconds >= self._delay:
            self._drawing.acquire()

    def _run(self) -> None:
        try:
            if not (self._delay and self._solving.acquire(timeout=self._delay)):
                self._draw()
        finally:
            self._drawing.release()

    def _draw(self) -> None:
        from tqdm import tqdm

        # Left to itself, tqdm draws nothing on a terminal that reports a size of 0.
        columns, lines = shutil.get_terminal_size((120, 24))
        with tqdm(desc=self._text(), bar_format="{desc}", ncols=columns - 1, nrows=lines) as line:
            while not self._solving.acquire(timeout=_REDRAW_SECONDS):
                line.set_description_str(self._text())
            line.set_description_str(self._text(), refresh=False)

    def _text(self) -> str:
        now = self._read()
        return f"qpsvm {now.seconds:.0f} s: {now}"


def _is_watched() -> bool:
    """Whether stderr is a terminal, or this is a notebook's kernel."""
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return True
    try:
        return bool(sys.stderr.isatty())
    except (AttributeError, ValueError):  # It is absent, a bare writer, or closed.
        return False
