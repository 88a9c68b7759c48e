"""The exact optimum of a small QP whose stored numbers are taken at their word."""

from fractions import Fraction
from math import lcm

import numpy as np

exact = np.frompyfunc(Fraction, 1, 1)


def optimum(P, q, C, d, equalities, guess):
    """x, the objective and the active rows of Cx ≤ d, whose first rows are `equalities`.

    It moves one misplaced row at a time from the mask `guess`, which only saves time. None means
    that it met dependent rows.
    """
    P, q, C, d = map(exact, (P, q, C, d))
    n, active = len(q), guess | (np.arange(len(d)) < equalities)
    for _ in range(20 * len(d) + 1):
        rows = C[active]
        kkt = np.block([[P, rows.T], [rows, np.zeros((len(rows),) * 2, int)]])
        if (found := solve_exactly(kkt, np.concatenate([-q, d[active]]))) is None:
            return None
        x, wrong = found[:n], np.zeros(len(d), bool)
        wrong[active], wrong[~active] = found[n:] < 0, C[~active] @ x > d[~active]
        wrong[:equalities] = False
        if not wrong.any():
            return x, x @ (P @ x / 2 + q), active
        active[wrong.argmax()] ^= True
    return None


def solve_exactly(matrix, target):
    """matrix⁻¹ target by Bareiss's elimination on integers, or None if it is singular."""
    table = np.column_stack([matrix, target])
    for row in table:
        common = lcm(*(value.denominator for value in row))
        row[:] = [int(value * common) for value in row]
    size, previous = len(table), 1
    for k in range(size):
        pivots = np.flatnonzero(table[k:, k])
        if not len(pivots):
            return None
        table[[k, k + pivots[0]]] = table[[k + pivots[0], k]]
        below = table[k + 1 :, k:]
        below[:] = (below * table[k, k] - np.outer(below[:, 0], table[k, k:])) // previous
        previous = table[k, k]
    scaled = np.zeros(size, object)
    for k in reversed(range(size)):
        known = table[k, k + 1 : size] @ scaled[k + 1 :]
        scaled[k] = (table[k, size] * previous - known) // table[k, k]
    return scaled * Fraction(1, previous)
