"""The `qpsvm` command. The solver is imported only once there is something to solve."""

import argparse
import io
import json
import math
import os
import sys
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import qpsvm
from qpsvm.errors import ConvergenceError, InputError, NotSeparableError
from qpsvm.examples import EXAMPLES
from qpsvm.extras import require_extra

Report = dict[str, Any]

_VALUES_SHOWN = 12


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
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return Exit.interrupted
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.broken_pipe
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="qpsvm",
        description="Certified maximum-margin classifiers.",
        epilog="Exit codes: 0 solved, 2 bad input, 3 not separable, 4 not converged.",
    )
    parser.add_argument("--version", action="version", version=f"qpsvm {qpsvm.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    solve = commands.add_parser(
        "solve", help="print the margin, the support and the certificate", epilog=parser.epilog
    )
    compare = commands.add_parser(
        "compare", help="print each backend's time and accuracy", epilog=parser.epilog
    )
    solve.set_defaults(command=_solve)
    compare.set_defaults(command=_compare, json=False)
    for command in (solve, compare):
        _add_problem(command)
    add = solve.add_argument
    add("--backend", default="auto", help="auto, active_set, piqp, osqp, clarabel or cvxpy")
    add("--max-iter", type=int, metavar="N", help="give up after this many iterations")
    add("--time-limit", type=float, metavar="SECONDS", help="give up after this long")
    add("--json", action="store_true", help="print one JSON object, whatever the outcome")
    add("--save", type=Path, metavar="PATH", help="write the model, for qpsvm.load")
    add("--plot", type=Path, metavar="PATH", help="draw the street to a .png, .svg or .pdf file")
    return parser


def _add_problem(command: argparse.ArgumentParser) -> None:
    data = command.add_mutually_exclusive_group(required=True).add_argument
    data("file", nargs="?", type=Path, metavar="FILE", help="an .npz of X and y, or a LIBSVM file")
    data("--example", choices=EXAMPLES, metavar="NAME", help=f"one of {', '.join(EXAMPLES)}")
    add = command.add_argument
    add("--C", type=float, help="the cost of slack in a soft margin (default: a hard margin)")
    add("--rbf", type=float, metavar="GAMMA", help="use the Gaussian kernel (default: linear)")


def _run(arguments: argparse.Namespace) -> Exit:
    details: Report = {}
    try:
        arguments.command(arguments)
        return Exit.solved
    except NotSeparableError as error:
        code, message, details = Exit.not_separable, str(error), _witness_report(error)
        message += " The options are --C COST and --rbf GAMMA. Rows count from 0."
    except ConvergenceError as error:
        code, message = Exit.not_converged, f"not converged: {error}"
        message += ", and is in the --json report" if error.partial else ""
        details = {"partial": error.partial and _model_report(error.partial)}
    except BrokenPipeError:
        raise
    except (InputError, OSError, ImportError, MemoryError) as error:
        code, message = Exit.bad_input, str(error) or "out of memory"
    if arguments.json:
        _print_json({"status": code.name, "message": message} | details)
    print(f"qpsvm: {message}", file=sys.stderr)
    return code


def _problem(arguments: argparse.Namespace) -> tuple[Any, Any, dict[str, Any]]:
    """X, y and the options that define the margin."""
    from qpsvm.datafiles import read_data

    X, y = EXAMPLES[arguments.example]() if arguments.example else read_data(arguments.file)
    kernel = None if arguments.rbf is None else qpsvm.RBF(arguments.rbf)
    return X, y, {"C": arguments.C, "kernel": kernel}


def _compare(arguments: argparse.Namespace) -> None:
    X, y, options = _problem(arguments)
    print(qpsvm.compare(X, y, **options))


def _solve(arguments: argparse.Namespace) -> None:
    _check_outputs(arguments)
    X, y, options = _problem(arguments)
    limits = {"max_iter": arguments.max_iter, "time_limit": arguments.time_limit}
    try:
        model = qpsvm.solve(X, y, arguments.backend, **options, **limits)
    except NotSeparableError as witness:
        _draw(witness, X, y, arguments.plot)
        raise
    if arguments.save:
        model.save(arguments.save)
    _draw(model, X, y, arguments.plot)
    if arguments.json:
        _print_json({"status": Exit.solved.name} | _model_report(model))
    else:
        print(_summary(model))


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse before a long solve what would fail after it, or would overwrite the data."""
    taken = {os.path.realpath(arguments.file)} if arguments.file else set()
    for path in filter(None, (arguments.save, arguments.plot)):
        if os.path.realpath(path) in taken:
            raise InputError(f"writing {str(path)!r} would overwrite the data or the other output")
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"cannot write {str(path)!r}: name a file in a folder that exists")
        taken.add(os.path.realpath(path))
    if arguments.plot:
        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
            raise InputError(
                f"--plot takes a .png, .svg, .pdf or .jpg file, not {str(arguments.plot)!r}"
            )
        require_extra("matplotlib", "plot")


def _draw(outcome: "qpsvm.Model | NotSeparableError", X: Any, y: Any, path: Path | None) -> None:
    if path is not None:
        from matplotlib.figure import Figure  # Unlike pyplot, it never looks for a display.

        figure = Figure(layout="constrained")
        qpsvm.plot.street(outcome, X, y, figure.add_subplot())
        figure.savefig(path, dpi=150)


def _model_report(model: "qpsvm.Model") -> Report:
    return {
        "rows": model.shape[0],
        "features": model.shape[1],
        "classes": model.classes.tolist(),
        "C": model.C,
        "margin": model.margin,
        "width": model.width,
        "objective": model.objective,
        "w": model.w.tolist() if model.kernel is None else None,
        "b": model.b,
        "support": model.support.tolist(),
        "support_alpha": model.support_alpha.tolist(),
        "certificate": model.certificate._asdict(),
        "info": model.info._asdict(),
    }


def _witness_report(witness: NotSeparableError) -> Report:
    return {
        "indices": witness.indices.tolist(),
        "weights": witness.weights[witness.indices].tolist(),
        "point": None if witness.point is None else witness.point.tolist(),
        "margin_upper": witness.margin_upper,
    }


def _print_json(report: Report) -> None:
    print(json.dumps(_without_infinities(report), default=str))


def _without_infinities(value: Any) -> Any:
    """JSON has no infinity, which is the margin when w = 0."""
    if isinstance(value, dict):
        return {key: _without_infinities(entry) for key, entry in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _summary(model: "qpsvm.Model") -> str:
    certificate, classes = model.certificate, " and ".join(map(repr, model.classes.tolist()))
    kind = "hard margin" if model.C is None else f"soft margin with C = {model.C:g}"
    lines = {
        "data": f"{model.shape[0]} rows, {model.shape[1]} features, classes {classes}",
        "problem": f"{kind}, {model.kernel or 'linear'}",
        "margin": f"{model.margin:.10g} (street width {model.width:.10g})",
        "objective": f"{model.objective:.10g}",
        "w": _listed(model.w, ".6g") if model.kernel is None else "in feature space",
        "b": f"{model.b:.10g}",
        "support": f"{len(model.support)} rows: {_listed(model.support, 'd')}",
        "certificate": f"gap {certificate.gap:.1e}, violation {certificate.violation:.1e}",
    }
    if certificate.margin_lower is not None:
        lines["proved"] = (
            f"{certificate.margin_lower!r} <= best margin <= {certificate.margin_upper!r}"
        )
    info = model.info
    lines["backend"] = (
        f"{info.backend}, {info.iterations} iterations, {info.polish_pivots} polish pivots"
    )
    return "\n".join(f"{name:<13}{text}" for name, text in lines.items())


def _listed(values: Any, spec: str) -> str:
    shown = ", ".join(format(value, spec) for value in values[:_VALUES_SHOWN])
    return shown + ", ..." * (len(values) > _VALUES_SHOWN)
