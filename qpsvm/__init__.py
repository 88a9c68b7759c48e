"""Certified maximum-margin classifiers and quadratic programs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qpsvm.errors import ConvergenceError, InputError, NotSeparableError, QPSVMError

if TYPE_CHECKING:
    from qpsvm import estimator as estimator
    from qpsvm import plot as plot
    from qpsvm import torch as torch
    from qpsvm.backends.protocol import Backend, RawSolution
    from qpsvm.backends.registry import available_backends, register_backend
    from qpsvm.comparison import compare
    from qpsvm.dispatch.batch import BatchSolution, solve_qp_batch
    from qpsvm.dispatch.cvxpy_plugin import cvxpy_solver
    from qpsvm.dispatch.gradients import vjp
    from qpsvm.dispatch.least_squares import solve_ls
    from qpsvm.dispatch.qpsolvers_plugin import register_with_qpsolvers
    from qpsvm.dispatch.solve import solve_qp
    from qpsvm.dispatch.workspace import Workspace
    from qpsvm.loading import load
    from qpsvm.qp.problem import QP
    from qpsvm.qp.settings import Settings
    from qpsvm.qp.solution import Solution
    from qpsvm.qp.status import Status
    from qpsvm.svm.api import compile_qp, is_separable, solve
    from qpsvm.svm.batch import solve_batch
    from qpsvm.svm.capacity import capacity, enclosing_ball
    from qpsvm.svm.fitted.kernels import RBF, Polynomial
    from qpsvm.svm.fitted.model import Model
    from qpsvm.svm.many.multiclass import MulticlassModel, solve_multiclass
    from qpsvm.svm.many.paths import leave_one_out, solve_path

__version__ = "0.1.0"

__all__ = [
    "QP",
    "RBF",
    "Backend",
    "BatchSolution",
    "ConvergenceError",
    "InputError",
    "Model",
    "MulticlassModel",
    "NotSeparableError",
    "Polynomial",
    "QPSVMError",
    "RawSolution",
    "Settings",
    "Solution",
    "Status",
    "Workspace",
    "available_backends",
    "capacity",
    "compare",
    "compile_qp",
    "cvxpy_solver",
    "enclosing_ball",
    "is_separable",
    "leave_one_out",
    "load",
    "register_backend",
    "register_with_qpsolvers",
    "solve",
    "solve_batch",
    "solve_ls",
    "solve_multiclass",
    "solve_path",
    "solve_qp",
    "solve_qp_batch",
    "vjp",
]

# Names load on first use, because importing numba takes most of a second.
_HOMES = {
    "Backend": "backends.protocol",
    "BatchSolution": "dispatch.batch",
    "Model": "svm.fitted.model",
    "MulticlassModel": "svm.many.multiclass",
    "Polynomial": "svm.fitted.kernels",
    "QP": "qp.problem",
    "RBF": "svm.fitted.kernels",
    "RawSolution": "backends.protocol",
    "Settings": "qp.settings",
    "Solution": "qp.solution",
    "Status": "qp.status",
    "Workspace": "dispatch.workspace",
    "available_backends": "backends.registry",
    "capacity": "svm.capacity",
    "compare": "comparison",
    "compile_qp": "svm.api",
    "cvxpy_solver": "dispatch.cvxpy_plugin",
    "enclosing_ball": "svm.capacity",
    "is_separable": "svm.api",
    "leave_one_out": "svm.many.paths",
    "load": "loading",
    "register_backend": "backends.registry",
    "register_with_qpsolvers": "dispatch.qpsolvers_plugin",
    "solve": "svm.api",
    "solve_batch": "svm.batch",
    "solve_ls": "dispatch.least_squares",
    "solve_multiclass": "svm.many.multiclass",
    "solve_path": "svm.many.paths",
    "solve_qp": "dispatch.solve",
    "solve_qp_batch": "dispatch.batch",
    "vjp": "dispatch.gradients",
}


def __getattr__(name: str) -> Any:
    if name in ("estimator", "plot", "torch"):
        return import_module(f"qpsvm.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'qpsvm' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"qpsvm.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "estimator", "plot"]
