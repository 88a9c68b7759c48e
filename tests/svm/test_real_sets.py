"""Published data against its reference answers, where the folder of real data is present."""

import json
from pathlib import Path

import numpy as np
import pytest

import qpsvm
from benchmarks.workloads import real_set
from tests.svm.checks import assert_witness, every_backend, every_external

FOLDER = Path(__file__).parents[3] / "shared" / "data" / "svm"
if not FOLDER.is_dir():
    pytest.skip("needs the real data", allow_module_level=True)

REFERENCE = json.loads((FOLDER / "reference.json").read_text())
SEPARABLE = [name for name, known in REFERENCE.items() if known["separable"]]
OVERLAPPING = [name for name in REFERENCE if name not in SEPARABLE]


def load(name):
    return real_set(FOLDER / f"{name}.npz")


@every_backend
@pytest.mark.parametrize("name", SEPARABLE)
def test_the_margin(name, backend):
    model = qpsvm.solve(*load(name), backend)
    assert model.margin == pytest.approx(REFERENCE[name]["margin"], rel=1e-8)


@every_external
@pytest.mark.parametrize("name", SEPARABLE)
def test_a_backend_does_its_own_work(name, backend):
    try:
        model = qpsvm.solve(*load(name), backend, polish=False, tol=1e-6)
    except qpsvm.ConvergenceError:
        if (name, backend) != ("wdbc", "osqp"):  # Too thin for a first-order method.
            raise
        return
    assert model.info.polish_pivots == 0
    assert model.margin == pytest.approx(REFERENCE[name]["margin"], rel=1e-6)


@every_backend
@pytest.mark.parametrize("name", OVERLAPPING)
def test_the_witness_and_the_soft_margin(name, backend):
    X, y = load(name)
    with pytest.raises(qpsvm.NotSeparableError) as caught:
        qpsvm.solve(X, y, backend)
    assert_witness(caught.value, X, y)
    model = qpsvm.solve(X, y, backend, C=1)
    assert model.objective == pytest.approx(REFERENCE[name]["objective_at_C_1"], rel=1e-8)


@pytest.mark.parametrize("name", OVERLAPPING)
@pytest.mark.parametrize("C", [1e-6, 1e-3, 1e3, 1e6])
def test_any_cost_is_certified(name, C):
    X, y = load(name)
    model = qpsvm.solve(X, y, C=C)
    hinge = np.maximum(1 - y * model.decision_function(X), 0).sum()
    assert model.objective == pytest.approx(model.w @ model.w / 2 + C * hinge, rel=1e-9)
    assert model.certificate.gap <= 1e-8


@pytest.mark.parametrize("name", SEPARABLE)
def test_a_large_cost_gives_the_hard_margin(name):
    margin = REFERENCE[name]["margin"]
    # The multipliers sum to 1/margin², so none reaches this.
    assert qpsvm.solve(*load(name), C=10 / margin**2).margin == pytest.approx(margin, rel=1e-8)
