"""Which failures get another attempt, and what a test's attempts add up to."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.work import attempt, queued, suite_run

from accelci.execution.model.work import Reruns
from accelci.execution.outcomes.retries import RetryPolicy, final_outcome
from accelci.results import FAILING, FailureKind, Outcome
from accelci.worker.protocol import PytestOptions

RAISED = attempt(Outcome.FAILED, FailureKind.ERROR)
CRASHED = attempt(Outcome.FAILED, FailureKind.SIGNAL)
HUNG = attempt(Outcome.TIMED_OUT, FailureKind.TIMEOUT)
CONFLICT = attempt(Outcome.FAILED, FailureKind.PORT_CONFLICT)
MOVED = attempt(Outcome.INFRASTRUCTURE, FailureKind.ERROR)
PASSED = attempt(Outcome.PASSED)


def retries_given(policy, failure, earlier=(), forbidden=False, max_reruns=None, **reruns):
    """Count the retries of a test that always fails in this way."""
    test, given = queued("a.py::test_a", suite_run(), reruns=Reruns(**reruns)), []
    while policy.allows(test, [*earlier, *given], failure, forbidden, PytestOptions(max_reruns=max_reruns)):
        policy.note_retry()
        given.append(failure)
    return len(given)


@given(
    st.integers(0, 3),
    st.integers(0, 3),
    st.sampled_from([RAISED, CRASHED, HUNG]),
    st.lists(st.sampled_from([CONFLICT, MOVED]), max_size=2),
)
def test_the_larger_count_holds_and_accelcis_own_second_tries_use_none_of_it(
    retries, times, failure, earlier
):
    assert retries_given(RetryPolicy(retries), failure, earlier, times=times) == max(retries, times)


def test_rerun_filters_also_limit_the_suites_retries():
    assert retries_given(RetryPolicy(2), RAISED, forbidden=True, times=3) == 0
    counts = [retries_given(RetryPolicy(2), each, times=1, filtered=True) for each in (RAISED, CRASHED, HUNG)]
    assert counts == [2, 0, 0]


def test_a_wider_fixtures_failure_is_not_retried_away():
    both = attempt(Outcome.FAILED, FailureKind.ERROR, FailureKind.SHARED_TEARDOWN)
    assert retries_given(RetryPolicy(2), both, times=2) == 0


def test_the_limit_on_reruns_is_shared_by_the_suites_tests():
    policy = RetryPolicy(0)
    assert [retries_given(policy, RAISED, max_reruns=3, times=2) for _ in range(3)] == [2, 1, 0]


@given(
    st.sampled_from([RAISED, CRASHED, HUNG]),
    st.lists(st.sampled_from([RAISED, HUNG, CONFLICT, MOVED]), max_size=2),
    st.sampled_from([Outcome.PASSED, Outcome.SKIPPED, Outcome.XFAILED, Outcome.FAILED]),
    st.booleans(),
)
def test_a_failure_stands_unless_a_retry_passes_and_flaky_tests_are_allowed(first, others, last, strict):
    outcome, _ = final_outcome([first, *others], attempt(last), "", strict)
    assert outcome in ({Outcome.FLAKY} if last is Outcome.PASSED and not strict else FAILING)


@pytest.mark.parametrize("outcome", [Outcome.PASSED, Outcome.SKIPPED, Outcome.XFAILED, Outcome.TIMED_OUT])
def test_a_single_attempt_speaks_for_itself(outcome):
    assert final_outcome([], attempt(outcome), "its reason", True) == (outcome, "its reason")


def test_fail_on_flaky_counts_a_plugins_rerun_but_no_second_try_of_accelcis_making():
    assert final_outcome([], attempt(Outcome.FLAKY), "", True)[0] is Outcome.FAILED
    assert final_outcome([CONFLICT], PASSED, "", True)[0] is Outcome.FLAKY
    assert final_outcome([MOVED], PASSED, "", True)[0] is Outcome.PASSED


def test_a_skip_after_a_port_conflict_is_no_proof_either():
    assert final_outcome([CONFLICT], attempt(Outcome.SKIPPED), "", False)[0] is Outcome.FAILED
