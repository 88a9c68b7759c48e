"""Running long library calls in a child process, where they can be stopped and may die."""

import faulthandler
import os
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from time import perf_counter
from typing import Any, NoReturn, TypeVar, cast

from qpsvm.blocked.panels import OutOfTime
from qpsvm.errors import InputError

Result = TypeVar("Result")

# Seconds past the deadline for a child to hand in its best iterate.
_GRACE = 0.5
_LONGEST_WAIT = 3600.0
_NO_ROOM = (
    "the sparse factor of this problem does not fit in memory; "
    "drop rows or small entries, or allow the process more"
)


def in_child(work: Callable[[], Result], deadline: float) -> Result:
    """The result of `work`, or its exception. May raise OutOfTime. Without fork, it runs here."""
    if not hasattr(os, "fork"):
        return work()
    receiver, sender = Pipe(duplex=False)
    with warnings.catch_warnings():  # The child uses no lock that another thread could hold.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        _serve(work, sender)
    try:
        sender.close()
        while not receiver.poll(min(max(deadline + _GRACE - perf_counter(), 0), _LONGEST_WAIT)):
            if perf_counter() >= deadline + _GRACE:
                raise OutOfTime
        result, error = receiver.recv()
    except EOFError:  # A library that cannot allocate aborts its process.
        raise InputError(_NO_ROOM) from None
    finally:
        receiver.close()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if error is not None:
        raise InputError(_NO_ROOM) if isinstance(error, MemoryError) else error
    return cast(Result, result)


def _serve(work: Callable[[], Any], sender: Any) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # It is the parent's to act on.
        faulthandler.disable()
        try:
            sender.send((work(), None))
        except Exception as error:
            sender.send((None, error))
    finally:
        os._exit(0)
