"""The measuring machinery itself."""

import os
import time
from functools import partial

from benchmarks.report import rewritten
from benchmarks.wide.race import Contest, race


def test_only_a_peer_that_is_right_or_was_stopped_counts():
    def slow():
        time.sleep(0.004)
        return 0.0

    wrong, hang, crash = (lambda: 1.0), partial(time.sleep, 60), partial(os._exit, 3)
    peers = {"wrong": wrong, "hangs": hang, "crashes": crash}
    assert race(Contest(float, {"wrong": wrong, "crashes": crash}, abs)).ratio is None
    assert race(Contest(float, peers, abs)).theirs.stopped
    result = race(Contest(float, peers | {"right": slow}, abs))
    assert (result.peer, result.theirs.seconds >= 0.004) == ("right", True)


def test_only_the_text_between_markers_is_rewritten():
    page = "before <!-- begin a -->old<!-- end a --> after"
    assert rewritten(page, {"a": "new"}) == page.replace("old", "\n\nnew\n\n")
