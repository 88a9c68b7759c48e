"""Keeping a library's signal handlers and printing from affecting the rest of the process."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from qpsvm.qp.settings import Settings

_turn = threading.Lock()


def _renew_lock() -> None:
    global _turn
    _turn = threading.Lock()


if sys.platform != "win32":  # A child must not inherit a lock that another thread holds.
    os.register_at_fork(after_in_child=_renew_lock)


class _MutedThread:
    """A standard output that drops one thread's text and passes on the others'."""

    def __init__(self) -> None:
        self._stream, self._muted = sys.stdout, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._muted else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def isolated(settings: Settings) -> Iterator[None]:
    """Run alone and in silence, or raise TimeoutError if the deadline comes first.

    OSQP and SCS swap the SIGINT handler while they solve, so overlapping solves would restore each
    other's and leave Ctrl-C dead. They also print their errors.
    """
    turn = _turn
    if not turn.acquire(timeout=min(settings.seconds_left, threading.TIMEOUT_MAX)):
        raise TimeoutError("waiting for a solve in another thread")
    try:
        with redirect_stdout(sys.stdout if settings.options.get("verbose") else _MutedThread()):
            yield
    finally:
        turn.release()


@contextmanager
def deferred_interrupt() -> Iterator[list[int] | None]:
    """Note Ctrl-C in a list that a library's callback can watch, and raise it afterwards.

    Gives None off the main thread, or under a program's own handler, which might not want a stop.
    """
    arrived: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield None
        return
    try:
        signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
        yield arrived
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if arrived:
            raise KeyboardInterrupt


def resend_interrupt() -> None:
    """Deliver the Ctrl-C that a library swallowed to the process's own handler."""
    signal.raise_signal(signal.SIGINT)
