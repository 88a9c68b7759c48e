"""solve_qp_batch and its gradients, against single solves."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from benchmarks.qp import stress
from qpsvm import QP, InputError, solve_qp, solve_qp_batch, vjp
from tests.qp.problems import chain_qp, random_qp

PARTS = "x", "y", "z", "z_box", "objective"


def stacked(count, shared=(), **options):
    """A batch's arguments, and each problem's."""
    problems = [random_qp(seed, **options) for seed in range(count)]
    problems = [data | {name: problems[0][name] for name in shared} for data in problems]
    batch = {name: np.array([data[name] for data in problems]) for name in problems[0]}
    return batch | {name: problems[0][name] for name in shared}, problems


def assert_same(batch, singles):
    assert batch.status.tolist() == [single.status for single in singles]
    for k, single in enumerate(singles):
        for name in PARTS:
            expected = getattr(single, name)
            assert_array_equal(getattr(batch, name)[k], np.nan if expected is None else expected)
            assert_array_equal(getattr(batch[k], name), expected)


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("shared", ["", "P", "G", "A", "PG", "PGA", "PGAhb", ["q", "lb", "ub"]])
def test_it_gives_the_single_solves_answers(shared, rank):
    arrays, problems = stacked(70, shared, rank=rank)
    assert_same(solve_qp_batch(**arrays), [solve_qp(**data) for data in problems])


def test_the_stress_cases_give_the_single_solves_answers():
    for index in range(120):
        data = stress.posed(stress.generate(31, index))
        qs = np.array([data["q"], -data["q"], data["q"]])
        assert_same(solve_qp_batch(**data | {"q": qs}), [solve_qp(**data | {"q": q}) for q in qs])


def test_each_problem_has_its_own_status():
    G, h = [[1, 0], [-1, 0]], [[1, 1], [-2, 1], [1, 1]]
    batch = solve_qp_batch(None, [[1, 1], [1, 1], [0, -1]], G, h, lb=-5)
    assert batch.status.tolist() == ["optimal", "infeasible", "unbounded"]
    assert_array_equal(batch.objective, [-6, np.inf, -np.inf])
    assert_array_equal(batch.x[:2], [[-1, -5], [np.nan, np.nan]])
    assert batch[-1].ray.tolist() == [0, 1]
    assert repr(batch) == "BatchSolution(1 infeasible, 1 optimal, 1 unbounded)"
    assert_same(pickle.loads(pickle.dumps(batch)), list(batch))
    assert_array_equal(batch.vjp(np.ones((3, 2))).h, [[0, -1], [np.nan] * 2, [np.nan] * 2])
    assert batch.vjp([[1, 1], [0, 0], [0, 0]]).lb == 1


def test_large_problems_share_one_workspace():
    data = chain_qp(300)
    qs = data["q"] * np.array([[1], [-1], [2]])
    batch = solve_qp_batch(**data | {"q": qs})
    assert_allclose(batch.x, [solve_qp(**data | {"q": q}).x for q in qs], atol=1e-12)
    assert sparse.issparse(batch.vjp(batch.x).G)


def test_warm_starts_save_pivots():
    arrays, _ = stacked(9)
    cold = solve_qp_batch(**arrays)
    for start in cold, cold.x:
        warm = solve_qp_batch(**arrays, warm_start=start)
        assert_allclose(warm.x, cold.x, atol=1e-13)
        assert not any(solution.info.iterations for solution in warm)
    assert_array_equal(solve_qp_batch(**arrays, warm_start=np.nan * cold.x).x, cold.x)


def test_the_time_limit_is_for_them_all():
    assert set(solve_qp_batch(**stacked(5)[0], time_limit=0).status) == {"time_limit"}
    assert set(solve_qp_batch(**stacked(5)[0], time_limit=60).status) == {"optimal"}


def test_batches_of_none_and_of_one():
    assert solve_qp_batch(np.eye(2), np.zeros((0, 2))).x.shape == (0, 2)
    assert solve_qp_batch(np.eye(2), [1, 2]).x.tolist() == [[-1, -2]]


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("q", (3, 1), np.nan, r"problem 3: q\[1\] is NaN"),
        ("G", (4, 2, 0), np.inf, r"problem 4: G\[2, 0\] is inf"),
        ("P", (1, 0, 1), 50, "problem 1: P is not symmetric"),
        ("P", (2, 0, 0), 0.01, "problem 2: P is not positive"),
        ("lb", (0, 5), 2, r"problem 0: lb\[5\]"),
    ],
)
def test_a_bad_entry_is_named(name, place, value, message):
    arrays, _ = stacked(5)
    arrays[name][place] = value
    with pytest.raises(InputError, match=message):
        solve_qp_batch(**arrays)


@pytest.mark.parametrize("name", ["q", "G", "h", "A", "b", "lb", "warm_start"])
@pytest.mark.parametrize("cut", [np.s_[:3], np.s_[..., :1], np.s_[None]])
def test_a_bad_shape_is_named(name, cut):
    arrays = stacked(5)[0] | {"warm_start": np.zeros((5, 6))}
    with pytest.raises(InputError, match=f"{name} must have shape"):
        solve_qp_batch(**arrays | {name: arrays[name][cut]})


def test_float32_is_converted_a_block_at_a_time():
    arrays = {k: v.astype(np.float32) for k, v in stacked(2, n=30, m=60)[0].items()}
    many = {k: np.tile(v, (1500,) + (1,) * (v.ndim - 1)) for k, v in arrays.items()}
    expected = solve_qp_batch(**arrays).x
    tracemalloc.start()
    batch = solve_qp_batch(**many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(batch.x[-2:], expected)
    assert peak < 2 * (many["P"].nbytes + many["G"].nbytes)


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("shared", ["", "PG", ["P", "A", "b", "lb"]])
def test_gradients_match_finite_differences(shared, rank):
    arrays, problems = stacked(4, shared, p=1, rank=rank)
    rng, batch = np.random.default_rng(0), solve_qp_batch(**arrays)
    dx = rng.standard_normal(batch.x.shape) * (batch.status == "optimal")[:, None]
    for name, gradient in batch.vjp(dx)._asdict().items():
        assert gradient.shape == arrays[name].shape
        way = arrays["P"] if name == "P" else rng.standard_normal(gradient.shape)
        ends = (solve_qp_batch(**arrays | {name: arrays[name] + t * way}).x for t in (1e-6, -1e-6))
        slope = np.nansum(np.subtract(*ends) * dx) / 2e-6
        assert (gradient * way).sum() == pytest.approx(slope, rel=1e-5, abs=1e-7)
    assert_allclose(batch.vjp(dx).q[0], vjp(QP(**problems[0]), batch[0], dx[0]).q, atol=1e-13)


@pytest.mark.parametrize("name", ["P", "q", "G", "h", "A", "b", "lb"])
def test_gradients_refuse_arrays_that_were_overwritten(name):
    arrays = {"P": np.stack([np.eye(3)] * 2), "q": np.array([-5.0, 5, 1]), "lb": np.zeros(3)}
    arrays |= {"G": np.eye(3)[:1], "h": np.ones((2, 1)), "A": np.eye(3)[2:], "b": np.ones(1)}
    batch = solve_qp_batch(**arrays)
    assert batch.vjp(np.ones((2, 3))).h.tolist() == [[pytest.approx(1)]] * 2
    arrays[name] += 0.5
    with pytest.raises(InputError, match="changed"):
        batch.vjp(np.ones((2, 3)))
