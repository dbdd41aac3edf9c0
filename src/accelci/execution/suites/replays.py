"""Merged results, in the form that `worker.replay` hands to pytest's reporting plugins."""

from pathlib import Path
from typing import IO

from accelci.events import CaseFinished, Event, Printed
from accelci.execution.diagnosis.phases import ExitTracker
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.gangs.launcher import GangSpec, Launcher
from accelci.execution.model.work import SuiteRun
from accelci.execution.suites.watching import attempt_of, listen, outcome_of, with_printed_causes
from accelci.execution.waiting import now
from accelci.report.text import failure_text
from accelci.results import FAILING, RAN, Attempt, Outcome
from accelci.worker.codec import Encoder
from accelci.worker.protocol import MergedResult, WriteReports


def merged_result(event: CaseFinished) -> MergedResult | None:
    case = event.case
    if case.outcome is Outcome.CANCELLED:
        return None
    failed = case.outcome in FAILING or case.outcome is Outcome.INFRASTRUCTURE
    passed = case.outcome in (Outcome.PASSED, Outcome.FLAKY)
    output = case.attempts[-1].output if case.attempts else ()
    return MergedResult(
        name=case.name,
        outcome="failed" if failed else "passed" if passed else "skipped",
        text=failure_text(case) if failed else case.reason,
        duration=case.duration if case.outcome in RAN else 0.0,
        reports=() if case.known_failure or case.is_not_emulated else event.reports,
        names_ranks=any(failure.ranks for failure in case.failures),
        sections=tuple((f"Captured stdout rank {part.rank}", part.text) for part in output),
    )


class Spool:
    """Keeps one pytest suite's results on disk until its replay. It owns that file."""

    def __init__(self, suite: SuiteRun, directory: Path) -> None:
        self._suite = suite
        self._title = f"{suite.name}: pytest's reports"
        self._file: IO[bytes] = (directory / f"spool-{suite.name}").open("wb")
        self._encoder = Encoder(exact=False)
        self._count = 0
        self._has_failures = False

    def __call__(self, event: Event) -> None:
        if not isinstance(event, CaseFinished) or event.case.suite != self._suite.name or self._file.closed:
            return
        if result := merged_result(event):
            self._file.write(self._encoder.encode(result))
            self._count += 1
            self._has_failures |= event.case.outcome in FAILING

    async def replay(self, dispatcher: Dispatcher, launcher: Launcher) -> None:
        """Give --junitxml, --cov and --lf one writer, which has seen every rank's results."""
        self._file.close()
        suite, options = self._suite, dispatcher.options_of(self._suite)
        if not (options.writes_reports or options.has_last_failed or self._has_failures):
            return
        attempt = None
        if not options.reports_need_conftest:  # which may take seconds to import
            attempt, printed = await self._write_reports(["--noconftest"], dispatcher, launcher)
        if attempt is None or attempt.failures:  # the arguments may use an option that it defines
            attempt, printed = await self._write_reports([], dispatcher, launcher)
        # Without reports to write, it only refreshes the cache for --lf. The ranks ran the same hooks.
        if options.writes_reports and attempt.failures:
            dispatcher.phase_failed(suite, "(pytest reports)", attempt)
        elif options.writes_reports:
            dispatcher.announce(Printed(self._title, printed))

    async def _write_reports(
        self, options: list[str], dispatcher: Dispatcher, launcher: Launcher
    ) -> tuple[Attempt, str]:
        """Run pytest on the spool. Returns how that went, and what it printed."""
        suite = self._suite
        async with launcher.gang(
            GangSpec(suite.name, self._title, suite.config, cold=dispatcher.starts_cold(suite)), None
        ) as gang:
            printed = bytearray()
            gang.logs[0].echo = printed.extend
            coverage = str(launcher.coverage_directory(suite.name))
            gang.send(
                WriteReports(
                    [*options, *suite.arguments], str(gang.scratch), coverage, self._file.name, self._count
                )
            )
            tracker = ExitTracker(1, False, now(), max(suite.config.timeout, launcher.timeout))
            await listen(gang, tracker)
            merged = await outcome_of(gang, tracker, launcher.workspace)
            attempt = with_printed_causes(attempt_of(merged, gang, None, tracker.start, dispatcher.job_start))
        return attempt, printed.decode(errors="replace")
