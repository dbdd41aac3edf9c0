"""Reads a gang's events until a phase is over, and turns them into an attempt."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from accelci.execution.diagnosis.failures import with_printed_cause
from accelci.execution.diagnosis.hangs import explain_hang, ranks_in_collectives
from accelci.execution.diagnosis.tracking import GangEvent, MergedOutcome, Tracker
from accelci.execution.gangs.gang import Gang
from accelci.execution.waiting import now
from accelci.host.leases import Lease
from accelci.results import FAILING, Attempt, Outcome

_FIRST_LOOK_SECONDS = 0.5
_SECOND_LOOK_SECONDS = 0.5


async def listen(
    gang: Gang,
    tracker: Tracker,
    note: Callable[[int, GangEvent], None] | None = None,
    is_futile: Callable[[], Awaitable[bool]] | None = None,
) -> bool:
    """Pass events to `note`, or else to the tracker, until that is over or out of time.

    Returns True if it stopped sooner, because `is_futile` said so twice in a row.
    """
    pause, was_futile = _FIRST_LOOK_SECONDS, False
    next_look = now() + pause if is_futile else float("inf")
    while not tracker.over:
        if gang.debuggers.is_stopped:
            tracker.postpone(await gang.debuggers.wait())
            was_futile = False
        elif received := await gang.receive(min(tracker.deadline, next_look)):
            if note:
                note(*received)
            else:
                tracker.note(*received, now())
        elif gang.debuggers.is_stopped:
            continue
        elif not is_futile or now() >= tracker.deadline:
            break
        elif await is_futile():
            if was_futile and not gang.debuggers.is_stopped:
                return True
            was_futile, next_look = True, now() + _SECOND_LOOK_SECONDS
        else:
            was_futile, pause = False, pause * 2
            next_look = now() + pause
    return False


async def are_in_collectives(gang: Gang, ranks: set[int]) -> bool:
    """Whether `ranks` is not empty, and each is inside a collective.

    Call only if their peers will never join it.
    """
    return bool(ranks) and ranks_in_collectives(await gang.stacks()).issuperset(ranks)


async def outcome_of(gang: Gang, tracker: Tracker, workspace: Path) -> MergedOutcome:
    """Merge what the tracker has heard. If the phase has hung, add where each process is."""
    hang = None
    if tracker.hung:
        busy = [process for process in await gang.stacks() if process.rank not in tracker.finished]
        hang = explain_hang(busy, tracker.timeout, tracker.ranked, workspace)
    return tracker.merge(workspace, hang)


def attempt_of(
    merged: MergedOutcome, gang: Gang, lease: Lease | None, start: float, job_start: float
) -> Attempt:
    attempt = merged.attempt(start - job_start, now() - job_start, lease.devices if lease else (), gang.size)
    attempt.gang = gang.logs[0].gang if gang.logs else 0
    if merged.outcome in FAILING or merged.outcome is Outcome.INFRASTRUCTURE:
        attempt.output = gang.output()
    return attempt


def with_printed_causes(attempt: Attempt) -> Attempt:
    """Add to each failure the cause that its process printed.

    This is for a pytest that ended outside any test, where only its output says why.
    """
    printed = {part.rank: part.text for part in attempt.output}
    failures = (
        with_printed_cause(each, printed.get(min(each.ranks, default=0), "")) for each in attempt.failures
    )
    attempt.failures = tuple(failures)
    return attempt
