"""A process that runs one task after another, and is replaced when one hangs or kills it."""

import multiprocessing
import os
import resource
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import psutil

from qpsvm.measure import wait_for_idle_threads

# Workers fork from a server that has imported these, so a replacement is ready at once.
_PRELOADED = ["benchmarks.svm.tasks", "sklearnex.svm"]
_MEMORY_SHARE = 0.7
# For a task's untimed parts, such as making the data.
_UNTIMED_LIMIT = 120.0


class WorkerDied(Exception):
    """The task ended its process. The arguments are the outcome and its cause."""


def allow(seconds: float = _UNTIMED_LIMIT) -> None:
    """In a worker, have the system end it after `seconds`, even inside compiled code."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


class Worker:
    """Starts on first use."""

    def __init__(self) -> None:
        self._process: Any = None

    def run(self, task: Callable[[], Any]) -> Any:
        """Return or raise what `task` does, or raise WorkerDied."""
        if self._process is None:
            self._start()
        try:
            self._pipe.send(task)
            result = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            self.close()
            if code == -signal.SIGALRM:
                raise WorkerDied("timeout", "") from None
            raise WorkerDied("crashed", f"exit code {code}") from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        """End the process."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,), daemon=True)
        self._process.start()
        far_end.close()


def _serve(pipe: Connection) -> None:
    # Some peers print whatever their settings say.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if psutil.LINUX:
        limit = int(_MEMORY_SHARE * psutil.virtual_memory().total)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    while True:
        try:
            task = pipe.recv()
        except EOFError:
            return
        allow()
        try:
            result = task()
        except Exception as error:
            result = error
        allow(0)
        wait_for_idle_threads()
        pipe.send(result)
