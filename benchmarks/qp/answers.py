"""Judging solves by the error in their answers, on the families of `known`."""

from collections import Counter

import numpy as np

import qpsvm
from benchmarks.qp.known import generate

OBJECTIVE_ACCURACY, X_ACCURACY = 1e-6, 1e-8
# From this condition number on, a solve may end undecided.
DECIDABLE = 1e12
# The active-set solver's arrays are dense, so it is spared larger problems.
_LARGEST_DENSE = 600
_EPS = np.finfo(float).eps


def run(backend, count, seed):
    """How many cases end in each way. "beyond" is undecided past DECIDABLE. Faults are printed."""
    outcomes = Counter()
    for index in range(count):
        name, known = generate(seed, index)
        if backend != "active_set" or len(known.data["q"]) <= _LARGEST_DENSE:
            result, detail = outcome(backend, known)
            outcomes[result] += 1
            if result not in ("right", "beyond"):
                about = f"{name}, n={len(known.data['q'])}, condition {known.condition:.0e}"
                print(f"{backend}, seed {seed}, case {index} ({about}): {result}: {detail}")
    return outcomes


def outcome(backend, known):
    """ "right", "wrong", "undecided", "beyond" or "crash", and what was amiss."""
    try:
        solution = qpsvm.solve_qp(**known.data, backend=backend)
    except Exception as error:
        return "crash", repr(error)
    if solution.status == "inaccurate":
        return "undecided" if known.condition < DECIDABLE else "beyond", solution.cause
    fault = _fault(known, solution)
    return "wrong" if fault else "right", fault


def _fault(known, solution):
    if solution.status != known.status:
        return str(solution.status)
    if known.objective is None:
        return ""
    if not abs(solution.objective - known.objective) <= OBJECTIVE_ACCURACY * abs(known.objective):
        return f"the objective is {solution.objective}, not {known.objective}"
    if known.x is None:
        return ""
    # An offset excuses a few units in the last place, whatever the condition number.
    spread = abs((known.x - known.offset) / known.units).max() or 1.0
    allowed = (X_ACCURACY + _EPS * known.condition) * spread * known.units + 8 * _EPS * abs(known.x)
    if not (error := (abs(solution.x - known.x) / allowed).max()) <= 1:
        return f"x is off by {error:.1e} times what is allowed"
    for name, sign in ("lb", -1), ("ub", 1):
        bound = known.data.get(name, sign * np.inf)
        if (sign * solution.x > sign * bound).any():
            return f"x is beyond {name}"
        if ((sign * solution.z_box > 0) & (solution.x != bound)).any():
            return f"x is not exactly on {name}"
    return ""
