"""Look for wrong answers on generated problems: python -m benchmarks.stress"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

from tabulate import tabulate
from threadpoolctl import threadpool_limits

from benchmarks.qp import answers
from benchmarks.qp import stress as qp_stress
from benchmarks.svm import stress as svm_stress

RUNNERS = {"svm": svm_stress.run, "qp": qp_stress.run, "answers": answers.run}
# With a few thousand, a single case would decide whether the undecided share is met.
OWN_COUNTS, EXTERNAL_COUNT = {"svm": 100_000, "qp": 20_000, "answers": 100_000}, 20_000
BACKENDS = ["auto", "piqp", "osqp", "clarabel", "cvxpy"]
OUTCOMES = ["right", "undecided", "beyond", "wrong", "crash"]
MOST_UNDECIDED = {"svm": 0.001, "qp": 0.001, "answers": 0.005}
_PARTS = 20


def main() -> int:
    """Print a table of outcomes. The exit code is 1 if any goal is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1.0, help="of the full counts")
    parser.add_argument("--kinds", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    arguments = parser.parse_args()
    table, failed = [], False
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        for kind in arguments.kinds:
            for backend in arguments.backends:
                full = OWN_COUNTS[kind] if backend in ("auto", "active_set") else EXTERNAL_COUNT
                each, began = max(round(full * arguments.share / _PARTS), 1), perf_counter()
                seeds = range(arguments.seed * _PARTS, (arguments.seed + 1) * _PARTS)
                parts = [pool.submit(RUNNERS[kind], backend, each, seed) for seed in seeds]
                counts = sum((part.result() for part in parts), Counter[str]())
                failed |= counts["wrong"] + counts["crash"] > 0
                failed |= counts["undecided"] >= MOST_UNDECIDED[kind] * counts.total()
                seconds = round(perf_counter() - began)
                table.append([kind, backend, *(counts[name] for name in OUTCOMES), seconds])
    print(tabulate(table, ["problems", "backend", *OUTCOMES, "seconds"], tablefmt="github"))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
