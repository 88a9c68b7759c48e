"""Following a plan: each backend in turn, and what is done about its answer."""

from contextlib import suppress
from time import perf_counter
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpsvm.activeset.bordered.solver import SparseSolver
from qpsvm.activeset.reduction.solver import solve_once
from qpsvm.arrays import Floats
from qpsvm.backends.adapting import check_options
from qpsvm.backends.protocol import Backend
from qpsvm.backends.registry import resolve_backend
from qpsvm.blocked.panels import OutOfTime
from qpsvm.dispatch.child import in_child
from qpsvm.dispatch.consult import Pose, consult
from qpsvm.dispatch.plan import OWN, Plan
from qpsvm.qp.certificate import quietly
from qpsvm.qp.curvature import check_semidefinite
from qpsvm.qp.exact.far import is_far
from qpsvm.qp.exact.finish import finish
from qpsvm.qp.iterate import Start, start_near
from qpsvm.qp.rays import blank_conflict, feasibility
from qpsvm.qp.scaling import equilibrate
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Answer, Info, Solution
from qpsvm.qp.stack import Stack
from qpsvm.qp.status import Status
from qpsvm.tolerances import THIN_PROOF
from qpsvm.tuning import COLD_FACTORS

_OPTIMAL = Status.optimal  # An enum is slow to look up.
_POSES: tuple[Pose, ...] = Pose.balanced, Pose.centred, Pose.centred, Pose.as_given


class Result(NamedTuple):
    """An answer, who gave it, and a start for whoever comes next."""

    answer: Answer
    info: Info
    start: Start | None = None


def check_backend(backend: str | Backend, settings: Settings) -> None:
    """Refuse an unknown backend, and options for one that has none."""
    if not (isinstance(backend, str) and backend in ("auto", OWN)):
        resolve_backend(backend)
    elif settings.options:
        check_options(backend, settings.options, ())


def follow(
    plan: Plan,
    stack: Stack,
    settings: Settings,
    start: Start | None,
    own: Answer | None,
    began: float,
    check_P: bool = False,
) -> Solution:
    """Solve by the plan. `own` is the active-set solver's answer, if the plan begins with it.

    `check_P` refuses an indefinite P.
    """
    first = None
    if own is not None:
        info = OWN, own.status, own.iterations, 0, perf_counter() - began, 0.0
        if own.status is _OPTIMAL:
            return Solution(own, stack.layout, info)
        first = Result(own, Info(*info))

    def solve() -> tuple[Answer, Info]:
        if check_P:
            stack.convex = check_semidefinite(stack.P)
        return _try_in_turn(plan, stack, settings, start, first)[:2]

    name = resolve_backend(plan.backends[0])[0] if plan.apart else ""  # So that it is loaded once.
    try:
        answer, facts = in_child(solve, settings.deadline) if plan.apart else solve()
    except OutOfTime:
        answer = Answer(Status.time_limit)
        facts = Info(name, "stopped", 0, 0, perf_counter() - began, 0.0, "backend")
    return Solution(answer, stack.layout, facts)


@quietly
def _try_in_turn(
    plan: Plan, stack: Stack, settings: Settings, start: Start | None, first: Result | None
) -> Result:
    """Try each backend until one decides or meets a limit. `first` is the first one's result."""
    best = None
    for backend in plan.backends:
        result = first or _attempt(backend, plan, stack, settings, start)
        if result.answer.status is Status.unbounded:
            result = _confirmed(
                result, backend, plan, stack, settings.after(result.info.iterations)
            )
        best = result if best is None else _better(best, result)
        if best.answer.status is not Status.inaccurate:
            break
        first, start, settings = None, best.start, settings.after(result.info.iterations)
    assert best is not None
    return best


def _attempt(
    backend: str | Backend, plan: Plan, stack: Stack, settings: Settings, start: Start | None
) -> Result:
    if backend == OWN:
        began = perf_counter()
        answer = _solve_own(stack, settings, start)
        return Result(
            answer, Info(OWN, answer.status, answer.iterations, 0, perf_counter() - began, 0.0)
        )
    best, spent, tried = None, np.zeros(4), start
    has_successor = backend == "piqp" and "clarabel" in plan.backends[1:]
    poses = _POSES if plan.polish else (Pose.balanced, Pose.as_given)
    if plan.polish and not plan.dense and backend in ("piqp", "clarabel"):
        poses = (Pose.rough, *poses[: 2 if has_successor else None])
    for pose in poses:
        if pose is Pose.centred and tried is None:
            continue
        result = _external(backend, stack, settings.after(int(spent[0])), tried, pose)
        result = _polished(result, plan, stack, settings, pose) if plan.polish else result
        best, tried = result if best is None else _better(best, result), result.start
        spent += result.info[2:6]
        tried = start if pose is Pose.rough else tried
        is_unproved = has_successor and "INFEASIBLE" in result.info.backend_status
        if best.answer.status is not Status.inaccurate or is_unproved:
            break
    assert best is not None
    totals = int(spent[0]), int(spent[1]), float(spent[2]), float(spent[3])
    return best._replace(
        info=Info(best.info.backend, best.info.backend_status, *totals, best.info.route)
    )


def _external(
    backend: str | Backend, stack: Stack, settings: Settings, start: Start | None, pose: Pose
) -> Result:
    """One run of another solver."""
    name, instance = resolve_backend(backend)
    began = perf_counter()
    answer, words, found = consult(instance, stack, settings, start, pose)
    return Result(
        answer,
        Info(name, words, answer.iterations, 0, perf_counter() - began, 0.0, "backend"),
        found,
    )


def _polished(result: Result, plan: Plan, stack: Stack, settings: Settings, pose: Pose) -> Result:
    """The exact finish of another solver's answer. Failing that, ours may try."""
    (answer, info, found), began = result, perf_counter()
    if answer.status not in (_OPTIMAL, Status.inaccurate, Status.infeasible):
        return result
    # max_iter is in the backend's unit, so only the deadline binds the polish.
    settings, polished = settings._replace(max_iter=None), Answer(Status.inaccurate)
    if found is not None and not found.multipliers.any():
        found = start_near(stack, found.x, found.multipliers)
    if answer.point is not None:
        answer.status = Status.inaccurate
    if found is not None:
        info = info._replace(route="backend, finish")
        polished = _finished(stack, answer.point, found, settings)
    elif proof := blank_conflict(stack):
        polished = Answer(Status.infeasible, proof=proof)
    firm = answer.proof is not None and answer.proof.certificate.margin >= THIN_PROOF
    is_poor = plan.quick and polished.point is not None and is_far(stack, polished.point)
    # Where dense factors are slow, further tries are cheaper than pivoting from a failure.
    is_due = polished.status is Status.inaccurate and pose is not Pose.rough
    is_due &= plan.quick or (pose is Pose.as_given and answer.proof is None)
    is_due |= plan.quick and answer.proof is not None and not firm
    if plan.possible and (is_poor or is_due):
        own, info = _solve_own(stack, settings, found), info._replace(route="backend, pivots")
        own.iterations += polished.iterations
        polished = own if own.decided or not polished.decided else polished
    info = info._replace(polish_pivots=polished.iterations, polish_time=perf_counter() - began)
    if firm and polished.status is not Status.infeasible:
        return result._replace(info=info)
    return _better(result, Result(polished, info, found))._replace(info=info)


def _finished(stack: Stack, point: Floats | None, start: Start, settings: Settings) -> Answer:
    """Sparse rounds if they apply, and else the exact finish of a judged `point`."""
    if sparse.issparse(stack.P):
        solver = SparseSolver(stack)
        solver.start_at(start.x, start.multipliers)
        answer = solver.solve(settings, COLD_FACTORS)
        if answer.point is None and point is None:
            return answer
        if answer.point is not None:
            with suppress(OutOfTime):
                if stack.is_convex(settings.deadline):
                    return answer
            point, binding = answer.point, solver.iterate[len(start.x) :] != 0
            return finish(stack, point, binding, settings)
    return (
        Answer(Status.inaccurate)
        if point is None
        else finish(stack, point, start.binding, settings)
    )


def _solve_own(stack: Stack, settings: Settings, start: Start | None) -> Answer:
    stack = Stack.of(stack.problem(), dense=True) if sparse.issparse(stack.P) else stack
    return solve_once(stack, settings, start)


def _confirmed(
    ray: Result, backend: str | Backend, plan: Plan, stack: Stack, settings: Settings
) -> Result:
    """A ray proves a problem unbounded only if it is feasible, so find its point nearest to 0."""
    found = _attempt(backend, plan, feasibility(stack, equilibrate(stack)), settings, None).answer
    if found.status is Status.optimal:
        return Result(Answer(Status.unbounded, found.point, proof=ray.answer.proof), ray.info)
    return Result(Answer(found.status, proof=found.proof, cause=found.cause), ray.info)


def _better(earlier: Result, later: Result) -> Result:
    """The one that decides, or else the better iterate with the later one's status."""
    if later.answer.decided:
        return later
    if earlier.answer.decided:
        return earlier
    best = earlier if earlier.answer.excess < later.answer.excess else later
    best.answer.cause = earlier.answer.cause.unless(later.answer.cause)
    best.answer.status = later.answer.status
    return best
