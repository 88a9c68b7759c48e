"""Keeping Ctrl-C out of the parts of loading or compiling a function that cannot take it.

LLVM calls back into Python for cached code. An exception there is swallowed, and leaves LLVM with
half an answer, on which it may crash. One in a finaliser is swallowed too.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType


@contextmanager
def safe_interrupts() -> Iterator[None]:
    """Hold back a Ctrl-C that arrives in such a place, until the block ends."""
    handler, held = signal.getsignal(signal.SIGINT), False
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def screen(number: int, frame: FrameType | None) -> None:
        nonlocal held
        if any(_swallows(caller) for caller, _ in walk_stack(frame)):
            held = True
        else:
            handler(number, frame)

    try:
        signal.signal(signal.SIGINT, screen)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


def _swallows(frame: FrameType) -> bool:
    in_engine = frame.f_globals.get("__name__") == "llvmlite.binding.executionengine"
    return in_engine or frame.f_code.co_name == "__del__"
