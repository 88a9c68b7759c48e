"""How a solve ended."""

from enum import StrEnum


class Status(StrEnum):
    """The outcome of a solve. In a `Solution`, the first three are verified."""

    optimal = "optimal"
    infeasible = "infeasible"
    unbounded = "unbounded"
    inaccurate = "inaccurate"
    iteration_limit = "iteration_limit"
    time_limit = "time_limit"
