"""Device time, which is what users pay for. Pure."""

import heapq
import math
from typing import NamedTuple

from accelci.report.triage import Hit
from accelci.report.verdict import Report
from accelci.results import CaseKind, JobResult

COLUMNS = ("Target", "Jobs", "Longest job", "Device-minutes", "In tests", "Share in tests")
EXPLANATION = (
    "Device-minutes are each job's duration multiplied by the number of devices that it could use. "
    '"In tests" counts those during which a device ran at least one test. '
    "The rest went on setup, on starting processes, and on waiting for other tests."
)


class Usage(NamedTuple):
    """One target's device time."""

    target: str
    jobs: int
    longest: float  # seconds
    busy: float  # device-seconds in at least one test
    offered: float  # device-seconds for which the jobs ran

    @property
    def fullness(self) -> float:
        return min(self.busy / self.offered, 1.0) if self.offered > 0 else 0.0


def usage(report: Report) -> list[Usage]:
    return [
        Usage(
            target,
            len(results),
            max(result.duration for result in results),
            sum(map(_busy_seconds, results)),
            sum(result.duration * result.capacity for result in results),
        )
        for target, rows in report.by_target().items()
        if (results := [result for row in rows for result in row.results])
    ]


def _busy_seconds(result: JobResult) -> float:
    """Add up the time that each device had a test. Tests that shared it count once."""
    attempts = [attempt for case in result.cases for attempt in case.attempts]
    total, busy_until = 0.0, dict[str, float]()
    for attempt in sorted(attempts, key=lambda attempt: attempt.start):
        end = attempt.start + attempt.duration
        for device in attempt.devices:
            start = max(attempt.start, busy_until.get(device, -math.inf))
            if end > start:
                total += end - start
                busy_until[device] = end
    return total


def slowest(report: Report, count: int) -> list[Hit]:
    cases = (
        (row.job, case)
        for row in report.rows
        for result in row.results
        for case in result.cases
        if case.attempts and case.kind is not CaseKind.STEP  # a step is not timed
    )
    return [Hit(*found) for found in heapq.nlargest(count, cases, key=lambda found: found[1].duration)]
