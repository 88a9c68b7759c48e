"""The measuring machinery itself: broken peers, merged runs and verdicts."""

import json
import os
import time
from functools import partial

import pytest

from benchmarks.report import rewritten
from benchmarks.svm.results import Results
from benchmarks.svm.targets import hard_margin
from benchmarks.svm.worker import Worker, WorkerDied, allow


def test_a_worker_outlives_hangs_crashes_and_errors():
    worker = Worker()
    try:
        first = worker.run(os.getpid)
        with pytest.raises(ValueError, match="invalid literal"):
            worker.run(partial(int, "x"))
        assert worker.run(os.getpid) == first
        with pytest.raises(WorkerDied, match="timeout"):
            worker.run(hang)
        with pytest.raises(WorkerDied, match="crashed"):
            worker.run(partial(os._exit, 3))
        assert worker.run(os.getpid) != first
    finally:
        worker.close()


def hang():
    allow(0.05)
    time.sleep(60)


def saved(path, *cases):
    facts = {"suite": "svm", "workload": "20x2", "real": False}
    benchmarks = [
        {
            "extra_info": facts | {"solver": solver, "outcome": outcome, "error": error},
            "stats": {"min": seconds},
        }
        for solver, outcome, error, seconds in cases
    ]
    path.write_text(json.dumps({"machine_info": {}, "benchmarks": benchmarks}))
    return path


@pytest.mark.parametrize(
    ("later", "measured", "met"),
    [
        (("SVC", "solved", 1e-3, 0.1), "2×", True),
        (("SVC", "solved", 1e-6, 0.1), "0.1×", False),
        (("SVC", "crashed", 0, 0), "2×", True),
        (("SVC", "timeout", 0, 1.5), "over 1.5×", True),
        (("ours.auto", "solved", 0, 4), "0.5×", False),
        (("ours.auto", "wrong", 1e-3, 1), "", False),
    ],
)
def test_a_verdict_takes_the_latest_records_and_the_peers_that_count(
    tmp_path, later, measured, met
):
    first = saved(tmp_path / "a.json", ("ours.auto", "solved", 0, 1), ("DAQP", "solved", 0, 2))
    verdict, *rest = hard_margin(Results([first, saved(tmp_path / "b.json", later)]))
    assert (verdict.measured, verdict.met) == (measured, met)
    assert {other.met for other in rest} == {None}


def test_only_the_text_between_markers_is_rewritten():
    page = "before <!-- begin a -->old<!-- end a --> after"
    assert rewritten(page, {"a": "new"}) == page.replace("old", "\n\nnew\n\n")
