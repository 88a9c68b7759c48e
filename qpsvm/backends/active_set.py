"""qpsvm's own solver behind the backend protocol, for code that treats all backends alike."""

from qpsvm.activeset.reduction.solver import solve_once
from qpsvm.activeset.reduction.whitened import require_room
from qpsvm.backends.adapting import check_options
from qpsvm.backends.protocol import RawSolution
from qpsvm.qp.iterate import start_near
from qpsvm.qp.problem import QP
from qpsvm.qp.settings import Settings
from qpsvm.qp.solution import Solution
from qpsvm.qp.stack import Stack, stacked_rows


class ActiveSetBackend:
    """It has no options."""

    name = "active_set"

    def solve(self, qp: QP, settings: Settings, start: RawSolution | None) -> RawSolution:
        """Solve with a fresh factor."""
        check_options(self.name, settings.options, ())
        require_room(len(qp.q), stacked_rows(qp))
        stack = Stack.of(qp, dense=True)
        near = None
        if start is not None and start.x is not None:
            near = start_near(stack, start.x, stack.join(start.y, start.z, start.z_box))
        answer = solve_once(stack, settings, near)
        found = Solution(answer, stack.layout, ())
        primal = found.x if found.ray is None else found.ray
        duals = found.y, found.z, found.z_box
        return RawSolution(found.status, primal, *duals, found.status.value, answer.iterations)
