"""The accuracy and the limits of one solve."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from time import perf_counter
from types import MappingProxyType
from typing import Any, NamedTuple

from qpsvm.errors import InputError
from qpsvm.qp.status import Status

_NO_OPTIONS: Mapping[str, Any] = MappingProxyType({})


class Settings(NamedTuple):
    """What a backend is asked for.

    Attributes
    ----------
    tol, atol : float
        The relative and absolute accuracy that the answer will be judged at.
    max_iter : int or None
        The iterations left, in the backend's own unit.
    deadline : float
        When to stop, on the `time.perf_counter` clock.
    options : mapping
        The caller's `backend_options`.
    """

    tol: float = 1e-8
    atol: float = 0.0
    max_iter: int | None = None
    deadline: float = math.inf
    options: Mapping[str, Any] = _NO_OPTIONS

    @property
    def seconds_left(self) -> float:
        """The time until the deadline: infinite without one, and never negative."""
        return max(self.deadline - perf_counter(), 0.0)

    def limit_reached(self, iterations: int) -> Status | None:
        """The limit that stops a solver which has taken `iterations`, if any does."""
        if self.max_iter is not None and iterations >= self.max_iter:
            return Status.iteration_limit
        return Status.time_limit if perf_counter() >= self.deadline else None

    def after(self, iterations: int) -> "Settings":
        """These settings once `iterations` of the allowance are spent."""
        if self.max_iter is None:
            return self
        return self._replace(max_iter=max(self.max_iter - iterations, 0))


def checked_settings(
    tol: float,
    atol: float,
    max_iter: int | None,
    time_limit: float | None,
    options: Mapping[str, Any] | None,
) -> Settings:
    """Validate a caller's arguments and start the clock."""
    if not (_is_real(tol) and 0 <= tol < 1):
        raise InputError(f"tol must be a number in [0, 1), not {tol!r}")
    if not (_is_real(atol) and 0 <= atol < math.inf):
        raise InputError(f"atol must be a finite number, at least 0, not {atol!r}")
    if max_iter is not None and not (isinstance(max_iter, Integral) and max_iter >= 0):
        raise InputError(f"max_iter must be None or an integer, at least 0, not {max_iter!r}")
    if time_limit is not None and not (_is_real(time_limit) and time_limit >= 0):
        raise InputError(f"time_limit must be None or seconds, at least 0, not {time_limit!r}")
    if options is not None and not isinstance(options, Mapping):
        raise InputError(f"backend_options must be a dict, not {type(options).__name__}")
    return Settings(
        float(tol),
        float(atol),
        None if max_iter is None else int(max_iter),
        math.inf if time_limit is None else perf_counter() + float(time_limit),
        _NO_OPTIONS if options is None else options,
    )


def _is_real(value: object) -> bool:
    # The abstract check alone takes a tenth of a tiny solve.
    return type(value) is float or isinstance(value, Real)
