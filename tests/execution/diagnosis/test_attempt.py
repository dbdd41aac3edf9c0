"""How the ranks' messages about one test give one outcome."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.execution.diagnosis.attempt import AttemptTracker
from accelci.execution.diagnosis.tracking import protocol_error
from accelci.results import Failure, FailureKind, Outcome
from accelci.worker import protocol
from accelci.worker.protocol import BodyEnded, Error, RankExited, Report, ReportOutcome, Reports

TEST, TIMEOUT = "test_a.py::test_a", 600
HANG = Failure(kind=FailureKind.TIMEOUT, message="timed out")


def failure(message="AssertionError: wrong", when="call", outcome=ReportOutcome.FAILED, at=1.0, **fields):
    return Report(outcome, when, error=Error(FailureKind.ERROR, at, message), **fields)


def life(*body, teardown=(), **ending):
    """The messages of one rank."""
    return [BodyEnded(TEST, list(body)), protocol.TestEnded(TEST, list(teardown), **ending)]


CALLED = Report(ReportOutcome.PASSED, "call")
PASSES = life(CALLED)
SKIPS = life(Report(ReportOutcome.SKIPPED, "setup", "no data"))
XFAILS = life(Report(ReportOutcome.XFAILED, "call", "a known bug", narrow=True))
XPASSES = life(failure("[XPASS(strict)]", outcome=ReportOutcome.XPASSED))
XPASSES_THEN_XFAILS = life(*XPASSES[0].reports, teardown=[Report(ReportOutcome.XFAILED, "teardown")])
LOSES_PEER = life(failure("RuntimeError: Connection closed by peer", at=0.5))
FAILING_LIVES = [
    life(failure()),
    life(failure(when="setup")),
    life(CALLED, teardown=[failure(when="teardown")]),
    [Reports(TEST, [failure()]), *PASSES],  # a subtest
    [RankExited(0, 0, 1.0)],
    [PASSES[0], RankExited(0, -11, 1.0)],
    [PASSES[0], protocol_error("a line is damaged")],
]


def follow(*lives, order=None):
    tracker = AttemptTracker(TEST, len(lives), True, 0.0, TIMEOUT)
    unsent = [iter(each) for each in lives]
    for rank in order or [rank for rank, each in enumerate(lives) for _ in each]:
        tracker.note(rank, next(unsent[rank]), 1.0)
    return tracker


def merged(tracker):
    return tracker.merge(Path("/w"), HANG if tracker.hung else None)


@st.composite
def interleaved(draw, lives):
    lives = draw(lives.flatmap(st.permutations))
    return lives, draw(st.permutations([rank for rank, each in enumerate(lives) for _ in each]))


any_life = st.sampled_from([PASSES, SKIPS, XFAILS, XPASSES, LOSES_PEER, PASSES[:1], [], *FAILING_LIVES])


@pytest.mark.parametrize("failing", FAILING_LIVES)
@given(data=st.data())
def test_a_failure_on_one_rank_fails_the_test_whatever_the_others_do_and_when(failing, data):
    lives, order = data.draw(interleaved(st.lists(any_life, max_size=3).map(lambda rest: [failing, *rest])))
    tracker = follow(*lives, order=order)
    assert (merged(tracker).outcome, tracker.must_replace_gang) == (Outcome.FAILED, True)


@given(interleaved(st.lists(any_life, min_size=1, max_size=3)))
def test_a_test_passes_only_if_every_rank_has_said_so(sample):
    lives, order = sample
    outcome = merged(follow(*lives, order=order)).outcome
    assert (outcome is Outcome.PASSED) == all(each is PASSES for each in lives)
    assert outcome is merged(follow(*lives)).outcome


@pytest.mark.parametrize(
    ("lives", "outcome", "replaces_gang"),
    [
        ((PASSES, PASSES), Outcome.PASSED, False),
        ((PASSES, life(CALLED, unfit=True)), Outcome.PASSED, True),
        ((SKIPS, SKIPS), Outcome.SKIPPED, False),
        ((life(), life()), Outcome.SKIPPED, False),
        ((XFAILS, LOSES_PEER), Outcome.XFAILED, True),
        ((XPASSES, XFAILS), Outcome.XFAILED, True),
        ((XPASSES, XPASSES), Outcome.FAILED, False),
        ((XPASSES_THEN_XFAILS, XPASSES_THEN_XFAILS), Outcome.FAILED, True),
        ((XFAILS, life(failure("BrokenPipeError: [Errno 32] Broken pipe"))), Outcome.FAILED, True),
        ((XFAILS, life(failure("ConnectionResetError: Connection reset by peer"))), Outcome.FAILED, True),
    ],
)
def test_outcomes(lives, outcome, replaces_gang):
    tracker = follow(*lives)
    assert (merged(tracker).outcome, tracker.must_replace_gang) == (outcome, replaces_gang)


@pytest.mark.parametrize(("odd", "ranks"), [(SKIPS, (1,)), (life(), (0, 2))])
def test_a_rank_that_skips_or_never_calls_the_test_disagrees_with_the_others(odd, ranks):
    (cause,) = merged(follow(PASSES, odd, PASSES)).failures
    assert (cause.kind, cause.ranks) == (FailureKind.DISAGREEMENT, ranks)


@pytest.mark.parametrize(
    "messages",
    [
        [BodyEnded("test_a.py::test_other", [CALLED]), PASSES[1]],
        [protocol.TestEnded(TEST, [CALLED])],
        [*PASSES, PASSES[1]],
        [protocol.FixturesEnded(), *PASSES],
    ],
    ids=["of another test", "too early", "repeated", "of another phase"],
)
def test_a_message_that_does_not_belong_fails_the_attempt_and_replaces_the_gang(messages):
    tracker = follow(PASSES, messages)
    assert [each.kind for each in merged(tracker).failures] == [FailureKind.NO_RESULT]
    assert tracker.over and tracker.must_replace_gang


def test_the_cause_comes_first_with_all_its_ranks_and_without_what_it_did_to_the_others():
    late, early = life(failure("KeyError: late", at=3)), life(failure("ValueError: early", at=2))
    failures = merged(follow(LOSES_PEER, late, early, early)).failures
    assert [(f.message, f.ranks) for f in failures] == [
        ("ValueError: early", (2, 3)),
        ("KeyError: late", (1,)),
    ]


def test_peers_of_a_failed_rank_get_a_moment_and_those_of_a_passed_one_the_whole_time():
    assert follow(life(failure()), []).deadline < 10
    assert follow(PASSES, []).deadline == TIMEOUT
    assert merged(follow(PASSES, [])).outcome is Outcome.TIMED_OUT


def test_an_xfail_with_raises_waits_for_the_peers_and_their_late_failure_counts():
    tracker = follow(XFAILS, [])
    assert tracker.depends_on_peers
    tracker.await_peers(1.0)
    assert tracker.deadline == TIMEOUT
    tracker.note(1, Reports(TEST, [failure("KeyError: another bug")]), 300.0)
    assert merged(tracker).outcome is Outcome.FAILED
    assert tracker.deadline < 310


@pytest.mark.parametrize("first", [life(Report(ReportOutcome.XFAILED, "call")), SKIPS], ids=["xfail", "skip"])
@pytest.mark.parametrize("late", [Reports(TEST, [failure()]), RankExited(0, -11, 20.0)])
def test_a_slow_peers_failure_or_crash_counts_after_any_xfail_or_skip(first, late):
    tracker = follow(first, [])
    assert tracker.depends_on_peers
    tracker.await_peers(2.0)
    assert tracker.deadline > 20
    tracker.note(1, late, 20.0)
    assert [each.ranks for each in merged(tracker).failures] == [(1,)]


@pytest.mark.parametrize(
    ("retry", "outcome"), [(PASSES, Outcome.FLAKY), (SKIPS, Outcome.FAILED), (XFAILS, Outcome.FAILED)]
)
def test_a_failure_that_a_plugin_retries_stands_unless_the_retry_passes(retry, outcome):
    result = merged(follow([Reports(TEST, [failure(outcome=ReportOutcome.RERUN)]), *retry]))
    assert (result.outcome, result.failures[0].message) == (outcome, "AssertionError: wrong")


def test_rerun_filters_judge_the_cause_and_not_the_loss_of_a_peer():
    lost = life(failure("RuntimeError: Connection reset by peer", forbids_retry=True))
    assert not merged(follow(life(failure()), lost)).forbids_retry
    assert merged(follow(life(failure()), life(failure("KeyError", forbids_retry=True)))).forbids_retry


def waits_for_its_device(*body):
    return [BodyEnded(TEST, list(body)), protocol.Synchronising(TEST, [])]


@pytest.mark.parametrize(
    ("lives", "kind", "ranks"),
    [
        ((PASSES, waits_for_its_device(CALLED)), FailureKind.LEFTOVER, (1,)),
        ((waits_for_its_device(CALLED),), FailureKind.LEFTOVER, (0,)),
        ((waits_for_its_device(failure()), waits_for_its_device(CALLED)), FailureKind.ERROR, (0,)),
        ((waits_for_its_device(failure()),) * 2, FailureKind.ERROR, (0, 1)),
    ],
)
def test_a_device_that_stays_busy_costs_less_than_the_time_out_and_gives_one_failure(lives, kind, ranks):
    tracker = follow(*lives)
    assert tracker.deadline < TIMEOUT / 10
    assert [(each.kind, each.ranks) for each in merged(tracker).failures] == [(kind, ranks)]
    assert tracker.stuck and not tracker.depends_on_peers


def test_a_device_may_wait_for_a_peer_that_is_still_in_the_test():
    assert follow(waits_for_its_device(CALLED), []).deadline == TIMEOUT


@pytest.mark.parametrize(("groups", "differ"), [((2, 2), False), ((2, 1), True), ((3, 2), True), ((), True)])
def test_a_gang_whose_ranks_hold_different_groups_is_replaced(groups, differ):
    tracker = follow(life(CALLED, groups=(2, 2)), life(CALLED, groups=groups))
    assert (merged(tracker).outcome, tracker.must_replace_gang) == (Outcome.PASSED, differ)
