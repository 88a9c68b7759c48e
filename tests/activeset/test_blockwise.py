"""Block pivoting takes few steps where the pivot loop would take thousands."""

import numpy as np
import pytest
from scipy import sparse

import qpsvm
from benchmarks import workloads


@pytest.mark.parametrize("relabelled", [0, 5, 300, 1500])
@pytest.mark.parametrize("C", [1e-6, 1e-4, 1e-2, 1.0])
def test_sparse_text_needs_few_block_steps_at_any_cost_and_balance(C, relabelled):
    X, y = workloads.text_like(2000, 20_000)
    y[:relabelled] = 1
    model = qpsvm.solve(X, y, C=C, max_iter=20)
    pull = X.T @ (model.alpha * y)
    assert model.objective == pytest.approx(model.alpha.sum() - pull @ pull / 2, rel=1e-9)


@pytest.mark.parametrize("count", [300, 3000])
@pytest.mark.parametrize("sources", [1, 2])
@pytest.mark.parametrize("as_sparse", [True, False])
def test_a_conflict_among_wide_rows_is_found_in_few_steps(as_sparse, sources, count):
    X, y = workloads.text_like(count if as_sparse else count // 5, 20_000 if as_sparse else 2000)
    rows = np.flatnonzero(y > 0)[:sources]
    X = sparse.vstack([X, sparse.csr_array(X[rows].mean(axis=0)[None])], format="csr")
    with pytest.raises(qpsvm.NotSeparableError) as verdict:
        qpsvm.solve(X if as_sparse else X.toarray(), np.append(y, -1), max_iter=1000)
    assert verdict.value.indices.tolist() == [*rows, len(y)]
