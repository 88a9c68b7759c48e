"""Published problems, where the folder of real data is present."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.qp.problems import load, residuals
from qpsvm import solve_qp

FOLDER = Path(__file__).parents[3] / "shared" / "data" / "qp"

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="needs the real data")


# Right-hand sides that are only noise, an indefinite P, a vanishing optimum, and slow flat parts.
@pytest.mark.parametrize("name", ["QBORE3D", "VALUES", "HS268", "QSHARE1B", "QBRANDY", "DUALC8"])
def test_maros_meszaros(name):
    data, optimum = load(FOLDER / "maros" / f"{name}.npz")
    solution = solve_qp(**data, backend="active_set", tol=0, atol=1e-9)
    assert solution.status == "optimal"
    assert max(residuals(data, solution.x, solution.y, solution.z, solution.z_box)) <= 1e-9
    assert solution.objective == pytest.approx(optimum, rel=1e-6)


def test_control_and_ill_conditioned_problems():
    paths = [*FOLDER.glob("mpc/*.npz"), *FOLDER.glob("free_for_all/*.npz")]
    statuses = [solve_qp(**load(path)[0]).status for path in paths]
    assert np.unique(statuses).tolist() == ["optimal"]
