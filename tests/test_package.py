"""The package's layers, and what importing it costs."""

import ast
import sys
from graphlib import TopologicalSorter
from importlib import import_module

import pytest

import qpsvm
from tests.processes import ROOT, lines_of

# A part may import itself and the parts in earlier layers. The faces may use each other.
LAYERS = [
    {"arrays", "errors", "extras", "memory", "text", "threads", "tolerances", "tuning", "compiled"},
    {"blocked"},
    {"qp"},
    {"activeset"},
    {"backends"},
    {"dispatch"},
    {"svm"},
    {"__init__", "__main__", "cli", "comparison", "estimator", "examples"}
    | {"loading", "measure", "plot", "torch"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in sorted((ROOT / "qpsvm").rglob("*.py"))
}
LIBRARIES = {"clarabel", "cvxpy", "osqp", "piqp"}
EXTRAS = {"dask", "matplotlib", "pandas", "polars", "qpsolvers", "sklearn", "torch"}


def imports(nodes):
    """The modules that these statements import."""
    found = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
    return found


def test_imports_point_one_way():
    upward = [
        (name, other)
        for name, tree in MODULES.items()
        for other in imports(ast.walk(tree)) & MODULES.keys()
        if LEVEL[other.split(".")[1]] > LEVEL[name.split(".")[1]]
    ]
    assert not upward


def test_one_folder_knows_the_compilers_internals():
    users = {
        name.split(".")[1]
        for name, tree in MODULES.items()
        for other in imports(ast.walk(tree))
        if other.startswith(("numba.core", "llvmlite"))
    }
    assert users == {"compiled"}


def test_modules_load_without_a_cycle():
    graph = {name: imports(ast.walk(tree)) & MODULES.keys() for name, tree in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_only_adapters_name_an_external_solver():
    adapters = {f"qpsvm.backends.{library}" for library in LIBRARIES}
    for name in MODULES.keys() - adapters - {"qpsvm.dispatch.cvxpy_plugin"}:
        imported = imports(ast.walk(MODULES[name]))
        assert not imported & adapters, name
        assert not {other.partition(".")[0] for other in imported} & LIBRARIES, name


def test_libraries_load_on_first_use():
    imported, solved, dispatched = (
        set(line.split())
        for line in lines_of(
            "import sys, qpsvm\n"
            "print(*sys.modules)\n"
            "qpsvm.solve([[0], [1]], [0, 1]).predict([[2]]), qpsvm.available_backends()\n"
            "print(*sys.modules)\n"
            "qpsvm.solve([[0], [1]], [0, 1], 'clarabel')\n"
            "print(*sys.modules)\n"
        )
    )
    assert not imported & (LIBRARIES | EXTRAS | {"numba", "scipy"})
    assert not solved & (LIBRARIES | EXTRAS)
    assert dispatched & (LIBRARIES | EXTRAS) == {"clarabel"}


@pytest.mark.parametrize(
    ("use", "library", "extra"),
    [
        (lambda: import_module("qpsvm.estimator"), "sklearn", "sklearn"),
        (lambda: qpsvm.plot.street(None, None, None), "matplotlib", "plot"),
    ],
)
def test_a_missing_extra_gives_the_install_command(use, library, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "qpsvm.estimator", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        use()


def test_the_namespace_lists_what_it_has():
    assert all(hasattr(qpsvm, name) for name in dir(qpsvm))
    assert not hasattr(qpsvm, "fit")
    assert (ROOT / "qpsvm" / "py.typed").exists()
