"""Device time, which is what users pay for. Pure."""

import heapq
from typing import NamedTuple

from accelci.report.triage import Hit
from accelci.report.verdict import Report


class Usage(NamedTuple):
    """One target's device time."""

    target: str
    jobs: int
    longest: float  # seconds
    busy: float  # device-seconds in tests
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
            sum(a.duration * len(a.devices) for r in results for case in r.cases for a in case.attempts),
            sum(result.duration * result.capacity for result in results),
        )
        for target, rows in report.by_target().items()
        if (results := [result for row in rows for result in row.results])
    ]


def slowest(report: Report, count: int) -> list[Hit]:
    cases = ((row.job, case) for row in report.rows for r in row.results for case in r.cases if case.attempts)
    return [Hit(*found) for found in heapq.nlargest(count, cases, key=lambda found: found[1].duration)]
