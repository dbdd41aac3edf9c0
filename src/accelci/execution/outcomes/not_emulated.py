"""Turns an attempt that needed something the emulator lacks into neither a pass nor a failure. Pure."""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from accelci.execution.diagnosis.failures import is_peer_gone
from accelci.results import FAILING, Attempt, Case, Failure, FailureKind, Outcome
from accelci.worker.emulation.gaps import Gap, describe, is_raised_in

_ONE_EXIT_CODE = (
    "This command gives one exit code for all its tests, so others may have failed too. Give the suite "
    "`junit:`, or make it a `pytest` suite."
)
# What becomes of ranks whose peer has left the test early.
_WAITING = (FailureKind.TIMEOUT, FailureKind.DEADLOCK, FailureKind.LEFTOVER, FailureKind.DISAGREEMENT)
# How subprocess, multiprocessing, torch and a test's own assertion say that a child has failed.
_CHILD_EXIT = re.compile(
    r"CalledProcessError|ProcessExitedException|ChildFailedError|BrokenProcessPool|exited unexpectedly"
    r"|return_?code|exit_?code"
)
_FAILING_ASSERTION = re.compile(
    r"^>\s.*assert.*|^\s+assert .*(?=\n(?:[ ~^]+\n)?AssertionError)", re.MULTILINE
)
# The last line of a traceback that a process has printed, unless another error followed from it.
_PRINTED_ERROR = re.compile(
    r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)(?:: .*)?)$"
    r"(?!\s+(?:\[rank\d+\]:\s+)*(?:During|The above))",
    re.MULTILINE,
)


def with_gaps(
    attempt: Attempt,
    gaps: Sequence[Gap],
    outcome: Outcome = Outcome.NOT_RUN,
    *,
    test: str = "",
    first_trouble: float = math.inf,
) -> Attempt:
    """Give `outcome` to an attempt that met gaps, unless it has a failure that they cannot have caused."""
    if not gaps or attempt.outcome is Outcome.INFRASTRUCTURE:
        return attempt
    printed = "\n".join(part.text for part in attempt.output)
    standing = standing_failures(attempt.failures, gaps, test, printed, first_trouble)
    first = next((each for each in attempt.failures if each not in standing), Failure(message=""))
    lacked = replace(first, kind=FailureKind.NOT_EMULATED, message=describe(gap.feature for gap in gaps))
    if not standing or outcome is Outcome.INFRASTRUCTURE:
        return replace(attempt, outcome=outcome, failures=(lacked, *standing))
    failed = attempt.outcome if attempt.outcome in FAILING else Outcome.FAILED
    return replace(attempt, outcome=failed, failures=(*standing, lacked))


def standing_failures(
    failures: Sequence[Failure],
    gaps: Sequence[Gap],
    test: str = "",
    printed: str = "",
    first_trouble: float = math.inf,
) -> list[Failure]:
    """Return the failures that the gaps do not excuse. `first_trouble` is the time of the first."""
    own = [gap for gap in gaps if not (test and gap.test) or _is_same_test(gap.test, test)]
    raised = [f for f in failures if f.kind is FailureKind.NOT_EMULATED or is_raised_in(f.message)]
    earlier = failures[:1] if first_trouble < min((gap.at for gap in own), default=0) else ()
    standing = [
        failure
        for failure in failures
        if failure not in raised
        and (not own or failure in earlier or not _may_follow(failure, own, raised, printed))
    ]
    replaced = dict.fromkeys(gap.replaced for gap in own if gap.replaced)
    return [*(replace(f, message=error) for f in failures[:1] for error in replaced), *standing]


def _may_follow(failure: Failure, gaps: Sequence[Gap], raised: Sequence[Failure], printed: str) -> bool:
    """Whether the failure is a lost or awaited peer, or the exit of a process that met a gap."""
    if failure.kind in _WAITING or is_peer_gone(failure.message):
        return True
    if failure.kind is FailureKind.SIGNAL:  # gloo's threads can abort a rank that an error is ending
        return bool(failure.ranks) and set(failure.ranks) <= {rank for f in raised for rank in f.ranks}
    if failure.kind is FailureKind.EXIT:
        is_exit = set(map(str, failure.ranks)) <= {gap.rank for gap in gaps}
    else:
        is_exit = any(map(_CHILD_EXIT.search, [failure.message, *_FAILING_ASSERTION.findall(failure.detail)]))
    errors = _PRINTED_ERROR.findall(f"{failure.detail}\n{printed}")
    return is_exit and all(
        is_peer_gone(error)
        or is_raised_in(error)
        or _CHILD_EXIT.search(error)
        or (error in failure.message and failure.kind is not FailureKind.EXIT)
        for error in errors
    )


def judge_case(case: Case) -> Case:
    """Mark a case that failed only for gaps as not failed, with the first gap as its reason."""
    causes = case.attempts[-1].failures if case.attempts else ()
    if {cause.kind for cause in causes} != {FailureKind.NOT_EMULATED}:
        return case
    if case.outcome is not case.attempts[-1].outcome:  # an earlier attempt's failure stands
        return case
    outcome = Outcome.NOT_RUN if case.outcome in FAILING else case.outcome
    return replace(case, outcome=outcome, reason=causes[0].message, known_failure=False)


def judge_launch(
    attempt: Attempt, parts: Sequence[Case], gaps: Sequence[Gap], first_trouble: float = math.inf
) -> tuple[Attempt, list[Case]]:
    """Apply gaps to a launch, and to the tests in its JUnit files. A gap in one test excuses no other."""
    judged = [_judge_part(part, gaps) for part in parts]
    if attempt.outcome not in FAILING or not (parts or any(gap.test for gap in gaps)):
        return with_gaps(attempt, gaps, first_trouble=first_trouble), judged
    if not parts:
        lost = with_gaps(attempt, gaps, Outcome.INFRASTRUCTURE)
        first = replace(lost.failures[0], message=f"{lost.failures[0].message}. {_ONE_EXIT_CODE}")
        return replace(lost, failures=(first,)), judged
    only_gaps = any(part.outcome in FAILING for part in parts) and not any(
        p.outcome in FAILING for p in judged
    )
    has_ended = attempt.outcome is Outcome.FAILED and all(
        f.kind is not FailureKind.SIGNAL for f in attempt.failures
    )
    return with_gaps(attempt, gaps) if only_gaps and has_ended else attempt, judged


def _judge_part(part: Case, gaps: Sequence[Gap]) -> Case:
    own = [gap for gap in gaps if gap.test and _is_same_test(gap.test, part.name)]
    if not own or not part.attempts:
        return part
    attempt = with_gaps(part.attempts[-1], own)
    if attempt.outcome in FAILING:
        return replace(part, attempts=(*part.attempts[:-1], attempt))
    return judge_case(replace(part, outcome=Outcome.NOT_RUN, attempts=(attempt,)))


def _is_same_test(*names: str) -> bool:
    """Whether two names mean the same test.

    JUnit files name a module with dots, and the two names may start from different folders.
    """
    shorter, longer = sorted(("." + re.sub(r"(\.py)?::|/|\s+", ".", name) for name in names), key=len)
    return longer.endswith(shorter)
