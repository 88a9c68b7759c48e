"""The command line's options."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import qpsvm
from qpsvm.examples import EXAMPLES

_EXIT_CODES = "Exit codes: 0 solved, 2 bad input, 3 not separable, 4 not converged."
_FILE = "an .npz of X and y, or a LIBSVM file"
_COMMANDS = {
    "solve": "print the margin, the support and the certificate",
    "predict": "print a saved model's accuracy on a file",
    "compare": "print each backend's time and accuracy",
    "compile": "compile every kernel now, so that no later solve waits",
}


def parse(argv: Sequence[str] | None) -> Namespace:
    """The arguments. Bad usage exits with 2."""
    parser = ArgumentParser("qpsvm", None, "Certified maximum-margin classifiers.", _EXIT_CODES)
    parser.add_argument("--version", action="version", version=f"qpsvm {qpsvm.__version__}")
    parser.set_defaults(json=False)
    chooser = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    commands = {
        name: chooser.add_parser(name, help=text, epilog=_EXIT_CODES)
        for name, text in _COMMANDS.items()
    }
    for name in "solve", "compare":
        _add_problem(commands[name])
    _add_solving(commands["solve"])
    _add_predicting(commands["predict"])
    for name in "solve", "predict":
        add = commands[name].add_argument
        add("--first-feature", type=int, choices=(0, 1), help="a LIBSVM file's first index")
        add("--json", action="store_true", help="print one JSON object, whatever the outcome")
    arguments = parser.parse_args(argv)
    if arguments.command in ("solve", "compare"):
        _settle_data(commands[arguments.command], arguments)
    return arguments


def _add_problem(command: ArgumentParser) -> None:
    add = command.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help=_FILE)
    add("--example", choices=EXAMPLES, metavar="NAME", help=f"one of {', '.join(EXAMPLES)}")
    add(
        "--C",
        nargs="+",
        action="append",
        default=[],
        metavar="COST",
        help="the cost of slack (default: a hard margin)",
    )
    kernel = command.add_mutually_exclusive_group().add_argument
    kernel("--rbf", type=float, metavar="GAMMA", help="use the Gaussian kernel (default: linear)")
    kernel("--poly", type=int, metavar="DEGREE", help="use the polynomial kernel")
    kernel("--precomputed", action="store_true", help="the file holds a kernel matrix")
    add("--gamma", type=float, help="the polynomial's (default: as SVC's \"scale\")")
    add("--coef0", type=float, help="the polynomial's constant (default: 0)")


def _add_solving(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--loss", choices=("hinge", "squared_hinge"), default="hinge")
    add(
        "--class-weight",
        action="append",
        default=[],
        metavar="LABEL=WEIGHT",
        help='or "balanced"; multiplies C',
    )
    add("--folds", type=int, metavar="K", help="cross-validate, and take the best of the costs")
    add("--backend", default="auto", help="auto, active_set, piqp, osqp, clarabel or cvxpy")
    add("--max-iter", type=int, metavar="N", help="give up after this many iterations")
    add("--time-limit", type=float, metavar="SECONDS", help="give up after this long")
    add("--save", type=Path, metavar="PATH", help="write the model, for predict and qpsvm.load")
    add("--plot", type=Path, metavar="PATH", help="draw the street to a .png, .svg or .pdf file")


def _add_predicting(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help="a saved model")
    add("file", type=Path, metavar="FILE", help=_FILE)
    add("--output", type=Path, metavar="PATH", help="write each row's label on a line")
    add("--scores", action="store_true", help="write its scores instead")


def _settle_data(command: ArgumentParser, arguments: Namespace) -> None:
    """--C takes any number of values, and so also takes a FILE that follows them."""
    for values in arguments.C:
        if (
            len(values) > 1
            and not (arguments.file or arguments.example)
            and (values is arguments.C[-1] or not _is_cost(values[-1]))
        ):
            arguments.file = Path(values.pop())
    if bool(arguments.file) == bool(arguments.example):
        command.error("give either FILE or --example")
    words = [word for values in arguments.C for word in values]
    for word in (word for word in words if not _is_cost(word)):
        command.error(f"--C takes numbers, not {word!r}")
    arguments.C = [float(part) for word in words for part in word.split(",")] or [None]


def _is_cost(word: str) -> bool:
    try:
        return bool([float(part) for part in word.split(",")])
    except ValueError:
        return False
