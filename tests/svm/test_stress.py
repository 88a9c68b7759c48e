"""A slice of the stress run, whose answers are checked without qpsvm's certificate."""

import pytest

from benchmarks.svm.stress import run, run_one
from tests.svm.checks import EXTERNAL


@pytest.mark.parametrize(
    ("backend", "count"), [("active_set", 2000), *((b, 100) for b in EXTERNAL)]
)
def test_no_answer_is_wrong_and_few_are_undecided(backend, count):
    outcomes = run(backend, count, seed=0)
    assert (outcomes["wrong"], outcomes["crash"]) == (0, 0)
    assert outcomes["undecided"] <= 1 + count // 500


@pytest.mark.parametrize(("seed", "index"), [(0, 3304), (5, 3742), (10, 1654), (15, 1536)])
def test_the_last_digits_of_alpha_prove_margins_of_1e_16_of_the_radius(seed, index):
    assert run_one("active_set", seed, index)[1] == "right"
