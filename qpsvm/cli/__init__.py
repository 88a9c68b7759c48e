"""The `qpsvm` command. The solver is imported only once there is something to solve."""

import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from enum import IntEnum

from qpsvm.cli import reports
from qpsvm.cli.arguments import parse
from qpsvm.errors import ConvergenceError, InputError, NotSeparableError


class Exit(IntEnum):
    """Exit codes. 1 is left to a crash, and 2 is also argparse's code for bad usage."""

    solved = 0
    bad_input = 2
    not_separable = 3
    not_converged = 4
    interrupted = 130
    broken_pipe = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or the process's, and return its exit code."""
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: reports.tell(f"warning: {message}")
            code = _run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return Exit.interrupted
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.broken_pipe
    return code


def _run(arguments: Namespace) -> Exit:
    details: reports.Report = {}
    try:
        from qpsvm.cli.commands import COMMANDS

        report, text = COMMANDS[arguments.command](arguments)
        print(reports.as_json({"status": Exit.solved.name} | report) if arguments.json else text)
        return Exit.solved
    except NotSeparableError as error:
        code, message, details = Exit.not_separable, str(error), reports.witness_report(error)
        message += " The options are --C COST and --rbf GAMMA. Rows count from 0."
    except ConvergenceError as error:
        code, message = Exit.not_converged, f"not converged: {error}"
        message += ", and is in the --json report" if error.partial else ""
        details = {"partial": error.partial and reports.model_report(error.partial)}
    except BrokenPipeError:
        raise
    except (InputError, OSError, ImportError, MemoryError) as error:
        code, message = Exit.bad_input, str(error) or "out of memory"
    if arguments.json:
        print(reports.as_json({"status": code.name, "message": message} | details))
    reports.tell(message)
    return code
