"""Turns what met a gap in the emulator into a result that is neither a pass nor a failure. Pure."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from accelci.results import FAILING, Attempt, Case, Failure, FailureKind, Outcome
from accelci.worker.emulation.gaps import Gap, describe

_ONE_EXIT_CODE = (
    "One exit code stands for all the tests of this command, so others may have failed too. "
    "Give the suite `junit:`, or make it a `pytest` suite."
)


def with_gaps(attempt: Attempt, gaps: Sequence[Gap], outcome: Outcome = Outcome.NOT_RUN) -> Attempt:
    """Give an attempt that met gaps this outcome, however it ended. Its first error shows where."""
    if not gaps or attempt.outcome is Outcome.INFRASTRUCTURE:
        return attempt
    first = attempt.failures[0] if attempt.failures else Failure(message="")
    failure = replace(first, kind=FailureKind.NOT_EMULATED, message=describe(gap.feature for gap in gaps))
    return replace(attempt, outcome=outcome, failures=(failure,))


def judge_case(case: Case) -> Case:
    """Give a case whose only causes are gaps the first as its reason. It has then not failed."""
    causes = case.attempts[-1].failures if case.attempts else ()
    if {cause.kind for cause in causes} != {FailureKind.NOT_EMULATED}:
        return case
    if case.outcome is not case.attempts[-1].outcome:  # an earlier attempt's failure stands
        return case
    outcome = Outcome.NOT_RUN if case.outcome in FAILING else case.outcome
    return replace(case, outcome=outcome, reason=causes[0].message, known_failure=False)


def judge_launch(attempt: Attempt, parts: Sequence[Case], gaps: Sequence[Gap]) -> tuple[Attempt, list[Case]]:
    """Apply gaps to a launch, and to the tests in its JUnit files. A gap in one test excuses no other."""
    judged = [_judge_part(part, gaps) for part in parts]
    if attempt.outcome not in FAILING or not (parts or any(gap.test for gap in gaps)):
        return with_gaps(attempt, gaps), judged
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
    return judge_case(replace(part, outcome=Outcome.NOT_RUN, attempts=(with_gaps(part.attempts[-1], own),)))


def _is_same_test(*names: str) -> bool:
    """JUnit files name a module with dots, and the two names may start from different folders."""
    shorter, longer = sorted(("." + re.sub(r"(\.py)?::|/|\s+", ".", name) for name in names), key=len)
    return longer.endswith(shorter)
