"""The claims of docs/theory.md, on a few draws each."""

import numpy as np

from benchmarks import theory


def measured(claim):
    return claim(np.random.default_rng(1), 25)


def test_the_closest_point_is_one_over_the_norm_away():
    assert measured(theory.projection)["worst error"] < 1e-13


def test_a_unit_normal_gives_the_same_hyperplane():
    figures = measured(theory.unit_normal)
    assert figures["worst angle, degrees"] < 1e-3
    assert figures["worst margin difference"] < 1e-9


def test_the_square_has_the_same_minimiser_and_is_easier():
    figures = measured(theory.square)
    assert figures["square: failures"] == 0
    assert figures["norm: failures"] < 5
    assert figures["square: most iterations"] < figures["norm: most iterations"]


def test_only_support_vectors_hold_the_hyperplane():
    deleted, moved, pushed = measured(theory.support_only).values()
    assert max(deleted, moved) < 1e-10
    assert pushed > 1e-4


def test_the_margin_is_exactly_the_safe_distance():
    figures = measured(theory.robustness)
    assert figures["misclassified among them"] == 0
    assert figures["sets with an error at 1.001 margins"] == 25


def test_the_perceptron_is_narrower_and_within_its_bound():
    figures = measured(theory.perceptron)
    assert figures["different separators"] > 20
    assert 0 < figures["widest margin, as a share of the best"] < 1
    assert figures["most mistakes"] <= figures["bound (R/γ)², through the origin"]


def test_leaving_one_out_errs_on_no_more_rows_than_the_support():
    violations, most, _ = measured(theory.leave_one_out).values()
    assert violations == 0
    assert 0.2 < most <= 1
