"""Timing qpsvm and its peers on one problem, each in a process of its own."""

import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from qpsvm import measure

# A peer counts within the first error. Past the second, an answer of ours is wrong.
COUNTS, EXACT = 1e-5, 1e-8
# Seconds of rounds: at least, and at most unless one takes longer.
_AT_LEAST, _AT_MOST = 0.03, 0.4
# A peer stops at this many times our time, within these seconds, or soon after the best peer's.
_PATIENCE, _SHORTEST, _LONGEST, _PAST_LEADER = 30, 0.1, 3.0, 1.3
_OUR_LIMIT = 120.0


class Contest(NamedTuple):
    """Solvers of one problem, and the error of any of their results, found without the certificate.

    `peers` come with the likely winners first. `allowed` is the error that ours may have. With
    `all_count`, a peer's time counts however far off it is. Peers `beside` are reported apart.
    """

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    error: Callable[[Any], float]
    allowed: float = EXACT
    all_count: bool = False
    beside: Mapping[str, Callable[[], Any]] = {}


class Case(NamedTuple):
    """A name, and a recipe for its contest."""

    name: str
    build: Callable[[], Contest]


Family = Callable[[int, Path | None], Iterator[Case]]


class Run(NamedTuple):
    """The seconds of each round. One that was stopped has only its limit, and no error."""

    rounds: list[float]
    error: float = math.inf
    route: str = ""
    stopped: bool = False

    @property
    def seconds(self) -> float:
        return min(self.rounds)


class Result(NamedTuple):
    """Our run, and that of the fastest peer that counts or else of one that was stopped."""

    ours: Run
    peer: str
    theirs: Run | None
    beside: Mapping[str, float] = {}

    @property
    def ratio(self) -> float | None:
        """How many times faster we are, or None if every peer finished with a wrong answer."""
        return self.theirs and self.theirs.seconds / self.ours.seconds


def race(contest: Contest) -> Result:
    """Run ours, and then each peer for as long as it could still matter."""
    ours = run(contest.ours, contest.error, _OUR_LIMIT)
    limit = max(min(_PATIENCE * ours.seconds, _LONGEST), _SHORTEST, 3 * ours.seconds)
    runs = {}
    others = {name: run(each, contest.error, limit) for name, each in contest.beside.items()}
    beside = {
        name: each.seconds / ours.seconds
        for name, each in others.items()
        if each.stopped or not each.route
    }
    for name, solver in contest.peers.items():
        found = run(solver, contest.error, limit)
        if found.stopped or found.error <= COUNTS or contest.all_count:
            runs[name] = found
            if not found.stopped:
                limit = min(limit, max(_PAST_LEADER * found.seconds, _SHORTEST / 2))
    name = min(runs, key=lambda name: (runs[name].stopped, runs[name].seconds), default="")
    return Result(ours, name, runs.get(name), beside)


def run(solver: Callable[[], Any], error: Callable[[Any], float], limit: float) -> Run:
    """Time and judge `solver` in a forked child, which the system ends if a call passes `limit`."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(_measured(solver, error, limit)))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        return Run([limit], stopped=child.exitcode == -signal.SIGALRM)
    finally:
        child.kill()
        child.join()
        receiver.close()


def _measured(solver: Callable[[], Any], error: Callable[[Any], float], limit: float) -> Run:
    def set_alarm(finished: int) -> None:
        # One slow repeat must not turn a finished solve into a stopped one.
        signal.setitimer(signal.ITIMER_REAL, limit * (20 if finished else 1))

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Some peers print whatever their settings say.
    rounds, result = measure.timed(solver, _AT_LEAST, _AT_MOST, set_alarm)
    signal.setitimer(signal.ITIMER_REAL, 0)
    if isinstance(result, Exception):
        return Run(rounds, route=type(result).__name__)
    return Run(rounds, error(result), getattr(getattr(result, "info", None), "route", ""))
