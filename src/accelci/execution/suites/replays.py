"""Merged results, in the form that `worker.replay` hands to pytest's reporting plugins."""

import time
from pathlib import Path
from typing import IO, Any

import msgspec

from accelci.events import CaseFinished, Event, Printed
from accelci.execution.diagnosis.attempt import AttemptTracker
from accelci.execution.gangs.launcher import GangSpec, Launcher
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.suites.collection import SuiteCollection
from accelci.execution.suites.session import attempt_of, explained, watch
from accelci.report.text import failure_text
from accelci.results import FAILING, RAN, Outcome


def replay_of(event: CaseFinished) -> dict[str, Any] | None:
    case = event.case
    if case.outcome is Outcome.CANCELLED:
        return None
    failed = case.outcome in FAILING or case.outcome is Outcome.INFRASTRUCTURE
    passed = case.outcome in (Outcome.PASSED, Outcome.FLAKY)
    output = case.attempts[-1].output if case.attempts else ()
    return {
        "name": case.name,
        "outcome": "failed" if failed else "passed" if passed else "skipped",
        "text": failure_text(case) if failed else case.reason,
        "duration": case.duration if case.outcome in RAN else 0.0,
        "reports": () if case.known_failure else event.reports,
        "merged": any(failure.ranks for failure in case.failures),
        "sections": [(f"Captured stdout rank {part.rank}", part.text) for part in output],
    }


class Spool:
    """Keeps each pytest suite's results on disk until its replay."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._files: dict[str, IO[bytes]] = {}
        self._counts: dict[str, int] = {}

    def open(self, suite: str) -> None:
        self._files[suite] = (self._directory / f"spool-{suite}").open("wb")
        self._counts[suite] = 0

    def __call__(self, event: Event) -> None:
        if (
            isinstance(event, CaseFinished)
            and event.case.suite in self._files
            and (replay := replay_of(event))
        ):
            self._files[event.case.suite].write(msgspec.json.encode(replay) + b"\n")
            self._counts[event.case.suite] += 1

    async def replay(self, catalog: SuiteCollection, launcher: Launcher, record: ResultRecorder) -> None:
        """So that --junitxml, --cov and --lf get one writer, which has seen every rank's results."""
        assignment = catalog.assignment
        name = assignment.name
        spool = self._files.pop(name)
        spool.close()
        if not catalog.needs_replay and not any(
            c.suite == name and c.outcome in FAILING for c in record.result.cases
        ):
            return
        task = {
            "role": "replay",
            "args": assignment.arguments,
            "spool": spool.name,
            "count": self._counts[name],
            "coverage": str(launcher.coverage_directory(name)),
        }
        suite, title = assignment.suite, f"{name}: pytest's reports"
        order = GangSpec(name, title, task, env=suite.env, warm=suite.warm, directory=suite.working_directory)
        async with launcher.gang(order, None) as gang:
            printed = bytearray()
            gang.logs[0].echo = printed.extend
            trial = AttemptTracker(
                1, False, time.monotonic(), max(assignment.suite.timeout, launcher.timeout), True
            )
            finding = await watch(gang, trial, launcher)
            if not catalog.writes_reports:  # it only refreshed the cache for --lf
                return
            if finding.outcome in FAILING:
                attempt = attempt_of(explained(finding, gang), gang, None, trial.start, record)
                record.add_failure(name, "(pytest reports)", attempt)
                return
        record.emit(Printed(order.title, printed.decode(errors="replace")))
