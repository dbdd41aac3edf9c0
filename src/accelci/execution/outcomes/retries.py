"""Decides whether a failed attempt gets another, and what a test's attempts add up to. Pure."""

from collections.abc import Iterator, Sequence

from accelci.execution.diagnosis.causes import FILE_EXISTS, first_cause
from accelci.execution.diagnosis.port_conflicts import is_port_conflict
from accelci.execution.model.work import Test
from accelci.results import EXCEPTIONS, FAILING, Attempt, Conflict, FailureKind, Outcome
from accelci.worker.protocol import PytestOptions


def _is_own_failure(attempt: Attempt) -> bool:
    """Whether an attempt failed, other than by a conflict with another test over a port, a file or memory."""
    return attempt.outcome in FAILING and not is_port_conflict(attempt) and not attempt.conflict


class RetryPolicy:
    """One suite's rules for retries. It owns the count of reruns that `--max-suite-reruns` limits."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._reruns_used = 0

    def allows(
        self,
        test: Test,
        earlier: Sequence[Attempt],
        attempt: Attempt,
        forbidden: bool,
        options: PytestOptions,
    ) -> bool:
        """Whether a failed attempt gets another. `forbidden`: pytest-rerunfailures' filters rule it out."""
        kinds = {failure.kind for failure in attempt.failures}
        # A wider fixture's failure may be the doing of other tests, which a retry would leave out.
        if forbidden or FailureKind.SHARED_TEARDOWN in kinds:
            return False
        if FailureKind.DEBUGGER in kinds:  # a retry that missed the breakpoint would pass
            return False
        if test.reruns.filtered and not kinds <= EXCEPTIONS:
            return False
        has_reruns_left = options.max_reruns is None or self._reruns_used < options.max_reruns
        return sum(map(_is_own_failure, earlier)) < max(self._retries, test.reruns.times * has_reruns_left)

    def note_retry(self) -> None:
        self._reruns_used += 1


def _reruns_apart(earlier: Sequence[Attempt], last: Attempt) -> Iterator[str]:
    conflicts = {attempt.conflict for attempt in earlier}
    if Conflict.MEMORY in conflicts:
        yield "ran alone, after it ran out of memory on shared devices"
    if Conflict.FILE in conflicts and (last.outcome not in FAILING or first_cause(last, FILE_EXISTS)):
        yield "its suite's other processes may use the same path, which `spread: false` avoids"


def final_outcome(
    earlier: Sequence[Attempt], last: Attempt, reason: str, fail_on_flaky: bool
) -> tuple[Outcome, str]:
    """Return a test's outcome and reason. `reason` is that of its last attempt."""
    own_failures = [attempt for attempt in earlier if _is_own_failure(attempt)]
    reason = "; ".join(filter(None, [reason, *_reruns_apart(earlier, last)]))
    if last.outcome in (Outcome.PASSED, Outcome.FLAKY):
        if fail_on_flaky and (own_failures or last.outcome is Outcome.FLAKY):
            return Outcome.FAILED, "it passed on a retry, and --fail-on-flaky is set"
        return (Outcome.FLAKY if any(each.outcome in FAILING for each in earlier) else last.outcome), reason
    # A retry that does not pass leaves the earlier attempt standing.
    standing = {
        Outcome.SKIPPED: own_failures or earlier,
        Outcome.XFAILED: own_failures,
        Outcome.NOT_RUN: own_failures,
    }.get(last.outcome)
    if standing:
        return standing[-1].outcome, f"its retry was {last.outcome.value}: {reason}"
    return last.outcome, reason
