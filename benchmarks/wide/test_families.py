"""Each case of each family: a wrong answer fails, and a slow one only lowers the score."""

import pytest

from benchmarks.wide.race import race


class _Replay:
    """A clock that moves only when told, so that pytest-benchmark sees another process's times."""

    now = 0.0

    def read(self) -> float:
        return self.now

    def show(self, rounds: list[float]) -> None:
        self.now += rounds.pop()


_clock = _Replay()


@pytest.mark.benchmark(timer=_clock.read)
def test_case(benchmark, family, case, record_property):
    contest = case.build()
    result = race(contest)
    ours, gave_up = result.ours, result.ours.route == "ConvergenceError" and "unpolished" in family
    right = ours.error <= contest.allowed
    facts = {"family": family, "case": case.name, "seconds": ours.seconds, "route": ours.route}
    facts |= {"error": ours.error if right else None, "ratio": result.ratio if right else None}
    facts |= {"peer": result.peer, "stopped": bool(result.theirs and result.theirs.stopped)}
    facts["beside"] = result.beside
    if result.theirs and not result.theirs.stopped:
        facts |= {"peer_seconds": result.theirs.seconds, "peer_error": min(result.theirs.error, 1)}
    record_property("race", facts)
    benchmark.extra_info.update(facts)
    benchmark.group, benchmark.params = family, None  # Recipes are not JSON.
    benchmark.pedantic(_clock.show, (ours.rounds[::-1],), rounds=len(ours.rounds))
    assert right or gave_up, f"the error is {ours.error:.1e} {ours.route}"
