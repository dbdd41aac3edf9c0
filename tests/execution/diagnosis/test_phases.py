"""How a launch, and the start and the end of a pytest session, are judged."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.execution.diagnosis.phases import ExitTracker, ShutdownTracker, StartTracker
from accelci.results import FailureKind, Outcome
from accelci.worker.protocol import (
    Collection,
    Error,
    FixturesEnded,
    PytestOptions,
    Raised,
    RankExited,
    TeardownFailed,
)

codes = st.lists(st.sampled_from([0, 0, 0, 1, 2, 5, 134, -6, -9, -11]), min_size=1, max_size=3)
COLLECTED = Collection("digest", [], PytestOptions())


def exited(code):
    return RankExited(0, code, 2.0)


def merged(tracker, *lives):
    for rank, events in enumerate(lives):
        for event in events:
            tracker.note(rank, event, 2.0)
    return tracker.merge(Path("/w"), None)


def ending(size, has_failures=False, after_trouble=False):
    tracker = ShutdownTracker(size, True, 600)
    tracker.begin(1.0, has_failures)
    if after_trouble:
        tracker.allow_for(set(), set(), 1.0)
    return tracker


@given(codes)
def test_a_launch_passes_only_if_every_rank_exits_with_0(codes):
    result = merged(ExitTracker(len(codes), True, 0, 600), *([exited(code)] for code in codes))
    assert (result.outcome is Outcome.PASSED) == (not any(codes))
    assert {rank for each in result.failures for rank in each.ranks} == {n for n, c in enumerate(codes) if c}


def test_a_rank_that_leaves_too_early_is_the_cause_of_its_peers_errors():
    lost = Raised(Error(FailureKind.ERROR, 1.0, "RuntimeError: Connection closed by peer"))
    cause, effect = merged(ExitTracker(2, True, 0, 600), [lost, exited(1)], [exited(0)]).failures
    assert (cause.kind, cause.ranks, effect.ranks) == (FailureKind.EXIT, (1,), (0,))


@pytest.mark.parametrize(
    ("second", "succeeded"),
    [([COLLECTED], True), ([], False), ([exited(0)], False), ([COLLECTED] * 2, False)],
)
def test_a_start_needs_one_collection_from_every_rank(second, succeeded):
    tracker = StartTracker(2, True, 0, 600)
    merged(tracker, [COLLECTED], second)
    assert tracker.succeeded == succeeded


@given(codes, st.booleans(), st.booleans())
def test_every_exit_status_counts_and_1_is_expected_only_after_a_failure(codes, has_failures, after_trouble):
    tracker = ending(len(codes), has_failures, after_trouble)
    result = merged(tracker, *([FixturesEnded(), exited(code)] for code in codes))
    assert (result.outcome is Outcome.PASSED) == (set(codes) <= ({0, 5, 1} if has_failures else {0, 5}))


@pytest.mark.parametrize("after_trouble", [False, True])
def test_an_exit_before_the_fixtures_have_ended_fails_even_with_0(after_trouble):
    result = merged(ending(2, after_trouble=after_trouble), [FixturesEnded(), exited(0)], [exited(0)])
    assert [(each.kind, each.ranks) for each in result.failures] == [(FailureKind.EXIT, (1,))]


@pytest.mark.parametrize("after_trouble", [False, True])
def test_a_wide_fixtures_failure_counts_and_names_the_test_before_it(after_trouble):
    failed = TeardownFailed("a.py::test_last", Error(FailureKind.SHARED_TEARDOWN, 1.0, "OSError: busy"))
    result = merged(ending(1, after_trouble=after_trouble), [failed, FixturesEnded(), exited(0)])
    assert (result.outcome, result.failures[0].message) == (Outcome.FAILED, "OSError: busy")
    assert "a.py::test_last" in result.failures[0].detail


def test_a_rank_that_never_exits_is_a_hang_unless_its_test_left_it_stuck():
    tracker = ending(2)
    merged(tracker, [FixturesEnded(), exited(0)])
    assert tracker.hung
    tracker.allow_for({1}, set(), 3.0)
    assert not tracker.hung and tracker.deadline < 10
